//! Which of root's capabilities a task keeps.

use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};

/// A task that root starts keeps these, so that it can use other users' files as root would.
///
/// They only lift the checks of modes and owners. Landlock and the broker still decide which files
/// the task may touch at all. Locked memory counts toward the task's memory limit.
pub const KEPT_BY_TASKS: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::DAC_READ_SEARCH)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::IPC_LOCK);

/// The broker acts with the task's own rights, and must also be able to look at any process.
const KEPT_BY_BROKER: CapabilitySet =
    KEPT_BY_TASKS.union(CapabilitySet::KILL).union(CapabilitySet::SYS_PTRACE);

/// The calling thread's capabilities. In a runner's main thread, they are what a task would have
/// without the sandbox.
pub fn held() -> rustix::io::Result<CapabilitySet> {
    Ok(capabilities(None)?.effective)
}

/// Drops the calling thread's capabilities, except those of `kept` that it has.
pub fn keep_only(kept: CapabilitySet) -> rustix::io::Result<()> {
    reduce(kept, CapabilitySet::empty())
}

/// Reduces the calling thread to what a broker needs. It can still use [`with_admin`].
pub fn keep_broker_capabilities() -> rustix::io::Result<()> {
    reduce(KEPT_BY_BROKER, CapabilitySet::SYS_ADMIN)
}

/// Runs `work` with `CAP_SYS_ADMIN`, on a broker's thread. It must only look, and change nothing.
pub fn with_admin<T>(work: impl FnOnce() -> T) -> rustix::io::Result<T> {
    let usual = capabilities(None)?;
    let effective = usual.effective | CapabilitySet::SYS_ADMIN;
    set_capabilities(None, CapabilitySets { effective, ..usual })?;
    let result = work();
    set_capabilities(None, usual).map(|()| result)
}

/// The capabilities of `in_reserve` have no effect until the thread raises them.
fn reduce(kept: CapabilitySet, in_reserve: CapabilitySet) -> rustix::io::Result<()> {
    let held = capabilities(None)?;
    let reduced = CapabilitySets {
        effective: held.effective & kept,
        permitted: held.permitted & (kept | in_reserve),
        inheritable: held.inheritable & kept,
    };
    set_capabilities(None, reduced)
}
