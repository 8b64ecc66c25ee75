//! `docker()` and `podman()`: one container per sandbox, driven through the Engine API.
//!
//! `launch` resolves the `options` into a `spec` and has the `engine` create it. `sandbox` is the
//! running container, and `removal` ends it.

mod engine;
mod exec;
mod inventory;
mod launch;
mod options;
mod removal;
mod sandbox;
mod services;
mod spec;

pub use self::inventory::Inventory;
pub use self::options::{
    ContainerOptions, Device, EngineKind, Memory, Port, ResourceLimits, default_image_name,
};
pub use self::removal::ContainerRecord;
pub use self::spec::{can_run_as, default_ids};
