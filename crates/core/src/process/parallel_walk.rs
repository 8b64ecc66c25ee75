//! Walking a tree of files on several threads.

use std::num::NonZero;
use std::sync::OnceLock;

use rayon::{Scope, ThreadBuilder, ThreadPoolBuilder};

use crate::error::{Error, Result};

/// Past this, threads mostly wait for the file system's own locks.
const MAX_THREADS: usize = 8;

/// Runs `work` on `first`, then on each job that it returns, until one fails. Blocks.
pub fn parallel_walk<T: Send>(first: T, work: impl Fn(T) -> Result<Vec<T>> + Sync) -> Result<()> {
    let walk = Walk { work, failure: OnceLock::new() };
    let threads = std::thread::available_parallelism().map_or(1, NonZero::get).min(MAX_THREADS);
    // Scoped, since a thread that outlived the call could outlive the addon's code.
    ThreadPoolBuilder::new()
        .num_threads(threads)
        .build_scoped(ThreadBuilder::run, |pool| pool.scope(|scope| walk.visit(first, scope)))
        .map_err(|error| Error::plain(format!("Cannot start a thread: {error}")))?;
    walk.failure.into_inner().map_or(Ok(()), Err)
}

struct Walk<W> {
    work: W,
    failure: OnceLock<Error>,
}

impl<W: Sync> Walk<W> {
    fn visit<'a, T: Send + 'a>(&'a self, job: T, scope: &Scope<'a>)
    where
        W: Fn(T) -> Result<Vec<T>>,
    {
        if self.failure.get().is_some() {
            return;
        }
        match (self.work)(job) {
            Ok(jobs) => {
                jobs.into_iter().for_each(|job| scope.spawn(|scope| self.visit(job, scope)))
            }
            Err(error) => drop(self.failure.set(error)),
        }
    }
}
