"""No task finds anything of an earlier one."""

import os
from pathlib import Path

from .support import result

RANDOM = """
import json, os, random, secrets, ssl, tempfile, uuid
values = [random.random(), secrets.token_hex(), ssl.RAND_bytes(16).hex(), str(uuid.uuid4())]
print(json.dumps([*values, tempfile.mktemp()]))
random.seed(0)
"""


def test_each_task_has_its_own_random_numbers(slot):
    started = slot()
    runs = [result(started.warm(RANDOM)) for _ in range(4)]
    assert [len(set(values)) for values in zip(*runs)] == [4] * 5


def test_what_a_task_changes_ends_with_it(slot, mode):
    code = """
        import builtins, decimal, json, logging, os, resource, signal, sys
        print(json.dumps(repr([
            hasattr(json, "mark"), hasattr(builtins, "mark"), "mark" in sys.modules, sys.path,
            os.environ.get("MARK"), os.getcwd(), os.umask(0o777), os.nice(0), logging.root.handlers,
            decimal.getcontext().prec, signal.signal(signal.SIGTERM, signal.SIG_IGN),
            resource.getrlimit(resource.RLIMIT_NOFILE), os.listdir("/proc/self/fd"),
            os.listdir(os.environ["TMPDIR"]), "left" in globals(),
        ])))
        json.mark = builtins.mark = sys.modules["mark"] = os.environ["MARK"] = left = "mark"
        sys.path.append("mark")
        os.chdir(os.environ["TMPDIR"])
        os.open("litter", os.O_CREAT)
        os.nice(1)
        logging.basicConfig()
        decimal.getcontext().prec = 3
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    """
    started = slot(*mode)
    fresh = result(started.cold(code, cold=True))
    assert [result(started.warm(code)) for _ in range(3)] == [fresh] * 3


def test_each_task_has_its_own_secret_and_key(slot):
    code = """
        import json, os, subprocess
        seen = [os.environ.get("TOKEN", ""), subprocess.getoutput("echo $TOKEN")]
        shown = open("/proc/self/environ").read().count("TOKEN=")
        print(json.dumps([[text[::-1] for text in seen], shown, os.environ["SUBAGENT_RPC"][::-1]]))
    """
    started, keys = slot(), set()
    for token in ["first-decoy", "second-decoy", ""]:
        seen, shown, key = result(started.warm(code, secret=[f"TOKEN={token}"] if token else []))
        assert (seen, shown) == ([token[::-1]] * 2, bool(token))
        keys.add(key)
    assert len(keys) == 3


def test_a_secret_is_masked(slot):
    code = "import json, os; print(json.dumps(os.environ['TOKEN']))"
    assert result(slot().warm(code, secret=["TOKEN=decoy-token"])) == "***"


def test_tools_end_with_their_task(slot):
    started, code = slot(), "import subagent; print(len(subagent.tools()))"
    assert result(started.warm(code, allow_tool=["read_file"])) == 1
    assert result(started.warm(code)) == 0


def writable_memory(pid):
    with open(f"/proc/{pid}/mem", "rb") as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            span, rights = line.split()[:2]
            if rights.startswith("rw"):
                start, end = (int(address, 16) for address in span.split("-"))
                yield os.pread(memory.fileno(), end - start, start)


def test_nothing_of_a_task_is_in_the_memory_that_the_next_inherits(slot, dispatcher):
    dispatcher.write("decoy-script.py", "import json; print(json.dumps([input(), 'decoy-source']))")
    started = slot()
    task = {"args": ["decoy-argument"], "input": "decoy-input", "secret": ["TOKEN=decoy-secret"]}
    # The first of these starts the server.
    for _ in range(2):
        result(started.warm(script="decoy-script.py", **task))
    for pid in started.family()[1:]:
        memory = b"".join(writable_memory(pid))
        assert b"_subagent_server" in memory
        assert memory.count(b"decoy-") == 0


def test_each_task_has_its_own_directory_and_siblings(slot, dispatcher):
    started = slot("--no-sandbox")
    for name in ["a", "b"]:
        dispatcher.write(f"{name}/sibling.py", f"name = {name!r}")
        dispatcher.write(f"{name}/data", name)
        main = "import json, sibling; print(json.dumps([sibling.name, open('data').read()]))"
        dispatcher.write(f"{name}/main.py", main)
        assert result(started.warm(script="main.py", cwd=name)) == [name, name]
