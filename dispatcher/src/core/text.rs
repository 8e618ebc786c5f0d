//! Text that people and scripts wrote: reading it in, and showing it safely.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, bail};
use nix::fcntl::OFlag;

/// The most bytes in a manifest, an input file or one streamed task.
pub const MAX_INPUT_BYTES: u64 = 64 << 20;

pub(crate) const BOM: &str = "\u{feff}";

/// Reads a UTF-8 file of bounded size, without its byte order mark.
pub fn read(path: &Path) -> Result<String> {
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    read_all(file, path.display())
}

/// Opening a FIFO would otherwise wait for a writer.
pub(crate) fn open_without_waiting(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(path)
}

/// Reads a file that a task may have put there, so never a FIFO or a device.
pub(crate) fn read_regular(path: &Path) -> Option<String> {
    let file = open_without_waiting(path).ok()?;
    file.metadata().ok().filter(|metadata| metadata.is_file()).and_then(|_| read_all(file, "").ok())
}

/// The numbered lines that are not blank, trimmed. One that is too long or not UTF-8 is an error,
/// and the rest follow it.
pub(crate) fn lines(reader: impl BufRead) -> impl Iterator<Item = (usize, io::Result<String>)> {
    let trimmed = |line: String| line.trim_start_matches(BOM).trim().to_owned();
    let lines = raw_lines(reader).map(move |line| line.map(trimmed));
    (1..).zip(lines).filter(|(_, line)| !line.as_ref().is_ok_and(String::is_empty))
}

/// Every line, with its ending.
pub(crate) fn raw_lines(mut reader: impl BufRead) -> impl Iterator<Item = io::Result<String>> {
    let mut has_failed = false;
    std::iter::from_fn(move || {
        if has_failed {
            return None;
        }
        let line = read_line(&mut reader).transpose()?;
        has_failed = line.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::InvalidData);
        Some(line)
    })
}

/// Compiles a pattern that is written in this crate.
pub(crate) fn pattern(source: &str) -> regex::bytes::Regex {
    regex::bytes::Regex::new(source).expect("the tests use every pattern")
}

/// As [`read`], from any source.
pub fn read_all(source: impl Read, name: impl Display) -> Result<String> {
    let mut text = String::new();
    source
        .take(MAX_INPUT_BYTES + 1)
        .read_to_string(&mut text)
        .with_context(|| format!("cannot read {name}"))?;
    if text.len() as u64 > MAX_INPUT_BYTES {
        bail!("{name} is larger than {} MiB", MAX_INPUT_BYTES >> 20);
    }
    let bom_bytes = text.len() - text.trim_start_matches(BOM).len();
    text.drain(..bom_bytes);
    Ok(text)
}

fn read_line(reader: &mut impl BufRead) -> io::Result<Option<String>> {
    let mut line = Vec::new();
    if reader.take(MAX_INPUT_BYTES + 1).read_until(b'\n', &mut line)? == 0 {
        return Ok(None);
    }
    let invalid = |message: String| io::Error::new(io::ErrorKind::InvalidData, message);
    if line.len() as u64 > MAX_INPUT_BYTES && !line.ends_with(b"\n") {
        reader.skip_until(b'\n')?;
        return Err(invalid(format!("the line is longer than {} MiB", MAX_INPUT_BYTES >> 20)));
    }
    String::from_utf8(line).map(Some).map_err(|error| invalid(error.to_string()))
}

/// `text` as one line of at most `max_chars` characters that can do nothing to a terminal.
pub fn one_line(text: &str, max_chars: usize) -> String {
    let reorders = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}');
    let shown = text.trim().chars().filter_map(|c| match c {
        '\t' | '\n' | '\u{2028}' | '\u{2029}' => Some(' '),
        _ => Some(c).filter(|&c| !c.is_control() && !reorders(c)),
    });
    let mut line: String = shown.take(max_chars.saturating_add(1)).collect();
    if line.chars().count() > max_chars {
        line =
            line.chars().take(max_chars.saturating_sub(1)).chain(['…']).take(max_chars).collect();
    }
    line
}

/// Whether a name is safe to put in a hint, which may be pasted into a shell.
pub(crate) fn is_plain_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
}

/// `text` with a final newline, unless it is empty.
pub fn ended(text: &str) -> String {
    [text, if text.is_empty() || text.ends_with('\n') { "" } else { "\n" }].concat()
}

/// Replaces `${NAME}`, `${env:NAME}` and `${NAME:-default}`.
pub(crate) fn expand(text: &str) -> Result<String> {
    let Some((before, rest)) = text.split_once("${") else { return Ok(text.to_owned()) };
    let Some((inside, after)) = rest.split_once('}') else { return Ok(text.to_owned()) };
    let inside = inside.strip_prefix("env:").unwrap_or(inside);
    let (name, default) =
        inside.split_once(":-").map_or((inside, None), |(name, to)| (name, Some(to)));
    let given = std::env::var(name).ok().filter(|value| default.is_none() || !value.is_empty());
    let Some(value) = given.as_deref().or(default) else { bail!("the variable {name} is not set") };
    Ok([before, value, &expand(after)?].concat())
}

/// The start of the character that byte `at` is in, or the end of the text.
pub(crate) fn boundary(text: &str, at: usize) -> usize {
    (0..=at.min(text.len())).rfind(|&at| text.is_char_boundary(at)).unwrap_or(0)
}

/// The head and the tail of a text that is too long for a model.
pub(crate) fn abridge(text: String, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text;
    }
    let head = boundary(&text, max_bytes * 3 / 4);
    let tail = boundary(&text, text.len() - max_bytes / 4);
    format!(
        "{}\n[{} bytes left out: ask for less, or filter with code]\n{}",
        &text[..head],
        tail - head,
        &text[tail..]
    )
}

/// The candidate that `word` is most likely a misspelling of.
pub(crate) fn nearest<'a>(
    word: &str,
    candidates: impl Iterator<Item = &'a str>,
) -> Option<&'a str> {
    let word = word.to_lowercase().replace('-', "_");
    let word = match &*word {
        "name" => "id",
        "command" | "cmd" | "path" | "file" => "script",
        "network" | "net" => "allow_net",
        _ => &word,
    };
    let is_part = |candidate| word == candidate || word.split('_').any(|part| part == candidate);
    let likeness = |candidate| {
        strsim::jaro_winkler(word, candidate) + f64::from(u8::from(is_part(candidate))) / 2.0
    };
    candidates.max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_long_text_keeps_its_head_and_its_tail() {
        assert_eq!(abridge("short".into(), 8), "short");
        let abridged = abridge(format!("head{}tail", "é".repeat(100)), 16);
        assert!(abridged.starts_with("head") && abridged.ends_with("tail"), "{abridged}");
        assert!(abridged.contains("[192 bytes left out"), "{abridged}");
    }

    proptest! {
        #![proptest_config(crate::core::seeded())]

        #[test]
        fn a_line_is_short_and_inert(text in any::<Vec<char>>(), most in 0..40usize) {
            let line = one_line(&String::from_iter(text), most);
            prop_assert!(line.chars().count() <= most && !line.chars().any(char::is_control));
        }
    }
}
