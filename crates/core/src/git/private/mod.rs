//! A mounted sandbox's own git folder, which takes the place of the host's and borrows its objects.
//!
//! The host never runs git in it. A sync compares each side with the state that the last one stored.
//!
//! | Module | Job |
//! |---|---|
//! | `handle.rs` | one sandbox's use of a folder. Start here |
//! | `recovery.rs` | the last sync, by the owner, the sweeper, `clean` or the next run |
//! | `session.rs` | syncs all of a folder's repositories, under its lock |
//! | `seed/` | creates a folder, and plans its mounts |
//! | `adopt.rs` | gives the host the submodules that the sandbox has cloned |
//! | `sync_out.rs`, `incoming.rs`, `sync_in.rs` | sync one repository |
//! | `policy.rs`, `rescue.rs` | which ref changes come home, and where the others' commits go |
//! | `snapshot.rs`, `objects.rs`, `volume.rs` | read the folder without trusting it |

mod adopt;
mod carry_over;
mod folder;
mod folder_times;
mod handle;
mod host_checkout;
mod host_repo;
mod incoming;
mod index;
mod objects;
mod operation;
mod policy;
mod recovery;
mod report;
mod rescue;
mod seed;
mod session;
mod snapshot;
mod state;
mod sync_in;
mod sync_out;
mod volume;

pub use self::carry_over::CarryOver;
pub use self::folder_times::FolderTimes;
pub use self::handle::{FolderRequest, PrivateGit};
pub use self::recovery::{FolderRecord, recover_private_folders};
pub use self::report::Activity;
pub use self::seed::{generated_dir, path_inside};
pub use self::session::Session;
pub use self::snapshot::MARKER;
pub use self::sync_in::{RepoUpdate, SyncScope};
