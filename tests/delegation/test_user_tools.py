"""Named tools and the tools of MCP servers, offered to a model."""

import json

from mcp_protocol.support import CONFIG, configure, toy
from models import Call, call, calls

from .support import Crowd, by_goal, done, every_provider


@every_provider
def test_a_named_tool_keeps_its_secret(dispatcher, agent):
    config = """
        [tool.ticket]
        description = "Opens a ticket: {title}"
        code = '''
        import os, subagent
        subagent.result([subagent.input["title"], len(os.environ["TOKEN"])])
        '''
        secret = ["TOKEN=decoy-token"]

        [tool.withheld]
        code = "print(1)"
    """
    dispatcher.write("tools.toml", config)
    script = [call("ticket", title="Full"), done]
    outcome, model = agent(script, "--config=tools.toml", "--allow-tool=ticket")
    assert (list(model.last().tools), model.replies()) == (["ticket"], [["Full", 11]])
    sent = json.dumps(model.requests[-1].body)
    assert "Opens a ticket" in sent and "decoy-token" not in sent
    assert outcome["evidence"]["calls"] == {"ticket": 1}


@every_provider
def test_an_mcp_server_s_tools_come_with_their_schemas(dispatcher, agent):
    configure(dispatcher, toy=toy())
    script = [call("toy__echo", message="hello"), call("toy__fail", message="broken"), done]
    outcome, model = agent(script, CONFIG, "--allow-tool=toy.echo", "--allow-tool=toy.fail")
    tools = model.last().tools
    assert sorted(tools) == ["toy__echo", "toy__fail"]
    assert list(tools["toy__echo"]["properties"]) == ["message"]
    echoed, failed = model.replies()
    assert echoed["structuredContent"] == {"message": "hello"}
    assert "broken" in failed["error"]["message"]
    assert outcome["evidence"]["calls"] == {"toy.echo": 1, "toy.fail": 1}


def test_an_mcp_tool_that_was_not_granted_is_refused(dispatcher, agent):
    configure(dispatcher, toy=toy())
    _, model = agent([call("toy__get_pid"), done], CONFIG, "--allow-tool=toy.echo")
    assert "error" in model.replies()[0]


def test_a_broken_mcp_server_fails_before_the_model_is_paid(dispatcher, agent):
    configure(dispatcher, broken={"command": "false"})
    outcome, model = agent([], CONFIG, "--allow-tool=broken.*")
    assert (outcome["status"], model.requests) == ("failed", [])
    assert "broken" in outcome["error"]


def test_a_named_tool_can_be_a_goal_with_one_place_for_both(dispatcher, start_model):
    model = start_model(by_goal(main=[call("expert", topic="tides"), done], advise=[done]))
    config = f"""
        [model]
        model = "{model.name}"
        base_url = "{model.url}"

        [tool.expert]
        goal = "advise"
    """
    dispatcher.write("tools.toml", config)
    flags = ["--config=tools.toml", "--allow-tool=expert", "--max-agents=1"]
    dispatcher.lines("agent", *flags, "main")
    assert model.replies() == [{"summary": "advise done"}]
    assert "tides" in model.last("advise").goal


def with_helper(dispatcher, model):
    config = f'[model]\nmodel = "{model.name}"\nbase_url = "{model.url}"\n'
    dispatcher.write("tools.toml", f'{config}[tool.helper]\ngoal = "help"\n')
    return ["agent", "--config=tools.toml", "--allow-tool=helper"]


def test_a_named_goal_spends_its_caller_s_budget(dispatcher, start_model):
    model = start_model(
        by_goal(main=[call("helper"), done], help=[call("search", pattern="x")] * 9)
    )
    [outcome] = dispatcher.lines(*with_helper(dispatcher, model), "--max-turns=3", "main")
    assert (outcome["limit"], model.goals) == ("max_turns", ["main", "help", "help"])
    assert (outcome["usage"]["tokens"], outcome["evidence"]["calls"]) == (
        330,
        {"helper": 1, "search": 2},
    )


def test_named_goals_queue_for_max_agents(dispatcher, start_model):
    crowd = Crowd(2)
    model = start_model(by_goal(main=[calls(*[Call("helper", {})] * 6), done], help=[crowd]))
    dispatcher.lines(*with_helper(dispatcher, model), "--max-agents=2", "main")
    assert (model.replies(), crowd.most) == ([{"summary": "help done"}] * 6, 2)


def test_what_a_named_tool_writes_is_in_the_evidence(dispatcher, agent, out):
    config = """
        [tool.save]
        language = "sh"
        code = "touch out/saved; echo {}"
        allow_write = ["out"]
    """
    dispatcher.write("tools.toml", config)
    outcome, _ = agent([call("save"), done], "--config=tools.toml", "--allow-tool=save")
    assert outcome["evidence"]["files_changed"] == [str(out / "saved")]


def test_a_secret_in_a_tool_s_error_is_not_sent_to_the_provider(dispatcher, agent):
    # The server inherits the variable and expands it in its error. A name like TOKEN would be
    # masked anyway, as a credential of the server.
    configure(dispatcher, toy=toy())
    script = [call("toy__fail", message="$PHRASE has expired"), done]
    flags = [CONFIG, "--allow-tool=toy.fail", "--secret=PHRASE"]
    _, model = agent(script, *flags, env={"PHRASE": "decoy-token"})
    assert "*** has expired" in model.replies()[0]["error"]["message"]
    assert "decoy-token" not in json.dumps([request.body for request in model.requests])
