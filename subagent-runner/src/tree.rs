//! Finding and signalling the processes of the current task, through `/proc`.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::ops::Add;
use std::sync::{Arc, Mutex};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, getpgid, getpid};

use crate::lock;
use crate::procfs::{read_proc, stat_field, threads_of};

/// Knows which of the runner's descendants belong to the current task.
///
/// All of them do, except the warm Python servers and the forks that wait for a later task. Clones
/// share their state, so the broker's threads see what the main thread records.
#[derive(Clone, Default)]
pub(crate) struct TaskTree {
    warm: Arc<Mutex<WarmProcesses>>,
}

#[derive(Default)]
struct WarmProcesses {
    servers: Vec<Pid>,
    running_fork: Option<Fork>,
}

/// The child of a warm server that is the first process of the current task.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Fork {
    pub server: Pid,
    pub pid: Pid,
}

impl TaskTree {
    /// Leaves a child of the runner, and that child's descendants, out of every task.
    pub fn add_server(&self, server: Pid) {
        lock(&self.warm).servers.push(server);
    }

    /// Undoes [`Self::add_server`]. Returns whether `child` was a server.
    pub fn remove_server(&self, child: Pid) -> bool {
        lock(&self.warm).servers.extract_if(.., |server| *server == child).count() > 0
    }

    /// Counts one fork of a server, and that fork's descendants, as part of the task.
    pub fn set_running_fork(&self, fork: Option<Fork>) {
        lock(&self.warm).running_fork = fork;
    }

    /// The children of the runner that belong to the task.
    pub fn roots(&self) -> Vec<Pid> {
        let mut roots = children(getpid());
        let warm = lock(&self.warm);
        roots.retain(|child| !warm.servers.contains(child));
        roots
    }

    /// The processes of the task, each after its parent.
    pub fn processes(&self) -> Vec<Process> {
        self.walk(|_| {})
    }

    /// Like [`Self::processes`], but calls `before_read` just before it reads each process.
    pub fn walk(&self, mut before_read: impl FnMut(Pid)) -> Vec<Process> {
        let mut found = Vec::new();
        let mut seen = HashSet::new();
        let mut pending = self.roots();
        let running_fork = lock(&self.warm).running_fork;
        // The server may have reaped the fork already, and another process may then have its pid.
        if let Some(fork) = running_fork
            && Process::read(fork.pid).is_some_and(|process| process.parent == fork.server)
        {
            pending.push(fork.pid);
        }
        while let Some(pid) = pending.pop() {
            // A process that is reparented during the walk shows up under both parents.
            if seen.insert(pid) {
                before_read(pid);
                if let Some(process) = Process::read(pid) {
                    pending.extend(process.children());
                    found.push(process);
                }
            }
        }
        found
    }

    /// Whether the process or thread `id` is part of the task, or `None` if there is no such id.
    pub fn contains(&self, id: Pid) -> Option<bool> {
        let parent_of = |process: &Process| Process::read(process.parent);
        let mut ancestors = std::iter::successors(Some(Process::read(id)?), parent_of);
        Some(ancestors.any(|process| self.is_root(process.pid, process.parent)))
    }

    /// Whether a process belongs to the task although its parent does not.
    fn is_root(&self, pid: Pid, parent: Pid) -> bool {
        let warm = lock(&self.warm);
        let is_plain_child = parent == getpid() && !warm.servers.contains(&pid);
        is_plain_child || warm.running_fork == Some(Fork { server: parent, pid })
    }

    /// The names of the task's live processes, sorted and without repeats.
    pub fn process_names(&self) -> Vec<String> {
        let mut names = BTreeSet::new();
        for process in self.processes() {
            if process.live_thread.is_some()
                && let Some(name) = read_proc(&format!("/proc/{}/comm", process.pid))
            {
                names.insert(String::from_utf8_lossy(name.trim_ascii_end()).into_owned());
            }
        }
        names.into_iter().collect()
    }

    /// Sends SIGTERM to every process of the task, and wakes those that are stopped.
    pub fn terminate(&self) {
        self.signal(&[Signal::SIGTERM, Signal::SIGCONT]);
    }

    /// Sends these signals, in order, to every process of the task.
    pub fn signal(&self, signals: &[Signal]) {
        let groups: BTreeSet<Pid> = self.processes().iter().map(|process| process.group).collect();
        for group in groups {
            for &signal in signals {
                signal_group(group, signal);
            }
        }
    }
}

/// How many processes and threads a task has, or may have.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Headcount {
    /// Those that are alive.
    pub processes: u64,
    pub threads: u64,
    /// Processes that are alive or are zombies. A zombie still holds one of the machine's pids.
    pub unreaped: u64,
}

impl Headcount {
    pub const PROCESS: Self = Self { processes: 1, threads: 1, unreaped: 1 };
    pub const THREAD: Self = Self { processes: 0, threads: 1, unreaped: 0 };

    pub fn of(processes: &[Process]) -> Self {
        let live = || processes.iter().filter(|process| process.live_thread.is_some());
        Self {
            processes: live().count() as u64,
            threads: live().map(|process| u64::from(process.threads)).sum(),
            unreaped: processes.len() as u64,
        }
    }

    pub fn exceeds(self, max: Self) -> bool {
        self.processes > max.processes || self.threads > max.threads || self.unreaped > max.unreaped
    }
}

impl Add for Headcount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            processes: self.processes + other.processes,
            threads: self.threads + other.threads,
            unreaped: self.unreaped + other.unreaped,
        }
    }
}

/// Whether a thread is running, or is in a wait that no signal ends. Otherwise it is not in the
/// middle of a fork.
pub(crate) fn is_busy(thread: Pid) -> bool {
    let stat = read_proc(&format!("/proc/{thread}/stat"));
    matches!(stat.and_then(|stat| stat_field(&stat, 3)), Some('R' | 'D'))
}

/// A snapshot of one process, from its `stat` file.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Process {
    pub pid: Pid,
    pub parent: Pid,
    pub group: Pid,
    /// A thread through which its memory can be read; `None` for a zombie.
    pub live_thread: Option<Pid>,
    pub threads: u32,
    pub own_ticks: u64,
    pub reaped_ticks: u64,
    pub resident_pages: u64,
}

impl Process {
    pub fn read(pid: Pid) -> Option<Self> {
        let stat = read_proc(&format!("/proc/{pid}/stat"))?;
        let number = |field| stat_field::<u64>(&stat, field);
        let mut process = Self {
            pid,
            parent: Pid::from_raw(stat_field(&stat, 4)?),
            group: Pid::from_raw(stat_field(&stat, 5)?),
            live_thread: Some(pid),
            threads: stat_field(&stat, 20)?,
            own_ticks: number(14)? + number(15)?,
            reaped_ticks: number(16)? + number(17)?,
            resident_pages: number(24)?,
        };
        // A process whose first thread has exited looks like a zombie while the others run on.
        if matches!(stat_field(&stat, 3)?, 'Z' | 'X') {
            process.live_thread = threads_of(pid).into_iter().find(|&thread| thread != pid);
            let stat = process.live_thread.and_then(|id| read_proc(&format!("/proc/{id}/stat")));
            process.resident_pages = stat.and_then(|stat| stat_field(&stat, 24)).unwrap_or(0);
        }
        Some(process)
    }

    fn children(&self) -> Vec<Pid> {
        if self.threads == 1 { children_of_thread(self.pid, self.pid) } else { children(self.pid) }
    }
}

fn children_of_thread(pid: Pid, thread: Pid) -> Vec<Pid> {
    let list = read_proc(&format!("/proc/{pid}/task/{thread}/children")).unwrap_or_default();
    let list = String::from_utf8_lossy(&list);
    list.split_ascii_whitespace().flat_map(str::parse).map(Pid::from_raw).collect()
}

/// The children of every thread of `pid`.
pub fn children(pid: Pid) -> Vec<Pid> {
    threads_of(pid).into_iter().flat_map(|thread| children_of_thread(pid, thread)).collect()
}

/// Whether the kernel lists children at all (`CONFIG_PROC_CHILDREN`).
pub fn is_visible() -> bool {
    fs::exists("/proc/thread-self/children").unwrap_or(false)
}

/// Kills an unreaped child and its process group. While it is unreaped, neither id can be reused.
pub fn kill_child(child: Pid) {
    if let Ok(group) = getpgid(Some(child)) {
        signal_group(group, Signal::SIGKILL);
    }
    let _ = kill(child, Signal::SIGKILL);
}

fn signal_group(group: Pid, signal: Signal) {
    // `killpg` signals the sender's own group when given 0, and every process when given 1.
    if group.as_raw() > 1 && Ok(group) != getpgid(None) {
        let _ = killpg(group, signal);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_warm_server_and_its_idle_fork_are_not_part_of_the_task() {
        // These are above the kernel's highest pid, and are only compared.
        let [child, server, running, idle] = [1, 2, 3, 4].map(|n| Pid::from_raw(i32::MAX - n));
        let tree = TaskTree::default();
        let brokers_copy = tree.clone();
        tree.add_server(server);
        tree.set_running_fork(Some(Fork { server, pid: running }));
        for (pid, parent, is_root) in [
            (child, getpid(), true),
            (server, getpid(), false),
            (running, server, true),
            (idle, server, false),
            (running, idle, false),
        ] {
            assert_eq!(brokers_copy.is_root(pid, parent), is_root, "{pid} under {parent}");
        }
        assert!(TaskTree::default().is_root(server, getpid()), "trees share no state");
    }
}
