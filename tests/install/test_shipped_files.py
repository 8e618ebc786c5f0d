"""What an installed binary writes out: `checks`, `completions` and `man`."""

import re
import subprocess

import pytest
from harness import PATIENCE, REPOSITORY, parse

from .support import commands, flags, help_of

SCRIPTS = REPOSITORY / "scripts"


def files_in(directory):
    files = (path for path in directory.rglob("*") if path.is_file())
    return {
        str(path.relative_to(directory)): path.read_bytes()
        for path in files
        if "__pycache__" not in path.parts
    }


def test_every_check_is_shipped(dispatcher):
    done = dispatcher.call("checks", "new/health")
    assert (done.returncode, done.stdout, done.stderr) == (0, "new/health/health.toml\n", "")
    wanted = {f"checks/{name}": text for name, text in files_in(SCRIPTS / "checks").items()}
    wanted["health.toml"] = (SCRIPTS / "health.toml").read_bytes()
    assert files_in(dispatcher.cwd / "new/health") == wanted


def test_the_written_checks_run(dispatcher):
    manifest = dispatcher.call("checks", "my checks").stdout.rstrip("\n")
    outcomes = parse(dispatcher.call("batch", manifest).stdout)
    statuses = {outcome["id"]: outcome["status"] for outcome in outcomes}
    assert statuses == dict.fromkeys(["disk", "memory", "load", "logs"], "ok")


def test_a_second_call_writes_only_what_is_missing(dispatcher):
    dispatcher.call("checks", ".")
    before, manifest = files_in(dispatcher.cwd), dispatcher.cwd / "health.toml"
    written_at = manifest.stat().st_mtime_ns
    (dispatcher.cwd / "checks/disk.py").unlink()
    assert dispatcher.call("checks", ".").returncode == 0
    assert files_in(dispatcher.cwd) == before
    assert manifest.stat().st_mtime_ns == written_at


@pytest.mark.parametrize("name", ["health.toml", "checks/tls.py"])
def test_an_edited_file_is_never_overwritten(dispatcher, name):
    dispatcher.write(name, "# mine\n")
    done = dispatcher.call("checks", ".")
    assert (done.returncode, done.stdout) == (3, "")
    assert name in done.stderr
    assert files_in(dispatcher.cwd) == {name: b"# mine\n"}


def test_nothing_is_written_through_a_dangling_link(dispatcher):
    (dispatcher.cwd / "health.toml").symlink_to("elsewhere")
    assert dispatcher.call("checks", ".").returncode == 3
    assert files_in(dispatcher.cwd) == {}


@pytest.mark.parametrize("command", ["checks", "man"])
def test_a_directory_that_cannot_be_made_is_named(dispatcher, command):
    dispatcher.write("taken", "")
    done = dispatcher.call(command, "taken")
    assert (done.returncode, done.stdout) == (3, "")
    assert "cannot write in taken" in done.stderr


COMPLETE = r"""
source completions.bash
[[ $(complete -p dispatcher) =~ -F\ ([^ ]+) ]] || exit 1
COMP_WORDS=(dispatcher "$@") COMP_CWORD=$#
"${BASH_REMATCH[1]}" dispatcher "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
echo "${COMPREPLY[@]}"
"""


@pytest.mark.parametrize(
    "typed, offered",
    [("ba", "batch"), ("batch --fail", "--fail-fast"), ("run --adapter n", "nagios")],
)
def test_bash_completes(dispatcher, typed, offered):
    dispatcher.write("completions.bash", dispatcher.call("completions", "bash").stdout)
    command = ["bash", "-c", COMPLETE, "bash", *typed.split()]
    done = subprocess.run(
        command, cwd=dispatcher.cwd, capture_output=True, text=True, timeout=PATIENCE, check=True
    )
    assert (done.stdout, done.stderr) == (f"{offered}\n", "")


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_other_shells_get_the_options(dispatcher, shell):
    done = dispatcher.call("completions", shell)
    assert done.returncode == 0
    assert "fail-fast" in done.stdout


def test_each_command_has_a_page_with_all_its_options(dispatcher):
    assert dispatcher.call("man", "man/man1").returncode == 0
    pages = files_in(dispatcher.cwd / "man/man1")
    for words in commands(dispatcher):
        page = pages.pop("-".join(["dispatcher", *words]) + ".1").decode()
        assert re.search(r"^\.TH dispatcher\S* 1 ", page, re.MULTILINE)
        for flag in flags(help_of(dispatcher, words)):
            assert flag.replace("-", r"\-") in page
    assert not pages
