"""Which line of stdout is the result, and what a result says about health."""

import json

import pytest

EARLIER = b'{"phase":"scan"}\n'


def cases(names, table):
    return pytest.mark.parametrize(names, list(table.values()), ids=list(table))


@pytest.fixture
def printing(dispatcher):
    def run(stdout, *flags):
        dispatcher.write("stdout", stdout)
        return dispatcher.run(*flags, "cat", "stdout")

    return run


@cases(
    "stdout",
    {
        "alone": b'{"n":[7]}\n',
        "after text": b'looking\nfound it\n{"n":[7]}\n',
        "after other JSON": EARLIER + b'[3]\n"x"\n{"n":[7]}\n',
        "after broken JSON": b'{"n":NaN}\n{\'n\': 1}\n{"n":[7]}\n',
        "after a line cut short": b'{"n":"cu\n{"n":[7]}\n',
        "after an unclosed brace": b'{\n  loading\n{"n":[7]}\n',
        "after binary": b'\x00\xc3\x28\xff\n{"n":[7]}\n',
        "no final newline": b'{"n":[7]}',
        "blank lines": b'\n\n{"n":[7]}\n\n \t\n',
        "indented": b'  \t{"n":[7]}  \n',
        "CRLF": b'start\r\n{"n":[7]}\r\n\r\n',
        "lone CR": b'10%\r90%\r{"n":[7]}\r',
        "BOM": b'\xef\xbb\xbf{"n":[7]}\n',
        "colour": b'\x1b[1;39m{\x1b[34m"n"\x1b[0m:[7]}\x1b[0m\n\x1b[0m',
        "pretty": EARLIER + b'{\n  "n": [\n    7\n  ]\n}\n',
        "pretty with CRLF": b'{\r\n\t"n": [7]\r\n}\r\n',
        "pretty without indent": b'{\n"n":\n[7]\n}\n',
    },
)
def test_the_last_json_line_is_the_result(printing, stdout):
    outcome = printing(stdout)
    assert outcome.pop("ms") >= 0
    assert outcome == {"id": "cat", "status": "ok", "result": {"n": [7]}}


@pytest.mark.parametrize("value", [0, -2.5, "up", "", True, False, None, [], {}, [{"a": 1}, [2]]])
@pytest.mark.parametrize("indent", [None, 0])
def test_any_json_value_can_be_the_result(printing, value, indent):
    outcome = printing(f"working\n{json.dumps(value, indent=indent)}\n\n")
    assert (outcome["status"], outcome["result"]) == ("ok", value)


@cases(
    "printed, kept",
    {
        "big integer": ("[ 98765432109876543210987654321 ]", "[98765432109876543210987654321]"),
        "spelling": ("[2.50, 1E+2, -0, 1e999]", "[2.50,1E+2,-0,1e999]"),
        "key order": ('{"b": 1, "a": 2}', '{"b":1,"a":2}'),
        "inside strings": (r'{"a b": " \" } \\"}', r'{"a b":" \" } \\"}'),
        "escapes": (r'[ "\u00e9\/" ]', r'["\u00e9\/"]'),
        "separators": ('[ "é\u2028\u0085🌍" ]', '["é\u2028\u0085🌍"]'),
    },
)
def test_only_whitespace_outside_strings_is_dropped(dispatcher, printed, kept):
    dispatcher.write("stdout", printed)
    assert f'"result":{kept},' in dispatcher.call("run", "cat", "stdout").stdout


@cases(
    "trailer, ignored",
    {
        "word": (b"finished\n", 1),
        "log levels": (b"[WARN] slow\n\n[2/5] tidying\n", 2),
        "timestamp": (b"[2031-04-05 06:07:08] closed\n2031-04-05 closed\n", 2),
        "starts like a scalar": (b'12 files\ntrue story\n"a" was removed', 3),
        "number in the middle": (b"12\nfiles\n", 2),
        "binary": (b"\xff\x00\xfe\n", 1),
        "longer than any buffer": (b"released a connection\n" * 100_000, 100_000),
    },
)
def test_text_after_the_result_is_skipped_and_counted(printing, trailer, ignored):
    outcome = printing(b'{"n":7}\n' + trailer)
    assert (outcome.get("result"), outcome.get("ignored_lines")) == ({"n": 7}, ignored)


@cases(
    "last",
    {
        "cut in a string": b'{"n":"sev',
        "cut after a comma": b"[1,2,\n",
        "cut in a literal": b"[tru",
        "cut after the brace": b"{",
        "cut pretty": b'{\n  "n": [\n    7\n',
        "cut pretty ending in a whole object": b'[\n  {"n": 6},\n  {"n": 7}\n',
        "NaN": b'{"n": NaN}\n',
        "NaN in a pretty document": b'{\n  "n": NaN,\n  "m": [\n    {"k": 1}\n  ]\n}\n',
        "Infinity": b"[-Infinity]\n",
        "Python dict": b"{'n': True}\n",
        "Python list": b"['a', 'b']\n",
        "Python tuples": b"[('a', 1)]\n",
        "Node object": b"{ healthy: false }\n",
        "trailing comma": b'{"n":7,}\n',
        "empty shell variable": b'{"n":}\n',
        "invalid UTF-8": b'{"n":"\xff"}\n',
        "text before": b'result: {"n":7}\n',
        "text after": b'{"n":7}done\n',
        "two documents": b'{"n":6} {"n":7}\n',
        "two arrays": b"[6][7]\n",
        "broken, then text": b'{"n":"a"b"}\nfinished\n',
        "ambiguous number": b"7\n",
        "ambiguous string": b'"done"\n',
        "ambiguous null": b"null\n",
    },
)
def test_an_earlier_line_never_stands_in_for_a_broken_one(printing, last):
    outcome = printing(EARLIER + last)
    assert outcome["status"] == "bad_result"
    assert outcome["partial"] == {"phase": "scan"}
    assert "result" not in outcome


def test_the_error_says_how_the_json_is_broken(printing):
    broken = [b'{"n":', b'{"n":NaN}', b"{'n': 7}", b'{"n":7}x', b'{"n":7}{"n":7}']
    cut, nan, python, glued, doubled = [printing(line)["error"] for line in broken]
    assert "cut" in cut
    assert "NaN" in nan
    assert "Python" in python
    assert "text" in glued
    assert "document" in doubled


@pytest.mark.parametrize("stdout", [b"", b"\n \n", b"all fine\n", b"[OK] fine\n", b"7\nfiles\n"])
def test_no_json_is_no_result(printing, stdout):
    outcome = printing(stdout)
    assert outcome["status"] == "no_result"
    assert "result" not in outcome


def test_stderr_is_never_the_result(dispatcher):
    assert dispatcher.run("--sh", "echo [1]; echo [2] >&2")["result"] == [1]
    assert dispatcher.run("--sh", "echo [2] >&2")["status"] == "no_result"


def test_a_result_may_arrive_a_byte_at_a_time(dispatcher):
    code = r"""
import fcntl, os, termios
for byte in '\ufeff\x1b[32m{"where":\r\n"Zürich 🌍"}\x1b[0m'.encode():
    os.write(1, bytes([byte]))
    while fcntl.ioctl(1, termios.FIONREAD, bytes(4)) != bytes(4):
        os.sched_yield()
"""
    assert dispatcher.run("--no-sandbox", "--python", code)["result"] == {"where": "Zürich 🌍"}


def test_a_line_of_text_may_be_longer_than_a_result(printing):
    assert printing(b"x" * 3_000_000 + b"\n[7]\n")["result"] == [7]


def test_deep_nesting_does_not_crash_the_dispatcher(dispatcher):
    dispatcher.write("stdout", "[" * 100_000 + "]" * 100_000)
    done = dispatcher.call("run", "cat", "stdout")
    assert done.returncode in (0, 3)
    assert (done.stdout.count("\n"), done.stderr) == (1, "")


def test_output_that_goes_through_tee_counts(dispatcher):
    code = 'exec > >(tee "$TMPDIR/copy"); echo [1]; echo [2]'
    assert dispatcher.run("--sh", code)["result"] == [2]


def test_a_child_that_holds_the_pipes_in_silence_changes_nothing(dispatcher):
    assert dispatcher.run("--sh", "echo [1]; (sleep 20; echo [2]) &")["result"] == [1]


@pytest.mark.parametrize(
    "late, status, result", [("[2]", "bad_result", None), ("still here", "ok", [1])]
)
def test_late_bytes_on_a_pipe_that_stays_open(dispatcher, late, status, result):
    code = f"""
import os, time
print([1], flush=True)
parent = os.getpid()
if os.fork():
    os._exit(0)
while os.getppid() == parent:
    time.sleep(0.001)
for _ in range(1000):
    print({late!r}, flush=True)
    time.sleep(0.02)
"""
    outcome = dispatcher.run("--python", code)
    assert (outcome["status"], outcome.get("result")) == (status, result)


@pytest.mark.parametrize(
    "result, status, exit_code",
    [
        ({"healthy": True}, "ok", 0),
        ({"healthy": True, "severity": "warning"}, "ok", 0),
        ({"db": {"healthy": False}}, "ok", 0),
        ([{"healthy": False}], "ok", 0),
        ({"healthy": False, "severity": "warning"}, "ok", 1),
        ({"healthy": False}, "ok", 2),
        ({"healthy": False, "severity": "critical"}, "ok", 2),
        ({"healthy": False, "severity": "mild"}, "ok", 2),
        ({"healthy": False, "severity": 1}, "ok", 2),
        ({"healthy": False, "severity": "unknown"}, "ok", 3),
        ({"healthy": "false"}, "bad_result", 3),
        ({"healthy": 1}, "bad_result", 3),
        ({"healthy": None}, "bad_result", 3),
    ],
    ids=str,
)
def test_health_sets_the_exit_code(dispatcher, result, status, exit_code):
    done = dispatcher.call("run", "echo", json.dumps(result))
    assert (json.loads(done.stdout)["status"], done.returncode) == (status, exit_code)
