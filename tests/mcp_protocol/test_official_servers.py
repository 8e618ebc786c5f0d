"""Scripts that call the real filesystem server, and an HTTP server on the official SDK."""

import socket
import subprocess

import pytest
from events import column
from tools.support import DECOY, MIB, calls

from .support import CONFIG, NODE_MODULES, PEERS, configure, text_of


@pytest.fixture(scope="module")
def origin(node_environment):
    words, pipe = ["node", PEERS / "http_server.cjs", DECOY], subprocess.PIPE
    with subprocess.Popen(words, env=node_environment, stdin=pipe, stdout=pipe) as server:
        yield f"http://127.0.0.1:{int(server.stdout.readline())}"


@pytest.fixture
def shop(dispatcher, connect, origin):
    def start(path, token=DECOY):
        headers = {"Authorization": "Bearer ${SHOP}"}
        configure(dispatcher, shop={"type": "http", "url": origin + path, "headers": headers})
        return connect(CONFIG, "--allow-tool=shop.*", env={"SHOP": token})

    return start


both_styles = pytest.mark.parametrize("path", ["/events", "/json"])


def test_the_filesystem_server(dispatcher, node_environment, tmp_path_factory):
    served = tmp_path_factory.mktemp("served").resolve()
    program = str(NODE_MODULES / ".bin/mcp-server-filesystem")
    configure(dispatcher, fs={"command": program, "args": [str(served)]})
    note = {"path": str(served / "note")}
    wanted = [
        ("fs.write_file", {**note, "content": "héllo"}),
        ("fs.read_text_file", note),
        ("tools", {"query": "fs.read_text_file"}),
        ("fs.read_text_file", {"path": str(served / "missing")}),
        ("fs.read_text_file", {}),
        ("fs.read_txt_file", note),
        ("fs.move_file", {"source": note["path"], "destination": str(served / "moved")}),
    ]
    _, read, [found], *errors = calls(dispatcher, wanted, CONFIG, tools="fs.read_*,fs.write_file")
    assert text_of(read) == (served / "note").read_text() == "héllo"
    assert read["structuredContent"] == {"content": "héllo"}
    assert found["schema"]["required"] == ["path"]
    assert column(errors, "code") == ["failed", "failed", "unknown_tool", "denied"]
    for error, word in zip(errors, ["ENOENT", "path", "fs.read_text_file", "fs.move_file"]):
        assert word in error["message"]


@both_styles
def test_http_calls_errors_and_paged_lists(shop, path):
    wanted = [("shop.add", {"a": 2, "b": 3}), "shop.fail", "shop.ad", "tools"]
    added, failed, unknown, listed = shop(path).calls(*wanted)
    assert (text_of(added), added["structuredContent"]) == ("5", {"sum": 5})
    assert failed == {"code": "failed", "message": "shop: out of stock"}
    assert unknown["code"] == "unknown_tool"
    assert column(listed, "name")[::5] == ["shop.add", "shop.session"]


@both_styles
@pytest.mark.parametrize("size", [5 * MIB, 17 * MIB])
def test_an_oversized_http_reply(shop, path, size):
    big, small = shop(path).calls(("shop.big", {"bytes": size}), ("shop.big", {"bytes": 1}))
    assert (big["code"], text_of(small)) == ("too_large", "x"), big


def test_a_session_is_shared_and_renewed_when_the_server_forgets_it(shop):
    client = shop("/events")
    [first], [same] = client.calls("shop.session"), client.calls("shop.session")
    _, renewed = client.calls("shop.forget", "shop.session")
    assert text_of(first) == text_of(same) != text_of(renewed)


def test_a_header_is_sent_and_never_shown(shop):
    [echoed] = shop("/json").calls("shop.authorization")
    assert DECOY not in text_of(echoed)
    [refused] = shop("/json", token="decoy-expired").calls("shop.authorization")
    assert refused["code"] == "unavailable"
    assert "401" in refused["message"]
    assert "decoy-expired" not in refused["message"]


def test_the_script_itself_cannot_reach_the_server(shop, origin):
    port = origin.rpartition(":")[2]
    code = f"import socket; socket.create_connection(('127.0.0.1', {port}))"
    assert shop("/json").run(code=code)["status"] == "denied"


@pytest.mark.parametrize("written", ["whole", "token", "url", "path"])
def test_a_server_that_is_down_does_not_give_away_its_url(dispatcher, written):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/mcp?api_key="
        spelled = {"whole": url + DECOY, "token": url + "${TOKEN}", "url": "${URL}"}
        spelled["path"] = url.replace("?api_key=", f"/{DECOY}")
        configure(dispatcher, shop={"url": spelled[written]})
        env = {} if written == "path" else {"TOKEN": DECOY, "URL": url + DECOY}
        [error] = calls(dispatcher, [("shop.add", {})], CONFIG, env=env)
    assert error["code"] == "unavailable"
    assert "Connection refused" in error["message"]
    assert DECOY not in error["message"]
