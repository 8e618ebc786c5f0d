//! Telling the credentials in a `.env` file from its other settings.
//!
//! Masking `production` or `8080` would spoil every result that holds it. So a value is masked only
//! if its name or its look says that it is a credential, and it is not a short word or a number.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::MIN_PART_BYTES;
use crate::core::text::pattern;

/// A plain word or number that is shorter than this is likely to occur in other text.
const MIN_PLAIN_BYTES: usize = 12;
/// This many letters and digits in a row, mixed, look like a key whatever they are called.
const MIN_RANDOM_BYTES: usize = 20;
const TEMPLATE_ENDINGS: [&str; 4] = [".example", ".sample", ".template", ".dist"];

/// Programs disagree on this format, and a library for it substitutes variables and stops at a line
/// that it dislikes. What must be masked is the text as it stands, also on a line that is commented
/// out. The groups are the name, and then the value in double quotes, in single quotes or bare.
static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?m-u)^[ \t#]*(?:export[ \t]+)?([\w.-]+)[ \t]*=[ \t]*(?:"((?s:[^"\\]|\\.)*)"|'([^']*)'|(.*?)(?:[ \t]+#.*)?\r?$)"#,
    )
});
static SECRET_NAME: LazyLock<Regex> = LazyLock::new(|| {
    pattern("(?i-u)secret|token|pass|pwd|_pw$|credential|key(?:_|s?$)|auth(?:_|$)|private|salt")
});
/// Whoever has such a URL may use it.
static SECRET_URL_NAME: LazyLock<Regex> = LazyLock::new(|| pattern("(?i-u)webhook|dsn"));
static SETTING_NAME: LazyLock<Regex> = LazyLock::new(|| {
    pattern("(?i-u)_(?:file|path|dir|name|type|header|host|domain|algorithm|method|provider)$")
});
static PASSWORD_IN_URL: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i-u)://[^/:@\s]*:([^/\s]+)@|[?&; ](?:password|pwd)=([^&;\s]+)"));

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
        if let Some(url) = PASSWORD_IN_URL.captures(value.as_bytes()) {
            let password = url.iter().skip(1).flatten().map(|group| &value[group.range()]).next();
            // A password that is a plain word is masked only within its URL.
            found.push(password.filter(|it| is_distinct(it)).unwrap_or(value).to_owned());
        } else if is_credential(name, value) {
            found.push(value.to_owned());
            // Within double quotes, a program reads escapes. The mask recognises both forms of that.
            found.extend(
                serde_json::from_str(&format!("\"{value}\"")).ok().filter(|it| it != value),
            );
        }
    }
    found
}

fn is_credential(name: &str, value: &str) -> bool {
    let name = name.as_bytes();
    if !is_distinct(value) || value.starts_with("${") || SETTING_NAME.is_match(name) {
        return false;
    }
    if value.contains("://") {
        return SECRET_URL_NAME.is_match(name);
    }
    let is_random = |run: &str| run.len() >= MIN_RANDOM_BYTES && !is_plain(run);
    SECRET_NAME.is_match(name) || value.split(|c: char| !c.is_ascii_alphanumeric()).any(is_random)
}

fn is_distinct(value: &str) -> bool {
    value.len() >= if is_plain(value) { MIN_PLAIN_BYTES } else { MIN_PART_BYTES }
}

fn is_plain(value: &str) -> bool {
    value.bytes().all(|byte| byte.is_ascii_lowercase())
        || value.bytes().all(|byte| byte.is_ascii_digit())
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
            MODEL=some-model-4-20270101\nKEYBOARD=de-latin1\nAUTHOR=Some One";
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
