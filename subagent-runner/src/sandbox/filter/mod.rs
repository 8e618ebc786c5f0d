//! The seccomp filter: what Landlock leaves open, and what goes to the broker.
//!
//! A trapped call costs some microseconds, so the calls that move data are left alone.

mod files;
mod privileges;
mod processes;
mod sockets;
mod table;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use nix::errno::Errno::{self, ENOSYS, EPERM};
use rustix::thread::CapabilitySet;
use serde::{Deserialize, Serialize};

use super::Brokering;
use super::bpf::Action::{self, Allow, Fail, Notify, Refuse};
use super::bpf::{self, NeededGrant, Rule};

/// The settings in which the filters of two tasks can differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Variant {
    /// The Landlock ABI version. The filter enforces what this version cannot.
    pub landlock_abi: u8,
    /// Whether the task has the whole network.
    pub open_network: bool,
    /// Whether the calls that name a file go to the broker, so that it sees Landlock refuse them.
    pub watches_files: bool,
}

impl Variant {
    pub(crate) fn landlock_confines_signals(self) -> bool {
        self.landlock_abi >= 6
    }
}

#[derive(Clone, Copy)]
struct Architecture {
    audit_id: u32,
    number_of: fn(&str) -> Option<u32>,
}

const AUDIT_X86_64: u32 = 0xC000_003E;
const AUDIT_AARCH64: u32 = 0xC000_00B7;

const NATIVE: Architecture = Architecture {
    audit_id: if cfg!(target_arch = "x86_64") { AUDIT_X86_64 } else { AUDIT_AARCH64 },
    number_of: |name| name.parse::<syscalls::Sysno>().ok().map(|call| call.id() as u32),
};

/// A rule for each system call. The kernel gets it compiled, and the broker reads it as it is.
pub struct Filter {
    pub variant: Variant,
    pub brokering: Brokering,
    /// The capabilities that the task would have without the sandbox.
    pub held: CapabilitySet,
    architecture: Architecture,
    rules: BTreeMap<u32, Rule>,
}

impl Filter {
    pub fn new(variant: Variant, brokering: Brokering, held: CapabilitySet) -> Self {
        Self::for_architecture(NATIVE, variant, brokering, held)
    }

    fn for_architecture(
        architecture: Architecture,
        variant: Variant,
        brokering: Brokering,
        held: CapabilitySet,
    ) -> Self {
        let mut filter = Self { variant, brokering, held, architecture, rules: BTreeMap::new() };
        filter.set(table::ALLOWED, Rule::new(Allow));
        filter.set(table::SUPERSEDED, Rule::new(Fail(ENOSYS)));
        filter.set(table::FORBIDDEN, Rule::new(filter.refuse(EPERM)));
        filter.confine_files();
        filter.confine_processes();
        filter.confine_sockets();
        filter.watch_privileges();
        filter
    }

    pub fn program(&self) -> Vec<libc::sock_filter> {
        bpf::compile(self.architecture.audit_id, &self.rules, self.refuse(ENOSYS))
    }

    /// Whether a call uses this machine's own convention, as a 32-bit program's does not.
    pub fn is_native(&self, call: &libc::seccomp_data) -> bool {
        call.arch == self.architecture.audit_id
    }

    /// What the filter does with a native call.
    pub fn action(&self, number: i32, args: &[u64; 6]) -> Action {
        self.rules.get(&(number as u32)).map_or(self.refuse(ENOSYS), |rule| rule.action(args))
    }

    /// Gives a rule to calls by name, in place of any earlier one. A name that this architecture
    /// lacks is skipped.
    fn set(&mut self, names: &str, rule: Rule) {
        for name in names.split_whitespace() {
            #[cfg(test)]
            tests::assert_is_a_system_call(name);
            if let Some(number) = (self.architecture.number_of)(name) {
                self.rules.insert(number, rule.clone());
            }
        }
    }

    /// Sends the call to the broker, or uses `fallback` if this machine allows no broker.
    fn broker_or(&self, fallback: Action) -> Action {
        if self.brokering == Brokering::None { fallback } else { Notify }
    }

    /// Fails a call that only `--no-sandbox` allows.
    fn refuse(&self, errno: Errno) -> Action {
        self.refuse_unless(NeededGrant::NoSandbox, errno)
    }

    /// Fails a call that `grant` would allow. If there is a broker, it records the refusal.
    fn refuse_unless(&self, grant: NeededGrant, errno: Errno) -> Action {
        if self.brokering == Brokering::None { Fail(errno) } else { Refuse(errno, grant) }
    }

    /// Fails a call that needs a capability. It is a refusal only for a user who holds that.
    fn refuse_privileged(&self, needed: CapabilitySet) -> Action {
        if self.held.contains(needed) { self.refuse(EPERM) } else { Fail(EPERM) }
    }

    /// Sends a call to the broker if it may fail only because the sandbox dropped a capability.
    fn watch_privileged(&self, needed: CapabilitySet) -> Action {
        if self.held.contains(needed) { self.broker_or(Allow) } else { Allow }
    }
}
