//! The fewest flags that allow all that was refused.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::path::Path;

use subagent_runner::sandbox::Remedy;

const NO_SANDBOX: &str = "--no-sandbox";
/// With refusals in this many of its entries, a directory is proposed in their place.
const MANY_ENTRIES: usize = 4;
/// Beyond this many paths, two entries are enough for that.
const MANY_PATHS: usize = 16;
/// Nobody would paste, or check, a longer hint.
const MAX_BYTES: usize = 16 << 10;

/// Whether a directory holds too much to be proposed for the sake of some files in it.
type IsTooWide<'a> = &'a dyn Fn(&Path) -> bool;

/// The flags, ready to be pasted into a shell.
pub fn flags(remedies: &[&Remedy], is_too_wide: IsTooWide<'_>) -> String {
    let of_sandbox = sandbox_flags(remedies, is_too_wide)
        .filter(|flags| flags.iter().map(String::len).sum::<usize>() <= MAX_BYTES)
        .unwrap_or_else(|| vec![NO_SANDBOX.into()]);
    let others = remedies.iter().filter(|remedy| matches!(remedy, Remedy::Flag(_)));
    let others: BTreeSet<String> = others.map(|remedy| flag_for(remedy)).collect();
    Vec::from_iter(of_sandbox.into_iter().chain(others)).join(" ")
}

/// The one flag that gives this remedy.
pub fn flag_for(remedy: &Remedy) -> String {
    let quote =
        |word: &OsStr| shlex::try_quote(&word.to_string_lossy()).unwrap_or_default().into_owned();
    match remedy {
        Remedy::Read(path) => format!("--allow-read {}", quote(path)),
        Remedy::ReadEach(paths) => {
            Vec::from_iter(paths.iter().map(|path| format!("--allow-read {}", quote(path))))
                .join(" ")
        }
        Remedy::Write(path) => format!("--allow-write {}", quote(path)),
        Remedy::Socket(path) => format!("--allow-socket {}", quote(path)),
        Remedy::Destination(to) => format!("--allow-net={}", quote(to.as_ref())),
        Remedy::Network => "--allow-net".into(),
        Remedy::NoSandbox => NO_SANDBOX.into(),
        Remedy::Flag(flag) => flag.clone(),
    }
}

/// `None` if only lifting the sandbox will do.
fn sandbox_flags(remedies: &[&Remedy], is_too_wide: IsTooWide<'_>) -> Option<Vec<String>> {
    let mut reads = BTreeSet::new();
    let mut writes = BTreeSet::new();
    let mut sockets = BTreeSet::new();
    let mut network = BTreeSet::new();
    let needs_whole_network = remedies.contains(&&Remedy::Network);
    for remedy in remedies {
        match remedy {
            Remedy::Read(path) => _ = reads.insert(printable(path.as_ref(), is_too_wide)?),
            Remedy::ReadEach(paths) => {
                for path in paths {
                    reads.insert(printable(path.as_ref(), is_too_wide)?);
                }
            }
            Remedy::Write(path) => _ = writes.insert(printable(path.as_ref(), is_too_wide)?),
            Remedy::Socket(path) => _ = sockets.insert(printable(path.as_ref(), is_too_wide)?),
            Remedy::Destination(_) if needs_whole_network => {}
            Remedy::Destination(_) | Remedy::Network => _ = network.insert(flag_for(remedy)),
            Remedy::NoSandbox => return None,
            Remedy::Flag(_) => {}
        }
    }
    let writes = gathered(writes, is_too_wide);
    reads.retain(|path| !path.ancestors().any(|place| writes.contains(place)));
    let reads = gathered(reads, is_too_wide).into_iter().map(|path| Remedy::Read(path.into()));
    let writes = writes.into_iter().map(|path| Remedy::Write(path.into()));
    let sockets = sockets.into_iter().map(|path| Remedy::Socket(path.into()));
    let of_paths = reads.chain(writes).chain(sockets).map(|remedy| flag_for(&remedy));
    Some(of_paths.chain(network).collect())
}

/// The path, or else the nearest directory above it whose name survives JSON and a terminal.
fn printable<'a>(path: &'a Path, is_too_wide: IsTooWide<'_>) -> Option<&'a Path> {
    let is_printable =
        |path: &&Path| path.to_str().is_some_and(|text| !text.contains(char::is_control));
    let nearest = path.ancestors().find(is_printable)?;
    (nearest == path || nearest.is_absolute() && !is_too_wide(nearest)).then_some(nearest)
}

/// Paths that cover all of `paths`, with directories in place of their many entries.
fn gathered<'a>(paths: BTreeSet<&'a Path>, is_too_wide: IsTooWide<'_>) -> BTreeSet<&'a Path> {
    let paths = with_directories(paths, MANY_ENTRIES, is_too_wide);
    if paths.len() > MANY_PATHS { with_directories(paths, 2, is_too_wide) } else { paths }
}

/// Proposes each directory in which at least `least` entries are, or hold, one of `paths`.
fn with_directories<'a>(
    mut paths: BTreeSet<&'a Path>,
    least: usize,
    is_too_wide: IsTooWide<'_>,
) -> BTreeSet<&'a Path> {
    let entries: BTreeSet<&Path> = paths.iter().flat_map(|path| path.ancestors()).collect();
    let mut counts = BTreeMap::<&Path, usize>::new();
    for directory in entries.into_iter().filter_map(Path::parent) {
        *counts.entry(directory).or_default() += 1;
    }
    counts.retain(|directory, count| *count >= least && !is_too_wide(directory));
    paths.extend(counts.into_keys());
    let is_redundant = |path: &Path| path.ancestors().skip(1).any(|above| paths.contains(above));
    paths.iter().copied().filter(|path| !is_redundant(path)).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn is_too_wide(directory: &Path) -> bool {
        Path::new("/home/me").starts_with(directory)
    }

    fn hint(remedies: &[Remedy]) -> String {
        flags(&Vec::from_iter(remedies), &is_too_wide)
    }

    fn reads(paths: &str) -> Vec<Remedy> {
        paths.split(' ').map(|path| Remedy::Read(path.into())).collect()
    }

    #[test]
    fn many_files_become_their_directory_but_never_a_home() {
        assert_eq!(hint(&reads("/a/1 /a/2")), "--allow-read /a/1 --allow-read /a/2");
        assert_eq!(hint(&reads("/a/1 /a/2 /a/3 /a/4/5")), "--allow-read /a");
        let in_home = hint(&reads("/home/me/1 /home/me/2 /home/me/3 /home/me/4"));
        assert_eq!(in_home.matches("--allow-read /home/me/").count(), 4);
    }

    #[test]
    fn a_wider_grant_makes_a_narrower_one_needless() {
        let to_host = Remedy::Destination("db:5432".into());
        let remedies =
            [Remedy::Read("/a/1".into()), Remedy::Write("/a".into()), to_host, Remedy::Network];
        assert_eq!(hint(&remedies), "--allow-write /a --allow-net");
    }

    #[test]
    fn a_tool_must_be_granted_even_without_the_sandbox() {
        let tool = Remedy::Flag("--allow-tool http".into());
        assert_eq!(
            hint(&[tool, Remedy::Network, Remedy::NoSandbox]),
            "--no-sandbox --allow-tool http"
        );
    }

    proptest! {
        #![proptest_config(crate::core::seeded())]

        #[test]
        fn a_shell_reads_the_hint_as_grants_that_cover_every_path(
            paths in prop::collection::vec("(/home/me)?(/[ab' $\n]{1,2}){2,4}", 1..40),
        ) {
            let remedies: Vec<Remedy> = paths.iter().map(|path| Remedy::Read(path.into())).collect();
            let words = shlex::split(&hint(&remedies)).unwrap();
            if words != [NO_SANDBOX] {
                let granted: Vec<&Path> = words.iter().skip(1).step_by(2).map(Path::new).collect();
                prop_assert!(!granted.iter().any(|path| is_too_wide(path)));
                for path in &paths {
                    prop_assert!(granted.iter().any(|root| Path::new(path).starts_with(root)));
                }
            }
        }
    }
}
