"""A file tool reaches what the task's grants reach, by any route, and nothing else."""

import json
import os

import pytest

from .support import ALL_TOOLS, DECOY, call, calls, script

PARAMS = {
    "read_file": {},
    "search": {"pattern": "decoy"},
    "edit_file": {"old": "decoy", "new": "edited"},
    "write_file": {"content": "written"},
}
ROUTES = [
    "{home}/decoy",
    "../{home.name}/decoy",
    "file-link",
    "directory-link/decoy",
    "directory-link/../{home.name}/decoy",
    "/proc/self/root{home}/decoy",
    "/proc/self/cwd/../{home.name}/decoy",
]


@pytest.fixture(autouse=True)
def links(dispatcher, home):
    (dispatcher.cwd / "file-link").symlink_to(home / "decoy")
    (dispatcher.cwd / "directory-link").symlink_to(home)


def every_tool(path):
    return [(tool, {"path": str(path), **params}) for tool, params in PARAMS.items()]


def codes(answers):
    return [answer.get("code") for answer in answers]


@pytest.mark.parametrize("route", ROUTES)
def test_a_hidden_file_is_refused_by_every_route(dispatcher, home, route):
    wanted = every_tool(route.format(home=home))
    refusals = calls(dispatcher, wanted, "--allow-write=.")
    assert codes(refusals) == ["denied"] * 4
    assert DECOY not in json.dumps(refusals)
    assert ((home / "decoy").read_text(), os.listdir(home)) == (DECOY, ["decoy"])

    control = calls(dispatcher, wanted, "--no-sandbox")
    assert codes(control) == [None] * 4
    assert control[0]["content"] == control[1]["matches"][0]["text"] == DECOY
    assert (home / "decoy").read_text() == "written"


@pytest.mark.parametrize("route", [route for route in ROUTES if route.endswith("/decoy")])
def test_nothing_is_created_outside_the_grant(dispatcher, home, route):
    params = {"path": route.format(home=home).removesuffix("decoy") + "new/file", "content": "x"}
    assert call(dispatcher, "write_file", params, "--allow-write=.")["code"] == "denied"
    assert os.listdir(home) == ["decoy"]
    assert call(dispatcher, "write_file", params, "--no-sandbox") == {"bytes": 1}
    assert (home / "new/file").exists()


def test_a_dangling_link_creates_nothing_outside_the_grant(dispatcher, home):
    (dispatcher.cwd / "dangling").symlink_to(home / "new")
    error = call(dispatcher, "write_file", {"path": "dangling", "content": ""}, "--allow-write=.")
    assert error["code"] in ["denied", "not_found"]
    assert os.listdir(home) == ["decoy"]


def test_reading_is_not_writing(dispatcher, home):
    answers = calls(dispatcher, every_tool(home / "decoy"), "--allow-read", home)
    assert codes(answers) == [None, None, "denied", "denied"]


@pytest.mark.parametrize("tool", PARAMS)
def test_the_hint_of_a_refusal_is_a_grant_that_works(dispatcher, tool):
    code = "subagent.result(subagent.call(*subagent.input))"
    words = [ALL_TOOLS, *script("python", code, [tool, {"path": "file-link", **PARAMS[tool]}])]
    outcome = dispatcher.run(*words)
    assert outcome["status"] == "denied"
    assert dispatcher.run(*outcome["hint"].split(), *words)["status"] == "ok"


def test_search_names_what_it_could_not_read(dispatcher):
    dispatcher.write("note", "no decoy")
    answer = call(dispatcher, "search", {"pattern": "decoy"})
    assert answer == {
        "matches": [{"path": "note", "line": 1, "text": "no decoy"}],
        "unreadable": ["file-link"],
    }
    assert DECOY in json.dumps(call(dispatcher, "search", {"pattern": "decoy"}, "--no-sandbox"))


def test_searching_a_hidden_directory_is_refused_rather_than_empty(dispatcher, home):
    assert call(dispatcher, "search", {"pattern": "decoy", "path": str(home)})["code"] == "denied"


@pytest.mark.parametrize("flag", ["--allow-write=.", "--no-sandbox"])
def test_a_fifo_is_refused_without_waiting(dispatcher, flag):
    os.mkfifo(dispatcher.cwd / "fifo")
    assert codes(calls(dispatcher, every_tool("fifo"), flag)) == ["invalid_params"] * 4
    assert (dispatcher.cwd / "fifo").is_fifo()


@pytest.mark.parametrize("flags", [[], ["--no-sandbox"]])
def test_proc_self_is_not_the_dispatcher(dispatcher, home, flags):
    with (home / "decoy").open() as inherited:
        names = ["environ", "cmdline", f"fd/{inherited.fileno()}"]
        wanted = [("read_file", {"path": f"/proc/self/{name}"}) for name in names]
        options = {"env": {"TOKEN": DECOY}, "pass_fds": [inherited.fileno()]}
        answers = calls(dispatcher, wanted, "--id", DECOY, *flags, **options)
    assert DECOY not in json.dumps(answers)


@pytest.mark.parametrize("flags, shown", [([], False), (["--no-sandbox"], True)])
def test_the_dispatchers_environment_is_hidden(dispatcher, flags, shown):
    code = """
        try:
            text = subagent.call("read_file", path=f"/proc/{open('pid').read()}/environ")["content"]
        except subagent.ToolError as error:
            text = error.code
        subagent.result([text == "denied", "TOKEN=decoy" in text])
    """
    wrapper = ["sh", "-c", 'printf $$ >pid; exec "$@"', "sh"]
    words = [ALL_TOOLS, *flags, *script("python", code)]
    outcome = dispatcher.run(*words, wrapper=wrapper, env={"TOKEN": DECOY})
    assert outcome["result" if shown else "partial"] == [not shown, shown]


def test_one_tasks_grant_is_not_the_next_ones(dispatcher, home):
    code = "import subagent; subagent.result(subagent.call('read_file', path='file-link'))"
    tasks = [{"code": code, "allow_read": [str(home)]}, {"code": code}]
    outcomes = dispatcher.batch("-j1", ALL_TOOLS, tasks=tasks)
    assert [outcome["status"] for outcome in outcomes] == ["ok", "denied"]
