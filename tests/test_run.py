"""One task: how it is named, started, fed and printed."""

import json
import os
import uuid

import pytest

SHOW_ARGS = "import json, sys; print(json.dumps(sys.argv[1:]))"
SHOW_ENV = "console.log(JSON.stringify(process.env))"


@pytest.mark.parametrize(
    "name, script",
    [
        ("a.py", "print([1])"),
        ("a.sh", "words=(1); echo [${words[0]}]"),
        ("a.js", "require('fs'); console.log('[1]')"),
        ("a.mjs", "import 'fs'; console.log('[1]')"),
        ("a", "#!/bin/sh\necho [1]"),
        ("a.py", "#!/bin/sh\necho [1]"),
        ("a.sh", "#!/usr/bin/env python3\nprint([1])"),
        ("a", "#! /bin/sh -u\ncase $- in *u*) echo [1]; esac"),
        ("a", "#!/usr/bin/env -S python3 -O -B\nprint([int(not __debug__)])"),
        ("a.py", "#!/usr/bin/env python3\r\nprint([1])\r\n"),
        ("a b;$(c).sh", "echo [1]"),
    ],
)
@pytest.mark.parametrize("mode", [0o644, 0o755], ids=oct)
def test_the_first_line_or_the_extension_picks_the_interpreter(dispatcher, name, script, mode):
    dispatcher.write(name, script.encode()).chmod(mode)
    assert dispatcher.run(name).get("result") == [1]


def test_python_comes_from_the_virtual_environment(dispatcher):
    dispatcher.write("venv/bin/python3", "#!/bin/sh\necho [2]").chmod(0o755)
    dispatcher.write("a.py", "print([1])")
    env = {"VIRTUAL_ENV": str(dispatcher.cwd / "venv")}
    assert dispatcher.run("a.py", env=env)["result"] == [2]


def test_a_program_is_found_on_the_path_of_the_task(dispatcher):
    dispatcher.write("bin/probe", "#!/bin/sh\necho [1]").chmod(0o755)
    assert dispatcher.run("probe")["status"] == "not_started"
    assert dispatcher.run("--env", f"PATH={dispatcher.cwd}/bin", "probe")["result"] == [1]


def test_a_script_imports_its_neighbours(dispatcher):
    dispatcher.write("checks/neighbour.py", "VALUE = 7")
    dispatcher.write("checks/a.py", "import neighbour; print(neighbour.VALUE)")
    assert dispatcher.run("checks/a.py")["result"] == 7


def test_words_after_the_script_are_its_own(dispatcher):
    words = ["--help", "--timeout", "0", "--", "", "a b", "*", "$HOME", "~", "'; é\n"]
    dispatcher.write("a.py", SHOW_ARGS)
    assert dispatcher.run("a.py", *words)["result"] == words


def test_arguments_need_not_be_text(dispatcher):
    dispatcher.write("a.sh", 'printf %s "$1" | od -An -tu1')
    assert dispatcher.run("a.sh", os.fsdecode(b"\xff"))["result"] == 255


@pytest.mark.parametrize(
    "flag, code",
    [
        ("--python", "import sys; print([int(sys.argv[1]), int(input())])"),
        ("--sh", 'read -r line; echo "[$1,$line]"'),
        ("--node", "console.log(`[${process.argv.at(-1)},${require('fs').readFileSync(0)}]`)"),
    ],
)
def test_inline_code_gets_arguments_and_input(dispatcher, flag, code):
    assert dispatcher.run("--input", 2, flag, code, 1)["result"] == [1, 2]


def test_inline_code_may_be_longer_than_an_argument(dispatcher):
    [outcome] = dispatcher.batch(tasks=[{"code": f"print(len('{'x' * 300_000}'))"}])
    assert outcome["result"] == 300_000


@pytest.mark.parametrize("flags, name", [([], "disk.v2"), (["--id", 'my "é"'], 'my "é"')])
def test_the_id(dispatcher, flags, name):
    dispatcher.write("checks/disk.v2.sh", "echo 1")
    assert dispatcher.run(*flags, "checks/disk.v2.sh")["id"] == name


@pytest.mark.parametrize(
    "flags, stdin",
    [
        ([], "{}\n"),
        (["--input", "[1.50,123456789012345678901234]"], "[1.50,123456789012345678901234]\n"),
        (["--input", "@pretty.json"], '{"z":1,"a":"b c"}\n'),
        (["--stdin"], "raw\nbytes"),
    ],
)
def test_what_the_script_reads(dispatcher, flags, stdin):
    dispatcher.write("pretty.json", '{\n  "z": 1,\n  "a": "b c"\n}\n')
    code = "import json, sys; print(json.dumps(sys.stdin.read()))"
    assert dispatcher.run(*flags, "--python", code, stdin="raw\nbytes")["result"] == stdin


@pytest.mark.parametrize("flags", [["--input", "@large"], ["--stdin"]])
@pytest.mark.parametrize(
    "code, result", [("seq 100000; wc -c", 2_000_003), ("echo 1", 1), ("exec <&-; echo 1", 1)]
)
def test_large_input_may_be_read_late_or_never(dispatcher, flags, code, result):
    large = json.dumps("x" * 2_000_000) + "\n"
    dispatcher.write("large", large)
    assert dispatcher.run(*flags, "--sh", code, stdin=large)["result"] == result


def test_env_passes_and_sets_variables(dispatcher):
    flags = ["--env=PASSED", "--env=SET=a=b c", "--env=EMPTY=", "--env=TZ=Asia/Tokyo"]
    env = {"PASSED": "yes", "WITHHELD": "decoy", "TZ": "UTC"}
    seen = dispatcher.run(*flags, "--node", SHOW_ENV, env=env)["result"]
    expected = {"PASSED": "yes", "SET": "a=b c", "EMPTY": "", "TZ": "Asia/Tokyo", "WITHHELD": None}
    assert {name: seen.get(name) for name in expected} == expected


def test_cwd_is_where_relative_paths_start(dispatcher):
    dispatcher.write("inner/a.py", "import json, os; print(json.dumps(os.getcwd()))")
    assert dispatcher.run("inner/a.py")["result"] == str(dispatcher.cwd)
    assert dispatcher.run("--cwd", "inner", "a.py")["result"] == str(dispatcher.cwd / "inner")


@pytest.mark.parametrize(
    "code, stdout, exit_code",
    [
        ("echo noise; echo noise >&2; echo '[1, 2.0]'", "[1,2.0]\n", 0),
        ("""echo '{"healthy": false}'""", '{"healthy":false}\n', 2),
    ],
)
def test_raw_prints_the_bare_result(dispatcher, code, stdout, exit_code):
    done = dispatcher.call("run", "--raw", "--sh", code)
    assert (done.stdout, done.stderr, done.returncode) == (stdout, "", exit_code)


def test_raw_prints_the_error_on_stderr(dispatcher):
    done = dispatcher.call("run", "--raw", "--sh", "echo [1]; echo 'no disk' >&2; exit 1")
    assert (done.stdout, done.returncode) == ("", 2)
    assert "no disk" in done.stderr


def test_stats_describe_the_task(dispatcher):
    code = """
import sys, time
held = b"x" * (40 << 20)
while time.process_time() < 0.2:
    pass
sys.stderr.write("12345")
print([1])
"""
    stats = dispatcher.run("--stats", "--python", code)["stats"]
    assert stats.pop("cpu_ms") >= 150
    assert 40 << 20 <= stats.pop("peak_bytes") < 100 << 20
    assert stats == {"stdout_bytes": 4, "stderr_bytes": 5, "calls": 0, "warm": False}


def test_stats_say_which_tasks_ran_in_a_warm_fork(dispatcher):
    python = {"code": "import os; print(os.getppid())"}
    tasks = [*[python] * 4, {**python, "cold": True}, {"language": "sh", "code": "echo $PPID"}]
    outcomes = dispatcher.batch("--stats", "-j1", tasks=tasks, env={"PATH": os.defpath})
    # The parent of a cold task is the runner, and that of a fork is the warm interpreter.
    runner = outcomes[0]["result"]
    forked = [outcome["result"] != runner for outcome in outcomes]
    assert forked == [False, False, True, True, False, False]
    assert [outcome["stats"].get("warm") for outcome in outcomes] == forked


def test_a_dry_run_shows_the_plan_and_runs_nothing(dispatcher):
    dispatcher.write("a.sh", "touch ran")
    plan = dispatcher.run("--dry-run", "--allow-write", ".", "--env", "KEY=decoy", "a.sh", "word")
    assert plan["command"][-2:] == ["a.sh", "word"]
    assert "decoy" not in json.dumps(plan)
    assert not (dispatcher.cwd / "ran").exists()
    assert (
        plan["limits"].items()
        >= {
            "timeout": 30,
            "grace": 1,
            "idle_timeout": None,
            "memory": 1 << 30,
            "cpu_time": None,
            "processes": 256,
            "max_output": 1 << 30,
            "max_file": None,
            "max_disk": 4 << 30,
            "max_result": 1 << 20,
        }.items()
    )


def test_a_dry_run_finds_a_missing_script(dispatcher):
    done = dispatcher.call("run", "--dry-run", "absent.sh")
    assert done.returncode == 3
    assert "absent.sh" in done.stdout + done.stderr


@pytest.mark.parametrize(
    "field, text, value",
    [
        ("timeout", "500ms", 0.5),
        ("timeout", "2m", 120),
        ("timeout", "1.5", 1.5),
        ("memory", "4096", 4096),
        ("memory", "3K", 3 << 10),
        ("memory", "64M", 64 << 20),
        ("memory", "2GiB", 2 << 30),
    ],
)
def test_durations_and_sizes(dispatcher, field, text, value):
    assert dispatcher.run("--dry-run", f"--{field}", text, "true")["limits"][field] == value


@pytest.mark.parametrize("flag", ["--timeout", "--grace", "--idle-timeout", "--cpu-time"])
@pytest.mark.parametrize("seconds", ["1e19", "1e300", "inf", "nan"])
def test_absurd_durations_work_or_are_refused(dispatcher, flag, seconds):
    done = dispatcher.call("run", flag, seconds, "echo", 1)
    assert done.returncode == 0 or (done.returncode == 3 and flag in done.stderr)


@pytest.mark.parametrize(
    "words",
    [
        "run",
        "batch",
        "absent-command",
        "run --absent-flag true",
        "run --timeout soon true",
        "run --memory lots true",
        "run --memory 99999999999999G true",
        "run --input {broken true",
        "run --input @absent true",
        "run --input 1 --stdin true",
        "run --sh true --python pass",
        "batch -j 0 true",
    ],
)
def test_bad_usage_exits_3(dispatcher, words):
    done = dispatcher.call(*words.split())
    assert (done.returncode, done.stdout) == (3, "")
    assert done.stderr


@pytest.mark.parametrize(
    "words",
    [
        ["run", "find.sh", "NEEDLE"],
        ["run", "--input", '"NEEDLE"', "find.sh"],
        ["run", "--env", "NAME=NEEDLE", "find.sh"],
        ["run", "--sh", "pgrep -cf NEEDLE || true"],
        ["batch", "--input", '"NEEDLE"', "find.sh"],
    ],
    ids=" ".join,
)
def test_pgrep_finds_no_false_match(dispatcher, words):
    needle = uuid.uuid4().hex
    # The script's own arguments are a true match; exec drops them.
    dispatcher.write("find.sh", f"exec sh -c 'pgrep -cf [{needle[0]}]{needle[1:]} || true'")
    [outcome] = dispatcher.lines(*[word.replace("NEEDLE", needle) for word in words])
    assert outcome["result"] == 0


def test_pgrep_finds_a_true_match(dispatcher):
    needle = uuid.uuid4().hex
    dispatcher.write("find.sh", 'pgrep -cf "$1"; true')
    assert dispatcher.run("find.sh", needle)["result"] == 1
