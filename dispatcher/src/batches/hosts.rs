//! Running a batch on each of many hosts.

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use futures_util::stream::{self, BoxStream, StreamExt};

use super::item::{Item, tasks_at_once};
use crate::core::text;
use crate::features::context::Rejection;
use crate::features::remote::{Machine, Placement};
use crate::resources::queue::Queue;

/// The most tasks that wait in memory for their hosts.
const MAX_WAITING: usize = 20_000;

/// The machines that a batch runs on.
pub struct Hosts {
    names: Vec<String>,
    /// The dispatcher's path on each, if it is not in a usual place.
    pub binary: Option<String>,
    /// How many are connected at once.
    pub max_connected: NonZeroUsize,
}

impl Hosts {
    /// The hosts that are named, and those in a file with one on each line and `#` for comments.
    pub fn new(named: &[String], file: Option<&Path>, max_connected: NonZeroUsize) -> Result<Self> {
        let listed = file.map(text::read).transpose()?.unwrap_or_default();
        let lines = listed.split(['\n', '\r']).filter_map(|line| line.split('#').next());
        let lines = lines.map(str::trim).filter(|line| !line.is_empty());
        let mut names = Vec::new();
        let mut seen = HashSet::new();
        for name in named.iter().map(String::as_str).chain(lines) {
            ensure!(is_host_name(name), "`{name}` is not a host; give [USER@]NAME");
            if seen.insert(name) {
                names.push(name.to_owned());
            }
        }
        ensure!(!names.is_empty(), "there are no hosts to run on");
        Ok(Self { names, binary: None, max_connected })
    }

    /// How many there are.
    pub fn count(&self) -> usize {
        self.names.len()
    }

    /// Every task for the first host, then for the next. `jobs` is how many run at once on each.
    /// Also returns the [`crate::Batch::jobs`] that keeps all connections busy.
    pub fn spread(
        self,
        items: Vec<Item>,
        jobs: Option<NonZeroUsize>,
    ) -> (BoxStream<'static, Item>, Option<NonZeroUsize>) {
        let max_connected = self.max_connected.get();
        let window = NonZeroUsize::new(items.len().saturating_mul(max_connected).min(MAX_WAITING));
        let items = Arc::new(items);
        let connections = Queue::new(max_connected);
        let spread = stream::iter(self.names).flat_map(move |name| {
            let tasks = Queue::new(tasks_at_once(jobs));
            let machine =
                Arc::new(Machine::new(name, self.binary.clone(), tasks, connections.clone()));
            let items = Arc::clone(&items);
            stream::iter(0..items.len()).map(move |index| place(items[index].clone(), &machine))
        });
        (spread.boxed(), window)
    }
}

/// ssh would read a leading `-` as an option, and puts the name into a `ProxyCommand`, which a shell
/// runs.
fn is_host_name(name: &str) -> bool {
    let is_plain = |c: char| c.is_alphanumeric() || "@.-_:[]%/+".contains(c);
    !name.is_empty() && !name.starts_with('-') && name.chars().all(is_plain)
}

fn place(item: Item, machine: &Arc<Machine>) -> Item {
    let mut placed = item.map_err(|why| Rejection { host: Some(machine.name.clone()), ..why })?;
    let manifest_directory = placed.manifest_directory.clone();
    placed.context.placement = Some(Placement { machine: Arc::clone(machine), manifest_directory });
    Ok(placed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_name_cannot_be_an_option_or_a_command() {
        for name in ["db", "me@db.example.com", "ssh://me@[::1]:2222"] {
            assert!(is_host_name(name), "{name}");
        }
        for name in ["", "-oProxyCommand=x", "db;x", "$(x)", "a b"] {
            assert!(!is_host_name(name), "{name}");
        }
    }
}
