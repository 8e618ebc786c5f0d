"""A real PostgreSQL on loopback, which asks for a password."""

import contextlib
import os
import shutil
import socket
import subprocess

from harness import PATIENCE, REPOSITORY, wait_for

from .box import IS_ROOT, NOBODY

USER, PASSWORD = "checker", "decoy-password"


@contextlib.contextmanager
def running(directory):
    """Gives the port. The server refuses to be root, so `directory` must be open to other users."""
    unpacked = REPOSITORY / "target/tools/postgresql"
    assert unpacked.is_dir(), f"{unpacked} is missing: tests/setup makes it"
    shutil.copytree(unpacked, directory, symlinks=True, ignore=shutil.ignore_patterns("bitcode"))
    [programs] = directory.glob("usr/lib/postgresql/*/bin")
    (directory / "password").write_text(PASSWORD)
    options = {"cwd": directory, "env": {}, "stdout": subprocess.DEVNULL}
    if IS_ROOT:
        os.chown(directory, NOBODY, NOBODY)
        options.update(user=NOBODY, group=NOBODY, extra_groups=[])
    settings = [f"--username={USER}", "--pwfile=password", "--auth=scram-sha-256", "--no-sync"]
    subprocess.run([programs / "initdb", *settings, "data"], check=True, **options)

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    command = [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", ""]
    with subprocess.Popen(command, **options) as server:
        try:
            is_ready = ["pg_isready", "--quiet", "--host=127.0.0.1", "--port", port]
            wait_for(lambda: subprocess.call(is_ready) == 0)
            yield port
        finally:
            server.terminate()
            server.wait(PATIENCE)
