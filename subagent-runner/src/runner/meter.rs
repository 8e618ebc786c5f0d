//! Measuring a task's process tree against its limits.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use nix::sys::time::TimeSpec;
use nix::time::clock_getcpuclockid;
use nix::unistd::{Pid, SysconfVar, sysconf};

use crate::procfs;
use crate::protocol::{Limit, Limits};
use crate::sys::process::share_memory;
use crate::tree::{Process, TaskTree};

/// The time between two polls of a small process tree. A task shorter than this is never polled.
pub const INTERVAL: Duration = Duration::from_millis(20);
/// The pause after a poll is at least this many times as long as the poll took. That keeps the
/// polling of a large tree to about a tenth of a core.
const BACK_OFF: u32 = 10;
/// A walk can miss a process that is being reparented, so even a sleeping tree is walked this
/// often.
const MAX_WALK_INTERVAL: Duration = Duration::from_secs(1);
/// Zombies are not alive, but each holds one of the machine's pids.
const MAX_ZOMBIES: usize = 4096;
/// `USER_HZ` is 100 on every supported architecture.
const TICK: Duration = Duration::from_millis(10);

pub struct Meter {
    limits: Limits,
    tree: TaskTree,
    reaped_cpu: Duration,
    polled_cpu: Duration,
    peak_bytes: u64,
    /// CPU clocks as they were just before the last walk.
    clocks: Vec<(Pid, Option<TimeSpec>)>,
    walked: Instant,
    own_ticks: HashMap<Pid, u64>,
    vanished_ticks: u64,
}

impl Meter {
    pub fn new(limits: Limits, tree: TaskTree) -> Self {
        Self {
            limits,
            tree,
            reaped_cpu: Duration::ZERO,
            polled_cpu: Duration::ZERO,
            peak_bytes: 0,
            clocks: Vec::new(),
            walked: Instant::now(),
            own_ticks: HashMap::new(),
            vanished_ticks: 0,
        }
    }

    pub fn cpu_time(&self) -> Duration {
        self.reaped_cpu.max(self.polled_cpu)
    }

    pub fn peak_bytes(&self) -> u64 {
        self.peak_bytes
    }

    /// Adds the kernel's figures for a reaped child. Unlike polling, they miss no short peak.
    pub fn add_reaped(&mut self, cpu_time: Duration, peak_bytes: u64) {
        self.reaped_cpu += cpu_time;
        // A child that was started with vfork inherits the runner's peak memory. That must not
        // count as the task exceeding its limit.
        let is_runner_peak = peak_bytes > self.limits.memory
            && procfs::proc_value("/proc/self/status", "VmHWM:")
                .is_some_and(|kib| peak_bytes <= kib * 1024 + (1 << 20));
        if !is_runner_peak {
            self.peak_bytes = self.peak_bytes.max(peak_bytes);
        }
    }

    /// The limit that the figures so far exceed.
    pub fn exceeded(&self) -> Option<Limit> {
        if self.peak_bytes > self.limits.memory {
            Some(Limit::Memory)
        } else if self.limits.cpu_time.is_some_and(|limit| self.cpu_time() > limit) {
            Some(Limit::CpuTime)
        } else {
            None
        }
    }

    /// Measures the tree. Returns the time until the next poll, or the limit that was exceeded.
    pub fn poll(&mut self) -> Result<Duration, Limit> {
        let started = Instant::now();
        // Processes that have not run since the last walk have not grown or forked either.
        let asleep = !self.clocks.is_empty()
            && self.walked.elapsed() < MAX_WALK_INTERVAL
            && self.clocks.iter().all(|&(pid, before)| cpu_clock(pid) == before);
        if !asleep {
            self.walk()?;
        }
        match self.exceeded() {
            Some(limit) => Err(limit),
            None => Ok((started.elapsed() * BACK_OFF).clamp(INTERVAL, MAX_WALK_INTERVAL)),
        }
    }

    fn walk(&mut self) -> Result<(), Limit> {
        self.walked = Instant::now();
        self.clocks.clear();
        let mut processes = self.tree.walk(|pid| self.clocks.push((pid, cpu_clock(pid))));
        self.count_cpu(&processes);
        let zombies = processes.extract_if(.., |process| process.live_thread.is_none()).count();
        if processes.len() > self.limits.processes as usize || zombies > MAX_ZOMBIES {
            return Err(Limit::Processes);
        }
        self.count_memory(&processes);
        Ok(())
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

    fn count_memory(&mut self, processes: &[Process]) {
        let resident = || processes.iter().map(resident_bytes);
        self.peak_bytes = self.peak_bytes.max(resident().max().unwrap_or(0));
        // Summed RSS counts a shared page once per process, so it is only an upper bound. PSS
        // costs a walk of the page tables, and is read when it could matter.
        if resident().sum::<u64>() > self.peak_bytes {
            let mut total = proportional_bytes(processes);
            if total > self.limits.memory {
                // Shares grow as processes exit, so one pass can count a page twice.
                total = total.min(proportional_bytes(processes));
            }
            self.peak_bytes = self.peak_bytes.max(total);
        }
    }
}

fn cpu_clock(pid: Pid) -> Option<TimeSpec> {
    clock_getcpuclockid(pid).and_then(|clock| clock.now()).ok()
}

fn resident_bytes(process: &Process) -> u64 {
    let page_bytes = sysconf(SysconfVar::PAGE_SIZE).ok().flatten().expect("Linux has a page size");
    process.resident_pages * page_bytes as u64
}

fn proportional_bytes(processes: &[Process]) -> u64 {
    let share = |process: &Process| {
        let thread = process.live_thread.filter(|_| !share_memory(process.pid, process.parent))?;
        match procfs::proc_value(&format!("/proc/{thread}/smaps_rollup"), "Pss:") {
            Some(kibibytes) => Some(kibibytes * 1024),
            // The process has exited or has made itself undumpable. Count all of its resident
            // pages, shared or not.
            None => Process::read(process.pid).as_ref().map(resident_bytes),
        }
    };
    processes.iter().filter_map(share).sum()
}
