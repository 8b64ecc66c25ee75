//! Walking a tree of files on several threads.

use std::num::NonZero;
use std::sync::OnceLock;

use rayon::{Scope, ThreadBuilder, ThreadPoolBuilder};

use crate::error::{Error, Result};

/// Past this, threads mostly wait for the file system's own locks.
const MAX_THREADS: usize = 8;

/// Runs `work` on `first`, then on each job that it returns, until one fails. Blocks.
pub fn parallel_walk<T: Send>(first: T, work: impl Fn(T) -> Result<Vec<T>> + Sync) -> Result<()> {
    let failure = OnceLock::new();
    let step = |job| match failure.get() {
        None => work(job).map_err(|error| drop(failure.set(error))).unwrap_or_default(),
        Some(_) => Vec::new(),
    };
    let threads = std::thread::available_parallelism().map_or(1, NonZero::get).min(MAX_THREADS);
    // Scoped, since a thread that outlived the call could outlive the addon's code.
    ThreadPoolBuilder::new()
        .num_threads(threads)
        .build_scoped(ThreadBuilder::run, |pool| pool.scope(|scope| visit(first, &step, scope)))
        .map_err(|error| Error::plain(format!("Cannot start a thread: {error}")))?;
    failure.into_inner().map_or(Ok(()), Err)
}

fn visit<'a, T: Send + 'a>(job: T, step: &'a (impl Fn(T) -> Vec<T> + Sync), scope: &Scope<'a>) {
    for job in step(job) {
        scope.spawn(move |scope| visit(job, step, scope));
    }
}
