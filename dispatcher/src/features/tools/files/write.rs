//! `write_file` and `edit_file`: a reader sees the old content or the whole new one.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::json;
use subagent_runner::sandbox::Right;

use super::notes::Notes;
use super::read::open;
use crate::core::evidence::List;
use crate::core::json::Json;
use crate::core::text::MAX_INPUT_BYTES;
use crate::core::tools::Answer;
use crate::core::tools::params::{EditFile, WriteFile};

pub fn write_file(params: &WriteFile, max_file: u64, notes: &mut Notes<'_>) -> Answer {
    report(replace(&params.path, params.content.as_bytes(), max_file), &params.path, notes)
}

pub fn edit_file(params: &EditFile, max_file: u64, notes: &mut Notes<'_>) -> Answer {
    let written = edited(params).and_then(|content| replace(&params.path, &content, max_file));
    report(written, &params.path, notes)
}

fn report(written: io::Result<Json>, path: &Path, notes: &mut Notes<'_>) -> Answer {
    let result = written.map_err(|error| notes.explain(&error, path, Right::Write))?;
    notes.add_used_file(List::FilesChanged, path);
    Ok(result)
}

/// The file's content, with its one occurrence of `old` replaced.
fn edited(EditFile { path, old, new }: &EditFile) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    open(path, true)?.take(MAX_INPUT_BYTES + 1).read_to_end(&mut content)?;
    if content.len() as u64 > MAX_INPUT_BYTES {
        let why = format!("over {} MiB", MAX_INPUT_BYTES >> 20);
        return Err(io::Error::new(ErrorKind::FileTooLarge, why));
    }
    let invalid = |why| Err(io::Error::new(ErrorKind::InvalidInput, why));
    let Some(first) = memchr::memmem::find(&content, old.as_bytes()) else {
        return invalid("`old` is not in the file; it must match exactly, whitespace included");
    };
    if memchr::memmem::rfind(&content, old.as_bytes()) != Some(first) {
        return invalid("`old` is in the file more than once; include more of the text around it");
    }
    content.splice(first..first + old.len(), new.bytes());
    Ok(content)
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
