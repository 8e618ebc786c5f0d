"""What servers that only resemble OpenAI's answer."""

import json

from models import Raw


def reply(content, finish_reason="stop", **more):
    message = {"role": "assistant", "content": content, **more}
    return Raw(json.dumps({"choices": [{"message": message, "finish_reason": finish_reason}]}))


def test_an_empty_refusal_is_none(agent):
    assert agent([reply("done", refusal="")])[0]["result"] == {"summary": "done"}


def test_a_stop_for_calls_that_are_missing_is_no_answer(agent):
    outcome, _ = agent([reply("I will look.", "tool_calls"), "done"])
    assert outcome["result"] == {"summary": "done"}
