//! Probes: the few things that programs try by habit, and work just as well without. The sandbox
//! still refuses them, but does not report them.
//!
//! A probe is harmless only from the program that is known to make it. `bash` may try `~/.bashrc`,
//! but `grep alias ~/.bashrc` wants an answer.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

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

fn runs_one_of(thread: Pid, programs: &str) -> bool {
    procfs::executable(thread).is_some_and(|program| is_one_of(program.file_name(), programs))
}

/// The words of a thread's command line.
fn command_of(thread: Pid) -> Vec<String> {
    let command = procfs::read_proc(&format!("/proc/{thread}/cmdline")).unwrap_or_default();
    String::from_utf8_lossy(&command).split('\0').map(str::to_owned).collect()
}

/// Whether a shell is reading a start-up file, or an interactive one is using its history. `path`
/// is as the shell wrote it.
pub fn is_shell_start_up(thread: Pid, path: &Path, right: Right) -> bool {
    let is_interactive = || {
        let has_option_i = |word: &String| !word.starts_with("--") && word.contains('i');
        command_of(thread).iter().skip(1).take_while(|word| word.starts_with('-')).any(has_option_i)
    };
    let is_own_file = right == Right::Read && is_one_of(path.file_name(), SHELL_START_UP_FILES)
        || path.ends_with(".bash_history") && is_interactive();
    is_own_file && runs_one_of(thread, SHELLS)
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
pub fn changes_entry_harmlessly(thread: Pid, entry: &Path) -> bool {
    match entry.file_name().and_then(OsStr::to_str) {
        // apt keeps a copy of its last plan, even when it only simulates, as for `check_apt`.
        Some("eipp.log.xz") => runs_one_of(thread, "apt apt-get"),
        // `top` makes the directory for its settings each time that it starts.
        Some(".config" | "procps") => runs_one_of(thread, "top"),
        // These two refresh the index if they can, whatever GIT_OPTIONAL_LOCKS says.
        Some("index.lock") => {
            runs_one_of(thread, "git")
                && matches!(git_subcommand(&command_of(thread)), Some("describe" | "diff"))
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
pub fn is_ps(thread: Pid) -> bool {
    runs_one_of(thread, "ps")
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
pub fn opens_environment_harmlessly(thread: Pid, owner: Pid) -> bool {
    let Some(program) = procfs::executable(thread) else { return false };
    let name = program.file_name().unwrap_or_default().as_bytes();
    if name == b"ps" {
        return !shows_environments(&command_of(thread));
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
