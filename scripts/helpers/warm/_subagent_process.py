"""Forks the server for each task, and makes the fork look like a process that was just executed."""

import os
import site
import sys

import _subagent_preload as preload

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

ctypes, _functools = preload.load(["ctypes", "_functools"])
partial = _functools.partial
_PR_SET_PDEATHSIG = 1
_PR_SET_MM = 35
_PR_SET_MM_MAP = 14
_LANDLOCK_RESTRICT_SELF = 446
_WORD = ctypes.c_long
_server = os.getpid()

TITLE = b"subagent-warm\0"  # A check that runs `pgrep -f server.py` must not find this file.
READY, RUNNING, EXITED = 1, 2, 3

gc, atexit, mmap, resource, socket, struct = preload.load(
    ["gc", "atexit", "mmap", "resource", "_socket", "_struct"]
)
RECORD = struct.Struct("4q")
HEADER = struct.Struct("4I")


def function(name: str, result: "Any", *parameters: "Any") -> "Any":
    """A function of libc or of Python. It holds the GIL, and raises what Python has set."""
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


_prctl = function("prctl", ctypes.c_int, *[_WORD] * 5)
_syscall = function("syscall", *[_WORD] * 4)
_sbrk = function("sbrk", _WORD, _WORD)
_keep = function("Py_IncRef", None, ctypes.py_object)
_address_of = function("PyBytes_AsString", _WORD, ctypes.py_object)

with open("/proc/self/stat", "rb") as _stat:
    _fields = [b"", b"", b"", *_stat.read().rpartition(b")")[2].split()]
# A struct prctl_mm_map: code, data, heap, stack, arguments, environment, no auxv and no new exe.
_layout = (_WORD * 13)(*[int(_fields[number]) for number in (26, 27, 45, 46, 47, 47, 28)])
_layout[12] = -1 << 32
_layout_address = ctypes.addressof(_layout)


def die_with_server() -> None:
    _prctl(_PR_SET_PDEATHSIG, 9, 0, 0, 0)
    if os.getppid() != _server:
        raise OSError("the server died before the signal was asked for")


def enter_domain(ruleset: int) -> None:
    """A Landlock domain of its own keeps the task from tracing or signalling the server."""
    if _syscall(_LANDLOCK_RESTRICT_SELF, ruleset, 0) != 0:
        raise OSError("cannot enter the Landlock domain")


def show_in_proc(strings: bytes, argument_bytes: int) -> None:
    """Points /proc/PID/cmdline and environ at `strings`, where the kernel can."""
    _keep(strings)
    start = _address_of(strings)
    middle = start + argument_bytes
    _layout[5] = _sbrk(0)
    _layout[7:11] = (start, middle, middle, start + len(strings))
    _prctl(_PR_SET_MM, _PR_SET_MM_MAP, _layout_address, 13 * 8, 0)


def set_environment(entries: list[bytes]) -> None:
    """Adds the variables that the server was not given, each in its place."""
    known: dict[bytes, bytes] = os.environ._data  # type: ignore[attr-defined]
    before = known.copy()
    known.clear()
    for entry in entries:
        name, _, known[name] = entry.partition(b"=")
        if name not in before:
            os.putenv(name, known[name])
    known.update(before)


def set_arguments(words: list[bytes]) -> None:
    arguments = list(map(os.fsdecode, words))
    if hasattr(sys, "orig_argv"):
        sys.orig_argv = arguments
    sys.argv = ["-c", *arguments[3:]] if arguments[1] == "-c" else arguments[1:]


def start_up_files(library: str) -> list[bytes]:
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


def has_state_of_its_own() -> bool:
    """Whether start-up code has left anything that forks could not each have to themselves."""
    finalisers = [getattr(kind, "__del__", None) for kind in set(map(type, gc.get_objects()))]
    return bool(
        len(os.listdir("/proc/self/task")) > 1
        or len(os.listdir("/proc/self/fd")) > 4
        or os.listdir(os.environ["TMPDIR"])
        or sys.gettrace()
        or sys.getprofile()
        or type(stamp) in map(type, finalisers)
    )


class Server:
    """The connection to the runner, whose `warm` module defines the messages."""

    def __init__(self, own_session: bool, library: str) -> None:
        self.own_session = own_session
        self.control = socket.socket(fileno=os.dup(0))
        self.watched = start_up_files(library)
        self.stamps = list(map(stamp, self.watched))

    def tell(self, kind: int, first: int = 0, second: int = 0, third: int = 0) -> None:
        os.write(self.control.fileno(), RECORD.pack(kind, first, second, third))

    def fork_for_each_task(self) -> None:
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
            microseconds = round((usage.ru_utime + usage.ru_stime) * 1e6)
            self.tell(EXITED, status, microseconds, usage.ru_maxrss)
            if wanted.find(b"\1") >= 0:
                preload.load([name for name, byte in zip(preload.PRELOADABLE, wanted[:]) if byte])

    def become_task(self) -> "tuple[list[bytes], bytes]":
        """Waits for a task and sets this process up for it. Returns its arguments and directory."""
        die_with_server()
        if self.own_session:
            os.setsid()
        else:
            os.setpgid(0, 0)
        self.tell(READY, os.getpid())
        header, [(_, _, rights)], _, _ = self.control.recvmsg(HEADER.size, 64)
        place_bytes, argument_bytes, variable_bytes, replies_fd = HEADER.unpack(header)
        cwd, first_path, _ = self.control.recv(place_bytes, socket.MSG_WAITALL).split(b"\0")
        strings = self.control.recv(argument_bytes + variable_bytes, socket.MSG_WAITALL)
        if list(map(stamp, self.watched)) != self.stamps:
            raise OSError("the installation has changed")

        descriptors = memoryview(rights).cast("i").tolist()
        os.chdir(cwd)
        numbers = [0, 1, 2, replies_fd] if replies_fd else [0, 1, 2]
        for ruleset in descriptors[len(numbers) :]:
            enter_domain(ruleset)
            os.close(ruleset)
        words = strings[: argument_bytes - 1].split(b"\0")
        show_in_proc(strings, argument_bytes)
        set_arguments(words)
        set_environment(strings[argument_bytes:-1].split(b"\0"))
        sys.path.insert(0, os.fsdecode(first_path))
        for number, descriptor in zip(numbers, descriptors):
            os.dup2(descriptor, number)
            os.close(descriptor)
        return words, cwd

    def report_running(self) -> None:
        """After this, the runner no longer falls back to a cold start."""
        self.tell(RUNNING)
        self.control.close()
