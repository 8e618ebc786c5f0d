"""The files in docs/examples, with their system paths moved into the test's directory."""

import configparser
import os
import shlex
from pathlib import Path
from xml.etree import ElementTree

import pytest
from events import column
from harness import REPOSITORY, parse

from .readers import gauges, program

SERVICE, TIMER = "dispatcher-checks.service", "dispatcher-checks.timer"
DIRECTORIES = [
    "/usr/local/bin",
    "/etc/dispatcher",
    "/var/lib/dispatcher",
    "/var/lib/prometheus/node-exporter",
]
verdicts = pytest.mark.parametrize("verdict", [0, 1, 2])


@pytest.fixture
def root(dispatcher):
    root = dispatcher.cwd
    for directory in DIRECTORIES:
        (root / directory[1:]).mkdir(parents=True)
    (root / "usr/local/bin/dispatcher").symlink_to(dispatcher.binary)
    for example in filter(Path.is_file, (REPOSITORY / "docs/examples").iterdir()):
        text = example.read_text()
        for directory in DIRECTORIES:
            text = text.replace(directory, f"{root}{directory}")
        dispatcher.write(example.name, text).chmod(example.stat().st_mode)
    return root


def write_checks(dispatcher, verdict, name="etc/dispatcher/checks.toml"):
    checks = f"""
        [[task]]
        id = "probe"
        adapter = "nagios"
        script = "/usr/lib/nagios/plugins/check_dummy"
        args = ["{verdict}"]
    """
    dispatcher.write(name, checks)


@verdicts
def test_cron_has_mail_only_about_problems(dispatcher, root, verdict):
    write_checks(dispatcher, verdict)
    *_, path, line = (root / "cron").read_text().splitlines()
    *_, user, command = line.split(maxsplit=6)
    # Cron turns a percent sign into a newline.
    assert user == "root" and "%" not in command
    env = {"HOME": str(root), "PATH": path.removeprefix("PATH=")}
    done = program("/bin/sh", "-c", command, env=env, cwd=root)
    assert (done.returncode, done.stderr) == (verdict, "")
    assert "probe" in done.stdout if verdict else done.stdout == ""


def test_systemd_accepts_the_units(root):
    done = program("systemd-analyze", "verify", root / SERVICE, root / TIMER)
    # It also comments on the machine's own units.
    assert (done.returncode, "dispatcher" in done.stdout + done.stderr) == (0, False), done.stderr


@verdicts
def test_the_service_writes_a_textfile(dispatcher, root, verdict):
    write_checks(dispatcher, verdict)
    unit = configparser.ConfigParser()
    unit.read(root / SERVICE)
    name, value = unit["Service"]["Environment"].split("=")
    command = shlex.split(unit["Service"]["ExecStart"])
    done = program(*command, env={"PATH": os.defpath, name: value}, cwd="/")
    assert (done.returncode, done.stderr) == (verdict, "")
    assert column(parse(done.stdout), "id") == (["probe"] if verdict else [])
    found = gauges((root / "var/lib/prometheus/node-exporter/checks.prom").read_text())
    assert (found["healthy", "probe"], found["state", "probe"]) == (verdict == 0, verdict)
    assert ("completion_timestamp_seconds", "probe") in found


@verdicts
def test_the_gate_passes_only_a_healthy_batch(dispatcher, root, verdict):
    write_checks(dispatcher, verdict, name="gate.toml")
    env = {**dispatcher.env, "PATH": f"{root}/usr/local/bin:{os.defpath}"}
    done = program(root / "ci-gate.sh", env=env, cwd=root)
    assert (done.returncode, "probe" in done.stdout) == (verdict, True)
    assert ElementTree.parse(root / "gate.xml").getroot().get("failures") == str(min(verdict, 1))
