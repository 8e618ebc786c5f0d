//! The result rule: a script's result is the last JSON on its stdout.
//!
//! Lines of plain text after it are skipped. If the last JSON is broken, there is no result: an
//! earlier line, which may only report progress, never takes its place.

use super::colour::Colourless;
use super::lines::Lines;
use super::shape::{self, Flaw};
use super::spool::{Overflow, Spool};
use crate::core::json::Json;
use crate::core::json::document::{Document, Progress};
use crate::core::text::BOM;

/// A long line arrives in pieces. This much of each piece is searched again with the next one, to
/// find JSON that starts at the boundary.
const OVERLAP_BYTES: usize = 64;

/// What was found in stdout.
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
    /// Takes into account what background processes printed after the script had exited. If that
    /// holds JSON, it is unclear which JSON is the result.
    pub fn followed_by(mut self, later: &Self) -> Self {
        if !matches!(later.finding, Finding::Nothing) {
            self.finding = Finding::Flawed(Flaw::AfterExit);
        }
        self
    }
}

/// Applies the result rule to stdout as it arrives.
#[derive(Clone)]
pub struct ResultScanner {
    colourless: Colourless,
    lines: Lines,
    rule: Rule,
}

impl ResultScanner {
    pub fn new(max_result: u64) -> Self {
        Self {
            colourless: Colourless::default(),
            lines: Lines::default(),
            rule: Rule::new(max_result),
        }
    }

    pub fn feed(&mut self, chunk: &[u8]) {
        let mut chunk = self.colourless.strip(chunk);
        if let Some(start) = restart_point(chunk, self.rule.max_result) {
            self.lines = Lines::default();
            self.rule = Rule::new(self.rule.max_result);
            chunk = &chunk[start..];
        }
        self.lines.split(chunk, |piece, ends_line| self.rule.take(piece, ends_line));
    }

    pub fn finish(mut self) -> Stdout {
        self.lines.finish(|piece, ends_line| self.rule.take(piece, ends_line));
        self.rule.conclude()
    }
}

/// An offset in `chunk` from which scanning can start afresh, skipping all that came before.
///
/// Two objects on consecutive lines cannot belong to one document, so nothing before the second can
/// affect the result. Looking for such a pair at the end of each chunk saves parsing every line of
/// a flood of JSON Lines.
fn restart_point(chunk: &[u8], max_result: u64) -> Option<usize> {
    let mut newlines = memchr::memrchr_iter(b'\n', chunk);
    let end = newlines.next()?;
    let middle = newlines.next()?;
    let start = newlines.next()?;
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

/// What became of a JSON value, or of text that was meant as one.
#[derive(Clone, Debug)]
enum Seen {
    Valid,
    TooLarge(Overflow),
    Flawed(Flaw),
}

/// What is known of the current line so far.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Line {
    #[default]
    Blank,
    /// It is part of a document that is still open.
    InDocument,
    /// A document has ended on it, so only whitespace may follow.
    AfterDocument,
    Text,
    /// Nothing more on this line can change anything.
    Settled,
}

/// The state of the result rule. A container is an object or an array, and a scalar is any other
/// JSON value.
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
    open_indent: Option<usize>,
    /// The indentation of a document that broke. Lines that are indented further are the rest of
    /// that document, and must not be taken for documents of their own.
    broken_indent: Option<usize>,

    last_container: Option<Seen>,
    /// The last valid object or array.
    container_text: Vec<u8>,
    /// Set only while the last line that is not blank is a bare value.
    last_scalar: Option<Seen>,
    ignored_lines: u64,
}

impl Rule {
    fn new(max_result: u64) -> Self {
        Self { max_result, ..Self::default() }
    }

    /// Takes a line, or one piece of a long line.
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

        if let Some(open_indent) = self.open_indent {
            let Err(flaw) = self.advance(line, ends_line) else { return };
            // The document is broken, and this line may be the start of something else.
            let interrupted =
                flaw == Flaw::Syntax && indent <= open_indent && !shape::is_fragment(line);
            self.reject(if interrupted { Flaw::CutShort } else { flaw }, Some(open_indent));
        }
        if self.broken_indent.is_some_and(|broken_indent| indent > broken_indent) {
            self.line = Line::Settled;
            return;
        }
        if may_be_json(first, line) {
            self.document.reset();
            self.text.clear();
            self.is_container = matches!(first, b'{' | b'[');
            self.open_indent = Some(indent);
            let Err(flaw) = self.advance(line, ends_line) else { return };
            self.open_indent = None;
            let trimmed = line.trim_ascii_end();
            // A script that has printed one array is likely to have meant another.
            let follows_array = self.container_text.starts_with(b"[");
            if self.is_container
                && (flaw == Flaw::CutShort
                    || shape::opens_like_json(trimmed)
                    || follows_array && shape::may_be_unquoted_array(trimmed))
            {
                let continues = !ends_line || shape::leaves_brackets_open(line);
                return self.reject(flaw, continues.then_some(indent));
            }
            if first == b'"' && flaw == Flaw::CutShort {
                self.last_scalar = Some(Seen::Flawed(flaw));
            }
        }
        self.begin_text(line, indent, ends_line);
    }

    /// Starts a line that is not a JSON document. It may still be a broken part of one.
    fn begin_text(&mut self, line: &[u8], indent: usize, ends_line: bool) {
        let trimmed = line.trim_ascii_end();
        if shape::is_fragment(trimmed) {
            // If the document broke on an earlier line, that flaw is the better explanation.
            let flaw = match self.last_container {
                Some(Seen::Flawed(earlier)) => earlier,
                _ => Flaw::Syntax,
            };
            // After a member such as `"a": 1,`, the members at the same indentation are skipped
            // too.
            let broken_indent = line.starts_with(b"\"").then(|| indent.saturating_sub(1));
            return self.reject(flaw, broken_indent);
        }
        if shape::is_repr(trimmed) {
            return self.reject(Flaw::Repr, self.broken_indent);
        }
        if self.last_scalar.is_none() {
            self.last_scalar = shape::foreign_scalar(trimmed).map(Seen::Flawed);
        }
        self.overlap.clear();
        self.search_text(line, ends_line);
        if self.line == Line::Settled && shape::leaves_brackets_open(line) {
            self.broken_indent = Some(indent);
        }
    }

    /// Looks for JSON inside a line of text, as in `checking...{"a":1}`.
    fn search_text(&mut self, piece: &[u8], ends_line: bool) {
        self.line = Line::Text;
        let mut found = shape::holds_json(piece, ends_line);
        if !self.overlap.is_empty() {
            self.overlap.extend(piece.iter().take(OVERLAP_BYTES));
            found |= shape::holds_json(&self.overlap, ends_line && piece.len() <= OVERLAP_BYTES);
            self.overlap.clear();
        }
        if found {
            self.reject(Flaw::TextBefore, self.broken_indent);
        } else if !ends_line {
            self.overlap.extend(&piece[piece.len().saturating_sub(OVERLAP_BYTES)..]);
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

    /// Handles a document that breaks after the first piece of a long line.
    fn give_up_document(&mut self, flaw: Flaw, piece: &[u8], ends_line: bool) {
        if self.is_container {
            return self.reject(flaw, self.open_indent);
        }
        self.open_indent = None;
        self.last_scalar = (flaw == Flaw::CutShort).then_some(Seen::Flawed(flaw));
        self.overlap.clear();
        self.search_text(piece, ends_line);
    }

    /// Records the document that has ended with this line.
    fn accept(&mut self) {
        self.open_indent = None;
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
        self.last_container = Some(seen);
        self.broken_indent = None;
        self.ignored_lines = 0;
    }

    /// Records broken JSON, and skips the rest of the line.
    fn reject(&mut self, flaw: Flaw, broken_indent: Option<usize>) {
        self.last_container = Some(Seen::Flawed(flaw));
        self.line = Line::Settled;
        self.open_indent = None;
        self.broken_indent = broken_indent;
    }

    fn conclude(mut self) -> Stdout {
        if self.open_indent.is_some() {
            self.reject(Flaw::CutShort, None);
        }
        let partial = Json::from_compact(self.container_text);
        let finding = match (self.last_container, self.last_scalar) {
            (None, None) => Finding::Nothing,
            (Some(Seen::Flawed(flaw)), _) | (_, Some(Seen::Flawed(flaw))) => Finding::Flawed(flaw),
            (Some(_), Some(_)) => Finding::Flawed(Flaw::AmbiguousScalar),
            (Some(Seen::TooLarge(overflow)), None) | (None, Some(Seen::TooLarge(overflow))) => {
                Finding::TooLarge(overflow)
            }
            (Some(Seen::Valid), None) => result_of(partial.clone(), self.ignored_lines),
            (None, Some(Seen::Valid)) => result_of(Json::from_compact(self.text.bytes), 0),
        };
        Stdout { finding, partial }
    }
}

fn result_of(json: Option<Json>, ignored_lines: u64) -> Finding {
    match json {
        Some(json) => Finding::Result { json, ignored_lines },
        None => Finding::Flawed(Flaw::Syntax),
    }
}

/// A quick test that keeps most lines of a log away from the parser. `2031-04-05` is a date, while
/// `1.5e-3` is a number.
fn may_be_json(first: u8, line: &[u8]) -> bool {
    match (first, line.get(4)) {
        (b'{' | b'[' | b'"', _) => true,
        (b'0'..=b'9', Some(b'-' | b'/')) => matches!(line[3], b'e' | b'E'),
        _ => matches!(first, b'-' | b'0'..=b'9' | b't' | b'f' | b'n'),
    }
}

/// Checks that only whitespace follows a document on its line.
fn nothing_more(rest: &[u8]) -> Result<(), Flaw> {
    match rest.trim_ascii_start().first() {
        None => Ok(()),
        Some(b'{' | b'[') => Err(Flaw::SecondDocument),
        Some(_) => Err(Flaw::TextAfter),
    }
}

#[cfg(test)]
mod tests;
