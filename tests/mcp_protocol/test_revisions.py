"""What revision 2026-07-28 asks of the dispatcher's client, and what older servers still get."""

import pytest
from events import column
from harness import parse
from tools.support import DECOY, call, calls, result_of, script

from .support import CONFIG, HANDSHAKE, TRANSPORTS, saying, text_of


def requests(dispatcher):
    return parse((dispatcher.cwd / "requests").read_text())


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_an_older_server_gets_its_handshake_at_once(dispatcher, scripted, transport):
    scripted(transport)
    assert text_of(call(dispatcher, "s.rounds", {"count": 0}, CONFIG)) == ""
    sent = requests(dispatcher)
    assert column(sent, "method") == ["initialize", "notifications/initialized", "tools/call"]
    assert sent[0]["params"]["protocolVersion"] == HANDSHAKE


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_an_empty_cursor_leads_to_the_next_page(dispatcher, scripted, transport):
    scripted(transport, "--stateless")
    listed = call(dispatcher, "tools", {}, CONFIG, tools="s.*")
    assert column(listed, "name") == ["s.locate", "s.rename", "s.rounds", "s.say"]


@pytest.mark.parametrize("transport", ["json", "events"])
def test_a_marked_argument_is_repeated_in_a_header(dispatcher, scripted, transport):
    scripted(transport, "--stateless")
    wanted = [("s.locate", {"region": "west"}), ("s.locate", {"region": "é"})]
    replies = calls(dispatcher, wanted, CONFIG)
    assert list(map(text_of, replies)) == ["west", "=?base64?w6k=?="]
    assert column(requests(dispatcher), "method")[2:] == ["tools/list"] * 2 + ["tools/call"] * 2


def test_a_header_that_has_been_renamed_is_looked_up_again(dispatcher, scripted):
    scripted("json", "--stateless")
    wanted = [("s.rename", {"to": "Zone"}), ("s.locate", {"region": "west"}), ("s.locate", {})]
    _, located, refused = calls(dispatcher, wanted, CONFIG)
    assert text_of(located) == "west"
    assert refused == {"code": "failed", "message": "s: a header is missing"}


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_call_is_sent_again_with_the_state_that_the_server_gave(dispatcher, scripted, transport):
    scripted(transport, "--stateless")
    replies = calls(dispatcher, [("s.rounds", {"count": 3}), ("s.rounds", {"count": 1})], CONFIG)
    assert list(map(text_of, replies)) == ["xxx", "x"]


def test_the_rounds_of_a_call_are_bounded(dispatcher, scripted):
    scripted("stdio", "--stateless")
    error = call(dispatcher, "s.rounds", {"count": 1000}, CONFIG)
    assert error["code"] == "failed" and "after 32 rounds" in error["message"]


def test_a_question_for_a_person_is_an_error(dispatcher, scripted):
    scripted("stdio", "--stateless")
    form = {"message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}}
    inputs = {"sure": {"method": "elicitation/create", "params": form}}
    asking = saying(result={"resultType": "input_required", "inputRequests": inputs})
    error = call(dispatcher, *asking, CONFIG)
    assert error["code"] == "failed" and "input from a person" in error["message"]
    assert column(requests(dispatcher), "method").count("tools/call") == 1


@pytest.mark.parametrize(
    "language, code",
    [
        (
            "python",
            """
            try:
                subagent.call("s.say", subagent.input)
            except subagent.ToolError as error:
                subagent.result([str(error), error.data])
            """,
        ),
        (
            "node",
            """subagent.call("s.say", subagent.input)
                .catch((error) => subagent.result([error.message, error.data]))""",
        ),
    ],
    ids=["python", "node"],
)
def test_an_error_keeps_its_structured_content(dispatcher, scripted, language, code):
    scripted("stdio")
    content = [{"type": "text", "text": "no"}]
    details = {"retry": 5, "seen": "$API_TOKEN"}
    _, params = saying(result={"isError": True, "content": content, "structuredContent": details})
    words = [CONFIG, "--allow-tool=s.say", *script(language, code, params)]
    message, data = result_of(dispatcher.run(*words, env={"API_TOKEN": DECOY}))
    assert message == 'failed: s: no {"retry":5,"seen":"***"}'
    assert data == {"retry": 5, "seen": "***"}


def test_a_shell_script_sees_structured_content_in_the_message(dispatcher, scripted):
    scripted("stdio")
    _, params = saying(result={"isError": True, "content": [], "structuredContent": [5]})
    code = 'subagent result "$(subagent quote "$(subagent call s.say "$(subagent input)" 2>&1)")"'
    words = [CONFIG, "--allow-tool=s.say", *script("sh", code, params)]
    assert result_of(dispatcher.run(*words)) == "ToolError: failed: s: [5]"
