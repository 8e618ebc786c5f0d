//! Finding the one line of stderr that says why a script failed.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::colour::Colourless;
use super::lines::Lines;
use crate::core::text::pattern;

/// Most scripts succeed, so stderr up to this size is only read if it turns out to matter.
const UNREAD_BYTES: usize = 32 << 10;

static READS_AS_ERROR: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        "(?i-u)error|exception|fatal|fail|panic|abort|cannot|can't|could not|couldn't|unable to\
         |denied|refused|not found|no such|not permitted|invalid|timed out|unbound variable\
         |parameter not set|segmentation fault|killed|no space left|too large|limit exceeded|unexpected|usage:",
    )
});

/// Shell traces, stack frames, lesser log levels, and reports that there was no error.
static ONLY_MENTIONS_ERROR: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i-u)^\++ |^\s+at |^[^a-z]*(?:\dt\d[^a-z]*z?[^a-z]*)?(?:warn|warning|info|debug|trace|notice)\b|due to previous errors|\dwarning:|: \w*warning:|\b(?:0|no|without) (?:errors?|fail)|(?:errors?|failed|failures)[=:] ?0\b",
    )
});

/// What stderr came to.
#[derive(Debug, Default)]
pub struct Stderr {
    /// The last uncaught exception, else the last line that reads as an error, else the last line.
    pub cause: Option<String>,
    pub last_line: Option<String>,
}

#[derive(Clone, Default)]
pub struct StderrScanner {
    unread: Vec<u8>,
    colourless: Colourless,
    lines: Lines,
    reader: Reader,
}

impl StderrScanner {
    pub fn feed(&mut self, chunk: &[u8]) {
        self.unread.extend_from_slice(chunk);
        if self.unread.len() > UNREAD_BYTES {
            self.read();
        }
    }

    fn read(&mut self) {
        let text = self.colourless.strip(&self.unread);
        self.lines.split(text, |piece, ends_line| self.reader.take(piece, ends_line));
        self.unread.clear();
    }

    /// Without `needs_cause`, the cause and the last line may be missing.
    pub fn finish(mut self, needs_cause: bool) -> Stderr {
        if needs_cause || !self.reader.previous.is_empty() {
            self.read();
            self.lines.finish(|piece, ends_line| self.reader.take(piece, ends_line));
        }
        let Reader { uncaught, error, previous, .. } = self.reader;
        let text = |line: &Vec<u8>| (!line.is_empty()).then(|| lossy(line));
        Stderr {
            cause: [&uncaught, &error, &previous].into_iter().find_map(text),
            last_line: text(&previous),
        }
    }
}

fn lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// A multi-line report of an exception that is being read.
#[derive(Clone, Default)]
enum Report {
    #[default]
    None,
    /// Frames, and then the exception on the first line that is not indented.
    Python { uncaught: bool, place: Option<String> },
    /// `file:line`, the source, a caret, and then what was thrown.
    Node { place: String, lines_seen: u8, after_caret: bool },
}

#[derive(Clone, Default)]
struct Reader {
    in_long_line: bool,
    report: Report,
    /// What Node reported as thrown. Its version, printed last, shows that it died of it.
    thrown: Vec<u8>,
    uncaught: Vec<u8>,
    error: Vec<u8>,
    previous: Vec<u8>,
}

impl Reader {
    fn take(&mut self, piece: &[u8], ends_line: bool) {
        let is_start = !std::mem::replace(&mut self.in_long_line, !ends_line);
        let line = piece.trim_ascii_end();
        if !is_start || line.is_empty() {
            return;
        }
        if !self.follow_report(line)
            && READS_AS_ERROR.is_match(line)
            && !ONLY_MENTIONS_ERROR.is_match(line)
        {
            line.clone_into(&mut self.error);
        }
        line.clone_into(&mut self.previous);
    }

    /// Returns whether the line is part of an exception's report.
    fn follow_report(&mut self, line: &[u8]) -> bool {
        // An exception group draws a margin beside its own traceback.
        let line = line.strip_prefix(b"  | ").unwrap_or(line);
        if let Some(frame) = line.strip_prefix(b"  File \"") {
            self.python_frame(&lossy(frame));
            return true;
        }
        match &mut self.report {
            Report::Python { .. } if line.starts_with(b" ") => return true,
            Report::Python { uncaught, place } => {
                let found = with_place(line, place.as_deref());
                *(if *uncaught { &mut self.uncaught } else { &mut self.error }) = found;
                self.report = Report::None;
                return true;
            }
            Report::Node { place, after_caret: true, .. } => {
                self.thrown = with_place(line, Some(place).filter(|p| !p.is_empty()).map(|p| &**p));
                self.report = Report::None;
            }
            Report::Node { after_caret, .. } if line.trim_ascii().iter().all(|&b| b == b'^') => {
                *after_caret = true;
            }
            Report::Node { lines_seen: seen @ 0, .. } => *seen += 1,
            Report::Node { .. } | Report::None => self.report = node_header(line),
        }
        if line.starts_with(b"Node.js v") && !self.thrown.is_empty() {
            self.uncaught = std::mem::take(&mut self.thrown);
        } else if line.starts_with(b"Exception in thread \"main\" ") || line.starts_with(b"panic: ")
        {
            line.clone_into(&mut self.uncaught);
        }
        false
    }

    /// `frame` reads `disk.py", line 12, in main`.
    fn python_frame(&mut self, frame: &str) {
        let Some((file, rest)) = frame.split_once("\", line ") else { return };
        let (number, function) = rest.split_once(", in ").unwrap_or((rest, "<module>"));
        if !matches!(self.report, Report::Python { .. }) {
            // A traceback that was logged, or that ended a thread, starts inside some function.
            let uncaught = matches!(function, "<module>" | "_run_module_as_main");
            self.report = Report::Python { uncaught, place: None };
        }
        let is_library = file.contains("/lib/python")
            || file.ends_with("/lib/subagent.py")
            || file.starts_with('<');
        if let Report::Python { place, .. } = &mut self.report
            && !is_library
        {
            *place = Some(format!("{}:{number}", file.rsplit('/').next().unwrap_or(file)));
        }
    }
}

/// Node starts its report with `/path/check.js:12`, or with a place in its own code.
fn node_header(line: &[u8]) -> Report {
    let digits = line.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    let file = line[..line.len() - digits].strip_suffix(b":").filter(|_| digits > 0);
    let place = match file {
        Some(file)
            if file.starts_with(b"node:")
                || file.ends_with(b"/lib/subagent.js")
                || file.starts_with(b"<") =>
        {
            String::new()
        }
        Some(file) if file.ends_with(b"js") || file.ends_with(b"ts") || file == b"undefined" => {
            lossy(line.rsplit(|&byte| byte == b'/').next().unwrap_or(line))
        }
        _ => return Report::None,
    };
    Report::Node { place, lines_seen: 0, after_caret: false }
}

fn with_place(line: &[u8], place: Option<&str>) -> Vec<u8> {
    [line, place.map(|place| format!(" ({place})")).unwrap_or_default().as_bytes()].concat()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn cause(stderr: &str) -> String {
        let mut scanner = StderrScanner::default();
        scanner.feed(stderr.as_bytes());
        scanner.finish(true).cause.unwrap()
    }

    #[test]
    fn a_line_that_only_mentions_errors_is_not_the_cause() {
        for noise in [
            "+ echo error",
            "WARNING retry failed",
            "2027-01-02T10:00:00Z [info] error log closed",
            "done with 0 errors",
            "t.py:3: DeprecationWarning: invalid escape",
            "    at failed (t.js:1:1)",
        ] {
            assert_eq!(cause(&format!("fatal: no disk\n{noise}\n")), "fatal: no disk", "{noise}");
        }
        assert_eq!(cause("one\ntwo\n\n"), "two");
    }

    #[test]
    fn a_logged_traceback_yields_to_a_later_error_and_an_uncaught_one_does_not() {
        let traceback = |function| {
            format!(
                "Traceback:\n  File \"/a/t.py\", line 3, in {function}\n    x\nKeyError: 1\nerror: bye"
            )
        };
        assert_eq!(cause(&traceback("retry")), "error: bye");
        assert_eq!(cause(&traceback("<module>")), "KeyError: 1 (t.py:3)");
    }

    proptest! {
        #![proptest_config(crate::core::seeded())]

        #[test]
        fn an_error_is_found_after_any_noise(noise: Vec<u8>) {
            let mut scanner = StderrScanner::default();
            scanner.feed(&noise);
            scanner.feed(b"\nstep\ncat: /x: Permission denied\nbye\n");
            let stderr = scanner.finish(true);
            prop_assert_eq!(stderr.cause.as_deref(), Some("cat: /x: Permission denied"));
        }
    }
}
