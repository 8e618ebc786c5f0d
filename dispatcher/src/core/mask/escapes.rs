//! The ways in which JSON, Python, shells, HTML and URLs write one character.
//!
//! | Escape | Example | Used for |
//! |---|---|---|
//! | UTF-16 units | `\u00e9` | any character |
//! | UTF-8 bytes | `%C3%A9`, `\xc3\xa9`, `\303\251` | all but ASCII letters and digits |
//! | short | `\"`, `\n` | all but ASCII letters and digits |
//! | form | `+` | a space |
//! | entity | `&amp;`, `&#39;` | the five characters that HTML reserves |
//! | quoted quote | `'\''`, `'"'"'`, `''` | `'` and `"`, in a shell, SQL or CSV |
//!
//! JSON inside a JSON string is escaped again, which multiplies its backslashes. Up to three such
//! levels are recognised.

/// Three levels turn `"` into `\\\\\\\"`.
const MAX_SHORT_BACKSLASHES: usize = 7;
/// Three levels turn `é` into `\\\\u00e9`.
const MAX_HEX_BACKSLASHES: usize = 4;
/// The most bytes that an escape takes for one byte of a secret. The longest is a quoted quote that
/// has been quoted or escaped again.
pub const MAX_GROWTH: usize = 24;
/// An escape begins with one of these.
pub const FIRST_BYTES: &[u8] = b"\\%+&'\"";

/// Calls `found` with the length of each spelling of `character` that `text` starts with.
pub fn for_each_spelling(character: char, text: &[u8], mut found: impl FnMut(usize)) {
    let Some(&first) = text.first() else { return };
    let mut buffer = [0; 4];
    let plain = character.encode_utf8(&mut buffer).as_bytes();
    if first == plain[0] && text.starts_with(plain) {
        found(plain.len());
    }
    if first == b'+' && character == ' ' {
        found(1);
    }
    if first == b'&' {
        for entity in entities(character).iter().filter(|it| text.starts_with(it.as_bytes())) {
            found(entity.len());
        }
    }
    if matches!(character, '\'' | '"') {
        // Each way of quoting a quote gives some run of quotes and backslashes that holds it.
        let run = text.iter().take(MAX_GROWTH).take_while(|byte| b"'\"\\".contains(byte));
        let lengths = (1..).zip(run).skip_while(|&(_, &byte)| byte != plain[0]);
        for (length, _) in lengths.filter(|&(_, &byte)| byte != b'\\') {
            found(length);
        }
    }
    if first != b'\\' && first != b'%' {
        return;
    }
    if let Some(rest) = strip_utf16_escapes(character, text) {
        found(text.len() - rest.len());
    }
    if character.is_ascii_alphanumeric() {
        return;
    }
    if let Some(rest) = strip_byte_escapes(plain, text) {
        found(text.len() - rest.len());
    }
    let short = short_escape(character).encode_utf8(&mut buffer).as_bytes();
    for backslashes in 1..=count_backslashes(text, MAX_SHORT_BACKSLASHES) {
        if text[backslashes..].starts_with(short) {
            found(backslashes + short.len());
        }
    }
}

/// Every escape of `character` starts with one of these markers.
pub fn markers(character: char) -> &'static [&'static str] {
    match character {
        ' ' => &[r"\", "%", "+"],
        '\'' | '"' => &[r"\", "%", "&", "'", "\""],
        '&' | '<' | '>' => &[r"\", "%", "&"],
        _ if character.is_ascii_alphanumeric() => &[r"\u", r"\\"],
        _ => &[r"\", "%"],
    }
}

/// Like [`markers`], but longer, so that they rarely match the escape of another character.
pub fn beginnings(character: char) -> Vec<String> {
    // A hex letter may be in either case, so a beginning stops before the first one.
    let digits = |hex: String| hex.chars().take_while(char::is_ascii_digit).collect::<String>();
    let unit = digits(format!("{:04x}", character.encode_utf16(&mut [0; 2])[0]));
    let first_byte = character.to_string().as_bytes()[0];
    let byte = digits(format!("{first_byte:02x}"));

    let mut beginnings = Vec::new();
    let mut add_with_backslashes = |max_backslashes: usize, rest: String| {
        beginnings.extend((1..=max_backslashes).map(|count| r"\".repeat(count) + &rest));
    };
    add_with_backslashes(MAX_HEX_BACKSLASHES, format!("u{unit}"));
    if !character.is_ascii_alphanumeric() {
        add_with_backslashes(MAX_HEX_BACKSLASHES, format!("x{byte}"));
        add_with_backslashes(MAX_SHORT_BACKSLASHES, short_escape(character).to_string());
        add_with_backslashes(MAX_HEX_BACKSLASHES, format!("{first_byte:03o}"));
        beginnings.push(format!("%{byte}"));
    }
    beginnings.extend(entities(character).iter().map(|&entity| entity.to_owned()));
    if character == ' ' {
        beginnings.push("+".to_owned());
    }
    beginnings
}

fn entities(character: char) -> &'static [&'static str] {
    match character {
        '&' => &["&amp;"],
        '<' => &["&lt;"],
        '>' => &["&gt;"],
        '"' => &["&quot;", "&#34;"],
        '\'' => &["&apos;", "&#39;", "&#x27;"],
        _ => &[],
    }
}

/// What follows the backslash in the short escape of `character`.
fn short_escape(character: char) -> char {
    match character {
        '\n' => 'n',
        '\r' => 'r',
        '\t' => 't',
        '\u{8}' => 'b',
        '\u{c}' => 'f',
        other => other,
    }
}

/// The rest of `text`, if it starts with `character` written like `\u00e9` or `\ud83d\ude42`.
fn strip_utf16_escapes(character: char, mut text: &[u8]) -> Option<&[u8]> {
    for &unit in character.encode_utf16(&mut [0; 2]).iter() {
        text = strip_hex(strip_backslashes_and(b'u', text)?, 4, unit.into())?;
    }
    Some(text)
}

/// The rest of `text`, if it starts with `bytes` written like `%C3%A9`, `\xc3\xa9` or `\303\251`.
fn strip_byte_escapes<'a>(bytes: &[u8], mut text: &'a [u8]) -> Option<&'a [u8]> {
    for &byte in bytes {
        let hex = text.strip_prefix(b"%").or_else(|| strip_backslashes_and(b'x', text));
        text = match hex {
            Some(hex) => strip_hex(hex, 2, byte.into())?,
            None => {
                let [first, rest @ ..] = [byte >> 6, byte >> 3 & 7, byte & 7].map(|it| b'0' + it);
                strip_backslashes_and(first, text)?.strip_prefix(&rest)?
            }
        };
    }
    Some(text)
}

/// The rest of `text`, if it starts with backslashes and then `letter`.
fn strip_backslashes_and(letter: u8, text: &[u8]) -> Option<&[u8]> {
    match count_backslashes(text, MAX_HEX_BACKSLASHES) {
        0 => None,
        count => text[count..].strip_prefix(&[letter]),
    }
}

/// The rest of `text`, if it starts with `value` written as `width` hex digits.
fn strip_hex(text: &[u8], width: usize, value: u32) -> Option<&[u8]> {
    let (digits, rest) = text.split_at_checked(width)?;
    let mut written = 0;
    for &digit in digits {
        written = written * 16 + char::from(digit).to_digit(16)?;
    }
    (written == value).then_some(rest)
}

fn count_backslashes(text: &[u8], max: usize) -> usize {
    text.iter().take(max).take_while(|&&byte| byte == b'\\').count()
}
