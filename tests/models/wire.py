"""What the wire formats share.

A format is a module with:

    PATH                           a pattern for the path of its endpoint
    key(request)                   the API key that was sent, or None
    read(request)                  a Conversation; raises Invalid
    plain(reply, request)          the body of an answer
    stream(reply, request)         the same as (event name, data) pairs
    error(status, message)         the body of an error
"""

import re

REQUIRED = object()


class Invalid(Exception):
    """The provider would reject this request."""


def need(condition, message):
    if not condition:
        raise Invalid(message)


def get(holder, name, kind, default=REQUIRED):
    """A field of the given type. Null counts as absent."""
    need(isinstance(holder, dict), f"{name}: expected in an object")
    value = holder.get(name)
    if value is None:
        need(default is not REQUIRED, f"{name}: field required")
        return default
    need(isinstance(value, kind) and (kind is bool) == isinstance(value, bool), f"{name}: bad type")
    return value


def filled(holder, name, kind):
    value = get(holder, name, kind)
    need(value, f"{name}: must not be empty")
    return value


def at_least(holder, name, least):
    value = get(holder, name, int, None)
    need(value is None or value >= least, f"{name}: must be at least {least}")
    return value


def only(holder, names):
    """Rejects fields other than `names`, which spaces separate."""
    need(isinstance(holder, dict), "expected an object")
    unknown = sorted(set(holder) - set(names.split()))
    need(not unknown, f"unknown fields: {', '.join(unknown)}")


def text_of(content, *kinds):
    """The text of a string, or of a list of parts. The first of `kinds` is that of text."""
    if isinstance(content, str):
        return content
    for part in content:
        need(get(part, "type", str) in kinds, f"type: {part['type']} is not one of {kinds}")
    return "\n".join(get(part, "text", str) for part in content if part["type"] == kinds[0])


def declare(conversation, name, schema, pattern=r"[a-zA-Z0-9_-]{1,64}"):
    need(re.fullmatch(pattern, name), f"tool name {name!r} does not match {pattern}")
    need(name not in conversation.tools, f"tool names must be unique: {name}")
    root = "object" if schema is None else schema.get("type", "object")
    need(root in ("object", "OBJECT"), f"the schema of {name} must be of type object")
    conversation.tools[name] = schema


def bearer(request):
    scheme, _, key = request.headers.get("authorization", "").partition(" ")
    return key if scheme == "Bearer" else None


def halves(text):
    """Text in two deltas, so that a client has to join them."""
    middle = len(text) // 2
    return [half for half in (text[:middle], text[middle:]) if half]


class Pending:
    """The tool calls that await a result."""

    def __init__(self):
        self._calls = {}

    def add(self, call):
        need(call.id not in self._calls, f"tool call ids must be unique: {call.id}")
        self._calls[call.id] = call
        return call

    def answer(self, id):
        need(id in self._calls, f"tool result {id} answers no open tool call")
        return self._calls.pop(id)

    def settled(self):
        need(not self._calls, f"tool calls without a result: {', '.join(self._calls)}")
