"""A warm Python: it forks once for each task, and never reads a task's data itself.

Its three standard streams are one socket to the runner, whose `warm` module defines the messages.
Anything unexpected here, even a word printed at start-up, makes the runner start tasks cold.
"""

import os
import site
import sys

import _subagent_preload as preload
import _subagent_exit as ending
import _subagent_process as process
import _subagent_script as script

globals()["__builtins__"] = dict(vars(sys.modules["builtins"]))  # A script may patch the real ones.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

TITLE = b"subagent-warm\0"  # A check that runs `pgrep -f server.py` must not find this file.
READY, RUNNING, EXITED = 1, 2, 3

gc, atexit, mmap, resource, socket, struct = preload.load(
    ["gc", "atexit", "mmap", "resource", "_socket", "_struct"]
)
RECORD = struct.Struct("4q")
HEADER = struct.Struct("3I")
loaders = script.loaders


def tell(kind: int, first: int = 0, second: int = 0, third: int = 0) -> None:
    os.write(control.fileno(), RECORD.pack(kind, first, second, third))


def start_up_files() -> list[bytes]:
    """What a cold start reads. When one of them changes, this interpreter is out of date."""
    near = os.path.dirname(sys.executable)
    files = [sys.executable, f"{near}/../pyvenv.cfg", site.USER_SITE, *sys.path]
    files += ["/etc/ld.so.cache", "/etc/localtime", "/etc/ssl/openssl.cnf"]
    for directory in filter(os.path.isdir, sys.path):
        files += [f"{directory}/{name}" for name in os.listdir(directory) if name.endswith(".pth")]
    standard = os.path.dirname(os.__file__)
    for name, module in sys.modules.items():
        file = getattr(module, "__file__", None) or standard
        if name == "sitecustomize" or "-packages/" in file or not file.startswith(standard):
            files.append(file)
    return [os.fsencode(file) for file in files if file and not file.startswith(library)]


def stamp(file: bytes) -> "tuple[int, int] | None":
    if not os.access(file, os.F_OK, effective_ids=True):
        return None
    status = os.stat(file)
    return status.st_ino, status.st_ctime_ns


def compile_helper_once() -> None:
    """`import subagent` acts on the task's streams, so only its compiling can be done ahead."""
    path = f"{library}/subagent.py"
    code = loaders.SourceFileLoader("subagent", path).get_code("subagent")

    class Loader(loaders.SourceFileLoader):  # type: ignore[misc,name-defined]
        def get_code(self, name: str) -> "Any":
            return code if self.path == path else super().get_code(name)

    sys.path_importer_cache[library] = loaders.FileFinder(library, (Loader, [".py"]))


def fork_for_each_task() -> None:
    """Returns only in a fork, which is made before its task arrives."""
    while True:
        gc.freeze()
        preload.wanted = wanted = mmap.mmap(-1, len(preload.PRELOADABLE))
        child = os.fork()
        if child == 0:
            return
        sys.modules["resource"] = resource  # `wait4` imports it.
        _, status, usage = os.wait4(child, 0)
        del sys.modules["resource"]
        tell(EXITED, status, round((usage.ru_utime + usage.ru_stime) * 1e6), usage.ru_maxrss)
        if wanted.find(b"\1") >= 0:
            preload.load([name for name, byte in zip(preload.PRELOADABLE, wanted[:]) if byte])


def become_task() -> "Callable[[], object]":
    """Waits for a task and sets this process up for it. Returns a function that runs its script."""
    process.die_with_server()
    if own_session:
        os.setsid()
    else:
        os.setpgid(0, 0)
    handler.canary = [None]
    tell(READY, os.getpid())
    header, [(_, _, rights)], _, _ = control.recvmsg(HEADER.size, 64)
    place_bytes, argument_bytes, variable_bytes = HEADER.unpack(header)
    cwd, first_path, _ = control.recv(place_bytes, socket.MSG_WAITALL).split(b"\0")
    strings = control.recv(argument_bytes + variable_bytes, socket.MSG_WAITALL)
    if list(map(stamp, watched)) != stamps:
        raise OSError("the installation has changed")

    descriptors = memoryview(rights).cast("i").tolist()
    os.chdir(cwd)
    for ruleset in descriptors[3:]:
        process.enter_domain(ruleset)
    words = strings[: argument_bytes - 1].split(b"\0")
    process.show_in_proc(strings, argument_bytes)
    process.set_arguments(words)
    process.set_environment(strings[argument_bytes:-1].split(b"\0"))
    sys.path.insert(0, os.fsdecode(first_path))
    for number, descriptor in enumerate(descriptors):
        if number < 3:
            os.dup2(descriptor, number)
        os.close(descriptor)
    task = script.as_main(words, cwd)
    preload.refresh()
    tell(RUNNING)
    control.close()
    return task


def exit_as_python_would(code: "Any") -> "NoReturn":
    """Ends the task's process. `code` comes from `script.conclude`."""
    if code is KeyboardInterrupt:
        # Python finalises and then dies of SIGINT. The script's traceback is printed already.
        sys.excepthook = lambda *_: None
        raise KeyboardInterrupt
    if code is None or (type(code) in (int, bool) and 0 <= code < 256):
        ending.LastHandler.code = code or 0
    raise SystemExit(code)


def has_state_of_its_own() -> bool:
    """Whether start-up code has left anything that forks could not each have to themselves."""
    finalisers = [getattr(kind, "__del__", None) for kind in set(map(type, gc.get_objects()))]
    return bool(
        len(os.listdir("/proc/self/task")) > 1
        or len(os.listdir("/proc/self/fd")) > 4
        or os.listdir(os.environ["TMPDIR"])
        or sys.gettrace()
        or sys.getprofile()
        or type(tell) in map(type, finalisers)
    )


if sys.implementation.name != "cpython" or not (3, 9) <= sys.version_info < (3, 15):
    sys.exit("this interpreter has not been tested warm")
if has_state_of_its_own():
    sys.exit("start-up code has left state behind")

own_session = sys.argv[1] == "session"
library = os.path.dirname(sys.path[0])
sys.path_importer_cache.pop(sys.path.pop(0))
control = socket.socket(fileno=os.dup(0))
ours = [sys.modules.pop(module.__name__) for module in (preload, ending, process, script)]
ours.append(sys.modules["__main__"])
sys.modules["__main__"] = type(sys)("__main__")
vars(sys.modules["__main__"]).update(
    __loader__=sys.__loader__,
    **{name: {} for name in ["__annotations__"] if sys.version_info < (3, 14)},
    __builtins__=sys.modules["builtins"],
)
__name__ = "_subagent_server"  # From here on, `__main__` is the task's script.
process.show_in_proc(TITLE, len(TITLE))
watched = start_up_files()
stamps = list(map(stamp, watched))
compile_helper_once()
handler = sys.modules["_weakref"].proxy(atexit.register(ending.LastHandler(gc)))

fork_for_each_task()
try:
    run_script = become_task()
except BaseException:
    os._exit(1)

# The script is run from the top level, so that it has only this one frame above it.
raised: "list[BaseException]" = []
try:
    run_script()
except BaseException as error:
    raised.append(error)
# Keep no reference to the script's globals or frames, which would delay the closing of its files.
del run_script
exit_as_python_would(script.conclude(raised.pop() if raised else None))
