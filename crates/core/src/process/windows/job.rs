//! A [`ProcessTree`] as a job object, which a process and its descendants can't leave.
//!
//! A job is named after its tree's tag, and can be found for as long as a handle to it is open.

use std::io;
use std::os::windows::io::{AsRawHandle, BorrowedHandle, FromRawHandle, OwnedHandle};
use std::ptr::{null, null_mut};
use std::sync::Arc;
use std::time::{Duration, Instant};

use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, IsProcessInJob, JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE,
    JOBOBJECT_BASIC_ACCOUNTING_INFORMATION, JOBOBJECT_EXTENDED_LIMIT_INFORMATION,
    JobObjectBasicAccountingInformation, JobObjectExtendedLimitInformation,
    QueryInformationJobObject, SetInformationJobObject, TerminateJobObject,
};

use super::win32_result;
use crate::process::{Env, ProcessTree};

/// As a shell reports a SIGKILL.
const KILLED: u32 = 137;

/// Only a process stuck in a driver takes this long to end.
const KILL_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Job(OwnedHandle);

impl Job {
    /// Opens the job, or makes it.
    fn named(tag: u64) -> io::Result<Self> {
        let name: Vec<_> = format!("sandcastle-tree-{tag}\0").encode_utf16().collect();
        // SAFETY: the name ends with a NUL, and outlives the call.
        let handle = unsafe { CreateJobObjectW(null(), name.as_ptr()) };
        win32_result((!handle.is_null()).into())?;
        // SAFETY: the handle was just made, so nothing else owns it.
        Ok(Self(unsafe { OwnedHandle::from_raw_handle(handle) }))
    }

    /// Puts `process` in the job of the scope that `env` names, and within that in its tree's.
    pub fn enclosing(
        process: BorrowedHandle<'_>,
        tree: &ProcessTree,
        env: &Env,
    ) -> io::Result<Self> {
        if let Some(scope) = ProcessTree::scope_tag(env) {
            Self::named(scope)?.add(process)?;
        }
        let job = Self::named(tree.tag.into())?;
        job.add(process).map(|()| job)
    }

    fn add(&self, process: BorrowedHandle<'_>) -> io::Result<()> {
        let (job, process, mut is_in) = (self.0.as_raw_handle(), process.as_raw_handle(), 0);
        // SAFETY: both handles are open, and `is_in` outlives the call.
        win32_result(unsafe { IsProcessInJob(process, job, &mut is_in) })?;
        // The child has inherited the job if this process was itself started in that scope.
        if is_in != 0 {
            return Ok(());
        }
        // SAFETY: both handles are open.
        win32_result(unsafe { AssignProcessToJobObject(job, process) })
    }

    fn set_limits(&self, flags: u32) -> io::Result<()> {
        let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
        limits.BasicLimitInformation.LimitFlags = flags;
        let (job, class) = (self.0.as_raw_handle(), JobObjectExtendedLimitInformation);
        let (size, pointer) = (size_of_val(&limits) as u32, (&raw const limits).cast());
        // SAFETY: the pointer and size are those of the structure that this class takes.
        win32_result(unsafe { SetInformationJobObject(job, class, pointer, size) })
    }

    fn has_members(&self) -> bool {
        let mut counts = JOBOBJECT_BASIC_ACCOUNTING_INFORMATION::default();
        let (job, class) = (self.0.as_raw_handle(), JobObjectBasicAccountingInformation);
        let (size, pointer) = (size_of_val(&counts) as u32, (&raw mut counts).cast());
        // SAFETY: the pointer and size are those of the structure that this class fills.
        let asked = unsafe { QueryInformationJobObject(job, class, pointer, size, null_mut()) };
        win32_result(asked).is_ok() && counts.ActiveProcesses > 0
    }
}

/// Makes Windows kill a tree when this process ends, however it does.
#[derive(Clone)]
pub struct KillOnExit(Option<Arc<Job>>);

impl KillOnExit {
    /// A failure to make the job is reported by the tree's first command, which fails likewise.
    pub fn new(tree: &ProcessTree) -> Self {
        let job = Job::named(tree.tag.into())
            .and_then(|job| job.set_limits(JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE).map(|()| job));
        Self(job.ok().map(Arc::new))
    }

    pub fn disable(&self) {
        if let Some(job) = &self.0 {
            job.set_limits(0).ok();
        }
    }
}

/// Kills with no grace period: there is no signal that asks a console program to stop.
pub fn kill(tree: ProcessTree, _leader: Option<u32>) {
    let Ok(job) = Job::named(tree.tag.into()) else { return };
    // SAFETY: the handle is open.
    unsafe { TerminateJobObject(job.0.as_raw_handle(), KILLED) };
    // A folder can't be removed while a process is in it.
    let start = Instant::now();
    while job.has_members() && start.elapsed() < KILL_TIMEOUT {
        std::thread::sleep(Duration::from_millis(2));
    }
}
