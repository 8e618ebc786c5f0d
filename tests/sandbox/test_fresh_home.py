"""Common tools cause no false alarm in an empty home, with no grant but one for their output."""

import os
import shutil

import pytest

FILES = {
    "package.json": '{"name": "a", "version": "1.0.0", "scripts": {"test": "node --test"}}',
    "a.test.js": 'require("node:test")("passes", () => {});',
    "test_a.py": "def test_a(tmp_path, cache):\n    cache.set('a', 1)\n",
    "Makefile": "out/a: a.c\n\t@cc -o $@ $<\n\t@$@\n",
    "a.c": '#include <stdio.h>\nint main(void) { puts("built"); }',
    "A.java": 'class A { public static void main(String[] a) { System.out.println("ran"); } }',
}
TOOLS = {
    "npm": ("npm test | grep -o 'pass 1'", "pass 1"),
    "pytest": ("python3 -m pytest -q | grep -o '1 passed'", "1 passed"),
    "make": ("make -j2", "built"),
    "git": ("git status --short -uno", "M a.c"),
    "git_diff": ("git diff --name-only; git describe --always --dirty >/dev/null", "a.c"),
    "top": ("top -bn1 | grep -c ^Tasks", "1"),
    "getent": ("getent hosts localhost | grep -c localhost", "1"),
    "matplotlib": (
        "python3 -c \"import matplotlib.pyplot as p; p.savefig('out/a.png')\"; ls out",
        "a.png",
    ),
    "java": ("java A.java", "ran"),
    "zsh": ("zsh -c 'cat <<END\nhere\nEND'", "here"),
    "zsh_login": ("zsh -lc 'echo in'", "in"),
    "parallel": ("parallel -k echo ::: a b", "a\nb"),
    "pip": ("python3 -m venv $TMPDIR/v; $TMPDIR/v/bin/pip list | grep -c ^pip", "1"),
}


@pytest.mark.parametrize("code, expected", TOOLS.values(), ids=TOOLS)
def test_a_tool_needs_no_grant(box, code, expected):
    for name, text in FILES.items():
        box.write(name, text)
    box.shell("""
        mkdir out; git init -q; git add .; git -c user.name=a -c user.email=a@a.test commit -qm a
        echo >>a.c; touch -d @5 Makefile
    """)
    box.env["PATH"] += f":{os.path.dirname(shutil.which('npm'))}"
    words = ["--adapter=text", "--timeout=55", "--allow-write=out", "--sh", code]
    outcome = box.run(*words)
    assert outcome["status"] == "ok", outcome
    assert outcome["result"]["text"].strip() == expected
    assert os.listdir(box.home) == ["secret"]


def test_a_granted_cache_is_used(box):
    box.write("../home/.cache/models/weights", "cached")
    code = "cat ${XDG_CACHE_HOME:-~/.cache}/models/weights"
    assert box.output(code, "--allow-read=~/.cache/models") == "cached"
