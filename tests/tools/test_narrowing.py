"""A spawned task inherits its parent's grants and limits, and can only narrow them."""

import json

import pytest
from events import LINGER, column

from .support import DECOY, answers_of, call, calling, calls, everything_kept, result_of, shell


def spawn(dispatcher, tasks, *flags, **options):
    return calls(dispatcher, [("spawn", task) for task in tasks], *flags, **options)


@pytest.mark.parametrize(
    "field, most",
    [
        *[(field, 20) for field in ["timeout", "grace", "idle_timeout", "cpu_time"]],
        *[
            (field, 1 << 28)
            for field in ["memory", "max_output", "max_file", "max_disk", "max_result"]
        ],
        *[(field, 50) for field in ["processes", "max_calls"]],
    ],
)
def test_a_limit_can_only_fall(dispatcher, field, most):
    tasks = [shell("echo [1]", **{field: value}) for value in [most - 1, most, most + 1]]
    outcomes = spawn(dispatcher, [shell("echo [1]"), *tasks], f"--{field.replace('_', '-')}={most}")
    assert column(outcomes, "status") == ["ok", "ok", "ok", "not_started"]
    assert field in outcomes[-1]["error"]


@pytest.mark.parametrize(
    "flag, task, limit",
    [
        ("--max-calls=2", calling(*[("tools", {})] * 3), "max_calls"),
        ("--max-output=4K", shell("head -c 5000 /dev/zero"), "max_output"),
        ("--max-file=4K", shell("head -c 5000 /dev/zero >$TMPDIR/f"), "max_file"),
    ],
)
def test_an_omitted_limit_is_the_parents(dispatcher, flag, task, limit):
    assert call(dispatcher, "spawn", task, flag)["limit"] == limit


def test_a_narrower_limit_holds(dispatcher):
    assert (
        call(dispatcher, "spawn", shell(f"sleep {LINGER}", timeout="50ms"))["status"] == "timeout"
    )


@pytest.mark.parametrize(
    "fields",
    [
        {"allow_read": ["~"]},
        {"allow_read": ["link"]},
        {"allow_read": ["/"]},
        {"allow_write": ["."]},
        {"allow_write": ["out/.."]},
        {"allow_write": ["out/link"]},
        {"allow_socket": ["."]},
        {"allow_net": True},
        {"allow_net": ["127.0.0.1"]},
        {"allow_tool": ["http"]},
        {"read": "machine"},
        {"sandbox": False},
        {"env": ["TOKEN"]},
        {"secret": ["TOKEN"]},
        {"secret": ["TOKEN=@~/decoy"]},
    ],
    ids=json.dumps,
)
def test_asking_for_more_starts_nothing(dispatcher, home, server, fields):
    (dispatcher.cwd / "out").mkdir()
    for name in ["link", "out/link"]:
        (dispatcher.cwd / name).symlink_to(home)
    flags = ["--read=workspace", "--allow-write=out", server.grant, "--secret=TOKEN"]
    tasks = [shell("echo [1]"), shell("touch out/ran", **fields)]
    control, outcome = spawn(dispatcher, tasks, *flags, tools="spawn", env={"TOKEN": DECOY})
    assert (control["status"], outcome["status"]) == ("ok", "not_started")
    assert next(iter(fields)) in outcome["error"]
    assert not (dispatcher.cwd / "out/ran").exists()


@pytest.mark.parametrize("field", ["allow_read", "allow_write", "allow_net", "allow_tool"])
def test_a_grant_is_inherited_unless_its_list_is_given(dispatcher, home, server, field):
    value, use = {
        "allow_read": (home, ("read_file", {"path": f"{home}/decoy"})),
        "allow_write": (home, ("write_file", {"path": f"{home}/new", "content": ""})),
        "allow_net": (server.address, ("http", {"url": server.url("say")})),
        "allow_tool": ("search", ("search", {"pattern": "x"})),
    }[field]
    tasks = [calling(use), calling(use, **{field: [str(value)]}), calling(use, **{field: []})]
    outcomes = spawn(dispatcher, tasks, f"--{field.replace('_', '-')}={value}")
    assert [answers_of(outcome)[0].get("code") for outcome in outcomes] == [None, None, "denied"]


@pytest.mark.parametrize(
    "task",
    [
        shell("cat decoy", cwd="~"),
        {"script": "~/decoy.sh"},
        {"script": "link.sh"},
        {"script": "cat", "args": ["{home}/decoy"]},
        shell("cat {home}/decoy", env=["HOME=/nowhere"]),
        shell("cat {home}/decoy", env=["VIRTUAL_ENV={home}", "PATH={home}:/usr/bin:/bin"]),
    ],
    ids=["cwd", "script", "linked-script", "args", "HOME", "PATH"],
)
def test_no_field_opens_a_path(dispatcher, home, task):
    (home / "decoy.sh").write_text(f"echo {DECOY}")
    (dispatcher.cwd / "link.sh").symlink_to(home / "decoy.sh")
    task = {**json.loads(json.dumps(task).replace("{home}", str(home))), "adapter": "text"}
    outcome = call(dispatcher, "spawn", task)
    assert outcome["status"] in ["not_started", "denied"]
    assert DECOY not in json.dumps(outcome)
    assert DECOY in result_of(call(dispatcher, "spawn", task, "--no-sandbox"))["text"]


def test_code_inherits_tools_and_a_script_names_them(dispatcher):
    code = "import subagent; subagent.result([tool['name'] for tool in subagent.tools()])"
    dispatcher.write("list.py", code)
    tasks = [{"code": code}, {"script": "list.py"}, {"script": "list.py", "allow_tool": ["*_file"]}]
    outcomes = spawn(dispatcher, tasks, "--allow-tool=read_file", tools="spawn")
    assert column(outcomes, "result") == [["read_file", "spawn"], [], ["read_file"]]


def test_env_is_inherited_and_secrets_are_not(dispatcher):
    task = shell('echo "[$A, $B, ${#TOKEN}]"', env=["B=2"])
    outcome = call(dispatcher, "spawn", task, "--env=A=1", f"--secret=TOKEN={DECOY}")
    assert result_of(outcome) == [1, 2, 0]


def test_a_secret_that_the_parent_hands_on_stays_out_of_the_childs_log(dispatcher):
    task = shell('echo "out $1"; echo "error $1" >&2; exit 1', args=[DECOY])
    outcome = call(dispatcher, "spawn", task, "--secret=TOKEN", env={"TOKEN": DECOY})
    log = dispatcher.call("logs", outcome["log"]).stdout
    assert "out " in log and "error " in log
    assert DECOY not in log + json.dumps(outcome)
    assert DECOY.encode() not in everything_kept(dispatcher)
