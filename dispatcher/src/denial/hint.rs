//! The fewest flags that allow what was refused.

use std::path::Path;

use subagent_runner::sandbox::Remedy;

const MOST_FLAGS: usize = 8;

pub fn flags(remedies: Vec<Remedy>) -> String {
    if remedies.contains(&Remedy::NoSandbox) {
        return "--no-sandbox".into();
    }
    let reads = remedies.iter().filter_map(|remedy| match remedy {
        Remedy::Read(path) => Some(Path::new(path)),
        _ => None,
    });
    let reads: Vec<&Path> = reads.collect();
    let mut flags = Vec::new();
    for remedy in &remedies {
        let flag = match remedy {
            // So many files were refused that the script must be reading a directory.
            Remedy::Read(path) if reads.len() >= MOST_FLAGS => {
                let holds_all =
                    |directory: &&Path| reads.iter().all(|read| read.starts_with(directory));
                let path = Path::new(path);
                path_flag("--allow-read", path.ancestors().find(holds_all).unwrap_or(path))
            }
            Remedy::Read(path) => path_flag("--allow-read", path.as_ref()),
            Remedy::Write(path) => path_flag("--allow-write", path.as_ref()),
            Remedy::Socket(path) => path_flag("--allow-socket", path.as_ref()),
            Remedy::Destination(to) if !remedies.contains(&Remedy::Network) => net_flag(to),
            Remedy::Destination(_) | Remedy::Network | Remedy::NoSandbox => "--allow-net".into(),
        };
        if !flags.contains(&flag) && flags.len() < MOST_FLAGS {
            flags.push(flag);
        }
    }
    flags.join(" ")
}

pub fn path_flag(flag: &str, path: &Path) -> String {
    format!("{flag} {}", shlex::try_quote(&path.to_string_lossy()).unwrap_or_default())
}

pub fn net_flag(destination: &str) -> String {
    let quote = if destination.starts_with('[') { "'" } else { "" };
    format!("--allow-net={quote}{destination}{quote}")
}
