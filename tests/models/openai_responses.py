"""OpenAI Responses. Nothing is stored, so each request must hold the whole conversation."""

from . import openai_chat
from .conversation import Call, Conversation, Message
from .wire import Pending, at_least, bearer, declare, filled, get, halves, need, only, text_of

PATH = r".*/responses"
# Codex sends client_metadata, which the reference leaves out.
FIELDS = """
    access_programs background background_options client_metadata context_management conversation
    image include input instructions max_output_tokens max_tool_calls metadata model moderation
    parallel_tool_calls previous_response_id prompt prompt_cache_key prompt_cache_options
    prompt_cache_retention reasoning safety_identifier service_tier storage_routing store stream
    stream_options temperature text tool_choice tools top_logprobs top_p truncation user
"""
INPUT_PARTS = ("input_text", "input_image", "input_file")
CALLS = {"function_call": "arguments", "custom_tool_call": "input"}

key = bearer
error = openai_chat.error


def read(request):
    body = request.body
    only(body, FIELDS)
    need(not body.get("previous_response_id"), "previous_response_id: no such response")
    conversation = Conversation(filled(body, "model", str), get(body, "stream", bool, False))
    conversation.max_tokens = at_least(body, "max_output_tokens", 16)
    conversation.instruct(get(body, "instructions", str, ""))
    read_tools(get(body, "tools", list, []), conversation)
    items = filled(body, "input", (str, list))
    pending = Pending()
    for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
        read_item(item, conversation, pending)
    pending.settled()
    return conversation


def read_tools(tools, conversation):
    for tool in tools:
        kind = get(tool, "type", str)
        if kind in ("function", "custom"):
            declare(conversation, get(tool, "name", str), get(tool, "parameters", dict, None))
        if kind == "custom":
            conversation.freeform.add(tool["name"])
        elif kind == "namespace":
            read_tools(get(tool, "tools", list), conversation)


def read_item(item, conversation, pending):
    messages = conversation.messages
    kind = get(item, "type", str, "message")
    if kind in CALLS:
        name, arguments = filled(item, "name", str), get(item, CALLS[kind], str)
        if not messages or messages[-1].role != "assistant":
            messages.append(Message("assistant"))
        call = Call.decode(name, arguments, filled(item, "call_id", str))
        messages[-1].calls.append(pending.add(call))
    elif kind.removesuffix("_output") in CALLS:
        text = text_of(get(item, "output", (str, list)), *INPUT_PARTS)
        messages.append(Message("tool", text, call=pending.answer(get(item, "call_id", str))))
    elif kind == "additional_tools":
        read_tools(get(item, "tools", list), conversation)
    elif kind != "reasoning":
        need(kind == "message", f"type: unknown value {kind}")
        role, content = get(item, "role", str), get(item, "content", (str, list))
        if role == "assistant":
            messages.append(Message(role, text_of(content, "output_text", "refusal")))
        elif role == "user":
            messages.append(Message(role, text_of(content, *INPUT_PARTS)))
        else:
            need(role in ("system", "developer"), f"role: unknown value {role}")
            conversation.instruct(text_of(content, *INPUT_PARTS))


def plain(reply, request):
    cut = reply.stop == "length"
    status = "incomplete" if cut else "completed"
    output = []
    if reply.text or not reply.calls:
        part = {"type": "output_text", "text": reply.text, "annotations": []}
        if reply.stop == "refusal":
            part = {"type": "refusal", "refusal": reply.text}
        message = {"type": "message", "id": f"msg_{request.number}", "role": "assistant"}
        output.append({**message, "status": status, "content": [part]})
    for call in reply.calls:
        kind = "custom_tool_call" if call.name in request.conversation.freeform else "function_call"
        item = {"type": kind, "id": f"fc_{call.id}", "call_id": call.id}
        output.append({**item, "name": call.name, CALLS[kind]: call.encoded, "status": status})
    return {
        "id": f"resp_{request.number}",
        "object": "response",
        "created_at": int(request.time),
        "model": request.conversation.model,
        "status": status,
        "error": None,
        "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": usage(reply.usage),
    }


def stream(reply, request):
    for number, (kind, fields) in enumerate(events(plain(reply, request))):
        name = f"response.{kind}"
        yield name, {"type": name, "sequence_number": number, **fields}


def events(response):
    begun = {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
    yield "created", {"response": {**response, **begun}}
    for index, item in enumerate(response["output"]):
        place = {"item_id": item["id"], "output_index": index}
        name = CALLS.get(item["type"])
        blank = {"status": "in_progress", **({name: ""} if name else {"content": []})}
        yield "output_item.added", {"output_index": index, "item": {**item, **blank}}
        if name is None:
            yield from part_events(item["content"][0], {**place, "content_index": 0})
        else:
            for half in halves(item[name]):
                yield f"{item['type']}_{name}.delta", {**place, "delta": half}
            yield f"{item['type']}_{name}.done", {**place, name: item[name]}
        yield "output_item.done", {"output_index": index, "item": item}
    yield response["status"], {"response": response}


def part_events(part, place):
    kind = part["type"]
    name, extra = ("refusal", {}) if kind == "refusal" else ("text", {"logprobs": []})
    yield "content_part.added", {**place, "part": {**part, name: ""}}
    for half in halves(part[name]):
        yield f"{kind}.delta", {**place, **extra, "delta": half}
    yield f"{kind}.done", {**place, **extra, name: part[name]}
    yield "content_part.done", {**place, "part": part}


def usage(used):
    return {
        "input_tokens": used.input,
        "input_tokens_details": {"cached_tokens": used.cached, "cache_write_tokens": 0},
        "output_tokens": used.output,
        "output_tokens_details": {"reasoning_tokens": used.reasoning},
        "total_tokens": used.input + used.output,
    }
