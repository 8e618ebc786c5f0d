"""The examples and links in README.md and docs/, taken from the pages themselves."""

import contextlib
import functools
import http.server
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import threading

import pytest
import tomllib
from harness import PATIENCE, REPOSITORY, parse
from install.test_help import examples, parses
from machines.sshd import Fleet, Kit
from models import Server, call
from tools.server import Server as Site

PAGES = {
    page.name: page for page in [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]
}
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
BLOCKS = [(name, *found) for name in PAGES for found in FENCE.findall(PAGES[name].read_text())]
# Only their presence is compared.
VARYING = {"ms", "log", "job", "batch"}
HEALTHY = "print('{\"healthy\": true}')"
TWO_CHECKS = '[[task]]\nscript = "disk.py"\n[[task]]\nscript = "probe.sh"\n'
FILE_SERVER = "target/node/node_modules/@modelcontextprotocol/server-filesystem/dist/index.js"


def block(page, mark):
    [text] = [text for name, _, text in BLOCKS if name == page and mark in text]
    return text


def prose(page):
    return FENCE.sub("", page.read_text())


def steady(text):
    """Lines of output, without what differs from run to run."""

    def read(line):
        if not line.startswith("{"):
            return line
        return {key: key in VARYING or value for key, value in json.loads(line).items()}

    return [read(line) for line in text.splitlines()]


def commands_in(transcript):
    """Each command of a `console` block, with the output that is shown."""
    for part in re.split(r"^\$ ", transcript, flags=re.MULTILINE)[1:]:
        command, *rest = part.splitlines(keepends=True)
        while command.endswith("\\\n") or command.count("'") % 2:
            command += rest.pop(0)
        yield command, "".join(rest)


@pytest.fixture
def reader(dispatcher, tmp_path_factory):
    """A reader's machine: an empty home, and the files that the pages take for granted."""
    programs, home = tmp_path_factory.mktemp("bin"), tmp_path_factory.mktemp("home")
    (programs / "dispatcher").symlink_to(dispatcher.binary)
    node = os.path.dirname(shutil.which("node"))
    dispatcher.programs, dispatcher.home = programs, home
    dispatcher.env = {
        "PATH": f"{programs}:{os.path.dirname(sys.executable)}:{node}:{os.defpath}",
        "HOME": str(home),
        "DISPATCHER_STATE_DIR": str(dispatcher.state),
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    dispatcher.write("disk.py", HEALTHY)
    dispatcher.write("probe.sh", "echo {}")
    dispatcher.write("checks.toml", TWO_CHECKS)
    for name in ["docs", "scripts"]:
        (dispatcher.cwd / name).symlink_to(REPOSITORY / name)
    return dispatcher


def bash(reader, code):
    """Returns stdout and stderr."""
    done = subprocess.run(
        ["bash", "--norc", "-c", code],
        cwd=reader.cwd,
        env=reader.env,
        input="",
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=False,
    )
    return done.stdout, done.stderr


def shell(reader, text):
    """Exit codes are not judged, since some examples report this machine's health."""
    stdout, stderr = bash(reader, text)
    assert stdout and not stderr
    assert not re.search('"status":"(?!ok")', stdout), stdout
    return stdout


def console(reader, text):
    commands, shown = zip(*commands_in(text))
    stdout, _ = bash(reader, "exec 2>&1\n" + "".join(commands))
    assert steady(stdout) == steady("".join(shown))
    return stdout


def commands_of(text):
    """The words of each line of a `sh` block."""
    return [shlex.split(line, comments=True) for line in text.splitlines()]


def first_commands(reader, text):
    """The binary under test stands in for `cargo run`. `tests/run` is what is running."""
    cargo, [script] = commands_of(text)
    divider = cargo.index("--")
    assert cargo[:divider] in (["cargo", "run"], ["cargo", "run", "--release"])
    stdout, stderr = bash(reader, shlex.join(["dispatcher", *cargo[divider + 1 :]]))
    tasks = tomllib.loads((REPOSITORY / cargo[-1]).read_text())["task"]
    assert ([outcome["status"] for outcome in parse(stdout)], stderr) == (["ok"] * len(tasks), "")
    assert os.access(REPOSITORY / script, os.X_OK)


def names_in_the_source(_, text):
    """Each folder, Rust file and process that a diagram names exists."""
    roots = [REPOSITORY / "dispatcher/src", REPOSITORY / "subagent-runner/src"]
    paths = [path for root in roots for path in [root, *root.rglob("*")]]
    known = [f"/{path.relative_to(REPOSITORY)}{'/' * path.is_dir()}" for path in paths]
    known += [f"/{root.parent.name}/" for root in roots]
    words = [word.rstrip(".") for word in re.findall(r"[\w./-]+", text)]
    files = [word for word in words if word.endswith(("/", ".rs")) and word != "/"]
    assert [name for name in files if not any(path.endswith(f"/{name}") for path in known)] == []

    # Warm Python names its own process, in a script that the binary embeds.
    sources = [path for path in paths if path.suffix == ".rs"]
    sources += REPOSITORY.glob("scripts/helpers/**/*.py")
    code = "".join(path.read_text() for path in sources)
    processes = [word for word in words if re.fullmatch(r"subagent-[\w-]+", word)]
    assert [name for name in processes if not re.search(rf"{name}(?![\w-])", code)] == []

    if not files and not processes:
        # A diagram of roles, such as `runner`, must at least use the source's words for them.
        assert [word for word in words if word.lower() not in code.lower()] == []


def benchmark_commands(_, text):
    """Each command goes through the script's own parser, which knows the workloads."""
    for script, *words in commands_of(text):
        assert os.access(REPOSITORY / script, os.X_OK)
        code = "import runpy; runpy.run_path('run')['parse_arguments']()"
        command = [sys.executable, "-B", "-c", code, *words]
        subprocess.run(command, cwd=(REPOSITORY / script).parent, timeout=PATIENCE, check=True)


def synopsis(reader, text):
    """Each form runs, with something in the place of each word in capitals."""
    code = {"--python": "print({})", "--sh": "echo {}", "--node": "console.log('{}')"}
    values = {
        "[OPTIONS]": "--timeout=50",
        "[ARG...]": "--not-an-option",
        "SCRIPT": "disk.py",
        "SOURCE...": "disk.py probe.sh",
        **{f"{flag} CODE": shlex.join([flag, code[flag]]) for flag in code},
    }
    alternatives = [f"dispatcher run {form}" for form in re.findall(r"--\w+ CODE", text)]
    for line in [*re.sub(" *#.*", "", text).splitlines(), *alternatives]:
        for placeholder, value in values.items():
            line = line.replace(placeholder, value)
        shell(reader, line)


def on_hosts(reader, text):
    """Against a real sshd. The second name has the wrong host key on record."""
    with contextlib.ExitStack() as stack:
        kit = stack.enter_context(contextlib.closing(Kit(reader.binary)))
        fleet = stack.enter_context(contextlib.closing(Fleet(kit, reader, reader.programs)))
        fleet.name("web2", fleet.add("web1").port, "HostKeyAlias changed")
        console(reader, text)


def compared_pages(reader, text):
    """A local site stands in for both, and a scripted model for the real one."""
    [(_, shown)] = commands_in(text)
    summaries = dict(re.findall(r"(?m)^(https://\S+): (.*)", shown))
    topics = dict(re.findall(r"(?m)^(both|only first|only second): (.*)", shown))
    answers = {}

    def script(conversation):
        url = re.search(r"http://\S+", conversation.goal)[0]
        return json.dumps(answers[url]) if conversation.results else call("http", url=url)

    with contextlib.closing(Site()) as site, Server(script, key="decoy-key") as model:
        for address, own in zip(summaries, ["only first", "only second"]):
            url = site.url("say", text=topics[own])
            found = [topics["both"], topics[own]]
            answers[url] = {"source": url, "summary": summaries[address], "topics": found}
            text = text.replace(address, url)
        reader.env["OPENAI_API_KEY"] = "decoy-key"
        console(reader, text.replace("--model", f"--base-url={model.url} --model"))


def manifest(reader, text):
    reader.write("shown.toml", text if "[[task]]" in text else f"[[task]]\ncode = ''\n{text}")
    assert len(reader.batch("--dry-run", "shown.toml")) == max(1, text.count("[[task]]"))


def model_config(reader, text):
    reader.write("shown.toml", text)
    [plan] = reader.lines("agent", "--config=shown.toml", "--dry-run", "goal")
    assert tomllib.loads(text)["model"].items() <= plan["model"].items()


def named_tool(reader, text):
    reader.write("tools.toml", text.replace("tracker.example.com", "127.0.0.1"))
    reader.write("ticket.py", "print(input())")
    reader.write("triage.py", "import subagent; subagent.result(subagent.call('ticket', title=1))")
    reader.env["TRACKER_TOKEN"] = "decoy-token"
    assert parse(shell(reader, text.splitlines()[0].lstrip("# ")))[0]["result"] == {"title": 1}


def agent_entry(reader, text):
    """The arguments that an agent is told to start the dispatcher with."""
    words = re.findall(r'[^\s",]+', re.search(r'\[("?mcp\b[^_\]]*)\]', text)[1])
    assert parses(reader, words)


def outcomes(reader, text):
    fields = set(re.findall(r"`(\w+)`", prose(PAGES["outcomes.md"])))
    assert all({*outcome, outcome["status"]} <= fields for outcome in parse(text))


def misspelt(reader, text):
    reader.write("checks.toml", TWO_CHECKS + '\n\ntimout = "1s"\n')
    console(reader, text)


def background(reader, text):
    [started] = parse(console(reader, text))
    assert reader.call("wait", started["job"]).returncode == 0


def logs(reader, text):
    log = reader.run("--sh", "echo said >&2; exit 1")["log"]
    assert shell(reader, text.replace("k3f9x2m7qa", log)).count("said") == 2


def hidden_log(reader, text):
    (reader.home / "logs").mkdir()
    (reader.home / "logs/app.log").write_text("ERROR\n")
    console(reader, text.replace("/srv/me", str(reader.home)))


def reports(reader, text):
    shell(reader, f"dispatcher batch checks.toml >monday.jsonl\n{text}")
    assert all((reader.cwd / name).stat().st_size for name in ["checks.xml", "checks.prom"])


def checks(reader, text):
    reader.write("access.log", "")
    shell(reader, re.sub(".*--allow-net.*", "", text).replace("/var/log/nginx", str(reader.cwd)))


def client(reader, text):
    reader.write("shown.py", text)
    assert shell(reader, "PYTHONPATH=scripts/client python3 shown.py") == text.split("# ")[-1]


def goal(reader, text):
    reader.write("app.conf", "port = 8431")
    with Server([call("read_file", path="app.conf"), "Port 8431."], key="decoy-key") as model:
        config = f'[model]\nmodel = "openai/gpt-5"\nbase_url = "{model.url}"'
        reader.env["DISPATCHER_CONFIG"] = str(reader.write("model.toml", config))
        reader.env["OPENAI_API_KEY"] = "decoy-key"
        console(reader, text.replace("/srv/app", str(reader.cwd)))


def with_servers(reader, text):
    """The real file server, behind an `npx` that downloads nothing."""
    notes = reader.home / "notes"
    notes.mkdir()
    (notes / "todo.md").write_text("[ ] tea")
    npx = reader.programs / "npx"
    npx.write_text(
        f'#!/bin/sh\nshift 2\nexec node {shlex.quote(str(REPOSITORY / FILE_SERVER))} "$@"'
    )
    npx.chmod(0o755)
    servers = block("mcp.md", '"tracker"').replace("/srv/notes", str(notes))
    for directory in [reader.cwd, reader.home]:
        (directory / "servers.json").write_text(servers.replace("tracker.example.com", "127.0.0.1"))
    (console if text.startswith("$") else shell)(reader, text.replace("/srv/notes", str(notes)))


def pipeline(reader, _):
    """The script on the page, run by the command that follows it."""
    reader.write("health", "")
    reader.write("app.log", "fine\nERROR\n")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=reader.cwd)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as site, contextlib.ExitStack() as stack:
        threading.Thread(target=site.serve_forever, args=[0.01]).start()
        stack.callback(site.shutdown)
        script, command = (
            block("tools.md", mark).replace("8080", str(site.server_port))
            for mark in ["import subagent", "--allow-tool search"]
        )
        reader.write("check.py", script)
        assert parse(shell(reader, command))[0]["result"] == {"healthy": False, "errors": 1}


def messages(text, arrow):
    return [json.loads(line[3:]) for line in text.splitlines() if line.startswith(arrow)]


def served(reader, text):
    [request], [shown] = messages(text, "->"), messages(text, "<-")
    server = reader.start("serve")
    print(json.dumps(request), file=server.stdin, flush=True)
    reply = json.loads(server.stdout.readline())
    server.communicate(timeout=PATIENCE)
    reply["result"]["ms"] = shown["result"]["ms"]
    assert reply == shown


def call_lines(reader, text):
    reader.write("app.log", "...")
    lines = "\n".join(map(json.dumps, messages(text, "->")))
    code = f"sed s/KEY/$SUBAGENT_RPC/ <<<{shlex.quote(lines)}; read; head -n 1"
    outcome = reader.run("--allow-tool=read_file", "--sh", code)
    assert outcome["result"] == messages(text, "<-")[0]


# For each page, a piece of text that picks out one block, and how that block is checked.
CHECKS = {
    "README.md": {"cargo run": first_commands, "$ dispatcher run": console, "[[task]]": manifest},
    "benchmarks.md": {"tests/bench/run": benchmark_commands},
    "checks.md": {"health.toml": checks},
    "client.md": {"import Client": client, "check_up.py": shell},
    "delegation.md": {
        "$ dispatcher agent": goal,
        "[model]": model_config,
        "compare_pages.py": compared_pages,
    },
    "install.md": {"dispatcher man": shell},
    "machines.md": {"--host": on_hosts, "--shard": console},
    "mcp.md": {
        '{"dispatcher":': agent_entry,
        "[mcp_servers": agent_entry,
        "mcp_servers:": agent_entry,
        '["mcp", "--': agent_entry,
        '"tracker"': lambda reader, _: with_servers(reader, block("mcp.md", "config servers.json")),
        "config servers.json": with_servers,
        "~/servers.json": with_servers,
    },
    "operations.md": {'"exit"': manifest, '"nagios"': manifest},
    "outcomes.md": {'"status"': outcomes},
    "reports.md": {"--output": reports},
    "sandbox.md": {"allow_net": manifest, "2>/dev/null": hidden_log, "ignore_denied": manifest},
    "serve.md": {"jsonrpc": served},
    "state.md": {"dispatcher logs": logs, "--background": background},
    "tasks.md": {"[OPTIONS]": synopsis, "timout": misspelt},
    "tools.md": {
        "import subagent": pipeline,
        "--allow-tool search": pipeline,
        "[tool.ticket]": named_tool,
        '"rpc"': call_lines,
    },
}


@pytest.mark.parametrize("page, language, text", BLOCKS, ids=[f"{p}-{x}" for p, x, _ in BLOCKS])
def test_a_block_does_what_it_shows(reader, page, language, text):
    if language == "toml":
        tomllib.loads(text)
    elif language == "json":
        (parse if page == "outcomes.md" else json.loads)(text)
    found = [check for mark, check in CHECKS.get(page, {}).items() if mark in text]
    if (page, language) == ("architecture.md", "text"):
        found.append(names_in_the_source)
    assert len(found) == 1, f"give this block of {page} one entry in CHECKS:\n{text}"
    found[0](reader, text)


def test_every_check_has_one_block():
    assert all(block(page, mark) for page in CHECKS for mark in CHECKS[page])
    fences = sum(page.read_text().count("```") for page in PAGES.values())
    assert fences == 2 * len(BLOCKS)


def command_lines(page):
    """The arguments of each `dispatcher` command, in a block or in the text."""
    spans = re.findall(r"`([^`]+)`", prose(PAGES[page]))
    lines = [span for span in spans if span.startswith("dispatcher ")]
    for name, language, text in BLOCKS:
        if name == page and language in ["sh", "console"]:
            text = text if language == "console" else re.sub(r"(?m)^(?=.*dispatcher )", "$ ", text)
            lines += [command for command, _ in commands_in(re.sub("  # .*", "", text))]
    for line in lines:
        line = re.sub(r"\\?\n| \[OPTIONS\]", " ", line)
        for each in [*re.findall(r"[$<]\((dispatcher [^)]*)\)", line), line]:
            yield from examples(f"Examples:\n {each}\n")


@pytest.mark.parametrize("page", PAGES)
def test_command_lines_parse(reader, page):
    for words in command_lines(page):
        # The text may name a command without its arguments.
        is_named = len(words) == 1 and reader.call(*words, "--help").returncode == 0
        assert is_named or parses(reader, words), words


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)
def test_links_resolve(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link
