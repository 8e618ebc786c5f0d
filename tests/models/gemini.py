"""Gemini generateContent, in its camel-case spelling.

For a model named gemini-1 or gemini-2, calls have no ids. For any other they do, and the first of a
turn has a thought signature that must come back. Malformed arguments never reach a client: it gets
the finish reason MALFORMED_FUNCTION_CALL.
"""

import json
import re

from .conversation import Call, Conversation, Message
from .wire import at_least, declare, filled, get, halves, need, only

PATH = r".*/models/([^/:]+):(generateContent|streamGenerateContent)"
FIELDS = """
    cachedContent contents generationConfig labels model safetySettings serviceTier store
    systemInstruction toolConfig tools
"""
PART_FIELDS = "fileData functionCall functionResponse inlineData text thought thoughtSignature"
SCHEMA_FIELDS = """
    anyOf default description enum example format items maxItems maxLength maxProperties maximum
    minItems minLength minProperties minimum nullable pattern properties propertyOrdering required
    title type
"""
SIGNATURE = "c2lnbmF0dXJl"
ERROR_STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


def key(request):
    return request.headers.get("x-goog-api-key") or request.query.get("key")


def read(request):
    body = request.body
    only(body, FIELDS)
    model, method = re.fullmatch(PATH, request.path).groups()
    conversation = Conversation(model, method == "streamGenerateContent")
    need(not conversation.stream or request.query.get("alt") == "sse", "a stream needs alt=sse")
    conversation.max_tokens = at_least(
        get(body, "generationConfig", dict, {}), "maxOutputTokens", 1
    )
    if instruction := get(body, "systemInstruction", dict, None):
        conversation.instruct(spoken(parts_of(instruction)))
    for tool in get(body, "tools", list, []):
        for function in get(tool, "functionDeclarations", list, []):
            read_function(function, conversation)
    for content in filled(body, "contents", list):
        read_content(content, conversation)
    messages = conversation.messages
    need(messages and messages[-1].role != "assistant", "contents must end with a user turn")
    return conversation


def read_function(function, conversation):
    subset = get(function, "parameters", dict, None)
    full = get(function, "parametersJsonSchema", dict, None)
    need(subset is None or full is None, "parameters and parametersJsonSchema exclude each other")
    if subset is not None:
        check_schema(subset)
    name = get(function, "name", str)
    declare(conversation, name, subset or full, r"[a-zA-Z_][a-zA-Z0-9_.:-]{0,127}")


def check_schema(schema):
    """`parameters` takes a subset of OpenAPI, and not JSON Schema."""
    only(schema, SCHEMA_FIELDS)
    if get(schema, "type", str, "").lower() == "array":
        check_schema(get(schema, "items", dict))
    for inner in [*get(schema, "properties", dict, {}).values(), *get(schema, "anyOf", list, [])]:
        check_schema(inner)


def read_content(content, conversation):
    messages = conversation.messages
    role, parts = get(content, "role", str, "user"), parts_of(content)
    need(role in ("user", "model"), f"role: unknown value {role}")
    asked = list(messages[-1].calls) if messages else []
    calling = [part for part in parts if "functionCall" in part]
    responses = [
        get(part, "functionResponse", dict) for part in parts if "functionResponse" in part
    ]
    need(len(responses) == len(asked), "each function call needs a response in the next turn")
    if role == "user":
        need(not calling, "a function call must be in a model turn")
        messages.extend(read_response(response, asked) for response in responses)
        if spoken(parts) or not responses:
            messages.append(Message("user", spoken(parts)))
        return
    need(not responses, "a function response must be in a user turn")
    if calling:
        need(messages and messages[-1].role != "assistant", "a call must follow a user turn")
        signed = is_old(conversation) or calling[0].get("thoughtSignature")
        need(signed, "function call is missing a thoughtSignature")
    calls = [read_call(part["functionCall"]) for part in calling]
    messages.append(Message("assistant", spoken(parts), calls))


def read_call(call):
    return Call(filled(call, "name", str), get(call, "args", dict, {}), get(call, "id", str, None))


def read_response(response, asked):
    """The result's text is its only string, or else all of it as JSON."""
    name, id = get(response, "name", str), get(response, "id", str, None)
    call = next((call for call in asked if call.name == name and call.id in (None, id)), None)
    need(call, f"function response {name} (id {id}) answers no call")
    asked.remove(call)
    value = get(response, "response", dict)
    strings = [inner for inner in value.values() if isinstance(inner, str)]
    text = strings[0] if len(value) == len(strings) == 1 else json.dumps(value)
    return Message("tool", text, call=call, is_error="error" in value)


def parts_of(content):
    parts = filled(content, "parts", list)
    for part in parts:
        only(part, PART_FIELDS)
        need(part, "a part must hold data")
    return parts


def spoken(parts):
    return "\n".join(get(part, "text", str) for part in parts if "text" in part)


def is_old(conversation):
    return conversation.model.startswith(("gemini-1", "gemini-2"))


def plain(reply, request):
    finish = {"end": "STOP", "length": "MAX_TOKENS", "refusal": "SAFETY"}[reply.stop]
    parts = [{"text": reply.text}] if reply.text and reply.stop != "refusal" else []
    if not any(call.malformed for call in reply.calls):
        parts += function_calls(reply.calls, request.conversation)
    elif reply.stop == "end":
        finish = "MALFORMED_FUNCTION_CALL"
    used = reply.usage
    usage = {
        "promptTokenCount": used.input,
        "cachedContentTokenCount": used.cached,
        "candidatesTokenCount": used.output - used.reasoning,
        "thoughtsTokenCount": used.reasoning,
        "totalTokenCount": used.input + used.output,
    }
    usage = {name: count for name, count in usage.items() if count}
    return {**envelope(request, parts, finishReason=finish), "usageMetadata": usage}


def stream(reply, request):
    last = plain(reply, request)
    parts = last["candidates"][0]["content"].get("parts")
    if parts and "text" in parts[0]:
        *earlier, parts[0]["text"] = halves(reply.text)
        for half in earlier:
            yield None, envelope(request, [{"text": half}])
    yield None, last


def error(status, message):
    name = ERROR_STATUSES.get(status, "INTERNAL")
    return {"error": {"code": status, "message": message, "status": name}}


def function_calls(calls, conversation):
    parts = [{"functionCall": {"name": call.name, "args": call.arguments}} for call in calls]
    if parts and not is_old(conversation):
        parts[0]["thoughtSignature"] = SIGNATURE
        for part, call in zip(parts, calls):
            part["functionCall"]["id"] = call.id
    return parts


def envelope(request, parts, **fields):
    """Empty lists are left out, as in all JSON that is made from protocol buffers."""
    content = {"role": "model", "parts": parts} if parts else {"role": "model"}
    return {
        "candidates": [{"index": 0, "content": content, **fields}],
        "modelVersion": request.conversation.model,
        "responseId": f"response-{request.number}",
    }
