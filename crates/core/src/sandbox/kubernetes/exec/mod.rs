//! Running commands in a pod.

pub mod attached;
pub mod job;
pub mod marker;
