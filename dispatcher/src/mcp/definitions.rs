//! The tools as a model sees them. They are in its context on every turn, so each byte counts:
//! together they stay within 1,800.

use rmcp::model::{Tool, ToolAnnotations};
use serde_json::Value;

use crate::plan::{Parent, Powers};
use crate::text;
use crate::tools::schema_of;

/// The most bytes for each of the lists of what the sandbox allows.
const LIST_BYTES: usize = 64;

pub fn all(parent: &Parent) -> Vec<Tool> {
    let powers = parent.powers();
    let run = format!(
        "Run code (Python by default) or a script, and get back only its conclusion. Use for noisy, \
         multi-step or independent work; calls overlap. Print JSON last; other output is dropped. \
         `import subagent`: .input{}. {}",
        if powers.tools.is_empty() {
            ""
        } else {
            ", .call(tool, **params), .tools(query) for schemas"
        },
        sandbox(&powers),
    );
    let hints = ToolAnnotations::new().read_only(powers.are_read_only());
    vec![
        tool(
            "run",
            run,
            schema_of("code? language?:python|sh|node script? args?:array input?:object timeout?:number background?:boolean"),
        )
        .with_annotations(hints),
        tool(
            "jobs",
            "Manage background jobs, or read an outcome's log. id is the job or log.".into(),
            schema_of("action:list|wait|stop|logs id? task? offset?:integer"),
        ),
    ]
}

fn tool(name: &'static str, description: String, schema: Value) -> Tool {
    Tool::new(name, description, rmcp::model::object(schema))
}

fn sandbox(powers: &Powers) -> String {
    let list = |always: &[&str], items: &[String]| {
        let all: Vec<&str> =
            always.iter().copied().chain(items.iter().map(String::as_str)).collect();
        let mut lines = (0..=LIST_BYTES).rev().map(|most| text::one_line(&all.join(","), most));
        let line = lines.find(|line| Value::from(&**line).to_string().len() <= LIST_BYTES);
        line.filter(|line| !line.is_empty()).unwrap_or_else(|| "none".into())
    };
    let tools = list(&[], &powers.tools);
    if !powers.is_sandboxed {
        return format!("No sandbox. Tools: {tools}");
    }
    format!(
        "Reads: {}. Writes: {}. Network: {}. Tools: {tools}",
        list(&[if powers.reads_machine { "all but homes" } else { "workspace" }], &powers.reads),
        list(&["$TMPDIR"], &powers.writes),
        list(&[], &powers.connects),
    )
}
