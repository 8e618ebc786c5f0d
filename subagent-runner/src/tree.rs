//! The processes of the current task, as `/proc` shows them: all descendants of this process,
//! except for its warm servers and their waiting forks.

use std::fs;
use std::sync::Mutex;

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, getpgid, getpid};

use crate::lock;
use crate::procfs::{read_proc, stat_field, threads_of};

static SET_ASIDE: Mutex<Vec<Pid>> = Mutex::new(Vec::new());
/// A child that is set aside, and the one child of that which belongs to the task.
static ADOPTED: Mutex<Option<(Pid, Pid)>> = Mutex::new(None);

/// Leaves a child, with its descendants, out of every task.
pub(crate) fn set_aside(child: Pid) {
    lock(&SET_ASIDE).push(child);
}

/// Returns whether it had been set aside.
pub(crate) fn cease_to_set_aside(child: Pid) -> bool {
    lock(&SET_ASIDE).extract_if(.., |aside| *aside == child).count() > 0
}

pub(crate) fn set_adopted(server_and_fork: Option<(Pid, Pid)>) {
    *lock(&ADOPTED) = server_and_fork;
}

/// The children of this process that belong to the task.
pub(crate) fn task_roots() -> Vec<Pid> {
    let mut roots = children(getpid());
    roots.retain(|child| !lock(&SET_ASIDE).contains(child));
    roots
}

/// One look at a process.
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

/// The processes of the task, each after its parent. `on_found` runs before each is read.
pub(crate) fn task_processes(mut on_found: impl FnMut(Pid)) -> Vec<Process> {
    let mut found = Vec::new();
    let mut seen = std::collections::HashSet::new();
    let mut pending = task_roots();
    // Its server reaps the fork, so only its parent shows that the id still means it.
    let adopted = *lock(&ADOPTED);
    let adopted =
        adopted.filter(|&(server, fork)| Process::read(fork).is_some_and(|p| p.parent == server));
    pending.extend(adopted.map(|(_, fork)| fork));
    while let Some(pid) = pending.pop() {
        // A process that is adopted during the walk shows up under both parents.
        if seen.insert(pid) {
            on_found(pid);
            if let Some(process) = Process::read(pid) {
                pending.extend(process.children());
                found.push(process);
            }
        }
    }
    found
}

/// Whether the process or thread `id` is part of the task; `None` if there is no such id.
pub(crate) fn is_of_task(id: Pid) -> Option<bool> {
    let ancestry = std::iter::successors(Some(Process::read(id)?), |p| Process::read(p.parent));
    let is_root = |process: Process| {
        process.parent == getpid() && !lock(&SET_ASIDE).contains(&process.pid)
            || *lock(&ADOPTED) == Some((process.parent, process.pid))
    };
    Some(ancestry.into_iter().any(is_root))
}

/// The names of the task's live processes, sorted and without repeats.
pub(crate) fn task_process_names() -> Vec<String> {
    let live = task_processes(drop).into_iter().filter(|process| process.live_thread.is_some());
    let names = live.filter_map(|process| read_proc(&format!("/proc/{}/comm", process.pid)));
    let names = names.map(|name| String::from_utf8_lossy(name.trim_ascii_end()).into_owned());
    names.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

/// Asks every descendant to exit, waking those that are stopped.
pub(crate) fn terminate_task() {
    let processes = task_processes(drop);
    let mut groups: Vec<Pid> = processes.iter().map(|process| process.group).collect();
    groups.sort_unstable();
    groups.dedup();
    for group in groups {
        signal_group(group, Signal::SIGTERM);
        signal_group(group, Signal::SIGCONT);
    }
}

/// Kills an unreaped child and its process group. While it is unreaped, neither id can be reused.
pub fn kill_child(child: Pid) {
    if let Ok(group) = getpgid(Some(child)) {
        signal_group(group, Signal::SIGKILL);
    }
    let _ = kill(child, Signal::SIGKILL);
}

fn signal_group(group: Pid, signal: Signal) {
    // To the kernel, group 0 is the sender's own and group 1 is everybody.
    if group.as_raw() > 1 && Ok(group) != getpgid(None) {
        let _ = killpg(group, signal);
    }
}
