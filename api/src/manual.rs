//! The manual's page on the fields of these types.

/// Fails if a field has no description.
pub fn configuration() -> Result<String, Box<dyn std::error::Error>> {
    picket_manual::configuration(&crate::crds::definitions())
}
