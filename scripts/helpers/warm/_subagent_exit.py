"""The end of a warm task.

Python's finalisation frees every object, which takes longer than all the rest of a short task. It
is skipped only when none of the task's objects has anything left to do. The server's own objects
are frozen, so the collector lists just the task's.
"""

import _io
import _thread
import _weakref
import os
import sys

import _subagent_preload as preload

globals()["__builtins__"] = dict(vars(sys.modules["builtins"]))  # A script may patch the real ones.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

_FILES = (_io.FileIO, _io.BufferedReader, _io.BufferedWriter, _io.BufferedRandom, _io.TextIOWrapper)
_GENERATOR = type(_ for _ in ())
# The weak reference callbacks of these modules only tidy the modules' own tables.
_BOOKKEEPERS = ("_frozen_importlib", "importlib._bootstrap", "_weakrefset", "logging")


class LastHandler:
    """An exit handler. Python drops its handlers once all have run, which is when this one acts."""

    code: "int | None" = None  # Set when the script has ended with a plain exit code.

    def __init__(self, gc: "Any") -> None:
        self.gc = gc
        self.canary = [None]
        self.has_run = False

    def __call__(self) -> None:
        self.has_run = True

    def __del__(self) -> None:
        if self.has_run and LastHandler.code is not None and self.has_nothing_left():
            os._exit(LastHandler.code)
        self.gc.unfreeze()
        preload.release()

    def has_nothing_left(self) -> bool:
        if _thread._count() or preload.has_foreign_native_code():
            return False
        try:
            objects = [one for one in self.gc.get_objects() if one is not self]
            # If the canary is not listed, the script has called `gc.freeze` and hidden its objects.
            if id(self.canary) not in map(id, objects) or _has_unfinished(objects):
                return False
            for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
                stream.flush()  # type: ignore[union-attr]
        except Exception:  # Python has its own way with a stream that cannot be flushed.
            return False
        return True


def _has_unfinished(objects: "list[Any]") -> bool:
    suspects = {
        kind
        for kind in set(map(type, objects))
        if hasattr(kind, "__del__") or issubclass(kind, (type, _weakref.ref))
    }
    return not all(_is_finished(one) for one in objects if type(one) in suspects)


def _is_finished(one: "Any") -> bool:
    kind = type(one)
    if kind in _FILES:
        return bool(one.closed)
    if kind is _GENERATOR:
        return one.gi_frame is None
    if hasattr(kind, "__del__"):
        return False
    if issubclass(kind, type):
        # The collector does not list the instances of a class that has no attributes.
        return not hasattr(one, "__del__")
    callback = one.__callback__
    is_of_abc = type(callback) is type(len) and callback.__name__ == "_destroy"
    return callback is None or is_of_abc or getattr(callback, "__module__", None) in _BOOKKEEPERS


def exit_as_python_would(code: "Any") -> "NoReturn":
    """Ends the task's process. `code` comes from `script.conclude`."""
    if code is KeyboardInterrupt:
        # Python finalises and then dies of SIGINT. The script's traceback is printed already.
        sys.excepthook = lambda *_: None
        raise KeyboardInterrupt
    if code is None or (type(code) in (int, bool) and 0 <= code < 256):
        LastHandler.code = code or 0
    raise SystemExit(code)
