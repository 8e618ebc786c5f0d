//! Telling broken JSON from plain text, in a line that is not a valid document.
//!
//! Broken JSON makes the result bad, and plain text is skipped. So a doubt is settled for broken:
//! the other mistake would pass off an earlier line as the result.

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

const NOT_NUMBERS: [&[u8]; 5] = [b"NaN", b"nan", b"Infinity", b"Inf", b"inf"];
const FOREIGN_WORDS: [&[u8]; 4] = [b"True", b"False", b"None", b"undefined"];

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

/// The flaw in a whole line that was meant as a bare value.
pub fn foreign_scalar(line: &[u8]) -> Option<Flaw> {
    let word = line.strip_prefix(b"-").unwrap_or(line);
    (word.len() <= 9 && word_length(word) == word.len()).then(|| foreign_value(line)).flatten()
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

/// `"key`, `'key` or `key:`, as after the brace of an object in any language.
fn starts_with_key(bytes: &[u8]) -> bool {
    let bytes = bytes.trim_ascii_start();
    let word = word_length(bytes);
    matches!(bytes.first(), Some(b'"' | b'\'')) || word > 0 && bytes.get(word) == Some(&b':')
}

/// Whether a line that starts with a bracket was meant as JSON, unlike `[INFO] bye`, `[1/3] copy`,
/// `[4711] exit` or `{main} done`.
pub fn opens_like_json(line: &[u8]) -> bool {
    let after = |bracket| line.iter().take_while(|&&byte| byte == bracket || byte == b' ').count();
    if line.starts_with(b"{") {
        let inside = &line[after(b'{')..];
        let word = word_length(inside);
        return word == 0 || !inside[word..].trim_ascii_start().starts_with(b"}");
    }
    let inside = &line[after(b'[')..];
    let is_numeric = |byte: &u8| byte.is_ascii_digit() || b".-+eE".contains(byte);
    let word = word_length(inside);
    let first = match &inside[..word] {
        b"true" | b"false" | b"null" => word,
        _ if foreign_value(inside).is_some() => word.max(1 + word_length(&inside[1..])),
        _ => inside.iter().take_while(|byte| is_numeric(byte)).count(),
    };
    let is_whole_line = line.ends_with(b"]");
    if is_whole_line && (starts_with_repr(inside) || inside.starts_with(b"<")) {
        return true;
    }
    match inside[first..].trim_ascii_start().first() {
        None => true,
        Some(b',') => first > 0,
        Some(b'{' | b'"' | b'\'') if first == 0 => true,
        Some(b']') if first == 0 => line.starts_with(b"[]"),
        Some(b']') => {
            let next_array = inside[first..].trim_ascii_start()[1..].trim_ascii_start();
            let is_json = |text| serde_json::from_slice::<serde::de::IgnoredAny>(text).is_ok();
            is_whole_line
                && (foreign_value(inside).is_some()
                    || is_json(next_array) && opens_with_value(line))
        }
        // An array as numpy prints it, or an object as JavaScript makes text of it.
        Some(_) => {
            let is_number_list = inside.iter().all(|b| is_numeric(b) || b" []".contains(b));
            is_whole_line && is_number_list || inside.starts_with(b"object Object]")
        }
    }
}

fn opens_with_value(line: &[u8]) -> bool {
    let mut values =
        serde_json::Deserializer::from_slice(line).into_iter::<serde::de::IgnoredAny>();
    values.next().is_some_and(|first| first.is_ok())
}

/// A tuple, bytes or a constructor, as Python prints them: `('a', 1)`, `b'x'`, `Decimal('1')`.
fn starts_with_repr(bytes: &[u8]) -> bool {
    let name = bytes
        .iter()
        .take_while(|byte| byte.is_ascii_alphanumeric() || b"_.".contains(byte))
        .count();
    bytes.starts_with(b"b'") || bytes[name..].starts_with(b"(")
}

/// Whether the whole line is a tuple, or a collection such as `OrderedDict([('a', 1)])`.
pub fn is_repr(line: &[u8]) -> bool {
    let inside = || line.splitn(2, |&byte| byte == b'(').nth(1).unwrap_or_default();
    line.ends_with(b")")
        && starts_with_repr(line)
        && (matches!(inside(), [b'\'' | b'[', ..]) && inside().contains(&b',')
            || line.starts_with(b"(")
                && inside().iter().all(|byte| b"0123456789.-, )".contains(byte))
                && line.contains(&b','))
}

/// Whether a line of text has JSON somewhere in it. `ends_line` if these are its last bytes.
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
            (_, [.., b']']) if ends_line && rest.len() < 4096 => {
                rest.contains(&b',')
                    && serde_json::from_slice::<serde::de::IgnoredAny>(&text[at..]).is_ok()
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

/// Whether the lines that follow may be the rest of this one's document.
pub fn leaves_brackets_open(line: &[u8]) -> bool {
    let count = |one, other| memchr::memchr2_iter(one, other, line).count();
    count(b'{', b'[') > count(b'}', b']')
}
