//! Checking one JSON document (RFC 8259) as it arrives, and dropping its whitespace.
//!
//! serde_json cannot be fed in pieces, and the result rule needs to know at the end of each line
//! whether the document is complete, still open, or broken.

/// Bounds the memory that an endless run of `[` can take.
const MAX_DEPTH: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Open,
    /// The document ended after this many of the bytes.
    Complete(usize),
    /// The byte at this offset cannot be part of it.
    Broken(usize),
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Value,
    ValueOrClose,
    Key,
    KeyOrClose,
    Colon,
    CommaOrClose,
    Text,
    Escape,
    Hex(u8),
    Literal(&'static [u8]),
    Number(Number),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Number {
    Minus,
    Zero,
    Whole,
    Point,
    Fraction,
    E,
    ExponentSign,
    Exponent,
}

impl Number {
    fn next(self, byte: u8) -> Option<Self> {
        use Number::*;
        match (self, byte) {
            (Minus, b'0') => Some(Zero),
            (Minus | Whole, b'0'..=b'9') => Some(Whole),
            (Zero | Whole, b'.') => Some(Point),
            (Point | Fraction, b'0'..=b'9') => Some(Fraction),
            (Zero | Whole | Fraction, b'e' | b'E') => Some(E),
            (E, b'+' | b'-') => Some(ExponentSign),
            (E | ExponentSign | Exponent, b'0'..=b'9') => Some(Exponent),
            _ => None,
        }
    }

    fn may_end(self) -> bool {
        matches!(self, Self::Zero | Self::Whole | Self::Fraction | Self::Exponent)
    }
}

#[derive(Clone, Default)]
pub struct Document {
    state: State,
    in_key: bool,
    /// The bracket that each open container needs.
    closers: Vec<u8>,
}

impl Document {
    /// `text` without its whitespace, if it is one JSON document.
    pub fn compact(text: &str) -> Option<Vec<u8>> {
        let mut document = Self::default();
        let mut compact = Vec::with_capacity(text.len());
        let text = [text.as_bytes(), b"\n"].concat();
        match document.push(&text, &mut compact) {
            Progress::Complete(end) if text[end..].iter().all(is_space) => Some(compact),
            _ => None,
        }
    }

    pub fn reset(&mut self) {
        self.state = State::Value;
        self.closers.clear();
    }

    /// Takes more bytes, and adds those that matter to `out`.
    pub fn push(&mut self, bytes: &[u8], out: &mut Vec<u8>) -> Progress {
        let mut at = 0;
        let mut copied = 0;
        let progress = loop {
            if self.state == State::Text {
                at += plain_run(&bytes[at..]);
            }
            let Some(&byte) = bytes.get(at) else { break Progress::Open };
            match self.state {
                State::Number(number) if number.may_end() && number.next(byte).is_none() => {
                    self.state = State::CommaOrClose;
                }
                _ if is_space(&byte) && self.is_between_tokens() => {
                    out.extend_from_slice(&bytes[copied..at]);
                    at += 1;
                    copied = at;
                }
                _ => match self.step(byte) {
                    Some(state) => (self.state, at) = (state, at + 1),
                    None => return Progress::Broken(at),
                },
            }
            if self.state == State::CommaOrClose && self.closers.is_empty() {
                break Progress::Complete(at);
            }
        };
        out.extend_from_slice(&bytes[copied..at]);
        progress
    }

    fn is_between_tokens(&self) -> bool {
        use State::*;
        matches!(self.state, Value | ValueOrClose | Key | KeyOrClose | Colon | CommaOrClose)
    }

    fn step(&mut self, byte: u8) -> Option<State> {
        use State::*;
        Some(match (self.state, byte) {
            (Value | ValueOrClose | Key | KeyOrClose, b'"') => {
                self.in_key = matches!(self.state, Key | KeyOrClose);
                Text
            }
            (Text, b'"') if self.in_key => Colon,
            (Text, b'"') => CommaOrClose,
            (Text, b'\\') => Escape,
            (Escape, b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't') => Text,
            (Escape, b'u') => Hex(4),
            (Hex(1), _) if byte.is_ascii_hexdigit() => Text,
            (Hex(left), _) if byte.is_ascii_hexdigit() => Hex(left - 1),
            (Colon, b':') => Value,
            (CommaOrClose, b',') if self.closers.last() == Some(&b'}') => Key,
            (CommaOrClose, b',') => Value,
            (CommaOrClose | ValueOrClose | KeyOrClose, b'}' | b']') => {
                self.closers.pop_if(|closer| *closer == byte).map(|_| CommaOrClose)?
            }
            (Value | ValueOrClose, _) => self.start_value(byte)?,
            (Literal([last]), _) if byte == *last => CommaOrClose,
            (Literal([next, rest @ ..]), _) if byte == *next => Literal(rest),
            (Number(number), _) => Number(number.next(byte)?),
            _ => return None,
        })
    }

    fn start_value(&mut self, byte: u8) -> Option<State> {
        Some(match byte {
            b'{' | b'[' if self.closers.len() == MAX_DEPTH => return None,
            b'{' => {
                self.closers.push(b'}');
                State::KeyOrClose
            }
            b'[' => {
                self.closers.push(b']');
                State::ValueOrClose
            }
            b't' => State::Literal(b"rue"),
            b'f' => State::Literal(b"alse"),
            b'n' => State::Literal(b"ull"),
            b'-' => State::Number(Number::Minus),
            _ => State::Number(Number::Minus.next(byte)?),
        })
    }
}

fn is_space(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\n' | b'\r')
}

/// How many bytes at the start stand for themselves inside a string.
fn plain_run(bytes: &[u8]) -> usize {
    let is_special = |byte: &u8| matches!(byte, b'"' | b'\\' | ..0x20);
    // Without an early exit, the test of a block compiles to vector instructions.
    let is_plain =
        |block: &&[u8; 16]| !block.iter().fold(false, |any, byte| any | is_special(byte));
    let whole = bytes.as_chunks().0.iter().take_while(is_plain).count() * 16;
    whole + bytes[whole..].iter().take_while(|byte| !is_special(byte)).count()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde::de::IgnoredAny;

    use super::*;

    const TOKENS: &[&str] = &[
        "{", "}", "[", "]", "[", "]", ",", ",", ":", " ", "\n", "\"a b\"", "\"k\":", "\"", "\\",
        "\\u00e9", "0", "1", "-", ".5", "e3", "true", "nul", "l", "é",
    ];

    proptest! {
        #![proptest_config(ProptestConfig { cases: 50_000, ..crate::core::seeded() })]

        #[test]
        fn it_accepts_what_serde_json_accepts(
            tokens in prop::collection::vec(prop::sample::select(TOKENS), 0..7),
            around in prop::sample::select(&[("", ""), ("[", "]"), ("{\"k\":", "}"), ("\"", "\"")][..]),
        ) {
            let text = format!("{}{}{}", around.0, tokens.concat(), around.1);
            let compact = Document::compact(&text);
            prop_assert_eq!(compact.is_some(), serde_json::from_str::<IgnoredAny>(&text).is_ok());
            if let Some(compact) = compact {
                let value = |text| serde_json::from_slice::<serde_json::Value>(text).ok();
                prop_assert_eq!(value(&compact), value(text.as_bytes()));
                prop_assert!(!compact.contains(&b'\n'));
            }
        }
    }
}
