//! `--each`, which multiplies the tasks of a batch, and `--only`, which picks among them.

use std::sync::Arc;

use futures_util::stream::{self, BoxStream, StreamExt};
use globset::{Glob, GlobMatcher};

use crate::batches::item::Item;
use crate::features::context::Rejection;

/// The task once for each target, with that as its last argument.
pub fn for_each(item: Item, targets: Arc<[String]>) -> BoxStream<'static, Item> {
    let Ok(original) = item else { return stream::iter([item]).boxed() };
    let copies = (0..targets.len()).map(move |index| {
        let mut copy = original.clone();
        copy.label = Some(format!("{}:{}", copy.task.name(), targets[index]));
        copy.task.id = None;
        copy.task.args.push(targets[index].clone().into());
        Ok(copy)
    });
    stream::iter(copies).boxed()
}

/// The tasks whose ids match one of the globs.
pub fn only(items: BoxStream<'static, Item>, globs: &[Glob]) -> BoxStream<'static, Item> {
    let mut selection =
        Selection(globs.iter().map(|glob| (glob.compile_matcher(), false)).collect());
    // `None` marks the end.
    let items = items.map(Some).chain(stream::iter([None]));
    let selected = items.flat_map(move |item| {
        stream::iter(match item {
            Some(Ok(one)) if !selection.matches(&one.task.name()) => Vec::new(),
            Some(item) => vec![item],
            None => selection.unused(),
        })
    });
    selected.boxed()
}

/// Each glob, and whether it has matched a task.
struct Selection(Vec<(GlobMatcher, bool)>);

impl Selection {
    fn matches(&mut self, id: &str) -> bool {
        let mut any_matches = false;
        for (_, has_matched) in self.0.iter_mut().filter(|(glob, _)| glob.is_match(id)) {
            *has_matched = true;
            any_matches = true;
        }
        any_matches
    }

    /// A glob that matches nothing, beside others that do, may be a mistyped check. So it gets an
    /// outcome. If none matches, the batch has no tasks, which is an error by itself.
    fn unused(&self) -> Vec<Item> {
        if self.0.iter().all(|(_, has_matched)| !has_matched) {
            return Vec::new();
        }
        let unused = self.0.iter().filter(|(_, has_matched)| !has_matched);
        unused
            .map(|(glob, _)| Err(Rejection::new(glob.glob().glob(), "--only matches no task")))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::batches::item::id_of;
    use crate::core::task::Task;

    #[test]
    fn a_glob_that_matches_nothing_is_reported_only_beside_one_that_does() {
        let selected = |globs: &[&str]| {
            let task = |id: &str| Ok(Task { id: Some(id.into()), ..Task::default() }.into());
            let globs: Vec<Glob> = globs.iter().map(|glob| Glob::new(glob).unwrap()).collect();
            let items = only(stream::iter(["disk", "dns", "tls"].map(task)).boxed(), &globs);
            items
                .map(|item| (id_of(&item), item.is_ok()))
                .collect::<Vec<_>>()
                .now_or_never()
                .unwrap()
        };
        assert_eq!(selected(&["d*", "dns"]), [("disk".into(), true), ("dns".into(), true)]);
        assert_eq!(selected(&["tls", "dsk"]), [("tls".into(), true), ("dsk".into(), false)]);
        assert_eq!(selected(&["dsk"]), []);
    }
}
