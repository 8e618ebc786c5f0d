//! From the refusals that were seen to what an outcome says about them.

mod hint;
mod ignore;

use std::collections::HashSet;
use std::path::Path;

pub use hint::flag_for;
use ignore::Ignored;
use subagent_runner::sandbox::{Act, Refusal, Remedy};
use subagent_runner::watch::RefusalLog;

/// What one attempt was refused, without what its task ignores.
#[derive(Default)]
pub struct Refused {
    /// What the sandbox refused to the task's own processes.
    of_processes: Vec<Refusal>,
    /// What was refused in its tool calls.
    of_tools: Vec<Refusal>,
    /// How many more there were than could be kept.
    unlisted: u64,
}

/// How a task ended, apart from its refusals.
#[derive(Clone, Copy)]
pub struct Answer {
    pub has_failed: bool,
    pub is_unhealthy: bool,
}

impl Refused {
    pub fn new(of_processes: &RefusalLog, of_tools: &RefusalLog, ignored: &[String]) -> Self {
        let unlisted = of_processes.unlisted() + of_tools.unlisted();
        if of_processes.listed().is_empty() && of_tools.listed().is_empty() {
            return Self { unlisted, ..Self::default() };
        }
        let ignored = Ignored::new(ignored);
        let not_ignored = |log: &RefusalLog| {
            log.listed().iter().filter(|refusal| !ignored.covers(refusal)).cloned().collect()
        };
        Self { of_processes: not_ignored(of_processes), of_tools: not_ignored(of_tools), unlisted }
    }

    fn all(&self) -> impl Iterator<Item = &Refusal> {
        self.of_processes.iter().chain(&self.of_tools)
    }

    /// If a script is `denied`, the words that complete "the sandbox refused ...".
    pub fn denial_of_script(&self, answer: Answer) -> Option<String> {
        // Without the sandbox, the script would have lacked an ungranted tool all the same.
        let is_ungranted_tool = |refusal: &Refusal| matches!(refusal.remedy, Remedy::Flag(_));
        let went_wrong = answer.has_failed || answer.is_unhealthy;
        match self.all().find(|refusal| went_wrong || !is_ungranted_tool(refusal)) {
            Some(refusal) => Some(refusal.phrase()),
            None if self.unlisted > 0 => {
                Some("more than can be checked against `ignore_denied`".into())
            }
            None => None,
        }
    }

    /// The same for a model subagent. A model is told of each refused file and tool, and answers in
    /// that knowledge. It is not told when an agent program cannot reach a host.
    pub fn denial_of_goal(&self, answer: Answer) -> Option<String> {
        let is_of_network =
            |refusal: &&Refusal| matches!(refusal.act, Act::Connect | Act::Resolve | Act::Listen);
        let refusal = if answer.is_unhealthy {
            self.all().next()
        } else {
            self.of_processes.iter().find(is_of_network)
        };
        refusal.map(Refusal::phrase)
    }

    /// Up to `limit` different descriptions, and how many other refusals there were.
    pub fn summary(&self, limit: usize) -> (Vec<String>, u64) {
        let mut seen = HashSet::new();
        let mut distinct = self.all().filter(|one| seen.insert((one.act, &one.subject)));
        let first = distinct.by_ref().take(limit).map(Refusal::to_string).collect();
        (first, distinct.count() as u64 + self.unlisted)
    }

    /// The flags that allow all of it. They name no directory that `is_too_wide` in place of its
    /// files.
    pub fn hint(&self, is_too_wide: &dyn Fn(&Path) -> bool) -> Option<String> {
        let mut remedies: Vec<&Remedy> = self.all().map(|refusal| &refusal.remedy).collect();
        if self.unlisted > 0 {
            remedies.push(&Remedy::NoSandbox);
        }
        (!remedies.is_empty()).then(|| hint::flags(&remedies, is_too_wide))
    }
}
