"""Tools that the host implements."""

import pytest

from .support import calls, echo, held


@pytest.mark.parametrize("result", [{"cents": 250}, None])
def test_a_call_reaches_the_host_and_its_result_the_script(serve, result):
    server = serve()
    server.register("price")
    request = server.ask("run", id="shop", code=calls("price", item="tea"))
    call = server.tool_call()
    assert call["params"] == {"task": "shop", "name": "price", "params": {"item": "tea"}}
    server.answer(call, result)
    assert server.result(request)["result"] == result


def test_an_error_reaches_the_script(serve):
    server = serve()
    server.register("hold")
    request = server.ask("run", **held("a"))
    server.send(id=server.tool_call()["id"], error={"code": -32000, "message": "no tea"})
    assert server.result(request)["result"] == {"code": "failed", "message": "no tea"}


def test_a_hundred_calls_overlap_and_are_answered_in_any_order(serve):
    server = serve()
    server.register("double")
    code = "import subagent; print(subagent.call_many(('double', {'n': n}) for n in range(100)))"
    request = server.ask("run", code=code)
    for call in reversed([server.tool_call() for _ in range(100)]):
        server.answer(call, 2 * call["params"]["params"]["n"])
    assert server.result(request)["result"] == list(range(0, 200, 2))


def test_registrations_add_up_and_are_described(serve):
    server = serve()
    assert server.register("a") == ["a"]
    assert server.register("b") == ["a", "b"]
    tools = server.run(code="import subagent; subagent.result(subagent.tools())")["result"]
    assert {tool["name"]: tool["description"] for tool in tools} == {"a": "Does a", "b": "Does b"}


@pytest.mark.parametrize("name", ["read_file", "progress", "two words", "", "mine"])
def test_a_bad_name_registers_nothing(dispatcher, serve, name):
    dispatcher.write("mine.sh", "echo 1")
    server = serve("--tool", "mine=mine.sh")
    error = server.error("register_tools", tools=[{"name": "fine"}, {"name": name}])
    assert error["code"] == -32602
    assert server.register() == []


def test_a_script_gets_only_the_tools_that_it_names(dispatcher, serve):
    dispatcher.write("caller.py", calls("hold"))
    server = serve()
    server.register("hold")
    assert server.run(script="caller.py")["result"]["code"] == "denied"
    request = server.ask("run", script="caller.py", allow_tool=["hold"])
    server.answer(server.tool_call(), "granted")
    assert server.result(request)["result"] == "granted"


def test_an_answer_after_its_task_has_ended_is_dropped(serve):
    server = serve()
    server.register("hold")
    request = server.ask("run", **held("a"))
    call = server.tool_call()
    server.call("cancel", id="a")
    assert server.result(request)["status"] == "cancelled"
    server.answer(call, "late")
    assert server.run(**echo(1))["result"] == 1
    assert server.finish() == []
