//! `docker()` and `podman()`: one container per sandbox, driven through the Engine API.
//!
//! `launch` resolves the `options` into a `spec` and has the `engine` create it. `sandbox` is the
//! running container, and `removal` ends it.

mod copy;
mod engine;
mod exec;
mod inventory;
mod launch;
mod options;
mod record;
mod removal;
mod sandbox;
mod spec;

pub use self::inventory::Inventory;
pub use self::options::devices::Device;
pub use self::options::limits::{Memory, ResourceLimits};
pub use self::options::ports::Port;
pub use self::options::{ContainerOptions, EngineKind, default_image_name};
pub use self::record::ContainerRecord;
pub use self::spec::private_paths::parse as private_path;
pub use self::spec::user::{can_run_as, default_ids};
