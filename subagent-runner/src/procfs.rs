//! Reading the files in `/proc`, and taking its paths apart.

use std::fs;
use std::io::Read;
use std::os::fd::RawFd;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use nix::unistd::Pid;

/// Field `number` of a `stat` file, counted as in proc_pid_stat(5), from the third on.
pub fn stat_field<T: FromStr>(stat: &[u8], number: usize) -> Option<T> {
    // The second field is the process's name, which may hold spaces and parentheses.
    let after_name = stat.iter().rposition(|&byte| byte == b')')? + 1;
    str::from_utf8(&stat[after_name..]).ok()?.split_ascii_whitespace().nth(number - 3)?.parse().ok()
}

/// Reads a file in `/proc`. `fs::read` would waste a system call on asking for the file's size,
/// which `/proc` does not know.
pub fn read_proc(path: &str) -> Option<Vec<u8>> {
    let mut content = Vec::with_capacity(1024);
    fs::File::open(path).ok()?.take(u64::MAX).read_to_end(&mut content).ok()?;
    Some(content)
}

/// The number after `key` in a file of `Key: value` lines, such as `status`.
pub fn proc_value(path: &str, key: &str) -> Option<u64> {
    value_in(&read_proc(path)?, key)
}

/// As [`proc_value`], in a file that has been read.
pub fn value_in(content: &[u8], key: &str) -> Option<u64> {
    let value =
        content.split(|&byte| byte == b'\n').find_map(|l| l.strip_prefix(key.as_bytes()))?;
    str::from_utf8(value).ok()?.split_ascii_whitespace().next()?.parse().ok()
}

/// The link in `/proc` for one of a thread's descriptors or, for `AT_FDCWD`, its working directory.
pub fn descriptor_link(thread: Pid, fd: RawFd) -> PathBuf {
    match fd {
        libc::AT_FDCWD => format!("/proc/{thread}/cwd").into(),
        _ => format!("/proc/{thread}/fd/{fd}").into(),
    }
}

/// The program that a thread runs, if we may trace it.
pub fn executable(thread: Pid) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{thread}/exe")).ok()
}

/// The process and the rest of a path such as `/proc/7/fd/1` or `/proc/7/task/8/fd/1`.
pub fn split_proc_path(path: &Path) -> Option<(Pid, &Path)> {
    // This runs for every path that a task uses, and few of those are in `/proc`.
    if !path.as_os_str().as_encoded_bytes().starts_with(b"/proc/") {
        return None;
    }
    let mut names = path.strip_prefix("/proc").ok()?.iter();
    let process = Pid::from_raw(names.next()?.to_str()?.parse().ok()?);
    let mut in_thread = names.clone();
    if in_thread.next().is_some_and(|name| name == "task") && in_thread.next().is_some() {
        names = in_thread;
    }
    Some((process, names.as_path()))
}

pub fn are_threads_of_one_process(one: Pid, other: Pid) -> bool {
    one == other || fs::exists(format!("/proc/{one}/task/{other}")).unwrap_or(false)
}

pub fn threads_of(pid: Pid) -> Vec<Pid> {
    let entries = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .map(Pid::from_raw)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_forge_fields() {
        let stat = b"7 (a) Z 9 (\xff) S 1 7 7";
        assert_eq!(stat_field(stat, 3), Some('S'));
        assert_eq!(stat_field(stat, 4), Some(1));
    }
}
