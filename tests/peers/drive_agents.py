"""The part of tests/peers/agents that is inside the network namespace."""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from delegation.programs import ANSWER, CASES, FIXTURES, GOAL, MODELS, check, general, options
from models import Server, call

KEY = "decoy-model-key"
KEY_VARIABLES = ["ANTHROPIC_API_KEY", "GEMINI_API_KEY", "OPENAI_API_KEY"]
COMMAND = "echo $((6 * 7)) | tee out/product"
SHELL = {
    "claude": call("Bash", command=COMMAND),
    "codex": call("exec_command", cmd=COMMAND),
    "gemini": call("run_shell_command", command=COMMAND),
    "hermes": call("terminal", command=COMMAND),
}
# Takes the program's place on PATH, so that it gets just what the dispatcher gives.
RECORDER = """#!{python}
import json, pathlib, subprocess, sys
arguments = sys.argv[1:]
done = subprocess.run([{program!r}, *arguments], capture_output=True, encoding="utf-8")
record = dict(arguments=arguments, exit_code=done.returncode)
record.update(stdout=done.stdout.splitlines(), stderr=done.stderr.splitlines())
if "--usage-file" in arguments:
    record["usage_file"] = json.loads(pathlib.Path(arguments[1]).read_text())
pathlib.Path("out/record").write_text(json.dumps(record))
print(done.stdout, end="")
"""


class Trial:
    """One case for one program, in a scratch directory."""

    def __init__(self, given, name, case, scratch):
        self.given, self.name, self.case, self.scratch = given, name, case, scratch
        self.program, self.work = given.prefix / name / "bin" / name, scratch / "work"
        for directory in ["bin", "home", "work/out"]:
            (scratch / directory).mkdir(parents=True)
        self.env = {
            "PATH": f"{scratch}/bin:{self.program.parent}:{given.node.parent}:/usr/bin:/bin",
            "HOME": str(scratch / "home"),
            **dict.fromkeys(KEY_VARIABLES, KEY),
        }

    def output(self, *words):
        streams = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
        done = subprocess.run(words, env=self.env, cwd=self.work, check=False, **streams)
        assert done.stdout, done.stderr
        return done.stdout

    def run(self, *grants):
        script = [SHELL[self.name]] * (2 if self.case == "limit" else 1) + [ANSWER]
        with Server(script, key="another-key" if self.case == "failure" else KEY) as model:
            words = [*options(self.name, self.case), f"--base-url={model.url}", *grants]
            line = self.output(
                self.given.binary, "agent", *words, "--allow-write=out", "--timeout=3m", GOAL
            )
        outcome = json.loads(line)
        check(self.name, self.case, outcome)
        if self.case == "success":
            assert "42" in model.conversations[-1].results[-1].text
            assert str(self.work / "out/product") in outcome["evidence"]["files_changed"], line
        return outcome

    def record(self):
        recorder = self.scratch / "bin" / self.name
        recorder.write_text(RECORDER.format(python=sys.executable, program=str(self.program)))
        recorder.chmod(0o755)
        # The dispatcher no longer sees which program runs, nor what that needs.
        needs = {
            "/node": self.given.node.parents[1],
            "/prefix": self.given.prefix,
            "/python": (self.given.prefix / "hermes/bin/python3").resolve().parents[1],
        }
        self.run(*(f"--allow-read={path}" for path in needs.values()))
        record = json.loads((self.work / "out/record").read_text())
        version = re.search(r"\d+\.\d+\.\d+", self.output(self.program, "--version"))[0]
        record = {"version": version, **record, "arguments": general(record["arguments"])}
        text = json.dumps(record, indent=1, ensure_ascii=False)
        for pattern, neutral in [
            *((re.escape(str(path)), name) for name, path in needs.items()),
            (re.escape(str(self.scratch)), "/scratch"),
            (rf"(/var/tmp|{re.escape(tempfile.gettempdir())})(/[\w.-]+)+", "/tmpdir"),
            (r"127\.0\.0\.1:\d+", "127.0.0.1:1"),
        ]:
            text = re.sub(pattern, neutral, text)
        (FIXTURES / f"{self.name}-{self.case}.json").write_text(text + "\n")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--refresh", action="store_true")
    for name in ["binary", "prefix", "node"]:
        parser.add_argument(name, type=Path)
    given = parser.parse_args()
    for name in MODELS:
        for case in CASES:
            with tempfile.TemporaryDirectory() as scratch:
                trial = Trial(given, name, case, Path(scratch).resolve())
                outcome = trial.run()
                print(name, case, json.dumps(outcome, separators=(",", ":")), flush=True)
                if given.refresh:
                    trial.record()


if __name__ == "__main__":
    main()
