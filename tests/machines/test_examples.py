"""The files in docs/examples/shards. tests/peers/slurm runs the one for Slurm."""

import json
import os
import re

import pytest
from events import column
from harness import REPOSITORY, parse
from operations.readers import program
from operations.support import CRITICAL, HEALTHY, answers, manifest

EXAMPLES = REPOSITORY / "docs/examples/shards"


@pytest.fixture
def env(dispatcher, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    (home / "dispatcher").symlink_to(dispatcher.binary)
    return {"HOME": str(home), "PATH": f"{home}:{os.defpath}"}


@pytest.mark.parametrize(("result", "status"), [(HEALTHY, 0), (CRITICAL, 2)])
def test_gnu_parallel(dispatcher, env, result, status):
    tasks = manifest(dispatcher, answers("a", result), answers("b"), name="it's $mine.json")
    done = program(EXAMPLES / "parallel.sh", tasks, "3", "--format=json", env=env)
    assert (done.returncode, done.stderr) == (status, "")
    assert column(json.loads(done.stdout), "result") == [result, HEALTHY]


def test_gnu_parallel_with_a_bad_manifest(dispatcher, env):
    done = program(EXAMPLES / "parallel.sh", dispatcher.write("bad.toml", "["), "2", env=env)
    assert done.returncode == 3 and "bad.toml" in done.stderr


def test_the_command_of_the_kubernetes_job(dispatcher, env):
    tasks = manifest(dispatcher, *map(answers, "abcdef"))
    job = (EXAMPLES / "kubernetes.yaml").read_text().replace("/checks/checks.toml", str(tasks))
    command = json.loads(re.search(r"command: (.*)", job)[1])
    indices = range(int(re.search(r"completions: (\d+)", job)[1]))
    logs = [program(*command, env={**env, "JOB_COMPLETION_INDEX": str(n)}).stdout for n in indices]
    done = dispatcher.call("report", stdin="".join(logs))
    assert (done.returncode, sorted(column(parse(done.stdout), "id"))) == (0, list("abcdef"))
