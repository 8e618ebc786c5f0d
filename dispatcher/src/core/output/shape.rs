//! Telling broken JSON from plain text, in a line that is not a valid document.
//!
//! Broken JSON gives `bad_result`, while plain text is skipped. A doubtful line counts as broken
//! JSON, because skipping it would make an earlier line the result.

use std::fmt;

/// What is wrong with something that looks like JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    CutShort,
    NotANumber,
    Repr,
    TextBefore,
    TextAfter,
    SecondDocument,
    Syntax,
    NotUtf8,
    AmbiguousScalar,
    AfterExit,
}

impl fmt::Display for Flaw {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::CutShort => "the last JSON is cut short",
            Self::NotANumber => "the last JSON holds NaN or Infinity, which JSON does not allow",
            Self::Repr => "the last output is a Python repr or a JavaScript literal, not JSON",
            Self::TextBefore => "the last JSON has text glued before it",
            Self::TextAfter => "the last JSON has text glued after it",
            Self::SecondDocument => "the last line holds a second JSON document",
            Self::Syntax => "the last JSON has a syntax error",
            Self::NotUtf8 => "the last JSON is not valid UTF-8",
            Self::AmbiguousScalar => "a bare value follows an object or array, which is ambiguous",
            Self::AfterExit => "a background process printed JSON after the script had exited",
        })
    }
}

/// How other languages print the numbers that JSON does not have.
const NOT_NUMBERS: [&[u8]; 5] = [b"NaN", b"nan", b"Infinity", b"Inf", b"inf"];
/// Literals of Python and JavaScript.
const FOREIGN_WORDS: [&[u8]; 4] = [b"True", b"False", b"None", b"undefined"];
/// The length of the longest word in the two lists above.
const MAX_FOREIGN_WORD_BYTES: usize = "undefined".len();
/// An array at the end of a line of text is parsed only if it is shorter than this.
const MAX_TRAILING_ARRAY_BYTES: usize = 4096;

/// The length of the identifier or number that `bytes` starts with.
fn word_length(bytes: &[u8]) -> usize {
    bytes.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"_$".contains(byte)).count()
}

/// The flaw, if `bytes` starts with a value of another language.
fn foreign_value(bytes: &[u8]) -> Option<Flaw> {
    let bytes = bytes.strip_prefix(b"-").unwrap_or(bytes);
    let word = &bytes[..word_length(bytes)];
    if NOT_NUMBERS.contains(&word) {
        Some(Flaw::NotANumber)
    } else {
        FOREIGN_WORDS.contains(&word).then_some(Flaw::Repr)
    }
}

/// The flaw, if the whole line is a value of another language, such as `True` or `NaN`.
pub fn foreign_scalar(line: &[u8]) -> Option<Flaw> {
    let word = line.strip_prefix(b"-").unwrap_or(line);
    let is_one_word = word.len() <= MAX_FOREIGN_WORD_BYTES && word_length(word) == word.len();
    if is_one_word { foreign_value(line) } else { None }
}

/// Names the flaw in a line whose JSON broke at offset `at`.
pub fn diagnose(line: &[u8], at: usize) -> Flaw {
    let word_start = at - line[..at].iter().rev().take_while(|b| b.is_ascii_alphabetic()).count();
    let (before, rest) = line.split_at(word_start);
    let expects_key = matches!(before.trim_ascii_end().last(), Some(b'{' | b','));
    match foreign_value(rest) {
        Some(flaw) => flaw,
        None if rest.starts_with(b"'") || expects_key && starts_with_key(rest) => Flaw::Repr,
        None if at == line.len() => Flaw::CutShort,
        None => Flaw::Syntax,
    }
}

/// Whether `bytes` starts like the key of an object in some language: `"key`, `'key` or `key:`.
fn starts_with_key(bytes: &[u8]) -> bool {
    let bytes = bytes.trim_ascii_start();
    let word = word_length(bytes);
    matches!(bytes.first(), Some(b'"' | b'\'')) || word > 0 && bytes.get(word) == Some(&b':')
}

/// Whether a line that starts with a bracket was meant as JSON, unlike `[INFO] bye`, `[1/3] copy`,
/// `[4711] exit` or `{main} done`.
pub fn opens_like_json(line: &[u8]) -> bool {
    if line.starts_with(b"{") { opens_like_object(line) } else { opens_like_array(line) }
}

/// Anything counts as an object but a single word in braces, such as `{main}`.
fn opens_like_object(line: &[u8]) -> bool {
    let inside = after_opening(b'{', line);
    let word = word_length(inside);
    word == 0 || !inside[word..].trim_ascii_start().starts_with(b"}")
}

/// Many log lines start with `[`, so this goes by the first item and by what follows it.
fn opens_like_array(line: &[u8]) -> bool {
    let inside = after_opening(b'[', line);
    let ends_with_bracket = line.ends_with(b"]");
    // A Python list of tuples or objects: `[('a', 1)]`, `[<Disk sda>]`.
    if ends_with_bracket && (starts_with_repr(inside) || inside.starts_with(b"<")) {
        return true;
    }
    // A shell loop that joins items leaves a comma in front, or forgets to quote them.
    if inside.starts_with(b",") || is_one_group(line) && inside.contains(&b',') {
        return true;
    }
    // `bc` prints `.25`, and `007`, `0x1f` and `5G` are no numbers in JSON either. A date, a time
    // or a count such as `[1/3]` is text.
    if is_one_group(line)
        && let [b'0'..=b'9', rest @ ..] | [b'.' | b'+' | b'-', b'.' | b'0'..=b'9', rest @ ..] =
            inside
        && !rest.iter().any(|byte| b"/:-%".contains(byte))
        && inside.iter().any(u8::is_ascii_digit)
    {
        return true;
    }
    let item_length = bare_value_length(inside);
    let has_item = item_length > 0;
    match inside[item_length..].trim_ascii_start() {
        [] => true,
        [b',', ..] => has_item,
        [b'{' | b'"' | b'\'', ..] if !has_item => true,
        // `[ ] todo` is text.
        [b']', ..] if !has_item => line.starts_with(b"[]"),
        // `[NaN]` and `[3] [4]` were meant as JSON, but `[12] [INFO]` is text.
        [b']', rest @ ..] => {
            ends_with_bracket
                && (foreign_value(inside).is_some()
                    || is_json(rest.trim_ascii_start()) && opens_with_value(line))
        }
        // numpy prints an array as `[1 2 3]`, and JavaScript prints an object as `[object Object]`.
        _ => {
            let is_number_list = inside.iter().all(|b| is_numeric(b) || b" []".contains(b));
            ends_with_bracket && is_number_list || inside.starts_with(b"object Object]")
        }
    }
}

/// Whether the bracket that the line starts with is closed by its last byte, and no sooner.
fn is_one_group(line: &[u8]) -> bool {
    let mut depth = 0;
    let closes_first = |&byte: &u8| {
        depth += i64::from(byte == b'[') - i64::from(byte == b']');
        depth == 0
    };
    line.starts_with(b"[") && line.iter().position(closes_first) == Some(line.len() - 1)
}

/// Whether the line may be an array whose one item lacks its quotes, as `[web1]`. It may as well be
/// a tag such as `[done]`.
pub fn may_be_unquoted_array(line: &[u8]) -> bool {
    is_one_group(line) && (line[1].is_ascii_alphanumeric() || b"/\"".contains(&line[1]))
}

/// The rest of `line` after the opening brackets and spaces that it starts with.
fn after_opening(bracket: u8, line: &[u8]) -> &[u8] {
    let length = line.iter().take_while(|&&byte| byte == bracket || byte == b' ').count();
    &line[length..]
}

/// The length of the number or literal, of any language, that `bytes` starts with. It may be 0.
fn bare_value_length(bytes: &[u8]) -> usize {
    let word = word_length(bytes);
    match &bytes[..word] {
        b"true" | b"false" | b"null" => word,
        // The first byte may be a minus sign, which is not part of a word.
        _ if foreign_value(bytes).is_some() => 1 + word_length(&bytes[1..]),
        _ => bytes.iter().take_while(|byte| is_numeric(byte)).count(),
    }
}

fn is_numeric(byte: &u8) -> bool {
    byte.is_ascii_digit() || b".-+eE".contains(byte)
}

fn is_json(text: &[u8]) -> bool {
    serde_json::from_slice::<serde::de::IgnoredAny>(text).is_ok()
}

/// Whether the line starts with a valid JSON value, whatever follows it.
fn opens_with_value(line: &[u8]) -> bool {
    let mut values =
        serde_json::Deserializer::from_slice(line).into_iter::<serde::de::IgnoredAny>();
    values.next().is_some_and(|first| first.is_ok())
}

/// Whether `bytes` starts like Python's `('a', 1)`, `b'x'` or `Decimal('1')`.
fn starts_with_repr(bytes: &[u8]) -> bool {
    let name = bytes
        .iter()
        .take_while(|byte| byte.is_ascii_alphanumeric() || b"_.".contains(byte))
        .count();
    bytes.starts_with(b"b'") || bytes[name..].starts_with(b"(")
}

/// Whether the whole line is a tuple, or a collection such as `OrderedDict([('a', 1)])`.
pub fn is_repr(line: &[u8]) -> bool {
    if !line.ends_with(b")") || !starts_with_repr(line) {
        return false;
    }
    let inside = line.splitn(2, |&byte| byte == b'(').nth(1).unwrap_or_default();
    let starts_with_item = matches!(inside, [b'\'' | b'[', ..]);
    let is_number_tuple =
        line.starts_with(b"(") && inside.iter().all(|byte| b"0123456789.-, )".contains(byte));
    inside.contains(&b',') && (starts_with_item || is_number_tuple)
}

/// Whether a line of text has JSON somewhere in it. `text` may be only a piece of a long line, and
/// `ends_line` says whether it is the last piece.
pub fn holds_json(text: &[u8], ends_line: bool) -> bool {
    let mut brackets = memchr::memchr2_iter(b'{', b'[', text);
    let Some(first) = brackets.next() else { return false };
    let opens_json = |at: usize| {
        let rest = text[at + 1..].trim_ascii();
        match (text[at], rest) {
            (b'{', b"}" | b"") | (b'[', b"]") => ends_line,
            // `${name:-x}` belongs to the shell, and `items["name"]` is an index.
            (b'{', _) => !text[..at].ends_with(b"$") && starts_with_key(rest),
            (_, [b'"', ..]) => at == 0 || word_length(&text[at - 1..]) == 0 || rest.contains(&b','),
            (_, [.., b']']) if ends_line && rest.len() < MAX_TRAILING_ARRAY_BYTES => {
                rest.contains(&b',') && is_json(&text[at..])
            }
            _ => false,
        }
    };
    opens_json(first) || brackets.any(opens_json)
}

/// Whether the line is a member or the end of a pretty-printed document.
pub fn is_fragment(line: &[u8]) -> bool {
    match line {
        [b'"', rest @ ..] => {
            memchr::memchr(b'"', rest).is_some_and(|end| rest[end + 1..].starts_with(b":"))
        }
        [b'}' | b']', ..] => line.iter().all(|byte| b"}], ".contains(byte)),
        _ => false,
    }
}

/// Whether the line opens more brackets than it closes, so that later lines may continue it.
pub fn leaves_brackets_open(line: &[u8]) -> bool {
    let count = |one, other| memchr::memchr2_iter(one, other, line).count();
    count(b'{', b'[') > count(b'}', b']')
}
