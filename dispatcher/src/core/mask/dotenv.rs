//! Telling the credentials in a `.env` file from its other settings.
//!
//! Masking `production` or `8080` would spoil every result that holds it. So a value is masked only
//! if its name or its look says that it is a credential, and it is not a short word or a number.

use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use regex::bytes::Regex;

use super::MIN_PART_BYTES;
use super::credentials::{inside, is_word_or_number, names_credential, random_parts, words_of};
use crate::core::text::pattern;

/// A plain word or number that is shorter than this is likely to occur in other text.
const MIN_PLAIN_BYTES: usize = 12;
/// A name that ends with one of these words says something about a credential, and holds none.
const SETTING_WORDS: &str = "algorithm commit digest dir domain file header host id method name \
    path provider sha type version";
/// Whoever has a URL with one of these words in its name may use it.
const SECRET_URL_WORDS: [&str; 2] = ["dsn", "webhook"];
const TEMPLATE_ENDINGS: [&str; 4] = [".example", ".sample", ".template", ".dist"];

/// Programs disagree on this format, and a library for it substitutes variables and stops at a line
/// that it dislikes. What must be masked is the text as it stands, also on a line that is commented
/// out. The groups are the name, and then the value in double quotes, in single quotes or bare.
static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?m-u)^[ \t#]*(?:export[ \t]+)?([\w.-]+)[ \t]*=[ \t]*(?:"((?s:[^"\\]|\\.)*)"|'([^']*)'|(.*?)(?:[ \t]+#.*)?\r?$)"#,
    )
});

/// Whether a file with this name holds real settings, as `.env`, `.env.local` and `prod.env` do.
pub fn is_file_name(name: &str) -> bool {
    (name == ".envrc" || name.ends_with(".env") || name.starts_with(".env."))
        && !TEMPLATE_ENDINGS.iter().any(|ending| name.contains(ending))
}

pub fn credentials(text: &str) -> Vec<String> {
    let mut found = Vec::new();
    for assignment in ASSIGNMENT.captures_iter(text.as_bytes()) {
        let mut groups = assignment.iter().skip(1).flatten().map(|group| &text[group.range()]);
        let (Some(name), Some(value)) = (groups.next(), groups.next()) else { continue };
        let value = value.trim();
        // In `${NAME:-default}`, only the default is in the file.
        let default = || Some(value.strip_prefix("${")?.strip_suffix('}')?.split_once(":-")?.1);
        let mut credentials = credentials_of(name, default().unwrap_or(value));
        credentials.dedup();
        for credential in credentials {
            // A program reads the escapes in a quoted value or a URL, and may print what it has read.
            let unescaped = serde_json::from_str(&format!("\"{credential}\"")).ok();
            let decoded = percent_decode_str(credential).decode_utf8().ok().map(String::from);
            found.push(credential.to_owned());
            found.extend(unescaped.into_iter().chain(decoded).filter(|read| read != credential));
        }
    }
    found
}

fn credentials_of<'a>(name: &str, value: &'a str) -> Vec<&'a str> {
    let words = words_of(name);
    let is_setting = words.last().is_some_and(|last| SETTING_WORDS.split(' ').any(|it| it == last));
    if is_setting || value.starts_with("${") || !is_distinct(value) {
        return Vec::new();
    }
    let scheme = value.split_once("://").map(|(scheme, _)| scheme);
    let is_whole_secret = if scheme.is_some_and(|scheme| !scheme.contains(['=', '"', ' '])) {
        words.iter().any(|word| SECRET_URL_WORDS.contains(&word.as_str()))
    } else {
        names_credential(name)
    };
    if is_whole_secret {
        return vec![value];
    }
    // A password that is a plain word is masked only together with the text around it.
    let parts = inside(value).filter(|part| !part.is_empty() && !part.starts_with('$'));
    parts
        .map(|part| if is_distinct(part) { part } else { value })
        .chain(random_parts(value))
        .collect()
}

fn is_distinct(value: &str) -> bool {
    value.len() >= if is_word_or_number(value) { MIN_PLAIN_BYTES } else { MIN_PART_BYTES }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn credentials_are_found_as_they_are_written() {
        for (text, expected) in [
            ("API_KEY=decoy-1", &["decoy-1"][..]),
            ("export db_password = decoy-1 # old\r\nPORT=80\r\n", &["decoy-1"]),
            ("TOKEN='de coy#1'", &["de coy#1"]),
            ("# OLD_TOKEN=decoy-1", &["decoy-1"]),
            ("KEY=\"decoy-1\ndecoy-2\"", &["decoy-1\ndecoy-2"]),
            (r#"KEY="decoy-1\ndecoy-2""#, &[r"decoy-1\ndecoy-2", "decoy-1\ndecoy-2"]),
            ("not a setting\nSECRET=decoy-1", &["decoy-1"]),
            ("DB=postgres://app:decoy-1@db/app", &["decoy-1"]),
            ("DB=postgres://app:postgres@db/app", &["postgres://app:postgres@db/app"]),
            ("DB=postgres://app:decoy%401@db/app", &["decoy%401", "decoy@1"]),
            ("API=https://example.com/?api_key=decoy-1&page=2", &["decoy-1"]),
            ("GIT=https://x_decoy0decoy0decoy0decoy0@host", &["x_decoy0decoy0decoy0decoy0"]),
            ("STORE=AccountKey=decoy-1==;Endpoint=https://example.com", &["decoy-1=="]),
            (r#"SECRET_JSON={"a":"https://example.com"}"#, &[r#"{"a":"https://example.com"}"#]),
            ("TOKEN=${OTHER:-decoy-1}", &["decoy-1"]),
            ("DB=host=db password=decoy-1", &["decoy-1"]),
            ("SLACK_WEBHOOK=https://example.com/decoy", &["https://example.com/decoy"]),
            ("STRIPE=sk_decoy0decoy0decoy0decoy0", &["sk_decoy0decoy0decoy0decoy0"]),
        ] {
            assert_eq!(credentials(text), expected, "{text}");
        }
    }

    #[test]
    fn settings_are_not_credentials() {
        let text = "NODE_ENV=production\nTOKEN_TTL=864000\nDB_PASSWORD=postgres\nAPI_KEY=\n\
            AUTH_URL=https://example.com/login\nKEY_FILE=/etc/app.key\nTOKEN=${OTHER_TOKEN}\n\
            MODEL=some-model-4-20270101\nKEYBOARD=de-latin1\nAUTHOR=Some One\nPRIVATE_IP=10.0.0.5\n\
            PASSENGER_ENV=Production\nGIT_SHA=0123456789abcdef0123456789abcdef";
        assert_eq!(credentials(text), [""; 0]);
    }

    #[test]
    fn templates_are_not_read() {
        for name in [".env", ".env.local", "prod.env", ".envrc"] {
            assert!(is_file_name(name), "{name}");
        }
        for name in [".env.example", ".env.local.sample", "env", "environment.py"] {
            assert!(!is_file_name(name), "{name}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_credential_is_found_after_any_line(line in r#"[a-zé=#:@/ \\]{0,40}"#) {
            let found = credentials(&format!("{line}\nTOKEN=decoy-1\n"));
            prop_assert!(found.contains(&"decoy-1".to_owned()));
        }
    }
}
