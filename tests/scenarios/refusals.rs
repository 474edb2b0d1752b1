//! The API server refuses an invalid spec, and names the field.
