"""Calling the tools of the user's servers, finding them, and being granted them."""

from contextlib import closing

import pytest
from events import column
from serve.support import Server
from tools.support import MIB, call, calls, result_of, script

from .support import CONFIG, calling, configure, noted, text_of, toy

GETTERS = ["toy.get_args", "toy.get_env", "toy.get_pid"]


@pytest.fixture(autouse=True)
def servers(dispatcher):
    configure(dispatcher, toy=toy(), other=toy())


def test_text_and_numbers_pass_unchanged(dispatcher):
    params = {"text": "é\n\u2028", "nested": [{"none": None}], "n": 2**63 + 1, "x": 0.1}
    params["big"] = [2**64 + 1, -(10**400)]
    assert call(dispatcher, "toy.echo", params, CONFIG) == {
        "content": [{"type": "text", "text": "echoed"}],
        "structuredContent": params,
    }


def test_many_calls_at_once_get_their_own_replies(dispatcher):
    code = """
        replies = subagent.call_many([("toy.echo", {"n": n}) for n in range(300)])
        subagent.result([reply["structuredContent"]["n"] for reply in replies])
    """
    outcome = dispatcher.run(CONFIG, "--allow-tool=toy.echo", *script("python", code))
    assert result_of(outcome) == list(range(300))


def test_errors(dispatcher):
    why = {"message": "no"}
    wanted = [("toy.fail", why), ("toy.reject", why), ("toy.rejct", {}), ("tyo.echo", {})]
    failed, rejected, no_tool, no_server = calls(dispatcher, wanted, CONFIG, tools="toy.*")
    assert failed == {"code": "failed", "message": "toy: no"}
    assert rejected == {"code": "invalid_params", "message": "toy: no"}
    assert no_tool["code"] == no_server["code"] == "unknown_tool"
    assert "the nearest are toy.reject" in no_tool["message"]
    assert "toy.*" in no_server["message"]


def test_a_large_reply_arrives_whole(dispatcher):
    code = f"print([len(subagent.call('toy.big', bytes={3 * MIB})['content'][0]['text'])])"
    outcome = dispatcher.run(CONFIG, "--allow-tool=toy.big", *script("python", code))
    assert result_of(outcome) == [3 * MIB]


@pytest.mark.parametrize("size", [5 * MIB, 17 * MIB])
def test_an_oversized_reply_fails_only_its_call(dispatcher, size):
    big, pid = calls(dispatcher, [("toy.big", {"bytes": size}), ("toy.get_pid", {})], CONFIG)
    assert big["code"] == "too_large"
    assert noted(dispatcher, "starts") == [text_of(pid)]


@pytest.mark.parametrize(
    "language, code",
    [
        (
            "python",
            """subagent.result(
                [subagent.tools(), subagent.tools("GET pid"), subagent.call("toy.echo", n=1)])""",
        ),
        (
            "node",
            """Promise.all([subagent.tools(), subagent.tools("GET pid"),
                subagent.call("toy.echo", {n: 1})]).then(subagent.result)""",
        ),
        (
            "sh",
            """reply=$(subagent call toy.echo '{"n": 1}')
            subagent result "[$(subagent tools),$(subagent tools 'GET pid'),$reply]" """,
        ),
    ],
    ids=["python", "node", "sh"],
)
def test_the_list_is_brief_and_a_search_gives_schemas(dispatcher, language, code):
    outcome = dispatcher.run(CONFIG, "--allow-tool=toy.*", *script(language, code))
    listed, [found], reply = result_of(outcome)
    assert (len(listed), listed[0]["name"], listed[-1]["name"]) == (10, "toy.big", "toy.reject")
    assert all("schema" not in tool and len(tool["description"]) <= 120 for tool in listed)
    assert (found["name"], found["params"]) == ("toy.get_pid", ["message"])
    assert found["schema"]["properties"] == {"message": {"type": "string"}}
    assert len(found["description"]) > 300
    assert reply["structuredContent"] == {"n": 1}


@pytest.mark.parametrize(
    "patterns, names",
    [
        ("toy.echo", ["toy.echo"]),
        ("toy.get_*", GETTERS),
        ("toy.{echo,big},search", ["search", "toy.big", "toy.echo"]),
        ("{toy.big,other.echo}", ["other.echo", "toy.big"]),
        ("*.echo", ["other.echo", "toy.echo"]),
        ("search", ["search"]),
    ],
)
def test_a_script_sees_and_reaches_only_what_it_is_granted(dispatcher, patterns, names):
    listed, denied = calls(dispatcher, [("tools", {}), ("toy.die", {})], CONFIG, tools=patterns)
    assert column(listed, "name") == names
    assert denied["code"] == "denied"


@pytest.mark.parametrize("cursor", ["", "9"], ids=["empty", "repeated"])
def test_a_list_ends_at_a_cursor_that_leads_nowhere(dispatcher, cursor):
    configure(dispatcher, toy=toy(env={"LAST_CURSOR": cursor}))
    assert len(call(dispatcher, "tools", {}, CONFIG, tools="toy.*")) == 10


def test_a_denial_names_the_grant(dispatcher):
    outcome = dispatcher.run(CONFIG, *script("python", "subagent.call('toy.echo')"))
    assert outcome["status"] == "denied"
    outcome = dispatcher.run(
        CONFIG, "--allow-tool=toy.big", *script("python", "subagent.call('toy.echo')")
    )
    assert (outcome["status"], outcome["hint"]) == ("denied", "--allow-tool toy.echo")
    assert noted(dispatcher, "starts") == []


def test_a_grant_for_no_server_is_refused(dispatcher):
    outcome = dispatcher.run(CONFIG, "--allow-tool=tyo.*", "--sh", "echo {}")
    assert outcome["status"] == "not_started"
    assert "toy.*" in outcome["error"]


@pytest.mark.parametrize("through", ["spawn", "serve", "mcp"])
def test_a_child_can_only_narrow(dispatcher, connect, through):
    narrowed = {
        (): GETTERS,
        ("toy.*",): GETTERS,
        ("*.*",): GETTERS,
        ("toy.*_pid", "other.*"): ["toy.get_pid"],
        ("toy.get_env",): ["toy.get_env"],
    }
    wanted = ["tools", "toy.echo", "other.get_pid"]
    tasks = [calling(*wanted, **({"allow_tool": own} if own else {})) for own in narrowed]
    tasks += [calling(allow_tool=[more]) for more in ["toy.echo", "other.get_pid"]]
    flags = [CONFIG, "--allow-tool=toy.get_*"]
    if through == "spawn":
        outcomes = calls(dispatcher, [("spawn", task) for task in tasks], *flags, tools="spawn")
    elif through == "serve":
        with closing(Server(dispatcher.start("serve", *flags))) as host:
            outcomes = [host.run(**task) for task in tasks]
    else:
        client = connect(*flags)
        outcomes = [client.run(**task) for task in tasks]
    for outcome, names in zip(outcomes, narrowed.values()):
        listed, *denied = result_of(outcome)
        assert [name for name in column(listed, "name") if name != "spawn"] == names
        assert column(denied, "code") == ["denied"] * 2
    assert column(outcomes[-2:], "status") == ["not_started"] * 2
    assert len(noted(dispatcher, "starts")) == 1
