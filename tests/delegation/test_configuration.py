"""Choosing the model, and the ways to give a goal."""

import json

import pytest
from events import column
from models import Server

from .support import done, every_provider, summaries


def test_without_a_model_the_error_says_what_to_set(dispatcher):
    ended = dispatcher.call("agent", "main")
    assert ended.returncode == 3
    assert "--model PROVIDER/NAME" in ended.stdout + ended.stderr


@every_provider
def test_without_a_key_the_error_names_its_variable(dispatcher, provider):
    variable = f"{provider.upper()}_API_KEY"
    del dispatcher.env[variable]
    # A dry run, since this is the provider's real URL.
    ended = dispatcher.call("agent", "--dry-run", f"--model={provider}/any", "main")
    assert ended.returncode == 3 and f"set {variable}" in ended.stdout + ended.stderr


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--model=gpt-5", "PROVIDER/NAME"),
        ("--model=acme/large", "openai/NAME and --base-url"),
        ("--base-url=127.0.0.1:1", "http://"),
        ("--max-turns=0", "--max-turns"),
    ],
)
def test_a_bad_setting_runs_nothing(dispatcher, start_model, flag, cause):
    model = start_model([])
    others = [other for other in model.flags if other.split("=")[0] != flag.split("=")[0]]
    ended = dispatcher.call("agent", *others, flag, "main")
    assert (ended.returncode, model.requests) == (3, [])
    assert cause in ended.stdout + ended.stderr


@pytest.mark.parametrize("path", ["", "/v1", "/v1/"])
def test_a_local_server_needs_no_key(dispatcher, path):
    del dispatcher.env["OPENAI_API_KEY"]
    with Server([done], key=None) as model:
        flags = ["--model=openai/org/small", f"--base-url={model.url}{path}"]
        assert summaries(dispatcher.lines("agent", *flags, "main")) == ["main done"]
    [request] = model.requests
    assert (request.path, request.conversation.model) == ("/v1/chat/completions", "org/small")


def test_ollama_is_sent_nobody_s_key(dispatcher):
    with Server([done], key=None) as model:
        dispatcher.lines("agent", "--model=ollama/small", f"--base-url={model.url}", "main")
    assert "decoy" not in json.dumps(model.requests[0].headers)


def test_the_goal_from_stdin_and_the_context_from_a_file(dispatcher, agent):
    dispatcher.write("brief", "what is known")
    _, model = agent([done], "--context=@brief", goal="-", stdin="main and more\n")
    assert "and more" in model.last().goal and "what is known" in model.last().goal


def test_the_model_table_is_a_default(dispatcher, start_model):
    model = start_model(done)
    dispatcher.write("config.toml", f'[model]\nmodel = "openai/usual"\nbase_url = "{model.url}"\n')
    dispatcher.lines("agent", "--config=config.toml", "main")
    env = {"DISPATCHER_CONFIG": "config.toml"}
    dispatcher.lines("agent", "--model=openai/chosen", "main", env=env)
    assert [each.model for each in model.conversations] == ["usual", "chosen"]


def test_a_manifest_mixes_goals_and_scripts(dispatcher, start_model):
    model = start_model(done)
    manifest = f"""
        [defaults]
        model = "openai/usual"
        base_url = "{model.url}"

        [[task]]
        goal = "first"
        context = {{ port = 8080 }}

        [[task]]
        id = "script"
        language = "sh"
        code = "echo 1"

        [[task]]
        id = "other"
        goal = "second"
        model = "openai/own"
    """
    first, script, second = dispatcher.batch(dispatcher.write("tasks.toml", manifest))
    assert summaries([first, second]) == ["first done", "second done"]
    assert script["result"] == 1 and not {"usage", "evidence"} & set(script)
    assert '{"port":8080}' in model.last("first").goal
    assert (model.last("first").model, model.last("second").model) == ("usual", "own")


def test_invalid_goals_are_not_started(dispatcher, start_model):
    model = start_model([])
    tasks = [{"goal": " "}, {"goal": "main", "code": "1"}, {"goal": "main", "role": "chief"}]
    assert column(dispatcher.batch(*model.flags, tasks=tasks), "status") == ["not_started"] * 3
    assert model.requests == []


def test_a_url_for_one_provider_is_not_lent_to_another(dispatcher, start_model):
    model = start_model([])
    dispatcher.write("config.toml", f'[model]\nmodel = "ollama/small"\nbase_url = "{model.url}"\n')
    # Only the provider's own URL needs a key, and without one nothing is sent there.
    del dispatcher.env["ANTHROPIC_API_KEY"]
    ended = dispatcher.call(
        "agent", "--dry-run", "--config=config.toml", "--model=anthropic/any", "main"
    )
    assert "set ANTHROPIC_API_KEY" in ended.stdout + ended.stderr
