//! Removing terminal escape sequences (ECMA-48) from a stream.
//!
//! Stripping crates also drop other control bytes, which would mend broken JSON, and they let an
//! unfinished sequence swallow the lines after it.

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
                let text;
                (text, rest) = rest.split_at(memchr::memchr(ESCAPE, rest).unwrap_or(rest.len()));
                self.kept.extend_from_slice(text);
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

/// Output as text that does nothing to a terminal but fill lines.
pub fn plain_text(output: &[u8]) -> String {
    let mut colourless = Colourless::default();
    let text =
        String::from_utf8_lossy(colourless.strip(output)).replace("\r\n", "\n").replace('\r', "\n");
    text.replace(|c: char| c.is_control() && c != '\n' && c != '\t', "")
}
