"""What is expected of the agent programs, whether they are real or replayed."""

import re
from pathlib import Path

FIXTURES = Path(__file__).with_name("fixtures")
MODELS = {"claude": "mock", "codex": "mock", "gemini": "gemini-2.5-flash", "hermes": "mock"}
CASES = {"success": [], "failure": [], "limit": ["--max-turns=1"]}
GOAL, ANSWER = "Multiply six by seven.", "It is 42."
# Hermes does not report its calls.
SHELL_CALLS = {
    "claude": {"Bash": 1},
    "codex": {"command_execution": 1},
    "gemini": {"run_shell_command": 1},
    "hermes": {},
}


def options(name, case):
    return [f"--with={name}", f"--model={MODELS[name]}", *CASES[case]]


def general(arguments):
    """A program's arguments, without the parts that differ from run to run."""
    varying = r"^/.*(?=/usage\.json$)|(?<=^--oneshot=).*"
    return [re.sub(varying, "...", word, flags=re.DOTALL) for word in arguments]


def check(name, case, outcome):
    if case == "success":
        assert (outcome["status"], outcome.get("result")) == ("ok", {"summary": ANSWER}), outcome
        usage = outcome["usage"]
        assert [usage[key] for key in ("turns", "input_tokens", "output_tokens")] == [2, 200, 20]
        assert ("cost" in usage) == (name == "claude"), outcome
        assert outcome["evidence"]["calls"] == SHELL_CALLS[name], outcome
    elif case == "failure":
        assert outcome["status"] == "failed" and "invalid API key" in outcome["error"], outcome
    else:
        assert (outcome["status"], outcome.get("limit")) == ("limit", "max_turns"), outcome
