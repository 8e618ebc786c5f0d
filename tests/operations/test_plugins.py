"""Debian's monitoring plugins give the same verdict through the dispatcher as alone."""

import os
import re
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from harness import parse

from .readers import program

PLUGINS = "/usr/lib/nagios/plugins"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(int(self.path[1:]))
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def ports():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield {"open": server.server_port, "closed": closed.getsockname()[1]}
        server.shutdown()


@pytest.mark.parametrize(
    "command, verdict",
    [
        ("disk -w 1 -c 1 -u kB -p /", 0),
        ("disk -w 100% -c 1 -p /", 1),
        ("disk -w 100% -c 100% -p /", 2),
        ("load -w 9999 -c 9999", 0),
        ("load --nonsense", 3),
        ("procs -c 1: -p {pid} -C none", 2),
        ("procs -w 1: -p {pid} -C none", 1),
        ("procs -c 1: -p 0", 0),
        ("procs -c 1: -a absent-daemon-{pid}", 2),
        ("file_age -w 9999999999 -c 9999999999 -f old", 0),
        ("file_age -w 60 -c 9999999999 -f old", 1),
        ("file_age -w 60 -c 60 -f old", 2),
        ("file_age -f missing", 2),
        ("tcp -H 127.0.0.1 -p {open}", 0),
        ("tcp -H 127.0.0.1 -p {closed}", 2),
        ("http -H 127.0.0.1 -p {open} -u /200", 0),
        ("http -H 127.0.0.1 -p {open} -u /404", 1),
        ("http -H 127.0.0.1 -p {open} -u /500", 2),
        ("http -H 127.0.0.1 -p {closed}", 2),
    ],
)
def test_the_verdict_and_metrics_are_the_plugins_own(dispatcher, ports, command, verdict):
    os.utime(dispatcher.write("old", "x"), (1, 1))
    command = command.format(pid=os.getpid(), **ports)
    words = f"{PLUGINS}/check_{command}".split()
    alone = program(*words, cwd=dispatcher.cwd)
    grants = [f"--allow-net=127.0.0.1:{port}" for port in ports.values() if "-H" in words]
    done = dispatcher.call("run", "--adapter", "nagios", *grants, *words)
    [outcome] = parse(done.stdout)
    assert outcome["status"] == "ok"
    assert alone.returncode == done.returncode == verdict
    assert outcome["result"]["healthy"] == (verdict == 0)
    labels = re.findall(r"([^\s']+)'?=", alone.stdout.partition("\n")[0].partition("|")[2])
    assert sorted(outcome["result"]["metrics"]) == sorted(labels)


@pytest.mark.parametrize("plugin", ["tcp", "http"])
def test_a_server_that_only_the_sandbox_hides_is_not_called_down(dispatcher, ports, plugin):
    words = [f"{PLUGINS}/check_{plugin}", "-H", "127.0.0.1", "-p", ports["open"]]
    outcome = dispatcher.run("--adapter", "nagios", *words)
    assert outcome["status"] == "denied"
    assert f"--allow-net=127.0.0.1:{ports['open']}" in outcome["hint"]
