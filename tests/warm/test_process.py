"""A fork looks like a process that was just started."""

from pathlib import Path

import pytest

from .comparison import cases
from .support import result

VIEWS = {
    "main": """
        import sys
        print([(name, type(value)) for name, value in globals().items()], globals().get("__file__"))
        print(sys.argv, getattr(sys, "orig_argv", None), sys.path, sys.flags, sys.executable)
        print(sorted(vars(sys)), sys.excepthook, sys.meta_path, sys.getrecursionlimit())
    """,
    "proc": r"""
        import os
        key = os.environ["SUBAGENT_RPC"]
        for name in ["cmdline", "environ", "comm", "limits"]:
            print(*open("/proc/self/" + name).read().replace(key, "").split("\0"), sep="\n")
        print(str(os.environ).replace(key, ""), os.listdir("/proc/self/fd"))
        print(os.getcwd(), os.readlink("/proc/self/exe"), os.umask(0), os.nice(0))
        fields = ("Sig", "Cap", "Seccomp:", "NoNewPrivs", "Threads", "Uid")
        print([l for l in open("/proc/self/status") if l.startswith(fields) and l[3] != "Q"])
    """,
    "streams": """
        import gc, os, sys
        for s in [sys.stdin, sys.stdout, sys.stderr]:
            print(s, s.errors, s.line_buffering, s.seekable(), os.get_blocking(s.fileno()))
        print(sys.stdin.read(), gc.isenabled(), gc.get_threshold())
    """,
}
SOURCES = {
    "latin_1": b"# coding: latin-1\nprint('\xe9')\n",
    "bom_and_crlf": b"\xef\xbb\xbfprint('''a\r\nb''')\r\n",
    "not_utf_8": b"print('\xe9')\n",
    "empty": b"",
    "docstring": b"'doc'\nprint(__doc__)",
}


@pytest.mark.parametrize("inline", [False, True], ids=["script", "inline"])
@cases(VIEWS)
def test_what_a_script_sees_of_itself(compare, code, inline):
    result(compare(code, inline, args=["-c", "", "é b"], input=[1]))


@cases(SOURCES)
def test_how_source_is_read(compare, code):
    assert compare(code)["status"] == ("failed" if code == SOURCES["not_utf_8"] else "ok")


def test_a_warm_script_has_one_more_frame_above_it(compare):
    code = "import traceback\nfor frame in traceback.extract_stack(): print(frame.filename)"
    cold = result(compare.cold.cold(code))["text"].splitlines()
    server, *rest = result(compare.preloaded.warm(code))["text"].splitlines()
    assert Path(server).name == "_subagent_server.py"
    assert len(rest) == len(cold)


def test_a_search_for_a_process_does_not_match_the_interpreter(slot):
    started = slot()
    started.warm("pass")
    for pid in started.family()[1:]:
        assert Path(f"/proc/{pid}/cmdline").read_bytes().rstrip(b"\0") == b"subagent-warm"
