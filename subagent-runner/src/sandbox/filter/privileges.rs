//! The rules for calls that fail because the sandbox has dropped most of root's capabilities.

use rustix::thread::CapabilitySet;

use super::{Filter, table};
use crate::sandbox::bpf::Action::Allow;
use crate::sandbox::bpf::{Rule, is};

impl Filter {
    pub(super) fn watch_privileges(&mut self) {
        for (names, needed) in table::PRIVILEGED {
            self.set(names, Rule::new(self.refuse_privileged(needed)));
        }
        // Whether these need their capability depends on their arguments.
        for (names, needed) in [
            ("setfsuid setresuid setreuid setuid", CapabilitySet::SETUID),
            ("setfsgid setgid setgroups setregid setresgid", CapabilitySet::SETGID),
            ("adjtimex clock_adjtime", CapabilitySet::SYS_TIME),
            ("quotactl quotactl_fd", CapabilitySet::SYS_ADMIN),
            ("syslog", CapabilitySet::SYSLOG),
        ] {
            self.set(names, Rule::new(self.watch_privileged(needed)));
        }
        let changes_capabilities = self.watch_privileged(CapabilitySet::SETPCAP);
        let prctl = Rule::new(Allow)
            .case([is(0, libc::PR_CAPBSET_DROP)], changes_capabilities)
            .case([is(0, libc::PR_SET_SECUREBITS)], changes_capabilities);
        self.set("prctl", prctl);
    }
}
