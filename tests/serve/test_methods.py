"""Running, overlapping, queueing and cancelling tasks, and background jobs."""

import signal

import pytest
from events import children, column
from harness import PATIENCE, wait_for

from .support import LINGERS, echo, held


def test_run_answers_with_the_outcome_and_nothing_else(serve):
    server = serve()
    outcome = server.run(code="print('noise'); print(6 * 7)")
    assert outcome == {"id": "code", "status": "ok", "result": 42, "ms": outcome["ms"]}
    assert server.finish() == []


def test_a_script_gets_its_args_and_input(dispatcher, serve):
    dispatcher.write("both.sh", 'read -r input; echo "[$1,$input]"')
    outcome = serve().run(script="both.sh", args=["1"], input={"a": "é\u2028"})
    assert (outcome["id"], outcome["result"]) == ("both", [1, {"a": "é\u2028"}])


def test_a_failure_is_an_outcome(serve):
    outcome = serve().run(code="raise KeyError('mount')")
    assert outcome["status"] == "failed"
    assert "KeyError: 'mount'" in outcome["error"]


def test_a_batch_answers_in_the_order_of_its_tasks(serve):
    server = serve()
    server.register("hold")
    request = server.ask("batch", tasks=[held("a"), {"id": "b", "timout": 1}, held("c")])
    waiting = {call["params"]["task"]: call for call in [server.tool_call(), server.tool_call()]}
    server.answer(waiting["c"], "third")
    server.answer(waiting["a"], "first")
    outcomes = server.result(request)
    assert column(outcomes, "id") == ["a", "b", "c"]
    assert column(outcomes, "result") == ["first", None, "third"]
    assert outcomes[1]["status"] == "not_started"
    assert "`timeout`" in outcomes[1]["error"]


def test_a_later_request_overtakes_an_earlier_one(serve):
    server = serve()
    server.register("hold")
    slow = server.ask("run", **held("slow"))
    call = server.tool_call()
    assert server.run(**echo("quick"))["result"] == "quick"
    server.answer(call, "slow")
    assert server.result(slow)["result"] == "slow"


def test_jobs_bounds_the_tasks_of_all_requests_together(serve):
    server = serve("-j", 2)
    server.register("hold")
    batch = server.ask("batch", tasks=[held("a"), held("b")])
    first, second = server.tool_call(), server.tool_call()
    queued = server.ask("run", **echo("queued"))
    # Another server does the same work twice, which gives this one every chance to start it.
    other = serve()
    assert [other.run(**echo(n))["result"] for n in range(2)] == [0, 1]
    server.call("cancel", id="nobody")
    assert server.unclaimed == []
    server.answer(first, 1)
    assert server.result(queued)["result"] == "queued"
    server.answer(second, 1)
    assert column(server.result(batch), "status") == ["ok", "ok"]


def test_queued_tasks_start_in_order(dispatcher, serve):
    tasks = [{"code": f"echo {n} | tee -a order", "language": "sh"} for n in range(4)]
    serve("-j", 1, "--allow-write", ".").call("batch", tasks=tasks)
    assert (dispatcher.cwd / "order").read_text().split() == ["0", "1", "2", "3"]


def test_cancel_kills_a_running_task_and_frees_its_id(serve, watch):
    server = serve()
    request = server.ask("run", id="long", code=LINGERS)
    grandchild = watch(server.progress()["message"])
    assert server.call("cancel", id="long") == {"cancelled": True}
    assert server.result(request)["status"] == "cancelled"
    assert not grandchild.alive()
    assert server.call("cancel", id="long") == {"cancelled": False}
    assert server.run(**echo(1, id="long"))["status"] == "ok"


def test_a_queued_task_is_cancelled_without_running(dispatcher, serve):
    server = serve("-j", 1, "--allow-write", ".")
    server.register("hold")
    running = server.ask("run", **held("running"))
    call = server.tool_call()
    queued = server.ask("run", id="queued", code="touch ran; echo 1", language="sh")
    assert server.call("cancel", id="queued") == {"cancelled": True}
    assert server.result(queued)["status"] == "cancelled"
    server.answer(call, 1)
    assert server.result(running)["status"] == "ok"
    assert server.run(code="touch next; echo 1", language="sh")["status"] == "ok"
    assert [path.name for path in dispatcher.cwd.iterdir()] == ["next"]


def test_cancel_spares_the_rest_of_a_batch(serve):
    server = serve()
    server.register("hold")
    request = server.ask("batch", tasks=[held("a"), held("b")])
    waiting = {call["params"]["task"]: call for call in [server.tool_call(), server.tool_call()]}
    server.call("cancel", id="a")
    server.answer(waiting["b"], 1)
    assert column(server.result(request), "status") == ["cancelled", "ok"]


def test_progress_is_a_notification_and_never_the_result(serve):
    server = serve()
    code = "import subagent; subagent.progress('one'); print(1); subagent.progress('two')"
    assert server.run(id="steps", code=code)["result"] == 1
    assert server.finish() == [
        {"jsonrpc": "2.0", "method": "progress", "params": {"task": "steps", "message": message}}
        for message in ["one", "two"]
    ]


@pytest.mark.parametrize("method, params", [("run", held("a")), ("batch", {"tasks": [held("a")]})])
def test_a_background_job_is_named_at_once_and_waited_for(dispatcher, serve, method, params):
    server = serve()
    server.register("hold")
    job = server.call(method, background=True, **params)["job"]
    call = server.tool_call()
    waiting = server.ask("wait", job=job)
    assert column(dispatcher.lines("jobs"), "state") == ["running"]
    server.answer(call, "done")
    outcomes = server.result(waiting)
    assert column(outcomes, "result") == ["done"]
    assert server.call("wait", job=job) == dispatcher.lines("wait", job) == outcomes


def test_a_background_task_can_be_cancelled(serve, watch):
    server = serve()
    job = server.run(id="long", code=LINGERS, background=True)["job"]
    grandchild = watch(server.progress()["message"])
    assert server.call("cancel", id="long") == {"cancelled": True}
    assert column(server.call("wait", job=job), "status") == ["cancelled"]
    assert not grandchild.alive()


def test_wait_refuses_an_unknown_job_and_one_from_another_directory(serve, tmp_path_factory):
    here, elsewhere = serve(), serve(cwd=tmp_path_factory.mktemp("elsewhere"))
    job = elsewhere.run(**echo(1), background=True)["job"]
    assert column(elsewhere.call("wait", job=job), "result") == [1]
    assert job in here.error("wait", job=job)["message"]
    assert "nonesuch" in here.error("wait", job="nonesuch")["message"]


def test_closing_stdin_cancels_and_answers_every_request(serve, watch):
    server = serve("-j", 1)
    running = server.ask("run", code=LINGERS)
    grandchild = watch(server.progress()["message"])
    queued = server.ask("run", **echo(1))
    statuses = {response["id"]: response["result"]["status"] for response in server.finish()}
    assert statuses == {running: "cancelled", queued: "cancelled"}
    assert not grandchild.alive()


def test_closing_stdin_cancels_a_job_and_keeps_what_it_finished(dispatcher, serve, watch):
    server = serve("-j", 1)
    job = server.call("batch", tasks=[echo(1), {"code": LINGERS}], background=True)["job"]
    grandchild = watch(server.progress()["message"])
    assert server.finish() == []
    assert not grandchild.alive()
    assert column(dispatcher.lines("wait", job), "status") == ["ok", "cancelled"]
    assert column(dispatcher.lines("jobs"), "state") == ["cancelled"]


def test_sigterm_cancels_and_answers(serve, watch):
    server = serve()
    request = server.ask("run", code=LINGERS)
    grandchild = watch(server.progress()["message"])
    server.process.terminate()
    assert server.result(request)["status"] == "cancelled"
    assert server.process.wait(PATIENCE) == 128 + signal.SIGTERM
    assert not grandchild.alive()


def test_after_a_crash_a_job_that_was_only_queued_is_cancelled(dispatcher, serve, watch):
    server = serve("-j", 1)
    running = server.run(code=LINGERS, background=True)["job"]
    watch(server.progress()["message"])
    queued = server.run(**echo(1), background=True)["job"]
    # Foreground tasks have a queue of their own. This one gives the job time to reach its queue.
    assert server.run(**echo(2))["status"] == "ok"
    server.process.kill()
    server.process.wait(PATIENCE)
    assert column(dispatcher.lines("wait", running), "status") == ["unknown"]
    assert column(dispatcher.lines("wait", queued), "status") == ["cancelled"]


def test_idle_runners_go_after_a_burst(serve):
    server = serve("-j", 4, env={"DISPATCHER_KEEP_WARM": "1s"})
    server.register("hold")
    request = server.ask("batch", tasks=[held(name) for name in "abcd"])
    calls = [server.tool_call() for _ in range(4)]
    assert len(children(server.process.pid)) >= 4
    for call in calls:
        server.answer(call, 1)
    assert column(server.result(request), "status") == ["ok"] * 4
    wait_for(lambda: not children(server.process.pid))
    assert server.run(**echo("later"))["result"] == "later"
