//! Real Kubernetes control planes on loopback, with simulated nodes and storage.
