//! How one task comes to start another, and how deep such a chain may go.

/// Named tools may call each other, but not for ever.
const MAX_NAMED_TOOL_DEPTH: u32 = 3;

/// How a task was started by its parent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// By a client of `serve` or `mcp`.
    Served,
    /// Through the tool `spawn`.
    Spawned,
    /// Through the tool `run`, which counts toward no depth.
    Run,
    /// As a named tool, which has grants of its own and is not narrowed.
    NamedTool,
}

/// How many tasks of each kind stand between a task and the user or client who began the chain.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Depth {
    spawned: u32,
    named_tools: u32,
}

impl Depth {
    /// The depth of a child that a task at this depth starts by `route`.
    #[must_use]
    pub fn below(self, route: Route) -> Self {
        Self {
            spawned: self.spawned + u32::from(route == Route::Spawned),
            named_tools: self.named_tools + u32::from(route == Route::NamedTool),
        }
    }

    /// How many more levels `spawn` may make, under `--max-depth`.
    pub fn spawns_left(self, max_depth: u32) -> u32 {
        max_depth.saturating_sub(self.spawned)
    }

    pub fn may_spawn(self, max_depth: u32) -> bool {
        self.spawns_left(max_depth) > 0
    }

    pub fn may_call_named_tool(self) -> bool {
        self.named_tools < MAX_NAMED_TOOL_DEPTH
    }

    /// Whether the task is a named tool that another named tool has called.
    pub fn is_nested_named_tool(self) -> bool {
        self.named_tools > 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn depth_after(routes: &[Route]) -> Depth {
        routes.iter().fold(Depth::default(), |depth, &route| depth.below(route))
    }

    #[test]
    fn only_spawn_counts_toward_the_maximum_depth() {
        assert!(depth_after(&[Route::Served, Route::Run, Route::NamedTool]).may_spawn(1));
        assert!(!depth_after(&[Route::Spawned, Route::NamedTool]).may_spawn(1));
        assert!(depth_after(&[Route::Spawned]).may_spawn(2));
    }

    #[test]
    fn named_tools_call_each_other_three_deep() {
        assert!(depth_after(&[Route::NamedTool; 2]).may_call_named_tool());
        assert!(!depth_after(&[Route::NamedTool; 3]).may_call_named_tool());
    }
}
