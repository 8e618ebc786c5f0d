"""An MCP client that speaks line by line, and configurations of servers."""

import json
import sys
from pathlib import Path

from harness import REPOSITORY, parse
from serve.support import Server
from tools.support import CALLER, answers_of

PEERS = Path(__file__).with_name("peers")
NODE_MODULES = REPOSITORY / "target/node/node_modules"
HANDSHAKE, STATELESS = "2025-11-25", "2026-07-28"
CONFIG = "--mcp-config=servers.json"
TRANSPORTS = ["stdio", "json", "events"]
IDENTITY = {"name": "test", "version": "1"}


def text_of(reply):
    [block] = reply["content"]
    assert block["type"] == "text"
    return block["text"]


class Client(Server):
    def __init__(self, process):
        super().__init__(process)
        self.meta = {}

    def connect(self, revision):
        if revision == STATELESS:
            meta = {"protocolVersion": revision, "clientInfo": IDENTITY, "clientCapabilities": {}}
            self.meta = {f"io.modelcontextprotocol/{name}": meta[name] for name in meta}
            return
        hello = {"protocolVersion": revision, "clientInfo": IDENTITY, "capabilities": {}}
        assert self.call("initialize", **hello)["protocolVersion"] == revision
        self.send(method="notifications/initialized")

    def ask(self, method, **params):
        if self.meta:
            params["_meta"] = {**self.meta, **params.get("_meta", {})}
        return super().ask(method, **params)

    def tools(self):
        return {tool["name"]: tool for tool in self.call("tools/list")["tools"]}

    def begin(self, tool="run", /, **arguments):
        return self.ask("tools/call", name=tool, arguments=arguments)

    def follow(self, **arguments):
        """Begins a `run` with notifications of its progress."""
        meta = {"progressToken": "token"}
        return self.ask("tools/call", name="run", arguments=arguments, _meta=meta)

    def progress(self):
        return self.take(method="notifications/progress")["params"]

    def message(self):
        """The next progress that is not a bare heartbeat."""
        while not (message := self.progress().get("message")):
            pass
        return message

    def cancel(self, number):
        self.send(method="notifications/cancelled", params={"requestId": number})

    def reply(self, number):
        """The one block of text, and whether it is an error."""
        reply = self.result(number)
        assert "structuredContent" not in reply
        return text_of(reply), reply.get("isError", False)

    def outcome(self, number):
        text, is_error = self.reply(number)
        assert "\n" not in text
        outcome = json.loads(text)
        assert is_error == (outcome["status"] != "ok")
        return outcome

    def run(self, **arguments):
        return self.outcome(self.begin(**arguments))

    def refusal(self, tool, /, **arguments):
        text, is_error = self.reply(self.begin(tool, **arguments))
        assert is_error, text
        return text

    def jobs(self, action, **arguments):
        text, is_error = self.reply(self.begin("jobs", action=action, **arguments))
        assert not is_error, text
        return text

    def listed(self):
        text = self.jobs("list")
        return {} if text == "no jobs" else {line["job"]: line for line in parse(text)}

    def background(self, **arguments):
        text, is_error = self.reply(self.begin(background=True, **arguments))
        assert not is_error, text
        return json.loads(text)["job"]

    def wait(self, job):
        return self.outcome(self.begin("jobs", action="wait", id=job))

    def calls(self, *wanted, **fields):
        """The answers that a script gets to these calls."""
        return answers_of(self.run(**calling(*wanted, **fields)))


def calling(*wanted, **fields):
    """A task that makes the calls in turn. Each is a tool's name, or that and its params."""
    pairs = [(call, {}) if isinstance(call, str) else call for call in wanted]
    code = CALLER.replace("subagent.input", 'subagent.input["calls"]')
    return {"code": code, "input": {"calls": pairs}, **fields}


def toy(*args, **fields):
    return {"command": sys.executable, "args": ["-S", str(PEERS / "toy.py"), *args], **fields}


def saying(**fields):
    """A call to which the scripted server replies with these fields."""
    return "s.say", {"bytes": '{"jsonrpc":"2.0","id":ID,' + json.dumps(fields)[1:]}


def configure(dispatcher, **servers):
    return dispatcher.write("servers.json", json.dumps({"mcpServers": servers}))


def noted(dispatcher, name):
    """What the toy server has noted under that name."""
    path = dispatcher.cwd / name
    return path.read_text().split() if path.exists() else []
