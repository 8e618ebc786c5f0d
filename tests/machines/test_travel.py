"""What goes to a host, and what comes back."""

import contextlib
import hashlib
import json
import secrets
import shutil
from pathlib import Path

import pytest
from events import column, finish
from operations.support import (
    PIPED_SECRET,
    REVERSED_SECRET,
    manifest,
    refusal,
    sh,
    state_bytes,
    with_piped_secret,
)

from .support import held, on, release

AWKWARD = ["", "a b", "$(touch ran)", "`touch ran`", "';touch ran;'", '"\\', "x\ny", "é\u2028", "*"]


def python(name, code, **fields):
    return {"id": name, "code": f"import json, os, sys\n{code}", **fields}


def test_local_scripts_travel(dispatcher, host):
    dispatcher.write("one/check.py", "import json; print(json.dumps([__file__]))")
    dispatcher.write("one/it's é.sh", 'echo "[\\"$0\\"]"')
    dispatcher.write("two/check.py", "print([2])")
    dispatcher.write("two/plain", "#!/bin/sh\necho [3]")
    first, second, *rest = column(dispatcher.batch(*on("a"), "one", "two"), "result")
    assert rest == [[2], [3]]
    for [path], name in [(first, "check.py"), (second, "it's é.sh")]:
        assert Path(path).name == name and dispatcher.cwd not in Path(path).parents
        assert not Path(path).exists()


def test_a_task_reads_only_the_scripts_from_its_own_directory(dispatcher, host):
    dispatcher.write("private/a.sh", "echo [] # marked")
    look = 'echo [$(cat "${SUBAGENT_SH%/lib/*}"/scripts/*/*/a.sh 2>/dev/null | grep -c marked)]'
    for place in ["private", "other"]:
        dispatcher.write(f"{place}/b.sh", look)
    outcomes = dispatcher.batch(*on("a"), "-j1", "private/a.sh", "private/b.sh", "other/b.sh")
    assert column(outcomes, "result") == [[], [1], None]
    assert (outcomes[2]["status"], outcomes[2]["partial"]) == ("denied", [0])


def test_a_script_arrives_byte_for_byte_and_serves_many_tasks(dispatcher, host):
    script = b'#!/bin/sh\nsha256sum <"$0"; exit\n' + bytes(range(256)) * 1000
    dispatcher.write("odd.sh", script)
    outcomes = dispatcher.batch(*on("a"), tasks=[{"script": "odd.sh", "adapter": "text"}] * 3)
    assert (
        column(outcomes, "result") == [{"text": f"{hashlib.sha256(script).hexdigest()}  -\n"}] * 3
    )


def test_a_manifest_finds_scripts_beside_it_and_runs_them_in_the_hosts_home(dispatcher, host):
    dispatcher.write("checks/lib/where.sh", b"\xef\xbb\xbfpwd\r\n")
    dispatcher.write("checks/all.toml", '[[task]]\nscript = "lib/where.sh"\nadapter = "text"')
    [outcome] = dispatcher.batch(*on("a"), "checks/all.toml")
    assert outcome["result"] == {"text": f"{host.home}\n"}


def test_programs_are_the_hosts(dispatcher, host):
    for name in ["bin/only-there", "compiled", "only-there.sh"]:
        host.write(name, "#!/bin/sh\necho [1]")
    shutil.copy("/bin/false", dispatcher.cwd / "compiled")
    dispatcher.write("bin/only-here", "#!/bin/sh\necho [2]").chmod(0o755)
    dispatcher.env["PATH"] += f":{dispatcher.cwd}/bin"
    names = ["only-there", "./compiled", "only-there.sh", "only-here"]
    outcomes = dispatcher.batch(*on("a"), tasks=[{"script": name} for name in names])
    assert column(outcomes, "result") == [[1], [1], [1], None]
    assert "not found" in outcomes[-1]["error"]


def test_what_stays_behind_is_named(dispatcher, host):
    dispatcher.write("sibling.py", "print({})")
    dispatcher.write("main.py", "import sibling")
    dispatcher.write("huge.sh", b"#" * ((16 << 20) + 1))
    tasks = [
        {"script": "main.py"},
        {"script": "huge.sh"},
        sh("tool", "echo {}", allow_tool=["named"]),
        {"goal": "Hello", "model": "ollama/none", "base_url": f"http://127.0.0.1:{host.port}"},
        sh("after", "echo {}"),
    ]
    *refused, after = dispatcher.batch(*on("a"), tasks=tasks)
    for outcome, cause in zip(refused, ["'sibling'", "16 MiB", "`named`", "another host"]):
        assert cause in outcome["error"]
    assert after["status"] == "ok"


@pytest.mark.parametrize("flag", ["--tool=named=tool.sh", "--mcp-config=servers.json", "--dry-run"])
def test_options_for_this_machine_are_refused(dispatcher, fleet, flag):
    message = refusal(dispatcher.call("run", *on("a"), flag, "--sh", "echo {}"))
    assert flag.split("=")[0] in message and "--host" in message
    assert fleet.calls() == []


def test_an_upload_may_outlast_the_silence_that_ends_a_connection(dispatcher, host):
    trickle = "import os, time\nwhile part := os.read(0, 4096): os.write(1, part); time.sleep(0.25)"
    host.write("bin/dispatcher", f"#!/bin/sh\npython3 -c '{trickle}' | {host.binary} remote\n")
    # 33 seconds of that, in base64.
    dispatcher.write("large.sh", "echo [1] #" + "x" * (33 * 4 * 3072))
    assert dispatcher.run(*on("a"), "large.sh")["result"] == [1]


def test_arguments_never_meet_a_shell(dispatcher, fleet, host):
    dispatcher.write("args.py", "import json, sys; print(json.dumps(sys.argv[1:]))")
    assert dispatcher.run(*on("a"), "args.py", *AWKWARD)["result"] == AWKWARD
    assert not (host.home / "ran").exists() and not (dispatcher.cwd / "ran").exists()
    dispatcher.run(*on("a"), "--sh", "echo {}")
    for first, second in [fleet.calls(), (host.home / "commands").read_text().splitlines()]:
        assert first == second


def test_variables_have_this_sides_values(dispatcher, host):
    task = python("env", "print(json.dumps(dict(os.environ)))", env=["PASSED", "SET=a=@b"])
    env = {"PASSED": "".join(AWKWARD), "KEPT": "here"}
    [found] = column(dispatcher.batch(*on("a"), tasks=[task], env=env), "result")
    assert (found["PASSED"], found["SET"], found["HOME"]) == (env["PASSED"], "a=@b", str(host.home))
    assert "KEPT" not in found


@pytest.mark.parametrize("start", ["", "@", "@~/", "$(touch ran)'\n="])
def test_secrets_arrive_whole_and_come_back_masked(dispatcher, host, start):
    decoy = secrets.token_hex()
    dispatcher.write("checks/token", f"{start}{decoy}\n".encode())
    code = """
values = [os.environ["PASSED"], os.environ["FILED"]]
print(json.dumps([value.encode().hex() for value in values] + values))
sys.exit(values[0])
"""
    task = python("t", code, secret=["PASSED", "FILED=@token"])
    tasks = manifest(dispatcher, task, name="checks/tasks.json")
    [outcome] = dispatcher.batch(*on("a"), tasks, env={"PASSED": start + decoy})
    assert outcome["partial"] == [(start + decoy).encode().hex()] * 2 + ["***"] * 2
    log = dispatcher.call("logs", outcome["log"]).stdout
    assert "***" in log and decoy not in log + json.dumps(outcome)
    assert decoy.encode() not in state_bytes(dispatcher)


def test_a_secret_from_a_pipe_reaches_every_task_on_every_host(dispatcher, fleet, host):
    fleet.add("b")
    tasks = manifest(dispatcher, sh("first", REVERSED_SECRET), sh("second", REVERSED_SECRET))
    outcomes = dispatcher.batch(*on("a", "b"), tasks, wrapper=with_piped_secret("substitution"))
    assert column(outcomes, "result") == [[PIPED_SECRET[::-1]]] * 4


def test_a_secret_is_in_no_command_line_and_no_file(dispatcher, fleet, host):
    decoy = secrets.token_hex()
    tasks = manifest(dispatcher, held("t"))
    process = dispatcher.start("batch", *on("a"), "--secret", f"TOKEN={decoy}", tasks)
    host.watch("t")
    for path in [*Path("/proc").glob("[0-9]*/cmdline"), *host.home.rglob("*")]:
        with contextlib.suppress(OSError):
            assert decoy.encode() not in path.read_bytes(), path
    assert decoy not in str(fleet.calls())
    release(host)
    assert column(finish(process), "status") == ["ok"]


def test_a_secret_that_is_unset_here_is_not_taken_from_the_host(dispatcher, host):
    host.write(".bashrc", "export DECOY=of-the-host")
    outcome = dispatcher.run(*on("a"), "--secret", "DECOY", "--sh", "echo {}")
    assert outcome["status"] == "not_started" and "DECOY" in outcome["error"]


def test_input_and_results_keep_their_spelling(dispatcher, host):
    text = '{"z":123456789012345678901234567890,"a":[1.10,1e400,null,"é"]}'
    assert text in dispatcher.call("run", *on("a"), "--input", text, "cat").stdout


def test_fields_mean_the_same_on_a_host(dispatcher, host):
    schema = {"type": "object", "required": ["n"]}
    tasks = [
        sh("null", "cat", input=None),
        sh("text", "cat", input="@file"),
        sh("large", "wc -c", input="x" * 2_000_000),
        sh("meets", "cat", input={"n": 1}, schema=schema),
        sh("misses", "echo {}", schema=schema),
        sh("never", "echo {}", schema=False),
        sh("nagios", "echo 'WARN | t=1s'; exit 1", adapter="nagios"),
        sh("exit", "echo no; exit 4", adapter="exit"),
        sh("retries", "exit 1", retries=2, retry_delay="1ms"),
        sh("roomy", "echo {}", timeout="1h30m", grace=0.0015, memory="1.5G", max_file=1234567),
        sh("signal", "kill -SEGV $$"),
        sh("chatter", "echo {}; echo bye"),
        python("cold", "print({})", cold=True),
        {"id": "invalid", "timout": 1},
    ]
    here, there = (dispatcher.batch(*flags, tasks=tasks) for flags in [[], on("a")])
    varying = dict.fromkeys(["ms", "log"])
    assert [{**o, **varying} for o in there] == [{**o, **varying, "host": "a"} for o in here]
    assert column(there, "status").count("ok") == 9


def test_logs_come_back(dispatcher, host):
    outcome = dispatcher.run(*on("a"), "--sh", "echo out; echo err >&2; exit 1")
    for part, text in [("stdout", "out\n"), ("stderr", "err\n")]:
        assert dispatcher.call("logs", outcome["log"], "--part", part).stdout == text
    assert not list(host.home.rglob("state.db"))


def test_an_oversized_result_comes_back_in_its_log(dispatcher, host):
    outcome = dispatcher.run(*on("a"), "--python", "print([7] * 1_000_000)")
    assert outcome["limit"] == "max_result"
    assert dispatcher.lines("logs", outcome["log"], "--part", "result") == [[7] * 1_000_000]


def test_output_options_reach_the_host(dispatcher, host):
    tasks = [sh("good", "echo {}"), sh("bad", "echo private >&2; exit 1")]
    good, bad = dispatcher.batch(*on("a"), "--stats", "--keep-logs", "--error-chars=0", tasks=tasks)
    assert good["stats"]["stdout_bytes"] == 3 and "log" in good
    assert "private" not in bad["error"]
