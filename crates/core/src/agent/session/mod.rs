//! Moving an agent's sessions between a sandbox and the host.
//!
//! Each built-in agent's [`SessionStore`] builds on one of two file layouts: [`FixedPathStore`] or
//! [`TimestampedFiles`]. A dialogue wraps the store in a [`SessionArchive`], to rewind a session.

mod archive;
pub(super) mod files;
mod fixed_path;
pub mod rewrite;
mod store;
mod timestamped;
mod transfer;

pub use self::archive::{SessionArchive, SessionSnapshot};
pub(super) use self::fixed_path::{FixedPathStore, SessionLayout};
pub use self::store::{SessionLookup, SessionStore};
pub(super) use self::timestamped::TimestampedFiles;
pub use self::transfer::{SessionDirs, SessionTransfer};
