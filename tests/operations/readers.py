"""The programs that read reports."""

import re
import shutil
import subprocess

from harness import PATIENCE, REPOSITORY

PROMTOOL = shutil.which("promtool") or REPOSITORY / "target/tools/promtool"
LABEL = r'(\w+)="((?:[^"\\]|\\.)*)"'


def program(*command, **options):
    options = {"capture_output": True, "encoding": "utf-8", "timeout": PATIENCE, **options}
    return subprocess.run(command, check=False, **options)


def gauges(text):
    """Maps (name, label values...) to the value, in a textfile that promtool accepts."""
    checked = program(PROMTOOL, "check", "metrics", input=text)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")
    found = {}
    for line in text.split("\n"):
        if line and not line.startswith("#"):
            name, labels, value = re.fullmatch(
                r"dispatcher_task_(\w+)\{(.*)\} (\S+)", line
            ).groups()
            values = [re.sub(r"\\(.)", r"\1", text) for _, text in re.findall(LABEL, labels)]
            # promtool overlooks a repeated series, for which the collector drops the file.
            assert (name, *values) not in found
            found[(name, *values)] = float(value)
    return found


def perfdata(text):
    """Maps each label to its value and unit, by the grammar of the plugin guidelines."""
    first, _, rest = text.partition("\n")
    assert "|" not in rest
    _, data = first.split("|")
    item = r" '([^'=]+)'=(-?[0-9.]+[A-Za-z%]*)"
    assert re.fullmatch(f"(?:{item})+", data)
    found = re.findall(item, data)
    assert len(dict(found)) == len(found)
    return dict(found)
