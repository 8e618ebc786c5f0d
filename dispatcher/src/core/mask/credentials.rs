//! Recognising credentials in other programs' settings, by their names and by their look.

/// A word of a name that ends with one of these, or with its plural, speaks of a credential.
const ENDINGS: [&str; 14] = [
    "auth",
    "authorization",
    "bearer",
    "cookie",
    "cred",
    "credential",
    "key",
    "pass",
    "passphrase",
    "passwd",
    "password",
    "pwd",
    "secret",
    "token",
];
/// These do so only as whole words.
const WORDS: [&str; 3] = ["pat", "pw", "salt"];
/// This many letters and digits in a row, mixed, look like a key whatever they are called.
const MIN_RANDOM_BYTES: usize = 20;

/// The words of `API_KEY`, `--api-key` or `apiKey2`, in lower case.
pub fn words_of(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut follows_lower_case = false;
    for letter in name.chars() {
        if follows_lower_case && letter.is_ascii_uppercase() {
            spaced.push(' ');
        }
        follows_lower_case = letter.is_ascii_lowercase();
        spaced.push(if letter.is_ascii_alphabetic() { letter.to_ascii_lowercase() } else { ' ' });
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}

/// Whether a variable, field, header or option with this name holds a credential.
pub fn names_credential(name: &str) -> bool {
    words_of(name).iter().any(|word| {
        let singular = word.strip_suffix('s').unwrap_or(word);
        let has_ending = |ending: &&str| word.ends_with(ending) || singular.ends_with(ending);
        WORDS.contains(&word.as_str()) || ENDINGS.iter().any(has_ending)
    })
}

/// The password in a URL, and the credentials in pairs such as `token=X` and `Cookie: X`.
pub fn inside(text: &str) -> impl Iterator<Item = &str> {
    let after_scheme = text.split_once("://").map(|(_, rest)| rest);
    let login = after_scheme.and_then(|rest| rest.split('/').next()?.rsplit_once('@'));
    let password = login.and_then(|(login, _)| login.split_once(':'));
    let header = text.split_once(": ").filter(|(name, _)| !name.contains(['=', '"']));
    let pairs = text.split(['?', '&', ';', ' ']).filter_map(|pair| pair.split_once('='));
    let named = pairs.chain(header).filter(|(name, _)| names_credential(name));
    named.chain(password).map(|(_, value)| value)
}

/// The parts of a text that look like keys.
pub fn random_parts(text: &str) -> impl Iterator<Item = &str> {
    let is_random = |run: &str| run.len() >= MIN_RANDOM_BYTES && !is_word_or_number(run);
    let parts = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '-');
    parts.filter(move |part| part.split(['_', '-']).any(is_random))
}

/// Whether the text is all digits, or is a word with no capital after its first letter.
pub fn is_word_or_number(text: &str) -> bool {
    let is_letter =
        |(at, c): (usize, u8)| c.is_ascii_lowercase() || at == 0 && c.is_ascii_uppercase();
    text.bytes().enumerate().all(is_letter) || text.bytes().all(|byte| byte.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_judged_by_its_words() {
        for name in ["API_KEY", "apiKeyId", "--github-pat", "PGPASSWORD", "TOKENS_2", "oauth"] {
            assert!(names_credential(name), "{name}");
        }
        for name in ["KEYBOARD", "AUTHOR", "PASSENGER_ENV", "PATH", "PRIVATE_IP", "TOKENIZER"] {
            assert!(!names_credential(name), "{name}");
        }
    }
}
