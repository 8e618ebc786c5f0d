"""Makes a fork of the server look, from inside and out, like a process that was just executed."""

import os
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
