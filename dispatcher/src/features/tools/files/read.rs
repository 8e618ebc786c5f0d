//! `read_file`: text exactly as it is stored.

use std::fs::{File, Metadata};
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use nix::fcntl::OFlag;
use serde_json::json;
use subagent_runner::sandbox::Right;

use super::notes::Notes;
use crate::core::evidence::List;
use crate::core::json::Json;
use crate::core::tools::params::ReadFile;
use crate::core::tools::{Answer, MAX_MESSAGE_BYTES};

pub fn read_file(params: &ReadFile, notes: &mut Notes<'_>) -> Answer {
    let content =
        lines(params).map_err(|error| notes.explain(&error, &params.path, Right::Read))?;
    notes.add_used_file(List::FilesRead, &params.path);
    Ok(Json::of(&json!({ "content": content })))
}

fn lines(params: &ReadFile) -> io::Result<String> {
    let mut file = BufReader::with_capacity(64 << 10, open(&params.path, false)?);
    for _ in 1..params.offset.unwrap_or(1) {
        if file.skip_until(b'\n')? == 0 {
            break;
        }
    }
    let mut file = file.take(MAX_MESSAGE_BYTES as u64 + 1);
    let mut content = Vec::new();
    for _ in 0..params.limit.unwrap_or(u64::MAX) {
        if file.read_until(b'\n', &mut content)? == 0 {
            break;
        }
    }
    if content.len() > MAX_MESSAGE_BYTES {
        let advice =
            format!("over {} MiB; use `offset` and `limit`, or `search`", MAX_MESSAGE_BYTES >> 20);
        return Err(io::Error::new(ErrorKind::FileTooLarge, advice));
    }
    String::from_utf8(content).map_err(|_| io::Error::new(ErrorKind::InvalidData, "not UTF-8 text"))
}

/// Opens a regular file. Even a brief opening of a named pipe would disturb its other end.
pub fn open(path: &Path, to_write: bool) -> io::Result<File> {
    let check = |metadata: Metadata| match metadata.is_file() {
        true => Ok(()),
        false => Err(io::Error::new(ErrorKind::InvalidInput, "not a regular file")),
    };
    check(path.metadata()?)?;
    let flags = OFlag::O_NONBLOCK | OFlag::O_NOCTTY;
    let file = File::options().read(true).write(to_write).custom_flags(flags.bits()).open(path)?;
    check(file.metadata()?).map(|()| file)
}
