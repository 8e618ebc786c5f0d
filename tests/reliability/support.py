"""Private mounts, and looking at processes."""

import os
from pathlib import Path

MIB = 1 << 20


def after_mounting(setup):
    """A wrapper that runs shell code in namespaces of its own, and then the dispatcher there."""
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    return ["unshare", "--mount", "--uts", *as_root, "sh", "-ec", f'{setup}\nexec "$@"', "sh"]


def is_stopped(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] in "Tt"
