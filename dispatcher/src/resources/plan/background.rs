//! The files that programs read just to start, which would drown a subagent's `files_read`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

const SYSTEM: &str = "/bin /dev /gnu/store /lib /lib32 /lib64 /libx32 /nix/store /proc /sbin /snap \
    /sys /usr/bin /usr/lib /usr/lib32 /usr/lib64 /usr/libexec /usr/local/bin /usr/local/lib \
    /usr/local/sbin /usr/sbin /usr/share/locale /usr/share/nodejs /usr/share/perl /usr/share/perl5 \
    /usr/share/zoneinfo /etc/ld.so.cache /etc/ld.so.preload /etc/locale.alias /etc/localtime \
    /etc/nsswitch.conf /etc/ssl/openssl.cnf";

/// The system's places and those of `software`, except any that holds the working directory.
pub fn places(software: impl IntoIterator<Item = PathBuf>, cwd: &Path) -> Vec<OsString> {
    // Debian keeps Python's `sitecustomize` in a directory such as `/etc/python3.11`.
    let in_etc = Path::new("/etc").read_dir().into_iter().flatten().flatten();
    let of_python =
        in_etc.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"python3"));
    let system =
        SYSTEM.split_whitespace().map(PathBuf::from).chain(of_python.map(|entry| entry.path()));
    system.chain(software).filter(|place| !cwd.starts_with(place)).map(OsString::from).collect()
}
