"""Subagents that delegate, and how many run at once."""

import os
import select

import pytest
from events import finish, next_outcome, send
from harness import PATIENCE
from models import Hang, call
from tools.support import patiently

from .support import ORCHESTRATOR, Crowd, by_goal, done, every_provider, shell, spawns, summaries

LOOK = call("search", pattern="x")


@pytest.mark.parametrize("flags", [[], ["--allow-tool=*", "--max-depth=3"]])
def test_a_leaf_cannot_delegate(agent, flags):
    through_code = call("run", code="import subagent; subagent.call('spawn', goal='child')")
    outcome, model = agent([spawns("child"), through_code, done], *flags)
    direct, ran = model.replies()
    assert "spawn" not in model.last().tools
    assert (direct["error"]["code"], ran["status"]) == ("denied", "denied")
    assert (outcome["evidence"]["subagents"], set(model.goals)) == (0, {"main"})


@every_provider
def test_children_are_in_their_parent_s_usage_and_evidence(agent, out):
    script = by_goal(main=[spawns("a", "b"), done], a=[shell("touch out/a"), done], b=[done])
    outcome, model = agent(script, ORCHESTRATOR, "--allow-write=out")
    assert summaries(model.replies()) == ["a done", "b done"]
    assert "spawn" not in model.last("a").tools
    assert (outcome["usage"]["turns"], outcome["usage"]["tokens"]) == (5, 550)
    evidence = outcome["evidence"]
    assert (evidence["subagents"], evidence["calls"]) == (2, {"spawn": 2, "run": 1})
    assert evidence["files_changed"] == [str(out / "a")]


def test_children_use_up_their_parent_s_turns(agent):
    script = by_goal(main=[spawns("a", "b", "c"), done], **dict.fromkeys("abc", [LOOK] * 9))
    outcome, model = agent(script, ORCHESTRATOR, "--max-turns=6")
    assert (outcome["limit"], outcome["usage"]["turns"]) == ("max_turns", 6)
    assert len(model.requests) == 6


def test_children_use_up_their_parent_s_tokens(agent):
    script = by_goal(main=[spawns("a"), done], a=[LOOK] * 9)
    outcome, model = agent(script, ORCHESTRATOR, "--max-tokens=400")
    assert (outcome["limit"], model.goals) == ("max_tokens", ["main", "a", "a", "a"])


def test_a_child_s_own_limit_leaves_its_parent_to_go_on(agent):
    script = by_goal(main=[spawns("a", max_turns=2), done], a=[LOOK] * 9)
    outcome, model = agent(script, ORCHESTRATOR)
    assert (outcome["status"], model.replies()[0]["limit"]) == ("ok", "max_turns")


def test_an_orchestrator_at_the_greatest_depth_is_a_leaf(agent):
    script = by_goal(main=[spawns("a", role="orchestrator"), done], a=[spawns("b"), done])
    outcome, model = agent(script, ORCHESTRATOR)
    assert "spawn" not in model.last("a").tools
    assert (model.replies("a")[0]["error"]["code"], outcome["evidence"]["subagents"]) == (
        "denied",
        1,
    )


@pytest.mark.parametrize("agents", [1, 2])
def test_a_tree_of_orchestrators_cannot_deadlock(dispatcher, start_model, agents):
    script = by_goal(
        top=[spawns("upper", "upper", role="orchestrator"), done],
        upper=[spawns("lower", "lower", role="orchestrator"), done],
        lower=[spawns("leaf", "leaf"), done],
        leaf=[shell("true"), done],
    )
    flags = [ORCHESTRATOR, f"--max-agents={agents}", "--max-depth=3", "-j2"]
    outcomes = dispatcher.batch(*start_model(script).flags, *flags, tasks=[{"goal": "top"}] * 3)
    assert summaries(outcomes) == ["top done"] * 3
    assert [outcome["evidence"]["subagents"] for outcome in outcomes] == [14] * 3
    assert [outcome["usage"]["turns"] for outcome in outcomes] == [30] * 3


@pytest.mark.parametrize(("flags", "size"), [([], 3), (["--max-agents=2"], 2)])
def test_max_agents_run_at_once(dispatcher, start_model, flags, size):
    crowd = Crowd(size)
    outcomes = dispatcher.batch(*start_model(crowd).flags, *flags, tasks=[{"goal": "a"}] * 6)
    assert (summaries(outcomes), crowd.most) == (["a done"] * 6, size)


def test_max_agents_holds_for_children(agent):
    crowd = Crowd(2)
    script = by_goal(main=[spawns(*"aaaaaa"), done], a=[crowd])
    _, model = agent(script, ORCHESTRATOR, "--max-agents=2")
    assert (summaries(model.replies()), crowd.most) == (["a done"] * 6, 2)


def test_queued_goals_do_not_hold_up_scripts(dispatcher, start_model, gate):
    model = start_model(gate)
    process = dispatcher.start("batch", *model.flags, "--max-agents=1", "--unordered", "-")
    # More than the default of -j.
    count = 4 * os.cpu_count() + 20
    send(process, *[{"goal": "a"}] * count, {"id": "script", "language": "sh", "code": "echo 1"})
    assert select.select([process.stdout], [], [], PATIENCE / 6)[0], "the script never ran"
    assert next_outcome(process)["id"] == "script"
    gate.open()
    assert summaries(finish(process)) == ["a done"] * count


def test_a_given_j_bounds_goals_too(dispatcher, start_model):
    crowd = Crowd(2)
    outcomes = dispatcher.batch(*start_model(crowd).flags, "-j2", tasks=[{"goal": "a"}] * 6)
    assert (summaries(outcomes), crowd.most) == (["a done"] * 6, 2)


def test_time_in_the_queue_is_not_on_the_clock(dispatcher, start_model):
    def attempt(seconds):
        model = start_model(by_goal(stuck=[Hang()], queued=[done]))
        tasks = [
            {"goal": "stuck", "timeout": seconds * 1.5},
            {"goal": "queued", "timeout": seconds},
        ]
        stuck, queued = dispatcher.batch(*model.flags, "--max-agents=1", tasks=tasks)
        assert stuck["status"] == "timeout"
        return model.goals if queued["status"] == "ok" else None

    assert patiently(attempt)[-1] == "queued"


def test_a_script_can_spawn_a_goal(dispatcher, start_model):
    model = start_model(done)
    code = "import subagent; subagent.result(subagent.call('spawn', goal='child'))"
    child = dispatcher.run(*model.flags, "--allow-tool=spawn", "--python", code)["result"]
    assert (child["result"], child["usage"]["turns"]) == ({"summary": "child done"}, 1)
    assert not model.last("child").tools
