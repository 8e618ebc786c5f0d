#!/usr/bin/env python3
"""Report the filesystem that is closest to running out of space or inodes."""

from __future__ import annotations

import argparse
import json
import os
import re
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

SEVERITIES = (None, "warning", "critical")


@dataclass(frozen=True)
class Usage:
    path: str
    used_percent: float
    free_bytes: int
    total_bytes: int
    # None where inodes are allocated on demand, as on btrfs.
    inodes_used_percent: float | None


def measure(path: str) -> Usage:
    status = os.statvfs(path)
    used = status.f_blocks - status.f_bfree
    # As in df, blocks reserved for root are left out: 100% is where ordinary writes fail.
    usable = used + status.f_bavail
    if usable == 0:
        raise OSError(0, "its filesystem reports no size", path)
    inodes_used = status.f_files - status.f_ffree
    return Usage(
        path=path,
        used_percent=round(100 * used / usable, 1),
        free_bytes=status.f_bavail * status.f_frsize,
        total_bytes=status.f_blocks * status.f_frsize,
        inodes_used_percent=round(100 * inodes_used / status.f_files, 1)
        if status.f_files
        else None,
    )


def local_mounts() -> list[str]:
    """`/` and every writable local disk. Read-only images are always full, so they are left out."""
    by_device = {os.stat("/").st_dev: "/"}
    for line in Path("/proc/self/mounts").read_bytes().splitlines():
        source, target, kind, options = line.split(b" ")[:4]
        is_local = source.startswith(b"/dev/") or kind == b"zfs"
        target = re.sub(rb"\\([0-7]{3})", lambda escape: bytes([int(escape[1], 8)]), target)
        if is_local and b"rw" in options.split(b",") and os.path.isdir(target):
            by_device.setdefault(os.stat(target).st_dev, os.fsdecode(target))
    return list(by_device.values())


def level(usage: Usage, args: argparse.Namespace) -> int:
    """An index into SEVERITIES."""
    inodes = -1 if usage.inodes_used_percent is None else usage.inodes_used_percent
    if usage.used_percent >= args.crit or inodes >= args.inodes_crit:
        return 2
    if usage.used_percent >= args.warn or inodes >= args.inodes_warn:
        return 1
    return 0


def describe(usage: Usage) -> str:
    text = f"{usage.path} is {usage.used_percent}% full, {usage.free_bytes / 2**30:.1f} GiB free"
    if usage.inodes_used_percent is not None:
        text += f", {usage.inodes_used_percent}% of inodes used"
    return text


def check(args: argparse.Namespace) -> dict[str, object]:
    usages = []
    problems = []
    for path in args.paths or local_mounts():
        try:
            usages.append(measure(path))
        except OSError as error:
            problems.append(f"cannot measure {path}: {error.strerror}")
            # The dispatcher looks here to tell a refusal by its sandbox from a real fault.
            print(f"{os.path.abspath(path)}: {error.strerror}", file=sys.stderr)
    if not usages:
        return {"healthy": False, "severity": "unknown", "summary": problems[0]}

    worst = max(usages, key=lambda usage: (level(usage, args), usage.used_percent))
    severity = SEVERITIES[level(worst, args)] or ("unknown" if problems else None)
    return {
        "healthy": severity is None,
        **({"severity": severity} if severity else {}),
        "summary": "; ".join([describe(worst), *problems[:1]]),
        **asdict(worst),
        "filesystems": len(usages),
    }


def percentage(text: str) -> float:
    value = float(text)
    if not 0 <= value <= 100:
        raise argparse.ArgumentTypeError(f"{text} is not between 0 and 100")
    return value


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "paths", nargs="*", metavar="PATH", help="default: / and every writable local disk"
    )
    used = "percent used (default: %(default)s)"
    parser.add_argument("--warn", type=percentage, default=85, help=used)
    parser.add_argument("--crit", type=percentage, default=95, help=used)
    parser.add_argument("--inodes-warn", type=percentage, default=85, help=used)
    parser.add_argument("--inodes-crit", type=percentage, default=95, help=used)
    print(json.dumps(check(parser.parse_intermixed_args())))


if __name__ == "__main__":
    main()
