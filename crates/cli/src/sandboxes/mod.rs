//! The built-in sandbox providers, as `interactive`, `doctor`, `ps` and `clean` use them.
//!
//! To add one, implement [`BuiltinSandbox`] and list it in [`BUILTIN_SANDBOXES`].

mod builtin;
mod container;
mod kubernetes;
mod listing;
mod native;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use sandcastle_core::sandbox::native::Mechanism;

pub use self::builtin::{BuiltinSandbox, OwnerState, SandboxRef, SandboxSettings};
pub use self::listing::SandboxListing;
use crate::image::EngineCli;

pub const BUILTIN_SANDBOXES: [SandboxRef; 6] = [
    &EngineCli::Docker,
    &EngineCli::Podman,
    &kubernetes::Kubernetes,
    &Mechanism::Bwrap,
    &Mechanism::Seatbelt,
    &native::NoSandbox,
];

/// Parses `--sandbox`.
pub fn parser() -> impl TypedValueParser<Value = SandboxRef> {
    PossibleValuesParser::new(BUILTIN_SANDBOXES.map(BuiltinSandbox::name))
        .try_map(|name| BUILTIN_SANDBOXES.into_iter().find(|it| it.name() == name).ok_or("unknown"))
}
