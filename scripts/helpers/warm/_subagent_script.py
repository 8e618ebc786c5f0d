"""Runs a script as Python does: with no frame above it, and with the same ending."""

import _io
import os
import sys

import _subagent_process as process

globals()["__builtins__"] = dict(vars(sys.modules["builtins"]))  # A script may patch the real ones.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_FILE_INPUT = 257
_OBJECT, _TEXT = process.ctypes.py_object, process.ctypes.c_char_p
_POINTER, _INT = process.ctypes.c_void_p, process.ctypes.c_int
_fopen = process.function("fopen", _POINTER, _TEXT, _TEXT)
_run_text = process.function("PyRun_StringFlags", _OBJECT, _TEXT, _INT, _OBJECT, _OBJECT, _POINTER)
_run_file = process.function(
    "PyRun_FileExFlags", _OBJECT, _POINTER, _TEXT, _INT, _OBJECT, _OBJECT, _INT, _POINTER
)
loaders = sys.modules["_frozen_importlib_external"]


class Ended(BaseException):
    """Its context is what the script raised, if anything."""


class Script(_io._IOBase):
    """Delegate to it from a generator, and close that: the script runs, and `Ended` is raised.

    A generator closes its delegate while its own frame is off the stack. A file's `close`, which
    is written in C, calls `flush`, marks the file closed, and chains the two steps' exceptions.
    """

    def __init__(self, run: "Callable[[], object]") -> None:
        vars(self)["flush"] = run

    def __next__(self) -> "Any":
        return None

    def __setattr__(self, closed: str, value: object) -> None:
        vars(self).clear()
        vars(self)[closed] = value
        if closed == "__IOBase_closed":
            raise Ended


def as_main(words: list[bytes], cwd: bytes) -> Script:
    """The script that the command line `words` would run."""
    names = vars(sys.modules["__main__"])
    if words[1] == b"-c":
        return Script(process.partial(_run_text, words[2], _FILE_INPUT, names, names, None))
    path = words[1] if words[1].startswith(b"/") else cwd + b"/" + words[1]
    file = _fopen(path, b"rbe")
    if not file:
        raise OSError("cannot open the script")
    name = os.fsdecode(path)
    names.update(__file__=name, __cached__=None)
    names["__loader__"] = loaders.SourceFileLoader("__main__", name)
    return Script(process.partial(_run_file, file, path, _FILE_INPUT, names, names, 1, None))


def conclude(error: "BaseException | None") -> "Any":
    """Does what Python does when a script has ended, and returns the argument for `exit`."""
    names = vars(sys.modules.get("__main__", Ended))
    is_file = "__cached__" in names
    for stream in ("stderr", "stdout") if is_file else ():
        try:
            getattr(sys, stream).flush()
        except BaseException:
            pass
    if isinstance(error, SystemExit):
        return error.code
    if error is not None:
        last = sys.last_type, sys.last_value, sys.last_traceback = _explode(error)
        if sys.version_info >= (3, 12):
            sys.last_exc = error
        try:
            sys.excepthook(*last)
        except SystemExit as exit:
            return exit.code
        except BaseException as second:
            print("Error in sys.excepthook:", file=sys.stderr)
            second.__traceback__ = second.__traceback__.tb_next  # type: ignore[union-attr]
            sys.__excepthook__(*_explode(second))
            print("\nOriginal exception was:", file=sys.stderr)
            sys.__excepthook__(*last)
    for name in ("__file__", "__cached__") if is_file else ():
        vars(sys.modules["__main__"]).pop(name, None)
    return KeyboardInterrupt if type(error) is KeyboardInterrupt else int(error is not None)


def _explode(error: BaseException) -> "tuple[Any, BaseException, Any]":
    return type(error), error, error.__traceback__
