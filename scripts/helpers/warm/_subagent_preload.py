"""Standard modules that are imported once, and handed to each task only when it imports them.

Until then they are kept in `_preloaded`, out of `sys.modules`, so a task sees what a cold start
would show it. If importing a module afresh could give another result, it is imported afresh.
"""

import builtins
import os
import sys

globals()["__builtins__"] = dict(vars(sys.modules["builtins"]))  # A script may patch the real ones.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Importing these, and all that they import, keeps nothing of the process or of the moment, except
# what `refresh` and their own fork handlers put right. None makes a logger, which `logging.config`
# would find. No object of theirs that lacks `__del__` has anything to do at exit.
PRELOADABLE = """
    _strptime argparse array ast base64 bisect calendar collections collections.abc configparser
    contextlib copy csv dataclasses datetime decimal difflib email.message email.parser email.utils
    encodings.ascii encodings.idna encodings.latin_1 encodings.utf_8_sig enum errno fcntl fnmatch
    fractions functools getpass glob grp gzip hashlib heapq hmac html html.parser http.client
    http.cookiejar http.cookies inspect ipaddress itertools json locale logging math mimetypes
    operator pathlib pickle platform pprint pwd queue random re resource secrets select selectors
    shlex shutil signal socket ssl statistics string struct subprocess tarfile tempfile textwrap
    threading tomllib traceback types typing unicodedata urllib.error urllib.parse urllib.request
    uuid warnings zipfile zlib __future__
""".split()
if sys.version_info < (3, 13):
    # The C parts of these are initialised once in a process. They would go on using the preloaded
    # modules after a task had imported fresh ones.
    for _name in ("decimal", "fractions", "pickle", "statistics"):
        PRELOADABLE.remove(_name)
_NUMBERS = {name: number for number, name in enumerate(PRELOADABLE)}

_importlib: "Any" = sys.modules["_frozen_importlib"]
_find_and_load = _importlib._find_and_load
_ModuleLockManager = _importlib._ModuleLockManager
_import = builtins.__import__
_at_start = {
    name: module
    for name, module in sys.modules.items()
    if name not in ("__main__", __name__) and module
}
_finders = list(sys.meta_path)
_path = sys.path[1:]

_preloaded: "dict[str, Any]" = {}
_imports: dict[str, set[str]] = {}  # What each module imports, or tries to.
_bundles: "dict[str, _Bundle]" = {}
_attached: set[str] = set()  # Modules that are an attribute of their package.
_shown: set[str] = set()
_definitions: "dict[str, dict[str, Any]]" = {}
wanted: "Any" = bytearray(len(PRELOADABLE))  # A task sets the byte of each module that it missed.


class _Bundle:
    """A preloaded module, and all that importing it would import."""

    def __init__(self, name: str) -> None:
        names, pending = {name}, [name]
        while pending:
            more = _imports.get(pending.pop(), names) - names
            names |= more
            pending += more
        self.names = frozenset(names)
        self.modules = {name: module for name, module in _preloaded.items() if name in names}

    def is_as_if_fresh(self) -> bool:
        if any(finder not in _finders for finder in sys.meta_path):
            return False
        if builtins.__import__ is not _import:
            return False
        present = sys.modules.keys() & self.names
        if not _shown.isdisjoint(self.names - present):
            return False
        for name in present:
            module = sys.modules[name]
            if module is not (_preloaded.get(name) or _at_start.get(name, self)):
                return False
            # A member that the task has replaced would be bound by `from module import name`.
            if not _definitions[name].items() <= vars(module).items():
                return False
        return not _is_shadowed(self.names - present)


def _is_shadowed(names: frozenset[str]) -> bool:
    """Whether `sys.path` has changed so that one of `names` could be found somewhere else."""
    if [entry for entry in sys.path if entry in _path] != _path:
        return True
    for entry in sys.path:
        if entry not in _path:
            try:
                files = os.listdir(entry or ".")
            except FileNotFoundError:
                continue
            except (OSError, TypeError, ValueError):
                return True
            if not names.isdisjoint([file.partition(".")[0] for file in files]):
                return True
    return False


def _show(modules: "dict[str, Any]") -> None:
    for name in _attached & modules.keys():
        package, _, child = name.rpartition(".")
        setattr(_preloaded.get(package) or _at_start[package], child, modules[name])
    sys.modules.update(modules)


def refresh(shown: "dict[str, Any]" = _at_start) -> None:
    if "threading" in shown:
        shown["threading"]._main_thread._native_id = os.getpid()
    if "logging" in shown:
        logging = shown["logging"]
        clock = logging.time.time_ns if type(logging._startTime) is int else logging.time.time
        logging._startTime = clock()
        logging.atexit.register(logging.shutdown)


def _before_import(name: str) -> "Any":
    """Puts `name` in `sys.modules` if it is preloaded. Returns the lock that importlib asked for.

    importlib takes a module's lock, looks in `sys.modules`, and only then loads the module. This
    function has returned by then, so it is not on the stack while an imported module runs.
    """
    if name not in sys.modules:
        bundle = _bundles.get(name)
        if bundle and bundle.is_as_if_fresh():
            missing = {key: one for key, one in bundle.modules.items() if key not in sys.modules}
            _shown.update(missing)
            refresh(missing)
            _show(missing)
        elif name in _NUMBERS:
            wanted[_NUMBERS[name]] = 1
    return _ModuleLockManager(name)


def _trace(name: str) -> None:
    """Imports a module, and notes which module imports which."""
    loading = [""]

    def traced_load(name: str, import_: object) -> "Any":
        before = set(sys.modules)
        _imports.setdefault(loading[-1], set()).add(name)
        _imports.setdefault(name, set()).update(filter(None, name.rpartition(".")[:1]))
        loading.append(name)
        try:
            return _find_and_load(name, import_)
        finally:
            # A module may enter others in `sys.modules` by hand.
            for alias in sys.modules.keys() - before - _imports.keys():
                _imports[name].add(alias)
                _imports[alias] = {name}
            loading.pop()

    def traced_import(
        name: str, globals: "Any" = None, locals: "Any" = None, fromlist: "Any" = (), level: int = 0
    ) -> "Any":
        full = _importlib._resolve_name(name, globals["__package__"], level) if level else name
        needs = _imports.setdefault(loading[-1], set())
        needs.add(full)
        module = _import(name, globals, locals, fromlist, level)
        needs.update(sys.modules.keys() & {f"{full}.{child}" for child in fromlist or ()})
        return module

    _importlib._ModuleLockManager = _ModuleLockManager
    _importlib._find_and_load = traced_load
    builtins.__import__ = traced_import
    try:
        _import(name)
    except ImportError:
        pass
    finally:
        _importlib._ModuleLockManager = _before_import
        _importlib._find_and_load = _find_and_load
        builtins.__import__ = _import


def load(names: list[str]) -> "list[Any]":
    """Preloads the modules in `names` and returns them, with None for one that is missing."""
    _show(_preloaded)
    for name in names:
        _NUMBERS.pop(name, None)
        _trace(name)
    for name in [name for name in sys.modules if name in _imports and name not in _at_start]:
        _preloaded[name] = sys.modules.pop(name)
    for name, module in _preloaded.items():
        package, _, child = name.rpartition(".")
        members = vars(_preloaded.get(package) or _at_start.get(package, _Bundle))
        if members.get(child) is module:
            _attached.add(name)
            del members[child]
    if "logging" in _preloaded:
        _preloaded["logging"].atexit.unregister(_preloaded["logging"].shutdown)
    for name, module in {**_at_start, **_preloaded}.items():
        members = vars(module) if module and module is not sys else {}
        _definitions[name] = {
            key: value for key, value in members.items() if key[0] != "_" or callable(value)
        }
    _bundles.update({name: _Bundle(name) for name in _preloaded if _preloaded[name]})
    return [_preloaded.get(name) or _at_start.get(name) for name in names]


def has_foreign_native_code() -> bool:
    """Whether the task has imported a compiled module that may have work to do at exit."""
    if "_ctypes" in sys.modules or "mmap" in sys.modules:
        return True
    others = [
        module
        for name, module in list(sys.modules.items())
        if _preloaded.get(name) is not module and _at_start.get(name) is not module
    ]
    is_plain = type(sys)
    return any(
        type(module) is not is_plain or not str(vars(module).get("__file__")).endswith(".py")
        for module in others
        if module is not sys.modules.get("__main__")
    )


def release() -> None:
    """Drops the preloaded modules, so that finalisation frees what it would in a cold start."""
    _importlib._ModuleLockManager = _ModuleLockManager
    for kept in (_bundles, _preloaded, _definitions, _at_start):
        kept.clear()
