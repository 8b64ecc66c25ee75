//! Talking to the Kubernetes API server: finding it, signing in, and making requests.

pub mod cluster;
pub mod credential_plugin;
pub mod kubeconfig;
pub mod oidc;
pub mod role;
pub mod socket;
pub mod transport;
