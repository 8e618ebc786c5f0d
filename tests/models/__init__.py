"""A scripted model on loopback, in the wire formats of OpenAI, Anthropic and Gemini.

with Server([call("read_file", path="notes"), say("done")]) as model:
    ...  # point a client at model.url, with the key model.key
    assert model.requests[1].conversation.results[0].text == "..."
"""

from .conversation import Call, Conversation, Message
from .server import FORMATS, Request, Server
from .steps import Drop, Fail, Hang, Raw, Reply, Usage, call, calls, cut_off, empty, refuse, say

__all__ = [
    "FORMATS",
    "Call",
    "Conversation",
    "Drop",
    "Fail",
    "Hang",
    "Message",
    "Raw",
    "Reply",
    "Request",
    "Server",
    "Usage",
    "call",
    "calls",
    "cut_off",
    "empty",
    "refuse",
    "say",
]
