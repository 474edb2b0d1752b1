//! What the daemons' own tokens can and cannot do.
