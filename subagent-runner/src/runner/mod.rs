//! The runner process: set-up, then one task after another until its socket closes.

mod clock;
mod descriptors;
mod lifecycle;
mod link;
mod meter;
mod spawner;
mod supervisor;
mod warm;

use std::fs;
use std::io;
use std::path::Path;

use nix::sys::prctl;
use nix::sys::resource::{Resource, setrlimit};
use nix::unistd::setsid;

use crate::protocol::{Command, Report, Setup};
use crate::sys::process;
use crate::tmpdir::{self, TmpDir};
use crate::tree::TaskTree;
use link::Link;
use spawner::Spawners;

/// Makes the kernel's OOM killer prefer a script to the services that it checks.
const OOM_SCORE_ADJUSTMENT: &str = "500";
const OOM_SCORE_FILE: &str = "/proc/self/oom_score_adj";

/// Serves the dispatcher on the socket that is stdin, until it closes. Call it before any thread
/// exists.
pub fn serve_dispatcher() -> io::Result<()> {
    // Start a new session and take another name, so that a signal aimed at the dispatcher's
    // terminal, group or name leaves the runner alive to clean up.
    setsid()?;
    prctl::set_name(c"subagent-runner")?;
    prctl::set_child_subreaper(true)?;
    let mut link = Link::new()?;
    // Scripts inherit the settings below.
    process::reset_signal_dispositions();
    process::hide_inherited_descriptors()?;
    setrlimit(Resource::RLIMIT_CORE, 0, 0)?;
    // Inside another dispatcher's task the score is set already, and writing it would be reported
    // as a refusal.
    if fs::read_to_string(OOM_SCORE_FILE).is_ok_and(|score| score.trim() != OOM_SCORE_ADJUSTMENT) {
        let _ = fs::write(OOM_SCORE_FILE, OOM_SCORE_ADJUSTMENT);
    }

    let setup: Setup = link.receive(|| None)?;
    let slot = Path::new(&setup.slot);
    let scratch = slot.parent().ok_or(io::ErrorKind::InvalidInput)?;
    let held = tmpdir::hold(scratch)?;
    let served = serve(&mut link, slot, setup.descriptors);
    let _ = tmpdir::remove_tree(slot);
    // If the dispatcher was killed, the last of its runners clears up after it.
    drop(held);
    tmpdir::remove_if_abandoned(scratch);
    if link.is_closed() { Ok(()) } else { served }
}

fn serve(link: &mut Link, slot: &Path, descriptors: u64) -> io::Result<()> {
    let mut tmpdir = TmpDir::open(slot)?;
    let tree = TaskTree::default();
    let mut spawners = Spawners::new(descriptors, tree.clone())?;
    let mut servers = warm::Servers::new(tree.clone());
    loop {
        let launch = match link.receive(|| servers.expire())? {
            Command::Launch(launch) => launch,
            Command::Expect(variant) => {
                // If this fails, it fails again when the task comes, and is reported then.
                let _ = spawners.spawner_for(variant);
                continue;
            }
            Command::Stop(_) | Command::AddHelper(_) | Command::Release => continue,
        };
        let report = match spawners.start(*launch, link.take_fds(), tmpdir.path(), &mut servers) {
            Ok(task) => {
                let ending = supervisor::supervise(task, &tree, link, &mut tmpdir, &mut servers);
                Report::Ended(Box::new(ending))
            }
            Err(error) => Report::NotStarted(format!("{error:#}")),
        };
        link.send(&report)?;
    }
}
