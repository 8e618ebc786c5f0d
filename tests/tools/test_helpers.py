"""The Python, Node and shell helpers."""

import pytest
from events import column

from .support import ALL_TOOLS, patiently, result_of, script

AWKWARD = 'a "b" \\n \t\x1e\x01 é \u2028 😀 $(x) %s }\n\nend'
KINDS = ["python", "node", "sh"]

READ = {
    "python": "subagent.result(subagent.call('read_file', path='note'))",
    "node": "subagent.call('read_file', {path: 'note'}).then(subagent.result)",
    "sh": """subagent result "$(subagent call read_file '{"path": "note"}')" """,
}
INPUT = {
    "python": "subagent.input; subagent.result(subagent.input)",
    "node": "subagent.input; subagent.result(subagent.input)",
    "sh": 'subagent input >/dev/null; subagent result "$(subagent input)"',
}
LIST = {
    "python": "subagent.result(subagent.tools())",
    "node": "subagent.tools().then(subagent.result)",
    "sh": 'subagent result "$(subagent tools)"',
}
BEFORE_A_CALL = {
    "progress": {
        "python": "subagent.progress('3 \"of\" 9')",
        "node": "subagent.progress('3 \"of\" 9')",
        "sh": "subagent progress '3 \"of\" 9'",
    },
    "unfinished-line": {
        "python": "print('working', end='', flush=True)",
        "node": "process.stdout.write('working')",
        "sh": "printf working",
    },
    # Were the replies still on stdin, `cat` would never return.
    "child-reads-stdin": {
        "python": "import subprocess; subprocess.run('cat', stdout=subprocess.DEVNULL, check=True)",
        "node": "require('child_process').execFileSync('cat', {stdio: ['inherit', 'ignore']})",
        "sh": "cat >/dev/null",
    },
}


def uncaught(kind, tool, params):
    return {
        "python": f"subagent.call('{tool}', {params})",
        "node": f"subagent.call('{tool}', {params})",
        "sh": f"subagent call {tool} '{params}'",
    }[kind]


@pytest.mark.parametrize("kind", KINDS)
def test_a_long_awkward_reply_arrives_intact(dispatcher, kind):
    dispatcher.write("note", AWKWARD.encode() * 5000)
    outcome = dispatcher.run(ALL_TOOLS, *script(kind, READ[kind]))
    assert result_of(outcome) == {"content": AWKWARD * 5000}


@pytest.mark.parametrize("flags", [[], [ALL_TOOLS]], ids=["no-tools", "tools"])
@pytest.mark.parametrize("kind", KINDS)
def test_input_longer_than_a_pipe(dispatcher, kind, flags):
    given = [AWKWARD * 1500]
    assert result_of(dispatcher.run(*flags, *script(kind, INPUT[kind], given))) == given


@pytest.mark.parametrize("kind", KINDS)
def test_the_input_is_not_a_file_written(dispatcher, kind):
    given = ["x" * 2000]
    outcome = dispatcher.run(ALL_TOOLS, "--max-file=1K", *script(kind, INPUT[kind], given))
    assert result_of(outcome) == given


@pytest.mark.parametrize(
    "flags, names", [([], []), (["--allow-tool=*_file"], ["edit_file", "read_file", "write_file"])]
)
@pytest.mark.parametrize("kind", KINDS)
def test_tools_lists_what_is_granted(dispatcher, kind, flags, names):
    tools = result_of(dispatcher.run(*flags, *script(kind, LIST[kind])))
    assert column(tools, "name") == names
    assert all(tool["description"] and "path" in tool["params"] for tool in tools)


@pytest.mark.parametrize("before", BEFORE_A_CALL)
@pytest.mark.parametrize("kind", KINDS)
def test_a_call_is_not_disturbed_by(dispatcher, kind, before):
    dispatcher.write("note", "hello")
    code = f"{BEFORE_A_CALL[before][kind]}\n{READ[kind]}"
    outcome = dispatcher.run(ALL_TOOLS, "--max-calls=1", *script(kind, code))
    assert result_of(outcome) == {"content": "hello"}


@pytest.mark.parametrize(
    "tool, params, words",
    [
        ("readfile", "{}", ["unknown_tool", "nearest are read_file"]),
        ("read_file", '{"file": "x"}', ["invalid_params", "path, offset, limit"]),
        ("read_file", '{"path": "gone"}', ["not_found", "gone"]),
    ],
)
@pytest.mark.parametrize("kind", KINDS)
def test_an_uncaught_error_says_what_to_change(dispatcher, kind, tool, params, words):
    outcome = dispatcher.run(ALL_TOOLS, *script(kind, uncaught(kind, tool, params)))
    assert outcome["status"] == "failed"
    assert [word for word in words if word not in outcome["error"]] == [], outcome


@pytest.mark.parametrize("flags", [[], ["--allow-tool=http"]], ids=["no-tools", "other-tools"])
@pytest.mark.parametrize("kind", KINDS)
def test_dying_of_a_missing_tool_names_the_grant(dispatcher, kind, flags):
    outcome = dispatcher.run(*flags, *script(kind, uncaught(kind, "search", '{"pattern": "x"}')))
    assert (outcome["status"], outcome.get("hint")) == ("denied", "--allow-tool search"), outcome


def test_doing_without_a_missing_tool_is_ok_and_still_names_the_grant(dispatcher):
    code = "import subagent\ntry: subagent.call('search', pattern='x')\n"
    outcome = dispatcher.run("--python", code + "except Exception: print('{}')")
    assert (outcome["status"], outcome["hint"]) == ("ok", "--allow-tool search")
    assert len(outcome["refused"]) == 1


@pytest.mark.parametrize(
    "flag, code",
    [
        ("--python", "import json, sys; json.load(sys.stdin)"),
        ("--node", "require('fs').readFileSync(0)"),
        ("--sh", "given=$(cat)"),
    ],
)
def test_a_time_out_on_stdin_points_to_the_helper(dispatcher, flag, code):
    def attempt(seconds):
        outcome = dispatcher.run(ALL_TOOLS, f"--timeout={seconds}", flag, code)
        assert outcome["status"] == "timeout"
        return outcome.get("hint")

    assert "subagent.input" in patiently(attempt)


@pytest.mark.parametrize(
    "kind, code, advice",
    [
        ("python", "subagent.read_file('x')", "call(tool, **params)"),
        ("python", "subagent.call('read_file', 'x')", "path=..."),
        ("python", "subagent.call('read_file', path={1})", "a set cannot be sent as JSON"),
        ("sh", "subagent read_file x", "call TOOL [PARAMS]"),
        ("sh", "subagent call read_file x", "invalid_call"),
        ("node", "subagent.call('read_file', 'x')", "path, offset, limit"),
    ],
)
def test_misuse_is_explained(dispatcher, kind, code, advice):
    outcome = dispatcher.run(ALL_TOOLS, *script(kind, code))
    assert outcome["status"] == "failed"
    assert advice in outcome["error"]


def test_python_says_when_the_input_was_read_already(dispatcher):
    outcome = dispatcher.run(ALL_TOOLS, "--python", "input(); import subagent; subagent.input")
    assert "use only subagent.input" in outcome["error"]


def test_a_forked_python_is_told_to_use_threads(dispatcher):
    code = """
        import multiprocessing
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.apply(subagent.call, ["tools"])
    """
    assert "use threads" in dispatcher.run(ALL_TOOLS, *script("python", code))["error"]


def test_node_errors_have_a_code(dispatcher):
    code = """
        subagent.callMany([["tools"], ["read_file", {path: "gone"}]])
            .catch(error => subagent.result([error instanceof subagent.ToolError, error.code]))
    """
    assert result_of(dispatcher.run(ALL_TOOLS, *script("node", code))) == [True, "not_found"]


def test_an_es_module_can_load_the_helper(dispatcher):
    code = """
        import { createRequire } from "module";
        const subagent = createRequire(import.meta.url)("subagent");
        subagent.result(await subagent.tools());
    """
    outcome = dispatcher.run("--allow-tool=http", dispatcher.write("check.mjs", code))
    assert column(result_of(outcome), "name") == ["http"]


def test_call_many_raises_the_first_error_once_all_have_ended(dispatcher):
    code = """
        import pathlib
        out = pathlib.Path("out")
        write = "write_file", {"path": out, "content": "late"}
        try:
            subagent.call_many([("read_file", {"path": "gone"}), ("nothing", {}), write])
        except subagent.ToolError as error:
            subagent.result([error.code, out.read_text()])
    """
    outcome = dispatcher.run(ALL_TOOLS, "--allow-write=.", *script("python", code))
    assert result_of(outcome) == ["not_found", "late"]


def test_each_thread_gets_its_own_replies(dispatcher):
    dispatcher.write("numbers", "".join(f"{n}\n" for n in range(1, 801)))
    code = """
        from concurrent.futures import ThreadPoolExecutor
        def read(n):
            print("reading", n)
            return int(subagent.call("read_file", path="numbers", offset=n, limit=1)["content"])
        subagent.result(list(ThreadPoolExecutor(16).map(read, range(1, 801))))
    """
    assert result_of(dispatcher.run(ALL_TOOLS, *script("python", code))) == list(range(1, 801))


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_shell_jobs_get_their_own_replies_and_quote_anything(dispatcher, shell):
    code = rf"""
        #!/bin/{shell}
        set -eu
        . "$SUBAGENT_SH"
        for n in 1 2 3 4 5; do
            subagent call write_file "{{\"path\": \"$n\", \"content\": $(subagent quote "$n$1")}}"
            subagent call read_file "{{\"path\": \"$n\"}}" >"$TMPDIR/$n" &
        done
        wait
        subagent result "[$(cd "$TMPDIR" && paste -d, 1 2 3 4 5)]"
    """
    outcome = dispatcher.run(ALL_TOOLS, "--allow-write=.", dispatcher.write("jobs", code), AWKWARD)
    assert column(result_of(outcome), "content") == [f"{n}{AWKWARD}" for n in range(1, 6)]
