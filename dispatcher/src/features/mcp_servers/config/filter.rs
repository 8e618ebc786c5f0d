//! The fields with which clients turn off a server, or some of its tools.
//!
//! Each client has its own names for them. All are obeyed, so that a tool that the user has turned
//! off in one client cannot be called through the same file here.

use anyhow::{Context, Result, bail};
use globset::{Glob, GlobSet, GlobSetBuilder};
use serde_json::Value;

/// These are paths within a server's entry, in the notation of JSON Pointer.
const INCLUDED_TOOLS: [&str; 7] = [
    "/includeTools",
    "/include_tools",
    "/enabledTools",
    "/enabled_tools",
    "/allowedTools",
    "/allowed_tools",
    "/tools/include",
];
const EXCLUDED_TOOLS: [&str; 7] = [
    "/excludeTools",
    "/exclude_tools",
    "/disabledTools",
    "/disabled_tools",
    "/disallowedTools",
    "/blockedTools",
    "/tools/exclude",
];
/// Each field, with the value that turns the server off.
const SWITCHES: [(&str, bool); 3] = [("disabled", true), ("enabled", false), ("isActive", false)];

/// These are paths from the top of the file.
const INCLUDED_SERVERS: [&str; 2] = ["/mcp/allowed", "/allowMCPServers"];
const EXCLUDED_SERVERS: [&str; 4] =
    ["/mcp/excluded", "/excludeMCPServers", "/disabledMcpServers", "/disabledMcpjsonServers"];

/// Which names the file lets through.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// A name must match each of these sets.
    included: Vec<GlobSet>,
    excluded: Vec<GlobSet>,
}

impl Filter {
    pub fn of_servers(file: &Value) -> Result<Self> {
        Ok(Self {
            included: sets(file, &INCLUDED_SERVERS)?,
            excluded: sets(file, &EXCLUDED_SERVERS)?,
        })
    }

    /// The filter for the tools of one server, which has this `entry` in the `file`.
    pub fn of_tools(file: &Value, server: &str, entry: &Value) -> Result<Self> {
        let mut included = sets(entry, &INCLUDED_TOOLS)?;
        let mut excluded = Vec::new();
        match &entry["tools"] {
            Value::Object(tools) => {
                let is_off = |setting: &Value| setting == false || is_off(setting).unwrap_or(true);
                let off = tools.iter().filter(|(_, setting)| is_off(setting));
                excluded.push(compile(off.map(|(name, _)| name.as_str()))?);
            }
            // A list of objects describes the tools, and does not choose among them.
            Value::Array(tools) if tools.iter().any(Value::is_object) => {}
            _ => included.extend(sets(entry, &["/tools"])?),
        }

        // An exclusion may put the name of the server before that of the tool.
        let prefixes = [
            format!("{server}."),
            format!("{server}__"),
            format!("mcp__{server}__"),
            format!("mcp_{server}_"),
        ];
        for (holder, path) in EXCLUDED_TOOLS.iter().flat_map(|path| [(file, path), (entry, path)]) {
            let names = names_at(holder, path)?.unwrap_or_default();
            let bare = names
                .iter()
                .filter_map(|name| prefixes.iter().find_map(|prefix| name.strip_prefix(prefix)));
            excluded.push(compile(bare.chain(names.iter().copied()))?);
        }
        Ok(Self { included, excluded })
    }

    pub fn allows(&self, name: &str) -> bool {
        self.included.iter().all(|set| set.is_match(name))
            && !self.excluded.iter().any(|set| set.is_match(name))
    }
}

/// Whether a field of the entry turns it off.
pub fn is_off(entry: &Value) -> Result<bool> {
    for (field, off) in SWITCHES {
        match entry[field] {
            Value::Bool(value) if value == off => return Ok(true),
            Value::Bool(_) | Value::Null => {}
            _ => bail!("`{field}` is true or false"),
        }
    }
    Ok(false)
}

/// A set for each of the paths that has a list.
fn sets(object: &Value, paths: &[&str]) -> Result<Vec<GlobSet>> {
    let lists = paths.iter().filter_map(|path| names_at(object, path).transpose());
    lists.map(|names| compile(names?.into_iter())).collect()
}

/// A string counts as a list whose names are separated by commas.
fn names_at<'a>(object: &'a Value, path: &str) -> Result<Option<Vec<&'a str>>> {
    let names = match object.pointer(path) {
        None | Some(Value::Null) => return Ok(None),
        Some(Value::String(names)) => Some(names.split(',').map(str::trim).collect()),
        Some(Value::Array(names)) => names.iter().map(Value::as_str).collect(),
        Some(_) => None,
    };
    names.map(Some).with_context(|| format!("`{}` is a list of names", path[1..].replace('/', ".")))
}

fn compile<'a>(patterns: impl Iterator<Item = &'a str>) -> Result<GlobSet> {
    let mut set = GlobSetBuilder::new();
    for pattern in patterns {
        // Gemini CLI lets arguments follow a name, as in `search(query)`.
        set.add(Glob::new(pattern.split_once('(').map_or(pattern, |(name, _)| name))?);
    }
    Ok(set.build()?)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn allowed(file: &Value, entry: &Value) -> String {
        let filter = Filter::of_tools(file, "s", entry).unwrap();
        Vec::from_iter(["get", "put", "rm"].into_iter().filter(|tool| filter.allows(tool)))
            .join(" ")
    }

    #[test]
    fn an_entry_chooses_its_tools() {
        let cases = [
            (json!({"includeTools": null, "alwaysAllow": ["get"]}), "get put rm"),
            (json!({"includeTools": ["get(key)"]}), "get"),
            (json!({"includeTools": []}), ""),
            (json!({"includeTools": ["get", "rm"], "excludeTools": ["rm"]}), "get"),
            (json!({"allowedTools": ["*t"], "enabled_tools": ["put", "rm"]}), "put"),
            (json!({"disabledTools": ["r*"], "disabled_tools": "get, other"}), "put"),
            (json!({"tools": ["*"]}), "get put rm"),
            (json!({"excludeTools": ["s.rm", "s__put"]}), "get"),
            (json!({"tools": ["put"]}), "put"),
            (json!({"tools": [{"name": "put"}]}), "get put rm"),
            (json!({"tools": {"include": ["get", "put"], "exclude": "put"}}), "get"),
            (json!({"tools": {"get": true, "put": false, "rm": {"enabled": false}}}), "get"),
        ];
        for (entry, tools) in cases {
            assert_eq!(allowed(&json!({}), &entry), tools, "{entry}");
        }
    }

    #[test]
    fn the_file_excludes_tools_of_any_server() {
        let file = json!({"excludeTools": ["rm"], "tools": {"exclude": ["s__put", "other__get"]}});
        assert_eq!(allowed(&file, &json!({})), "get");
    }

    #[test]
    fn a_filter_that_cannot_be_understood_is_refused() {
        for entry in [json!({"excludeTools": true}), json!({"includeTools": [1]})] {
            let why = Filter::of_tools(&json!({}), "s", &entry).unwrap_err();
            assert!(why.to_string().ends_with("Tools` is a list of names"), "{why}");
        }
        assert!(is_off(&json!({"enabled": "no"})).is_err());
    }
}
