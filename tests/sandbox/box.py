"""A dispatcher in a world of decoys.

    home/      $HOME, which holds `secret`
    outside/   readable and not writable; holds `file` and the directory `empty`
    work/      the working directory
    state/     the dispatcher's own

Scripts reach these by relative paths, such as `../outside/file`.
"""

import json
import os
import shlex
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path
from textwrap import dedent, indent

from harness import PATIENCE, Dispatcher

IS_ROOT = os.geteuid() == 0
NOBODY = 65534
PYTHON = "/usr/bin/python3"
HERE = Path(__file__).resolve().parent
REFUSED = {"EACCES", "EPERM"}

# Turns text into one JSON string.
AS_JSON = r"""sed -z 's/[\\"]/\\&/g; s/\n/\\n/g; s/\t/\\t/g; s/.*/"&"/'"""
ATTEMPT = """\
import errno, os
try:
{}
except OSError as error:
    print('{{"ending": "%s"}}' % errno.errorcode[error.errno])
else:
    print('{{"ending": "done"}}')
"""


def result(outcome):
    assert outcome["status"] == "ok", outcome
    return outcome["result"]


def partial(outcome):
    """What a script printed although it was refused something."""
    assert outcome["status"] == "denied", outcome
    return outcome["partial"]


class Box(Dispatcher):
    """A dispatcher, the user who runs it, and that user's decoys."""

    def __init__(self, binary, root, uid, abi):
        super().__init__(binary, root / "work", root / "state")
        self.root, self.home, self.outside = root, root / "home", root / "outside"
        self.uid, self.abi = uid, abi
        self.cleanup = ExitStack()
        self.env = {
            "PATH": "/usr/bin:/bin",
            "HOME": str(self.home),
            "LANG": "C.UTF-8",
            "DISPATCHER_STATE_DIR": str(self.state),
        }
        if abi:
            self.env["DISPATCHER_LANDLOCK_ABI"] = str(abi)
        if uid != os.geteuid():
            self.options = {"user": uid, "group": uid, "extra_groups": []}
        for directory in [self.cwd, self.state, self.outside / "empty"]:
            directory.mkdir(parents=True)
        self.write("../home/secret", "decoy\n")
        self.write("../outside/file", "decoy\n")

    def write(self, name, text):
        path = super().write(name, text).resolve()
        if self.options:
            for entry in [self.root, *self.root.rglob("*")]:
                os.lchown(entry, self.uid, self.uid)
        return path

    def shell(self, code):
        """Runs bash as the user, with no dispatcher."""
        return subprocess.check_output(
            ["bash", "-ec", dedent(code)],
            cwd=self.cwd,
            env=self.env,
            stdin=subprocess.DEVNULL,
            text=True,
            timeout=PATIENCE,
            **self.options,
        )

    def bystander(self, *command, **options):
        """A process of the user's outside any task. It lives until its stdin closes."""
        process = subprocess.Popen(
            command or ["cat"],
            cwd=self.cwd,
            env=self.env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            **self.options,
            **options,
        )
        return self.cleanup.enter_context(process)

    def listen(self, address, kind=socket.SOCK_STREAM):
        """A socket that nobody serves, so what reaches it stays queued for `was_reached`."""
        if isinstance(address, tuple):
            family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        else:
            family, address = socket.AF_UNIX, os.fspath(address)
        server = self.cleanup.enter_context(socket.socket(family, kind))
        server.bind(address)
        if family == socket.AF_UNIX and address.startswith("/"):
            os.chown(address, self.uid, -1)
        if kind != socket.SOCK_DGRAM:
            server.listen()
        server.setblocking(False)
        return server

    def attempt(self, code, *flags, **options):
        """How some Python ends in a task: "done", or the name of its errno."""
        code = ATTEMPT.format(indent(dedent(code), "    "))
        outcome = self.run(*flags, "--python", code, **options)
        assert outcome["status"] in ("ok", "denied"), outcome
        return (outcome.get("result") or outcome["partial"])["ending"]

    def refuses(self, code, *flags, errors=REFUSED, **options):
        """The code fails in the sandbox, which reports that, and works outside."""
        outcome = self.run(
            *flags, "--python", ATTEMPT.format(indent(dedent(code), "    ")), **options
        )
        assert partial(outcome)["ending"] in errors
        assert self.attempt(code, *flags, "--no-sandbox", **options) == "done"

    def hint(self, *words, **options):
        """The flags that a denied task is advised to add, once they have been seen to work."""
        outcome = self.run(*words, **options)
        assert outcome["status"] == "denied", outcome
        flags = shlex.split(outcome["hint"])
        again = self.run(*flags, *words, **options)
        assert again["status"] == "ok", (flags, again)
        return flags

    def answer(self, *words, **options):
        """A task's result, which must be the same with the sandbox and without."""
        outside = result(self.run("--no-sandbox", *words, **options))
        assert result(self.run(*words, **options)) == outside
        return outside

    def output(self, code, *flags, **options):
        """The `answer` of shell code that prints text."""
        code = f'set -eo pipefail\n{{\n{dedent(code)}\n}} >"$TMPDIR/.output"\n{AS_JSON} "$TMPDIR/.output"'
        return self.answer(*flags, "--sh", code, **options).strip()

    def private_machine(self, setup=""):
        """Options that run the dispatcher with an /etc, a /run and a network of its own."""
        as_self = [] if IS_ROOT else ["--map-current-user", "--keep-caps"]
        settings = {kind: os.readlink(f"/proc/self/ns/{kind}") for kind in ["mnt", "net"]}
        settings.update(uid=self.uid, setup=dedent(setup))
        wrapper = ["unshare", "--mount", "--net", *as_self, PYTHON, HERE / "private_machine.py"]
        # The wrapper becomes the user once it has mounted.
        return {"wrapper": [*wrapper, json.dumps(settings)], **dict.fromkeys(self.options)}

    def without(self, call, error):
        """Options that run the dispatcher on a kernel that fails one system call."""
        return {"wrapper": [PYTHON, "-c", (HERE / "fail_call.py").read_text(), call, error]}

    def close(self):
        super().close()
        self.cleanup.close()


def was_reached(server):
    try:
        if server.type == socket.SOCK_DGRAM:
            server.recv(1)
        else:
            server.accept()[0].close()
    except BlockingIOError:
        return False
    return True


def port_of(server):
    return server.getsockname()[1]
