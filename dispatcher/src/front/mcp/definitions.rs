//! The tools as a model sees them. They are in its context on every turn, so each byte counts:
//! together they stay within 1,800.

use rmcp::model::{Tool, ToolAnnotations};
use serde_json::Value;

use crate::features::tools::schema_of;
use crate::resources::plan::{Parent, Powers};

/// The most bytes for each of the lists of what the sandbox allows.
const LIST_BYTES: usize = 56;

pub fn all(parent: &Parent) -> Vec<Tool> {
    let powers = &parent.powers;
    let run = format!(
        "Run code (Python by default) or a script, and get back only its conclusion. Use for noisy, \
         multi-step or independent work; calls overlap. Print JSON last; other output is dropped. \
         timeout is in seconds. `import subagent` (Node: require): .input{}. {}. Tools: {}",
        if powers.tools.is_empty() {
            ""
        } else {
            ", .call(tool, **params) (MCP tools give {content}), .tools(query) for schemas"
        },
        powers.sandbox(LIST_BYTES),
        Powers::list(&powers.tools, LIST_BYTES),
    );
    let params = "code? language?:python|sh|node script? args?:array input?:object timeout?:number background?:boolean";
    let hints = ToolAnnotations::new().read_only(powers.are_read_only());
    let jobs = "Manage background jobs, or read an outcome's log. id is the job or log.";
    let mut tools = vec![
        tool("run", &run, schema_of(params)).with_annotations(hints.clone()),
        tool("jobs", jobs, schema_of("action:list|wait|stop|logs id? task? offset?:integer")),
    ];
    if parent.has_model() {
        let mut schema = schema_of("tasks:array background?:boolean");
        schema["properties"]["tasks"]["items"] = schema_of("goal context?");
        let delegate = "Hand goals that need judgement to model subagents, which know only goal and context. Each returns a summary and evidence.";
        tools.push(tool("delegate", delegate, schema).with_annotations(hints));
    }
    tools
}

fn tool(name: &'static str, description: &str, schema: Value) -> Tool {
    Tool::new(name, description.to_owned(), rmcp::model::object(schema))
}
