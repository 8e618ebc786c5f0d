"""What `read_file`, `write_file`, `edit_file` and `search` do."""

import os

import pytest
from events import column

from .support import ALL_TOOLS, call, calls, result_of, script

WRITE = "--allow-write=."


@pytest.mark.parametrize(
    "params, content",
    [
        ({}, "\ufeffone\r\n\nthree\0\nfour"),
        ({"limit": 1}, "\ufeffone\r\n"),
        ({"offset": 2, "limit": 2}, "\nthree\0\n"),
        ({"offset": 4, "limit": 9}, "four"),
        ({"offset": 2**60}, ""),
        ({"limit": 0}, ""),
    ],
)
def test_read_file(dispatcher, params, content):
    dispatcher.write("note", "\ufeffone\r\n\nthree\0\nfour".encode())
    assert call(dispatcher, "read_file", {"path": "note", **params}) == {"content": content}


@pytest.mark.parametrize(
    "tool, params, code, words",
    [
        ("read_file", {"path": "gone"}, "not_found", "gone"),
        ("read_file", {"path": "binary"}, "invalid_params", "UTF-8"),
        ("read_file", {"path": "."}, "invalid_params", "regular file"),
        ("read_file", {"path": "/dev/zero"}, "invalid_params", "regular file"),
        ("read_file", {"path": "a\0b"}, "invalid_params", "NUL"),
        ("read_file", {"path": "note", "offset": -1}, "invalid_params", "offset"),
        ("write_file", {"path": "note"}, "invalid_params", "path, content"),
        ("edit_file", {"path": "gone", "old": "a", "new": ""}, "not_found", "gone"),
        ("edit_file", {"path": "note", "old": "z", "new": ""}, "invalid_params", "not in"),
        ("edit_file", {"path": "note", "old": "aa", "new": ""}, "invalid_params", "more than once"),
        ("edit_file", {"path": "note", "old": "", "new": "x"}, "invalid_params", "`old`"),
        ("search", {"pattern": "("}, "invalid_params", "unclosed"),
        ("search", {"pattern": "a", "glob": "["}, "invalid_params", "unclosed"),
        ("search", {"pattern": "a", "path": "gone"}, "not_found", "gone"),
        ("search", {"query": "a"}, "invalid_params", "pattern, path, glob"),
    ],
)
def test_an_error_changes_nothing(dispatcher, tool, params, code, words):
    note = dispatcher.write("note", "aaab")
    dispatcher.write("binary", b"\xff")
    error = call(dispatcher, tool, params, WRITE)
    assert error["code"] == code
    assert words in error["message"]
    assert (note.read_text(), sorted(os.listdir(dispatcher.cwd))) == ("aaab", ["binary", "note"])


@pytest.mark.parametrize("size, code", [(1024, None), (1025, "too_large")])
def test_max_file_binds_the_tools(dispatcher, size, code):
    note = dispatcher.write("note", b"a" + b"x" * (size - 1))
    edit = {"path": "note", "old": "a", "new": "b"}
    assert call(dispatcher, "edit_file", edit, WRITE, "--max-file=1K").get("code") == code
    assert note.read_text()[0] == ("a" if code else "b")
    write = "send(1, 'write_file', path='new', content='x' * given); finish(receive())"
    outcome = dispatcher.run(ALL_TOOLS, WRITE, "--max-file=1K", *script("raw", write, size))
    assert result_of(outcome).get("error", {}).get("code") == code
    assert (dispatcher.cwd / "new").exists() == (code is None)


def test_write_file_makes_directories(dispatcher):
    answer = call(dispatcher, "write_file", {"path": "a/b/c", "content": "é\r\n"}, WRITE)
    assert (answer, (dispatcher.cwd / "a/b/c").read_bytes()) == ({"bytes": 4}, "é\r\n".encode())


CHANGES = [("write_file", {"content": "a new"}), ("edit_file", {"old": "long old", "new": "new"})]


@pytest.mark.parametrize("path", ["note", "link"])
@pytest.mark.parametrize("tool, params", CHANGES)
def test_a_change_is_atomic_and_keeps_mode_and_links(dispatcher, tool, params, path):
    note = dispatcher.write("note", "a long old")
    note.chmod(0o750)
    (dispatcher.cwd / "link").symlink_to("note")
    with note.open() as reader:
        assert call(dispatcher, tool, {"path": path, **params}, WRITE) == {"bytes": 5}
        assert reader.read() == "a long old"
    assert (note.read_text(), note.stat().st_mode & 0o777) == ("a new", 0o750)
    assert sorted(os.listdir(dispatcher.cwd)) == ["link", "note"]


@pytest.mark.parametrize("tool, params", CHANGES)
def test_a_grant_of_one_file_is_enough_and_no_more(dispatcher, tool, params):
    note, other = (dispatcher.write(name, "a long old") for name in ["note", "other"])
    wanted = [(tool, {"path": path, **params}) for path in ["note", "other"]]
    assert column(calls(dispatcher, wanted, "--allow-write=note"), "code") == [None, "denied"]
    assert (note.read_text(), other.read_text()) == ("a new", "a long old")


def test_the_tools_share_the_scripts_tmpdir(dispatcher):
    code = """
        import os
        path = os.environ["TMPDIR"] + "/note"
        subagent.call("write_file", path=path, content="one")
        print("two", end="", file=open(path, "a"), flush=True)
        subagent.result(subagent.call("read_file", path=path))
    """
    assert result_of(dispatcher.run(ALL_TOOLS, *script("python", code))) == {"content": "onetwo"}


def test_paths_start_at_the_tasks_cwd(dispatcher):
    dispatcher.write("inner/note", "inner")
    assert call(dispatcher, "read_file", {"path": "note"}, "--cwd=inner") == {"content": "inner"}


@pytest.mark.parametrize(
    "params, found",
    [
        ({}, [".hidden:1", "a.log:2", "sub/b.log:1", "sub/c.txt:2"]),
        ({"glob": "*.log"}, ["a.log:2", "sub/b.log:1"]),
        ({"path": "sub"}, ["sub/b.log:1", "sub/c.txt:2"]),
        ({"path": "a.log", "pattern": r"(?i)^error \d$"}, ["a.log:2"]),
        ({"pattern": "absent"}, []),
    ],
)
def test_search_skips_only_git_and_linked_directories(dispatcher, params, found):
    for name in [".hidden", ".git/log", "sub/b.log"]:
        dispatcher.write(name, "ERROR\n")
    dispatcher.write(".gitignore", "*.log\n")
    dispatcher.write("a.log", b"fine\r\nERROR 1\r\n")
    dispatcher.write("sub/c.txt", b"\0\xff\nERROR \xff")
    (dispatcher.cwd / "sub/loop").symlink_to("..")
    os.mkfifo(dispatcher.cwd / "fifo")
    answer = call(dispatcher, "search", {"pattern": "ERROR", **params})
    assert [f"{match['path']}:{match['line']}" for match in answer.pop("matches")] == found
    assert answer == {}


@pytest.mark.parametrize("lines, truncated", [(10_000, None), (10_001, True)])
def test_search_says_when_it_stopped_early(dispatcher, lines, truncated):
    dispatcher.write("log", "x" * 5000 + "\n" + "x\n" * (lines - 1))
    answer = call(dispatcher, "search", {"pattern": "x"})
    assert (len(answer["matches"]), answer.get("truncated")) == (10_000, truncated)
    assert answer["matches"][0] == {"path": "log", "line": 1, "text": "x" * 1000}
