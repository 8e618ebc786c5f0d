use proptest::prelude::*;
use serde_json::json;
use subagent_runner::sandbox::ReadBase;

use super::*;

fn any_fields() -> impl Strategy<Value = serde_json::Value> {
    let limits = "timeout grace idle_timeout memory cpu_time processes max_output max_file max_result max_calls";
    let limit = (
        prop::sample::select(limits.split(' ').collect::<Vec<_>>()),
        (1..4u32).prop_map(|n| json!(n)),
    );
    let networks =
        [json!(true), json!(false), json!([]), json!(["a"]), json!(["a:1"]), json!(["a:2", "b"])];
    let others = networks.map(|grant| ("allow_net", grant)).into_iter();
    let others = others.chain([
        ("read", json!("machine")),
        ("read", json!("workspace")),
        ("sandbox", json!(false)),
    ]);
    let field = prop_oneof![limit, prop::sample::select(others.collect::<Vec<_>>())];
    prop::collection::vec(field, 0..5).prop_map(serde_json::Value::from_iter)
}

fn parent(task: Task) -> Arc<Parent> {
    let (implied, named, read, write) = Default::default();
    Arc::new(Parent {
        most_timeout: task.limits().timeout,
        task: Task { sandbox: None, ..task },
        grants: Some(Grants { base: ReadBase::Machine, implied, named, read, write }),
        tmpdir: None,
        tools: Granted::default(),
        secrets: Vec::new(),
        writable_by_lineage: Vec::new(),
        host: None,
        owners_env: Vec::new(),
        background_turns: Semaphore::new(1),
        powers: Powers::default(),
        depth: 1,
        tool_depth: 0,
        turns: Semaphore::new(1),
        spare: Semaphore::new(1),
    })
}

/// Everything that a task may use, as numbers of which more is more.
fn powers(task: &Task) -> Vec<u64> {
    let (limits, network) = (task.limits(), NetGrant::network(&task.allow_net));
    let seconds = |span: Option<Span>| span.map_or(u64::MAX, |span| span.0.as_secs());
    let reaches = ["a:1", "a:2", "a:3", "b:1", "c:1"]
        .map(|to| u64::from(network.covers(&to.parse().unwrap())));
    let mut powers = vec![
        limits.timeout.as_secs(),
        limits.grace.as_secs(),
        limits.memory,
        limits.processes.into(),
    ];
    powers.extend([limits.max_file, task.max_output(), task.max_result(), task.max_calls()]);
    powers.extend([seconds(task.idle_timeout), seconds(task.cpu_time)]);
    powers.extend([task.sandbox == Some(false), task.read != Some(Read::Workspace)].map(u64::from));
    powers.extend(reaches);
    powers
}

proptest! {
    #![proptest_config(crate::core::seeded())]

    #[test]
    fn narrowing_never_widens(theirs in any_fields(), asked in any_fields()) {
        let parent = parent(serde_json::from_str(&theirs.to_string()).unwrap());
        prop_assert_eq!(powers(&parent.child("{}", Route::Spawned).unwrap()), powers(&parent.task));
        if let Ok(child) = parent.child(&asked.to_string(), Route::Spawned) {
            prop_assert!(powers(&child).iter().zip(powers(&parent.task)).all(|(child, parent)| *child <= parent));
        }
    }
}
