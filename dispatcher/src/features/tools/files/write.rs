//! `write_file` and `edit_file`: a reader sees the old content or the whole new one.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::json;
use subagent_runner::sandbox::Right;

use super::failures::Failures;
use super::worker::open;
use crate::core::json::Json;
use crate::core::text::MOST_INPUT_BYTES;
use crate::features::tools::Answer;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WriteParams {
    path: PathBuf,
    content: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EditParams {
    path: PathBuf,
    old: String,
    new: String,
}

pub fn write_file(params: &WriteParams, max_file: u64, failures: &mut Failures<'_>) -> Answer {
    replace(&params.path, params.content.as_bytes(), max_file)
        .map_err(|error| failures.explain(&error, &params.path, Right::Write))
}

pub fn edit_file(params: &EditParams, max_file: u64, failures: &mut Failures<'_>) -> Answer {
    let edited = edited(params).and_then(|content| replace(&params.path, &content, max_file));
    edited.map_err(|error| failures.explain(&error, &params.path, Right::Write))
}

fn edited(EditParams { path, old, new }: &EditParams) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    if open(path, true)?.take(MOST_INPUT_BYTES + 1).read_to_end(&mut content)? as u64
        > MOST_INPUT_BYTES
    {
        return Err(io::Error::new(
            ErrorKind::FileTooLarge,
            format!("over {} MiB", MOST_INPUT_BYTES >> 20),
        ));
    }
    let why = match (
        memchr::memmem::find(&content, old.as_bytes()),
        memchr::memmem::rfind(&content, old.as_bytes()),
    ) {
        (Some(first), Some(last)) if first == last => {
            content.splice(first..first + old.len(), new.bytes());
            return Ok(content);
        }
        (None, _) => "`old` is not in the file; it must match exactly, whitespace included",
        _ => "`old` is in the file more than once; include more of the text around it",
    };
    Err(io::Error::new(ErrorKind::InvalidInput, why))
}

fn replace(path: &Path, content: &[u8], max_file: u64) -> io::Result<Json> {
    if content.len() as u64 > max_file {
        return Err(io::Error::new(ErrorKind::FileTooLarge, "the content is larger than max_file"));
    }
    // A rename asks nothing of the file itself, so this is what respects its mode and its type.
    let (old, path) = match open(path, true) {
        Ok(old) => (Some(old), path.canonicalize()?),
        Err(error) if error.kind() == ErrorKind::NotFound && !path.is_symlink() => {
            (None, std::path::absolute(path)?)
        }
        Err(error) => return Err(error),
    };
    let directory = path.parent().unwrap_or(&path);
    fs::create_dir_all(directory)?;
    let draft =
        tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(directory);
    match (draft, old) {
        (Ok(mut draft), old) => {
            if let Some(old) = old {
                draft.as_file().set_permissions(Permissions::from_mode(
                    old.metadata()?.permissions().mode() & 0o777,
                ))?;
            }
            draft.write_all(content)?;
            draft.as_file().sync_data()?;
            draft.persist(&path)?;
        }
        // The grant is for this file alone, and leaves no room for a second beside it.
        (Err(error), Some(mut old)) if error.kind() == ErrorKind::PermissionDenied => {
            old.write_all(content)?;
            old.set_len(content.len() as u64)?;
        }
        (Err(error), _) => return Err(error),
    }
    Ok(Json::of(&json!({ "bytes": content.len() })))
}
