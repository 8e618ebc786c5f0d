"""Runs a script as `__main__`, and handles its ending as Python does."""

import os
import sys

import _subagent_process as process

globals()["__builtins__"] = dict(vars(sys.modules["builtins"]))  # A script may patch the real ones.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from functools import partial
    from typing import Any
else:
    partial = process.partial

_FILE_INPUT = 257
_OBJECT = process.ctypes.py_object
_TEXT = process.ctypes.c_char_p
_POINTER = process.ctypes.c_void_p
_INT = process.ctypes.c_int
_fopen = process.function("fopen", _POINTER, _TEXT, _TEXT)
_run_text = process.function("PyRun_StringFlags", _OBJECT, _TEXT, _INT, _OBJECT, _OBJECT, _POINTER)
_run_file = process.function(
    "PyRun_FileExFlags", _OBJECT, _POINTER, _TEXT, _INT, _OBJECT, _OBJECT, _INT, _POINTER
)
loaders = sys.modules["_frozen_importlib_external"]


def as_main(words: list[bytes], cwd: bytes) -> "Callable[[], object]":
    """Returns a function that runs the script which the command line `words` names.

    It uses the C functions that Python itself uses, so the source is decoded in the same way.
    """
    names = vars(sys.modules["__main__"])
    if words[1] == b"-c":
        return partial(_run_text, words[2], _FILE_INPUT, names, names, None)
    path = words[1] if words[1].startswith(b"/") else cwd + b"/" + words[1]
    file = _fopen(path, b"rbe")
    if not file:
        raise OSError("cannot open the script")
    name = os.fsdecode(path)
    names.update(__file__=name, __cached__=None)
    names["__loader__"] = loaders.SourceFileLoader("__main__", name)
    return partial(_run_file, file, path, _FILE_INPUT, names, names, 1, None)


def conclude(error: "BaseException | None") -> "Any":
    """Does what Python does when a script has ended, and returns the argument for `exit`."""
    names = getattr(sys.modules.get("__main__"), "__dict__", {})
    is_file = "__cached__" in names
    for stream in ("stderr", "stdout") if is_file else ():
        try:
            getattr(sys, stream).flush()
        except BaseException:
            pass
    if isinstance(error, SystemExit):
        return error.code
    if error is not None:
        _start_at_callee(error)
        last = sys.last_type, sys.last_value, sys.last_traceback = _exc_info(error)
        if sys.version_info >= (3, 12):
            sys.last_exc = error
        try:
            sys.excepthook(*last)
        except SystemExit as exit:
            return exit.code
        except BaseException as second:
            print("Error in sys.excepthook:", file=sys.stderr)
            _start_at_callee(second)
            sys.__excepthook__(*_exc_info(second))
            print("\nOriginal exception was:", file=sys.stderr)
            sys.__excepthook__(*last)
    for name in ("__file__", "__cached__") if is_file else ():
        vars(sys.modules["__main__"]).pop(name, None)
    return KeyboardInterrupt if type(error) is KeyboardInterrupt else int(error is not None)


def _start_at_callee(error: BaseException) -> None:
    """Makes a traceback start in the script's code, and not at the line that caught the error."""
    if error.__traceback__:
        error.__traceback__ = error.__traceback__.tb_next


def _exc_info(error: BaseException) -> "tuple[Any, BaseException, Any]":
    return type(error), error, error.__traceback__
