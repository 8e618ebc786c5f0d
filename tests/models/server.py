"""The server: one port, on which the path picks the wire format."""

from __future__ import annotations

import contextlib
import itertools
import json
import re
import socket
import threading
import time
from dataclasses import dataclass, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from . import anthropic, gemini, openai_chat, openai_responses
from .conversation import Conversation
from .steps import Drop, Fail, Hang, Raw, say
from .wire import Invalid, need

FORMATS = {
    "openai_chat": openai_chat,
    "openai_responses": openai_responses,
    "anthropic": anthropic,
    "gemini": gemini,
}


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: dict  # Names are in lower case.
    body: object  # Bytes, if it is not JSON.
    format: str | None
    connection: int  # The client's port: the same while it keeps a connection alive.
    time: float
    number: int = 0
    conversation: Conversation | None = None
    rejected: str | None = None  # Why the script never saw it.


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        request = self.read_request()
        wire = FORMATS.get(request.format, openai_chat)
        step = self.server.decide(request, wire)
        if isinstance(step, (Hang, Drop)):
            self.close_connection = True
            if isinstance(step, Hang):
                self.rfile.read()
        elif isinstance(step, Raw):
            self.answer(step.status, step.body, step.headers)
        elif isinstance(step, Fail):
            body = json.dumps(wire.error(step.status, step.message))
            self.answer(step.status, body, step.headers)
        elif request.conversation.stream:
            self.stream(wire.stream(step, request))
        else:
            self.answer(200, json.dumps(wire.plain(step, request)), {})

    do_GET = do_HEAD = do_POST

    def read_request(self):
        url = urlsplit(self.path)
        body = self.read_body()
        with contextlib.suppress(ValueError):
            body = json.loads(body)
        formats = (name for name, wire in FORMATS.items() if re.fullmatch(wire.PATH, url.path))
        return Request(
            method=self.command,
            path=url.path,
            query=dict(parse_qsl(url.query)),
            headers={name.lower(): value for name, value in self.headers.items()},
            body=body,
            format=next(formats, None),
            connection=self.client_address[1],
            time=time.time(),
        )

    def read_body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def answer(self, status, body, headers):
        body = body.encode() if isinstance(body, str) else body
        self.begin(
            status, {"Content-Type": "application/json", "Content-Length": len(body), **headers}
        )
        if self.command != "HEAD":
            self.wfile.write(body)

    def stream(self, events):
        self.begin(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        for name, data in events:
            label = f"event: {name}\n" if name else ""
            event = f"{label}data: {data if isinstance(data, str) else json.dumps(data)}\n\n"
            self.wfile.write(f"{len(event):x}\r\n{event}\r\n".encode())
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    """Serves inside a `with` block.

    `script` is a list with a step for each valid request, or a function from a Conversation to a
    step. A step in a list may be such a function too, and a string is short for `say`. Functions
    run on their request's thread, so one may wait for another.

    A wrong key gets 401, an invalid request 400 and an unknown path 404; none takes a step. With
    `key=None`, no key is needed. A script that raises or runs out gives 400, which no client
    retries, and the end of the block raises its error.
    """

    request_queue_size = 1024

    def __init__(self, script, key="decoy-model-key", port=0):
        super().__init__(("127.0.0.1", port), Handler)
        self.key, self.port = key, self.server_address[1]
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"http://{self.address}"
        self.requests = []
        self._steps = itertools.repeat(script) if callable(script) else iter(script)
        self._lock = threading.Lock()
        self._numbers = itertools.count(1)
        self._connections = set()
        self._errors = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, kind, *_):
        self.shutdown()
        for connection in self._connections.copy():
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.server_close()
        if self._errors and kind is None:
            raise self._errors[0]

    @property
    def conversations(self):
        return [request.conversation for request in self.requests if not request.rejected]

    @property
    def rejections(self):
        return [request.rejected for request in self.requests if request.rejected]

    def process_request(self, connection, address):
        self._connections.add(connection)
        super().process_request(connection, address)

    def close_request(self, connection):
        self._connections.discard(connection)
        super().close_request(connection)

    def decide(self, request, wire):
        """Records the request, and returns the step that answers it."""
        failure = self._validate(request, wire)
        request.rejected = failure and failure.message
        with self._lock:
            request.number = next(self._numbers)
            self.requests.append(request)
            step = failure or next(self._steps, None)
        try:
            step = step(request.conversation) if callable(step) else step
            assert step is not None, f"the script has no step for request {request.number}"
        except Exception as error:  # noqa: BLE001
            self._errors.append(error)
            return Fail(400, f"the script failed: {error!r}")
        return identified(say(step) if isinstance(step, str) else step, request)

    def _validate(self, request, wire):
        if request.format is None or request.method != "POST":
            return Fail(404, f"no endpoint for {request.method} {request.path}")
        if self.key is not None and wire.key(request) != self.key:
            return Fail(401, "invalid API key")
        try:
            kind = request.headers.get("content-type", "")
            need(kind.startswith("application/json"), "content-type must be application/json")
            need(isinstance(request.body, dict), "the body must be a JSON object")
            request.conversation = wire.read(request)
        except Invalid as invalid:
            return Fail(400, str(invalid))
        return None


def identified(step, request):
    """The step, with an id for each of its calls."""
    if not getattr(step, "calls", None):
        return step
    calls = [
        replace(call, id=call.id or f"call_{request.number}_{index}")
        for index, call in enumerate(step.calls)
    ]
    return replace(step, calls=calls)
