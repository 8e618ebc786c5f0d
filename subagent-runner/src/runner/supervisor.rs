//! Supervising one task, from its start until all of its processes have ended.

use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, raise};
use nix::unistd::Pid;

use super::clock::Clock;
use super::lifecycle::{Action, Event, Lifecycle};
use super::link::Link;
use super::meter::{self, Meter};
use super::spawner::Started;
use super::warm::Servers;
use crate::broker::{Service, Tracer};
use crate::protocol::{Command, Ending, Exit, Limit, Report, Stop};
use crate::sys::process::{Reaped, Wait, reap_any};
use crate::tmpdir::TmpDir;
use crate::tree::{self, TaskTree};
use crate::watch::{Findings, oversize};

/// How long a process may take to die of SIGKILL before its runner is given up.
const KILL_TIMEOUT: Duration = Duration::from_secs(3);
/// How often a paused task is checked for processes that still run.
const PAUSED_INTERVAL: Duration = Duration::from_secs(1);
/// Traced threads can stop again as fast as they are resumed. This bound makes sure that the
/// deadline is still checked.
const MAX_WAITS_IN_A_ROW: usize = 256;

struct Supervisor<'a> {
    tree: &'a TaskTree,
    link: &'a mut Link,
    servers: &'a mut Servers,
    service: Option<Service>,
    first: Pid,
    clock: Clock,
    /// How and when the first process ended.
    exit: Option<(Exit, Duration)>,
    lifecycle: Lifecycle,
    meter: Meter,
    next_poll: Duration,
}

pub fn supervise(
    task: Started,
    tree: &TaskTree,
    link: &mut Link,
    tmpdir: &mut TmpDir,
    servers: &mut Servers,
) -> Ending {
    let mut supervisor = Supervisor {
        tree,
        link,
        servers,
        service: task.service,
        first: task.pid,
        clock: Clock::since(task.at),
        exit: None,
        lifecycle: Lifecycle::new(&task.limits),
        meter: Meter::new(task.limits, tree.clone(), tmpdir),
        next_poll: if task.limits.need_metering() { meter::INTERVAL } else { Duration::MAX },
    };
    let nothing_is_left = supervisor.watch();
    let ended_by_itself = supervisor.lifecycle.stop().is_none();
    let killed =
        if !nothing_is_left && ended_by_itself { tree.process_names() } else { Vec::new() };
    let all_dead = nothing_is_left || supervisor.kill_the_rest();
    let Supervisor { service, exit, lifecycle, meter, clock, .. } = supervisor;

    let refused_at_limit = service.as_ref().and_then(Service::exceeded_limit);
    let (findings, broker_idle) = service.map_or((Findings::default(), true), Service::finish);
    let (leftovers, tmpdir_is_clean) = tmpdir.reset().unwrap_or_default();
    let hit_max_file = task.limits.file_size_limit().is_some_and(|size_limit| {
        // A shell whose last command died of a signal exits with 128 and that signal's number.
        let deaths = [Exit::Signal(libc::SIGXFSZ), Exit::Code(128 + libc::SIGXFSZ)];
        exit.is_some_and(|(exit, _)| deaths.contains(&exit))
            || leftovers.longest == size_limit
            || findings.hit_max_file
            || oversize::is_found_under(&task.unwatched, size_limit, task.at.elapsed())
    });
    let exceeded_limit = refused_at_limit
        .or(meter.check_cpu_time().err())
        .or(hit_max_file.then_some(Limit::MaxFile))
        .or((leftovers.bytes > task.limits.max_disk).then_some(Limit::MaxDisk));
    Ending {
        exit: exit.map(|(exit, _)| exit),
        stop: lifecycle.stop().or(exceeded_limit.map(Stop::Limit)),
        drain_cut: lifecycle.drain_cut(),
        elapsed: exit.map_or_else(|| clock.elapsed(), |(_, elapsed)| elapsed),
        cpu_time: meter.cpu_time(),
        peak_bytes: meter.peak_bytes(),
        findings,
        killed,
        reusable: all_dead && broker_idle && tmpdir_is_clean,
        was_warm: task.was_warm,
    }
}

impl Supervisor<'_> {
    /// Returns whether it is known that no process is left.
    fn watch(&mut self) -> bool {
        loop {
            let event = self.next_event();
            match self.lifecycle.on(event, self.clock.elapsed()) {
                Action::Wait => {}
                Action::Terminate => self.tree.terminate(),
                // A dispatcher that has gone is noticed on the next read.
                Action::AnnounceExit => drop(self.link.send(&Report::Exited)),
                Action::Finish => return matches!(event, Event::AllExited),
            }
        }
    }

    fn next_event(&mut self) -> Event {
        loop {
            match self.link.take() {
                Ok(Some(Command::Stop(reason))) => return Event::Stop(reason),
                Ok(Some(Command::Release)) => return Event::Released,
                Ok(Some(Command::AddHelper(pid))) => {
                    self.meter.add_helper(Pid::from_raw(pid));
                    continue;
                }
                Ok(None) if !self.link.is_closed() => {}
                _ => return Event::Abandoned,
            }
            self.follow_pause();
            let wake = self.lifecycle.deadline().min(self.next_poll);
            let mut sleep = wake.saturating_sub(self.clock.elapsed());
            if self.clock.is_paused() {
                sleep = PAUSED_INTERVAL;
            }
            let until_tracer_is_due = self.tracer().and_then(Tracer::run_pending).unwrap_or(sleep);
            self.link.wait(Some(sleep.min(until_tracer_is_due)), self.servers.exit_socket());

            if let Some(limit) = self.service.as_ref().and_then(Service::exceeded_limit) {
                return Event::Stop(Stop::Limit(limit));
            }
            let was_running = self.exit.is_none();
            if !self.reap() {
                return Event::AllExited;
            }
            if was_running && self.exit.is_some() {
                return Event::FirstExited;
            }
            let now = self.clock.elapsed();
            if now >= self.lifecycle.deadline() {
                return Event::Deadline;
            }
            if now >= self.next_poll {
                if let Some(service) = &mut self.service {
                    service.add_thread_if_stuck();
                }
                match self.meter.poll() {
                    Ok(pause) => self.next_poll = self.clock.elapsed() + pause,
                    Err(limit) => return Event::Stop(Stop::Limit(limit)),
                }
            }
        }
    }

    /// Stops or continues the task and its clock, as the dispatcher has asked.
    fn follow_pause(&mut self) {
        if self.link.is_paused() {
            self.clock.pause();
            // This is repeated, since a process can leave its group or be continued meanwhile.
            self.tree.signal(&[Signal::SIGSTOP]);
        } else if self.clock.is_paused() {
            self.clock.resume();
            self.tree.signal(&[Signal::SIGCONT]);
        }
    }

    /// Reaps the processes that have ended. Returns whether any of the task's is left.
    fn reap(&mut self) -> bool {
        if let Some(reaped) = self.servers.take_exit() {
            self.count(reaped);
        }
        for _ in 0..MAX_WAITS_IN_A_ROW {
            let waited = reap_any();
            if let Some(tracer) = self.tracer() {
                match waited {
                    Wait::Stopped(thread, stop) => tracer.on_stop(thread, stop),
                    Wait::TraceeEnded(pid) | Wait::Reaped(Reaped { pid, .. }) => {
                        tracer.on_exit(pid)
                    }
                    Wait::StillRunning | Wait::NoChildren => {}
                }
            }
            match waited {
                Wait::Stopped(..) | Wait::TraceeEnded(_) => {}
                Wait::Reaped(reaped) if self.servers.forget(reaped.pid) => {}
                Wait::Reaped(reaped) => self.count(reaped),
                Wait::StillRunning if self.servers.is_empty() => return true,
                // Only this thread reaps, so the list cannot shrink while it is being read.
                Wait::StillRunning => {
                    return self.servers.exit_socket().is_some() || !self.tree.roots().is_empty();
                }
                Wait::NoChildren => return false,
            }
        }
        // More children may be waiting, but their SIGCHLD has been read already. Raise it again so
        // that the next wait returns at once.
        let _ = raise(Signal::SIGCHLD);
        true
    }

    fn tracer(&self) -> Option<&Tracer> {
        self.service.as_ref().map(Service::tracer)
    }

    fn count(&mut self, Reaped { pid, exit, cpu_time, peak_bytes }: Reaped) {
        self.meter.add_reaped(cpu_time, peak_bytes);
        if pid == self.first {
            self.exit.get_or_insert((exit, self.clock.elapsed()));
        }
    }

    /// Kills children until there are none: each round's orphans become the next round's children.
    fn kill_the_rest(&mut self) -> bool {
        let began = Instant::now();
        while self.reap() {
            if began.elapsed() > KILL_TIMEOUT {
                return false;
            }
            self.servers.abandon_task();
            for child in self.tree.roots() {
                tree::kill_child(child);
            }
            self.link.wait(Some(meter::INTERVAL), None);
        }
        true
    }
}
