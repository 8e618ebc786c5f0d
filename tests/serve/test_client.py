"""scripts/client/dispatcher_client.py, against the real server."""

import asyncio
import json
import queue
import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from dispatcher_client import AsyncClient, Client, DispatcherError
from events import column
from harness import PATIENCE

from .support import LINGERS, calls, echo

MEET = "import subagent; print(sorted(subagent.call_many(('meet', {'n': n}) for n in range(50))))"


@pytest.fixture
def place(dispatcher):
    return {"binary": dispatcher.binary, "cwd": dispatcher.cwd, "env": dispatcher.env}


@pytest.fixture
def news():
    return queue.SimpleQueue()


@pytest.fixture
def client(place, news):
    with Client(**place, on_progress=lambda task, message: news.put(message)) as client:
        yield client


def run_async(place, scenario):
    """Runs `scenario(client, news)`, where `news` is a queue of progress."""

    async def main():
        news = asyncio.Queue()
        async with AsyncClient(
            **place, on_progress=lambda _, text: news.put_nowait(text)
        ) as client:
            return await asyncio.wait_for(scenario(client, news), PATIENCE)

    return asyncio.run(main(), debug=True)


def test_run_batch_and_jobs(dispatcher, client):
    dispatcher.write("one.sh", "echo 1")
    outcome = client.run(script=Path("one.sh"))
    assert (outcome["id"], outcome["result"]) == ("one-1", 1)
    assert column(client.batch(echo(n) for n in range(3)), "result") == [0, 1, 2]
    assert column(client.wait(client.start([echo(1, id="mine")])), "id") == ["mine"]


def test_options_reach_the_server(place):
    with Client("--max-result", "4", **place) as client:
        assert client.run(**echo("too long"))["limit"] == "max_result"


def test_threads_get_their_own_outcomes(client):
    def round_trip(n):
        return client.run(code="cat", language="sh", input=[n, "é" * 50_000])["result"][0]

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(round_trip, range(48))) == list(range(48))


def test_cancel(client, news, watch):
    job = client.start([{"id": "long", "code": LINGERS}])
    grandchild = watch(news.get(timeout=PATIENCE))
    assert client.cancel("long") is True
    assert column(client.wait(job), "status") == ["cancelled"]
    assert not grandchild.alive()
    assert client.cancel("long") is False


def test_leaving_the_block_cancels_pending_calls(place, news, watch):
    with ThreadPoolExecutor() as pool:
        with Client(**place, on_progress=lambda task, message: news.put(message)) as client:
            pending = pool.submit(client.run, code=LINGERS)
            grandchild, server = watch(news.get(timeout=PATIENCE)), watch(client.process.pid)
        assert not grandchild.alive() and not server.alive()
        assert pending.result(PATIENCE)["status"] == "cancelled"
    with pytest.raises(DispatcherError, match="closed"):
        client.run(**echo(1))


def test_calls_fail_when_the_server_dies(client, news, watch):
    with ThreadPoolExecutor() as pool:
        pending = pool.submit(client.run, code=LINGERS)
        grandchild = watch(news.get(timeout=PATIENCE))
        client.process.kill()
        with pytest.raises(DispatcherError, match="status -9"):
            pending.result(PATIENCE)
    with pytest.raises(DispatcherError, match="status -9"):
        client.run(**echo(1))
    assert grandchild.dies()


def test_a_bad_option_is_explained(place, capfd):
    with Client("--nonesuch", **place) as client, pytest.raises(DispatcherError, match="status 3"):
        client.run(**echo(1))
    assert "--nonesuch" in capfd.readouterr().err


def test_a_request_that_fails_leaves_the_client_working(client):
    with pytest.raises(DispatcherError, match="no tasks"):
        client.batch([])
    with pytest.raises(TypeError):
        client.run(**echo(1, input={1, 2}))
    with pytest.raises(ValueError, match="64 MiB"):
        client.run(**echo(1, input="x" * (64 << 20)))
    with pytest.raises(DispatcherError, match="cannot read"):
        client.run(code="print('9' * 5000)")
    assert client.run(**echo(1))["result"] == 1


def test_a_progress_callback_that_uses_the_client_is_logged_and_does_not_hang(place, caplog):
    with Client(**place, on_progress=lambda task, _: client.cancel(task)) as client:
        assert client.run(code="import subagent; subagent.progress('a'); print(1)")["result"] == 1
    assert "cannot use the client" in caplog.text


def test_calls_of_a_plain_function_overlap(client):
    everyone = threading.Barrier(50, timeout=PATIENCE)

    @client.tool
    def meet(n):
        everyone.wait()
        return n

    assert client.run(code=MEET)["result"] == list(range(50))


def test_a_tool_may_be_async_and_may_use_the_client(client):
    @client.tool
    async def nested(value):
        return (await asyncio.to_thread(client.run, **echo(value)))["result"]

    assert client.run(code=calls("nested", value=7))["result"] == 7


@pytest.mark.parametrize(
    "body, params, message",
    [
        (lambda: {}["tea"], {}, "KeyError: 'tea'"),
        (lambda: sys.exit("bad \udcff"), {}, "SystemExit: bad ?"),
        (lambda: float("nan"), {}, "ValueError"),
        (lambda: object(), {}, "TypeError"),
        (lambda: 1, {"colour": "red"}, "'colour'"),
    ],
)
def test_what_goes_wrong_in_a_tool_is_an_error_reply(client, body, params, message):
    @client.tool
    def broken():
        return body()

    error = client.run(code=calls("broken", **params))["result"]
    assert error["code"] == "failed"
    assert message in error["message"]


def test_a_reserved_name_is_refused(client):
    def search():
        """Shadows a built-in tool."""

    with pytest.raises(DispatcherError, match="reserved"):
        client.tool(search)
    assert "Shadows" not in client.anthropic_tool()["description"]


def test_the_definitions_agree_and_list_host_tools(client):
    @client.tool
    def price(item):
        """In cents."""

    anthropic = client.anthropic_tool()
    schema, description = anthropic["input_schema"], anthropic["description"]
    assert "price(item) In cents." in description
    assert (schema["type"], schema["required"]) == ("object", ["code"])
    function = {"name": "run_code", "description": description, "parameters": schema}
    assert client.openai_tool() == {"type": "function", "function": function}


@pytest.mark.parametrize("form", [dict, json.dumps])
def test_the_handler_returns_one_line(client, form):
    arguments = {"code": "cat", "language": "sh", "input": {"a": "é\n"}, "timeout": 45.5}
    assert arguments.keys() == client.anthropic_tool()["input_schema"]["properties"].keys()
    line = client.handle(form(arguments))
    assert re.fullmatch(r'{"id":"code-1","status":"ok","result":{"a":"é\\n"},"ms":\d+}', line)


@pytest.mark.parametrize(
    "arguments", ['{"code": "pri', "[]", "{}", '{"code": NaN}', {"code": "1", "background": True}]
)
def test_the_handler_answers_bad_arguments(client, arguments):
    outcome = json.loads(client.handle(arguments))
    assert outcome["status"] == "not_started"
    assert outcome["error"]


def test_the_async_methods(place):
    async def scenario(client, news):
        one, many = await asyncio.gather(client.run(**echo(1)), client.batch([echo(2), echo(3)]))
        assert column([one, *many], "result") == [1, 2, 3]
        assert json.loads(await client.handle({"code": "print(4)"}))["result"] == 4
        job = await client.start([{"id": "long", "code": LINGERS}])
        assert await client.cancel("long") is True
        assert column(await client.wait(job), "status") == ["cancelled"]

    run_async(place, scenario)


def test_calls_of_an_async_function_overlap_on_the_loop(place):
    async def scenario(client, news):
        loops, everyone = [], asyncio.Event()

        @client.tool
        async def meet(n):
            loops.append(asyncio.get_running_loop())
            if len(loops) == 50:
                everyone.set()
            await everyone.wait()
            return n

        assert (await client.run(code=MEET))["result"] == list(range(50))
        assert set(loops) == {asyncio.get_running_loop()}

    run_async(place, scenario)


@pytest.mark.parametrize(
    "start, count",
    [
        (lambda client: client.run(code=LINGERS), 1),
        (lambda client: client.handle({"code": LINGERS}), 1),
        (lambda client: client.batch([{"code": LINGERS}] * 2), 2),
    ],
    ids=["run", "handle", "batch"],
)
def test_cancelling_an_asyncio_task_cancels_its_own_work(place, watch, start, count):
    async def scenario(client, news):
        await client.start([{"code": LINGERS}])
        bystander = watch(await news.get())
        pending = asyncio.create_task(start(client))
        grandchildren = [watch(await news.get()) for _ in range(count)]
        pending.cancel()
        with pytest.raises(asyncio.CancelledError):
            await pending
        for grandchild in grandchildren:
            assert await asyncio.to_thread(grandchild.dies)
        assert (await client.run(**echo(1)))["result"] == 1
        assert bystander.alive()

    run_async(place, scenario)


def test_async_calls_fail_when_the_server_dies(place):
    async def scenario(client, news):
        pending = asyncio.create_task(client.run(code=LINGERS))
        await news.get()
        client.process.kill()
        with pytest.raises(DispatcherError, match="status -9"):
            await pending

    run_async(place, scenario)
