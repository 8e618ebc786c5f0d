"""The one Python that every contender uses, and the peers that are installed for it."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

HERE = Path(__file__).resolve().parent
REPOSITORY = HERE.parents[1]
VENV = REPOSITORY / "target" / "bench-venv"
PEER_PYTHON = str(VENV / "bin" / "python3")


def real_python() -> str:
    """Never a version manager's shim, which can take longer than the interpreter it starts."""
    if os.access("/usr/bin/python3", os.X_OK):
        return "/usr/bin/python3"
    return str(Path(sys.base_exec_prefix, "bin", "python3"))


PYTHON = real_python()


def put_python_first() -> None:
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(PYTHON), *os.get_exec_path()])


@cache
def install_python_peers() -> None:
    """On failure there is no PEER_PYTHON, so its peers are reported as missing."""
    requirements, stamp = HERE / "requirements.txt", VENV / "installed.txt"
    wanted = f"# {os.path.realpath(PYTHON)}\n{requirements.read_text()}"
    if stamp.is_file() and stamp.read_text() == wanted:
        return
    print(f"\nInstalling the Python peers in {VENV}", flush=True)
    try:
        subprocess.check_call([PYTHON, "-m", "venv", "--clear", VENV])
        subprocess.check_call([PEER_PYTHON, "-m", "pip", "install", "--quiet", "-r", requirements])
    except subprocess.CalledProcessError:
        shutil.rmtree(VENV, ignore_errors=True)
    else:
        stamp.write_text(wanted)
