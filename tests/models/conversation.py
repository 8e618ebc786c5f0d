"""A request with its provider's spelling taken off."""

from __future__ import annotations

import json
from dataclasses import dataclass, field


@dataclass
class Call:
    """A tool call. Arguments in a string are sent as they are, so they can be malformed."""

    name: str
    arguments: dict | str = field(default_factory=dict)
    id: str | None = None

    @classmethod
    def decode(cls, name, text, id):
        try:
            value = json.loads(text)
        except ValueError:
            value = None
        return cls(name, value if isinstance(value, dict) else text, id)

    @property
    def malformed(self):
        return isinstance(self.arguments, str)

    @property
    def encoded(self):
        return self.arguments if self.malformed else json.dumps(self.arguments)


@dataclass
class Message:
    """`role` is user, assistant or tool. A tool message is one result, and `call` is its call."""

    role: str
    text: str = ""
    calls: list[Call] = field(default_factory=list)
    call: Call | None = None
    is_error: bool = False  # The OpenAI formats cannot say so.


@dataclass
class Conversation:
    model: str
    stream: bool = False
    system: str = ""
    messages: list[Message] = field(default_factory=list)
    tools: dict[str, dict | None] = field(default_factory=dict)  # From name to schema.
    freeform: set[str] = field(default_factory=set)  # Tools that take a string, not an object.
    max_tokens: int | None = None

    @property
    def goal(self):
        return next(message.text for message in self.messages if message.role == "user")

    @property
    def results(self):
        return [message for message in self.messages if message.role == "tool"]

    @property
    def turn(self):
        """How often the model has spoken."""
        return sum(message.role == "assistant" for message in self.messages)

    def instruct(self, text):
        self.system = "\n".join(filter(None, [self.system, text]))
