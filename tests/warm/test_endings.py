"""However a script ends, it ends as it would cold, and loses nothing."""

import pytest

from .comparison import cases
from .support import result

NOISY = "import os\nclass Noisy:\n def __del__(self, write=os.write): write(1, b'deleted')\n"
UNFINISHED = {
    "atexit": """
        import atexit
        atexit.register(print, "registered first")
        import logging
        class Handler(logging.Handler):
            def close(self): print("logging shuts down")
        handler = Handler()
        atexit.register(print, "registered last")
        atexit.register(lambda: 1 / 0)
    """,
    "atexit_cleared": "import atexit; atexit._clear(); f = open('out/a', 'w'); f.write('a')",
    "atexit_run_early": """
        import atexit
        atexit.register(print, "early")
        atexit._run_exitfuncs()
        import json
        print(json.dumps("goes on"))
    """,
    "global_file": "file = open('out/a', 'w'); file.write('a')",
    "file_in_a_cycle": "cycle = [open('out/a', 'wb')]; cycle.append(cycle); cycle[0].write(b'a')",
    "file_in_locals": """
        import sys
        def main():
            file = open("out/a", "w")
            file.write("a")
            sys.exit()
        main()
    """,
    "file_on_a_module": "import json; json.kept = open('out/a', 'w'); json.kept.write('a')",
    "file_on_os": "import os; os.kept = open('out/a', 'w'); os.kept.write('a')",
    "file_on_a_class": """
        import json
        json.JSONEncoder.kept = open("out/a", "w")
        json.JSONEncoder.kept.write("a")
    """,
    "file_beside_a_function": "def f(): pass\nfile = open('out/a', 'w'); file.write('a')",
    "file_and_signal_handler": """
        import signal
        signal.signal(signal.SIGTERM, lambda *_: None)
        file = open("out/a", "w")
        file.write("a")
    """,
    "file_and_typing_cache": """
        import typing
        class Row:
            def method(self): pass
        rows: typing.List[Row] = []
        file = open("out/a", "w")
        file.write("a")
    """,
    "file_and_logging_handler": """
        import logging
        class Handler(logging.Handler):
            def emit(self, record): file.write(record.msg)
        file = open("out/a", "w")
        logging.getLogger().addHandler(Handler())
        logging.error("a")
    """,
    "frozen_file": "import gc; file = open('out/a', 'w'); file.write('a'); gc.freeze()",
    "del": NOISY + "kept = Noisy()",
    "del_with_slots": NOISY + " __slots__ = ()\nkept = Noisy()",
    "del_in_a_cycle": NOISY + "kept = Noisy(); kept.me = kept; del kept",
    "weakref_callback": """
        import weakref
        class Thing: pass
        thing, other = Thing(), Thing()
        reference = weakref.ref(thing, lambda _, print=print: print("callback"))
        weakref.finalize(other, print, "finalize")
    """,
    "weakref_callback_alone": """
        import os, sys, weakref
        thing = {1}
        sys.kept = weakref.ref(thing, eval("lambda _: write(1, b'gone')", {"write": os.write}))
    """,
    "generator": """
        def steps():
            try: yield
            finally: print("finally")
        kept = steps(); next(kept)
    """,
    "coroutine": "async def never(): pass\nkept = never()",
    "daemon_thread": """
        import threading, time
        threading.Thread(target=time.sleep, args=[20], daemon=True).start()
        file = open("out/a", "w")
        file.write("a")
    """,
    "unended_line": "import sys; print('out', end=''); sys.stderr.write('err')",
    "binary_stdout": "import sys; sys.stdout.buffer.write(b'bytes')",
    "replaced_stdout": "import sys; print('a', end=''); sys.stdout = open('out/a', 'w'); print(1)",
    "rewrapped_stdout": """
        import io, sys
        sys.stdout = io.TextIOWrapper(sys.stdout.detach())
        print("a")
    """,
    "closed_stdout": "import sys; print('a'); sys.stdout.close()",
    "patched_builtins": """
        import builtins
        builtins.vars = builtins.isinstance = builtins.type = builtins.map = None
    """,
    "c_stdio": "import ctypes; ctypes.CDLL(None).printf(b'from C')",
}
# With the exit code or the signal.
EXITS = {
    "exit": ("import sys; sys.exit()", None),
    "exit_3": ("exit(3)", 3),
    "exit_true": ("raise SystemExit(True)", 1),
    "exit_256": ("raise SystemExit(256)", None),
    "exit_negative": ("raise SystemExit(-1)", 255),
    "exit_text": ("raise SystemExit('why')", 1),
    "exit_tuple": ("raise SystemExit((0,))", 1),
    "exit_in_atexit": ("import atexit, os; atexit.register(os._exit, 5)", 5),
    "os_exit": ("import os; print('lost', end=''); os._exit(6)", 6),
    "exception": ("def f(): {}['key']\ntry: f()\nexcept KeyError: raise ValueError('v')", 1),
    "exception_with_a_file": ("def f(file): file.write('a'); 1 / 0\nf(open('out/a', 'w'))", 1),
    "generator_exit": ("raise GeneratorExit", 1),
    "stop_iteration": ("next(iter(()))", 1),
    "misspelt": ("import json; json.lods", 1),
    "missing_module": ("import json.absent", 1),
    "syntax_error": ("print(1)\nx = (1,\n", 1),
    "excepthook": ("import sys; sys.excepthook = lambda *e: print(e, sys.exc_info()); 1 / 0", 1),
    "excepthook_exits": ("import sys; sys.excepthook = lambda *e: sys.exit(7); 1 / 0", 7),
    "excepthook_fails": ("import sys; sys.excepthook = lambda *e: [][0]; 1 / 0", 1),
    "interrupt": ("import atexit; atexit.register(print, 1); raise KeyboardInterrupt", "SIGINT"),
    "sigint": ("import signal; signal.raise_signal(2)", "SIGINT"),
    "sigterm": ("import os; print(1); os.kill(os.getpid(), 15)", "SIGTERM"),
    "unflushable": ("import os; print('a', end=''); os.close(1)", 120),
    "exec": ("import os; os.execlp('sh', 'sh', '-c', 'ls /proc/self/fd; exit 8')", 8),
}
ALSO_INLINE = ["exit_text", "exception", "exception_with_a_file", "syntax_error", "interrupt"]


@cases(UNFINISHED)
def test_what_is_left_for_the_exit(compare, code):
    result(compare(code))


@pytest.mark.parametrize(
    "name, form", [(name, "script") for name in EXITS] + [(name, "inline") for name in ALSO_INLINE]
)
def test_an_exit(compare, name, form):
    code, ending = EXITS[name]
    outcome = compare(code, inline=form == "inline")
    assert outcome.get("exit_code", outcome.get("signal")) == ending


def test_finalisation_is_skipped_unless_it_has_work(compare):
    code = """
        import os, sys
        def hook(event, _, write=os.write):
            if event == "cpython.PyInterpreterState_Clear": write(1, b"finalised")
        sys.addaudithook(hook)
        import json, re, subprocess
        json.dumps(re.findall("a", "a"))
    """
    assert result(compare.cold.cold(code))["text"] == "finalised"
    assert result(compare.preloaded.warm(code))["text"] == ""
    with_a_file = f"{code}    file = open('/dev/null')"
    assert result(compare.preloaded.warm(with_a_file))["text"] == "finalised"
