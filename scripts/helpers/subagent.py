"""What a script uses to talk to its dispatcher. Any thread may call any of it.

import subagent
text = subagent.call("read_file", path=subagent.input["log"])["content"]
subagent.result({"errors": text.count("ERROR")})
"""

from __future__ import annotations

import _thread
import json
import os
import select
import sys

TYPE_CHECKING = False  # Importing typing would cost each task several milliseconds.
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from typing import Any, BinaryIO

    input: Any

__all__ = ["ToolError", "call", "call_many", "input", "progress", "result", "tools"]

_KEY = os.environ.get("SUBAGENT_RPC")
# With no input, stdin is /dev/null, and replies come on a descriptor of their own.
_HAS_NO_INPUT = "SUBAGENT_NO_INPUT" in os.environ
_REPLIES_FD = 8
_PIECE = 4000
# Beyond these the dispatcher would wait for its replies to be read, while we waited to write.
_MOST_CALLS_AHEAD, _MOST_BYTES_AHEAD = 1000, 2 << 20


class ToolError(Exception):
    """A call failed. `code` says how: denied, not_found, invalid_params and so on."""

    def __init__(self, code: str, message: str, data: Any = None) -> None:
        super().__init__(code, message)
        self.code, self.message, self.data = code, message, data

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class _Channel:
    """Calls on stdout and replies on stdin. A thread that waits reads for all the others."""

    def __init__(self) -> None:
        self.owner = os.getpid()
        self.calls = os.dup(1)
        self.last_id = self.owner << 30  # No other process of the task has these.
        self.arrived: dict[int, dict[str, Any]] = {}
        self.writing = _thread.allocate_lock()
        self.guard = _thread.allocate_lock()
        self.is_read = False
        self.sleepers: dict[int, _thread.LockType] = {}
        self.replies: BinaryIO | None = None
        self.input_line = None
        if os.environ.get("SUBAGENT_TOOLS") != "1":
            return
        os.environ["SUBAGENT_TOOLS"] = "taken"
        if _HAS_NO_INPUT:
            self.replies = _take_replies()
        else:
            self.replies = os.fdopen(os.dup(0), "rb")
            # The input is there before the script starts, unless the script has read it already.
            if select.select([0], [], [], 0)[0]:
                self.input_line = self.replies.readline()
            # The script and its children get a stdin that ends, and that holds no replies.
            with open(_nameless_file(), "wb", buffering=0) as copy:
                # Unbuffered, a write stops short at `max_file` and does not fail.
                copy.write(self.input_line or b"")
                copy.seek(0)
                os.dup2(copy.fileno(), 0)

    def send(self, method: str, params: Mapping[str, Any], numbered: bool) -> tuple[int, int]:
        """Returns the call's id and its size."""
        with self.writing:
            self.last_id += 1
            message: dict[str, Any] = {"rpc": _KEY, "id": self.last_id if numbered else None}
            text = json.dumps({**message, "method": method, "params": params}, default=_as_path)
            # After a record separator, a call may stand in the middle of a line of other output.
            # A short write has none inside it, so a long call goes in pieces.
            if len(text) <= _PIECE:
                os.write(self.calls, f"\x1e{text}\n".encode())
            else:
                for start in range(0, len(text), _PIECE):
                    mark, piece = "+="[start + _PIECE >= len(text)], text[start : start + _PIECE]
                    os.write(self.calls, f'\x1e{{"rpc":"{_KEY}"{mark}{piece}\n'.encode())
            return self.last_id, len(text)

    def ask(self, method: str, params: Mapping[str, Any]) -> tuple[int, int]:
        if "SUBAGENT_TOOLS" not in os.environ:
            # No reply can come, but the dispatcher must learn what was asked for.
            self.send(method, {}, numbered=False)
            raise ToolError("denied", f"this task has no tools; it needs --allow-tool {method}")
        if self.replies is None or os.getpid() != self.owner:
            raise ToolError("invalid_call", "a child or forked process cannot call; use threads")
        return self.send(method, params, numbered=True)

    def reply_to(self, number: int) -> dict[str, Any]:
        while True:
            with self.guard:
                if number in self.arrived:
                    self.wake(None)
                    return self.arrived.pop(number)
                reads, self.is_read = not self.is_read, True
                if not reads:
                    alarm = self.sleepers[number] = _thread.allocate_lock()
                    alarm.acquire()
            if reads:
                self.read_until(number)
            else:
                alarm.acquire()

    def read_until(self, number: int) -> None:
        try:
            while number not in self.arrived:
                line = self.replies.readline() if self.replies else b""
                if not line:
                    raise ToolError("cancelled", "the dispatcher has closed the channel")
                reply = json.loads(line)
                with self.guard:
                    self.arrived[reply["id"]] = reply
                    self.wake(reply["id"])
        finally:
            with self.guard:
                self.is_read = False
                self.wake(None)

    def wake(self, number: int | None) -> None:
        """Wakes the thread that waits for `number`, or any, to read, if none is reading."""
        if number is None and not self.is_read:
            number = next(iter(self.sleepers), None)
        if number in self.sleepers:
            self.sleepers.pop(number).release()


def _take_replies() -> BinaryIO | None:
    """A wrapper may have closed the descriptor for its child, and then still has it itself."""
    pid = os.getpid()
    while pid > 1:
        link = f"/proc/{pid}/fd/{_REPLIES_FD}"
        if os.path.islink(link) and os.readlink(link) == os.environ["SUBAGENT_REPLIES"]:
            replies = os.fdopen(os.open(link, os.O_RDONLY), "rb")
            if pid == os.getpid():
                os.close(_REPLIES_FD)
            return replies
        with open(f"/proc/{pid}/stat", "rb") as stat:
            pid = int(stat.read().rpartition(b")")[2].split()[1])
    return None


def _nameless_file() -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("input")
    # A Python that was built against an old libc.
    descriptor, path = __import__("tempfile").mkstemp()
    os.unlink(path)
    return int(descriptor)


def _as_path(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(f"a {type(value).__name__} cannot be sent as JSON")


def _result_of(reply: dict[str, Any]) -> Any:
    if "error" in reply:
        raise ToolError(**reply["error"])
    return reply["result"]


_channel = _Channel()


def call(tool: str, params: Mapping[str, Any] | None = None, /, **named: Any) -> Any:
    """Calls a tool, and returns its result or raises ToolError."""
    if params is not None and not hasattr(params, "keys"):
        raise TypeError(f"give params by name, as in subagent.call({tool!r}, path=...)")
    return _result_of(_channel.reply_to(_channel.ask(tool, {**(params or {}), **named})[0]))


def call_many(calls: Iterable[tuple[str, Mapping[str, Any]]]) -> list[Any]:
    """Makes the calls at once, and returns their results in order.

    When all have ended, the first that failed raises its ToolError.
    """
    calls = list(calls)
    if any(hasattr(one, "keys") for one in calls):
        raise TypeError('give pairs, as in subagent.call_many([("read_file", {"path": "x"})])')
    sent: list[tuple[int, int]] = []
    replies: list[dict[str, Any]] = []
    bytes_ahead = 0
    for tool, params in calls:
        while len(sent) - len(replies) >= _MOST_CALLS_AHEAD or bytes_ahead > _MOST_BYTES_AHEAD:
            number, size = sent[len(replies)]
            replies.append(_channel.reply_to(number))
            bytes_ahead -= size
        sent.append(_channel.ask(tool, dict(params)))
        bytes_ahead += sent[-1][1]
    replies += [_channel.reply_to(number) for number, _ in sent[len(replies) :]]
    return [_result_of(reply) for reply in replies]


def tools(query: str | None = None) -> list[dict[str, Any]]:
    """The name, description and params of each tool that this task may call.

    With `query`, only the tools whose names hold its words, each with its `schema` too.
    """
    return [] if _channel.replies is None else list(call("tools", query=query))


def progress(message: str) -> None:
    """Tells the caller how the work is going. It is never the result."""
    _channel.send("progress", {"message": str(message)}, numbered=False)


def result(value: Any) -> None:
    """Prints the result. It does not end the script, and the last one printed counts."""
    if isinstance(value, str) and value.startswith('{"'):
        raise TypeError("give subagent.result the value itself, without json.dumps")
    sys.stdout.write(f"\n{json.dumps(value, allow_nan=False, default=_as_path)}\n")
    sys.stdout.flush()


def __getattr__(name: str) -> Any:
    if name != "input":
        usage = "input, call(tool, **params), call_many, tools, progress and result"
        raise AttributeError(f"subagent has no {name!r}; it has {usage}")
    if _HAS_NO_INPUT:
        # A wrapper may have given this process a stdin of its own.
        return globals().setdefault(name, json.loads(sys.stdin.readline() or "{}"))
    line = _channel.input_line if _channel.replies else sys.stdin.readline()
    if not line:
        raise RuntimeError("the input has been read from stdin already; use only subagent.input")
    return globals().setdefault(name, json.loads(line))
