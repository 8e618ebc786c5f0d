"""Puts multiprocessing's semaphores and shared memory in TMPDIR.

libc keeps them in /dev/shm, and no rule can open that to a task without opening every other
process's shared memory too.
"""

from __future__ import annotations

import mmap
import os
import sys
from typing import Any

_SEMAPHORE_BYTES = 64  # More than a sem_t in any libc.


def _path(name: str) -> str:
    return os.path.join(_directory, ".shm-" + name.lstrip("/"))


def _unlink(name: str) -> None:
    os.unlink(_path(name))


def _open(name: str, flags: int, mode: int = 0o600) -> int:
    return os.open(_path(name), flags, mode)


def _adapt_semaphores() -> None:
    import _multiprocessing  # type: ignore[import-not-found]
    import ctypes
    import weakref

    native: Any = _multiprocessing.SemLock

    def attach(kind: int, most: int, name: str, value: int | None) -> Any:
        fd = _open(name, os.O_RDWR | (0 if value is None else os.O_CREAT | os.O_EXCL))
        try:
            os.ftruncate(fd, _SEMAPHORE_BYTES)
            address = libc.mmap(None, _SEMAPHORE_BYTES, read_write, mmap.MAP_SHARED, fd, 0)
        finally:
            os.close(fd)
        if address == -1 or (value is not None and libc.sem_init(address, 1, value) != 0):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        # Given no name, this wraps the semaphore at an address and opens nothing.
        lock = SemLock._rebuild_native(address, kind, most, None)
        lock.shared_name = name
        if sys.version_info < (3, 10):  # It would free a subclass's instance wrongly.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(lock))
        weakref.finalize(lock, libc.munmap, address, _SEMAPHORE_BYTES).atexit = False
        return lock

    class SemLock(native):  # type: ignore[misc]
        _rebuild_native = native.__dict__["_rebuild"]

        def __new__(cls, kind: int, value: int, maxvalue: int, name: str, unlink: bool) -> Any:
            lock = attach(kind, maxvalue, name, value)
            if unlink:
                _unlink(name)
                lock.shared_name = None
            return lock

        @staticmethod
        def _rebuild(handle: int, kind: int, maxvalue: int, name: str) -> Any:
            return attach(kind, maxvalue, name, None)

        @property
        def name(self) -> Any:
            return self.shared_name

    libc, read_write = ctypes.CDLL(None, use_errno=True), mmap.PROT_READ | mmap.PROT_WRITE
    pointer, size, integer = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    libc.mmap.argtypes = [pointer, size, integer, integer, integer, ctypes.c_long]
    libc.mmap.restype = ctypes.c_long
    libc.munmap.argtypes = [pointer, size]
    libc.sem_init.argtypes = [pointer, integer, ctypes.c_uint]
    vars(_multiprocessing).update(SemLock=SemLock, sem_unlink=_unlink)


class _HeapHook:
    """Keeps Value and Array out of /dev/shm. Their module cannot be imported this early."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> Any:
        if name != "multiprocessing.heap":
            return None
        from importlib.util import find_spec

        sys.meta_path.remove(_HeapHook)
        spec: Any = find_spec(name)
        execute = spec.loader.exec_module

        def execute_and_adapt(heap: Any) -> None:
            execute(heap)
            heap.Arena._dir_candidates = []

        spec.loader.exec_module = execute_and_adapt
        return spec


_directory = os.environ.get("SUBAGENT_SHM", "")


def adapt() -> None:
    """Does nothing where /dev/shm can be written, or where ctypes is missing."""
    if not _directory:
        return
    sys.meta_path.insert(0, _HeapHook)
    try:
        _adapt_semaphores()
        vars(__import__("_posixshmem")).update(shm_open=_open, shm_unlink=_unlink)
    except ImportError:
        pass
