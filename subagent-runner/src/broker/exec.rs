//! `execve`. The kernel opens the program and its interpreter, and Landlock checks both as reads.

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::unistd::AccessFlags;

use super::caller::{Caller, PathArgument};
use super::{Answer, Reply, privileges, proc_files};
use crate::sandbox::{Act, Refusal, Right};
use crate::watch::files;
use crate::watch::resolve::{LastLink, Resolved};
use crate::watch::system_files::Use;

/// A script's interpreter may be a script too. The kernel follows such a chain this far.
const MAX_INTERPRETERS: usize = 5;
/// Enough for a `#!` line, and for the headers of a program as linkers lay them out.
const HEAD_BYTES: usize = 4096;

pub fn execute(caller: &Caller, argument: PathArgument) -> Answer {
    match caller.path(argument.index) {
        Ok(path) => examine(caller, argument.directory, &path, MAX_INTERPRETERS),
        Err(errno) => return caller.resume_unseen(errno),
    };
    Ok(Reply::Resume)
}

/// Records any refusal to run a program or its interpreters. Returns whether they all run just as
/// they would without the sandbox.
fn examine(caller: &Caller, directory: RawFd, path: &Path, interpreters_left: usize) -> bool {
    let session = &caller.session;
    if session.knows_system_file(path, Use::Execute) {
        return true;
    }
    let (program, metadata) = match caller.resolve(directory, path, LastLink::Follow) {
        Resolved::File(program, metadata) if metadata.is_file() && metadata.mode() & 0o111 != 0 => {
            (program, metadata)
        }
        Resolved::BehindOtherProcess(program) => {
            proc_files::note_following(caller, &program);
            return false;
        }
        _ => return false,
    };
    let is_allowed = session.rules.allows(&program, Right::Read);
    if is_allowed {
        session.note_read(&program);
    } else if files::user_can(&program, AccessFlags::X_OK) {
        let remedy = session.rules.remedy(&program, Right::Read);
        session.refuse(Refusal::new(Act::Execute, program.display(), remedy));
    } else {
        return false;
    }
    privileges::note_if_setuid(caller, &program, &metadata);

    let has_ordinary_interpreter = interpreter_of(&program).is_none_or(|interpreter| {
        interpreters_left > 0
            && examine(caller, libc::AT_FDCWD, &interpreter, interpreters_left - 1)
    });
    let is_setuid = metadata.mode() & (libc::S_ISUID | libc::S_ISGID) != 0;
    let is_ordinary = is_allowed && !is_setuid && has_ordinary_interpreter;
    if is_ordinary {
        session.note_system_file(path, Some(&program), Use::Execute);
    }
    is_ordinary
}

fn interpreter_of(program: &Path) -> Option<PathBuf> {
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(program).ok()?;
    let mut head = [0; HEAD_BYTES];
    let length = file.read_at(&mut head, 0).ok()?;
    interpreter_in(&head[..length]).map(|name| OsStr::from_bytes(name).into())
}

/// The program on a `#!` line, or the dynamic loader that a 64-bit ELF file names.
fn interpreter_in(head: &[u8]) -> Option<&[u8]> {
    match head.strip_prefix(b"#!") {
        Some(line) => {
            let line = line.split(|&byte| byte == b'\n').next()?;
            line.split(|byte| b" \t\0".contains(byte)).find(|word| !word.is_empty())
        }
        None if head.starts_with(b"\x7fELF\x02") => loader_in(head),
        None => None,
    }
}

/// The offsets are those of `Elf64_Ehdr` and `Elf64_Phdr` in elf(5).
fn loader_in(head: &[u8]) -> Option<&[u8]> {
    const HEADER_BYTES: usize = 56;
    let long = |bytes: &[u8], at| Some(usize::from_ne_bytes(*bytes.get(at..)?.first_chunk()?));
    let count = u16::from_ne_bytes(*head.get(56..)?.first_chunk()?);
    let mut headers = head.get(long(head, 32)?..)?.chunks_exact(HEADER_BYTES).take(count.into());
    let header = headers.find(|header| header.starts_with(&libc::PT_INTERP.to_ne_bytes()))?;
    let name = head.get(long(header, 8)?..)?;
    name.get(..name.iter().position(|&byte| byte == 0)?)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn head_of_this_program() -> Vec<u8> {
        let mut head = vec![0; HEAD_BYTES];
        File::open("/proc/self/exe").unwrap().read_exact_at(&mut head, 0).unwrap();
        head
    }

    #[test]
    fn the_interpreter_is_the_first_word_of_the_line() {
        assert_eq!(interpreter_in(b"#! /bin/sh -e\nexit"), Some(&b"/bin/sh"[..]));
        assert_eq!(interpreter_in(b"#!\n/bin/sh"), None);
        assert_eq!(interpreter_in(b"exit"), None);
    }

    #[test]
    fn a_dynamic_program_names_its_loader() {
        let head = head_of_this_program();
        let loader = Path::new(OsStr::from_bytes(interpreter_in(&head).unwrap()));
        assert!(loader.is_absolute() && loader.is_file(), "{loader:?}");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_damaged_program_gives_a_name_or_none(
            damage in prop::collection::vec((5..400usize, any::<u8>()), 0..40),
            length in 0..HEAD_BYTES,
        ) {
            let mut head = head_of_this_program();
            for (at, byte) in damage {
                head[at] = byte;
            }
            prop_assert!(interpreter_in(&head[..length]).is_none_or(|name| !name.contains(&0)));
        }
    }
}
