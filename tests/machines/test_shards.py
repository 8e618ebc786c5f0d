"""Splitting a batch, and joining its shares."""

import itertools
import json

import pytest
from events import column, finish
from harness import parse
from operations.support import (
    CRITICAL,
    answers,
    counted,
    held,
    manifest,
    pid_of,
    refusal,
    release,
    runs,
)


def split(dispatcher, count, names="abcdef", *flags):
    """Each share's lines."""
    words = ["batch", manifest(dispatcher, *map(answers, names)), *flags]
    done = [dispatcher.call(*words, f"--shard={n + 1}/{count}") for n in range(count)]
    assert {(each.returncode, each.stderr) for each in done} == {(0, "")}
    return [each.stdout.splitlines(keepends=True) for each in done]


def report(dispatcher, *shares):
    """The exit code, and the errors by id."""
    files = [dispatcher.write(f"share-{n}", "".join(lines)) for n, lines in enumerate(shares)]
    done = dispatcher.call("report", *files)
    return done.returncode, {o["id"]: o["error"] for o in parse(done.stdout) if "error" in o}


@pytest.mark.parametrize("count", [1, 2, 3, 7, 9])
def test_each_task_is_in_exactly_one_share(dispatcher, count):
    shares = split(dispatcher, count, "abcdefg")
    for index, lines in enumerate(shares):
        heading, *outcomes = parse("".join(lines))
        assert heading.pop("batch") > 0
        assert heading == {"shard": f"{index + 1}/{count}", "tasks": len(outcomes), "total": 7}
        assert column(outcomes, "id") == list("abcdefg"[index::count])
        assert all(outcome["shard"] == heading["shard"] for outcome in outcomes)
    assert report(dispatcher, *shares) == (0, {})


@pytest.mark.parametrize("shard", ["0/4", "5/4", "1/0", "1", "/4", "a/b", "-1/4", "1/1000001"])
def test_a_bad_share_is_refused(dispatcher, shard):
    tasks = manifest(dispatcher, answers("a"))
    assert "from 1 to N" in refusal(dispatcher.call("batch", tasks, f"--shard={shard}"))


def test_a_batch_without_tasks_is_still_an_error(dispatcher):
    assert "no tasks" in refusal(dispatcher.call("batch", "-", "--shard=1/2"))


@pytest.mark.parametrize("form", ["table", "nagios"])
def test_an_empty_share_says_so(dispatcher, form):
    [_, lines] = split(dispatcher, 2, "a", f"--format={form}")
    assert "".join(lines).strip().endswith("0 tasks")


def test_stdin_is_split_with_its_bad_lines(dispatcher):
    stdin = f"{json.dumps(answers('a'))}\n\nbroken\n{json.dumps(answers('b'))}\n"
    first, second = (dispatcher.batch("-", f"--shard={n}/2", stdin=stdin) for n in [1, 2])
    assert column(first[1:], "id") == ["a", "b"]
    assert (second[0]["total"], column(second[1:], "status")) == (3, ["not_started"])


def test_each_and_only_apply_before_the_split(dispatcher):
    dispatcher.write("lines", "x\ny\nz\n")
    shares = split(dispatcher, 2, "ab", "--each=lines", "--only=b*")
    ids = [column(parse("".join(lines[1:])), "id") for lines in shares]
    assert ids == [["b:x", "b:z"], ["b:y"]]


def test_ids_do_not_depend_on_the_share(dispatcher):
    tasks = [{"language": "sh", "code": "echo {}"}] * 2
    assert dispatcher.batch("--shard=2/2", tasks=tasks)[1]["id"] == "code-2"


def test_a_dry_run_shows_the_share(dispatcher):
    planned = dispatcher.batch("--shard=2/2", "--dry-run", tasks=map(answers, "abcd"))
    assert column(planned, "id") == ["b", "d"]


def test_shares_resume_side_by_side(dispatcher):
    words = [manifest(dispatcher, held("a"), counted("b")), "--resume=r"]
    process = dispatcher.start("batch", *words, "--shard=1/2")
    pid_of(dispatcher, "a")
    dispatcher.batch(*words, "--shard=2/2")
    release(dispatcher)
    finish(process)
    shares = [dispatcher.call("batch", *words, f"--shard={n}/2").stdout for n in [1, 2]]
    assert column(dispatcher.lines("report", stdin="".join(shares)), "resumed") == [True, True]
    assert runs(dispatcher) == ["a", "b"]


def test_resume_follows_a_task_into_another_share(dispatcher):
    tasks = manifest(dispatcher, held("lost"), counted("done"))
    dispatcher.batch(tasks, "--resume=r", "--shard=2/2")
    process = dispatcher.start("batch", tasks, "--resume=r", "--shard=1/2")
    pid_of(dispatcher, "lost")
    process.kill()
    process.wait()
    release(dispatcher)
    manifest(dispatcher, counted("new"), held("lost"), counted("done"))
    first, second = (dispatcher.batch(tasks, "--resume=r", f"--shard={n}/2")[1:] for n in [1, 2])
    assert column(first + second, "status") == ["ok", "ok", "unknown"]
    assert runs(dispatcher) == ["done", "lost", "new"]


def test_a_report_has_outcomes_only_and_can_be_read_again(dispatcher):
    joined = dispatcher.call("report", stdin="".join(itertools.chain(*split(dispatcher, 2)))).stdout
    assert column(parse(joined), "id") == list("acebdf")
    assert "shard" not in joined
    assert report(dispatcher, joined) == (0, {})


def test_a_missing_share_is_unknown(dispatcher):
    first, _, third = split(dispatcher, 3)
    assert report(dispatcher, first, third) == (3, {"shard 2/3": "this share is missing"})


def test_an_empty_share_must_come_back_too(dispatcher):
    full, empty = split(dispatcher, 2, "a")
    assert report(dispatcher, full) == (3, {"shard 2/2": "this share is missing"})
    assert report(dispatcher, empty) == (3, {"shard 1/2": "this share is missing"})


def test_a_share_cut_anywhere_is_unknown(dispatcher):
    first, second = split(dispatcher, 2)
    expected = {"shard 1/2": "this share has 2 of its 3 outcomes"}
    assert report(dispatcher, first[:-1], second) == (3, expected)
    for damaged in [[], first[:1], first[1:], "".join(first)[:-5]]:
        status, errors = report(dispatcher, damaged, second)
        assert status == 3 and "shard 1/2" in errors


def test_a_share_that_is_killed_has_said_what_it_owes(dispatcher):
    process = dispatcher.start("batch", manifest(dispatcher, held("a")), "--shard=1/1")
    pid_of(dispatcher, "a")
    process.kill()
    expected = {"shard 1/1": "this share has 0 of its 1 outcomes"}
    assert report(dispatcher, process.stdout.read()) == (3, expected)


def test_a_repeated_share_fills_no_gap(dispatcher):
    first, second = split(dispatcher, 2)
    assert list(report(dispatcher, first, first)[1]) == ["shard 2/2"]
    assert list(report(dispatcher, first[:-1], first[:-1], second)[1]) == ["shard 1/2"]
    assert report(dispatcher, first[:-1], first, second) == (0, {})


def test_tasks_with_one_id_are_refused(dispatcher):
    stdin = f"{json.dumps(answers('twin'))}\n" * 2
    assert "twin" in refusal(dispatcher.call("batch", "-", "--shard=1/2", stdin=stdin))


def test_a_share_from_another_batch_fills_no_gap(dispatcher):
    whole, [other, _] = split(dispatcher, 2), split(dispatcher, 2, "uvwxyz")
    assert report(dispatcher, *whole, other)[0] == 3


def test_shares_may_be_interleaved(dispatcher):
    lines = list(itertools.chain(*zip(*split(dispatcher, 3))))
    assert report(dispatcher, lines) == report(dispatcher, reversed(lines)) == (0, {})
    assert list(report(dispatcher, lines[:-1])[1]) == ["shard 3/3"]


@pytest.mark.parametrize(("count", "names"), [(3, "abcdef"), (2, "abcde"), (2, "bacdef")])
def test_shares_of_different_batches_do_not_add_up(dispatcher, count, names):
    first, other = split(dispatcher, 2)[0], split(dispatcher, count, names)[1]
    expected = {"shards": "the shares are of different batches"}
    assert report(dispatcher, first, other) == (3, expected)


def test_many_missing_shares_are_counted(dispatcher):
    share = dispatcher.call("batch", manifest(dispatcher, answers("a")), "--shard=1/1000000")
    status, errors = report(dispatcher, share.stdout)
    assert (status, len(errors)) == (3, 101) and errors["shards"].startswith("999899 more")


def test_a_problem_outranks_a_missing_share(dispatcher):
    share = dispatcher.call("batch", manifest(dispatcher, answers("a", CRITICAL)), "--shard=1/2")
    assert share.returncode == report(dispatcher, share.stdout)[0] == 2


def test_the_json_format_joins(dispatcher):
    shares = split(dispatcher, 3, "ab", "--format=json")
    assert [json.loads("".join(lines))[0]["tasks"] for lines in shares] == [1, 1, 0]
    assert report(dispatcher, *shares) == (0, {})
    assert list(report(dispatcher, *shares[1:])[1]) == ["shard 1/3"]


@pytest.mark.parametrize("form", ["jsonl", "json"])
def test_output_files_join(dispatcher, form):
    tasks = manifest(dispatcher, answers("a"))
    for n in [1, 2]:
        dispatcher.call("batch", tasks, f"--shard={n}/2", "--format=tap", f"--output={form}={n}")
    assert column(dispatcher.lines("report", 1, 2), "id") == ["a"]
    done = dispatcher.call("report", 1, "--only-problems", "--output=junit=all.xml")
    assert (done.returncode, column(parse(done.stdout), "id")) == (3, ["shard 2/2"])
    assert "this share is missing" in (dispatcher.cwd / "all.xml").read_text()


@pytest.mark.parametrize("flag", ["--only-problems", "--background"])
def test_options_that_would_hide_outcomes_are_refused(dispatcher, flag):
    tasks = manifest(dispatcher, answers("a"))
    assert flag in refusal(dispatcher.call("batch", tasks, "--shard=1/1", flag))
