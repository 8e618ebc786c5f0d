"""Each wire format: answers, calls, and all the ways in which a provider fails."""

import json

import pytest
from models import Call, Drop, Fail, Raw, call, calls, cut_off, empty, refuse, say

from .support import MODELS, NOTHING, every_provider

pytestmark = every_provider
AT_ONCE = {"Retry-After": 0}


def test_a_goal_gets_a_summary(agent, provider):
    outcome, model = agent(["Forty-two, naïvely."], "--context=six sevens", goal="multiply them")
    assert (outcome["id"], outcome["status"]) == ("goal", "ok")
    assert (outcome["result"], outcome["evidence"]) == ({"summary": "Forty-two, naïvely."}, NOTHING)
    [request] = model.requests
    assert request.format.startswith(provider)
    assert request.conversation.model == MODELS[provider]
    [message] = request.conversation.messages
    assert "multiply them" in message.text and "six sevens" in message.text
    assert sorted(request.conversation.tools) == ["read_file", "run", "search"]


def test_tools_answer_the_model_and_not_the_parent(dispatcher, agent):
    dispatcher.write("notes", "a needle\n")
    steps = [call("read_file", path="notes"), call("search", pattern="needle")]
    outcome, model = agent([*steps, call("run", code="print(6 * 7)"), "done"])
    read, found, ran = model.replies()
    assert (read, ran["result"]) == ({"content": "a needle\n"}, 42)
    assert [match["text"] for match in found["matches"]] == ["a needle"]
    assert outcome["status"] == "ok" and "needle" not in json.dumps(outcome)


def test_every_built_in_tool_has_a_schema_that_the_provider_takes(agent):
    _, model = agent(["done"], "--allow-tool=*", "--role=orchestrator")
    tools = model.last().tools
    assert set(tools) == {"read_file", "write_file", "edit_file", "search", "http", "run", "spawn"}
    assert "goal" in tools["spawn"]["properties"]


def test_parallel_calls_overlap_and_keep_their_places(agent, site):
    urls = [site.url("gather", count=3, text=text) for text in "abc"]
    step = calls(*(Call("http", {"url": url}) for url in urls), text="All at once.")
    _, model = agent([step, "done"], "--allow-tool=http", site.grant)
    assert [result.call.arguments["url"] for result in model.last().results] == urls
    replies = [(reply["status"], reply["body"]) for reply in model.replies()]
    assert replies == [(200, "a"), (200, "b"), (200, "c")]


@pytest.mark.parametrize(
    "wrong",
    [Call("read_file", '{"path": "no'), Call("read_file", {"file": 1}), Call("teleport")],
    ids=["not-json", "wrong-params", "unknown-tool"],
)
def test_a_malformed_call_goes_back_as_an_error(dispatcher, agent, wrong):
    dispatcher.write("notes", "text")
    outcome, model = agent([calls(wrong), call("read_file", path="notes"), "done"])
    assert "error" in model.conversations[1].messages[-1].text.lower()
    assert (outcome["status"], model.replies()[-1]) == ("ok", {"content": "text"})


def test_a_large_reply_keeps_its_head_and_tail(dispatcher, agent):
    dispatcher.write("big", f"HEAD{'é' * 500_000}TAIL")
    _, model = agent([call("read_file", path="big"), "done"])
    [text] = model.reply_texts()
    assert len(text.encode()) < 17 << 10
    assert all(part in text for part in ["HEAD", "bytes left out", "TAIL"])


def test_the_replies_of_one_turn_are_bounded_together(dispatcher, agent):
    dispatcher.write("big", "x" * 50_000)
    _, model = agent([calls(*[Call("read_file", {"path": "big"})] * 20), "done"])
    sizes = [len(text) for text in model.reply_texts()]
    assert len(sizes) == 20 and sum(sizes) < 68 << 10


def test_passing_failures_are_retried_and_are_not_turns(agent):
    failures = [Drop(), *(Fail(status, headers=AT_ONCE) for status in (429, 500, 529))]
    outcome, model = agent([*failures, "done"], "--max-turns=1")
    assert (outcome["status"], outcome["usage"]["turns"], len(model.requests)) == ("ok", 1, 5)
    assert all(request.body == model.requests[0].body for request in model.requests)


def test_retries_end(agent):
    outcome, model = agent(lambda _: Fail(503, "overloaded", AT_ONCE))
    assert (outcome["status"], len(model.requests)) == ("failed", 5)
    assert "503" in outcome["error"] and "overloaded" in outcome["error"]


def test_retry_after_is_waited_for(agent):
    outcome, _ = agent([Fail(429, headers={"Retry-After": 200}), "too soon"], "--timeout=1s")
    assert outcome["status"] == "timeout"


@pytest.mark.parametrize("when", [3600, "Fri, 01 Jan 2100 00:00:00 GMT"])
def test_a_distant_retry_after_fails_at_once(agent, when):
    outcome, model = agent([Fail(429, "out of quota", {"Retry-After": when})])
    assert (outcome["status"], len(model.requests)) == ("failed", 1)
    assert "out of quota" in outcome["error"]


def test_a_wrong_key_is_not_retried(dispatcher, start_model, provider):
    model = start_model([])
    env = {f"{provider.upper()}_API_KEY": "decoy-wrong-key"}
    ended = dispatcher.call("agent", *model.flags, "main", env=env)
    outcome = json.loads(ended.stdout)
    assert (ended.returncode, outcome["status"], len(model.requests)) == (2, "failed", 1)
    assert "401" in outcome["error"] and "invalid API key" in outcome["error"]


UNUSABLE = {
    "refusal": (refuse(), "refused"),
    "cut-off": (cut_off("The answer is"), "cut off"),
    "empty": (empty(), "empty"),
    "blank": (say(" \n"), "empty"),
    "bad-request": (Fail(400, "too long a prompt"), "too long a prompt"),
    "web-page": (Raw("<html>", headers={"Content-Type": "text/html"}), "--base-url"),
    "other-json": (Raw("{}"), "answer"),
}


@pytest.mark.parametrize("kind", UNUSABLE)
def test_an_unusable_answer_is_never_ok(agent, kind):
    step, cause = UNUSABLE[kind]
    outcome, _ = agent([step])
    assert outcome["status"] == "failed" and "result" not in outcome
    assert cause in outcome["error"]


def test_a_cut_off_turn_is_paid_for_and_makes_no_call(agent, out):
    write = Call("write_file", {"path": "out/half", "content": "hal"})
    flags = ["--allow-tool=write_file", "--allow-write=out"]
    outcome, _ = agent([cut_off("So far", write)], *flags)
    assert (outcome["status"], outcome["partial"]["summary"]) == ("failed", "So far")
    assert (outcome["usage"]["tokens"], list(out.iterdir())) == (110, [])


def test_usage_counts_cached_and_reasoning_tokens_once(agent):
    last = say("done", input=1000, cached=600, output=50, reasoning=20)
    outcome, _ = agent([call("search", pattern="x"), last])
    used = {"turns": 2, "tokens": 1160, "input_tokens": 1100, "output_tokens": 60}
    assert outcome["usage"] == used
