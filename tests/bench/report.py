"""Print the results."""

from __future__ import annotations

from statistics import median

from measure import Standing
from sample import Sample

PER_SECOND = {"ms": 1e3, "µs": 1e6}
INSTALL = {
    "bwrap": "apt install bubblewrap, or dnf install bubblewrap",
    "jq": "apt install jq, or dnf install jq",
    "parallel": "apt install parallel, or dnf install parallel",
    "rust-parallel": "cargo install rust-parallel",
    "xargs": "apt install findutils, or dnf install findutils",
}


def print_standings(ours: Standing, peers: list[Standing]) -> None:
    for standing in (ours, *peers):
        print(f"  {standing.contender.name:<24}{row(standing, ours)}".rstrip(), flush=True)
    if ours.workload.watch == "trend" and ours.failure is None:
        print_trend(ours.runs[-1].samples)


def row(standing: Standing, ours: Standing) -> str:
    if standing.failure is not None:
        return f"FAILED: {standing.failure}"
    times = durations(standing)
    spread = f"({min(times):,.1f} to {max(times):,.1f})"
    cells = [f"{median(times):>10,.1f} {standing.workload.unit}", f"{spread:<24}"]
    if standing is not ours and ours.failure is None:
        cells.append(f"ratio {median(durations(ours)) / median(times):.2f}")
    if samples := [sample for run in standing.runs for sample in run.samples]:
        cells.append(memory(samples))
    return "  ".join(cells)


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


def print_missing(programs: set[str]) -> None:
    if programs:
        print("\nNot on PATH, so not measured:")
    for program in sorted(programs):
        print(f"  {program}: {INSTALL.get(program, 'install it with your package manager')}")
