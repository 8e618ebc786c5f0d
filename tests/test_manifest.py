"""Manifests: their formats, their precedence and their mistakes."""

import json

import pytest
from events import column

TOML = '[[task]]\nid = "a"\nscript = "cat"\n\n[[task]]\nid = "b"\nscript = "cat"\n'
LINES = '{"id":"a","script":"cat"}\n\n \n{"id":"b","script":"cat"}\n\n'
ARRAY = '[\n{"id":"a","script":"cat"},\n\n{"id":"b","script":"cat"}\n]\n'


@pytest.mark.parametrize("bom, newline", [("", "\n"), ("\ufeff", "\r\n")], ids=["unix", "windows"])
@pytest.mark.parametrize("name", ["m.toml", "m.json", "m.jsonl", "-"])
def test_line_endings_and_blank_lines_change_nothing(dispatcher, name, bom, newline):
    text = bom + {"m.toml": TOML, "m.json": ARRAY}.get(name, LINES).replace("\n", newline)
    dispatcher.write(name, text.encode())
    outcomes = dispatcher.batch(name, stdin=text if name == "-" else "")
    assert (column(outcomes, "id"), column(outcomes, "status")) == (["a", "b"], ["ok", "ok"])


@pytest.mark.parametrize(
    "flags, second", [([], "defaults"), (["--input", '"flag"'], "flag"), (["--input", "{}"], {})]
)
def test_a_task_beats_a_flag_which_beats_the_defaults(dispatcher, flags, second):
    tasks = '[[task]]\nscript = "cat"\ninput = "task"\n[[task]]\nscript = "cat"'
    dispatcher.write("m.toml", f'[defaults]\ninput = "defaults"\n{tasks}')
    assert column(dispatcher.batch(*flags, "m.toml"), "result") == ["task", second]


@pytest.mark.parametrize("flags, second", [([], 5), (["--timeout", "30s"], 30)])
def test_a_flag_that_repeats_the_built_in_value_still_counts(dispatcher, flags, second):
    tasks = [{"script": "true", "timeout": 7}, {"script": "true"}]
    dispatcher.write("m.json", json.dumps({"task": tasks, "defaults": {"timeout": 5}}))
    plans = dispatcher.batch("--dry-run", *flags, "m.json")
    assert [plan["limits"]["timeout"] for plan in plans] == [7, second]


def test_lists_add_up(dispatcher):
    manifest = """
        [defaults]
        env = ["A=defaults", "B=defaults", "C=defaults"]
        [[task]]
        language = "sh"
        code = 'printf \\"%s\\" "$A $B $C"'
        env = ["C=task"]
    """
    dispatcher.write("m.toml", manifest)
    [outcome] = dispatcher.batch("--env", "B=flag", "--env", "C=flag", "m.toml")
    assert outcome["result"] == "defaults flag task"


def test_defaults_stay_in_their_manifest(dispatcher):
    dispatcher.write("a.toml", '[defaults]\ninput = 1\n[[task]]\nscript = "cat"')
    dispatcher.write("b.toml", '[[task]]\nscript = "cat"')
    assert column(dispatcher.batch("a.toml", "b.toml"), "result") == [1, {}]


def test_paths_start_at_the_manifest(dispatcher):
    for folder in ["checks", "checks/inner", "home"]:
        dispatcher.write(f"{folder}/show.sh", "cat name")
        dispatcher.write(f"{folder}/name", json.dumps(folder))
    tasks = [
        {"script": "show.sh"},
        {"script": "show.sh", "cwd": "inner"},
        {"script": "show.sh", "cwd": "~", "allow_read": ["~/name"]},
        {"script": "~/show.sh"},
    ]
    dispatcher.write("checks/m.json", json.dumps(tasks))
    outcomes = dispatcher.batch("checks/m.json", env={"HOME": str(dispatcher.cwd / "home")})
    assert column(outcomes, "result") == ["checks", "checks/inner", "home", "checks"]


def test_paths_in_flags_start_at_the_caller(dispatcher):
    dispatcher.write("data/name", "1")
    dispatcher.write("checks/m.toml", '[[task]]\nscript = "cat"\nargs = ["name"]')
    assert column(dispatcher.batch("--cwd", "data", "checks/m.toml"), "result") == [1]


def test_toml_input_becomes_json(dispatcher):
    table = '{ z = [1, 2.5], a = { on = true }, day = 2031-04-05, text = "a\\nb" }'
    dispatcher.write("m.toml", f'[[task]]\nscript = "cat"\ninput = {table}')
    [outcome] = dispatcher.batch("m.toml")
    assert outcome["result"] == {
        "z": [1, 2.5],
        "a": {"on": True},
        "day": "2031-04-05",
        "text": "a\nb",
    }


@pytest.mark.parametrize("value", [None, 10**30 + 1, {"z": 1, "a": [False]}], ids=str)
def test_json_input_arrives_as_written(dispatcher, value):
    dispatcher.write("m.json", json.dumps([{"script": "cat", "input": value}], indent=2))
    [outcome] = dispatcher.batch("m.json")
    assert json.dumps(outcome["result"]) == json.dumps(value)


def test_inline_code_is_python_unless_said_otherwise(dispatcher):
    tasks = [
        {"code": "print(1)"},
        {"code": "echo 2", "language": "sh"},
        {"code": "console.log(3)", "language": "node"},
    ]
    outcomes = dispatcher.batch(tasks=tasks)
    assert column(outcomes, "result") == [1, 2, 3]
    assert len(set(column(outcomes, "id"))) == 3


MISTAKES = {
    "field": ("m.toml", '[[task]]\nscript = "true"\nmemroy = 1', "m.toml:3", "`memory`"),
    "default": ("m.toml", "[defaults]\nidle-timeout = 1", "m.toml:2", "`idle_timeout`"),
    "table": ("m.toml", '# checks\n[[tasks]]\nscript = "true"', "m.toml:2", "`task`"),
    "syntax": ("m.toml", '[[task]]\nscript = "true', "m.toml:2", ""),
    "type": ("m.toml", '[[task]]\nscript = "true"\nargs = "-v"', "m.toml:3", ""),
    "duration": ("m.toml", '[[task]]\nscript = "true"\ntimeout = "soon"', "m.toml:3", "soon"),
    "negative": ("m.toml", '[[task]]\nscript = "true"\ntimeout = -1', "m.toml:3", ""),
    "size": ("m.toml", '[[task]]\nscript = "true"\nmemory = "lots"', "m.toml:3", "lots"),
    "language": ("m.toml", '[[task]]\ncode = "1"\nlanguage = "cobol"', "m.toml:3", "cobol"),
    "nothing to run": ("m.toml", '[[task]]\nid = "a"', "m.toml", "script"),
    "two things to run": ("m.toml", '[[task]]\nscript = "true"\ncode = "1"', "m.toml", "code"),
    "json field": ("m.json", '[\n{"script":"true"},\n{"scirpt":"true"}\n]', "m.json:3", "`script`"),
    "json key": ("m.json", '{\n"default": {},\n"task": []}', "m.json:2", "`defaults`"),
    "json syntax": ("m.json", '[\n{"script" "true"}]', "m.json:2", ""),
    "jsonl field": ("m.jsonl", '{"script":"true"}\n\n{"arg":[]}', "m.jsonl:3", "`args`"),
    "jsonl syntax": ("m.jsonl", '{"script":"true"}\n{"script"', "m.jsonl:2", ""),
    "binary": ("m.toml", b"\xff\xfe\x00", "m.toml", ""),
}


@pytest.mark.parametrize("name, text, where, what", list(MISTAKES.values()), ids=list(MISTAKES))
def test_a_bad_manifest_says_where_and_runs_nothing(dispatcher, name, text, where, what):
    dispatcher.write(name, text)
    dispatcher.write("first.sh", "touch ran")
    done = dispatcher.call("batch", "--allow-write", ".", "first.sh", name)
    assert (done.returncode, done.stdout) == (3, "")
    assert where in done.stderr
    assert what in done.stderr
    assert not (dispatcher.cwd / "ran").exists()


def test_a_missing_manifest_is_named(dispatcher):
    done = dispatcher.call("batch", "absent.toml")
    assert (done.returncode, done.stdout) == (3, "")
    assert "absent.toml" in done.stderr
