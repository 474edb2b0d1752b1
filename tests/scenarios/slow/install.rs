//! Installing, upgrading and removing Picket as the manual says.
