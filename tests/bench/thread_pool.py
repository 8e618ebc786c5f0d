"""A peer: the thread pool that a Python user would write.

Usage: thread_pool.py JOBS LIST INTERPRETER
"""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def last_line(script: str) -> str:
    command = [sys.argv[3], script]
    done = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True)
    return done.stdout.splitlines()[-1]


if __name__ == "__main__":
    with ThreadPoolExecutor(int(sys.argv[1])) as pool:
        for line in pool.map(last_line, Path(sys.argv[2]).read_text().splitlines()):
            print(line)
