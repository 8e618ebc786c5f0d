//! The result rule: the last JSON line of stdout, and never an earlier one in its place.

use super::colour::Colourless;
use super::document::{Document, Progress};
use super::lines::Lines;
use super::shape::{self, Flaw};
use super::spool::{Overflow, Spool};
use crate::core::json::Json;
use crate::core::text::BOM;

/// How much of a long line's previous piece is searched again with the next.
const OVERLAP: usize = 64;

/// What stdout came to.
#[derive(Debug)]
pub struct Stdout {
    pub finding: Finding,
    /// The last complete object or array.
    pub partial: Option<Json>,
}

#[derive(Debug)]
pub enum Finding {
    Nothing,
    Result { json: Json, ignored_lines: u64 },
    TooLarge(Overflow),
    Flawed(Flaw),
}

impl Stdout {
    /// Accounts for `later`, which leftover processes printed without ever closing the pipe.
    pub fn followed_by(mut self, later: &Self) -> Self {
        if !matches!(later.finding, Finding::Nothing) {
            self.finding = Finding::Flawed(Flaw::AfterExit);
        }
        self
    }
}

#[derive(Clone)]
pub struct ResultScanner {
    colourless: Colourless,
    lines: Lines,
    rule: Rule,
}

impl ResultScanner {
    pub fn new(max_result: u64) -> Self {
        let rule = Rule { max_result, ..Rule::default() };
        Self { colourless: Colourless::default(), lines: Lines::default(), rule }
    }

    pub fn feed(&mut self, chunk: &[u8]) {
        let mut chunk = self.colourless.strip(chunk);
        if let Some(start) = restart_point(chunk, self.rule.max_result) {
            (self.lines, self.rule) = (Lines::default(), Self::new(self.rule.max_result).rule);
            chunk = &chunk[start..];
        }
        self.lines.split(chunk, |piece, ends_line| self.rule.take(piece, ends_line));
    }

    pub fn finish(mut self) -> Stdout {
        self.lines.finish(|piece, ends_line| self.rule.take(piece, ends_line));
        self.rule.conclude()
    }
}

/// Two objects on lines of their own cannot both belong to one document, so nothing before the
/// second can matter. Finding such a pair at the end of a chunk saves reading a flood of JSON Lines.
fn restart_point(chunk: &[u8], max_result: u64) -> Option<usize> {
    let mut newlines = memchr::memrchr_iter(b'\n', chunk);
    let (end, middle, start) = (newlines.next()?, newlines.next()?, newlines.next()?);
    let is_object = |line: &[u8]| {
        let line = line.trim_ascii_end();
        line.starts_with(b"{")
            && line.len() as u64 <= max_result.min(super::lines::PIECE_BYTES as u64)
            && !line.contains(&b'\r')
            && str::from_utf8(line).is_ok_and(|line| Document::compact(line).is_some())
    };
    (is_object(&chunk[middle + 1..end]) && is_object(&chunk[start + 1..middle]))
        .then_some(middle + 1)
}

/// A value, or something that was meant as one.
#[derive(Clone, Debug)]
enum Seen {
    Valid,
    TooLarge(Overflow),
    Flawed(Flaw),
}

/// What the line under way has turned out to be.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Line {
    #[default]
    Blank,
    InDocument,
    AfterDocument,
    Text,
    /// Nothing more on this line can change anything.
    Settled,
}

#[derive(Clone, Default)]
struct Rule {
    max_result: u64,
    line: Line,
    /// The end of the previous piece of a line of text.
    overlap: Vec<u8>,

    document: Document,
    /// The document being read, or the bare value on the last line.
    text: Spool,
    is_container: bool,
    /// The indentation of the line on which a document that is still open began.
    open_at: Option<usize>,
    /// After a document broke, lines that are indented further than this are the rest of it.
    debris_beyond: Option<usize>,

    last_container: Option<Seen>,
    /// The last valid object or array.
    container_text: Vec<u8>,
    /// Set only while the last line that is not blank is a bare value.
    last_scalar: Option<Seen>,
    ignored_lines: u64,
}

impl Rule {
    fn take(&mut self, piece: &[u8], ends_line: bool) {
        match self.line {
            Line::Blank => self.begin_line(piece, ends_line),
            Line::InDocument => {
                if let Err(flaw) = self.advance(piece, ends_line) {
                    self.give_up_document(flaw, piece, ends_line);
                }
            }
            Line::AfterDocument => {
                if let Err(flaw) = nothing_more(piece) {
                    self.give_up_document(flaw, piece, ends_line);
                }
            }
            Line::Text => self.search_text(piece, ends_line),
            Line::Settled => {}
        }
        if ends_line {
            match std::mem::take(&mut self.line) {
                Line::AfterDocument => self.accept(),
                Line::Text => self.ignored_lines += 1,
                Line::Blank | Line::InDocument | Line::Settled => {}
            }
        }
    }

    fn begin_line(&mut self, piece: &[u8], ends_line: bool) {
        let piece = piece.strip_prefix(BOM.as_bytes()).unwrap_or(piece);
        let line = piece.trim_ascii_start();
        let Some(&first) = line.first() else { return };
        let indent = piece.len() - line.len();
        self.last_scalar = None;

        if let Some(open_at) = self.open_at {
            let Err(flaw) = self.advance(line, ends_line) else { return };
            // The document is broken, and this line may be the start of something else.
            let interrupted =
                flaw == Flaw::Syntax && indent <= open_at && !shape::is_fragment(line);
            self.flawed(if interrupted { Flaw::CutShort } else { flaw }, Some(open_at));
        }
        if self.debris_beyond.is_some_and(|beyond| indent > beyond) {
            self.line = Line::Settled;
            return;
        }
        if may_be_json(first, line) {
            self.document.reset();
            self.text.clear();
            self.is_container = matches!(first, b'{' | b'[');
            self.open_at = Some(indent);
            let Err(flaw) = self.advance(line, ends_line) else { return };
            self.open_at = None;
            if self.is_container
                && (flaw == Flaw::CutShort || shape::opens_like_json(line.trim_ascii_end()))
            {
                let continues = !ends_line || shape::leaves_brackets_open(line);
                return self.flawed(flaw, continues.then_some(indent));
            }
            if first == b'"' && flaw == Flaw::CutShort {
                self.last_scalar = Some(Seen::Flawed(flaw));
            }
        }
        self.begin_text(line, indent, ends_line);
    }

    fn begin_text(&mut self, line: &[u8], indent: usize, ends_line: bool) {
        let trimmed = line.trim_ascii_end();
        if shape::is_fragment(trimmed) {
            // What broke the document in the first place is the better explanation.
            let flaw = match self.last_container {
                Some(Seen::Flawed(earlier)) => earlier,
                _ => Flaw::Syntax,
            };
            return self.flawed(flaw, line.starts_with(b"\"").then(|| indent.saturating_sub(1)));
        }
        if shape::is_repr(trimmed) {
            return self.flawed(Flaw::Repr, self.debris_beyond);
        }
        self.last_scalar =
            self.last_scalar.take().or(shape::foreign_scalar(trimmed).map(Seen::Flawed));
        self.overlap.clear();
        self.search_text(line, ends_line);
        if self.line == Line::Settled && shape::leaves_brackets_open(line) {
            self.debris_beyond = Some(indent);
        }
    }

    fn search_text(&mut self, piece: &[u8], ends_line: bool) {
        self.line = Line::Text;
        let mut found = shape::holds_json(piece, ends_line);
        if !self.overlap.is_empty() {
            self.overlap.extend(piece.iter().take(OVERLAP));
            found |= shape::holds_json(&self.overlap, ends_line && piece.len() <= OVERLAP);
            self.overlap.clear();
        }
        if found {
            self.flawed(Flaw::TextBefore, self.debris_beyond);
        } else if !ends_line {
            self.overlap.extend(&piece[piece.len().saturating_sub(OVERLAP)..]);
        }
    }

    /// Adds a piece to the document that is open.
    fn advance(&mut self, piece: &[u8], ends_line: bool) -> Result<(), Flaw> {
        let mut progress = self.document.push(piece, &mut self.text.bytes);
        if progress == Progress::Open && ends_line {
            progress = match self.document.push(b"\n", &mut self.text.bytes) {
                Progress::Open => Progress::Open,
                Progress::Complete(_) => Progress::Complete(piece.len()),
                Progress::Broken(_) => Progress::Broken(piece.len()),
            };
        }
        self.text.settle(self.max_result);
        self.line = match progress {
            Progress::Open => Line::InDocument,
            Progress::Complete(end) => nothing_more(&piece[end..]).map(|()| Line::AfterDocument)?,
            Progress::Broken(at) if self.is_container => return Err(shape::diagnose(piece, at)),
            Progress::Broken(at) if at == piece.len() => return Err(Flaw::CutShort),
            Progress::Broken(_) => return Err(Flaw::Syntax),
        };
        Ok(())
    }

    /// For a document that breaks after the first piece of a long line.
    fn give_up_document(&mut self, flaw: Flaw, piece: &[u8], ends_line: bool) {
        if self.is_container {
            return self.flawed(flaw, self.open_at);
        }
        self.open_at = None;
        self.last_scalar = (flaw == Flaw::CutShort).then_some(Seen::Flawed(flaw));
        self.overlap.clear();
        self.search_text(piece, ends_line);
    }

    fn accept(&mut self) {
        self.open_at = None;
        let seen = if let Some(overflow) = self.text.overflow() {
            Seen::TooLarge(overflow.clone())
        } else if str::from_utf8(&self.text.bytes).is_err() {
            Seen::Flawed(Flaw::NotUtf8)
        } else {
            Seen::Valid
        };
        if !self.is_container {
            self.last_scalar = Some(seen);
            self.ignored_lines += 1;
            return;
        }
        if let Seen::Valid = seen {
            std::mem::swap(&mut self.container_text, &mut self.text.bytes);
        }
        (self.last_container, self.debris_beyond, self.ignored_lines) = (Some(seen), None, 0);
    }

    fn flawed(&mut self, flaw: Flaw, debris_beyond: Option<usize>) {
        self.last_container = Some(Seen::Flawed(flaw));
        (self.line, self.open_at, self.debris_beyond) = (Line::Settled, None, debris_beyond);
    }

    fn conclude(mut self) -> Stdout {
        if self.open_at.is_some() {
            self.flawed(Flaw::CutShort, None);
        }
        let partial = Json::from_compact(self.container_text);
        let (seen, json, ignored_lines) = match (self.last_container, self.last_scalar) {
            (None, None) => return Stdout { finding: Finding::Nothing, partial },
            (None, Some(scalar)) => (scalar, Json::from_compact(self.text.bytes), 0),
            (Some(flawed @ Seen::Flawed(_)), _) | (_, Some(flawed @ Seen::Flawed(_))) => {
                (flawed, None, 0)
            }
            (Some(_), Some(_)) => (Seen::Flawed(Flaw::AmbiguousScalar), None, 0),
            (Some(container), None) => (container, partial.clone(), self.ignored_lines),
        };
        let finding = match (seen, json) {
            (Seen::Valid, Some(json)) => Finding::Result { json, ignored_lines },
            (Seen::Valid, None) => Finding::Flawed(Flaw::Syntax),
            (Seen::TooLarge(overflow), _) => Finding::TooLarge(overflow),
            (Seen::Flawed(flaw), _) => Finding::Flawed(flaw),
        };
        Stdout { finding, partial }
    }
}

/// Spares the parser most lines of a log, such as those that begin with a date.
fn may_be_json(first: u8, line: &[u8]) -> bool {
    match (first, line.get(4)) {
        (b'{' | b'[' | b'"', _) => true,
        (b'0'..=b'9', Some(b'-' | b'/')) => matches!(line[3], b'e' | b'E'),
        _ => matches!(first, b'-' | b'0'..=b'9' | b't' | b'f' | b'n'),
    }
}

/// Checks what follows a document on its line.
fn nothing_more(rest: &[u8]) -> Result<(), Flaw> {
    match rest.trim_ascii_start().first() {
        None => Ok(()),
        Some(b'{' | b'[') => Err(Flaw::SecondDocument),
        Some(_) => Err(Flaw::TextAfter),
    }
}

#[cfg(test)]
mod tests;
