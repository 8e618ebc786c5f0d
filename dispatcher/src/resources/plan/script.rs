//! From a script or inline code to the words of a command. Nothing passes through a shell.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};
use subagent_runner::sandbox::Network;

use super::installation::{Program, is_named, parts_of};
use super::programs::Lookup;
use crate::core::task::{Language, resolve_path};
use crate::core::text::{self, BOM};

/// As much as the kernel reads of a `#!` line, with room to see how the first lines end.
const HEAD_BYTES: usize = 512;
const ELF: &[u8] = b"\x7fELF";

/// These behave as `python3 -c` and `node -e` do, with the code in a file: on a command line it
/// would be limited in size, visible to every user, and a false match for `pgrep -f`.
const PYTHON_LOADER: &str =
    "exec(compile(open(__import__('sys').argv.pop(1),'rb').read(),'code','exec'))";
const NODE_LOADER: &str =
    "(0,eval)(fs.readFileSync(process.argv[1],'utf8')+'\\n//# sourceURL=code.js')";

/// A script has no `await` at its top level, but code for the helper is written with it.
const NODE_ASYNC_LOADER: &str = "(0,eval)('(async()=>{'+fs.readFileSync(process.argv[1],'utf8')+'\\n})()\\n//# sourceURL=code.js')";

/// The name, in a slot's directory, of the file that holds inline code.
pub const CODE_FILE: &str = "code";

pub struct Invocation {
    pub program: Arc<Program>,
    /// `argv[0]`, if that is not the program's path.
    role: Option<&'static str>,
    /// The words between the program and the script's own arguments.
    leading: Vec<OsString>,
    /// The canonical path of the script.
    pub script: Option<PathBuf>,
    /// What goes in the slot's code file: inline code, or a script that needed cleaning.
    pub code: Option<String>,
    /// Whether the interpreter gets source text and no options of the script's choosing.
    pub is_plain_source: bool,
    /// The installed agent that a subagent's process is to start.
    pub agent_program: Option<PathBuf>,
}

impl Invocation {
    fn of_program(program: Arc<Program>) -> Self {
        Self {
            program,
            role: None,
            leading: Vec::new(),
            script: None,
            code: None,
            is_plain_source: false,
            agent_program: None,
        }
    }

    pub fn of_code(source: &str, language: Language, lookup: &Lookup) -> Result<Self> {
        let leading: &[&str] = match language {
            Language::Python => &["-c", PYTHON_LOADER],
            Language::Sh => &[],
            Language::Node if source.contains("await") => &["-e", NODE_ASYNC_LOADER],
            Language::Node => &["-e", NODE_LOADER],
        };
        Ok(Self {
            leading: leading.iter().map(Into::into).collect(),
            code: Some(source.to_owned()),
            is_plain_source: true,
            ..Self::of_program(lookup.interpreter(language).map_err(missing_interpreter)?)
        })
    }

    /// `named` is the script as the task gives it. Nothing is read of one that `may_read` refuses.
    pub fn of_script(
        named: &Path,
        cwd: &Path,
        lookup: &Lookup,
        may_read: impl Fn(&Path) -> bool,
    ) -> Result<Self> {
        let path = find_script(named, cwd, lookup)?;
        let unreadable = || format!("cannot read {}", named.display());
        let (file, real) = open_canonical(&path).with_context(unreadable)?;
        ensure!(
            may_read(&real),
            "the script {} is outside what the caller may read",
            named.display()
        );
        let head = head_of(&file).with_context(unreadable)?;
        if is_compiled(&head) {
            let program = lookup.program(&path);
            let program =
                program.with_context(|| format!("{} is not executable", named.display()))?;
            return Ok(Self { script: Some(real), ..Self::of_program(program) });
        }

        let (program, mut leading) = interpreter(&path, &head, lookup)?;
        let needs_cleaning = is_shell(&program.path) && was_saved_on_windows(&head);
        let code = if needs_cleaning { Some(clean_shell_source(&file, &path)?) } else { None };
        let is_plain_source = leading.is_empty() && !head.contains(&0);
        // The script sees its own name as it was given, unless that would read as an option.
        let as_given = cwd.join(named) == path && !named.as_os_str().as_bytes().starts_with(b"-");
        leading.push(if as_given { named.into() } else { path.into() });
        Ok(Self { leading, script: Some(real), code, is_plain_source, ..Self::of_program(program) })
    }

    /// The dispatcher's own `executable`, with `role` as its `argv[0]`. It needs to read `files`.
    pub fn in_role(
        executable: &Path,
        role: &'static str,
        files: Vec<PathBuf>,
        agent_program: Option<PathBuf>,
    ) -> Self {
        let program =
            Program { path: executable.into(), path_prefix: None, is_python: false, files };
        Self { role: Some(role), agent_program, ..Self::of_program(Arc::new(program)) }
    }

    /// The whole command, for a slot whose directory is `slot`.
    pub fn words(&self, slot: &Path, args: &[OsString]) -> Vec<OsString> {
        let name = self.role.map_or_else(|| self.program.path.clone().into(), OsString::from);
        let mut words = [&[name], &self.leading[..]].concat();
        match (&self.code, &self.script) {
            (None, _) => {}
            (Some(_), None) => words.push(slot.join(CODE_FILE).into()),
            // The script's name stays last, where `-c` takes it as `$0`.
            (Some(_), Some(_)) => {
                let file = slot.join(CODE_FILE).to_string_lossy().into_owned();
                let command = format!(". {}", shlex::try_quote(&file).unwrap_or_default());
                words.splice(words.len() - 1..words.len() - 1, ["-c".into(), command.into()]);
            }
        }
        words.extend_from_slice(args);
        words
    }

    /// The interpreter with its packages, and the script's directory.
    pub fn needs(&self) -> Vec<PathBuf> {
        let directory = self.script.as_deref().and_then(Path::parent);
        let mut needs = self.program.files.clone();
        needs.extend(directory.map(Path::to_owned));
        if is_named(&self.program.path, "node") {
            let above = directory.into_iter().flat_map(Path::ancestors);
            needs.extend(above.flat_map(|dir| parts_of(dir, &["node_modules", "package.json"])));
        }
        needs
    }
}

#[derive(Debug)]
struct ScriptNotFound {
    named: PathBuf,
    cwd: PathBuf,
}

impl fmt::Display for ScriptNotFound {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let named = self.named.display();
        let cwd = self.cwd.display();
        write!(out, "the script {named} was not found in {cwd} or on PATH")
    }
}

impl std::error::Error for ScriptNotFound {}

fn find_script(named: &Path, cwd: &Path, lookup: &Lookup) -> Result<PathBuf> {
    let in_cwd = resolve_path(named, cwd);
    if in_cwd.is_file() {
        return Ok(in_cwd);
    }
    match lookup.on_path(named) {
        Some(on_path) => Ok(on_path),
        None if in_cwd.exists() => bail!("{} is not a regular file", named.display()),
        None => bail!(ScriptNotFound { named: named.into(), cwd: cwd.into() }),
    }
}

/// In `--allow-net db:5432 check.py`, the flag takes no value and the host is read as the script.
pub fn with_advice(error: anyhow::Error, named: &Path, network: &Network) -> anyhow::Error {
    let named = named.to_string_lossy();
    if error.is::<ScriptNotFound>() && *network == Network::Open && named.contains(':') {
        return anyhow!(
            "the script {named} was not found; a host is granted as --allow-net={named}"
        );
    }
    error
}

fn missing_interpreter(name: impl fmt::Display) -> anyhow::Error {
    anyhow!("the interpreter {name} was not found")
}

/// A file and its canonical path, with no moment between in which a link could be swapped.
fn open_canonical(path: &Path) -> io::Result<(File, PathBuf)> {
    let how = OpenHow::new()
        .flags(OFlag::O_NONBLOCK | OFlag::O_CLOEXEC)
        .resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    if let Ok(file) = openat2(AT_FDCWD, path, how)
        && path.is_absolute()
        && path.iter().all(|name| name != "..")
    {
        return Ok((file.into(), path.components().collect()));
    }
    let file = text::open_without_waiting(path)?;
    std::fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).map(|real| (file, real))
}

/// The first bytes of a file.
pub fn head(path: &Path) -> io::Result<Vec<u8>> {
    head_of(&text::open_without_waiting(path)?)
}

fn head_of(file: &File) -> io::Result<Vec<u8>> {
    let mut head = vec![0; HEAD_BYTES];
    let length = file.read_at(&mut head, 0)?;
    head.truncate(length);
    Ok(head)
}

pub fn is_compiled(head: &[u8]) -> bool {
    head.starts_with(ELF)
}

pub fn says_how_to_run(head: &[u8]) -> bool {
    is_compiled(head) || shebang(head).is_some()
}

pub fn language_of(path: &Path) -> Option<Language> {
    match path.extension()?.to_ascii_lowercase().to_str()? {
        "py" => Some(Language::Python),
        "sh" => Some(Language::Sh),
        "js" | "mjs" | "cjs" => Some(Language::Node),
        _ => None,
    }
}

/// The program on a `#!` line, and the rest, which the kernel passes as one word.
fn shebang(head: &[u8]) -> Option<(&[u8], &[u8])> {
    let line = head.strip_prefix(BOM.as_bytes()).unwrap_or(head).strip_prefix(b"#!")?;
    let line = line.split(|byte| b"\r\n".contains(byte)).next()?.trim_ascii();
    let (program, rest) =
        line.split_at(line.iter().take_while(|b| !b.is_ascii_whitespace()).count());
    (!program.is_empty()).then_some((program, rest.trim_ascii()))
}

fn interpreter(
    script: &Path,
    head: &[u8],
    lookup: &Lookup,
) -> Result<(Arc<Program>, Vec<OsString>)> {
    let Some((program, rest)) = shebang(head) else {
        let language = language_of(script).with_context(|| {
            match script.extension().and_then(OsStr::to_str) {
                Some("toml" | "json" | "jsonl") => {
                    format!("{} is a manifest, for `dispatcher batch`", script.display())
                }
                _ => format!(
                    "{} has no #! line, and does not end in .py, .sh or .js",
                    script.display()
                ),
            }
        })?;
        return Ok((lookup.interpreter(language).map_err(missing_interpreter)?, Vec::new()));
    };
    let mut words = vec![program];
    if !rest.is_empty() {
        words.push(rest);
    }
    // Doing the work of `env` saves an exec, and finds the installation that has to be readable.
    if program.ends_with(b"/env") && !rest.iter().any(|byte| b"=\"'\\$".contains(byte)) {
        let command = rest.strip_prefix(b"-S").unwrap_or(rest).split(u8::is_ascii_whitespace);
        let command: Vec<&[u8]> = command.filter(|word| !word.is_empty()).collect();
        if command.first().is_some_and(|name| !name.starts_with(b"-")) {
            words = command;
        }
    }
    let name = OsStr::from_bytes(words.remove(0));
    let program = lookup.program(name).ok_or_else(|| missing_interpreter(name.display()))?;
    Ok((program, words.into_iter().map(|word| OsStr::from_bytes(word).into()).collect()))
}

fn is_shell(program: &Path) -> bool {
    ["sh", "bash", "dash", "ksh", "zsh"].iter().any(|shell| program.ends_with(shell))
}

fn was_saved_on_windows(head: &[u8]) -> bool {
    let first_line = head.split_inclusive(|&byte| byte == b'\n').next();
    head.starts_with(BOM.as_bytes()) || first_line.is_some_and(|line| line.ends_with(b"\r\n"))
}

/// A shell takes a carriage return as part of a word, and so computes wrong answers in silence.
fn clean_shell_source(file: &File, path: &Path) -> Result<String> {
    let source = text::read_all(file, path.display())?.replace("\r\n", "\n");
    // The copy keeps the script's name in `$0` only.
    if source.contains("BASH_SOURCE") {
        bail!("{} has Windows line endings or a BOM; save it without them", path.display());
    }
    Ok(source)
}
