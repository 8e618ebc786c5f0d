import fcntl
import json
import os
import re
import select
import struct
import termios

import pytest
from harness import PATIENCE

from .support import CRITICAL, WARNING, answers, held, manifest, release

COLUMNS = 60
COLOUR = re.compile(r"\x1b\[[0-9;]*m")
ERASE_LINE = "\x1b[2K"


class Terminal:
    def __init__(self, dispatcher, streams, words, env):
        self.descriptor, theirs = os.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, COLUMNS, 0, 0))
        env = {"TERM": "xterm", **env}
        self.process = dispatcher.start(*words, env=env, **dict.fromkeys(streams, theirs))
        os.close(theirs)
        self._seen = b""

    def read(self, until=None):
        """All that was shown, up to the given text or else to the end."""
        while not (until and until.encode() in self._seen):
            assert select.select([self.descriptor], [], [], PATIENCE)[0]
            try:
                self._seen += os.read(self.descriptor, 4096)
            except OSError:
                assert until is None, self._seen
                break
        return self._seen.decode(errors="replace")

    def final_lines(self):
        return COLOUR.sub("", self.read().rpartition(ERASE_LINE)[2]).splitlines()


@pytest.fixture
def terminal(dispatcher):
    for name in ("NO_COLOR", "CLICOLOR", "CLICOLOR_FORCE"):
        dispatcher.env.pop(name, None)
    opened = []

    def start(*words, streams=("stdout", "stderr"), **env):
        opened.append(Terminal(dispatcher, streams, words, env))
        return opened[-1]

    yield start
    for each in opened:
        os.close(each.descriptor)


def test_a_live_bar_gives_way_to_the_table(dispatcher, terminal):
    screen = terminal("batch", manifest(dispatcher, held("slow"), answers("disk", WARNING)))
    assert "slow" not in screen.read(until="1/2")
    release(dispatcher)
    *rows, blank, summary = screen.final_lines()
    assert [row.split()[:2] for row in rows] == [["ok", "slow"], ["warning", "disk"]]
    assert (blank, screen.process.wait()) == ("", 1)
    assert "1 ok" in summary and "1 warning" in summary


@pytest.mark.parametrize(
    "env, coloured", [({}, True), ({"NO_COLOR": "1"}, False), ({"NO_COLOR": ""}, True)]
)
def test_colour(dispatcher, terminal, env, coloured):
    shown = terminal(
        "batch", manifest(dispatcher, answers("a"), answers("b", WARNING)), **env
    ).read()
    assert "warning" in shown
    assert bool(COLOUR.search(shown)) == coloured


def test_only_healthy_rows_are_cut_to_the_width(dispatcher, terminal):
    long = {"summary": "日本" * 50}
    tasks = manifest(dispatcher, answers("a", long), answers("b", {**CRITICAL, **long}))
    healthy, problem, *_ = terminal("batch", tasks).final_lines()
    assert len(healthy) + len(re.findall("[日本]", healthy)) in (COLUMNS - 1, COLUMNS)
    assert long["summary"] in problem


def test_a_script_cannot_drive_the_terminal(dispatcher, terminal):
    codes = "\x1b]0;title\x07\x1b[2J"
    tasks = manifest(dispatcher, answers(f"a{codes}", {"summary": f"{codes}seen"}))
    shown = terminal("batch", tasks).read()
    assert "seen" in shown
    assert not re.search("\x1b]|\x07|\x1b\\[2J", shown)


def test_run_prints_json_on_a_terminal_too(terminal):
    assert json.loads(terminal("run", "--sh", "echo {}").read())["status"] == "ok"


def test_a_pipe_gets_json_whatever_stderr_is(dispatcher, terminal):
    screen = terminal("batch", manifest(dispatcher, answers("a")), streams=["stderr"])
    assert json.loads(screen.process.communicate(timeout=PATIENCE)[0])["id"] == "a"
