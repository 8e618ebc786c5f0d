import json
import re
from xml.etree import ElementTree

import pytest
from events import column
from harness import parse

from .readers import gauges, perfdata, program
from .support import CRITICAL, HEALTHY, WARNING, answers, manifest, sh

HOSTILE = {
    "quotes": "a\"b'c\\d=e,f} 1\\",
    "markup": "]]></testcase><x y='&amp;'><!--",
    "directive": "x # SKIP \\# TODO y",
    "lines": "x\nok 9\r\nBail out!\n1..1\n# TYPE",
    "perfdata": "x | 'forged'=1;2",
    "controls": "x\x00\x07\x08\x1b[2J\x1b]0;title\x07\x7f\x9b",
    "unicode": "é日本🙂\u2028\u202e\ufffe\uffff",
    "long": "é\\" * 400,
}


@pytest.fixture(params=HOSTILE.values(), ids=HOSTILE.keys())
def text(request):
    return request.param


@pytest.fixture
def render(dispatcher, text):
    """One healthy task, one critical and one failed, with the text wherever it can go."""
    fail = "import sys; sys.exit(__import__('json').loads(input()))"
    tasks = manifest(
        dispatcher,
        answers(f"a{text}", {"summary": text, text: 1}),
        answers(f"b{text}", {**CRITICAL, "summary": text, "deep": {text: 2}}),
        {"id": f"c{text}", "code": fail, "input": text},
    )

    def rendered(name):
        done = dispatcher.call("batch", tasks, "--format", name)
        assert (done.returncode, done.stderr) == (2, "")
        return done.stdout

    return rendered


@pytest.mark.parametrize("name, read", [("jsonl", parse), ("json", json.loads)])
def test_json_keeps_the_text(render, text, name, read):
    outcomes = read(render(name))
    assert column(outcomes, "id") == [letter + text for letter in "abc"]
    assert outcomes[0]["result"] == {"summary": text, text: 1}


def test_an_xml_parser_reads_junit(render):
    [suite] = ElementTree.fromstring(render("junit").encode())
    assert [suite.get(count) for count in ("tests", "failures", "errors")] == ["3", "1", "1"]
    problems = [[part.tag for part in case if part.tag != "system-out"] for case in suite]
    assert problems == [[], ["failure"], ["error"]]


def test_prove_reads_tap(dispatcher, render):
    proved = program("prove", "--norc", "--exec", "cat", dispatcher.write("r.tap", render("tap")))
    assert "Tests: 3 Failed: 2)" in proved.stdout
    assert "Failed tests:  2-3" in proved.stdout
    assert "Parse errors" not in proved.stdout


def test_promtool_reads_prometheus(render):
    found = gauges(render("prometheus"))
    assert [value for key, value in found.items() if key[0] == "state"] == [0, 2, 2]
    assert [value for key, value in found.items() if key[0] == "result"][:2] == [1, 2]


def test_nagios_has_only_its_own_perfdata(render):
    output = render("nagios")
    assert list(perfdata(output).values()) == ["1", "2"]
    assert [line.split()[0] for line in output.splitlines()] == ["CRITICAL"] * 3 + ["OK"]


def test_a_table_has_a_row_for_each_task_and_no_control_codes(render):
    *rows, blank, _ = render("table").splitlines()
    assert ([row.split()[0] for row in rows], blank) == (["ok", "critical", "critical"], "")
    assert not re.search("[\x00-\x1f\x7f-\x9f\u202e]", "".join(rows))


def test_prove_passes_a_healthy_batch(dispatcher):
    tap = dispatcher.call("batch", manifest(dispatcher, answers("a")), "--format", "tap").stdout
    assert program("prove", "--norc", "--exec", "cat", dispatcher.write("r", tap)).returncode == 0


@pytest.mark.parametrize(
    "results, word, exit_code",
    [
        ([HEALTHY], "OK", 0),
        ([HEALTHY, {**CRITICAL, "severity": "unknown"}], "UNKNOWN", 3),
        ([{**CRITICAL, "severity": "unknown"}, WARNING], "WARNING", 1),
        ([WARNING, CRITICAL, HEALTHY], "CRITICAL", 2),
    ],
)
def test_a_batch_is_itself_a_plugin(dispatcher, results, word, exit_code):
    tasks = manifest(dispatcher, *(answers(str(n), result) for n, result in enumerate(results)))
    done = dispatcher.call("batch", tasks, "--format", "nagios")
    assert (done.stdout.split()[0], done.returncode) == (word, exit_code)


def test_numbers_become_gauges_and_perfdata(dispatcher):
    result = {"free": 1e21, "disks": [{"used": -1e-7}], "word": "7", "flag": True}
    plugin = sh("p", "echo 'OK | t=250ms size=2KB full=50%'", adapter="nagios")
    tasks = manifest(dispatcher, answers("a", result), plugin)
    done = dispatcher.call("batch", tasks, "--format", "nagios", "--output", "prometheus=out")
    assert perfdata(done.stdout) == {
        "a.free": "1" + "0" * 21,
        "a.disks.0.used": "-0.0000001",
        "p.t": "250ms",
        "p.size": "2KB",
        "p.full": "50%",
    }
    found = gauges((dispatcher.cwd / "out").read_text())
    assert {key[1:]: value for key, value in found.items() if key[0] == "result"} == {
        ("a", "free"): 1e21,
        ("a", "disks.0.used"): -1e-7,
        ("p", "metrics.t", "seconds"): 0.25,
        ("p", "metrics.size", "bytes"): 2048,
        ("p", "metrics.full", "ratio"): 0.5,
    }


@pytest.mark.parametrize("name, read", [("prometheus", gauges), ("nagios", perfdata)])
def test_names_that_collide_stay_apart(dispatcher, name, read):
    result = {"a.b": 71, "a": {"b": 71}, "a.b-2": 71}
    lines = [{"id": task, "status": "ok", "result": result, "ms": 1} for task in ("x", "x", "x-2")]
    done = dispatcher.call("report", "--format", name, stdin="\n".join(map(json.dumps, lines)))
    assert [float(value) for value in read(done.stdout).values()].count(71) == 9
