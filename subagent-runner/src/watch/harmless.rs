//! Probes: the few things that programs try by habit, and work just as well without. The sandbox
//! still refuses them, but does not report them.
//!
//! A probe is harmless only from the program that is known to make it. `bash` may try `~/.bashrc`,
//! but `grep alias ~/.bashrc` wants an answer.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::unistd::Pid;

use crate::procfs;
use crate::sandbox::Right;

const SHELLS: &str = "ash bash busybox dash ksh ksh93 mksh sh zsh";
const SHELL_START_UP_FILES: &str = ".bash_login .bash_logout .bash_profile .bashrc .inputrc .kshrc \
    .profile .zlogin .zlogout .zprofile .zshenv .zshrc";
/// The long options of `ps` that take a value.
const PS_OPTIONS_WITH_VALUE: &str = "--Group --User --cols --columns --format --group --lines \
    --pid --ppid --quick-pid --rows --sid --sort --tty --user --width";

/// libc asks these before it falls back to files and DNS.
const NAME_SERVICES: [&str; 7] = [
    "/run/nscd",
    "/var/run/nscd",
    "/run/systemd/userdb",
    "/run/systemd/resolve",
    "/run/systemd/machine",
    "/var/lib/sss/pipes",
    "/run/samba/winbindd",
];

fn is_one_of(name: Option<&OsStr>, names: &str) -> bool {
    name.is_some_and(|name| names.split_whitespace().any(|known| name == known))
}

/// What a thread is running. It is read only on demand, because most paths are never probes.
pub trait Running {
    /// The path of the program, if it can be read.
    fn program(&self) -> Option<PathBuf>;
    /// The words of the command line.
    fn command(&self) -> Vec<String>;

    fn runs_one_of(&self, programs: &str) -> bool {
        self.program().is_some_and(|program| is_one_of(program.file_name(), programs))
    }
}

impl Running for Pid {
    fn program(&self) -> Option<PathBuf> {
        procfs::executable(*self)
    }

    fn command(&self) -> Vec<String> {
        let command = procfs::read_proc(&format!("/proc/{self}/cmdline")).unwrap_or_default();
        String::from_utf8_lossy(&command).split('\0').map(str::to_owned).collect()
    }
}

/// Whether a shell is reading a start-up file, or an interactive one is using its history. `path`
/// is as the shell wrote it.
pub fn is_shell_start_up(thread: impl Running, path: &Path, right: Right) -> bool {
    let is_interactive = || {
        let has_option_i = |word: &String| !word.starts_with("--") && word.contains('i');
        thread.command().iter().skip(1).take_while(|word| word.starts_with('-')).any(has_option_i)
    };
    let is_own_file = right == Right::Read && is_one_of(path.file_name(), SHELL_START_UP_FILES)
        || path.ends_with(".bash_history") && is_interactive();
    is_own_file && thread.runs_one_of(SHELLS)
}

/// Whether `path` is a `__pycache__` directory, or a bytecode file in one, including the temporary
/// file that Python writes first.
pub fn is_bytecode_cache(path: &Path) -> bool {
    let is_bytecode = |name: &OsStr| name.as_bytes().windows(4).any(|part| part == b".pyc");
    path.ends_with("__pycache__")
        || path.parent().is_some_and(|directory| directory.ends_with("__pycache__"))
            && path.file_name().is_some_and(is_bytecode)
}

/// Whether the thread's program works just as well if it cannot make or remove the canonical path
/// `entry`.
pub fn changes_entry_harmlessly(thread: impl Running, entry: &Path) -> bool {
    match entry.file_name().and_then(OsStr::to_str) {
        // apt keeps a copy of its last plan, even when it only simulates, as for `check_apt`.
        Some("eipp.log.xz") => thread.runs_one_of("apt apt-get"),
        // `top` makes the directory for its settings each time that it starts.
        Some(".config" | "procps") => thread.runs_one_of("top"),
        // These two refresh the index if they can, whatever GIT_OPTIONAL_LOCKS says.
        Some("index.lock") => {
            thread.runs_one_of("git")
                && matches!(git_subcommand(&thread.command()), Some("describe" | "diff"))
        }
        _ => false,
    }
}

fn git_subcommand(command: &[String]) -> Option<&str> {
    let takes_a_value = |word: &str| matches!(word, "-C" | "-c" | "--git-dir" | "--work-tree");
    let mut pairs = command.windows(2);
    pairs.find(|pair| !pair[1].starts_with('-') && !takes_a_value(&pair[0])).map(|pair| &*pair[1])
}

/// `ps` shows the addresses in `/proc/PID/stat`, which the kernel gives a sandboxed reader as zero.
pub fn is_ps(thread: impl Running) -> bool {
    thread.runs_one_of("ps")
}

pub fn is_name_service(socket: &Path) -> bool {
    NAME_SERVICES.iter().any(|service| socket.starts_with(service))
}

/// `mount` is setuid, and needs no privilege to list what is mounted.
pub fn works_without_its_privileges(program: &Path) -> bool {
    program.ends_with("mount")
}

/// Whether the thread opens the environment of the process `owner` without needing it.
///
/// `ps` opens it with every command line, and uses it only if asked to show it. systemd's tools
/// look in that of process 1 for signs of a container, for which they have other tests too.
pub fn opens_environment_harmlessly(thread: impl Running, owner: Pid) -> bool {
    let Some(program) = thread.program() else { return false };
    let name = program.file_name().unwrap_or_default().as_bytes();
    if name == b"ps" {
        return !shows_environments(&thread.command());
    }
    owner.as_raw() == 1 && (name.starts_with(b"systemd") || name.ends_with(b"ctl"))
}

/// Whether a `ps` command has the BSD option `e`, or the column `environ`.
fn shows_environments(words: &[String]) -> bool {
    let takes_a_value = |word: &str| match word.strip_prefix('-') {
        Some(long) if long.starts_with('-') => {
            is_one_of(Some(word.as_ref()), PS_OPTIONS_WITH_VALUE)
        }
        Some(options) => options.ends_with(['C', 'G', 'O', 'U', 'g', 'o', 'p', 'q', 's', 't', 'u']),
        None => word.ends_with(['O', 'U', 'k', 'o']),
    };
    let has_option_e = |word: &str| word.contains('e') && word.chars().all(char::is_alphabetic);
    words.windows(2).any(|pair| {
        pair[1].contains("environ") || has_option_e(&pair[1]) && !takes_a_value(&pair[0])
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(command: &str) -> Vec<String> {
        command.split(' ').map(str::to_owned).collect()
    }

    /// A command line stands for a thread that runs it.
    impl Running for &str {
        fn program(&self) -> Option<PathBuf> {
            Some(Path::new("/usr/bin").join(&words(self)[0]))
        }

        fn command(&self) -> Vec<String> {
            words(self)
        }
    }

    #[test]
    fn only_a_shell_may_probe_its_start_up_files() {
        for (command, path, right, is_harmless) in [
            ("bash -l", "/root/.bashrc", Right::Read, true),
            ("zsh", "/root/.zshenv", Right::Read, true),
            ("bash -l", "/root/.bashrc", Right::Write, false),
            ("bash -l", "/root/.netrc", Right::Read, false),
            ("grep alias", "/root/.bashrc", Right::Read, false),
        ] {
            assert_eq!(
                is_shell_start_up(command, path.as_ref(), right),
                is_harmless,
                "{command} {path}"
            );
        }
    }

    #[test]
    fn only_an_interactive_shell_may_probe_its_history() {
        let history = Path::new("/root/.bash_history");
        for (command, is_harmless) in [
            ("bash -i", true),
            ("bash -lic true", true),
            ("bash --login", false),
            ("bash script.sh -i", false),
            ("sed -i", false),
        ] {
            assert_eq!(is_shell_start_up(command, history, Right::Write), is_harmless, "{command}");
        }
    }

    #[test]
    fn a_change_is_harmless_only_from_the_program_known_for_it() {
        for (command, entry, is_harmless) in [
            ("git diff", "/r/.git/index.lock", true),
            ("git -C /r describe", "/r/.git/index.lock", true),
            ("git add diff", "/r/.git/index.lock", false),
            ("touch diff", "/r/.git/index.lock", false),
            ("top -b", "/root/.config", true),
            ("mkdir", "/root/.config", false),
            ("apt-get -s upgrade", "/var/log/apt/eipp.log.xz", true),
            ("apt-get upgrade", "/var/log/apt/history.log", false),
        ] {
            assert_eq!(changes_entry_harmlessly(command, entry.as_ref()), is_harmless, "{command}");
        }
    }

    #[test]
    fn few_programs_open_an_environment_without_needing_it() {
        for (command, owner, is_harmless) in [
            ("ps aux", 7, true),
            ("ps auxe", 7, false),
            ("systemctl status", 1, true),
            ("systemd-detect-virt", 1, true),
            ("systemctl status", 7, false),
            ("cat", 1, false),
        ] {
            let owner = Pid::from_raw(owner);
            assert_eq!(opens_environment_harmlessly(command, owner), is_harmless, "{command}");
        }
    }

    #[test]
    fn name_services_are_matched_by_whole_directory_names() {
        for (socket, is_service) in [
            ("/run/nscd/socket", true),
            ("/run/systemd/userdb/io.systemd.Multiplexer", true),
            ("/run/nscd-other/socket", false),
            ("/run/systemd/private", false),
        ] {
            assert_eq!(is_name_service(socket.as_ref()), is_service, "{socket}");
        }
    }

    #[test]
    fn the_subcommand_of_git_follows_its_options() {
        assert_eq!(git_subcommand(&words("git -C diff --no-pager add x")), Some("add"));
        assert_eq!(git_subcommand(&words("git diff --stat")), Some("diff"));
    }

    #[test]
    fn ps_needs_environments_only_when_it_shows_them() {
        for (command, shows) in [
            ("ps aux", false),
            ("ps -ef", false),
            ("ps -eo user,etime,args", false),
            ("ps -o user -C apache", false),
            ("ps axo user --sort etime", false),
            ("ps auxe", true),
            ("ps -p 7 eww", true),
            ("ps --no-headers e", true),
            ("ps --no-heading e -p 7", true),
            ("ps -o pid,environ", true),
        ] {
            assert_eq!(shows_environments(&words(command)), shows, "{command}");
        }
    }

    #[test]
    fn only_bytecode_is_a_bytecode_cache() {
        for (path, is_cache) in [
            ("/a/__pycache__", true),
            ("/a/__pycache__/m.cpython-311.pyc.1399", true),
            ("/a/__pycache__/notes.txt", false),
            ("/a/m.pyc", false),
        ] {
            assert_eq!(is_bytecode_cache(path.as_ref()), is_cache, "{path}");
        }
    }
}
