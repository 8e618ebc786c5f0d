"""What a check reads when it has no input, and what is kept of its output."""

import pytest
from events import column

ADAPTERS = ["exit", "nagios", "text"]
# Each prints its input, what its stdin is, and the content of a file that it gets from a tool.
HELPERS = {
    "python": """
import json, os, subagent
content = subagent.call("read_file", path="note")["content"]
print(json.dumps(subagent.input), os.readlink("/proc/self/fd/0"), content)
""",
    "node": """
const subagent = require("subagent"), stdin = require("fs").readlinkSync("/proc/self/fd/0");
subagent.call("read_file", { path: "note" })
    .then(({ content }) => console.log(JSON.stringify(subagent.input), stdin, content));
""",
    "sh": """
. "$SUBAGENT_SH"
content=$(subagent call read_file '{"path": "note"}' | cut -d'"' -f4)
echo "$(subagent input) $(readlink /proc/self/fd/0) $content"
""",
}


def printed(outcome):
    return outcome["result"].get("summary", outcome["result"].get("text")).strip()


@pytest.mark.parametrize("adapter", ADAPTERS)
@pytest.mark.parametrize("tools", [[], ["--allow-tool=read_file"]])
def test_stdin_is_empty_without_input(dispatcher, adapter, tools):
    flags = [f"--adapter={adapter}", *tools, "--sh", 'echo "$(wc -c) $(readlink /proc/self/fd/0)"']
    assert printed(dispatcher.run(*flags)) == "0 /dev/null"


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_input_that_is_given_still_comes_on_stdin(dispatcher, adapter):
    assert printed(dispatcher.run(f"--adapter={adapter}", "--input={}", "cat")) == "{}"
    assert printed(dispatcher.run(f"--adapter={adapter}", "--stdin", "cat", stdin="own")) == "own"


@pytest.mark.parametrize("language", HELPERS)
@pytest.mark.parametrize("sandbox", [True, False])
def test_the_helpers_work_without_stdin(dispatcher, language, sandbox):
    dispatcher.write("note", "hello")
    task = {"language": language, "code": HELPERS[language], "sandbox": sandbox}
    flags = ["-j1", "--stats", "--adapter=text", "--allow-tool=read_file"]
    outcomes = dispatcher.batch(*flags, tasks=[task] * 4)
    assert list(map(printed, outcomes)) == ["{} /dev/null hello"] * 4
    assert outcomes[-1]["stats"]["warm"] == (language == "python")


@pytest.mark.parametrize("language", HELPERS)
def test_the_helpers_work_under_a_wrapper_that_closes_descriptors(dispatcher, language):
    dispatcher.write("note", "hello")
    command = {"python": ["python3", "-c"], "node": ["node", "-e"], "sh": ["sh", "-c"]}[language]
    code = f"import subprocess; subprocess.run({[*command, HELPERS[language]]}, input=b'[1]')"
    outcome = dispatcher.run("--adapter=text", "--allow-tool=read_file", "--python", code)
    assert printed(outcome).split()[::2] == ["[1]", "hello"]


def test_the_input_is_an_empty_object_without_tools_too(dispatcher):
    tasks = [
        {"code": "import subagent; print(subagent.input)"},
        {"language": "node", "code": 'console.log(require("subagent").input)'},
        {"language": "sh", "code": '. "$SUBAGENT_SH"; subagent input'},
    ]
    assert list(map(printed, dispatcher.batch("--adapter=text", tasks=tasks))) == ["{}"] * 3


@pytest.mark.parametrize(
    "adapter, ending",
    [("exit", "exit 1"), ("nagios", "exit 1"), ("json", "echo '{\"healthy\": false}'")],
)
def test_an_unhealthy_result_keeps_its_log(dispatcher, adapter, ending):
    codes = [f"echo FAILED test_login; {ending}", "echo {}"]
    tasks = [{"language": "sh", "code": code, "adapter": adapter} for code in codes]
    unhealthy, healthy = outcomes = dispatcher.batch(tasks=tasks)
    assert column(outcomes, "status") == ["ok", "ok"]
    assert "test_login" in dispatcher.call("logs", unhealthy["log"]).stdout
    assert "log" not in healthy


def test_a_plugins_long_output_and_thresholds_are_in_its_result(dispatcher):
    lines = ["DISK OK | /=40%;80;@90:100;0;100", "/ is fine", "ran: df | tail", "/var too | var=3"]
    assert dispatcher.run("--adapter=nagios", "printf", "%s\\n", *lines)["result"] == {
        "healthy": True,
        "summary": "DISK OK",
        "long_output": ["/ is fine", "ran: df | tail", "/var too"],
        "metrics": {"/": 40, "var": 3},
        "units": {"/": "%"},
        "thresholds": {"/": {"warn": "80", "crit": "@90:100", "min": "0", "max": "100"}},
    }


@pytest.mark.parametrize("line", ['[,"a"]', "[.25]", "[web1,web2]", "[web1]"])
def test_an_earlier_line_does_not_stand_in_for_a_broken_array(dispatcher, line):
    assert dispatcher.run("printf", "%s\\n", "[]", line)["status"] == "bad_result"


@pytest.mark.parametrize(
    "code, cause",
    [
        ("use No::Such;", "Can't locate No/Such.pm"),
        ("use lib '.'; use Outer;", "Can't locate No/Such.pm"),
        ("use strict; $total = 1;", 'Global symbol "$total"'),
        ("BEGIN { die qq(no settings\\n) }", "no settings"),
        ("use Carp; sub f { confess 'db down' } f()", "db down"),
    ],
)
def test_perl_gives_its_first_cause(dispatcher, code, cause):
    dispatcher.write("Outer.pm", "use No::Such; 1;")
    dispatcher.write("check", f"#!/usr/bin/perl\n{code}\n")
    assert dispatcher.run("./check")["error"].startswith(cause)
