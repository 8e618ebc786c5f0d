"""Goals through `serve`, and the MCP tool `delegate`."""

import json
from contextlib import closing

import pytest
from events import column
from harness import parse
from mcp_protocol.support import HANDSHAKE, Client
from models import Fail, Hang, call
from serve.support import Server, calls

from .support import ORCHESTRATOR, by_goal, done, summaries


@pytest.fixture
def serve(dispatcher, stack):
    return lambda *flags: stack.enter_context(closing(Server(dispatcher.start("serve", *flags))))


@pytest.fixture
def connect(dispatcher, stack):
    def start(*flags):
        client = stack.enter_context(closing(Client(dispatcher.start("mcp", *flags))))
        client.connect(HANDSHAKE)
        return client

    return start


def delegate(client, *tasks, **arguments):
    text, is_error = client.reply(client.begin("delegate", tasks=tasks, **arguments))
    return parse(text), is_error


def test_serve_runs_goals_in_the_foreground_and_the_background(serve, start_model):
    model = start_model(done)
    server = serve(*model.flags)
    assert summaries([server.run(goal="one")]) == ["one done"]
    assert sorted(model.last("one").tools) == ["read_file", "run", "search"]
    job = server.call("batch", tasks=[{"goal": "a"}, {"goal": "b"}], background=True)["job"]
    assert summaries(server.call("wait", job=job)) == ["a done", "b done"]


def test_a_served_goal_calls_its_host_s_tools(serve, start_model):
    model = start_model([call("price", item="tea"), done])
    server = serve(*model.flags)
    server.register("price")
    request = server.ask("run", goal="main")
    asked = server.tool_call()
    assert asked["params"]["params"] == {"item": "tea"}
    server.answer(asked, {"cents": 250})
    assert server.result(request)["evidence"]["calls"] == {"price": 1}
    assert model.replies() == [{"cents": 250}]


def test_a_served_goal_reports_progress_and_can_be_cancelled(serve, start_model):
    server = serve(*start_model([Hang()]).flags)
    request = server.ask("run", id="stuck", goal="main")
    assert server.progress() == {"task": "stuck", "message": "turn 1: waiting for the model"}
    assert server.call("cancel", id="stuck") == {"cancelled": True}
    assert server.result(request)["status"] == "cancelled"


def test_a_served_goal_cannot_choose_its_model(serve, start_model):
    model, other = start_model([]), start_model([])
    for server in [serve(*model.flags), serve()]:
        outcome = server.run(goal="main", model=other.name, base_url=other.url)
        assert outcome["status"] == "not_started" and "base_url" in outcome["error"]
    assert model.requests + other.requests == []


def test_a_served_goal_cannot_drop_its_owner_s_verifier(dispatcher, serve, start_model):
    dispatcher.write("no.sh", """echo '{"healthy":false}'""")
    dispatcher.write("yes.sh", """echo '{"healthy":true}'""")
    server = serve(*start_model(done).flags, "--verify=no.sh")
    assert server.run(goal="main")["status"] == "bad_result"
    dispatcher.write("out/no.sh", """echo '{"healthy":true}'""")
    for fields in [{"verify": "yes.sh"}, {"cwd": "out"}]:
        outcome = server.run(goal="main", **fields)
        assert outcome["status"] == "not_started" and "`verify`" in outcome["error"]


@pytest.mark.parametrize("field", ["env", "secret"])
def test_a_served_goal_takes_no_variables(serve, start_model, field):
    outcome = serve(*start_model([]).flags).run(goal="main", **{field: ["NAME=decoy-value"]})
    assert outcome["status"] == "not_started" and field in outcome["error"]


def test_a_goal_that_a_served_script_spawns_has_only_the_owner_s_variables(serve, start_model):
    model = start_model(
        [call("run", language="sh", code='echo "[${OWNER:-0}, ${SCRIPT:-0}]"'), done]
    )
    server = serve(*model.flags, "--allow-tool=spawn,run", "--env=OWNER=1")
    server.run(code=calls("spawn", goal="main"), env=["SCRIPT=1"])
    assert model.replies()[0]["result"] == [1, 0]


@pytest.mark.parametrize(
    ("flags", "tools"),
    [
        ([], ["read_file", "run", "search", "spawn"]),
        (["--allow-tool=read_file"], ["read_file"]),
        (["--allow-tool=read_file", ORCHESTRATOR], ["read_file", "spawn"]),
    ],
)
def test_a_served_goal_has_the_usual_tools_unless_its_owner_named_some(
    serve, start_model, flags, tools
):
    model = start_model(done)
    serve(*model.flags, *flags).run(goal="main", role="orchestrator")
    assert sorted(model.last().tools) == tools


def test_an_owner_s_leaf_role_is_a_bound(serve, start_model):
    outcome = serve(*start_model([]).flags, "--role=leaf").run(goal="main", role="orchestrator")
    assert outcome["status"] == "not_started" and "`role`" in outcome["error"]


def test_a_script_that_spawns_a_goal_cannot_deadlock_with_served_goals(serve, start_model):
    server = serve(*start_model(done).flags, "-j1", "--max-agents=1", "--allow-tool=spawn")
    server.register("hold")
    script = server.ask(
        "run", code="import subagent; subagent.call('hold')" + calls("spawn", goal="child")
    )
    holding = server.tool_call()
    assert summaries([server.run(goal="main")]) == ["main done"]
    server.answer(holding, {})
    assert summaries([server.result(script)["result"]]) == ["child done"]


def test_delegate_is_offered_only_with_a_model(connect, start_model):
    assert list(connect().tools()) == ["run", "jobs"]
    assert list(connect(*start_model([]).flags).tools()) == ["run", "jobs", "delegate"]


@pytest.mark.parametrize("stem", ["directory-with-a-long-name", "d", "каталог", 'a"b"c"d"e"f'])
def test_three_definitions_fit_in_2400_bytes(dispatcher, connect, start_model, stem):
    model = start_model([])
    flags = [*model.flags, "--allow-tool=*"]
    script = dispatcher.write("tool.sh", "echo 1")
    for number in range(40):
        for grant in ["read", "write"]:
            directory = dispatcher.cwd / f"{stem}{grant[0]}{number}"
            directory.mkdir()
            flags.append(f"--allow-{grant}={directory}")
        flags.append(f"--tool=tool_{number}={script}")
    flags.append("--allow-net=" + ",".join(start_model([]).address for _ in range(8)))
    tools = list(connect(*flags).tools().values())
    assert len(tools) == 3
    assert len(json.dumps(tools, separators=(",", ":"), ensure_ascii=False).encode()) <= 2400
    assert tools[2]["annotations"]["openWorldHint"] is True


def test_delegate_answers_with_a_line_for_each_goal(connect, start_model):
    model = start_model(by_goal(a=[done], b=[done], broken=[Fail(400)]))
    client = connect(*model.flags)
    outcomes, is_error = delegate(client, {"goal": "a", "context": "a hint"}, {"goal": "b"})
    assert (summaries(outcomes), is_error) == (["a done", "b done"], False)
    assert len(set(column(outcomes, "id"))) == 2 and all(column(outcomes, "evidence"))
    assert "a hint" in model.last("a").goal and "a hint" not in model.last("b").goal
    outcomes, is_error = delegate(client, {"goal": "broken"}, {"goal": "a"})
    assert (column(outcomes, "status"), is_error) == (["failed", "ok"], True)


def test_delegate_in_the_background(connect, start_model, gate):
    model = start_model(by_goal(stuck=[Hang()], slow=[gate]))
    client = connect(*model.flags)
    tasks = [{"id": name, "goal": name} for name in ["stuck", "slow"]]
    [started], _ = delegate(client, *tasks, background=True)
    job = started["job"]
    model.wait_for_requests(2)
    assert client.listed()[job]["state"] == "running"
    client.jobs("stop", id=job, task="stuck")
    gate.open()
    text, _ = client.reply(client.begin("jobs", action="wait", id=job))
    stuck, slow = parse(text)
    assert (stuck["status"], slow["status"]) == ("cancelled", "ok")
    assert "[assistant] slow done" in client.jobs("logs", id=slow["log"])


@pytest.mark.parametrize("tasks", [[], "a goal", None, [{"goal": "a"}] * 101])
def test_delegate_explains_its_arguments(connect, start_model, tasks):
    assert "`goal` and `context`" in connect(*start_model([]).flags).refusal(
        "delegate", tasks=tasks
    )


def test_delegate_cannot_widen_or_change_the_url(connect, start_model):
    model, other = start_model([]), start_model([])
    tasks = [{"goal": "a", "base_url": other.url}, {"goal": "b", "allow_write": ["."]}]
    outcomes, is_error = delegate(connect(*model.flags), *tasks)
    assert (column(outcomes, "status"), is_error) == (["not_started"] * 2, True)
    assert model.requests + other.requests == []
