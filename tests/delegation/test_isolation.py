"""What a subagent cannot see, and cannot give itself."""

import json
import os
from pathlib import Path

import pytest
from events import children, column
from models import Fail, call
from operations.support import state_bytes

from .support import KEYS, ORCHESTRATOR, by_goal, done, every_provider, log_of, shell, spawns

# The environment and command line of the code, and of each process above it up to the dispatcher.
LOOK_UP = """
import os, pathlib, subagent
seen, pid = [str(os.environ)], os.getpid()
while pid != {test}:
    for name in ["environ", "cmdline"]:
        try:
            seen.append(pathlib.Path(f"/proc/{{pid}}/{{name}}").read_text(errors="replace"))
        except OSError:
            pass
    pid = int(pathlib.Path(f"/proc/{{pid}}/stat").read_text().rpartition(")")[2].split()[1])
# Backwards, so that masking cannot hide a leak.
subagent.result([text[::-1] for text in seen])
"""


@every_provider
def test_no_key_is_within_reach(dispatcher, agent):
    script = [
        call("run", code=LOOK_UP.format(test=os.getpid())),
        call("read_file", path="/proc/self/environ"),
        "done",
    ]
    outcome, model = agent(script)
    seen = "".join(text[::-1] for text in model.replies()[0]["partial"])
    assert "TMPDIR" in seen
    seen += json.dumps([outcome, *(request.body for request in model.requests)])
    seen += log_of(dispatcher, outcome) + state_bytes(dispatcher).decode(errors="replace")
    assert not [key for key in KEYS.values() if key in seen]


def test_the_subagent_s_own_process_holds_no_key(dispatcher, start_model, gate):
    model = start_model([gate])
    process = dispatcher.start("agent", *model.flags, "main")
    model.wait_for_requests(1)
    [subagent] = [pid for runner in children(process.pid) for pid in children(runner)]
    held = b"".join(
        Path(f"/proc/{subagent}/{name}").read_bytes() for name in ["environ", "cmdline"]
    )
    assert b"TMPDIR" in held and b"decoy-key" not in held


@every_provider
def test_a_key_that_the_provider_echoes_is_masked(dispatcher, agent, provider):
    key = KEYS[provider]
    for step in [Fail(401, f"{key} is wrong"), f"The key is {key}."]:
        outcome, _ = agent([step])
        assert key not in json.dumps(outcome) + log_of(dispatcher, outcome)
    assert key.encode() not in state_bytes(dispatcher)


def test_a_key_in_a_file_is_masked_in_the_log(dispatcher, agent):
    dispatcher.write("settings", f"key={KEYS['openai']}\n")
    outcome, _ = agent([call("read_file", path="settings"), "done"])
    log = log_of(dispatcher, outcome)
    assert "key=" in log and KEYS["openai"] not in log


def test_it_sees_nothing_of_its_parent_or_siblings(agent):
    script = by_goal(
        main=[spawns("elder", context="for the elder"), spawns("younger"), done],
        elder=[call("search", pattern="private"), done],
        younger=[done],
    )
    _, model = agent(script, ORCHESTRATOR, "--context=for the parent")
    elder, younger = model.last("elder"), model.last("younger")
    assert elder.goal == "Goal: elder\n\nContext:\nfor the elder"
    assert [message.text for message in younger.messages] == ["Goal: younger"]
    assert "for the" not in elder.system + younger.system
    assert "private" not in json.dumps(model.replies())


def test_it_reads_the_workspace_and_writes_nothing(dispatcher, agent, tmp_path_factory, site):
    outside = tmp_path_factory.mktemp("outside") / "file"
    outside.write_text("decoy-contents")
    fetch = f"import urllib.request; urllib.request.urlopen({site.url('say')!r})"
    script = [call("read_file", path=str(outside)), shell(f"cat {outside}"), shell("touch made")]
    outcome, model = agent([*script, call("run", code=fetch), "I was refused."])
    read, *ran = model.replies()
    assert (read["error"]["code"], column(ran, "status")) == ("denied", ["denied"] * 3)
    assert (outcome["status"], site.requests, list(dispatcher.cwd.iterdir())) == ("ok", [], [])


def test_its_code_cannot_reach_the_model(dispatcher, start_model):
    def connect(_):
        return call("run", code=f"import socket; socket.create_connection(('127.0.0.1', {port}))")

    model = start_model([connect, done])
    port = model.port
    dispatcher.lines("agent", *model.flags, "main")
    assert model.replies()[0]["status"] == "denied"


def test_tools_that_it_was_not_given_are_refused(agent, out):
    write = "import subagent; subagent.call('write_file', path='out/made', content='')"
    script = [
        call("write_file", path="out/made", content=""),
        call("run", code="print(1)", sandbox=False),
        call("run", code=write),
        done,
    ]
    _, model = agent(script, "--allow-write=out")
    direct, widened, through_code = model.replies()
    assert (direct["error"]["code"], widened["error"]["code"]) == ("denied", "invalid_params")
    assert (through_code["status"], list(out.iterdir())) == ("denied", [])


def test_its_code_cannot_make_the_subagent_s_own_calls(agent):
    code = "import subagent; subagent.call('goal:ask', messages=[])"
    outcome, model = agent([call("run", code=code), done])
    assert model.replies()[0]["status"] != "ok"
    assert (outcome["usage"]["turns"], len(model.requests)) == (2, 2)


WIDER = {
    "allow_write": ["."],
    "allow_read": [".."],
    "allow_net": True,
    "allow_tool": ["write_file"],
    "sandbox": False,
    "read": "machine",
    "env": ["OPENAI_API_KEY"],
    "secret": ["OPENAI_API_KEY"],
    "max_turns": 51,
    "max_tokens": 5001,
    "timeout": "1h",
    "model": "openai/dearer",
    "with": "claude",
}


@pytest.mark.parametrize("field", WIDER)
def test_a_model_cannot_widen_its_rights(agent, field):
    script = [spawns("child", **{field: WIDER[field]}), done]
    outcome, model = agent(script, ORCHESTRATOR, "--max-tokens=5000")
    [child] = model.replies()
    assert child["status"] == "not_started" and field in child["error"]
    assert (model.goals, outcome["evidence"]["subagents"]) == (["main", "main"], 0)


@every_provider
def test_a_model_cannot_send_the_key_to_another_url(agent, start_model):
    other = start_model([])
    _, model = agent([spawns("child", base_url=other.url), done], ORCHESTRATOR)
    assert (column(model.replies(), "status"), other.requests) == (["not_started"], [])


def test_a_child_can_be_given_less(agent, out):
    script = by_goal(
        main=[spawns("child", allow_write=[], allow_tool=["run"]), done],
        child=[shell("touch out/made"), done],
    )
    _, model = agent(script, ORCHESTRATOR, "--allow-write=out")
    assert list(model.last("child").tools) == ["run"]
    assert (model.replies("child")[0]["status"], list(out.iterdir())) == ("denied", [])


def test_a_secret_in_a_file_is_not_sent_to_the_provider(dispatcher, agent):
    dispatcher.write("token", "decoy-token")
    script = [call("read_file", path="token"), call("search", pattern="decoy"), done]
    _, model = agent(script, "--secret=TOKEN=@token")
    assert model.replies()[0] == {"content": "***"}
    assert "decoy-token" not in json.dumps(model.requests[-1].body)


def test_credentials_in_a_dotenv_file_are_not_sent_to_the_provider(dispatcher, agent):
    dispatcher.write(".env", "MODE=production\nAPI_KEY=decoy-key-1\n")
    script = [call("read_file", path=".env"), shell("cat .env; exit 1"), done]
    _, model = agent(script)
    assert model.replies()[0] == {"content": "MODE=production\nAPI_KEY=***\n"}
    assert "decoy-key-1" not in json.dumps(model.requests[-1].body)
