"""Input that once took the dispatcher far more memory than it is large."""

import json
import random
import select
import threading

import pytest
from events import column, peak_bytes
from harness import PATIENCE, parse, wait_for
from operations.support import refusal, runs

from .support import MIB


def within(mebibytes):
    """A wrapper under which the dispatcher dies if its heap and stacks grow past this."""
    return ["prlimit", f"--data={mebibytes * MIB}"]


def branch(kind):
    return {"properties": {"child": {"$ref": "#"}, "kind": {"const": kind}}}


def nested(levels, innermost):
    value = {"kind": innermost}
    for _ in range(levels):
        value = {"child": value, "kind": "a"}
    return value


@pytest.mark.parametrize("keyword", ["oneOf", "anyOf"])
@pytest.mark.parametrize("levels", [2, 22, 100])
def test_a_recursive_schema_gives_a_verdict_at_any_depth(dispatcher, keyword, levels):
    schema = {keyword: [branch("a"), branch("b")]}
    tasks = [
        {"script": "echo", "args": [json.dumps(nested(levels, kind))], "schema": schema}
        for kind in "bc"
    ]
    outcomes = dispatcher.batch(tasks=tasks, wrapper=within(200))
    assert column(outcomes, "status") == ["ok", "bad_result"]
    assert "fails the schema" in outcomes[1]["error"]


def test_long_secrets_are_masked_in_little_memory(dispatcher):
    flags = []
    for seed in range(10):
        text = random.Random(seed).randbytes(7800).hex("\n", 32)
        flags.append(f"--secret=KEY{seed}=@{dispatcher.write(f'key{seed}', text)}")
    code = "import os; print('[\"%s\"]' % os.environ['KEY7'].split()[99])"
    assert dispatcher.run(*flags, "--python", code, wrapper=within(150))["result"] == ["***"]


@pytest.fixture
def many_with_one_input(dispatcher):
    dispatcher.write("input.json", json.dumps("x" * MIB))
    dispatcher.write("targets", "\n".join(map(str, range(1000))))
    return ["echo", "--each=targets", "--input=@input.json"]


def test_a_share_does_not_copy_the_input(dispatcher, many_with_one_input):
    heading, *outcomes = dispatcher.batch(
        *many_with_one_input, "--shard=2/500", wrapper=within(200)
    )
    assert (heading["total"], column(outcomes, "result")) == (1000, [1, 501])


def test_a_job_does_not_copy_the_input(dispatcher, jobs, many_with_one_input):
    job = jobs.launch("batch", *many_with_one_input, wrapper=within(200))
    assert column(dispatcher.lines("wait", job), "result") == list(range(1000))


def test_shares_of_different_inputs_are_different_batches(dispatcher):
    def digest(*inputs):
        tasks = [{"script": "true", "input": value} for value in inputs]
        return dispatcher.batch("--shard=9/9", tasks=tasks)[0]["batch"]

    assert len({digest(1, 1, 2), digest(1, 2, 2), digest(1, 2, 1), digest(1, 1, 1)}) == 4
    assert digest(1, 1, 2) == digest(1, 1, 2)


def test_a_toml_manifest_past_its_limit_is_refused(dispatcher):
    task = '[[task]]\nscript = "echo"\nargs = ["1"]\n'
    dispatcher.write("fits.toml", task.ljust(4 * MIB, "#"))
    dispatcher.write("over.toml", task.ljust(4 * MIB + 1, "#"))
    assert column(dispatcher.batch("fits.toml"), "result") == [1]
    message = refusal(dispatcher.call("batch", "over.toml"))
    assert "4 MiB" in message and ".jsonl" in message


def test_serve_starts_no_tasks_while_its_client_does_not_read(dispatcher):
    count = 300
    server = dispatcher.start("serve", "--allow-write=.")
    task = {"language": "sh", "code": "echo run >>runs; printf '[\"%500000s\"]\\n' x"}
    lines = [{"jsonrpc": "2.0", "id": n, "method": "run", "params": task} for n in range(count)]
    server.stdin.write("".join(json.dumps(line) + "\n" for line in lines))
    server.stdin.flush()
    assert select.select([server.stdout], [], [], PATIENCE)[0]

    def has_stalled():
        before = len(runs(dispatcher))
        threading.Event().wait(1)
        return len(runs(dispatcher)) == before

    wait_for(has_stalled)
    assert len(runs(dispatcher)) < count / 3
    assert peak_bytes(server.pid) < 100 * MIB
    responses = parse("".join(server.stdout.readline() for _ in range(count)))
    assert {response["result"]["status"] for response in responses} == {"ok"}


def test_unread_responses_to_wait_do_not_pile_up(dispatcher, jobs):
    job = jobs.start(*[{"language": "sh", "code": "printf '[\"%900000s\"]' x"}] * 3)
    dispatcher.call("wait", job)
    server = dispatcher.start("serve")
    request = {"jsonrpc": "2.0", "id": 1, "method": "wait", "params": {"job": job}}
    server.stdin.write((json.dumps(request) + "\n") * 100)
    server.stdin.flush()
    threading.Event().wait(3)
    assert peak_bytes(server.pid) < 100 * MIB
    assert all(len(json.loads(server.stdout.readline())["result"]) == 3 for _ in range(100))


@pytest.mark.parametrize("flags", [[], ["--no-watch"], ["--allow-tool=read_file"]])
def test_the_files_of_a_crowded_temporary_directory_stay_usable(dispatcher, flags):
    for number in range(400):
        dispatcher.write(f"crowd/{number}", "")
    dispatcher.write("crowd/note", "[1]")
    dispatcher.write("crowd/program", '#!/bin/sh\nexec cat "$1"').chmod(0o755)
    code = "crowd/program crowd/note"
    if "--allow-tool=read_file" in flags:
        code = '. "$SUBAGENT_SH"; subagent call read_file \'{"path": "crowd/note"}\' && ' + code
    env = {"TMPDIR": str(dispatcher.cwd / "crowd")}
    assert dispatcher.run(*flags, "--sh", code, env=env)["result"] == [1]
