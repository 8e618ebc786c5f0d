//! Telling that the sandbox changed a script's answer, and which flags would have prevented it.
//!
//! The broker knows what it refused. Landlock tells nobody, so a refused file is known only when
//! stderr blames permissions for a path that the sandbox does refuse.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use nix::unistd::{AccessFlags, access, geteuid};
use regex::bytes::Regex;
use subagent_runner::sandbox::{Access, Refusal, Remedy, SCRATCH_PREFIX};

use crate::output::Complaint;
use crate::plan::Plan;
use crate::text;

const MOST_FLAGS: usize = 8;

/// Files and directories that programs try in passing, and do as well without.
const HARMLESS_NAMES: &str = ".bash_history .bash_login .bash_logout .bash_profile .bashrc .inputrc \
    .profile .zlogin .zprofile .zshenv .zshrc .gitconfig .wgetrc .wget-hsts .netrc .curlrc curlrc \
    .cache __pycache__ .npm";
const HARMLESS_PLACES: [&str; 4] = ["/proc", "/dev/tty", "/etc/profile.d", "/var/cache"];

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the tests use every pattern")
}

/// Words and source code that show an entry of a directory being removed or renamed.
static CHANGES_DIRECTORY: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?i-u)remove|unlink|rename|rmdir|cannot move|delete|os\.replace| -> ")
});
static WRITES: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?i-u)creat|writ|append|touch|mkdir|mkdtemp|trunc|chmod|chown|utime|changing|setting|preserv|^tee:|["'](?:[wax]|r\+)[bt+]*["']|O_RDWR"#,
    )
});
static SHELL_PLACE: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?-u): (?:line )?(\d+): "));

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
            Remedy::Write(path) if is_harmless(Path::new(path)) => false,
            _ => !succeeded || complaints.iter().any(|c| c.line.contains("not permitted")),
        };
        let brokered =
            refusals.iter().filter(|refusal| refusal.voids_answer || is_noticed(refusal));
        let mut found: Vec<Refusal> = brokered.cloned().collect();
        found
            .extend(complaints.iter().flat_map(|complaint| refused_paths(complaint, plan, access)));
        let what = found.first()?.what.clone();
        Some(Self { what, hint: flags(found.into_iter().map(|refusal| refusal.remedy).collect()) })
    }
}

/// What the script was doing with a path.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Use {
    Read,
    Write,
    /// Removing or renaming, which writes to its directory.
    Unlink,
    Unknown,
}

fn refused_paths(complaint: &Complaint, plan: &Plan, access: &Access) -> Vec<Refusal> {
    let names = named_paths(&complaint.line);
    let how = infer_use(complaint, &names, plan);
    let paths = names.iter().map(|name| plan.cwd.join(name));
    paths.filter(|path| !is_harmless(path)).filter_map(|path| refusal(&path, how, access)).collect()
}

/// The paths in an error message: what is quoted, else the field before the error, else any word
/// that starts with a slash.
fn named_paths(line: &str) -> Vec<&str> {
    let quoted = line.split(['\'', '"', '‘', '’', '`']).collect::<Vec<_>>();
    // "can't" and "couldn't" open no quotation.
    let opens = |before: &str| before.is_empty() || before.ends_with([' ', '(', '=', '[']);
    let quoted =
        quoted.windows(3).filter(|parts| opens(parts[0]) && !parts[1].starts_with([' ', ':', ',']));
    let mut names: Vec<&str> =
        quoted.map(|parts| parts[1]).filter(|name| !name.contains("ermission denied")).collect();
    if names.is_empty() {
        let fields: Vec<&str> = line.split(": ").collect();
        let blames = |field: &&str| field.to_lowercase().starts_with("permission denied");
        let field =
            fields.iter().position(blames).and_then(|at| Some((at, fields[at.checked_sub(1)?])));
        if let Some((at, field)) = field {
            let name =
                field.find(" /").filter(|_| !field.starts_with('/')).map(|at| &field[at + 1..]);
            let after_verb =
                ["cannot create ", "cannot open "].iter().find_map(|verb| field.strip_prefix(verb));
            let from_shell = SHELL_PLACE.is_match(line.as_bytes());
            // The first field is the program's name, and a bare word may be anything.
            let is_path = field.starts_with('/')
                || at > 1
                    && (from_shell || !field.contains(['@', ' ']) && field.contains(['/', '.']));
            names.extend(name.or(after_verb).or(is_path.then_some(field)));
        }
    }
    if names.is_empty() {
        let words = line.split([' ', '(', ')']).map(|word| word.trim_end_matches([':', ',', '.']));
        names.extend(
            words.filter(|word| word.starts_with('/') && !line.starts_with(&format!("{word}: "))),
        );
    }
    names.retain(|name| !name.is_empty());
    names
}

fn infer_use(complaint: &Complaint, names: &[&str], plan: &Plan) -> Use {
    // In a traceback, the line before the exception is the source that raised it.
    let source =
        Some(&*complaint.before).filter(|before| before.starts_with("    ")).unwrap_or_default();
    let words = names
        .iter()
        .fold(format!("{} {source}", complaint.line), |words, name| words.replace(name, ""));
    if CHANGES_DIRECTORY.is_match(words.as_bytes()) {
        Use::Unlink
    } else if WRITES.is_match(words.as_bytes()) {
        Use::Write
    } else {
        match source_line(complaint, plan) {
            Some(line) if writes_to_file(&line) => Use::Write,
            Some(_) if SHELL_PLACE.is_match(complaint.line.as_bytes()) => Use::Read,
            _ => Use::Unknown,
        }
    }
}

/// bash says the same of a redirection either way, but it gives the line.
fn source_line(complaint: &Complaint, plan: &Plan) -> Option<String> {
    let source = match &plan.invocation.script {
        Some(script) => text::read(script).ok()?,
        None => plan.task.code.clone()?,
    };
    let number = SHELL_PLACE.captures(complaint.line.as_bytes());
    let number = number.and_then(|found| str::from_utf8(&found[1]).ok()?.parse::<usize>().ok());
    let in_code =
        || complaint.before.strip_prefix("  File \"code\", line ")?.split(',').next()?.parse().ok();
    source.lines().nth(number.or_else(in_code)?.checked_sub(1)?).map(str::to_owned)
}

fn writes_to_file(source: &str) -> bool {
    let redirects = source.split('>').skip(1).map(str::trim_start);
    let mut targets = redirects.filter(|target| !target.is_empty());
    WRITES.is_match(source.as_bytes())
        || targets.any(|target| !target.starts_with('&') && !target.starts_with("/dev/null"))
}

fn is_harmless(path: &Path) -> bool {
    let is_harmless_name =
        |name: &OsStr| HARMLESS_NAMES.split_whitespace().any(|known| name == known);
    path.iter().any(is_harmless_name)
        || path.parent().is_some_and(|directory| directory.ends_with(".config/git"))
        || HARMLESS_PLACES.iter().any(|place| path.starts_with(place))
}

/// The refusal, if the sandbox is why this use of `path` failed.
fn refusal(path: &Path, how: Use, sandbox: &Access) -> Option<Refusal> {
    let start = if how == Use::Unlink { path.parent()? } else { path };
    let (existing, place) = start.ancestors().find_map(|at| Some((at, at.canonicalize().ok()?)))?;
    if place.iter().any(|name| name.as_encoded_bytes().starts_with(SCRATCH_PREFIX.as_bytes())) {
        return None;
    }
    let (exists, metadata) = (existing == path, place.metadata().ok()?);
    let caller_can = |flags| access(&place, flags).is_ok();
    let refused = |verb, remedy: fn(_) -> Remedy| {
        let what = format!("to {verb} {}", path.display());
        Some(Refusal { what, remedy: remedy(PathBuf::clone(&place).into()), voids_answer: true })
    };
    match how {
        Use::Read | Use::Unknown if exists && !metadata.is_dir() && !sandbox.can_read(&place) => {
            caller_can(AccessFlags::R_OK).then(|| refused("read", Remedy::Read))?
        }
        Use::Read => None,
        _ if !caller_can(AccessFlags::W_OK) => None,
        // In the sandbox, root writes only what an ordinary user with its id could.
        _ if geteuid().is_root() && metadata.uid() != 0 && metadata.mode() & 0o002 == 0 => {
            refused("write", |_| Remedy::NoSandbox)
        }
        _ if sandbox.can_write(&place) => None,
        _ => refused("write", Remedy::Write),
    }
}

/// The fewest flags that grant all of `remedies`.
fn flags(remedies: Vec<Remedy>) -> String {
    if remedies.contains(&Remedy::NoSandbox) {
        return "--no-sandbox".into();
    }
    let with_path = |flag: &str, path: &Path| {
        let path = path.to_string_lossy();
        format!("{flag} {}", shlex::try_quote(&path).unwrap_or_default())
    };
    let reads: Vec<&Path> = remedies
        .iter()
        .filter_map(|r| if let Remedy::Read(path) = r { Some(Path::new(path)) } else { None })
        .collect();
    let mut flags = Vec::new();
    for remedy in &remedies {
        let flag = match remedy {
            // So many files were refused that the script must be reading a directory.
            Remedy::Read(path) if reads.len() > MOST_FLAGS => {
                let holds_all =
                    |directory: &&Path| reads.iter().all(|read| read.starts_with(directory));
                with_path(
                    "--allow-read",
                    Path::new(path).ancestors().find(holds_all).unwrap_or(Path::new(path)),
                )
            }
            Remedy::Read(path) => with_path("--allow-read", path.as_ref()),
            Remedy::Write(path) => with_path("--allow-write", path.as_ref()),
            Remedy::Socket(path) => with_path("--allow-socket", path.as_ref()),
            Remedy::Destination(to) if !remedies.contains(&Remedy::Network) => {
                let quote = if to.starts_with('[') { "'" } else { "" };
                format!("--allow-net={quote}{to}{quote}")
            }
            Remedy::Destination(_) | Remedy::Network | Remedy::NoSandbox => "--allow-net".into(),
        };
        if !flags.contains(&flag) && flags.len() < MOST_FLAGS {
            flags.push(flag);
        }
    }
    flags.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_found_in_the_messages_of_common_programs() {
        for (line, paths) in [
            ("cat: /root/a b: Permission denied", &["/root/a b"][..]),
            ("cat: a.log: Permission denied", &["a.log"]),
            ("/srv/t.sh: line 3: out: Permission denied", &["out"]),
            ("t.sh: 3: cannot create out: Permission denied", &["out"]),
            ("/var/log/x: Permission denied", &["/var/log/x"]),
            ("touch: cannot touch 'x y': Permission denied", &["x y"]),
            ("mkdir: cannot create directory ‘d’: Permission denied", &["d"]),
            ("sed: couldn't open temporary file /a/sedX: Permission denied", &["/a/sedX"]),
            ("PermissionError: [Errno 13] Permission denied: 'a' -> 'b'", &["a", "b"]),
            ("Error: EACCES: permission denied, open '/a/b'", &["/a/b"]),
            ("java.io.FileNotFoundException: /a/b (Permission denied)", &["/a/b"]),
            ("open /a/b: permission denied", &["/a/b"]),
            ("git@example.com: Permission denied (publickey).", &[]),
            ("error: login: Permission denied", &[]),
            ("PermissionError: [Errno 13] Permission denied", &[]),
        ] {
            assert_eq!(named_paths(line), paths, "{line}");
        }
    }
}
