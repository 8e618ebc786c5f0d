//! Giving our options to each ssh that our ssh starts, such as the one for a jump host.
//!
//! ssh does not pass `-o` on to a `ProxyJump` or a `ProxyCommand`. It does run both as
//! `$SHELL -c "exec COMMAND"`, so `SHELL` is set to a link to this binary:
//!
//! ```text
//! ssh ── $SHELL -c "exec ssh -W db:22 gate"
//!        becomes: the user's shell -c "exec ssh OPTIONS -W db:22 gate"
//! ```
//!
//! `SHELL` is inherited, so this reaches every hop of a chain. A command may also be a script that
//! runs ssh. For that, a second link named `ssh` comes first on the command's `PATH`.
//!
//! They are links rather than scripts, because the scratch directory may be mounted `noexec`.
//! A generated file for `-F` would reach only a `ProxyJump`, and would replace the `-F` of a user's
//! wrapper around ssh.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

/// A master that one of these became would end with its host's connection. It would take along the
/// other hosts and the user's own logins that had come to share it. Without `BatchMode`, an ssh
/// that cannot ask for a password sends empty ones, which can lock the account.
pub const OPTIONS_FOR_EVERY_SSH: [&str; 2] = ["-oControlMaster=no", "-oBatchMode=yes"];
/// An ssh that is itself the proxy command carries the connection on its stdin and stdout, so it
/// needs no forwarded port. One that a script starts may need it.
const NO_FORWARDING: &str = "-oClearAllForwardings=yes";

/// The directory of the links, in the scratch directory.
const DIRECTORY: &str = "subagent-proxy";
const SHELL_LINK: &str = "subagent-shell";
const SSH_LINK: &str = "ssh";
const USER_SHELL_LINK: &str = "user-shell";

/// Makes the links, and returns the value for `SHELL`. It blocks.
pub fn install_shell(scratch: &Path, executable: &Path) -> io::Result<PathBuf> {
    // The path may be /proc/self/exe, which names another file in ssh.
    let executable = executable.canonicalize()?;
    let user_shell = env::var_os("SHELL").filter(|shell| !shell.is_empty());
    let user_shell = PathBuf::from(user_shell.unwrap_or_else(|| "/bin/sh".into()));
    let directory = scratch.join(DIRECTORY);
    fs::create_dir_all(&directory)?;
    for (name, target) in
        [(SHELL_LINK, &executable), (SSH_LINK, &executable), (USER_SHELL_LINK, &user_shell)]
    {
        match symlink(target, directory.join(name)) {
            // A login that was cancelled has made it.
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            made => made?,
        }
    }
    Ok(directory.join(SHELL_LINK))
}

/// If this process was started through one of the links, executes the program that the link stands
/// for, and does not return.
pub fn exec_if_asked() {
    let mut arguments = env::args_os();
    let link = PathBuf::from(arguments.next().unwrap_or_default());
    let command = match link.file_name().and_then(OsStr::to_str) {
        Some(SHELL_LINK) => user_shell(&link, arguments),
        Some(SSH_LINK) => user_ssh(arguments),
        _ => return,
    };
    let error = command.map_or_else(|error| error, |mut command| command.exec());
    eprintln!("cannot start ssh's proxy: {error}");
    std::process::exit(1);
}

fn user_shell(link: &Path, arguments: env::ArgsOs) -> io::Result<Command> {
    let directory = link.parent().unwrap_or(link);
    let mut shell = Command::new(fs::read_link(directory.join(USER_SHELL_LINK))?);
    shell.args(arguments.map(with_options));
    // A directory with a colon in its path cannot be on `PATH`.
    if let Ok(path) = env::join_paths([directory.to_owned()].into_iter().chain(user_path())) {
        shell.env("PATH", path);
    }
    Ok(shell)
}

fn user_ssh(arguments: env::ArgsOs) -> io::Result<Command> {
    let mut ssh = Command::new("ssh");
    ssh.env("PATH", env::join_paths(user_path()).map_err(io::Error::other)?);
    ssh.args(OPTIONS_FOR_EVERY_SSH).args(arguments);
    Ok(ssh)
}

/// The directories on `PATH`, without that of the links.
fn user_path() -> Vec<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    env::split_paths(&path).filter(|directory| !directory.ends_with(DIRECTORY)).collect()
}

/// Adds the options to a command of the form `exec ssh ...`, where ssh may have a path. They come
/// first, because ssh keeps the first value that it gets. Any other text is returned as it is.
fn with_options(command: OsString) -> OsString {
    let Some(words) = command.as_bytes().strip_prefix(b"exec ") else { return command };
    let words = words.trim_ascii_start();
    let end = words.iter().position(u8::is_ascii_whitespace).unwrap_or(words.len());
    let (program, rest) = words.split_at(end);
    let is_ssh = match shlex::bytes::split(program).as_deref() {
        Some([path]) => path == b"ssh" || path.ends_with(b"/ssh"),
        _ => false,
    };
    if !is_ssh {
        return command;
    }
    let options = format!(" {} {NO_FORWARDING}", OPTIONS_FOR_EVERY_SSH.join(" "));
    OsString::from_vec([b"exec ", program, options.as_bytes(), rest].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ssh_gets_the_options_and_keeps_its_own_text() {
        let options = "-oControlMaster=no -oBatchMode=yes -oClearAllForwardings=yes";
        for program in ["ssh", "/usr/bin/ssh", "~/bin/ssh", "\"/usr/bin/ssh\""] {
            let rest = "-W '[db]:22'  \"$GATE\" 2>/dev/null";
            let command = with_options(format!("exec {program} {rest}").into());
            assert_eq!(command, *format!("exec {program} {options} {rest}"));
        }
    }

    #[test]
    fn any_other_command_is_left_alone() {
        for command in ["-c", "exec ", "exec nc ssh 22", "exec tssh gate", "exec '/a/ssh b/c' d"] {
            assert_eq!(with_options(command.into()), command);
        }
    }
}
