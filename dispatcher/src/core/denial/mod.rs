//! From the refusals that were seen to what an outcome says about them.

mod hint;
mod ignore;

use subagent_runner::sandbox::{Act, Refusal, Remedy};
use subagent_runner::watch::RefusalLog;

use crate::resources::plan::Plan;
pub use hint::flag_for;
use ignore::Ignored;

/// What one attempt was refused, without what its task ignores.
pub struct Refused {
    /// In order: first those of the task's own processes, and then those of its tools.
    listed: Vec<Refusal>,
    /// How many more there were than could be kept.
    unlisted: u64,
    /// How many of `listed` are of the task's own processes.
    of_processes: usize,
}

/// How a script ended, apart from its refusals.
#[derive(Clone, Copy)]
pub struct Ending {
    pub has_failed: bool,
    pub is_unhealthy: bool,
}

impl Refused {
    pub fn new(plan: &Plan, of_processes: &RefusalLog, of_tools: &RefusalLog) -> Self {
        let unlisted = of_processes.unlisted() + of_tools.unlisted();
        if of_processes.listed().is_empty() && of_tools.listed().is_empty() {
            return Self { listed: Vec::new(), unlisted, of_processes: 0 };
        }
        let ignored = Ignored::new(&plan.task.ignore_denied, &plan.cwd);
        let heeded = |log: &RefusalLog| {
            Vec::from_iter(log.listed().iter().filter(|one| !ignored.covers(one)).cloned())
        };
        let mut listed = heeded(of_processes);
        let of_processes = listed.len();
        listed.extend(heeded(of_tools));
        Self { listed, unlisted, of_processes }
    }

    /// The words that complete "the sandbox refused ...", if the refusals make the task `denied`.
    pub fn reason(&self, plan: &Plan, ending: Ending) -> Option<String> {
        let voids_answer = |(index, refusal): &(usize, &Refusal)| {
            if plan.task.goal.is_some() {
                // A model is told of each refused file and tool, and answers in that knowledge.
                let is_of_network =
                    matches!(refusal.act, Act::Connect | Act::Resolve | Act::Listen);
                ending.is_unhealthy || is_of_network && *index < self.of_processes
            } else if matches!(refusal.remedy, Remedy::Flag(_)) {
                // Without the sandbox, the script would have lacked this tool all the same.
                ending.has_failed || ending.is_unhealthy
            } else {
                true
            }
        };
        match self.listed.iter().enumerate().find(voids_answer) {
            Some((_, refusal)) => Some(refusal.phrase()),
            None if self.unlisted > 0 && plan.task.goal.is_none() => {
                Some("more than can be checked against `ignore_denied`".into())
            }
            None => None,
        }
    }

    /// Up to `limit` different descriptions, and how many other refusals there were.
    pub fn summary(&self, limit: usize) -> (Vec<String>, u64) {
        let mut seen = std::collections::HashSet::new();
        let mut distinct = self.listed.iter().filter(|one| seen.insert((one.act, &one.subject)));
        let first = distinct.by_ref().take(limit).map(Refusal::to_string).collect();
        (first, distinct.count() as u64 + self.unlisted)
    }

    /// The flags that allow all of it.
    pub fn hint(&self, plan: &Plan) -> Option<String> {
        let unknown = (self.unlisted > 0).then_some(&Remedy::NoSandbox);
        let remedies: Vec<&Remedy> =
            self.listed.iter().map(|one| &one.remedy).chain(unknown).collect();
        let access = plan.sandbox.as_ref().map(|sandbox| &sandbox.access);
        let is_too_wide =
            |directory: &_| access.is_none_or(|access| access.is_too_wide_to_propose(directory));
        (!remedies.is_empty()).then(|| hint::flags(&remedies, &is_too_wide))
    }
}
