"""Runs as every Python of a task starts, and is compiled each time, so it stays short."""

import sys


class _Hook:
    """Adapts multiprocessing to a sandbox without /dev/shm, when it is first imported."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name.startswith("multiprocessing."):
            sys.meta_path.remove(_Hook)
            __import__("_subagent_shm").adapt()


def _start() -> None:
    # On a pipe, stdout would hold back all that a script printed before it was stopped.
    getattr(sys.stdout, "reconfigure", dict)(line_buffering=True)
    sys.meta_path.insert(0, _Hook)

    # This file hides the installation's own, if there is one.
    place = sys.path.index(__file__.rpartition("/")[0])
    directory, this = sys.path.pop(place), sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.path.insert(place, directory)
        sys.modules.setdefault(__name__, this)


_start()
