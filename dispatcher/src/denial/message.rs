//! Reading an error message: which paths it names, and what was being done with them.

use std::sync::LazyLock;

use nix::unistd::Pid;
use regex::bytes::Regex;

use crate::output::Complaint;
use crate::text::pattern;

static CHANGES_DIRECTORY: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?i-u)remove|unlink|rename|rmdir|cannot move|delete|os\.replace| -> ")
});
static WRITES: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?i-u)creat|writ|append|touch|mkdir|temporary|mkdtemp|trunc|chmod|chown|utime|changing|setting|preserv|^tee:|["'](?:[wax]|r\+)[bt+]*["']|O_RDWR"#,
    )
});
static EXECUTES: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?-u)child_exception|spawn|exec"));
/// How Python, Node, Go and Java report a failed `open`, whatever its mode.
static OPENS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?-u)Errno 13|EACCES|: permission denied$|\(Permission denied\)|AccessDenied")
});
static SHELL_PLACE: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?-u): (?:line )?(\d+): "));

/// What the script was doing with a path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Read,
    Write,
    /// Removing or renaming, which writes to its directory.
    Unlink,
    /// Opening it, which must have been to write if reading is allowed.
    Open,
    Unknown,
}

/// The paths in a message: what is quoted, else the field before the error, else any word that
/// starts with a slash.
pub fn named_paths(line: &str) -> Vec<&str> {
    let mut names = quotations(line);
    if names.is_empty() {
        names.extend(field_before_error(line));
    }
    if names.is_empty() {
        let words = line.split([' ', '(', ')']).map(|word| word.trim_end_matches([':', ',', '.']));
        names.extend(
            words.filter(|word| word.starts_with('/') && !line.starts_with(&format!("{word}: "))),
        );
    }
    names
}

fn quotations(mut line: &str) -> Vec<&str> {
    let mut found = Vec::new();
    while let Some((at, mark)) = line.char_indices().find(|(_, c)| "'\"‘`".contains(*c)) {
        let (before, rest) = (&line[..at], &line[at + mark.len_utf8()..]);
        let closer = match mark {
            '‘' => '’',
            '`' => '\'',
            same => same,
        };
        // "can't" and "couldn't" open no quotation.
        line = match rest.split_once(closer).filter(|_| !before.ends_with(char::is_alphanumeric)) {
            Some((quoted, after)) => {
                found.extend(
                    Some(quoted).filter(|q| !q.is_empty() && !q.contains("ermission denied")),
                );
                after
            }
            None => rest,
        };
    }
    found
}

fn field_before_error(line: &str) -> Option<&str> {
    let fields: Vec<&str> = line.split(": ").collect();
    let error =
        fields.iter().position(|field| field.to_lowercase().starts_with("permission denied"))?;
    // tar puts what it could not do between the path and the error.
    let at = fields[..error].iter().rposition(|field| !field.starts_with("Cannot "))?;
    let field = fields[at];
    let verbs =
        ["cannot create ", "cannot open ", "can't read ", "couldn't open temporary file ", "open "];
    let after_verb = verbs.iter().find_map(|verb| field.strip_prefix(verb));
    let absolute =
        || field.find(" /").filter(|_| !field.starts_with('/')).map(|at| &field[at + 1..]);
    // The first field is the program's name, or a host's.
    after_verb.or_else(absolute).or((at > 0 || field.starts_with('/')).then_some(field))
}

/// `source` is the text of the script.
pub fn infer_use(complaint: &Complaint, names: &[&str], source: &str) -> Use {
    // In a traceback, the line before the exception is the code that raised it.
    let raised_by =
        Some(&*complaint.before).filter(|before| before.starts_with("    ")).unwrap_or_default();
    let words = format!("{} {raised_by}", complaint.line);
    let words = names
        .iter()
        .filter(|name| name.len() > 1)
        .fold(words, |words, name| words.replace(name, ""));
    let says = |pattern: &Regex| pattern.is_match(words.as_bytes());
    let code = line_number(complaint).and_then(|number| source.lines().nth(number.checked_sub(1)?));
    match code {
        _ if says(&CHANGES_DIRECTORY) => Use::Unlink,
        _ if says(&WRITES) => Use::Write,
        // bash says the same of a redirection either way, but it gives the line.
        Some(code) if writes_to_file(code) => Use::Write,
        Some(_) if says(&SHELL_PLACE) => Use::Read,
        _ if says(&EXECUTES) => Use::Read,
        _ if OPENS.is_match(complaint.line.as_bytes()) => Use::Open,
        _ => Use::Unknown,
    }
}

fn line_number(complaint: &Complaint) -> Option<usize> {
    match SHELL_PLACE.captures(complaint.line.as_bytes()) {
        Some(place) => str::from_utf8(&place[1]).ok()?.parse().ok(),
        None => {
            complaint.before.strip_prefix("  File \"code\", line ")?.split(',').next()?.parse().ok()
        }
    }
}

fn writes_to_file(code: &str) -> bool {
    let mut targets =
        code.split('>').skip(1).map(str::trim_start).filter(|target| !target.is_empty());
    WRITES.is_match(code.as_bytes())
        || targets.any(|target| !target.starts_with('&') && !target.starts_with("/dev/null"))
}

/// The process in `kill: (4711) - Operation not permitted`.
pub fn signalled_process(line: &str) -> Option<Pid> {
    let (pid, _) = line.split_once("kill: (")?.1.split_once(')')?;
    pid.parse().ok().filter(|&pid| pid > 0).map(Pid::from_raw)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_found_in_the_messages_of_common_programs() {
        for (line, paths) in [
            ("cat: /root/a b: Permission denied", &["/root/a b"][..]),
            ("cat: syslog: Permission denied", &["syslog"]),
            ("cat: \"/it's here\": Permission denied", &["/it's here"]),
            ("/srv/t.sh: line 3: out: Permission denied", &["out"]),
            ("t.sh: 3: cannot create out: Permission denied", &["out"]),
            ("/var/log/x: Permission denied", &["/var/log/x"]),
            ("touch: cannot touch 'x y': Permission denied", &["x y"]),
            ("mkdir: cannot create directory ‘d’: Permission denied", &["d"]),
            ("sed: couldn't open temporary file a/sedX: Permission denied", &["a/sedX"]),
            ("tar: logs/a.log: Cannot open: Permission denied", &["logs/a.log"]),
            ("PermissionError: [Errno 13] Permission denied: 'a' -> 'b'", &["a", "b"]),
            ("Error: EACCES: permission denied, open '/a/b'", &["/a/b"]),
            ("java.io.FileNotFoundException: /a/b (Permission denied)", &["/a/b"]),
            ("open /a/b: permission denied", &["/a/b"]),
            ("git@example.com: Permission denied (publickey).", &[]),
            ("PermissionError: [Errno 13] Permission denied", &[]),
        ] {
            assert_eq!(named_paths(line), paths, "{line}");
        }
    }
}
