//! Finding the one line of stderr that says why a script failed.

use std::sync::LazyLock;

use memchr::memmem;
use regex::bytes::Regex;

use super::colour::Colourless;
use super::lines::Lines;
use crate::core::text::pattern;

/// Most scripts succeed, and then nobody needs a cause. So stderr is only buffered up to this size,
/// and is scanned once it grows larger or the script fails.
const MAX_UNREAD_BYTES: usize = 32 << 10;

static READS_AS_ERROR: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        "(?i-u)error|exception|fatal|fail|panic|abort|cannot|can't|could not|couldn't|unable to\
         |denied|refused|not found|no such|not permitted|invalid|timed out|unbound variable\
         |parameter not set|segmentation fault|killed|no space left|too large|limit exceeded|unexpected|usage:",
    )
});

/// Lines that may match [`READS_AS_ERROR`] without being one: shell traces, stack frames, log lines
/// below the error level, and reports such as "0 errors".
static ONLY_MENTIONS_ERROR: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i-u)^\++ |^\s+at |^[^a-z]*(?:\dt\d[^a-z]*z?[^a-z]*)?(?:warn|warning|info|debug|trace|notice)\b|due to previous errors|\dwarning:|: \w*warning:|\b(?:0|no|without) (?:errors?|fail)|(?:errors?|failed|failures)[=:] ?0\b",
    )
});

/// Lines with which Perl, make and compilers give up, after they have said why.
static ONLY_GIVES_UP: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?-u)^BEGIN failed--|^BEGIN not safe after errors|^Compilation failed in require|^Execution of .* aborted due to compilation errors|had compilation errors\.$|has too many errors\.$|^g?make(?:\[\d+\])?: \*\*\* \[.*\] Error \d+$|^collect2: error: ld returned",
    )
});

/// What was found in stderr.
#[derive(Debug, Default)]
pub struct Stderr {
    /// The last uncaught exception, else the last line that reads as an error, else the last line.
    pub cause: Option<String>,
    pub last_line: Option<String>,
}

/// Reads stderr as it arrives, and keeps only the lines that may be the cause.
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
        if self.unread.len() > MAX_UNREAD_BYTES {
            self.read();
        }
    }

    fn read(&mut self) {
        let text = self.colourless.strip(&self.unread);
        self.lines.split(text, |piece, ends_line| self.reader.take(piece, ends_line));
        self.unread.clear();
    }

    /// Unless `needs_cause` is set, a short stderr is not scanned, and both lines are `None`.
    pub fn finish(mut self, needs_cause: bool) -> Stderr {
        if needs_cause || !self.reader.last_line.is_empty() {
            self.read();
            self.lines.finish(|piece, ends_line| self.reader.take(piece, ends_line));
        }
        let Reader { uncaught, error, last_line, .. } = self.reader;
        let text = |line: &Vec<u8>| (!line.is_empty()).then(|| lossy(line));
        Stderr {
            cause: [&uncaught, &error, &last_line].into_iter().find_map(text),
            last_line: text(&last_line),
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
    /// Python prints the frames, and then the exception on the first line that is not indented.
    /// `location` is the last frame in the script's own code, such as `disk.py:12`.
    Python { uncaught: bool, location: Option<String> },
    /// Node prints `file:line`, that line of source, a caret under it, and then what was thrown.
    /// `location` is `None` if the file is not the script's own code.
    Node { location: Option<String>, after_source: bool, after_caret: bool },
}

#[derive(Clone, Default)]
struct Reader {
    in_long_line: bool,
    report: Report,
    /// What Node reported as thrown. It counts as uncaught once Node prints its version, which it
    /// does when an exception ends it.
    thrown: Vec<u8>,
    /// The last uncaught exception.
    uncaught: Vec<u8>,
    /// The last line that reads as an error.
    error: Vec<u8>,
    /// The last line that is not blank.
    last_line: Vec<u8>,
}

impl Reader {
    fn take(&mut self, piece: &[u8], ends_line: bool) {
        // Only the first piece of a long line is looked at.
        let is_start = !self.in_long_line;
        self.in_long_line = !ends_line;
        let line = piece.trim_ascii_end();
        let is_perl_frame = line.starts_with(b"\t") && memmem::find(line, b" called at ").is_some();
        if !is_start || line.is_empty() || is_perl_frame {
            return;
        }
        if !self.follow_report(line)
            && READS_AS_ERROR.is_match(line)
            && !ONLY_MENTIONS_ERROR.is_match(line)
        {
            if !self.last_line.is_empty() && ONLY_GIVES_UP.is_match(line) {
                return;
            }
            line.clone_into(&mut self.error);
        }
        line.clone_into(&mut self.last_line);
    }

    /// Returns whether the line is part of an exception's report.
    fn follow_report(&mut self, line: &[u8]) -> bool {
        // Python prints the traceback of an exception group behind this margin.
        let line = line.strip_prefix(b"  | ").unwrap_or(line);
        if let Some(frame) = line.strip_prefix(b"  File \"") {
            self.python_frame(&lossy(frame));
            return true;
        }
        match &mut self.report {
            Report::Python { .. } if line.starts_with(b" ") => return true,
            Report::Python { uncaught, location } => {
                let found = with_location(line, location.as_deref());
                if *uncaught {
                    self.uncaught = found;
                } else {
                    self.error = found;
                }
                self.report = Report::None;
                return true;
            }
            Report::Node { location, after_caret: true, .. } => {
                self.thrown = with_location(line, location.as_deref());
                self.report = Report::None;
            }
            Report::Node { after_caret, .. } if line.trim_ascii().iter().all(|&b| b == b'^') => {
                *after_caret = true;
            }
            Report::Node { after_source, .. } if !*after_source => *after_source = true,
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

    /// Takes the rest of a line after `File "`, such as `disk.py", line 12, in main`.
    fn python_frame(&mut self, frame: &str) {
        let Some((file, rest)) = frame.split_once("\", line ") else { return };
        let (number, function) = rest.split_once(", in ").unwrap_or((rest, "<module>"));
        if !matches!(self.report, Report::Python { .. }) {
            // The traceback of an uncaught exception starts at the top level of the script. One
            // that was logged, or that only ended a thread, starts inside a function.
            let uncaught = matches!(function, "<module>" | "_run_module_as_main");
            self.report = Report::Python { uncaught, location: None };
        }
        let is_library = file.contains("/lib/python")
            || file.ends_with("/lib/subagent.py")
            || file.starts_with('<');
        if let Report::Python { location, .. } = &mut self.report
            && !is_library
        {
            *location = Some(format!("{}:{number}", file.rsplit('/').next().unwrap_or(file)));
        }
    }
}

/// The report that starts at this line, if it is like `/path/check.js:12` or `node:fs:12`.
fn node_header(line: &[u8]) -> Report {
    let digits = line.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    if digits == 0 {
        return Report::None;
    }
    let Some(file) = line[..line.len() - digits].strip_suffix(b":") else { return Report::None };
    let is_library =
        file.starts_with(b"node:") || file.ends_with(b"/lib/subagent.js") || file.starts_with(b"<");
    let location = if is_library {
        None
    } else if file.ends_with(b"js") || file.ends_with(b"ts") || file == b"undefined" {
        line.rsplit(|&byte| byte == b'/').next().map(lossy)
    } else {
        return Report::None;
    };
    Report::Node { location, after_source: false, after_caret: false }
}

fn with_location(line: &[u8], location: Option<&str>) -> Vec<u8> {
    match location {
        Some(location) => [line, b" (", location.as_bytes(), b")"].concat(),
        None => line.to_vec(),
    }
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

    #[test]
    fn the_last_error_line_is_the_cause_or_else_the_last_line() {
        for (stderr, expected) in [
            ("error: first\nerror: second\ntidying up\n", "error: second"),
            ("+ tool\nsh: tool: command not found\n+ exit\n", "sh: tool: command not found"),
            ("\x1b[31mFATAL\x1b[0m: no inodes\r\nbye\r\n", "FATAL: no inodes"),
            ("10%\r20%\rno luck", "no luck"),
        ] {
            assert_eq!(cause(stderr), expected);
        }
    }

    #[test]
    fn a_python_exception_names_the_last_frame_of_the_script() {
        let top = "Traceback:\n  File \"/a/job.py\", line 2, in <module>\n    main()\n";
        for (rest, expected) in [
            ("OSError: no route\nat all\n", "OSError: no route (job.py:2)"),
            ("  File \"/a/util.py\", line 7, in main\nKeyError: 1\n", "KeyError: 1 (util.py:7)"),
            ("  File \"/usr/lib/python3/json.py\", line 9, in f\nBad: x\n", "Bad: x (job.py:2)"),
            (&format!("First: a\n\nDuring handling:\n\n{top}Second: b\n"), "Second: b (job.py:2)"),
        ] {
            assert_eq!(cause(&format!("{top}{rest}")), expected);
        }
    }

    #[test]
    fn an_uncaught_exception_of_another_language_outranks_later_errors() {
        let node = "throw x\n^\n\nRangeError: far\n    at f (job.js:3:1)\n\nNode.js v22.1.0";
        for (report, expected) in [
            (&*format!("/a/job.js:3\n{node}"), "RangeError: far (job.js:3)"),
            (&format!("node:internal/loader:12\n{node}"), "RangeError: far"),
            ("panic: nil map\ngoroutine 1", "panic: nil map"),
            ("Exception in thread \"main\" Oops", "Exception in thread \"main\" Oops"),
        ] {
            assert_eq!(cause(&format!("{report}\nerror: bye\n")), expected);
        }
    }

    #[test]
    fn an_error_is_kept_through_a_flood() {
        let flood = "step\n".repeat(MAX_UNREAD_BYTES);
        assert_eq!(cause(&format!("{flood}fatal: no disk\n{flood}")), "fatal: no disk");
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
