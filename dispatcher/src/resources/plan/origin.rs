//! Where a task came from, if not from somebody who may grant anything.

use std::sync::Arc;

use super::Parent;
use crate::features::tools::Granted;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// From a parent agent.
    Served,
    /// Through `spawn`.
    Spawned,
    /// Through `run`, which counts toward no depth.
    Run,
    /// A named tool, which has grants of its own.
    Tool,
}

/// The task or parent agent that started a task.
#[derive(Clone, Debug)]
pub struct Origin {
    pub(crate) parent: Arc<Parent>,
    pub(super) route: Route,
    pub(crate) is_background: bool,
    /// Whether it asked to read less than its parent does.
    pub(super) narrows_reading: bool,
    /// What its parent could pass on when it arrived.
    pub(super) tools: Granted,
}

impl Origin {
    pub(crate) fn tool_of(parent: Arc<Parent>) -> Self {
        Self {
            parent,
            route: Route::Tool,
            is_background: false,
            narrows_reading: false,
            tools: Granted::default(),
        }
    }

    /// Whether it can only narrow what its parent has.
    pub(crate) fn is_bound(&self) -> bool {
        self.route != Route::Tool
    }

    /// How many times `spawn` was used on the way here.
    pub(crate) fn depth(&self) -> u32 {
        self.parent.depth + u32::from(self.route == Route::Spawned)
    }

    /// How many named tools were called on the way here.
    pub(crate) fn tool_depth(&self) -> u32 {
        self.parent.tool_depth + u32::from(self.route == Route::Tool)
    }
}
