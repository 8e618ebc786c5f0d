//! One table of a manifest as JSON text, and errors that point back into the file.

use std::fmt;

use serde::Deserialize;

use crate::core::text;

/// Something wrong on a line of a file.
#[derive(Debug)]
pub struct Fault {
    pub line: usize,
    pub message: String,
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}: {}", self.line, self.message)
    }
}

/// Every format is read by one deserializer, so that all give the same tasks and the same errors.
#[derive(Debug)]
pub struct Entry<Text = String> {
    pub json: Text,
    /// The line of the file on which it starts.
    pub line: usize,
    /// For JSON that was made from TOML, the file's line for each of its own.
    pub line_map: Vec<usize>,
}

/// `[defaults]`, `[model]`, each `[[task]]` and each `[tool.NAME]` of a file.
#[derive(Default)]
pub struct Tables {
    pub defaults: Option<Entry>,
    pub model: Option<Entry>,
    pub tasks: Vec<Entry>,
    pub tools: Vec<(String, Entry)>,
}

/// Reads a JSON object that came from no file, with errors as good as a manifest's.
pub fn parse_object<T: serde::de::DeserializeOwned>(json: &str) -> Result<T, String> {
    Entry::at(1, json).parse().map_err(|fault| fault.message)
}

/// The `id` of a task that is otherwise unreadable.
pub fn given_id(json: &str) -> Option<String> {
    #[derive(Deserialize)]
    struct Named {
        id: String,
    }
    parse_object(json).ok().map(|named: Named| named.id)
}

impl<Text: AsRef<str>> Entry<Text> {
    pub fn at(line: usize, json: Text) -> Self {
        Self { json, line, line_map: Vec::new() }
    }

    pub fn fault(&self, message: String) -> Fault {
        Fault { line: self.line, message }
    }

    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Fault> {
        let json = self.json.as_ref();
        if json.trim().is_empty() {
            return Err(self.fault("the file is empty".into()));
        }
        // Serde would take an array as the fields in order.
        if !json.trim_start().starts_with('{') {
            return Err(self.fault("expected an object, in braces".into()));
        }
        serde_json::from_str(json).map_err(|error| {
            let tracked =
                serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json));
            let field = tracked.map(drop::<T>).err().map(|error| error.path().to_string());
            let index = error.line().saturating_sub(1);
            let line = self.line_map.get(index).copied().unwrap_or(self.line + index);
            Fault { line, message: describe(&error, field.filter(|_| error.is_data())) }
        })
    }
}

pub fn describe(error: &serde_json::Error, field: Option<String>) -> String {
    let message = error.to_string();
    let message = message.rsplit_once(" at line ").map_or(&*message, |(message, _)| message);
    let unknown =
        message.strip_prefix("unknown field `").and_then(|m| m.rsplit_once("`, expected"));
    match (unknown, field.filter(|field| field != ".")) {
        (Some((name, known)), _) => unknown_field(name, known.split('`').skip(1).step_by(2)),
        (None, Some(field)) if matches!(&*field, "env" | "secret") => {
            format!(r#"`{field}` is a list, such as ["NAME", "NAME=VALUE"]"#)
        }
        (None, Some(field)) => format!("`{field}`: {}", message.replace("a sequence", "a list")),
        (None, None) if error.is_syntax() => {
            format!("not JSON: {message} at column {}", error.column())
        }
        (None, None) => message.to_owned(),
    }
}

pub fn unknown_field<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> String {
    let name = text::one_line(name, 60);
    let nearest = text::nearest(&name, known).unwrap_or_default();
    format!("unknown field `{name}`; the nearest is `{nearest}`")
}

/// Turns byte offsets into line numbers.
pub struct LineIndex(Vec<usize>);

impl LineIndex {
    pub fn new(text: &str) -> Self {
        Self(memchr::memchr_iter(b'\n', text.as_bytes()).collect())
    }

    pub fn line_at(&self, offset: usize) -> usize {
        self.0.partition_point(|&newline| newline < offset) + 1
    }
}
