//! What a script's own text says about where it works.
//!
//! An error message gives a relative name without the directory that the script had changed to.
//! Trapping `chdir` would tell, but could make it fail with EINTR, and so run a command elsewhere.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::plan::Plan;
use crate::task::resolve_path;
use crate::text::{self, pattern};

const MOST_SOURCE_BYTES: usize = 256 << 10;
const MOST_MENTIONS: usize = 256;

static CHANGES_DIRECTORY: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"(?-u)(?:\b(?:cd|pushd) +| -C *|chdir\(|\bcwd *[=:] *)["']?([^\s"';&|)]*)"#)
});

pub struct Source {
    pub text: String,
    /// The places that it changes to, as written.
    destinations: Vec<String>,
    /// Paths in the script, its arguments, input and variables, which exist.
    pub mentions: Vec<PathBuf>,
}

impl Source {
    pub fn of(plan: &Plan) -> Self {
        let script = || text::read_regular(plan.invocation.script.as_deref()?);
        let text =
            plan.task.code.clone().or_else(script).filter(|text| text.len() <= MOST_SOURCE_BYTES);
        let text = text.unwrap_or_default();
        let args: Vec<_> = plan.task.args.iter().map(|arg| arg.to_string_lossy()).collect();
        let given = format!(
            "{} {} {}",
            args.join(" "),
            plan.task.input.as_ref().map_or("", |i| i.as_str()),
            plan.task.env.join(" ")
        );
        let all = format!("{text} {given}");
        let destinations = CHANGES_DIRECTORY.captures_iter(all.as_bytes());
        let destinations: Vec<String> =
            destinations.map(|found| String::from_utf8_lossy(&found[1]).into()).collect();

        let words = all.split(|c: char| c.is_whitespace() || "\"'`;&|()<>=,:".contains(c));
        let words = words.filter(|word| word.contains(['/', '~']) || word.contains("HOME"));
        let words = destinations
            .iter()
            .map(String::as_str)
            .chain(args.iter().map(|arg| &**arg))
            .chain(words);
        let paths =
            words.filter(|word| word.len() > 1 || *word == "~").take(MOST_MENTIONS).map(|word| {
                resolve_path(
                    Path::new(&word.replace("${HOME}", "~").replace("$HOME", "~")),
                    &plan.cwd,
                )
            });
        let mentions = paths.filter(|path| path.exists()).collect();
        Self { text, destinations, mentions }
    }

    /// The directories, besides the task's own, from which a relative name may have been meant.
    pub fn other_directories(&self) -> impl Iterator<Item = &PathBuf> {
        self.mentions.iter().filter(|path| self.changes_directory() && path.is_dir())
    }

    pub fn changes_directory(&self) -> bool {
        !self.destinations.is_empty()
    }

    /// Whether it seems to work in its `TMPDIR`, where the sandbox refuses nothing.
    pub fn changes_to_tmpdir(&self) -> bool {
        let is_temporary =
            |place: &String| ["tmp", "temp"].iter().any(|word| place.to_lowercase().contains(word));
        self.destinations.iter().any(|place| !place.starts_with(['/', '~']) && is_temporary(place))
    }
}
