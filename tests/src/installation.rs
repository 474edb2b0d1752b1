//! Installs and removes Picket by the commands in its manual.
