//! Text that people and scripts wrote: reading it in, and showing it safely.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail};

/// The most bytes in a manifest, an input file or one streamed task.
pub const MOST_INPUT_BYTES: u64 = 64 << 20;

pub(crate) const BOM: &str = "\u{feff}";

/// Reads a UTF-8 file of bounded size, without its byte order mark.
pub fn read(path: &Path) -> Result<String> {
    let mut text = String::new();
    File::open(path)
        .and_then(|file| file.take(MOST_INPUT_BYTES + 1).read_to_string(&mut text))
        .with_context(|| format!("cannot read {}", path.display()))?;
    if text.len() as u64 > MOST_INPUT_BYTES {
        bail!("{} is larger than {} MiB", path.display(), MOST_INPUT_BYTES >> 20);
    }
    text.drain(..text.len() - text.trim_start_matches(BOM).len());
    Ok(text)
}

/// `text` as one line of at most `most` characters that can do nothing to a terminal.
pub fn one_line(text: &str, most: usize) -> String {
    let reorders = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}');
    let shown = text.trim().chars().filter_map(|c| match c {
        '\t' | '\n' | '\u{2028}' | '\u{2029}' => Some(' '),
        _ => Some(c).filter(|&c| !c.is_control() && !reorders(c)),
    });
    let mut line: String = shown.take(most.saturating_add(1)).collect();
    if line.chars().count() > most {
        line = line.chars().take(most.saturating_sub(1)).chain(['…']).take(most).collect();
    }
    line
}

/// The candidate that `word` is most likely a misspelling of.
pub(crate) fn nearest<'a>(
    word: &str,
    candidates: impl Iterator<Item = &'a str>,
) -> Option<&'a str> {
    let word = word.to_lowercase().replace('-', "_");
    let likeness = |candidate: &str| strsim::jaro_winkler(&word, candidate);
    candidates.max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_line_is_short_and_inert(text in any::<Vec<char>>(), most in 0..40usize) {
            let line = one_line(&String::from_iter(text), most);
            prop_assert!(line.chars().count() <= most && !line.chars().any(char::is_control));
        }
    }
}
