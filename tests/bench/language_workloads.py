"""Workloads of Python and Node scripts, in which an interpreter's start is most of the cost."""

from __future__ import annotations

from pathlib import Path

from contenders import dispatcher, pools, write_scripts, xargs
from measure import Contender, Workload

# Each gives back `n` the long way round, so a script that is cut short or mixed up is noticed.
PYTHON_SUMS = [
    "sum(1 for _ in range({n}))",
    "len(json.loads(json.dumps(list(range({n})))))",
    "int('used={n} MiB'.split()[0].partition('=')[2])",
    "max({{key: -key for key in range({n} + 1)}})",
    "sorted(range({n} + 1), reverse=True)[0]",
]


def python(imports: list[str], binary: str, directory: Path) -> Workload:
    count, modules = 300, ["json", *imports]
    header = "".join(f"import {module}\n" for module in modules)
    sums = (PYTHON_SUMS[n % len(PYTHON_SUMS)].format(n=n) for n in range(count))
    texts = [f"{header}n = {each}\nprint(json.dumps(dict(n=n)))\n" for each in sums]
    write_scripts(directory, "py", texts)
    command = [binary, "batch", "-j", "2", "scripts"]
    return Workload(
        f"{count} different Python scripts that import {', '.join(modules)}, 2 at a time",
        tasks=count,
        rounds=3,
        ours=dispatcher("dispatcher", command),
        peers=[*pools("python3", modules), dispatcher("with --cold", [*command, "--cold"])],
    )


def node(binary: str, directory: Path) -> Workload:
    count = 100
    texts = [f"console.log(JSON.stringify({{n: {n}}}));\n" for n in range(count)]
    write_scripts(directory, "js", texts)
    return Workload(
        f"{count} one-line Node scripts, 2 at a time",
        tasks=count,
        rounds=3,
        ours=dispatcher("dispatcher", [binary, "batch", "-j", "2", "scripts"], needs=["node"]),
        peers=[Contender("xargs", [*xargs(2), "node"])],
    )
