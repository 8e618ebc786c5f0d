#!/usr/bin/env python3
"""Report the memory in use on the machine, or in this cgroup if that is fuller."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Pool:
    scope: str
    total: int
    available: int

    @property
    def used_percent(self) -> float:
        return round(100 * (1 - self.available / self.total), 1)


@dataclass(frozen=True)
class CgroupLayout:
    mount: str
    limit_file: str
    usage_file: str
    cache_counters: tuple[str, str]


CGROUP_V1 = CgroupLayout(
    "/sys/fs/cgroup/memory",
    "memory.limit_in_bytes",
    "memory.usage_in_bytes",
    ("total_active_file", "total_inactive_file"),
)
CGROUP_V2 = CgroupLayout(
    "/sys/fs/cgroup", "memory.max", "memory.current", ("active_file", "inactive_file")
)


def read_counters(path: Path) -> dict[str, int]:
    rows = (line.split() for line in path.read_text().splitlines())
    return {row[0].rstrip(":"): int(row[1]) for row in rows}


def cgroup_pool(directory: Path, layout: CgroupLayout) -> Pool | None:
    try:
        limit = (directory / layout.limit_file).read_text().strip()
        if limit in ("max", "0"):
            return None
        usage = int((directory / layout.usage_file).read_text())
        counters = read_counters(directory / "memory.stat")
    except FileNotFoundError:
        return None
    # The kernel gives cached files back on demand, so they count as available.
    cache = sum(counters.get(name, 0) for name in layout.cache_counters)
    return Pool("cgroup", int(limit), max(0, int(limit) - max(0, usage - cache)))


def cgroup_pools() -> Iterator[Pool]:
    """The limits on this process: a container can be full while its machine is empty."""
    membership = Path("/proc/self/cgroup")
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        layout = CGROUP_V1 if controllers else CGROUP_V2
        relative = Path(group.lstrip("/"))
        for ancestor in (relative, *relative.parents):
            if pool := cgroup_pool(layout.mount / ancestor, layout):
                yield pool


def check(args: argparse.Namespace) -> dict[str, object]:
    try:
        kibibytes = read_counters(Path("/proc/meminfo"))
        machine = Pool("machine", kibibytes["MemTotal"] * 1024, kibibytes["MemAvailable"] * 1024)
        limits = [pool for pool in cgroup_pools() if pool.total < machine.total]
    except OSError as error:
        print(error, file=sys.stderr)
        return {"healthy": False, "severity": "unknown", "summary": f"cannot read memory: {error}"}

    pool = max([machine, *limits], key=lambda pool: pool.used_percent)
    severity = None
    if pool.used_percent >= args.crit:
        severity = "critical"
    elif pool.used_percent >= args.warn:
        severity = "warning"
    return {
        "healthy": severity is None,
        **({"severity": severity} if severity else {}),
        "summary": f"{pool.used_percent}% of the {pool.scope}'s {pool.total / 2**30:.1f} GiB used",
        "scope": pool.scope,
        "used_percent": pool.used_percent,
        "available_bytes": pool.available,
        "total_bytes": pool.total,
        "swap_used_bytes": (kibibytes["SwapTotal"] - kibibytes["SwapFree"]) * 1024,
    }


def percentage(text: str) -> float:
    value = float(text)
    if not 0 <= value <= 100:
        raise argparse.ArgumentTypeError(f"{text} is not between 0 and 100")
    return value


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    used = "percent used (default: %(default)s)"
    parser.add_argument("--warn", type=percentage, default=90, help=used)
    parser.add_argument("--crit", type=percentage, default=95, help=used)
    print(json.dumps(check(parser.parse_args())))


if __name__ == "__main__":
    main()
