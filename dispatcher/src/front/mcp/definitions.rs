//! The tools as a model sees them. They are in its context on every turn, so each byte counts:
//! together they stay within 2,400.

use rmcp::model::{Tool, ToolAnnotations};
use schemars::JsonSchema;
use serde_json::{Map, Value};

use super::jobs;
use crate::batches::session::Session;
use crate::core::task::Language;
use crate::core::tools::schema_of;

/// The most bytes for each of the lists of what the sandbox allows.
const LIST_BYTES: usize = 56;

/// `run` takes every field of a task. These are the ones that a model is told of.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "only its schema is used")]
struct Run {
    code: Option<String>,
    language: Option<Language>,
    script: Option<String>,
    args: Option<Vec<String>>,
    input: Option<Map<String, Value>>,
    timeout: Option<f64>,
    background: Option<bool>,
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "only its schema is used")]
struct Delegate {
    tasks: Vec<Goal>,
    background: Option<bool>,
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "only its schema is used")]
struct Goal {
    goal: String,
    context: Option<String>,
}

pub fn all(session: &Session) -> Vec<Tool> {
    let grants = &session.grants;
    let calling = if grants.tools.is_empty() {
        ""
    } else {
        ", .call(tool, **params) (MCP tools give {content}), .tools(query) for schemas"
    };
    let run = format!(
        "Run code (Python by default) or a script, and get back only its conclusion. Use for noisy, \
         multi-step or independent work; calls overlap. Print JSON last; other output is dropped. \
         timeout is in seconds. `import subagent` (Node: require): .input{calling}. {}. Tools: {}",
        grants.sandbox(LIST_BYTES),
        grants.tool_list(LIST_BYTES),
    );
    let jobs = "Manage background jobs, or read an outcome's log. id is the job or log.";
    let delegate = "Hand goals that need judgement to model subagents, which know only goal and \
        context. Each returns a summary and evidence.";

    let is_read_only = grants.is_read_only();
    let changes = ToolAnnotations::new().read_only(is_read_only).destructive(!is_read_only);
    // `jobs` can stop a job. That can leave work half done only if jobs can change something.
    let job_hints = changes.clone().read_only(false).idempotent(true).open_world(false);
    let mut tools = vec![
        tool::<Run>("run", &run, changes.clone().open_world(!grants.is_closed())),
        tool::<jobs::Arguments>("jobs", jobs, job_hints),
    ];
    if session.has_model() {
        // A goal, and what its subagent reads, go to the model's provider.
        tools.push(tool::<Delegate>("delegate", delegate, changes.open_world(true)));
    }
    tools
}

fn tool<Arguments: JsonSchema>(
    name: &'static str,
    description: &str,
    hints: ToolAnnotations,
) -> Tool {
    Tool::new(name, description.to_owned(), rmcp::model::object(schema_of::<Arguments>()))
        .with_annotations(hints)
}
