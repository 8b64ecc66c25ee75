//! The name that `verify` knows the secrets by.

pub use crate::secrets::Secrets;
