//! Removing terminal escape sequences (ECMA-48) from a stream.
//!
//! The crates that do this are not used, for two reasons. They also drop other control bytes, which
//! would make broken JSON look valid. And they let an unfinished sequence swallow the lines after
//! it.

const ESCAPE: u8 = 0x1b;
const BELL: u8 = 0x07;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Text,
    Escape,
    /// After `ESC [`, up to a final byte.
    Control,
    /// After `ESC ]`, up to a bell or `ESC \`.
    Command,
}

/// Removes escape sequences, also one that is split between two chunks.
#[derive(Clone, Default)]
pub struct Colourless {
    state: State,
    kept: Vec<u8>,
}

impl Colourless {
    pub fn strip<'a>(&'a mut self, chunk: &'a [u8]) -> &'a [u8] {
        if self.state == State::Text && memchr::memchr(ESCAPE, chunk).is_none() {
            return chunk;
        }
        self.kept.clear();
        let mut rest = chunk;
        loop {
            if self.state == State::Text {
                let length = memchr::memchr(ESCAPE, rest).unwrap_or(rest.len());
                self.kept.extend_from_slice(&rest[..length]);
                rest = &rest[length..];
            }
            let Some(&byte) = rest.split_off_first() else { return &self.kept };
            self.state = match (self.state, byte) {
                (_, ESCAPE) => State::Escape,
                (State::Escape, b'[') => State::Control,
                (State::Escape, b']') => State::Command,
                (State::Escape, 0x20..=0x2f) | (State::Control, 0x20..=0x3f) => self.state,
                // No sequence in use ends in a brace, so it is more likely the start of a result.
                (State::Escape | State::Control, 0x30..=0x7e) if byte != b'{' => State::Text,
                (State::Command, BELL) => State::Text,
                (State::Command, _) if byte != b'\n' && byte != b'\r' => State::Command,
                _ => {
                    self.kept.push(byte);
                    State::Text
                }
            };
        }
    }
}

/// Output as text that is safe to print: its only control codes are newlines and tabs.
pub fn plain_text(output: &[u8]) -> String {
    let mut colourless = Colourless::default();
    let text =
        String::from_utf8_lossy(colourless.strip(output)).replace("\r\n", "\n").replace('\r', "\n");
    text.replace(|c: char| c.is_control() && c != '\n' && c != '\t', "")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_text_keeps_only_newlines_and_tabs() {
        for (output, text) in [
            (&b"\x1b[1;31mred\x1b[0m"[..], "red"),
            (b"\x1b]0;title\x07a", "a"),
            (b"\x1b]unfinished\nnext", "\nnext"),
            (b"\x1b[{}", "{}"),
            (b"a\r\nb\rc\td", "a\nb\nc\td"),
            (b"a\x00\x08\x7f\xc2\x9b\xff", "a\u{fffd}"),
        ] {
            assert_eq!(plain_text(output), text);
        }
    }
}
