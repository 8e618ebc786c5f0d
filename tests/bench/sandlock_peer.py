"""A peer: the scripts in LIST under sandlock. Usage: sandlock_peer.py MODE LIST INTERPRETER ...

pool ... JOBS       a sandbox for each script, JOBS at a time
fork ... MODULE...  one sandbox, which imports the modules and forks for all scripts at once. That
                    is its fastest way, but a script has no time limit or exit code of its own
once                the first script
call                the same, timing only the second of two calls
"""

import os
import sys
import time
from typing import Any

from sandlock import Sandbox  # type: ignore[import-not-found]

# Start-up is timed, so each mode imports the rest of what it needs.

SYSTEM = ["/usr", "/lib", "/lib64", "/bin", "/etc", "/proc", "/dev", sys.base_prefix]
READABLE = [*filter(os.path.exists, SYSTEM), os.getcwd()]


def stdout_of(result: Any) -> str:
    if not result.success:
        sys.exit(f"exit {result.exit_code}: {result.error or result.stderr}")
    return str(result.stdout.decode())


def last_line(interpreter: str, script: str) -> str:
    result = Sandbox(fs_readable=READABLE).run([interpreter, script], timeout=30)
    return stdout_of(result).splitlines()[-1]


def pool(scripts: list[str], interpreter: str, jobs: str) -> None:
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(int(jobs)) as threads:
        for line in threads.map(lambda script: last_line(interpreter, script), scripts):
            print(line)


def fork(scripts: list[str], interpreter: str, *modules: str) -> None:
    import resource

    def prepare() -> None:
        for module in modules:
            __import__(module)

    def work(number: int) -> None:
        script = scripts[number]
        if interpreter != "python3":
            os.execvp(interpreter, [interpreter, script])
        with open(script) as source:
            exec(compile(source.read(), script, "exec"), {"__name__": "__main__"})  # noqa: S102

    # Each clone has a pipe.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    clones = Sandbox(fs_readable=READABLE, init_fn=prepare, work_fn=work).fork(len(scripts))
    print(stdout_of(Sandbox(fs_readable=READABLE).reduce(["cat"], clones)), end="")


def once(scripts: list[str], interpreter: str) -> None:
    print(last_line(interpreter, scripts[0]))


def call(scripts: list[str], interpreter: str) -> None:
    import json

    last_line(interpreter, scripts[0])
    started = time.perf_counter()
    line = last_line(interpreter, scripts[0])
    seconds = time.perf_counter() - started
    print(json.dumps({**json.loads(line), "seconds": seconds}))


if __name__ == "__main__":
    modes: dict[str, Any] = {"pool": pool, "fork": fork, "once": once, "call": call}
    with open(sys.argv[2]) as names:
        listed = names.read().splitlines()
    modes[sys.argv[1]](listed, *sys.argv[3:])
