//! Outcomes in the formats that people and other programs read. Whatever a script or a manifest
//! wrote stays text in each of them.

mod file;
mod json;
mod jsonl;
mod junit;
mod nagios;
mod numbers;
mod prometheus;
mod read;
mod table;
mod tap;
mod terminal;

use std::io::{self, BufWriter, Write};
use std::time::SystemTime;

use anyhow::{Context, Result};

pub use crate::core::view::{Format, View};
pub use file::Destination;
pub use read::{Line, read_lines};

use crate::batches::shard::Heading;
use crate::core::json::Json;
use crate::core::outcome::{Health, Outcome};
use crate::core::shard::Shard;
use crate::core::text;
use file::ReportFile;

/// One format's state while outcomes arrive.
trait Writer {
    /// `at` is when the task ended.
    fn outcome(&mut self, outcome: &Outcome, at: SystemTime, out: &mut dyn Write)
    -> io::Result<()>;

    fn heading(&mut self, _heading: &Heading, _out: &mut dyn Write) -> io::Result<()> {
        Ok(())
    }

    fn finish(&mut self, _tally: &Tally, _out: &mut dyn Write) -> io::Result<()> {
        Ok(())
    }
}

impl Format {
    fn writer(self, on_stdout: bool) -> Box<dyn Writer> {
        match self {
            Self::Jsonl => Box::new(jsonl::Jsonl),
            Self::Table => Box::new(table::Table::new(on_stdout)),
            Self::Json => Box::<json::Array>::default(),
            Self::Junit => Box::<junit::Junit>::default(),
            Self::Tap => Box::<tap::Tap>::default(),
            Self::Nagios => Box::<nagios::Nagios>::default(),
            Self::Prometheus => Box::<prometheus::Prometheus>::default(),
        }
    }
}

/// How many outcomes there were of each health.
#[derive(Default)]
struct Tally([u64; 4]);

impl Tally {
    /// Those that occurred, worst first.
    fn counts(&self) -> impl Iterator<Item = (Health, u64)> {
        let all = [Health::Critical, Health::Warning, Health::Unknown, Health::Healthy];
        all.into_iter()
            .map(|health| (health, self.0[health as usize]))
            .filter(|&(_, count)| count > 0)
    }

    fn worst(&self) -> Option<Health> {
        self.counts().next().map(|(health, _)| health)
    }

    /// `4 tasks: 1 critical, 3 ok`, with each count passed through `paint`.
    fn sentence(&self, paint: impl Fn(Health, String) -> String) -> String {
        let total: u64 = self.0.iter().sum();
        let counts: Vec<String> =
            self.counts().map(|(health, n)| paint(health, format!("{n} {health}"))).collect();
        let tasks = format!("{total} task{}", if total == 1 { "" } else { "s" });
        if total == 0 { tasks } else { format!("{tasks}: {}", counts.join(", ")) }
    }
}

/// Writes each outcome to stdout and to any files.
pub struct Report {
    stdout: BufWriter<Box<dyn Write>>,
    writer: Box<dyn Writer>,
    only_problems: bool,
    files: Vec<(ReportFile, Box<dyn Writer>)>,
    tally: Tally,
    shard: Option<Shard>,
    /// The first failure. The other destinations are still written.
    failure: Option<anyhow::Error>,
}

impl Report {
    /// Fails now if one of the files could not be written later.
    pub fn new(view: &View, default: Format, files: &[Destination]) -> Result<Self> {
        let open = |to: &Destination| Ok((ReportFile::create(&to.path)?, to.format.writer(false)));
        Ok(Self {
            stdout: BufWriter::with_capacity(64 << 10, terminal::stdout()),
            writer: if view.raw {
                Box::new(jsonl::Raw)
            } else {
                view.format.unwrap_or(default).writer(true)
            },
            only_problems: view.only_problems,
            files: files.iter().map(open).collect::<Result<_>>()?,
            tally: Tally::default(),
            shard: None,
            failure: None,
        })
    }

    /// Makes it the report of one share, which may have no outcomes. Call it before [`Self::add`].
    pub fn begin_share(&mut self, heading: &Heading) {
        self.shard = Some(heading.shard);
        let written = self.writer.heading(heading, &mut self.stdout);
        self.note(written.context("cannot write to stdout"));
        self.flush();
        for (file, writer) in &mut self.files {
            file.write(|out| writer.heading(heading, out));
        }
    }

    /// `at` is when the task ended, unless the outcome says.
    pub fn add(&mut self, outcome: Outcome, at: SystemTime) {
        let outcome = &Outcome { shard: self.shard, ..outcome };
        let health = outcome.health();
        let at = outcome
            .finished_at
            .as_deref()
            .and_then(|at| humantime::parse_rfc3339(at).ok())
            .unwrap_or(at);
        self.tally.0[health as usize] += 1;
        if !self.only_problems || health != Health::Healthy {
            let written = self.writer.outcome(outcome, at, &mut self.stdout);
            self.note(written.context("cannot write to stdout"));
        }
        for (file, writer) in &mut self.files {
            file.write(|out| writer.outcome(outcome, at, out));
        }
    }

    /// Sends what has been added on to stdout.
    pub fn flush(&mut self) {
        let flushed = self.stdout.flush();
        self.note(flushed.context("cannot write to stdout"));
    }

    /// Whether stdout has failed.
    pub fn is_broken(&self) -> bool {
        self.failure.is_some()
    }

    fn note(&mut self, done: Result<()>) {
        if self.failure.is_none() {
            self.failure = done.err();
        }
    }

    /// Ends every format, and puts the files in place. Returns the worst health, and the first
    /// failure to write. With no outcomes it writes nothing, so that no file says that all is well.
    pub fn finish(mut self) -> Option<(Health, Option<anyhow::Error>)> {
        let worst = self.tally.worst().or(self.shard.map(|_| Health::Healthy))?;
        for (mut file, mut writer) in std::mem::take(&mut self.files) {
            file.write(|out| writer.finish(&self.tally, out));
            self.note(file.commit());
        }
        if !self.only_problems || worst != Health::Healthy {
            let written = self.writer.finish(&self.tally, &mut self.stdout);
            self.note(written.context("cannot write to stdout"));
        }
        self.flush();
        let health = if self.failure.is_some() { worst.max(Health::Unknown) } else { worst };
        Some((health, self.failure))
    }
}

/// The host and the id, as one short inert line.
fn name(outcome: &Outcome) -> String {
    text::one_line(&crate::core::outcome::full_name(outcome.host.as_deref(), &outcome.id), 200)
}

/// What a person should read about an outcome, as one inert line.
fn summary(outcome: &Outcome) -> String {
    let words = |json: &Json| {
        let members = json.members();
        let said =
            ["summary", "text"].iter().find_map(|name| members.iter().find(|(key, _)| key == name));
        serde_json::from_str::<String>(said?.1.get()).ok()
    };
    let line = match &outcome.result {
        Some(result) => words(result).unwrap_or_else(|| result.as_str().to_owned()),
        None => format!("{}: {}", outcome.status, outcome.error.as_deref().unwrap_or_default()),
    };
    let inert = |words: &str, chars| {
        text::one_line(&crate::core::output::plain_text(words.as_bytes()), chars)
    };
    let mut line = inert(&line, 500);
    // A check may print its verdict, and then exit with it.
    let said = outcome.partial.as_ref().and_then(words).map(|said| inert(&said, 120));
    // A hint that was cut short would grant something else.
    let hint = outcome.hint.as_ref().map(|hint| inert(hint, usize::MAX));
    let log = outcome.log.as_ref().filter(|_| outcome.health() != Health::Healthy);
    let log = log.map(|name| inert(name, 120));
    for (label, value) in [("said", said), ("hint", hint), ("log", log)] {
        if let Some(value) = value.filter(|value| !value.is_empty()) {
            line += &format!(" ({label}: {value})");
        }
    }
    line
}
