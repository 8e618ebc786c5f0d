"""What a task can do to other tasks, its runner and its dispatcher."""

import json

import pytest
from harness import PATIENCE, parse, wait_for

from .box import ATTEMPT, REFUSED, partial, result

NEIGHBOUR = """
    echo decoy >$TMPDIR/private
    echo $$ $TMPDIR >starting; mv starting started
    until [ -e finish ]; do sleep 0.01; done
    echo {}
"""
ACTS = {
    "read": "open(tmpdir + '/private')",
    "write": "open(tmpdir + '/new', 'w')",
    "chmod": "os.chmod(tmpdir + '/private', 0o666)",
    "signal": "os.kill(pid, signal.SIGWINCH)",
    "limit": "resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0))",
    "environment": "open(f'/proc/{pid}/environ').read()",
    "stdout": "open(f'/proc/{pid}/fd/1', 'w')",
}


def endings(box, batch, acts, prelude):
    """How each act ends in the sandbox, and how without it, as tasks of a running batch."""
    for sandbox in [True, False]:
        for act in acts:
            code = ATTEMPT.format(f"    import resource, signal; {prelude}; {ACTS[act]}")
            print(json.dumps({"code": code, "sandbox": sandbox}), file=batch.stdin, flush=True)
            outcome = json.loads(batch.stdout.readline())
            ending = (outcome.get("result") or outcome["partial"])["ending"]
            yield act, sandbox, "refused" if ending in REFUSED else ending


def expected(acts):
    return [(act, True, "refused") for act in acts] + [(act, False, "done") for act in acts]


@pytest.mark.parametrize("dispatchers", [1, 2])
@pytest.mark.every_abi
def test_a_running_task_is_out_of_reach(box, dispatchers):
    batches = [box.start("batch", "--unordered", "-") for _ in range(dispatchers)]
    neighbour = {"script": str(box.write("neighbour.sh", NEIGHBOUR)), "allow_write": ["."]}
    print(json.dumps(neighbour), file=batches[0].stdin, flush=True)
    wait_for((box.cwd / "started").exists)
    pid, tmpdir = (box.cwd / "started").read_text().split()
    prelude = f"pid, tmpdir = {pid}, {tmpdir!r}"
    assert list(endings(box, batches[-1], ACTS, prelude)) == expected(ACTS)
    (box.cwd / "finish").touch()
    outputs = [batch.communicate(timeout=PATIENCE)[0] for batch in batches]
    assert [result(outcome) for outcome in parse("".join(outputs))] == [{}]


@pytest.mark.parametrize("target", ["runner", "dispatcher"])
@pytest.mark.every_abi
def test_the_supervisors_are_out_of_reach(box, target):
    batch, acts = box.start("batch", "-"), ["signal", "limit"]
    pid = "os.getppid()" if target == "runner" else batch.pid
    assert list(endings(box, batch, acts, f"pid = {pid}")) == expected(acts)
    batch.communicate(timeout=PATIENCE)


@pytest.mark.every_abi
def test_the_dispatchers_environment_is_hidden(box):
    code = """
        runner=$PPID dispatcher=$(ps -o ppid= -p $PPID)
        cat /proc/{$runner,${dispatcher// /}}/environ 2>/dev/null | echo [$(grep -ac decoy-token)]
    """
    env = {"API_TOKEN": "decoy-token"}
    assert partial(box.run("--sh", code, env=env)) == [0]
    assert result(box.run("--no-sandbox", "--sh", code, env=env)) == [1]


def in_one_slot(box, first, second):
    outcomes = box.batch("-j1", tasks=[{"language": "sh", "code": c} for c in [first, second]])
    return [result(outcome) for outcome in outcomes]


LITTER = {
    "files": "mkdir -p a/b; touch .hidden a/b/c; mkfifo fifo",
    "locked": "mkdir -p a/b; touch a/b/c; chmod 0 a/b a .",
    "link": "ln -s $OLDPWD/../outside link",
    "mode": "chmod 1777 .",
    "longer_than_path_max": "mkdir -p $(printf '%0200d/' {1..25})",
}


@pytest.mark.parametrize("litter", LITTER.values(), ids=LITTER)
def test_the_next_task_finds_a_clean_tmpdir(box, litter):
    look = 'echo "[$(stat -c %a $TMPDIR), $(ls -A $TMPDIR | wc -l)]"'
    assert in_one_slot(box, f"set -e; {look}; cd $TMPDIR; {litter}", look) == [[700, 0]] * 2
    assert (box.outside / "file").exists()


def test_the_next_task_inherits_no_process_or_setting(box):
    look = 'echo "[$(ulimit -n), $(nice), \\"$(umask)\\", $(pgrep -c -P $PPID)]"'
    change = "ulimit -n 64; renice -n 19 $$ >&2; umask 777; (setsid sleep 60 &>/dev/null &)"
    first, second = in_one_slot(box, f"{look}; {change}", look)
    assert first == second


@pytest.mark.parametrize("field", ["allow_read", "allow_write", "allow_net", "sandbox"])
@pytest.mark.every_abi
def test_the_next_task_inherits_no_grant(box, field):
    port = box.listen(("127.0.0.1", 0)).getsockname()[1]
    value, code = {
        "allow_read": (["~"], "cat ~/secret >&2"),
        "allow_write": (["."], "chmod 755 ."),
        "allow_net": (["127.0.0.1"], f": </dev/tcp/127.0.0.1/{port}"),
        "sandbox": (False, ": >new"),
    }[field]
    task = {"language": "sh", "code": f"{code} && echo {{}}"}
    outcomes = box.batch("-j1", tasks=[task, {**task, field: value}, task])
    assert [outcome["status"] for outcome in outcomes] == ["denied", "ok", "denied"]


def test_a_task_cannot_change_the_helpers_that_others_import(box):
    box.refuses("os.mkdir(os.environ['PYTHONPATH'].split(':')[0] + '/planted')")
