//! The sandbox: Landlock for paths and signals, seccomp for the rest, and no namespaces.
//!
//! Namespaces are closed to ordinary users on stock Ubuntu 24.04 and in default Docker, and they
//! would make `ps`, `df` and `ss` describe a machine that is not the one being checked.
//!
//! The dispatcher turns a task's [`Grants`] into [`Access`] through a [`Policy`], and that into a
//! Landlock ruleset, which it hands to the runner. The runner adds the filter and the broker.

mod access;
mod bpf;
pub(crate) mod capabilities;
mod directory_stamp;
mod filter;
mod hidden;
mod network;
mod policy;
mod public;
mod refusal;
mod rules;
mod support;

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

pub(crate) use access::is_standard_device;
pub use access::{Access, Rules};
use anyhow::{Context, Result};
pub(crate) use bpf::{Action, NeededGrant};
pub use directory_stamp::DirectoryStamp;
pub(crate) use filter::Filter;
pub use filter::Variant;
pub use hidden::{DEFAULT_TEMP_ROOT, SCRATCH_PREFIX, SPARE_TEMP_ROOT};
pub use network::{Destination, Host, Network};
use nix::errno::Errno;
pub use policy::{Grants, Policy, ReadBase};
pub use public::HeadStart;
pub use refusal::{Act, Refusal, Remedy};
pub use rules::{PathRules, Right};
pub use support::{Brokering, can_trace, landlock_abi, probe_brokering};

use crate::sys;

/// Permanently drops the calling thread's privileges and puts it under the filter. Returns the
/// filter, and its listener if this machine allows a broker.
pub(crate) fn confine_thread(variant: Variant) -> Result<(Filter, Option<OwnedFd>)> {
    let held = capabilities::held().context("reading capabilities")?;
    // Without this, `execve` would hand root its capabilities back.
    nix::sys::prctl::set_no_new_privs().context("no_new_privs")?;
    capabilities::keep_only(capabilities::KEPT_BY_TASKS).context("dropping capabilities")?;
    let install = |brokering| {
        let filter = Filter::new(variant, brokering, held);
        let listener = sys::install_filter(&filter.program(), brokering != Brokering::None)?;
        Ok((filter, listener))
    };
    match install(Brokering::allowed_by_ptrace_rules()) {
        // A chain of filters has room for one listener, and an outer sandbox has taken it.
        Err(Errno::EBUSY) => install(Brokering::None),
        installed => installed,
    }
    .context("seccomp")
}

/// Prepares this process, which must have one thread, to act on a task's behalf. It closes the
/// inherited descriptors and, if `ruleset` is given, takes on the task's rules and privileges.
pub fn become_helper(ruleset: Option<OwnedFd>) -> Result<()> {
    sys::process::reset_signal_dispositions();
    sys::drop_inherited_descriptors()?;
    if let Some(ruleset) = ruleset {
        nix::sys::prctl::set_no_new_privs()?;
        capabilities::keep_only(capabilities::KEPT_BY_TASKS)?;
        sys::enter_domain(ruleset.as_fd())?;
    }
    Ok(())
}

/// A faster `Path::starts_with` for canonical paths, which can be compared as bytes.
pub(crate) fn is_within(path: &Path, directory: &Path) -> bool {
    let path = path.as_os_str().as_encoded_bytes();
    let directory = directory.as_os_str().as_encoded_bytes();
    path.strip_prefix(directory)
        .is_some_and(|rest| matches!(rest, [] | [b'/', ..]) || directory == b"/")
}
