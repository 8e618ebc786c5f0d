//! The memory that a task's processes hold.
//!
//! Pages of a mapped file are resident, but they are the page cache, which the kernel can take
//! back. So only anonymous memory and shared memory count. The three measures here go from the
//! cheapest to the most exact, and each is an upper bound on the next.

use nix::sys::stat::makedev;
use nix::unistd::{Pid, SysconfVar, sysconf};

use crate::procfs;
use crate::sys::process::share_memory;
use crate::tree::Process;

/// All resident pages, those of mapped files included.
pub fn resident_bytes(process: &Process) -> u64 {
    let page_bytes = sysconf(SysconfVar::PAGE_SIZE).ok().flatten().expect("Linux has a page size");
    process.resident_pages * page_bytes as u64
}

/// The resident pages that the kernel cannot drop, whether or not other processes share them.
pub fn unreclaimable_bytes(process: &Process) -> u64 {
    let path = process.live_thread.map(|thread| format!("/proc/{thread}/status"));
    let status = path.and_then(|path| procfs::read_proc(&path)).unwrap_or_default();
    bytes_in(&status, "RssAnon:").unwrap_or(0) + bytes_in(&status, "RssShmem:").unwrap_or(0)
}

/// The process's share of those pages. It costs a walk of the page tables. `is_counted` says, of a
/// device and an inode, whether that file's pages have been counted in another way.
pub fn proportional_bytes(process: &Process, is_counted: impl Fn(u64, u64) -> bool) -> u64 {
    let has_own_memory = |_: &Pid| !share_memory(process.pid, process.parent);
    let Some(thread) = process.live_thread.filter(has_own_memory) else { return 0 };
    let totals = procfs::read_proc(&format!("/proc/{thread}/smaps_rollup")).unwrap_or_default();
    match (bytes_in(&totals, "Pss_Anon:"), bytes_in(&totals, "Pss_Shmem:")) {
        (Some(anonymous), Some(0)) => anonymous,
        (Some(anonymous), Some(shared)) => {
            let mappings = procfs::read_proc(&format!("/proc/{thread}/smaps")).unwrap_or_default();
            anonymous + shared.min(shared_bytes(&String::from_utf8_lossy(&mappings), is_counted))
        }
        // The process has exited or has made itself undumpable.
        _ => unreclaimable_bytes(process),
    }
}

fn bytes_in(content: &[u8], key: &str) -> Option<u64> {
    procfs::value_in(content, key).map(|kibibytes| kibibytes * 1024)
}

/// What the shared mappings in an `smaps` file hold. The kernel counts any file on tmpfs as shared
/// memory, but one that has a name and is only read is not the task's.
fn shared_bytes(smaps: &str, is_counted: impl Fn(u64, u64) -> bool) -> u64 {
    let is_held = |heading: &str| {
        let mut fields = heading.split_ascii_whitespace();
        let permissions = fields.nth(1)?;
        let (major, minor) = fields.nth(1)?.split_once(':')?;
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        let device = makedev(hex(major)?, hex(minor)?);
        let inode = fields.next()?.parse().ok()?;
        let is_own = permissions.contains('w') || heading.ends_with(" (deleted)");
        Some(permissions.ends_with('s') && is_own && !is_counted(device, inode))
    };
    let mut bytes = 0;
    let mut is_in_held_mapping = false;
    for line in smaps.lines() {
        if let Some(held) = is_held(line) {
            is_in_held_mapping = held;
        } else if is_in_held_mapping {
            bytes += bytes_in(line.as_bytes(), "Pss:").unwrap_or(0);
        }
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_shared_mappings_of_the_tasks_own_count() {
        for (mapping, counts) in [
            ("rw-s 00000000 00:01 7 /dev/zero (deleted)", true),
            ("r--s 00000000 00:01 7 /memfd:closed (deleted)", true),
            ("rw-s 00000000 00:1a 7 /dev/shm/buffer", true),
            ("r--s 00000000 00:1a 7 /dev/shm/only read", false),
            ("rw-s 00000000 00:01 9 /memfd:open (deleted)", false),
            ("rw-p 00000000 00:00 0 ", false),
        ] {
            let smaps =
                format!("1000-2000 {mapping}\nRss: 8 kB\nPss: 4 kB\nVmFlags: rd wr sh mr\n");
            let bytes = shared_bytes(&smaps, |device, inode| (device, inode) == (1, 9));
            assert_eq!(bytes, if counts { 4096 } else { 0 }, "{mapping}");
        }
    }
}
