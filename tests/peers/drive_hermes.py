"""The part of tests/peers/hermes that is inside the network namespace."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from models import Server, call, say

TOOL = "mcp__dispatcher__run"
CODE = "import json\nfor n in range(2000): print('noise', n)\nprint(json.dumps({'answer': 6 * 7}))"
CONFIG = """
model:
  provider: custom
  default: scripted
  base_url: {model.url}/v1
  api_key: {model.key}
  context_length: 128000
mcp_servers:
  dispatcher:
    command: dispatcher
    args: [mcp]
"""


def converse(hermes, binary, home):
    for name in ["bin", "hermes", "work"]:
        (home / name).mkdir()
    (home / "bin/dispatcher").symlink_to(binary)
    env = {
        "PATH": f"{home}/bin:/usr/bin:/bin",
        "HOME": str(home),
        "HERMES_HOME": str(home / "hermes"),
        "HERMES_DISABLE_LAZY_INSTALLS": "1",
        "TIRITH_ENABLED": "0",
    }
    with Server([call(TOOL, code=CODE), say("It is 42.")]) as model:
        (home / "hermes/config.yaml").write_text(CONFIG.format(model=model))
        words = [hermes, "--oneshot=What is the answer?"]
        said = subprocess.check_output(
            words, env=env, cwd=home / "work", stdin=subprocess.DEVNULL, text=True, timeout=180
        )
    return said, model.conversations


def main():
    with tempfile.TemporaryDirectory() as home:
        said, (asked, answered) = converse(*sys.argv[1:], Path(home))
    assert {TOOL, "mcp__dispatcher__jobs"} <= set(asked.tools), list(asked.tools)
    [result] = answered.results
    assert "noise" not in result.text, result.text
    # Hermes wraps the line in JSON, and that in a warning about untrusted content.
    [wrapped] = [line for line in result.text.splitlines() if line.startswith("{")]
    [line] = json.loads(wrapped)["result"].splitlines()
    outcome = json.loads(line)
    assert (outcome["status"], outcome["result"]) == ("ok", {"answer": 42}), line
    assert said.strip() == "It is 42.", said
    print(f"Hermes called {TOOL}, and its model got {line}")


if __name__ == "__main__":
    main()
