"""Tasks for hosts. They start in the host's home, and keep their traces there."""

from events import until_exists
from harness import parse
from operations.support import sh

PING = ["--sh", "echo {}"]


def failure(dispatcher, *flags):
    """The error of a task that must not start."""
    done = dispatcher.call("run", *flags, *PING)
    [outcome] = parse(done.stdout)
    assert (done.returncode, done.stderr, outcome["status"]) == (3, "", "not_started")
    return outcome["error"]


def counted(name, code="echo {}", **fields):
    """Adds its name to what `runs` returns."""
    return sh(name, f"echo {name} >>runs; {code}", sandbox=False, **fields)


def runs(host):
    path = host.home / "runs"
    return path.read_text().split() if path.exists() else []


def held(name, **fields):
    """Runs until `release`. `host.watch(name)` waits for it to start."""
    return counted(name, f"echo $$ >{name}.pid; {until_exists('released')}echo {{}}", **fields)


def release(*hosts):
    for host in hosts:
        host.write("released", "")


def on(*names):
    return [word for name in names for word in ["--host", name]]


def brief(outcomes):
    return [(outcome.get("host"), outcome["id"], outcome["status"]) for outcome in outcomes]
