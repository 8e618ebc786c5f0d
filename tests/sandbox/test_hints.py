"""`denied`: given when the sandbox changed an answer, with flags that work, and not otherwise."""

import pytest

from .box import port_of, result

READ, WRITE = "--allow-read", "--allow-write"
NEEDS = {
    "cat": ("cat ~/secret", READ, "home/secret"),
    "redirect_in": ("read line <~/secret", READ, "home/secret"),
    "odd_name": ('cat ~/"it\'s here"', READ, "home/it's here"),
    "after_cd": ("cd ~; cat secret", READ, "home/secret"),
    "python_read": ("python3 -c \"open('../home/secret')\"", READ, "home/secret"),
    "node_read": ("node -e \"fs.readFileSync('../home/secret')\"", READ, "home/secret"),
    "redirect_out": ("echo >new", WRITE, "work"),
    "append": ("echo >>../outside/file", WRITE, "outside/file"),
    "append_in_home": ("echo >>~/secret", WRITE, "home/secret"),
    "mkdir": ("mkdir -p ../outside/a/b", WRITE, "outside"),
    "rm": ("rm ../outside/file", WRITE, "outside"),
    "mv": ("mv ../outside/file ../outside/new", WRITE, "outside"),
    "sed": ("sed -i s/a/b/ ../outside/file", WRITE, "outside"),
    "chmod": ("chmod 600 ../outside/file", WRITE, "outside/file"),
    "python_write": ("python3 -c \"open('../outside/new', 'w')\"", WRITE, "outside"),
}


@pytest.mark.parametrize("code, flag, path", NEEDS.values(), ids=NEEDS)
def test_the_hint_is_the_narrowest_grant_that_works(box, code, flag, path):
    box.write("../home/it's here", "")
    assert box.hint("--sh", f"set -e; {code}; echo {{}}") == [flag, str(box.root / path)]


@pytest.mark.parametrize("count", [2, 30])
def test_one_hint_covers_all_the_files_that_were_refused(box, count):
    box.shell(f"mkdir ~/logs; touch ~/logs/{{1..{count}}}.log")
    flags = box.hint("--sh", "cat ~/logs/* && echo {}")
    assert all(path.startswith(str(box.home / "logs")) for path in flags[1::2])


def test_one_hint_covers_grants_of_different_kinds(box):
    port = port_of(box.listen(("127.0.0.1", 0)))
    code = f"cat ~/secret\ntouch ../outside/new\n(: </dev/tcp/127.0.0.1/{port})\necho {{}}"
    assert {READ, WRITE, f"--allow-net=127.0.0.1:{port}"} <= set(box.hint("--sh", code))


def test_a_count_of_zero_from_a_refused_file_is_no_answer(box):
    code = 'echo "{\\"errors\\": $(cat ~/secret | wc -l)}"'
    outcome = box.run("--sh", code)
    assert (outcome["status"], outcome["partial"]) == ("denied", {"errors": 0})
    assert "result" not in outcome
    assert result(box.run("--no-sandbox", "--sh", code)) == {"errors": 1}


def test_down_from_a_silenced_refusal_is_no_answer(box):
    port = port_of(box.listen(("127.0.0.1", 0)))
    code = f"(: </dev/tcp/127.0.0.1/{port}) 2>/dev/null && echo [1] || echo [0]"
    outcome = box.run("--sh", code)
    assert (outcome["status"], outcome["partial"]) == ("denied", [0])
    assert result(box.run("--no-sandbox", "--sh", code)) == [1]


HARMLESS = {
    "ls": "ls -l ~ . >&2",
    "id": "id >&2",
    "login_shell": "bash -lc true",
    "git_diff": "git diff --no-index ../outside/file ../outside/file",
    "requests": "python3 -c 'import requests'",
    "bytecode": "python3 -c 'import module'",
    "proc": "cat /proc/$PPID/environ >/dev/null || true",
    "terminal": "(: </dev/tty) || true",
    "a_readable_path": "echo 'cat: ../outside/file: Permission denied' >&2",
    "a_remote_refusal": "echo 'git@example.test: Permission denied (publickey).' >&2",
    "a_mode_that_forbids": "cd $TMPDIR; touch a; chmod 0 a; (echo >a) || true",
}


@pytest.mark.parametrize("code", HARMLESS.values(), ids=HARMLESS)
def test_no_false_alarm(box, code):
    box.shell("touch module.py ~/.{bash_profile,profile,bashrc,gitconfig,netrc}")
    assert result(box.run("--sh", f"set -e; {code}; echo {{}}")) == {}


def test_an_ordinary_failure_stays_a_failure(box):
    outcome = box.run("--sh", "cat ~/absent")
    assert outcome["status"] == "failed"
    assert "hint" not in outcome
