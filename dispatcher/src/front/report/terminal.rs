//! Keeping control codes in results away from a terminal.
//!
//! JSON escapes the C0 codes, such as ESC. It does not escape the C1 codes, U+0080 to U+009F, which
//! a terminal obeys too.

use std::io::{self, IsTerminal, Write};

pub fn stdout() -> Box<dyn Write> {
    if io::stdout().is_terminal() { Box::new(Escaping) } else { Box::new(io::stdout()) }
}

/// Stdout with the C1 codes escaped. They only occur inside JSON strings, where the escape means
/// the same as the code.
struct Escaping;

impl Write for Escaping {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        io::stdout().write_all(&escape_c1_codes(bytes))?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush()
    }
}

fn escape_c1_codes(mut bytes: &[u8]) -> Vec<u8> {
    let mut escaped = Vec::with_capacity(bytes.len());
    loop {
        match bytes {
            // In UTF-8, a C1 code is 0xc2 and then the code itself.
            [0xc2, code @ 0x80..=0x9f, rest @ ..] => {
                escaped.extend_from_slice(format!("\\u{code:04x}").as_bytes());
                bytes = rest;
            }
            [byte, rest @ ..] => {
                escaped.push(*byte);
                bytes = rest;
            }
            [] => return escaped,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_c1_codes_are_escaped() {
        for (text, escaped) in [
            ("a\u{9b}2J", r"a\u009b2J"),
            ("\u{80}\u{9f}", r"\u0080\u009f"),
            ("\u{a0}é\u{201b}\n", "\u{a0}é\u{201b}\n"),
        ] {
            assert_eq!(escape_c1_codes(text.as_bytes()), escaped.as_bytes());
        }
    }
}
