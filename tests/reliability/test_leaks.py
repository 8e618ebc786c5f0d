"""Ways in which a secret could reach an outcome, a log or another task."""

import json

import pytest
from events import column
from operations.support import manifest, sh

SECRET = "de'coy\"pa&ss é99"
SHOWERS = {
    "set -x": 'set -x; false --password "$KEY"',
    "set -x in the C locale": 'LC_ALL=C; set -x; false --password "$KEY"',
    "printf %q": 'printf "%q\\n" "$KEY" >&2; false',
    "declare": "declare -p KEY >&2; false",
    "zsh": "zsh -fxc 'false \"$KEY\"'",
    "shlex": """python3 -c 'import os, shlex, subprocess
subprocess.run(shlex.join(["false", os.environ["KEY"]]), shell=True, check=True)'""",
    "shlex in a repr": """python3 -c 'import os, shlex
raise SystemExit(repr([shlex.quote(os.environ["KEY"])]))'""",
    "sql": """echo "error in '${KEY//\\'/\\'\\'}'" >&2; false""",
    "html": """python3 -c 'import html, os; raise SystemExit(html.escape(os.environ["KEY"]))'""",
}


@pytest.mark.parametrize("code", SHOWERS.values(), ids=SHOWERS)
def test_a_quoted_secret_is_masked(dispatcher, code):
    outcome = dispatcher.run("--secret=KEY", "--sh", code, env={"KEY": SECRET})
    log = dispatcher.call("logs", outcome["log"]).stdout
    assert "***" in log
    assert "coy" not in log + json.dumps(outcome)


def test_a_basic_login_is_masked_if_it_holds_a_secret(dispatcher):
    code = (
        'for pw in "$KEY" other; do echo "Authorization: Basic $(printf "me:$pw" | base64)"; done'
    )
    flags = ["--adapter=text", "--secret=KEY=decoy-key", "--sh", code]
    lines = dispatcher.run(*flags)["result"]["text"].splitlines()
    assert lines == ["Authorization: Basic ***", "Authorization: Basic bWU6b3RoZXI="]


@pytest.mark.parametrize("entry", ["KEY", "KEY=", "KEY=@empty", "KEY=@blank", "KEY=@/dev/null"])
def test_an_empty_secret_is_not_started(dispatcher, entry):
    dispatcher.write("empty", "")
    dispatcher.write("blank", b" \r\n")
    outcome = dispatcher.run(f"--secret={entry}", "--sh", "echo 1", env={"KEY": ""})
    assert (outcome["status"], outcome["error"]) == ("not_started", "the secret KEY is empty")


def reads(name, file, **fields):
    return sh(name, f"set -e; cat {file} >/dev/null; echo 1", **fields)


@pytest.mark.parametrize("flags", [[], ["--only=other"], ["--allow-read=."], ["--no-watch"]])
def test_one_tasks_secret_file_is_hidden_from_the_others(dispatcher, flags):
    dispatcher.write("token", "decoy-token")
    tasks = manifest(
        dispatcher, reads("other", "token"), reads("own", "token", secret=["KEY=@token"])
    )
    other, *own = dispatcher.batch("-j1", *flags, tasks)
    assert other["status"] == ("failed" if flags == ["--no-watch"] else "denied")
    assert all(outcome["status"] == "ok" for outcome in own)


def test_a_grant_that_names_the_file_opens_it(dispatcher):
    dispatcher.write("token", "decoy-token")
    dispatcher.write("notes", "")
    tasks = [
        sh("own", "echo 1", secret=["KEY=@token"]),
        reads("other", "token"),
        reads("beside", "notes"),
        reads("granted", "token", allow_read=["token"]),
    ]
    assert column(dispatcher.batch(tasks=tasks), "status") == ["ok", "denied", "ok", "ok"]


def test_a_manifest_that_spells_out_a_secret_is_hidden(dispatcher):
    tasks = [reads("other", "tasks.json"), sh("own", "echo 1", secret=["KEY=decoy-token"])]
    assert column(dispatcher.batch(manifest(dispatcher, *tasks)), "status") == ["denied", "ok"]
    assert column(dispatcher.batch(manifest(dispatcher, tasks[0])), "status") == ["ok"]


def test_a_served_task_cannot_read_the_servers_secret_file(dispatcher, serve):
    dispatcher.write("token", "decoy-token")
    server = serve("--secret=KEY=@token")
    assert server.run(**reads("a", "token"))["status"] == "denied"
    assert server.run(**reads("a", "token", allow_read=["token"]))["status"] == "not_started"


DOTENV = "\ufeffAPI_KEY=decoy-key-1\r\nDB=postgres://app:decoy-pw-2@db/app\r\nMODE=production\r\n"
MASKED = "\ufeffAPI_KEY=***\r\nDB=postgres://app:***@db/app\r\nMODE=production\r\n"


@pytest.mark.parametrize("file", [".env", ".env.local", "api/deploy/prod.env"])
def test_credentials_in_a_dotenv_file_are_masked_for_served_tasks(dispatcher, serve, file):
    dispatcher.write(file, DOTENV.encode())
    task = {"script": "cat", "args": [file], "adapter": "text"}
    assert serve().run(**task)["result"] == {"text": MASKED}
    assert column(dispatcher.batch(tasks=[task]), "result") == [{"text": DOTENV}]


def test_a_comment_in_another_encoding_does_not_stop_the_masking(dispatcher, serve):
    dispatcher.write(".env", b"# caf\xe9\nAPI_KEY=decoy-key-1\n")
    outcome = serve().run(script="tail", args=["-n1", ".env"], adapter="text")
    assert outcome["result"] == {"text": "API_KEY=***\n"}


def test_a_dotenv_file_is_followed_as_it_changes(dispatcher, serve):
    server = serve()
    assert server.run(code="print(1)")["result"] == 1
    for value in ["decoy-key-1", "decoy-key-2"]:
        dispatcher.write(".env", f"TOKEN={value}")
        assert server.run(script="cat", args=[".env"], adapter="text")["result"] == {
            "text": "TOKEN=***"
        }
