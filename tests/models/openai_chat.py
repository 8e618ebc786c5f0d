"""OpenAI Chat Completions."""

from .conversation import Call, Conversation, Message
from .wire import Pending, at_least, bearer, declare, filled, get, halves, need, only, text_of

PATH = r".*/chat/completions"
FIELDS = """
    audio frequency_penalty function_call functions logit_bias logprobs max_completion_tokens
    max_tokens messages metadata modalities model moderation n parallel_tool_calls prediction
    presence_penalty prompt_cache_key prompt_cache_options prompt_cache_retention reasoning_effort
    response_format safety_identifier seed service_tier stop store stream stream_options temperature
    tool_choice tools top_logprobs top_p user verbosity web_search_options
"""
ERROR_CODES = {401: "invalid_api_key", 404: "model_not_found", 429: "rate_limit_exceeded"}

key = bearer


def read(request):
    body = request.body
    only(body, FIELDS)
    conversation = Conversation(filled(body, "model", str), get(body, "stream", bool, False))
    limits = [at_least(body, name, 1) for name in ("max_completion_tokens", "max_tokens")]
    need(not all(limits), "max_tokens and max_completion_tokens exclude each other")
    conversation.max_tokens = limits[0] or limits[1]
    need(conversation.stream or not body.get("stream_options"), "stream_options needs stream")
    need(body.get("tools") != [], "tools: must not be empty")
    need(body.get("tools") or not body.get("tool_choice"), "tool_choice needs tools")
    for tool in get(body, "tools", list, []):
        need(get(tool, "type", str) == "function", "a tool's type must be function")
        function = get(tool, "function", dict)
        declare(conversation, get(function, "name", str), get(function, "parameters", dict, None))
    pending = Pending()
    for message in filled(body, "messages", list):
        read_message(message, conversation, pending)
    pending.settled()
    return conversation


def read_message(message, conversation, pending):
    role = get(message, "role", str)
    if role == "tool":
        call = pending.answer(get(message, "tool_call_id", str))
        text = text_of(get(message, "content", (str, list)), "text")
        conversation.messages.append(Message("tool", text, call=call))
        return
    pending.settled()
    if role == "assistant":
        need(message.get("tool_calls") != [], "tool_calls: must not be empty")
        calls = [pending.add(read_call(call)) for call in get(message, "tool_calls", list, [])]
        content = get(message, "content", (str, list), None)
        need(calls or content is not None, "content: required without tool_calls")
        text = text_of(content or "", "text", "refusal")
        conversation.messages.append(Message(role, text, calls))
    elif role == "user":
        content = get(message, "content", (str, list))
        text = text_of(content, "text", "image_url", "input_audio", "file")
        conversation.messages.append(Message(role, text))
    else:
        need(role in ("system", "developer"), f"role: unknown value {role}")
        conversation.instruct(text_of(get(message, "content", (str, list)), "text"))


def read_call(call):
    need(get(call, "type", str) == "function", "a tool call's type must be function")
    function = get(call, "function", dict)
    name, arguments = filled(function, "name", str), get(function, "arguments", str)
    return Call.decode(name, arguments, filled(call, "id", str))


def plain(reply, request):
    message = {"role": "assistant", "content": None, "refusal": None}
    message[text_field(reply)] = reply.text or (None if reply.calls else "")
    if reply.calls:
        message["tool_calls"] = [tool_call(call, call.encoded) for call in reply.calls]
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": finish(reply)}
    return envelope(request, "chat.completion", choices=[choice], usage=usage(reply.usage))


def stream(reply, request):
    def chunk(finish_reason=None, **delta):
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return None, envelope(request, "chat.completion.chunk", choices=[choice])

    yield chunk(role="assistant", content="")
    for half in halves(reply.text):
        yield chunk(**{text_field(reply): half})
    for index, call in enumerate(reply.calls):
        yield chunk(tool_calls=[{"index": index, **tool_call(call, "")}])
        for half in halves(call.encoded):
            yield chunk(tool_calls=[{"index": index, "function": {"arguments": half}}])
    yield chunk(finish(reply))
    if (request.body.get("stream_options") or {}).get("include_usage"):
        yield None, envelope(request, "chat.completion.chunk", choices=[], usage=usage(reply.usage))
    yield None, "[DONE]"


def error(status, message):
    kind = "server_error" if status >= 500 else "invalid_request_error"
    code = ERROR_CODES.get(status)
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def envelope(request, kind, **fields):
    id, model = f"chatcmpl-{request.number}", request.conversation.model
    return {"id": id, "object": kind, "created": int(request.time), "model": model, **fields}


def text_field(reply):
    return "refusal" if reply.stop == "refusal" else "content"


def tool_call(call, arguments):
    function = {"name": call.name, "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function}


def finish(reply):
    if reply.stop == "length":
        return "length"
    return "tool_calls" if reply.calls else "stop"


def usage(used):
    return {
        "prompt_tokens": used.input,
        "completion_tokens": used.output,
        "total_tokens": used.input + used.output,
        "prompt_tokens_details": {"cached_tokens": used.cached},
        "completion_tokens_details": {"reasoning_tokens": used.reasoning},
    }
