//! Telling that the sandbox changed a script's answer, and which flags would have prevented it.
//!
//! The broker knows what it refused. Landlock tells nobody, so a refused file is known only when
//! stderr blames permissions for a path that the sandbox does refuse.

mod files;
mod hint;
mod message;
mod source;

use std::path::Path;

use nix::sys::signal::kill;
use subagent_runner::sandbox::{Refusal, Remedy};

use crate::output::Complaint;
use crate::plan::Plan;
use files::Inquiry;
pub use hint::{net_flag, path_flag};

pub struct Denial {
    /// Completes "the sandbox refused ...".
    pub what: String,
    /// Flags, ready to paste.
    pub hint: String,
}

impl Denial {
    pub fn find(
        plan: &Plan,
        refusals: &[Refusal],
        complaints: &[Complaint],
        succeeded: bool,
    ) -> Option<Self> {
        let access = &plan.sandbox.as_ref()?.access;
        let is_noticed = |refusal: &Refusal| match &refusal.remedy {
            Remedy::Write(path) if files::is_harmless(Path::new(path)) => false,
            _ => !succeeded || complaints.iter().any(|c| c.line.contains("not permitted")),
        };
        let brokered =
            refusals.iter().filter(|refusal| refusal.voids_answer || is_noticed(refusal));
        let mut found: Vec<Refusal> = brokered.cloned().collect();
        let mut unplaced = None;
        if !complaints.is_empty() {
            let mut inquiry = Inquiry::new(plan, access);
            found.extend(complaints.iter().flat_map(|complaint| inquiry.refusals(complaint)));
            found.extend(complaints.iter().filter_map(refused_signal));
            unplaced = inquiry.unplaced;
        }
        let Some(first) = found.first() else {
            return unplaced.map(|name| Self {
                what: format!("{name}, in a directory that the script changed to"),
                hint: "grant that directory with --allow-read or --allow-write".into(),
            });
        };
        let what = first.what.clone();
        Some(Self {
            what,
            hint: hint::flags(found.into_iter().map(|refusal| refusal.remedy).collect()),
        })
    }
}

/// Signals are not brokered where Landlock confines them, but `kill` names its target.
fn refused_signal(complaint: &Complaint) -> Option<Refusal> {
    let target =
        message::signalled_process(&complaint.line).filter(|&pid| kill(pid, None).is_ok())?;
    Some(Refusal {
        what: format!("to signal process {target}"),
        remedy: Remedy::NoSandbox,
        voids_answer: true,
    })
}
