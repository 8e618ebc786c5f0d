//! `read_file`: text exactly as it is stored.

use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::json;
use subagent_runner::sandbox::Right;

use super::failures::Failures;
use super::worker::open;
use crate::core::json::Json;
use crate::features::tools::{Answer, MOST_MESSAGE_BYTES};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Params {
    path: PathBuf,
    /// The number of the first line, as `search` gives it.
    offset: Option<u64>,
    limit: Option<u64>,
}

pub fn read_file(params: &Params, failures: &mut Failures<'_>) -> Answer {
    let content =
        lines(params).map_err(|error| failures.explain(&error, &params.path, Right::Read))?;
    Ok(Json::of(&json!({ "content": content })))
}

fn lines(params: &Params) -> io::Result<String> {
    let mut file = BufReader::with_capacity(64 << 10, open(&params.path, false)?);
    for _ in 1..params.offset.unwrap_or(1) {
        if file.skip_until(b'\n')? == 0 {
            break;
        }
    }
    let (mut file, mut content) = (file.take(MOST_MESSAGE_BYTES as u64 + 1), Vec::new());
    for _ in 0..params.limit.unwrap_or(u64::MAX) {
        if file.read_until(b'\n', &mut content)? == 0 {
            break;
        }
    }
    if content.len() > MOST_MESSAGE_BYTES {
        let advice =
            format!("over {} MiB; use `offset` and `limit`, or `search`", MOST_MESSAGE_BYTES >> 20);
        return Err(io::Error::new(ErrorKind::FileTooLarge, advice));
    }
    String::from_utf8(content).map_err(|_| io::Error::new(ErrorKind::InvalidData, "not UTF-8 text"))
}
