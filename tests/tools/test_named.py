"""Tools defined by `[tool.NAME]` and `--tool`."""

import json

import pytest
from events import LINGER, next_outcome, send, until_exists

from .support import ALL_TOOLS, DECOY, call, calls, everything_kept, result_of, script, shell


def define(dispatcher, code, **fields):
    """Defines the shell tool `mine`, and returns the flag that loads it."""
    lines = [f"{name} = {json.dumps(value)}" for name, value in shell(code, **fields).items()]
    dispatcher.write("tools.toml", "\n".join(["[tool.mine]", *lines]))
    return "--config=tools.toml"


def test_params_are_the_input_and_the_result_is_the_reply(dispatcher):
    dispatcher.write("echo.sh", "cat")
    params = {"big": 2**70, "text": "é\n"}
    assert call(dispatcher, "echo", params, "--tool=echo=echo.sh") == params


def test_a_script_is_found_beside_its_config(dispatcher):
    dispatcher.write("conf/echo.sh", "cat")
    config = dispatcher.write("conf/t.toml", '[tool.e]\nscript = "echo.sh"\ndescription = "Echoes"')
    wanted, env = [("e", {"a": 1}), ("tools", {})], {"DISPATCHER_CONFIG": str(config)}
    answer, [tool] = calls(dispatcher, wanted, tools="e", env=env)
    assert (answer, tool["name"], tool["description"]) == ({"a": 1}, "e", "Echoes")


def test_it_needs_allow_tool(dispatcher):
    error = call(dispatcher, "mine", {}, define(dispatcher, "cat"), tools="search")
    assert error["code"] == "denied"
    assert "--allow-tool mine" in error["message"]


@pytest.mark.parametrize(
    "code, fields, words",
    [
        ("echo 'error: no disk' >&2; exit 1", {}, "failed: error: no disk"),
        ("echo hello", {}, "no_result"),
        (f"sleep {LINGER}", {"timeout": "50ms"}, "timeout"),
    ],
)
def test_a_tool_that_is_not_ok_is_an_error(dispatcher, code, fields, words):
    error = call(dispatcher, "mine", {}, define(dispatcher, code, **fields))
    assert error["code"] == "failed"
    assert words in error["message"]


def test_its_grants_are_not_the_callers(dispatcher, home):
    config = define(dispatcher, "wc -c <~/decoy", allow_read=[str(home)])
    size, error = calls(
        dispatcher, [("mine", {}), ("read_file", {"path": f"{home}/decoy"})], config
    )
    assert (size, error["code"]) == (len(DECOY), "denied")


@pytest.mark.parametrize("flag", ["--allow-read=~", "--no-sandbox"])
def test_the_callers_grants_are_not_its(dispatcher, home, flag):
    error = call(dispatcher, "mine", {}, define(dispatcher, "wc -c <~/decoy"), flag)
    assert "mine: denied" in error["message"]


def test_the_callers_secrets_are_not_its(dispatcher):
    config = define(dispatcher, 'echo "[${#TOKEN}]"')
    assert call(dispatcher, "mine", {}, config, f"--secret=TOKEN={DECOY}") == [0]


@pytest.mark.parametrize("secret", ["TOKEN", "TOKEN=@~/decoy"])
@pytest.mark.parametrize(
    "leak", ['echo "[\\"${#TOKEN} $TOKEN\\"]"', 'echo "${#TOKEN} $TOKEN" >&2; exit 1']
)
def test_the_caller_never_sees_its_secret(dispatcher, home, secret, leak):
    # Reversed, so that no masking of the caller's own outcome could hide a leak.
    code = """
        import os
        try:
            answer = subagent.call("mine")[0]
        except subagent.ToolError as error:
            answer = error.message
        subagent.result([f"{answer} {subagent.tools()} {os.environ}"[::-1]])
    """
    words = [define(dispatcher, leak, secret=[secret]), ALL_TOOLS, "--keep-logs"]
    [seen] = result_of(dispatcher.run(*words, *script("python", code), env={"TOKEN": DECOY}))
    assert f"{len(DECOY)} " in seen[::-1].partition("[{")[0]
    assert DECOY not in seen[::-1]
    assert DECOY.encode() not in everything_kept(dispatcher)


def test_a_tool_that_calls_itself_comes_to_an_end(dispatcher):
    config = define(dispatcher, '. "$SUBAGENT_SH"; subagent call mine', allow_tool=["mine"])
    assert call(dispatcher, "mine", {}, config)["code"] == "failed"


def test_it_works_at_one_job_and_ends_with_its_caller(dispatcher, watch):
    config = define(dispatcher, f"echo $$ >pid; exec sleep {LINGER}", allow_write=["."])
    process = dispatcher.start("batch", "-j1", config, ALL_TOOLS, "-")
    send(process, shell(f'. "$SUBAGENT_SH"; subagent call mine &\n{until_exists("go")}echo [1]'))
    tool = watch("pid")
    dispatcher.write("go", "")
    assert result_of(next_outcome(process)) == [1]
    assert not tool.alive()


@pytest.mark.parametrize(
    "flag, words",
    [
        ("--tool=read_file=a.sh", "reserved"),
        ("--tool=progress=a.sh", "reserved"),
        ("--tool=a b=a.sh", "letters"),
        ("--tool=a.sh", "NAME=SCRIPT"),
        ("--allow-tool=serch", "nearest are search"),
    ],
)
def test_a_bad_name_runs_nothing(dispatcher, flag, words):
    dispatcher.write("a.sh", "touch ran")
    done = dispatcher.call("run", flag, "--allow-write=.", "a.sh")
    assert (done.returncode, (dispatcher.cwd / "ran").exists()) == (3, False)
    assert words in done.stdout + done.stderr


def test_its_secret_file_and_the_config_are_hidden_from_the_caller(dispatcher):
    dispatcher.write("token", DECOY)
    config = define(dispatcher, 'echo "${#T}"', secret=["T=@token"])
    reads = [("read_file", {"path": path}) for path in ("token", "tools.toml")]
    length, *refused = calls(dispatcher, [("mine", {}), *reads], config)
    assert (length, [error["code"] for error in refused]) == (len(DECOY), ["denied"] * 2)


def test_a_caller_that_could_read_its_secret_through_a_write_grant_does_not_start(dispatcher):
    config = define(dispatcher, "echo 1", secret=[f"T={DECOY}"])
    outcome = dispatcher.run(config, "--allow-write=.", "--sh", "cat tools.toml; echo {}")
    assert outcome["status"] == "not_started"
    assert "would expose the credentials" in outcome["error"]


def test_a_caller_that_could_plant_its_code_does_not_get_its_secret(dispatcher):
    dispatcher.env["T"] = DECOY
    config = define(dispatcher, "echo 1", secret=["T"])
    assert call(dispatcher, "mine", {}, config) == 1
    assert "may write" in call(dispatcher, "mine", {}, config, "--allow-write=.")["message"]
