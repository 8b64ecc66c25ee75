//! `egress`: the proxy that is a sandbox's only network, and that holds its real keys.
//!
//! A connection arrives through `relay.rs` or a socket, and `proxy.rs` serves it. `rules.rs` says
//! where it may go, and `dial.rs` connects. TLS to a secret's host is opened with a certificate from
//! `authority.rs`, so that `forward.rs` can swap in the key and count tokens.
//! `sandbox/egress.rs` puts all this in front of a sandbox.

mod address;
mod apis;
mod authority;
mod dial;
mod forward;
mod login;
mod meter;
mod proxy;
pub mod relay;
mod rules;
mod secret;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use self::address::HostPattern;
pub use self::apis::{configures_model, is_model_key, keys_for_other_servers};
pub use self::meter::{TokenLimit, TokenMeter};
pub use self::proxy::Proxy;
pub use self::rules::Admission;

#[derive(Debug, Clone, Default)]
pub struct EgressOptions {
    pub allow: Vec<HostPattern>,
    /// For each variable, the hosts that may get its value.
    pub secrets: BTreeMap<String, Vec<HostPattern>>,
    /// Whether the agent uses the user's own subscription login.
    pub uses_login: bool,
}
