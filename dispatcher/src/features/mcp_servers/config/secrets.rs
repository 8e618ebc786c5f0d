//! Finding the secrets in the file.
//!
//! Scripts can read all of the file or none of it. So every part is searched, including the fields
//! that only other clients know, the servers that are turned off, and the comments.

use jsonc_parser::ast::Value;

use super::jsonc::Jsonc;
use super::variables::Variables;
use crate::core::mask::credentials::{self, names_credential};

/// The keys of these objects are names of servers, and say nothing about their values.
const SERVER_TABLES: [&str; 2] = ["mcpServers", "servers"];
/// A word of this length in a URL or a comment may be a key.
const MIN_KEY_BYTES: usize = 16;

#[derive(Clone, Default)]
pub struct Secrets {
    /// The values to mask, with their variables expanded.
    pub credentials: Vec<String>,
    /// False only if every value that could be a secret is named as `${VARIABLE}`.
    pub may_be_in_file: bool,
}

impl std::fmt::Debug for Secrets {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Secrets").finish_non_exhaustive()
    }
}

/// Where in the file a value is.
#[derive(Clone, Copy, Default)]
struct Place<'a> {
    /// The key of the value, or of the list that holds it.
    key: &'a str,
    /// The word before it in that list, if that is an option such as `--token`.
    option: Option<&'a str>,
    /// Whether it is inside a field such as `env`, `headers` or `oauth`.
    is_sensitive: bool,
}

impl Secrets {
    pub fn find(file: &Jsonc, variables: &Variables) -> Self {
        let mut secrets = Self::default();
        if let Some(tree) = &file.tree {
            secrets.visit(tree, Place::default(), variables);
        }
        for comment in &file.comments {
            secrets.may_be_in_file |= !is_prose(comment);
            // In a field that has been commented out, the value is the string after the name.
            let pieces: Vec<&str> = comment.split('"').collect();
            for field in pieces.windows(3).filter(|field| field[1].trim() == ":") {
                secrets.add(field[0], field[2]);
            }
        }
        secrets
    }

    /// Adds the value if its name is that of a credential, and any credentials inside the value.
    pub fn add(&mut self, name: &str, value: &str) {
        let whole = names_credential(name).then_some(value);
        self.credentials
            .extend(whole.into_iter().chain(credentials::inside(value)).map(Into::into));
    }

    fn visit(&mut self, value: &Value, place: Place, variables: &Variables) {
        match value {
            Value::StringLit(text) => self.visit_text(&text.value, place, variables),
            Value::NumberLit(number) => self.visit_text(number.value, place, variables),
            Value::BooleanLit(_) | Value::NullKeyword(_) => {}
            Value::Array(list) => {
                let mut option = None;
                for item in &list.elements {
                    let word = item.as_string_lit().map(|word| &*word.value);
                    let is_value = word.is_none_or(|word| !word.starts_with('-'));
                    let option_of_item = option.filter(|_| is_value);
                    self.visit(item, Place { option: option_of_item, ..place }, variables);
                    option = word.filter(|word| word.starts_with("--") && !word.contains('='));
                }
            }
            Value::Object(object) => {
                // This is how VS Code describes a secret that it asks the user for.
                let is_password = object.get_boolean("password").is_some_and(|flag| flag.value);
                for field in &object.properties {
                    let key = match field.name.as_str() {
                        _ if SERVER_TABLES.contains(&place.key) => "",
                        "default" if is_password => "password",
                        key => key,
                    };
                    let is_sensitive = place.is_sensitive || is_sensitive(key);
                    self.visit(&field.value, Place { key, option: None, is_sensitive }, variables);
                }
            }
        }
    }

    fn visit_text(&mut self, text: &str, place: Place, variables: &Variables) {
        if let Ok(value) = variables.expand(text) {
            self.add(place.option.unwrap_or(place.key), &value);
        }
        let is_servers_url = ["url", "httpUrl", "serverUrl"].contains(&place.key);
        self.may_be_in_file |= !is_reference(text)
            && (place.is_sensitive
                || place.key == "args" && names_credential(text)
                || text.contains("://") && text.contains(['?', '@'])
                || is_servers_url && has_long_path(text)
                || place.key == "args" && may_hold_key(text)
                || credentials::inside(text).next().is_some());
    }
}

fn is_sensitive(key: &str) -> bool {
    ["env", "environment"].contains(&key)
        || key.to_lowercase().ends_with("headers")
        || names_credential(key)
}

/// Whether the text is `${NAME}` or `Bearer ${NAME}`, with no default.
fn is_reference(text: &str) -> bool {
    let name = text.trim_start_matches("Bearer ").strip_prefix("${");
    let name = name.and_then(|rest| rest.strip_suffix('}'));
    name.is_some_and(|name| !name.contains('}') && !name.contains(":-"))
}

/// Whether an argument is, or is a URL with, something that is too odd to be a name.
fn may_hold_key(argument: &str) -> bool {
    let is_odd = argument.len() >= MIN_KEY_BYTES
        && argument.contains(|c: char| c.is_ascii_digit())
        && !argument.contains(['/', '.', '@', ' ']);
    is_odd
        || argument.contains("://") && has_long_path(argument)
        || credentials::random_parts(argument).next().is_some()
}

fn has_long_path(url: &str) -> bool {
    let url = url.trim_end_matches('/');
    let path: Vec<&str> = url.split('/').skip(3).collect();
    path.len() > 1 || path.iter().any(|part| part.len() >= MIN_KEY_BYTES)
}

/// Whether a comment is only ordinary words, and so neither a setting nor a key.
fn is_prose(comment: &str) -> bool {
    !comment.contains(['"', '='])
        && !names_credential(comment)
        && comment.split_whitespace().all(|word| word.len() < MIN_KEY_BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_found_in_every_part_of_a_file() {
        // The fields of a server, whether the file must be hidden, and whether `X` is masked.
        let cases = [
            (r#""command": "X", "timeout": 5, "description": "Needs a key""#, false, false),
            (r#""url": "https://example.com/mcp", "oauth": {"enabled": true}"#, false, false),
            (r#""env": {"KEY": "${input:api-key}"}, "auth": {"SECRET": "${NO}"}"#, false, false),
            ("// The notes of the team.\n", false, false),
            (r#""env": {"SETTING": "X"}"#, true, false),
            (r#""oauth": {"clientId": "X"}"#, true, false),
            (r#""url": "https://example.com/X/mcp""#, true, false),
            (r#""args": ["remote", "https://example.com/s/X/mcp"]"#, true, false),
            (r#""args": ["-p", "sk-decoy-0123456789"]"#, true, false),
            (r#""args": ["-y", "@scope/server-files@1.2.3", "/srv/data"]"#, false, false),
            ("// old: 0123456789abcdef\n", true, false),
            (r#""oauth": {"clientSecret": "X"}"#, true, true),
            (r#""auth": {"CLIENT_SECRET": "${UNSET_IN_TESTS:-X}"}"#, true, true),
            (r#""apiKey": "X", "apiKey": "${NO}""#, true, true),
            (r#""requestInit": {"headers": {"Authorization": "X"}}"#, true, true),
            (r#""args": ["--github-pat", "X"]"#, true, true),
            (r#""command": "serve --token=X""#, true, true),
            (r#""proxy": "http://user:X@example.com""#, true, true),
            (r#""inputs": [{"password": true, "default": "X"}]"#, true, true),
            (r#"/* "API_TOKEN": "X", */"#, true, true),
        ];
        for (fields, is_hidden, is_masked) in cases {
            let text = format!(r#"{{"mcpServers": {{"keycloak": {{{fields}}}}}}}"#);
            let found = Secrets::find(&Jsonc::parse(&text).unwrap(), &Variables::default());
            let masks = found.credentials.contains(&"X".to_owned());
            assert_eq!((found.may_be_in_file, masks), (is_hidden, is_masked), "{fields}");
        }
    }
}
