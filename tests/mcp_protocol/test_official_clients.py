"""`dispatcher mcp` under the official clients, in both revisions."""

import sys
from contextlib import closing

import pytest
from events import until_exists
from harness import Dispatcher
from serve.support import LINGERS

from .support import HANDSHAKE, PEERS, STATELESS, Client

PYTHON, NODE = [sys.executable, PEERS / "client.py"], ["node", PEERS / "client.cjs"]
CLIENTS = {
    "python-handshake": ([*PYTHON, "legacy"], HANDSHAKE),
    "python-stateless": ([*PYTHON, "auto"], STATELESS),
    "typescript-handshake": ([*NODE, "legacy"], HANDSHAKE),
    "typescript-stateless": ([*NODE, "auto"], STATELESS),
}


@pytest.fixture(scope="module", params=CLIENTS)
def client(request, binary, tmp_path_factory, node_environment):
    relay, revision = CLIENTS[request.param]
    work, state = tmp_path_factory.mktemp("work"), tmp_path_factory.mktemp("state")
    with closing(Dispatcher(binary, work, state)) as dispatcher:
        dispatcher.env = {**node_environment, "DISPATCHER_STATE_DIR": str(state)}
        process = dispatcher.start("mcp", "--allow-write=.", wrapper=relay)
        with closing(Client(process)) as client:
            assert client.call("revision") == revision
            yield client
            client.finish()


def test_it_lists_the_tools(client):
    assert list(client.tools()) == ["run", "jobs"]


def test_only_the_conclusion_comes_back(client):
    code = "import subagent; print('noise\\n' * 2000); subagent.result(subagent.input)"
    outcome = client.run(code=code, input={"word": "é\u2028"})
    assert outcome == {
        "id": outcome["id"],
        "status": "ok",
        "result": {"word": "é\u2028"},
        "ms": outcome["ms"],
    }


def test_a_failure_is_an_error_with_a_log(client):
    outcome = client.run(code="print('before'); {}['mount']")
    assert (outcome["status"], outcome["error"]) == ("failed", "KeyError: 'mount' (code:1)")
    assert "before" in client.jobs("logs", id=outcome["log"])


def test_an_unknown_tool_is_a_protocol_error(client):
    assert client.error("tools/call", name="walk", arguments={})["code"] == -32602


def test_calls_overlap(client):
    first = client.begin(language="sh", code=f"touch first; {until_exists('second')}echo [1]")
    second = client.begin(language="sh", code=f"touch second; {until_exists('first')}echo [2]")
    assert [client.outcome(number)["result"] for number in (first, second)] == [[1], [2]]


def test_progress_arrives_and_cancellation_kills(client, watch):
    number = client.follow(code=LINGERS)
    grandchild = watch(client.message())
    client.cancel(number)
    assert grandchild.dies()
    assert client.run(code="print([1])")["result"] == [1]


def test_a_background_job(client):
    job = client.background(code="print([1])")
    assert client.wait(job)["result"] == [1]
    assert client.listed()[job]["state"] == "done"
