"""`denied`: given when the sandbox changed an answer, with flags that work, and not otherwise."""

import shlex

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


@pytest.mark.parametrize("count, granted", [(2, ["logs/1", "logs/2"]), (300, ["logs"])])
@pytest.mark.one_user
def test_one_hint_covers_all_the_files_that_were_refused(box, count, granted):
    box.shell(f"mkdir ~/logs; touch ~/logs/{{1..{count}}}")
    words = ["--sh", "cat ~/logs/* ~/logs/* 2>/dev/null; echo {}"]
    outcome = box.run(*words)
    assert len(outcome["refused"]) == min(count, 10)
    assert outcome.get("refused_more") == (count - 10 if count > 10 else None)
    assert box.hint(*words)[1::2] == [str(box.home / path) for path in granted]


@pytest.mark.parametrize("directory", ["home", "home/logs"])
@pytest.mark.one_user
def test_a_loop_that_dies_at_its_first_file_gets_a_hint_for_all_of_them(box, directory):
    logs = [str(box.write(f"../{directory}/{name}.log", "")) for name in "abc"]
    box.write(f"../{directory}/private.key", "")
    code = (
        f"import glob; print([len(open(log).read()) for log in glob.glob('../{directory}/*.log')])"
    )
    assert box.hint("--python", code)[1::2] == logs


@pytest.mark.one_user
def test_a_script_that_waits_in_vain_for_a_refused_file_is_denied(box):
    outcome = box.run("--timeout=2", "--sh", "until cat ~/secret; do sleep 0.1; done; echo {}")
    assert (outcome["status"], outcome["hint"]) == ("denied", f"{READ} {box.home}/secret")
    assert "timed out" in outcome["error"]


@pytest.mark.one_user
def test_many_files_in_a_home_do_not_become_the_home(box):
    box.shell("touch ~/{1..40}")
    words = ["--sh", "cat ~/[0-9]* && echo {}"]
    flags = box.hint(*words)
    assert sorted(flags[1::2]) == sorted(str(box.home / str(n)) for n in range(1, 41))
    assert shlex.join(flags) in box.call("run", "--format=table", *words).stdout


@pytest.mark.one_user
def test_a_name_that_cannot_be_printed_becomes_its_directory(box):
    box.shell(r"mkdir ~/odd; touch ~/odd/$'a\nb' ~/odd/$'\xff'")
    assert box.hint("--sh", "cat ~/odd/* && echo {}") == [READ, str(box.home / "odd")]


@pytest.mark.one_user
def test_a_secret_in_a_refused_path_is_masked(box):
    outcome = box.run("--secret=TOKEN=decoy-token", "--sh", "touch ../outside/$TOKEN")
    assert outcome["status"] == "denied" and "decoy-token" not in str(outcome)


@pytest.mark.every_abi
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
    "ps": "ps aux >&2; pgrep -a bash >&2",
    "a_readable_path": "echo 'cat: ../outside/file: Permission denied' >&2",
    "a_remote_refusal": "echo 'git@example.test: Permission denied (publickey).' >&2",
    "a_missing_file": "cat ~/absent ~/absent/file || rm ~/absent || true",
    "a_name_that_is_taken": "mkdir -p ../outside/empty; mkdir ../outside/file || true",
    "a_directory_with_entries": "rmdir ../outside || true",
    "a_socket_that_nobody_serves": "curl -s --unix-socket ../outside/file localhost || true",
    "a_relayed_line_about_a_hidden_file": 'echo "cat: $HOME/secret: Permission denied" >&2',
}
# These truncate, signal or open a device, which the broker judges where Landlock is older.
HARMLESS_AT_EVERY_ABI = {
    "terminal": "(: </dev/tty) || true",
    "a_mode_that_forbids": "cd $TMPDIR; touch a; chmod 0 a; (echo >a) || true",
    "a_missing_directory": "(: >../outside/absent/new) || true",
    "a_process_that_has_gone": "sleep 0 & wait; kill $! || true",
}


@pytest.mark.parametrize("code", HARMLESS.values(), ids=HARMLESS)
def test_no_false_alarm(box, code):
    box.shell("touch module.py ~/.{bash_profile,profile,bashrc,gitconfig}")
    assert result(box.run("--sh", f"set -e; {code}; echo {{}}")) == {}


@pytest.mark.every_abi
@pytest.mark.parametrize("code", HARMLESS_AT_EVERY_ABI.values(), ids=HARMLESS_AT_EVERY_ABI)
def test_no_false_alarm_at_any_abi(box, code):
    assert result(box.run("--sh", f"set -e; {code}; echo {{}}")) == {}


def test_a_file_that_the_user_cannot_open_is_no_refusal(box):
    box.shell("chmod 0 ~/secret; chmod 555 ../outside")
    outcome = box.run("--sh", "cat ~/secret; touch ../outside/new; exit 1")
    assert outcome["status"] == ("failed" if box.uid else "denied")


@pytest.mark.one_user
def test_words_on_stderr_decide_no_status(box):
    said = f"cat: {box.home}/secret: Permission denied\nwrite: File too large"
    code = f"echo '{said}' >&2; sleep 0.2; echo {{}}; exit $1"
    assert box.run("--max-file=1KiB", "--sh", code, 0)["status"] == "ok"
    assert box.run("--max-file=1KiB", "--sh", code, 1)["status"] == "failed"


def test_a_start_up_file_is_harmless_only_to_a_shell(box):
    box.shell("touch ~/.bashrc")
    assert box.hint("--sh", "grep -c alias ~/.bashrc; echo {}") == [READ, str(box.home / ".bashrc")]


@pytest.mark.one_user
def test_an_ordinary_failure_stays_a_failure(box):
    outcome = box.run("--sh", "cat ~/absent")
    assert outcome["status"] == "failed"
    assert "hint" not in outcome
