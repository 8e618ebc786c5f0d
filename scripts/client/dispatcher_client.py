"""A client for `dispatcher serve`, in one file that needs only Python 3.9 or later."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import importlib.metadata
import inspect
import itertools
import json
import logging
import os
import re
import subprocess
import threading
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from concurrent.futures import Future
from pathlib import PurePath
from queue import SimpleQueue
from typing import IO, TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from typing_extensions import ParamSpec, Self

    _P = ParamSpec("_P")

Task = Mapping[str, Any]
Outcome = dict[str, Any]
_T = TypeVar("_T")
_Function = TypeVar("_Function", bound=Callable[..., Any])

_JSON = json.JSONEncoder(
    separators=(",", ":"), ensure_ascii=False, allow_nan=False, default=os.fspath
)
_DESCRIPTION = """\
Runs code in a sandbox and returns one line of JSON: `status`, then `result` or `error`. The result \
is the last JSON line that the code prints. You see no other output, so do many steps in one call. \
In Python, `import subagent` gives `subagent.input`, `subagent.call(tool, **params)`, \
`subagent.tools()` and `subagent.result(value)`."""
_PARAMETERS = {
    "code": {"type": "string"},
    "language": {"type": "string", "enum": ["python", "sh", "node"], "default": "python"},
    "input": {"type": "object", "description": "The first line of the code's stdin"},
    "timeout": {"type": "number", "description": "In seconds"},
}


class DispatcherError(Exception):
    """The server refused a request, or has gone. A task that fails is an outcome instead."""


def _default_binary() -> str:
    """The wheel's own, which is on `PATH` only while its environment is activated."""
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        for file in importlib.metadata.files("subagent-dispatcher") or []:
            if file.name == "dispatcher" and os.path.isfile(path := str(file.locate())):
                return path
    return "dispatcher"


def _encode(value: object) -> bytes:
    return _JSON.encode(value).encode(errors="backslashreplace")


def _decode(line: bytes) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError) as error:
        # A script can print an integer too long for Python. Only that message should fail.
        envelope = json.loads(re.split(rb',"(?:result|params)":', line, maxsplit=1)[0] + b"}")
        return {**envelope, "error": {"message": f"Python cannot read the answer: {error}"}}


class _Session:
    """The server and all the logic. Subclasses differ in how they wait for a future."""

    def __init__(
        self,
        *options: str | os.PathLike[str],
        binary: str | os.PathLike[str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        on_progress: Callable[[str, str], object] | None = None,
    ) -> None:
        self._on_progress = on_progress
        self._tools: dict[str, tuple[Callable[..., Any], str]] = {}
        self._lock = threading.Lock()
        self._request_ids, self._task_ids = itertools.count(1), itertools.count(1)
        self._pending: dict[int, Future[Any]] = {}
        self._why_closed: str | None = None
        self._outbox: SimpleQueue[bytes | None] = SimpleQueue()
        command, pipe = [binary or _default_binary(), "serve", *options], subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, cwd=cwd, env=env)
        self._reader = threading.Thread(target=self._read, args=[self.process.stdout], daemon=True)
        self._reader.start()
        threading.Thread(target=self._write, args=[self.process.stdin], daemon=True).start()

    def tool(self, function: _Function) -> _Function:
        """Lets later tasks call a plain or async function by its name."""
        name, signature = function.__name__, inspect.signature(function)
        description = f"{name}{signature} {inspect.getdoc(function) or ''}".strip()
        tools = [{"name": name, "description": description}]
        registered = self._request("register_tools", {"tools": tools})
        self._tools[name] = function, description
        if refusal := registered.exception():
            self._tools.pop(name, None)
            raise refusal
        return function

    def anthropic_tool(self, name: str = "run_code") -> dict[str, Any]:
        """A definition for the Messages API. Give the model's arguments to `handle`."""
        tools = [f"Tool: {description}" for _, description in self._tools.copy().values()]
        schema = {"type": "object", "properties": _PARAMETERS, "required": ["code"]}
        description = "\n".join([_DESCRIPTION, *tools])
        return {"name": name, "description": description, "input_schema": schema}

    def openai_tool(self, name: str = "run_code") -> dict[str, Any]:
        """The same definition, for the Chat Completions API."""
        function = self.anthropic_tool(name)
        function["parameters"] = function.pop("input_schema")
        return {"type": "function", "function": function}

    async def _run(self, **task: Any) -> Outcome:
        named = self._named(task)
        return dict(await self._ask("run", named, [named]))

    async def _batch(self, tasks: Iterable[Task]) -> list[Outcome]:
        named = [self._named(task) for task in tasks]
        return list(await self._ask("batch", {"tasks": named}, named))

    async def _start(self, tasks: Iterable[Task]) -> str:
        """Starts a background job, and returns its name for `wait`."""
        named = [self._named(task) for task in tasks]
        return str((await self._ask("batch", {"tasks": named, "background": True}, named))["job"])

    async def _wait(self, job: str) -> list[Outcome]:
        return list(await self._ask("wait", {"job": job}))

    async def _cancel(self, task_id: str) -> bool:
        """Returns whether any unfinished task had that id."""
        return bool((await self._ask("cancel", {"id": task_id}))["cancelled"])

    async def _handle(self, arguments: str | Task) -> str:
        """Runs a model's call of the ready tool, and returns the outcome as one line."""
        try:
            task = json.loads(arguments) if isinstance(arguments, str) else arguments
            if not isinstance(task, Mapping) or not task.keys() <= _PARAMETERS.keys():
                raise ValueError(f"give an object with only {', '.join(_PARAMETERS)}")
            outcome = await self._run(**task)
        except ValueError as error:
            outcome = {"status": "not_started", "error": f"bad arguments: {error}"}
        return _encode(outcome).decode()

    def _named(self, task: Task) -> Task:
        """Cancelling needs the id before the outcome has come."""
        stem = PurePath(str(task.get("script", "code"))).stem
        return {**task, "id": task.get("id") or f"{stem}-{next(self._task_ids)}"}

    async def _ask(self, method: str, params: Task, tasks: Sequence[Task] = ()) -> Any:
        try:
            return await self._result_of(self._request(method, params))
        except (asyncio.CancelledError, KeyboardInterrupt):
            for task in tasks:
                self._send(method="cancel", params={"id": task["id"]})
            raise

    async def _result_of(self, future: Future[Any]) -> Any:
        return future.result()

    def _request(self, method: str, params: Task) -> Future[Any]:
        if threading.current_thread() is self._reader:
            raise DispatcherError("`on_progress` cannot use the client: the answer would not come")
        future: Future[Any] = Future()
        with self._lock:
            if self._why_closed:
                raise DispatcherError(self._why_closed)
            number = next(self._request_ids)
            self._send(id=number, method=method, params=params)
            self._pending[number] = future
        return future

    def _send(self, **message: object) -> None:
        line = _encode({"jsonrpc": "2.0", **message})
        if len(line) >= 64 << 20:
            raise ValueError("a message must be under 64 MiB")
        self._outbox.put(line + b"\n")

    def _write(self, stdin: IO[bytes]) -> None:
        # On its own thread, so that a full pipe holds up neither the reader nor an event loop.
        with contextlib.suppress(BrokenPipeError), stdin:
            while line := self._outbox.get():
                stdin.write(line)
                stdin.flush()

    def _read(self, stdout: IO[bytes]) -> None:
        try:
            with stdout:
                for line in stdout:
                    if line.endswith(b"\n"):
                        self._receive(_decode(line))
        finally:
            self._outbox.put(None)
            why = f"dispatcher serve ended with status {self.process.wait()}"
            with self._lock:
                self._why_closed = self._why_closed or why
            for number in list(self._pending):
                self._receive({"id": number, "error": {"message": why}})

    def _receive(self, message: dict[str, Any]) -> None:
        if message.get("method") == "call_tool":
            threading.Thread(target=self._answer, args=[message], daemon=True).start()
        elif message.get("method") == "progress" and self._on_progress:
            try:
                self._on_progress(message["params"]["task"], message["params"]["message"])
            except Exception:
                logging.getLogger(__name__).exception("`on_progress` failed")
        elif "method" not in message:
            with self._lock:
                future = self._pending.pop(message["id"], None)
            if future and future.set_running_or_notify_cancel():
                if "error" in message:
                    future.set_exception(DispatcherError(message["error"]["message"]))
                else:
                    future.set_result(message["result"])

    def _answer(self, request: dict[str, Any]) -> None:
        try:
            function, _ = self._tools[request["params"]["name"]]
            result = function(**request["params"]["params"])
            if inspect.iscoroutine(result):
                result = self._finish(result)
            self._send(id=request["id"], result=result)
        except BaseException as error:  # noqa: BLE001 (even after SystemExit, a script waits)
            # The server cannot read a lone surrogate here.
            why = f"{type(error).__name__}: {error}".encode(errors="replace").decode()
            self._send(id=request["id"], error={"code": -32000, "message": why[:2000]})

    def _finish(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        return asyncio.run(coroutine)

    def _close(self) -> None:
        with self._lock:
            self._why_closed = self._why_closed or "the client is closed"
        self._outbox.put(None)
        self._reader.join()


def _blocking(method: Callable[_P, Coroutine[Any, Any, _T]]) -> Callable[_P, _T]:
    """Under `Client` a method blocks and never suspends, so it needs no event loop."""

    @functools.wraps(method)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        try:
            method(*args, **kwargs).send(None)
        except StopIteration as finished:
            result: _T = finished.value
        return result

    return call


class Client(_Session):
    """Starts `dispatcher serve OPTIONS`, and stops it on leaving `with`. Any thread may use it."""

    run = _blocking(_Session._run)
    batch = _blocking(_Session._batch)
    start = _blocking(_Session._start)
    wait = _blocking(_Session._wait)
    cancel = _blocking(_Session._cancel)
    handle = _blocking(_Session._handle)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close()


class AsyncClient(_Session):
    """`Client` for `async with`. Cancelling a call cancels the tasks that it started."""

    run, batch, start = _Session._run, _Session._batch, _Session._start
    wait, cancel, handle = _Session._wait, _Session._cancel, _Session._handle

    async def __aenter__(self) -> Self:
        self._loop = asyncio.get_running_loop()
        if report := self._on_progress:
            self._on_progress = lambda *news: self._loop.call_soon_threadsafe(report, *news)
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self._close)

    def _finish(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _result_of(self, future: Future[Any]) -> Any:
        return await asyncio.wrap_future(future)
