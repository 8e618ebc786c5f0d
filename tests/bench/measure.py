"""Run the contenders of a workload in turn, timing each run and checking its output."""

from __future__ import annotations

import json
import os
import select
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Literal, Union

from sample import Sample, take_sample

GIVE_UP_SECONDS = 1800
SAMPLE_SECONDS = 0.02

Stream = Union[int, IO[bytes], None]

# In the home directory, as by default: anywhere else, hiding it takes more sandbox rules.
STATE = Path.home() / ".cache" / "dispatcher-bench"


@dataclass(frozen=True)
class Contender:
    name: str
    command: list[str]
    # A command whose stdout is piped to `command`.
    feed: list[str] | None = None
    # Programs that `command` starts in its turn.
    needs: list[str] = field(default_factory=list)

    def missing_programs(self) -> list[str]:
        return [name for name in (self.command[0], *self.needs) if not shutil.which(name)]


@dataclass(frozen=True)
class Workload:
    title: str
    ours: Contender
    peers: list[Contender] = field(default_factory=list)
    # Otherwise they print bare results.
    peers_print_outcomes: bool = False
    tasks: int = 1
    rounds: int = 5
    # Sampling takes CPU from the contenders, so it is off unless memory is the question.
    watch: Literal["peak", "trend"] | None = None
    # The one task times itself, which leaves start-up out, and puts `seconds` in its result.
    times_itself: bool = False
    unit: Literal["ms", "µs"] = "ms"


@dataclass(frozen=True)
class Run:
    seconds: float
    samples: list[Sample]


@dataclass
class Standing:
    contender: Contender
    workload: Workload
    runs: list[Run] = field(default_factory=list)
    failure: str | None = None


class RunError(Exception):
    """A run whose time means nothing, because it did not do the work."""


def race(workload: Workload, rounds: int, directory: Path, scratch: Path) -> list[Standing]:
    """Return our standing, then that of each installed peer."""
    installed = [peer for peer in workload.peers if not peer.missing_programs()]
    standings = [Standing(contender, workload) for contender in (workload.ours, *installed)]
    for number in range(rounds):
        # Rotating spreads cold caches and the wake of a heavy neighbour over everyone.
        first = number % len(standings)
        for standing in standings[first:] + standings[:first]:
            if standing.failure is None:
                try:
                    standing.runs.append(run_once(standing.contender, workload, directory, scratch))
                except (RunError, OSError) as error:
                    standing.failure = str(error)
    return standings


def run_once(contender: Contender, workload: Workload, directory: Path, scratch: Path) -> Run:
    # A resumable batch would find its work done by the round before.
    shutil.rmtree(STATE, ignore_errors=True)
    env = {**os.environ, "DISPATCHER_STATE_DIR": str(STATE)}
    env.pop("DISPATCHER_CONFIG", None)

    with ExitStack() as stack:
        stdout = stack.enter_context((scratch / "stdout").open("wb"))
        stderr = stack.enter_context((scratch / "stderr").open("wb"))

        def start(command: list[str], source: Stream, sink: Stream) -> subprocess.Popen[bytes]:
            process = subprocess.Popen(
                command,
                stdin=source,
                stdout=sink,
                stderr=stderr,
                cwd=directory,
                env=env,
                start_new_session=True,
            )
            return stack.enter_context(killed_on_exit(process))

        started = time.perf_counter()
        stdin: Stream = subprocess.DEVNULL
        if contender.feed:
            stdin = start(contender.feed, stdin, subprocess.PIPE).stdout
        process = start(contender.command, stdin, stdout)
        samples = wait_for_exit(process.pid, is_watched=workload.watch is not None)
        seconds = time.perf_counter() - started
        code = process.wait()

    complaint = (scratch / "stderr").read_text(errors="replace").strip()
    if code != 0 and complaint:
        raise RunError(f"exit {code}: {complaint.splitlines()[-1]}")
    lines = (scratch / "stdout").read_text(errors="replace").splitlines()
    are_outcomes = contender is workload.ours or workload.peers_print_outcomes
    check_results(lines, workload.tasks, are_outcomes=are_outcomes)
    if code != 0:
        raise RunError(f"exit {code}")
    if workload.times_itself:
        value = json.loads(lines[0])
        seconds = (value["result"] if are_outcomes else value)["seconds"]
    return Run(seconds, samples)


@contextmanager
def killed_on_exit(process: subprocess.Popen[bytes]) -> Iterator[subprocess.Popen[bytes]]:
    with process:
        try:
            yield process
        finally:
            # Until the process is reaped, its group id cannot pass to anyone else.
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)


def wait_for_exit(pid: int, *, is_watched: bool) -> list[Sample]:
    # `Popen.wait` with a timeout polls, which would blur a run of two milliseconds.
    exited = os.pidfd_open(pid)
    deadline = time.monotonic() + GIVE_UP_SECONDS
    samples = []
    try:
        while not select.select([exited], [], [], SAMPLE_SECONDS if is_watched else 1)[0]:
            if time.monotonic() > deadline:
                raise RunError(f"still running after {GIVE_UP_SECONDS} s")
            if is_watched and (sample := take_sample(pid)):
                samples.append(sample)
    finally:
        os.close(exited)
    return samples


def check_results(lines: list[str], tasks: int, *, are_outcomes: bool) -> None:
    pending = set(range(tasks))
    for line in lines:
        try:
            value = json.loads(line)
            pending.remove((value["result"] if are_outcomes else value)["n"])
        except (ValueError, KeyError, TypeError):
            raise RunError(f"wrong or repeated line: {line[:300]}") from None
    if pending:
        raise RunError(f"{len(pending)} of {tasks} results are missing")
