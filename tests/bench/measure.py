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

from account import Account
from sample import Sample, take_sample

GIVE_UP_SECONDS = 1800
SAMPLE_SECONDS = {"peak": 0.02, "trend": 0.02, "slots": 0.5}

Stream = Union[int, IO[bytes], None]


@dataclass(frozen=True)
class Contender:
    name: str
    command: list[str]
    # A command whose stdout is piped to `command`.
    feed: list[str] | None = None
    # Programs that `command` starts in its turn.
    needs: list[str] = field(default_factory=list)
    # Otherwise it prints bare results.
    prints_outcomes: bool = False
    # It puts `seconds` in its one result, so as to leave start-up out, and may add a `note`.
    times_itself: bool = False

    def missing_programs(self) -> list[str]:
        return [name for name in (self.command[0], *self.needs) if not shutil.which(name)]


@dataclass(frozen=True)
class Workload:
    title: str
    ours: Contender
    peers: list[Contender] = field(default_factory=list)
    tasks: int = 1
    rounds: int = 5
    # Sampling takes CPU from the contenders, so it is off unless memory is the question.
    watch: Literal["peak", "trend", "slots"] | None = None
    is_unprivileged: bool = False
    unit: Literal["ms", "µs"] = "ms"


@dataclass(frozen=True)
class Run:
    seconds: float
    samples: list[Sample]
    note: str | None = None


@dataclass
class Standing:
    contender: Contender
    workload: Workload
    runs: list[Run] = field(default_factory=list)
    failure: str | None = None


class RunError(Exception):
    """A run whose time means nothing, because it did not do the work."""


def race(
    workload: Workload, rounds: int, account: Account, directory: Path, scratch: Path
) -> list[Standing]:
    """Return our standing, then that of each installed peer."""
    installed = [peer for peer in workload.peers if not peer.missing_programs()]
    standings = [Standing(contender, workload) for contender in (workload.ours, *installed)]
    for number in range(rounds):
        # Rotating spreads cold caches and the wake of a heavy neighbour over everyone.
        first = number % len(standings)
        for standing in standings[first:] + standings[:first]:
            if standing.failure is None:
                try:
                    run = run_once(standing.contender, workload, account, directory, scratch)
                    standing.runs.append(run)
                except (RunError, OSError) as error:
                    standing.failure = str(error)
    return standings


def run_once(
    contender: Contender, workload: Workload, account: Account, directory: Path, scratch: Path
) -> Run:
    # A resumable batch would find its work done by the round before.
    shutil.rmtree(account.state, ignore_errors=True)
    env = account.environment()

    with ExitStack() as stack:
        stdout = stack.enter_context((scratch / "stdout").open("wb"))
        stderr = stack.enter_context((scratch / "stderr").open("wb"))
        stack.enter_context(account.assumed())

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
        samples = wait_for_exit(process.pid, workload)
        seconds = time.perf_counter() - started
        code = process.wait()

    complaint = (scratch / "stderr").read_text(errors="replace").strip()
    if code != 0 and complaint:
        raise RunError(f"exit {code}: {complaint.splitlines()[-1]}")
    lines = (scratch / "stdout").read_text(errors="replace").splitlines()
    check_results(lines, workload.tasks, are_outcomes=contender.prints_outcomes)
    if code != 0:
        raise RunError(f"exit {code}")
    if workload.watch == "slots" and not any(each.scripts == workload.tasks for each in samples):
        raise RunError("the scripts were never seen running all at once")
    if contender.times_itself:
        value = json.loads(lines[0])
        result = value["result"] if contender.prints_outcomes else value
        return Run(result["seconds"], samples, result.get("note"))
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


def wait_for_exit(pid: int, workload: Workload) -> list[Sample]:
    # `Popen.wait` with a timeout polls, which would blur a run of two milliseconds.
    exited = os.pidfd_open(pid)
    deadline = time.monotonic() + GIVE_UP_SECONDS
    interval = SAMPLE_SECONDS[workload.watch] if workload.watch else 1
    slots = workload.tasks if workload.watch == "slots" else None
    samples = []
    try:
        while not select.select([exited], [], [], interval)[0]:
            if time.monotonic() > deadline:
                raise RunError(f"still running after {GIVE_UP_SECONDS} s")
            if workload.watch and (sample := take_sample(pid, slots)):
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
