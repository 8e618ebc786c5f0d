"""Anthropic Messages.

A call's input is an object, so malformed arguments come out as broken JSON only in a stream. In a
plain answer the input is empty.
"""

import itertools

from .conversation import Call, Conversation, Message
from .wire import Pending, at_least, bearer, declare, filled, get, halves, need, only, text_of

PATH = r".*/v1/messages"
FIELDS = """
    cache_control container diagnostics inference_geo max_tokens messages metadata model
    output_config service_tier speed stop_sequences stream system thinking tool_choice tools
    user_profile_id workspace_id
"""
BLOCKS = {
    "user": ("text", "image", "document", "tool_result"),
    "assistant": ("text", "thinking", "redacted_thinking", "tool_use"),
    "system": ("text",),
}
ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def key(request):
    return request.headers.get("x-api-key") or bearer(request)


def read(request):
    body = request.body
    need("anthropic-version" in request.headers, "anthropic-version: header is required")
    if "anthropic-beta" not in request.headers:
        only(body, FIELDS)
    conversation = Conversation(filled(body, "model", str), get(body, "stream", bool, False))
    get(body, "max_tokens", int)
    conversation.max_tokens = at_least(body, "max_tokens", 0)
    conversation.instruct(text_of(get(body, "system", (str, list), ""), "text"))
    for tool in get(body, "tools", list, []):
        if get(tool, "type", str, "custom") == "custom":
            schema = get(tool, "input_schema", dict)
            get(schema, "type", str)
            declare(conversation, get(tool, "name", str), schema, r"[a-zA-Z0-9_-]{1,128}")
    pending = Pending()
    # The API combines consecutive messages of one role into a turn.
    for role, turn in itertools.groupby(filled(body, "messages", list), role_of):
        blocks = [block for message in turn for block in blocks_of(message)]
        read_turn(role, blocks, conversation, pending)
    pending.settled()
    need(conversation.messages, "messages: a user message is required")
    need(conversation.messages[-1].role != "assistant", "messages: prefill is not supported")
    return conversation


def role_of(message):
    role = get(message, "role", str)
    need(role in BLOCKS, f"role: unknown value {role}")
    return role


def blocks_of(message):
    content = get(message, "content", (str, list))
    need(content or message["role"] == "system", "content: must not be empty")
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def read_turn(role, blocks, conversation, pending):
    text = text_of(blocks, *BLOCKS[role])
    calls = []
    for block in blocks:
        if block["type"] == "tool_result":
            call = pending.answer(get(block, "tool_use_id", str))
            content = get(block, "content", (str, list), "")
            failed = get(block, "is_error", bool, False)
            need(content or not failed, "content: must not be empty if is_error is true")
            result = text_of(content, "text", "image", "document")
            conversation.messages.append(Message("tool", result, call=call, is_error=failed))
            continue
        # Results come first in the turn after their calls.
        pending.settled()
        if block["type"] == "text":
            need(block["text"].strip(), "text blocks must contain non-whitespace text")
        elif block["type"] == "tool_use":
            name, id = filled(block, "name", str), filled(block, "id", str)
            calls.append(Call(name, get(block, "input", dict), id))
    pending.settled()
    if role == "system":
        conversation.instruct(text)
    elif text or calls:
        conversation.messages.append(Message(role, text, [pending.add(call) for call in calls]))


def plain(reply, request):
    content = [{"type": "text", "text": reply.text}] if reply.text else []
    content += [tool_use(call, {} if call.malformed else call.arguments) for call in reply.calls]
    ended = "tool_use" if reply.calls else "end_turn"
    return {
        "id": f"msg_{request.number}",
        "type": "message",
        "role": "assistant",
        "model": request.conversation.model,
        "content": content,
        "stop_reason": {"end": ended, "length": "max_tokens", "refusal": "refusal"}[reply.stop],
        "stop_sequence": None,
        "usage": {
            "input_tokens": reply.usage.input - reply.usage.cached,
            "cache_creation_input_tokens": 0,
            "cache_read_input_tokens": reply.usage.cached,
            "output_tokens": reply.usage.output,
        },
    }


def stream(reply, request):
    def event(name, **fields):
        return name, {"type": name, **fields}

    message = plain(reply, request)
    usage = {**message["usage"], "output_tokens": 1}
    begun = {**message, "content": [], "stop_reason": None, "usage": usage}
    yield event("message_start", message=begun)
    yield event("ping")
    blocks = [({"type": "text", "text": ""}, "text_delta", "text", reply.text)] * bool(reply.text)
    for call in reply.calls:
        blocks.append((tool_use(call, {}), "input_json_delta", "partial_json", call.encoded))
    for index, (block, kind, name, text) in enumerate(blocks):
        yield event("content_block_start", index=index, content_block=block)
        for half in halves(text):
            yield event("content_block_delta", index=index, delta={"type": kind, name: half})
        yield event("content_block_stop", index=index)
    delta = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield event("message_delta", delta=delta, usage={"output_tokens": reply.usage.output})
    yield event("message_stop")


def error(status, message):
    kind = ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
    return {"type": "error", "error": {"type": kind, "message": message}}


def tool_use(call, input):
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": input}
