"""Sets up the server, runs a script as `__main__`, and handles its ending as Python does."""

import os
import sys

import _subagent_exit as ending
import _subagent_preload as preload
import _subagent_process as process

globals()["__builtins__"] = dict(vars(sys.modules["builtins"]))  # A script may patch the real ones.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from functools import partial
    from typing import Any, NoReturn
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
_server_modules: "list[Any]" = []  # These are kept alive here, out of `sys.modules`.
raised: "list[BaseException]" = []  # This holds what the script raised, if anything.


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


def compile_helper_once(library: str) -> None:
    """`import subagent` acts on the task's streams, so only its compiling can be done ahead."""
    path = f"{library}/subagent.py"
    code = loaders.SourceFileLoader("subagent", path).get_code("subagent")

    class Loader(loaders.SourceFileLoader):  # type: ignore[misc,name-defined]
        def get_code(self, name: str) -> "Any":
            return code if self.path == path else super().get_code(name)

    sys.path_importer_cache[library] = loaders.FileFinder(library, (Loader, [".py"]))


def serve() -> "Callable[[], object]":
    """Runs the server. It returns only in a fork, with a function that runs the fork's script."""
    if sys.implementation.name != "cpython" or not (3, 9) <= sys.version_info < (3, 15):
        sys.exit("this interpreter has not been tested warm")
    if process.has_state_of_its_own():
        sys.exit("start-up code has left state behind")

    own_session = sys.argv[1] == "session"
    library = os.path.dirname(sys.path[0])
    sys.path_importer_cache.pop(sys.path.pop(0))
    for name in (preload.__name__, ending.__name__, process.__name__, __name__):
        _server_modules.append(sys.modules.pop(name))
    _server_modules.append(sys.modules["__main__"])
    sys.modules["__main__"] = type(sys)("__main__")
    vars(sys.modules["__main__"]).update(
        __loader__=sys.__loader__,
        **{name: {} for name in ["__annotations__"] if sys.version_info < (3, 14)},
        __builtins__=sys.modules["builtins"],
    )
    process.show_in_proc(process.TITLE, len(process.TITLE))
    server = process.Server(own_session, library)
    compile_helper_once(library)
    handler = sys.modules["_weakref"].proxy(process.atexit.register(ending.LastHandler(process.gc)))

    server.fork_for_each_task()
    try:
        handler.canary = [None]
        run_script = as_main(*server.become_task())
        preload.refresh()
        server.report_running()
    except BaseException:
        os._exit(1)
    return run_script


def finish() -> "NoReturn":
    """Ends the task's process, once its script has returned or raised."""
    ending.exit_as_python_would(conclude(raised.pop() if raised else None))
