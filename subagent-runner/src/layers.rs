//! Checks that the crate's modules import each other in one direction only.

use std::fs;
use std::path::Path;

/// A module may import only from the rows after its own. The crate's documentation has this table.
const LAYERS: [&[&str]; 7] = [
    &["runner"],
    &["broker"],
    &["protocol"],
    &["watch"],
    &["sandbox"],
    &["sys", "tree"],
    &["procfs", "tmpdir", "wire"],
];

fn layer_of(module: &str) -> Option<usize> {
    LAYERS.iter().position(|layer| layer.contains(&module))
}

/// The code in a file, or in all the files under a directory, without comment lines.
fn code_in(path: &Path) -> String {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().map(|entry| code_in(&entry.unwrap().path())).collect();
    }
    let text = fs::read_to_string(path).unwrap();
    text.split_inclusive('\n').filter(|line| !line.trim_start().starts_with("//")).collect()
}

/// The top-level modules that `code` names after `crate::`, alone or in a `{...}` group.
fn imports_in(code: &str) -> Vec<&str> {
    let mut names = Vec::new();
    for rest in code.split("crate::").skip(1) {
        let words = rest.split(';').next().unwrap();
        let words = words.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
        let count = if rest.starts_with('{') { usize::MAX } else { 1 };
        names.extend(words.take(count).filter(|word| layer_of(word).is_some()));
    }
    names
}

#[test]
fn imports_are_found_in_groups_and_inline() {
    let code = "use crate::{lock, sys, tree::Process}; let a = crate::wire::send(runner);";
    assert_eq!(imports_in(code), ["sys", "tree", "wire"]);
}

#[test]
fn modules_import_only_from_lower_layers() {
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src")).unwrap() {
        let path = entry.unwrap().path();
        let module = path.file_stem().unwrap().to_str().unwrap();
        if matches!(module, "lib" | "layers") {
            continue;
        }
        let layer = layer_of(module).unwrap_or_else(|| panic!("add `{module}` to LAYERS"));
        for import in imports_in(&code_in(&path)) {
            assert!(import == module || layer_of(import) > Some(layer), "{module} uses {import}");
        }
    }
}
