"""The user as whom the contenders run."""

from __future__ import annotations

import os
import pwd
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Account:
    home: Path
    # None for whoever runs the benchmark.
    user: pwd.struct_passwd | None = None

    @property
    def state(self) -> Path:
        # In the home directory, as by default: anywhere else, hiding it takes more sandbox rules.
        return self.home / ".cache" / "dispatcher-bench"

    def environment(self) -> dict[str, str]:
        # The dispatcher passes none of these on, so no peer gets them either.
        env = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
        env["DISPATCHER_STATE_DIR"] = str(self.state)
        env.pop("DISPATCHER_CONFIG", None)
        if self.user:
            env = {name: value for name, value in env.items() if not name.startswith("XDG_")}
            env.update(HOME=str(self.home), USER=self.user.pw_name, LOGNAME=self.user.pw_name)
        return env

    @contextmanager
    def assumed(self) -> Iterator[None]:
        """A wrapper such as `setpriv` would add its own start to a run of a few milliseconds."""
        if self.user is None:
            yield
            return
        uids, gids, groups = os.getresuid(), os.getresgid(), os.getgroups()
        try:
            os.setgroups([])
            os.setresgid(self.user.pw_gid, self.user.pw_gid, self.user.pw_gid)
            # The saved id is our way back. A child loses it at exec.
            os.setresuid(self.user.pw_uid, self.user.pw_uid, 0)
            yield
        finally:
            os.setresuid(*uids)
            os.setresgid(*gids)
            os.setgroups(groups)


@contextmanager
def account_for(scratch: Path, *, is_unprivileged: bool) -> Iterator[Account]:
    """In place of root, an unprivileged workload gets `nobody`, who may read `scratch`."""
    if not is_unprivileged or os.geteuid() != 0:
        yield Account(Path.home())
        return
    user = pwd.getpwnam("nobody")
    # Where a real user's is, since a home among many temporary files takes more sandbox rules.
    homes = "/home" if os.access("/home", os.W_OK) else None
    with tempfile.TemporaryDirectory(prefix="dispatcher-bench-", dir=homes) as home:
        os.chown(home, user.pw_uid, user.pw_gid)
        for path in (scratch, *scratch.rglob("*")):
            path.chmod(0o755)
        yield Account(Path(home), user)
