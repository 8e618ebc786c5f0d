//! Measuring a task's process tree against its limits.

mod files;
mod memory;

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use nix::sys::time::TimeSpec;
use nix::time::clock_getcpuclockid;
use nix::unistd::{Pid, getppid};

use crate::protocol::{Limit, Limits};
use crate::tmpdir::TmpDir;
use crate::tree::{Headcount, Process, TaskTree};
use files::{Files, Nameless, Walk};

/// The time between two polls of a small process tree. A task shorter than this is never polled.
pub const INTERVAL: Duration = Duration::from_millis(20);
/// The time between polls while memory grows so fast that it will soon reach the limit.
const SHORT_INTERVAL: Duration = Duration::from_millis(2);
/// The pause after a poll is at least this many times as long as the poll took. That keeps the
/// polling of a large tree to about a tenth of a core.
const BACK_OFF: u32 = 10;
/// A walk can miss a process that is being reparented, so even a sleeping tree is walked this
/// often.
const MAX_WALK_INTERVAL: Duration = Duration::from_secs(1);
/// How many entries of the `TMPDIR` are looked at in one poll.
const ENTRIES_PER_POLL: usize = 1000;
/// `USER_HZ` is 100 on every supported architecture.
const TICK: Duration = Duration::from_millis(10);

pub struct Meter {
    limits: Limits,
    tree: TaskTree,
    /// The dispatcher's process that carries out the task's file tools.
    helper: Option<Pid>,
    reaped_cpu: Duration,
    polled_cpu: Duration,
    peak_bytes: u64,
    /// An upper bound on the memory that was held at the last walk.
    last_bytes: u64,
    is_growing_fast: bool,
    /// CPU clocks as they were just before the last walk.
    clocks: Vec<(Pid, Option<TimeSpec>)>,
    walked: Instant,
    own_ticks: HashMap<Pid, u64>,
    vanished_ticks: u64,
    tmpdir: PathBuf,
    tmpdir_is_in_memory: bool,
    tmpdir_walk: Option<Walk>,
    /// What the last complete walk of the `TMPDIR` found.
    in_tmpdir: Files,
}

impl Meter {
    pub fn new(limits: Limits, tree: TaskTree, tmpdir: &TmpDir) -> Self {
        Self {
            limits,
            tree,
            helper: None,
            reaped_cpu: Duration::ZERO,
            polled_cpu: Duration::ZERO,
            peak_bytes: 0,
            last_bytes: 0,
            is_growing_fast: false,
            clocks: Vec::new(),
            walked: Instant::now(),
            own_ticks: HashMap::new(),
            vanished_ticks: 0,
            tmpdir: tmpdir.path().to_owned(),
            tmpdir_is_in_memory: tmpdir.is_in_memory(),
            tmpdir_walk: None,
            in_tmpdir: Files::default(),
        }
    }

    /// Counts the memory and CPU time of a child of the dispatcher as the task's.
    pub fn add_helper(&mut self, helper: Pid) {
        self.helper = Some(helper);
        self.clocks.clear();
    }

    pub fn cpu_time(&self) -> Duration {
        self.reaped_cpu.max(self.polled_cpu)
    }

    pub fn peak_bytes(&self) -> u64 {
        self.peak_bytes
    }

    /// Adds the kernel's figures for a reaped child. Unlike polling, they miss no short peak. But
    /// that peak includes mapped files, so it is only reported, and is not held against the limit.
    pub fn add_reaped(&mut self, cpu_time: Duration, peak_bytes: u64) {
        self.reaped_cpu += cpu_time;
        self.peak_bytes = self.peak_bytes.max(peak_bytes);
    }

    pub fn check_cpu_time(&self) -> Result<(), Limit> {
        let is_over = self.limits.cpu_time.is_some_and(|limit| self.cpu_time() > limit);
        if is_over { Err(Limit::CpuTime) } else { Ok(()) }
    }

    /// Measures the tree. Returns the time until the next poll, or the limit that was exceeded.
    pub fn poll(&mut self) -> Result<Duration, Limit> {
        let started = Instant::now();
        // Processes that have not run since the last walk have not grown or forked either.
        let asleep = !self.clocks.is_empty()
            && self.tmpdir_walk.is_none()
            && self.walked.elapsed() < MAX_WALK_INTERVAL
            && self.clocks.iter().all(|&(pid, before)| cpu_clock(pid) == before);
        self.is_growing_fast = false;
        if !asleep {
            self.walk()?;
        }
        self.check_cpu_time()?;
        let shortest = if self.is_growing_fast { SHORT_INTERVAL } else { INTERVAL };
        Ok((started.elapsed() * BACK_OFF).clamp(shortest, MAX_WALK_INTERVAL))
    }

    fn walk(&mut self) -> Result<(), Limit> {
        self.walked = Instant::now();
        self.clocks.clear();
        let mut processes = self.tree.walk(|pid| self.clocks.push((pid, cpu_clock(pid))));
        if Headcount::of(&processes).exceeds(self.limits.max_headcount()) {
            return Err(Limit::Processes);
        }
        if let Some(helper) = self.helper {
            self.clocks.push((helper, cpu_clock(helper)));
            processes.extend(Process::read(helper).filter(|helper| helper.parent == getppid()));
        }
        self.count_cpu(&processes);

        let nameless = Nameless::of(&processes, &self.tmpdir);
        let walk = self.tmpdir_walk.get_or_insert_with(|| Walk::new(&self.tmpdir));
        if walk.advance(ENTRIES_PER_POLL) {
            self.in_tmpdir = std::mem::take(&mut walk.found);
            self.tmpdir_walk = None;
        }
        if self.check_space(&processes, &nameless).is_ok() {
            return Ok(());
        }
        // The figures are from different moments, so a file that has just been removed, or a page
        // whose sharers are exiting, can count twice. Measure again, all at once, before killing.
        let mut walk = Walk::new(&self.tmpdir);
        walk.advance(usize::MAX);
        self.in_tmpdir = walk.found;
        self.check_space(&processes, &Nameless::of(&processes, &self.tmpdir))
    }

    fn check_space(&mut self, processes: &[Process], nameless: &Nameless) -> Result<(), Limit> {
        let temporary_bytes = self.in_tmpdir.bytes() + nameless.temporary.bytes();
        if temporary_bytes > self.limits.max_disk {
            return Err(Limit::MaxDisk);
        }
        let in_tmpfs = if self.tmpdir_is_in_memory { temporary_bytes } else { 0 };
        let in_files = nameless.memfds.bytes() + in_tmpfs;
        let resident = || processes.iter().map(memory::resident_bytes);
        self.peak_bytes = self.peak_bytes.max(resident().max().unwrap_or(0));

        let mut bytes = in_files + resident().sum::<u64>();
        let growth = bytes.saturating_sub(std::mem::replace(&mut self.last_bytes, bytes));
        self.is_growing_fast = bytes + 2 * growth > self.limits.memory && growth > 0;
        // Each measure is more exact and dearer than the last, and is taken only if it could matter.
        let of_interest = self.peak_bytes.min(self.limits.memory);
        if bytes > of_interest {
            bytes = in_files + processes.iter().map(memory::unreclaimable_bytes).sum::<u64>();
        }
        if bytes > of_interest {
            let counted = [&nameless.memfds, &nameless.temporary, &self.in_tmpdir];
            let is_counted = |device, inode| counted.iter().any(|it| it.contains(device, inode));
            let share = |process| memory::proportional_bytes(process, is_counted);
            bytes = in_files + processes.iter().map(share).sum::<u64>();
        }
        self.peak_bytes = self.peak_bytes.max(bytes);
        if bytes > self.limits.memory { Err(Limit::Memory) } else { Ok(()) }
    }

    fn count_cpu(&mut self, processes: &[Process]) {
        let own: HashMap<Pid, u64> = processes.iter().map(|p| (p.pid, p.own_ticks)).collect();
        let before = std::mem::replace(&mut self.own_ticks, own);
        // A walk can miss a process that still runs, and it would be counted again later.
        for (pid, ticks) in before {
            if !self.own_ticks.contains_key(&pid) && Process::read(pid).is_none() {
                self.vanished_ticks += ticks;
            }
        }
        let time = |ticks: u64| TICK * u32::try_from(ticks).unwrap_or(u32::MAX);
        let live: u64 = self.own_ticks.values().sum();
        let waited_for: u64 = processes.iter().map(|process| process.reaped_ticks).sum();
        // Both sums are lower bounds. The kernel's omits the children of a parent that ignores
        // SIGCHLD, and ours omits those that came and went between two walks.
        let by_the_kernel = self.reaped_cpu + time(live + waited_for);
        let by_our_walks = time(live + self.vanished_ticks);
        self.polled_cpu = self.polled_cpu.max(by_the_kernel).max(by_our_walks);
    }
}

fn cpu_clock(pid: Pid) -> Option<TimeSpec> {
    clock_getcpuclockid(pid).and_then(|clock| clock.now()).ok()
}
