"""Running one program cold and warm, and comparing all that it leaves."""

import os
import re
import shutil
import subprocess
from pathlib import Path
from textwrap import dedent

import pytest
from harness import PATIENCE, REPOSITORY, Dispatcher

from .support import PYTHON, Slot, plain_environment, result

SUPPORTED = range(9, 15)
FLAGS = ["--keep-logs", "--adapter=text", "--allow-write=out", "--allow-net"]


def minor_version(python):
    """None for a program that does not run, such as a shim for a version that is not selected."""
    ask = [python, "-Sc", "import ctypes, sqlite3, ssl, sys; print(sys.version_info[1])"]
    done = subprocess.run(ask, capture_output=True, timeout=PATIENCE, check=False)
    return None if done.returncode else int(done.stdout)


def other_python():
    """A supported CPython of another version than Debian's."""
    if chosen := os.environ.get("DISPATCHER_TEST_PYTHON"):
        return chosen
    wanted = sorted(set(SUPPORTED) - {minor_version(PYTHON)}, reverse=True)
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    candidates = list(REPOSITORY.glob("target/python/bin/python3"))
    for minor in wanted:
        candidates += pyenv.glob(f"versions/*/bin/python3.{minor}")
        candidates += filter(None, [shutil.which(f"python3.{minor}")])
    for python in candidates:
        if minor_version(python) in wanted:
            return python
    pytest.fail(
        f"these tests need one of Python {', '.join(f'3.{minor}' for minor in wanted)}: put it on "
        "PATH, name it in DISPATCHER_TEST_PYTHON, or install micromamba and run tests/setup",
        pytrace=False,
    )


def preloadable():
    source = (REPOSITORY / "scripts/helpers/warm/_subagent_preload.py").read_text()
    return re.search(r'PRELOADABLE = """(.*?)"""', source, re.DOTALL)[1].split()


def importing(modules):
    return f"for name in {modules}:\n try: __import__(name)\n except ImportError: pass"


class Comparison:
    """Three slots: a cold one, one whose server has preloaded what earlier programs imported, and
    one whose server has preloaded all that it can."""

    def __init__(self, binary, root, env):
        for name in ["work/out", "state", "home"]:
            (root / name).mkdir(parents=True)
        self.dispatcher = Dispatcher(binary, root / "work", root / "state")
        plain_environment(self.dispatcher, root / "home").env.update(env)
        self.out = root / "work/out"
        self.cold = Slot(self.dispatcher, "--cold", *FLAGS)
        self.learning = Slot(self.dispatcher, *FLAGS).warm_up()
        self.preloaded = Slot(self.dispatcher, *FLAGS).warm_up()
        # A module that arrives with another is not asked for, until it is the first.
        for modules in [preloadable(), preloadable()[::-1]]:
            result(self.preloaded.warm(importing(modules)))

    def close(self):
        for slot in [self.cold, self.learning, self.preloaded]:
            slot.process.communicate(timeout=PATIENCE)

    def observe(self, run, task):
        outcome = run(id="program", **task)
        del outcome["ms"]
        # multiprocessing's resource tracker ends by itself, just before or just after the script.
        outcome.pop("killed", None)
        log = self.dispatcher.call("logs", outcome.pop("log")).stdout
        files = {path.name: path.read_bytes() for path in self.out.iterdir()}
        for name in files:
            (self.out / name).unlink()
        for field in outcome.keys() & {"result", "partial"}:
            outcome[field] = steady(outcome[field]["text"])
        # From 3.13, a cold traceback quotes the line that loads inline code.
        log = re.sub(r"(?m)^    exec\(compile\(open.*\n( +[~^]+\n)?", "", log)
        return {"outcome": outcome, "log": steady(log).split("\n"), "files": files}

    def __call__(self, code, inline=False, files=None, **task):
        """Returns the outcome, which is the same in all three."""
        code, files = dedent(code).lstrip("\n") if isinstance(code, str) else code, files or {}
        task.update({"code": code} if inline else {"script": "main.py"})
        try:
            for name, text in {"main.py": code, **files}.items():
                self.dispatcher.write(name, text)
            cold = self.observe(self.cold.cold, task)
            for slot in [self.learning, self.preloaded]:
                warm = self.observe(slot.warm, task)
                for part in ["log", "files", "outcome"]:
                    assert warm[part] == cold[part]
        finally:
            for path in set(self.dispatcher.cwd.iterdir()) - {self.out}:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        return cold["outcome"]


def steady(text):
    """Without what also differs between two cold runs."""
    return re.sub(r'dispatcher-scratch-\w+| at 0x[0-9a-f]+|"rpc": "\w+", "id": \d+', "", text)


def cases(table):
    return pytest.mark.parametrize("code", table.values(), ids=table)
