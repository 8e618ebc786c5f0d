"""Print the results."""

from __future__ import annotations

from statistics import median

from measure import Standing
from programs import PEER_PYTHON
from sample import Sample

PER_SECOND = {"ms": 1e3, "µs": 1e6}
INSTALL = {
    PEER_PYTHON: "sandlock and FastMCP need Python 3.11 or later, with its venv module",
    "bwrap": "apt install bubblewrap, or dnf install bubblewrap",
    "ip": "apt install iproute2, or dnf install iproute",
    "jq": "apt install jq, or dnf install jq",
    "node": "apt install nodejs, or dnf install nodejs",
    "parallel": "apt install parallel, or dnf install parallel",
    "rust-parallel": "cargo install rust-parallel",
    "xargs": "apt install findutils, or dnf install findutils",
}


def print_standings(ours: Standing, peers: list[Standing]) -> None:
    for standing in (ours, *peers):
        print(f"  {standing.contender.name:<24}{row(standing, ours)}".rstrip(), flush=True)
    if ours.workload.watch == "trend" and ours.failure is None:
        print_trend(ours.runs[-1].samples)
    if ours.workload.watch == "slots" and ours.failure is None:
        print_slots(ours)


def row(standing: Standing, ours: Standing) -> str:
    if standing.failure is not None:
        return f"FAILED: {standing.failure}"
    times = durations(standing)
    spread = f"({number(min(times))} to {number(max(times))})"
    cells = [f"{number(median(times)):>10} {standing.workload.unit}", f"{spread:<24}"]
    if standing is not ours and ours.failure is None:
        ratio = median(durations(ours)) / median(times)
        cells.append(f"ratio {ratio:.{3 if ratio < 0.1 else 2}f}")
    if samples := [sample for run in standing.runs for sample in run.samples]:
        cells.append(memory(samples))
    if note := standing.runs[-1].note:
        cells.append(note)
    return "  ".join(cells)


def number(value: float) -> str:
    return f"{value:,.{2 if value < 10 else 1}f}"


def durations(standing: Standing) -> list[float]:
    return [run.seconds * PER_SECOND[standing.workload.unit] for run in standing.runs]


def memory(samples: list[Sample]) -> str:
    text = f"peak RSS {max(sample.peak_bytes for sample in samples) / 2**20:.1f} MiB"
    runner = max(sample.child_peak_bytes for sample in samples)
    return f"{text}, largest runner {runner / 2**20:.1f} MiB" if runner else text


def print_trend(samples: list[Sample]) -> None:
    # The first and last tenths hold start-up and shutdown, so the ones beside them are compared.
    tenth = len(samples) // 10
    if tenth == 0:
        return
    for label, part in (
        ("early", samples[tenth : 2 * tenth]),
        ("late", samples[-2 * tenth : -tenth]),
    ):
        counts = [sample.descriptors for sample in part if sample.descriptors is not None]
        descriptors = f"{min(counts)} to {max(counts)}" if counts else "visible only to root"
        print(f"    {label + ':':<7}{memory(part)}, descriptors {descriptors}", flush=True)


def print_slots(ours: Standing) -> None:
    slots = ours.workload.tasks
    pss = max(each.pss_bytes for run in ours.runs for each in run.samples if each.scripts == slots)
    figure = f"{pss / slots / 2**10:,.0f} KiB a slot, {pss / 2**20:.1f} MiB in all"
    print(f"    PSS without the scripts: {figure if pss else 'visible only to root'}", flush=True)


def print_missing(programs: set[str]) -> None:
    if programs:
        print("\nNot installed, so not measured:")
    for program in sorted(programs):
        print(f"  {program}: {INSTALL.get(program, 'install it with your package manager')}")
