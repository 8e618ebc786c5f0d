"""A loopback web server that a test can keep in step with."""

import contextlib
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from harness import PATIENCE, wait_for


class Handler(BaseHTTPRequestHandler):
    """The path names a `route_` method, and the query gives its arguments."""

    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        url = urlsplit(self.path)
        with self.server.changed:
            self.server.requests.append(url.path)
            self.server.changed.notify_all()
        with contextlib.suppress(ConnectionError):
            getattr(self, f"route_{url.path[1:]}")(**dict(parse_qsl(url.query)))

    do_POST = do_PUT = do_GET

    def answer(self, body="", status=200, **headers):
        self.send_response(int(status))
        for name, value in {"Content-Length": len(body.encode()), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def route_say(self, text="", status=200, times=1):
        self.answer(text * int(times), status, Flavour="plain")

    def route_echo(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.answer(json.dumps({"method": self.command, "headers": headers, "body": self.body}))

    def route_redirect(self, to, status=302):
        self.answer(status=status, Location=to)

    def route_loop(self):
        self.route_redirect("/loop")

    def route_gather(self, count, text=""):
        """Answers once the server has had `count` requests of any kind."""
        server = self.server
        with server.changed:
            complete = server.changed.wait_for(lambda: len(server.requests) >= int(count), PATIENCE)
        self.answer(text, 200 if complete else 504)

    def route_hold(self):
        self.answer("released", 200 if self.server.release.wait(PATIENCE) else 504)

    def route_hang(self):
        """Never answers, and notes when the client gives up."""
        self.connection.settimeout(PATIENCE)
        with contextlib.suppress(ConnectionError):
            self.connection.recv(1)
        self.server.hung_up.set()

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, tls=None, host="127.0.0.1"):
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host.strip("[]"), 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.address = f"{host}:{self.server_port}"
        self.origin = f"{'https' if tls else 'http'}://{self.address}"
        self.grant = f"--allow-net={self.address}"
        self.requests, self.changed = [], threading.Condition()
        self.release, self.hung_up = threading.Event(), threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def url(self, route, **query):
        return f"{self.origin}/{route}?{urlencode(query)}"

    def wait_for_requests(self, count):
        wait_for(lambda: len(self.requests) >= count)

    def close(self):
        self.release.set()
        self.shutdown()
        self.server_close()
