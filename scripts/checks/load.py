#!/usr/bin/env python3
"""Report the machine's load average for each CPU."""

from __future__ import annotations

import argparse
import json
import math
import os
import sys
from pathlib import Path

MINUTES = (1, 5, 15)


def check(args: argparse.Namespace) -> dict[str, object]:
    try:
        loads = dict(zip(MINUTES, map(float, Path("/proc/loadavg").read_text().split()[:3])))
    except OSError as error:
        print(error, file=sys.stderr)
        return {"healthy": False, "severity": "unknown", "summary": f"cannot read load: {error}"}

    # The load is that of the whole machine, so all its CPUs count, not only those we may use.
    cpus = os.cpu_count() or 1
    per_cpu = round(loads[args.minutes] / cpus, 2)
    severity = None
    if per_cpu >= args.crit:
        severity = "critical"
    elif per_cpu >= args.warn:
        severity = "warning"
    return {
        "healthy": severity is None,
        **({"severity": severity} if severity else {}),
        "summary": f"{args.minutes}-minute load is {loads[args.minutes]}, {per_cpu} per CPU",
        "per_cpu": per_cpu,
        **{f"load{minutes}": load for minutes, load in loads.items()},
        "cpus": cpus,
    }


def load(text: str) -> float:
    value = float(text)
    if not 0 <= value < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is not a number of 0 or more")
    return value


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    per_cpu = "load per CPU (default: %(default)s)"
    parser.add_argument("--warn", type=load, default=2, help=per_cpu)
    parser.add_argument("--crit", type=load, default=4, help=per_cpu)
    parser.add_argument(
        "--minutes", type=int, choices=MINUTES, default=5, help="the average to judge (default: 5)"
    )
    print(json.dumps(check(parser.parse_args())))


if __name__ == "__main__":
    main()
