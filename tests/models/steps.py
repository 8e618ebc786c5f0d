"""What a script can have the model do."""

from __future__ import annotations

from dataclasses import dataclass, field

from .conversation import Call


@dataclass
class Usage:
    """`input` includes `cached`, and `output` includes `reasoning`, whatever the wire does."""

    input: int = 100
    output: int = 10
    cached: int = 0
    reasoning: int = 0


@dataclass
class Reply:
    """`stop` is end, length or refusal."""

    text: str = ""
    calls: list[Call] = field(default_factory=list)
    stop: str = "end"
    usage: Usage = field(default_factory=Usage)


@dataclass
class Fail:
    """An HTTP error, with the provider's error body."""

    status: int
    message: str = "scripted failure"
    headers: dict = field(default_factory=dict)


@dataclass
class Raw:
    """Any body at all, such as a proxy's error page."""

    body: str | bytes
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class Hang:
    """No answer, until the client leaves or the server closes."""


@dataclass
class Drop:
    """The connection closes with no answer."""


def say(text, **usage):
    return Reply(text, usage=Usage(**usage))


def call(name, /, **arguments):
    return calls(Call(name, arguments))


def calls(*several, text=""):
    return Reply(text, list(several))


def refuse(text="I cannot help with that."):
    return Reply(text, stop="refusal")


def cut_off(text="", *unfinished):
    return Reply(text, list(unfinished), stop="length")


def empty():
    return Reply()
