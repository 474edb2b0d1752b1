//! A node with the longest name that Kubernetes allows.
