"""Contenders that several workloads share, and the scripts that they run."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from measure import Contender
from programs import HERE, PEER_PYTHON, PYTHON

dispatcher = partial(Contender, prints_outcomes=True)
self_timed = partial(Contender, times_itself=True)


def write_scripts(directory: Path, extension: str, texts: Sequence[str]) -> None:
    """Write `scripts/N.EXTENSION`, and `list` to name them."""
    (directory / "scripts").mkdir()
    names = [f"scripts/{number}.{extension}" for number in range(len(texts))]
    for name, text in zip(names, texts):
        (directory / name).write_text(text)
    (directory / "list").write_text("".join(f"{name}\n" for name in names))


def helper(name: str, python: str = PYTHON) -> list[str]:
    return [python, str(HERE / name)]


def xargs(jobs: int) -> list[str]:
    return ["xargs", "-a", "list", f"-P{jobs}", "-n1"]


def sandlock(mode: str, *arguments: str) -> list[str]:
    return [*helper("sandlock_peer.py", PEER_PYTHON), mode, "list", *arguments]


def pools(interpreter: str, imports: Sequence[str] = ()) -> list[Contender]:
    """The peers that run all of `list`: 2 at a time, except sandlock's fork, which has no bound."""
    return [
        Contender("xargs", [*xargs(2), interpreter]),
        Contender("rust-parallel", ["rust-parallel", "-j", "2", "-i", "list", interpreter]),
        Contender("GNU parallel", ["parallel", "-j", "2", "-a", "list", interpreter]),
        Contender("Python thread pool", [*helper("thread_pool.py"), "2", "list", interpreter]),
        Contender("sandlock", sandlock("pool", interpreter, "2")),
        Contender("sandlock, one fork", sandlock("fork", interpreter, *imports)),
    ]
