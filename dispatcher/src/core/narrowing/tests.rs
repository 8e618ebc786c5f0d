use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::core::task::ResolvedTask;

/// The bounds of a task that has these fields.
fn task(mut fields: Value) -> Bounds {
    fields["code"] = "".into();
    let ResolvedTask { env, cold, limits, grants, goal_options, .. } =
        ResolvedTask::of_json(fields);
    let owners_env = env.clone();
    let max_timeout = limits.timeout;
    let cwd = "/work".into();
    Bounds { cwd, env, owners_env, cold, limits, max_timeout, grants, goal_options, server: None }
}

/// The bounds of a server that has these flags, and `--max-timeout 100`.
fn server(flags: Value) -> Bounds {
    let written: Task = serde_json::from_str(&flags.to_string()).unwrap();
    let server = Some(ServerDefaults::of(&written));
    Bounds { server, max_timeout: Duration::from_secs(100), ..task(flags) }
}

fn narrowed(parent: &Bounds, mut fields: Value) -> Result<Narrowed, Excess> {
    if fields.get("goal").is_none() && fields.get("script").is_none() {
        fields["code"] = "".into();
    }
    narrow(Asked::parse(&fields.to_string()).unwrap(), parent)
}

fn child(parent: &Bounds, fields: Value) -> ResolvedTask {
    narrowed(parent, fields).unwrap().task.resolve().unwrap()
}

fn excess(parent: &Bounds, fields: Value) -> Option<Excess> {
    narrowed(parent, fields).err()
}

#[test]
fn each_limit_can_be_repeated_or_lowered_and_not_raised() {
    let fields = "grace idle_timeout cpu_time memory processes max_file max_disk max_output max_result \
        max_calls max_turns max_tokens max_summary";
    for field in fields.split_whitespace() {
        let parent = task(json!({ field: 10 }));
        assert_eq!(excess(&parent, json!({ field: 9 })), None, "{field}");
        assert_eq!(excess(&parent, json!({ field: 10 })), None, "{field}");
        assert_eq!(excess(&parent, json!({ field: 11 })), Some(Excess::Field(field)));
    }
}

#[test]
fn a_default_of_the_parents_is_a_bound_too() {
    let parent = task(json!({}));
    assert_eq!(excess(&parent, json!({"memory": "2G"})), Some(Excess::Field("memory")));
    assert_eq!(excess(&parent, json!({"max_turns": 51})), Some(Excess::Field("max_turns")));
    assert_eq!(excess(&parent, json!({"cpu_time": "1h", "max_summary": 9000})), None);
}

#[test]
fn a_served_task_may_outlast_the_default_timeout_up_to_the_maximum() {
    let parent = server(json!({"timeout": 5, "model": "a/b"}));
    let seconds = |fields| child(&parent, fields).limits.timeout.as_secs();
    assert_eq!(seconds(json!({})), 5);
    assert_eq!(seconds(json!({"timeout": 100})), 100);
    assert_eq!(seconds(json!({"goal": "a"})), 100);
    let max = Duration::from_secs(100);
    assert_eq!(excess(&parent, json!({"timeout": 101})), Some(Excess::Timeout { max }));
}

#[test]
fn the_attempts_of_a_served_task_must_fit_in_the_maximum_timeout() {
    let retrying = |count| json!({"timeout": 32, "retry_delay": 2, "retries": count});
    assert_eq!(excess(&server(json!({})), retrying(2)), None);
    assert_eq!(excess(&server(json!({})), retrying(3)), Some(Excess::Field("retries")));
    assert_eq!(excess(&server(json!({"retries": 3})), retrying(3)), None);
    assert_eq!(excess(&task(json!({"timeout": 32})), retrying(100)), None);
}

#[test]
fn a_protection_can_be_turned_on_and_not_off() {
    let (on, off) = (task(json!({})), task(json!({"sandbox": false, "watch": false})));
    assert_eq!(excess(&on, json!({"sandbox": false})), Some(Excess::Field("sandbox")));
    assert_eq!(excess(&on, json!({"watch": false})), Some(Excess::Watch));
    let inherited = child(&off, json!({})).grants;
    assert!(!inherited.sandbox && !inherited.watch);
    let stricter = child(&off, json!({"sandbox": true, "watch": true})).grants;
    assert!(stricter.sandbox && stricter.watch);
}

#[test]
fn a_network_must_be_within_the_parents() {
    for (parents, asked, is_allowed) in [
        (json!(true), json!(["a:1"]), true),
        (json!(["a"]), json!(["a:1"]), true),
        (json!(["a:1"]), json!(["a"]), false),
        (json!(["a:1"]), json!(["b:1"]), false),
        (json!(["a"]), json!(true), false),
        (json!(false), json!([]), true),
    ] {
        let found = excess(&task(json!({"allow_net": parents})), json!({"allow_net": asked}));
        assert_eq!(found.is_none(), is_allowed, "{asked} under {parents}");
    }
}

#[test]
fn a_list_that_is_given_replaces_the_parents_even_if_it_is_empty() {
    let parent = task(json!({"allow_write": ["/a"], "allow_socket": ["/b"], "allow_net": true}));
    let inherited = child(&parent, json!({})).grants;
    assert_eq!((inherited.allow_write.len(), inherited.allow_socket.len()), (1, 1));
    assert_eq!(inherited.network, Network::Open);
    let none =
        child(&parent, json!({"allow_write": [], "allow_socket": [], "allow_net": []})).grants;
    assert!(none.allow_write.is_empty() && none.allow_socket.is_empty());
    assert_eq!(none.network, Network::default());
}

#[test]
fn code_inherits_tools_and_a_script_must_name_them() {
    let tools = |fields| child(&task(json!({})), fields).grants.allow_tool;
    assert_eq!(tools(json!({})), ["*"]);
    assert!(tools(json!({"allow_tool": []})).is_empty());
    assert!(tools(json!({"script": "a.py"})).is_empty());
}

#[test]
fn reading_can_only_shrink() {
    let workspace = task(json!({"read": "workspace"}));
    assert_eq!(excess(&workspace, json!({"read": "machine"})), Some(Excess::Field("read")));
    let reads_less = |fields| narrowed(&task(json!({})), fields).unwrap().reads_less;
    assert!(!reads_less(json!({})) && !reads_less(json!({"read": "machine"})));
    assert!(reads_less(json!({"read": "workspace"})) && reads_less(json!({"allow_read": []})));
}

#[test]
fn a_goal_reads_the_machine_only_if_somebody_chose_that() {
    let read_under = |parent| child(&task(parent), json!({"goal": "a"})).grants.read;
    assert_eq!(read_under(json!({"model": "a/b"})), Read::Workspace);
    assert_eq!(read_under(json!({"model": "a/b", "read": "machine"})), Read::Machine);
}

#[test]
fn a_child_gets_no_variable_or_file_of_the_dispatchers() {
    let parent = task(json!({"env": ["SHARED"], "secret": ["KEY=decoy"]}));
    let unshared = Some(Excess::CallersVariable("OTHER".into()));
    assert_eq!(excess(&parent, json!({"env": ["SHARED", "OWN=1"]})), None);
    assert_eq!(excess(&parent, json!({"env": ["OTHER"]})), unshared);
    assert_eq!(excess(&parent, json!({"secret": ["KEY"]})), Some(Excess::CallersSecret));
    assert_eq!(excess(&parent, json!({"secret": ["KEY=@file"]})), Some(Excess::CallersSecret));
    assert!(child(&parent, json!({})).secrets.is_empty());
}

#[test]
fn a_goal_has_only_the_owners_variables() {
    let mut parent = task(json!({"model": "a/b", "env": ["OWNERS=1"]}));
    parent.env.push(Variable::parse("PATH=/planted"));
    assert_eq!(child(&parent, json!({"goal": "a"})).env, [Variable::parse("OWNERS=1")]);
    for field in ["env", "secret"] {
        let found = excess(&parent, json!({"goal": "a", field: ["A=1"]}));
        assert_eq!(found, Some(Excess::VariablesOfGoal));
    }
}

#[test]
fn the_model_is_the_owners_choice() {
    let parent = task(json!({"model": "a/b"}));
    assert_eq!(excess(&parent, json!({"model": "a/b"})), None);
    for fields in [json!({"model": "a/c"}), json!({"base_url": "x"}), json!({"with": "codex"})] {
        assert_eq!(excess(&parent, fields), Some(Excess::Model));
    }
}

#[test]
fn a_goal_cannot_escape_its_owners_verifier_or_role() {
    let parent = server(json!({"model": "a/b", "verify": "check.sh", "role": "leaf"}));
    let found = |field: &str, value: &str| excess(&parent, json!({"goal": "a", field: value}));
    assert_eq!(found("verify", "other.sh"), Some(Excess::Verify));
    assert_eq!(found("cwd", "elsewhere"), Some(Excess::Verify));
    assert_eq!(found("cwd", "/work"), None);
    assert_eq!(found("role", "orchestrator"), Some(Excess::Field("role")));
}

fn any_fields() -> impl Strategy<Value = Value> {
    let limits = "timeout grace idle_timeout memory cpu_time processes max_output max_file max_disk \
        max_result max_calls";
    let limit = (
        prop::sample::select(limits.split_whitespace().collect::<Vec<_>>()),
        (1..4u32).prop_map(|n| json!(n)),
    );
    let networks =
        [json!(true), json!(false), json!([]), json!(["a"]), json!(["a:1"]), json!(["a:2", "b"])];
    let others = networks.map(|grant| ("allow_net", grant)).into_iter().chain([
        ("read", json!("machine")),
        ("read", json!("workspace")),
        ("sandbox", json!(false)),
        ("watch", json!(false)),
    ]);
    let field = prop_oneof![limit, prop::sample::select(others.collect::<Vec<_>>())];
    prop::collection::vec(field, 0..5).prop_map(Value::from_iter)
}

/// All that a task may use, as numbers of which more is more.
fn allowances(limits: &Limits, grants: &Grants) -> Vec<u64> {
    let seconds = |time: Option<Duration>| time.map_or(u64::MAX, |time| time.as_secs());
    let times = [Some(limits.timeout), Some(limits.grace), limits.idle_timeout, limits.cpu_time];
    let sizes = [limits.memory, limits.max_disk, limits.max_output, limits.max_result];
    let hosts = ["a:1", "a:2", "a:3", "b:1", "c:1"];
    let mut all = vec![limits.processes.into(), limits.max_calls];
    all.extend(times.map(seconds));
    all.extend(sizes);
    all.extend([!grants.sandbox, !grants.watch, grants.read == Read::Machine].map(u64::from));
    all.extend(hosts.map(|host| u64::from(grants.network.covers(&host.parse().unwrap()))));
    all
}

proptest! {
    #![proptest_config(crate::core::seeded())]

    #[test]
    fn narrowing_never_widens(mut parents in any_fields(), asked in any_fields()) {
        parents["sandbox"] = true.into();
        let parent = task(parents);
        let most = allowances(&parent.limits, &parent.grants);
        let silent = child(&parent, json!({}));
        prop_assert_eq!(&allowances(&silent.limits, &silent.grants), &most);
        if let Ok(narrowed) = narrowed(&parent, asked) {
            let task = narrowed.task.resolve().unwrap();
            let own = allowances(&task.limits, &task.grants);
            prop_assert!(own.iter().zip(most).all(|(own, most)| *own <= most));
        }
    }
}
