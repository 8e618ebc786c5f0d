//! JSON escapes the C0 control codes but not the C1 ones, which a terminal obeys too.

use std::io::{self, IsTerminal, Write};

pub fn stdout() -> Box<dyn Write> {
    if io::stdout().is_terminal() { Box::new(Escaping) } else { Box::new(io::stdout()) }
}

/// They can reach it only inside a JSON string, where an escape means the same.
struct Escaping;

impl Write for Escaping {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (mut escaped, mut rest) = (Vec::with_capacity(bytes.len()), bytes);
        loop {
            rest = match rest {
                [0xc2, code @ 0x80..=0x9f, rest @ ..] => {
                    write!(escaped, "\\u{code:04x}").map(|()| rest)?
                }
                [byte, rest @ ..] => escaped.write_all(&[*byte]).map(|()| rest)?,
                [] => return io::stdout().write_all(&escaped).map(|()| bytes.len()),
            };
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush()
    }
}
