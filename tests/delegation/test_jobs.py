"""Subagents in the background, and after their owner has died."""

import json
import signal
from contextlib import closing

from events import Watched, children, column, finish, read_line
from harness import wait_for
from models import Call, Hang, calls
from operations.support import manifest

from .support import ORCHESTRATOR, by_goal, done, shell, spawns, summaries

LINGERS = shell("echo $$ >out/pid; sleep 90")


def goals(*names):
    return [{"id": name, "goal": name} for name in names]


def doing(dispatcher):
    [line] = dispatcher.lines("jobs")
    return json.dumps(line.get("doing"))


def test_jobs_shows_what_a_subagent_is_doing(dispatcher, start_model, jobs, site, gate):
    model = start_model([calls(Call("http", {"url": site.url("hold")})), gate])
    job = jobs.launch("agent", *model.flags, "--allow-tool=http", site.grant, "main")
    wait_for(lambda: "turn 1: http" in doing(dispatcher))
    site.release.set()
    wait_for(lambda: "turn 2: waiting for the model" in doing(dispatcher))
    gate.open()
    [outcome] = dispatcher.lines("wait", job)
    assert (outcome["result"], outcome["usage"]["turns"]) == ({"summary": "main done"}, 2)
    assert outcome["evidence"]["urls"] == [site.url("hold")]
    assert dispatcher.lines("wait", job) == [outcome]
    assert (jobs.states(), doing(dispatcher)) == ({job: "done"}, "null")


def test_stopping_a_job_ends_its_whole_tree(dispatcher, start_model, jobs, out):
    model = start_model(by_goal(main=[spawns("child")], child=[LINGERS]))
    job = jobs.launch("agent", *model.flags, ORCHESTRATOR, "--allow-write=out", "main")
    with closing(Watched(int(read_line(out / "pid")))) as code:
        assert dispatcher.call("stop", job).returncode == 0
        assert code.dies()
    [outcome] = dispatcher.lines("wait", job)
    assert (outcome["status"], jobs.states()) == ("cancelled", {job: "cancelled"})
    assert (outcome["usage"]["turns"], outcome["evidence"]["subagents"]) == (2, 1)
    assert outcome["evidence"]["files_changed"] == [str(out / "pid")]


def test_stopping_one_stuck_subagent_spares_the_rest(dispatcher, start_model, jobs, gate):
    model = start_model(by_goal(stuck=[Hang()], slow=[gate]))
    job = jobs.start(*goals("stuck", "slow"), flags=model.flags)
    model.wait_for_requests(2)
    assert dispatcher.call("stop", job, "stuck").returncode == 0
    gate.open()
    assert column(dispatcher.lines("wait", job), "status") == ["cancelled", "ok"]


def test_a_queued_subagent_that_is_stopped_never_asks(dispatcher, start_model, jobs, gate):
    model = start_model(gate)
    job = jobs.start(*goals("a", "b"), flags=[*model.flags, "--max-agents=1"])
    model.wait_for_requests(1)
    [queued] = {"a", "b"} - set(model.goals)
    assert dispatcher.call("stop", job, queued).returncode == 0
    wait_for(lambda: dispatcher.lines("jobs")[0]["finished"] == 1)
    gate.open()
    assert sorted(column(dispatcher.lines("wait", job), "status")) == ["cancelled", "ok"]
    assert queued not in model.goals


def test_an_interrupt_keeps_the_work_so_far(dispatcher, start_model):
    model = start_model([calls(Call("search", {"pattern": "x"}), text="Halfway."), Hang()])
    process = dispatcher.start("agent", *model.flags, "main")
    model.wait_for_requests(2)
    process.send_signal(signal.SIGINT)
    [outcome] = finish(process)
    assert (process.returncode, outcome["status"]) == (130, "cancelled")
    assert outcome["partial"]["summary"] == "Halfway."


def test_a_killed_owner_gives_unknown(dispatcher, start_model, jobs):
    model = start_model([shell("echo $$ >main.pid; sleep 90")])
    job = jobs.launch("agent", *model.flags, "--allow-write=.", "main")
    with closing(Watched(int(read_line(dispatcher.cwd / "main.pid")))) as code:
        jobs.kill_owner("main")
        assert code.dies()
    assert column(dispatcher.lines("wait", job), "status") == ["unknown"]
    assert (jobs.states(), len(model.requests)) == ({job: "unknown"}, 1)


def test_resume_runs_an_unknown_goal_only_when_told_to(dispatcher, start_model):
    model = start_model([Hang(), done])
    words = ["batch", *model.flags, "--resume=study", manifest(dispatcher, *goals("main"))]
    owner = dispatcher.start(*words)
    model.wait_for_requests(1)
    [pid] = [pid for runner in children(owner.pid) for pid in children(runner)]
    with closing(Watched(pid)) as subagent:
        owner.kill()
        owner.wait()
        assert subagent.dies()
    assert (column(dispatcher.lines(*words), "status"), model.goals) == (["unknown"], ["main"])
    assert summaries(dispatcher.lines(*words, "--retry-unknown")) == ["main done"]


def test_a_goal_that_was_only_queued_is_not_unknown(dispatcher, start_model):
    model = start_model([Hang(), done])
    tasks = manifest(dispatcher, *goals("a", "b"))
    words = ["batch", *model.flags, "--max-agents=1", "--resume=study", tasks]
    owner = dispatcher.start(*words)
    model.wait_for_requests(1)
    owner.kill()
    owner.wait()
    assert sorted(column(dispatcher.lines(*words), "status")) == ["ok", "unknown"]


def test_resume_pays_only_for_goals_that_changed(dispatcher, start_model):
    model = start_model(done)

    def batch(*tasks):
        return dispatcher.batch(*model.flags, "--resume=study", manifest(dispatcher, *tasks))

    same, reworded, informed = goals("same", "reworded", "informed")
    first = batch(same, reworded, informed)
    second = batch(same, {**reworded, "goal": "reworded anew"}, {**informed, "context": "news"})
    assert column(second, "resumed") == [True, None, None]
    assert all(second[0][key] == first[0][key] for key in ["result", "usage", "evidence"])
    assert sorted(model.goals[3:]) == ["informed", "reworded"]
