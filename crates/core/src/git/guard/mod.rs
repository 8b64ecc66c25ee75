//! Finds and undoes a sandbox's tampering with the git folder.
//!
//! A read-only mount can't protect a file that doesn't exist yet, and it detaches whenever the host
//! replaces the file under it, as `git config` does. So snapshots from before and after are compared.

mod snapshot;
pub mod tamper;
