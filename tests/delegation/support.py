"""Scripted models, and ways to read what they were told."""

import json
import threading
import time

import pytest
from harness import PATIENCE, wait_for
from models import Call, Server, call, calls

MODELS = {"openai": "gpt-5", "anthropic": "claude-sonnet-4-5", "gemini": "gemini-3-pro"}
KEYS = {provider: f"decoy-key-for-{provider}" for provider in MODELS}
ORCHESTRATOR = "--role=orchestrator"
NOTHING = {"calls": {}, "files_read": [], "files_changed": [], "urls": [], "subagents": 0}

every_provider = pytest.mark.parametrize("provider", MODELS)


class Model(Server):
    def __init__(self, script, provider):
        super().__init__(script, key=KEYS[provider])
        self.name = f"{provider}/{MODELS[provider]}"
        self.flags = [f"--model={self.name}", f"--base-url={self.url}"]

    @property
    def goals(self):
        """The name of the goal behind each request."""
        return [name_of(conversation) for conversation in self.conversations]

    def last(self, goal="main"):
        return [each for each in self.conversations if name_of(each) == goal][-1]

    def reply_texts(self, goal="main"):
        """What the tools answered. Gemini's format has an object around each text."""
        texts = [result.text for result in self.last(goal).results]
        is_wrapped = self.name.startswith("gemini/")
        return [json.loads(text)["content"] if is_wrapped else text for text in texts]

    def replies(self, goal="main"):
        return [json.loads(text) for text in self.reply_texts(goal)]

    def wait_for_requests(self, count):
        wait_for(lambda: len(self.requests) >= count)


class Gate:
    """A step that answers once the test lets it."""

    def __init__(self):
        self._opened = threading.Event()

    def __call__(self, conversation):
        assert self._opened.wait(PATIENCE)
        return done(conversation)

    def open(self):
        self._opened.set()


class Crowd:
    """A step that answers `size` requests at a time, and notes the most that were ever open."""

    def __init__(self, size):
        self.most, self._open = 0, 0
        self._lock, self._barrier = threading.Lock(), threading.Barrier(size, timeout=PATIENCE)

    def __call__(self, conversation):
        with self._lock:
            self._open += 1
            self.most = max(self.most, self._open)
        self._barrier.wait()
        # Time for one too many to arrive.
        time.sleep(0.1)
        with self._lock:
            self._open -= 1
        return done(conversation)


def name_of(conversation):
    """The first word of its goal."""
    return conversation.goal.split()[1]


def done(conversation):
    return f"{name_of(conversation)} done"


def by_goal(**scripts):
    """A list of steps for each goal, whatever the order in which they ask."""

    def script(conversation):
        step = scripts[name_of(conversation)][conversation.turn]
        return step(conversation) if callable(step) else step

    return script


def spawns(*goals, **fields):
    return calls(*(Call("spawn", {"goal": goal, **fields}) for goal in goals))


def shell(code):
    return call("run", language="sh", code=f"set -e; {code}; echo {{}}")


def summaries(outcomes):
    return [outcome.get("result", {}).get("summary") for outcome in outcomes]


def log_of(dispatcher, outcome):
    shown = dispatcher.call("logs", outcome["log"])
    assert shown.returncode == 0
    return shown.stdout
