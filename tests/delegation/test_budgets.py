"""Turns, tokens, time and length, and what is left when they run out."""

import json
import time

import pytest
from models import Call, Fail, Hang, Raw, call, calls, cut_off, say
from tools.support import patiently

from .support import every_provider, shell

LOOK = call("search", pattern="x")


@every_provider
def test_a_model_that_loops_runs_out_of_turns(agent):
    def loop(conversation):
        return calls(Call("search", {"pattern": "x"}), text=f"Try {conversation.turn}.")

    outcome, model = agent(loop, "--max-turns=3")
    assert (outcome["status"], outcome["limit"]) == ("limit", "max_turns")
    assert (len(model.requests), outcome["usage"]["turns"]) == (3, 3)
    assert outcome["partial"] == {
        "summary": "Try 0.\nTry 1.\nTry 2.",
        "last_call": 'search {"pattern":"x"}',
    }


def test_there_are_fifty_turns_by_default(agent):
    outcome, model = agent(lambda _: LOOK)
    assert (outcome["limit"], len(model.requests)) == ("max_turns", 50)


@every_provider
def test_malformed_calls_use_up_turns(agent):
    outcome, model = agent(lambda _: calls(Call("search", "{")), "--max-turns=3")
    assert (outcome["limit"], len(model.requests)) == ("max_turns", 3)


def test_a_budget_can_be_spent_exactly(agent):
    outcome, _ = agent([LOOK, "done"], "--max-turns=2", "--max-tokens=220")
    assert outcome["status"] == "ok"


def test_the_turn_that_passes_the_token_budget_makes_no_call(agent, out):
    outcome, _ = agent([LOOK, shell("touch out/late")], "--max-tokens=200", "--allow-write=out")
    assert (outcome["status"], outcome["limit"]) == ("limit", "max_tokens")
    assert (outcome["usage"]["tokens"], list(out.iterdir())) == (220, [])


def test_an_answer_past_the_token_budget_is_partial(agent):
    outcome, _ = agent([say("costly", output=5000)], "--max-tokens=1000")
    assert (outcome["limit"], outcome["partial"]) == ("max_tokens", {"summary": "costly"})


def test_requests_to_the_model_are_not_tool_calls(agent):
    assert agent([LOOK, LOOK, "done"], "--max-calls=2")[0]["status"] == "ok"
    assert agent(lambda _: LOOK, "--max-calls=2")[0]["limit"] == "max_calls"


@every_provider
def test_a_long_answer_is_sent_back_once(agent):
    outcome, model = agent(["x" * 11, "é" * 10], "--max-summary=10")
    assert outcome["result"] == {"summary": "é" * 10}
    assert "11 characters, and may have 10" in model.last().messages[-1].text


def test_a_second_long_answer_is_a_bad_result(agent):
    outcome, model = agent(lambda _: "x" * 2001)
    assert (outcome["status"], len(model.requests)) == ("bad_result", 2)
    assert len(outcome["partial"]["summary"]) == 2000


def test_a_timeout_keeps_the_work_so_far(agent):
    def attempt(seconds):
        first = calls(Call("search", {"pattern": "x"}), text="Halfway.")
        outcome, model = agent([first, Hang()], f"--timeout={seconds}")
        return outcome if len(model.requests) == 2 else None

    outcome = patiently(attempt)
    assert (outcome["status"], outcome["partial"]["summary"]) == ("timeout", "Halfway.")
    assert (outcome["usage"]["tokens"], outcome["evidence"]["calls"]) == (110, {"search": 1})


def test_waiting_on_the_model_is_not_idle(agent):
    def attempt(seconds):
        def slowly(_):
            time.sleep(seconds * 1.5)
            return "done"

        outcome, _ = agent([slowly], f"--idle-timeout={seconds}")
        return None if outcome["status"] == "stalled" else outcome

    assert patiently(attempt)["status"] == "ok"


def test_code_that_hangs_leaves_the_subagent_to_go_on(agent):
    outcome, model = agent([call("run", language="sh", code="sleep 60", timeout=0.1), "gave up"])
    assert (outcome["status"], model.replies()[0]["status"]) == ("ok", "timeout")


def test_attempts_share_one_budget(agent):
    flags = ["--retries=3", "--retry-delay=1ms", "--max-turns=2"]
    outcome, model = agent(lambda _: Fail(400), *flags)
    assert (outcome["limit"], len(model.requests)) == ("max_turns", 2)


def test_cost_is_summed_where_the_provider_gives_it(agent):
    def priced(text, cost):
        choice = {"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
        usage = {"prompt_tokens": 7, "completion_tokens": 3, "cost": cost}
        return Raw(json.dumps({"choices": [choice], "usage": usage}))

    outcome, _ = agent([priced("too long", 0.1), priced("fits", 0.2)], "--max-summary=4")
    assert (outcome["usage"]["tokens"], outcome["usage"]["cost"]) == (20, pytest.approx(0.3))


def test_tokens_are_estimated_where_the_provider_gives_none(agent):
    choice = {"message": {"role": "assistant", "content": "x" * 4000}, "finish_reason": "stop"}
    outcome, _ = agent([Raw(json.dumps({"choices": [choice]}))], "--max-tokens=1000")
    assert (outcome["limit"], outcome["usage"]["output_tokens"]) == ("max_tokens", 1000)
    assert outcome["usage"]["input_tokens"] > 0


@every_provider
def test_the_last_of_the_token_budget_is_the_request_s_cap(agent):
    _, model = agent([LOOK, "done"], "--max-tokens=4200")
    first, last = (conversation.max_tokens for conversation in model.conversations)
    assert first != 4200 and last == 4090


def test_a_turn_that_the_budget_s_cap_cuts_off_is_a_limit(agent):
    step = cut_off("So far")
    step.usage.output = 1000
    outcome, _ = agent([step], "--max-tokens=1000")
    assert (outcome["limit"], outcome["partial"]) == ("max_tokens", {"summary": "So far"})


def test_error_chars_applies_to_a_budget_that_ran_out(agent):
    script = [call("search", pattern="x")] * 2
    outcome, _ = agent(script, "--max-turns=1", "--error-chars=15")
    assert (outcome["status"], outcome["limit"]) == ("limit", "max_turns")
    assert 0 < len(outcome["error"]) <= 15
