"""The `http` tool."""

import json
import os
import socket
import ssl
import subprocess

import pytest

from .support import DECOY, MIB, call


def fetch(dispatcher, url, *flags, env=None, **params):
    return call(dispatcher, "http", {"url": url, **params}, *flags, env=env)


@pytest.mark.parametrize("status", [200, 404, 503])
def test_any_status_is_a_result(dispatcher, server, status):
    answer = fetch(dispatcher, server.url("say", text="é\n", status=status), server.grant)
    assert (answer["status"], answer["body"]) == (status, "é\n")
    assert answer["headers"]["flavour"] == "plain"


@pytest.mark.parametrize(
    "body, sent, kind", [("a=é", "a=é", None), ({"a": [1]}, '{"a":[1]}', "application/json")]
)
def test_method_headers_and_body_are_sent(dispatcher, server, body, sent, kind):
    params = {"method": "put", "headers": {"X-Key": "k"}, "body": body}
    seen = json.loads(fetch(dispatcher, server.url("echo"), server.grant, **params)["body"])
    assert (seen["method"], seen["headers"]["x-key"], seen["body"]) == ("PUT", "k", sent)
    assert seen["headers"].get("content-type") == kind


@pytest.mark.parametrize("route", ["no-grant", "other-port", "userinfo", "redirect"])
def test_a_server_that_is_not_granted_is_never_asked(dispatcher, start_server, route):
    granted, other = start_server(), start_server()
    target = other.url("say", text=DECOY)
    url = {
        "userinfo": target.replace("//", f"//{granted.address}@"),
        "redirect": granted.url("redirect", to=target),
    }.get(route, target)
    flags = [] if route == "no-grant" else [granted.grant]
    error = fetch(dispatcher, url, *flags)
    assert (error["code"], other.requests) == ("denied", [])
    assert other.grant in error["message"]
    for control in ["--no-sandbox", other.grant]:
        assert fetch(dispatcher, url, *flags, control)["body"] == DECOY


@pytest.fixture
def dual_stack(dispatcher):
    """Gives the dispatcher an /etc/hosts of its own, in which `localhost` has both addresses."""
    dispatcher.write("hosts", "127.0.0.1 localhost\n::1 localhost\n")
    as_root = ["--map-root-user"] if os.geteuid() else []
    mount = 'mount -n --bind hosts /etc/hosts && exec "$@"'
    return {"wrapper": ["unshare", "--mount", *as_root, "sh", "-c", mount, "sh"]}


@pytest.mark.parametrize(
    "granted, asked, listening, is_reached",
    [
        ("localhost", "127.0.0.1", "127.0.0.1", True),
        ("localhost", "[::1]", "[::1]", True),
        ("localhost", "127.0.0.2", "127.0.0.2", False),
        ("127.0.0.1", "localhost", "127.0.0.1", True),
        ("127.0.0.1", "localhost", "[::1]", False),
        ("127.0.0.1", "[::1]", "[::1]", False),
        ("[::1]", "localhost", "[::1]", True),
        ("[::1]", "localhost", "127.0.0.1", False),
        ("[::1]", "127.0.0.1", "127.0.0.1", False),
    ],
)
def test_a_grant_means_the_same_as_for_a_script_s_own_connection(
    dispatcher, start_server, dual_stack, granted, asked, listening, is_reached
):
    server = start_server(host=listening)
    grant = f"--allow-net={granted}:{server.server_port}"
    origin = f"http://{asked}:{server.server_port}"
    code = f"from urllib.request import urlopen; print(urlopen('{origin}/echo').status)"
    dispatcher.run(grant, "--python", code, **dual_stack)
    call(dispatcher, "http", {"url": f"{origin}/say"}, grant, **dual_stack)
    assert server.requests == (["/echo", "/say"] if is_reached else [])


@pytest.mark.parametrize("redirected", [False, True])
def test_a_file_url_is_refused(dispatcher, server, home, redirected):
    url = (home / "decoy").as_uri()
    url = server.url("redirect", to=url) if redirected else url
    assert fetch(dispatcher, url, server.grant)["code"] == "invalid_params"


@pytest.mark.parametrize(
    "status, method, body", [(302, "GET", ""), (303, "GET", ""), (307, "POST", "x")]
)
def test_a_redirect_keeps_the_method_only_if_it_says_so(dispatcher, server, status, method, body):
    url = server.url("redirect", to="/echo", status=status)
    seen = json.loads(fetch(dispatcher, url, server.grant, method="POST", body="x")["body"])
    assert (seen["method"], seen["body"]) == (method, body)


@pytest.mark.parametrize("same", [True, False])
def test_headers_stay_with_their_origin(dispatcher, server, start_server, same):
    target = server if same else start_server()
    url, headers = server.url("redirect", to=target.url("echo")), {"X-Key": DECOY}
    answer = fetch(dispatcher, url, server.grant, target.grant, headers=headers)
    assert json.loads(answer["body"])["headers"].get("x-key") == (DECOY if same else None)


def test_ten_redirects_are_followed(dispatcher, server):
    assert "10 redirects" in fetch(dispatcher, server.url("loop"), server.grant)["message"]
    assert len(server.requests) == 11


def test_a_large_body_is_an_error(dispatcher, server):
    url = server.url("say", text="x", times=5 * MIB)
    assert fetch(dispatcher, url, server.grant)["code"] == "too_large"


@pytest.mark.parametrize(
    "params", [{"method": "GET /"}, {"headers": {"A": "b\r\nC: d"}}, {"data": "x"}, {"url": "/say"}]
)
def test_a_bad_request_is_not_sent(dispatcher, server, params):
    error = call(dispatcher, "http", {"url": server.url("say"), **params}, server.grant)
    assert (error["code"], server.requests) == ("invalid_params", [])


def test_a_closed_port_is_a_failure_and_not_a_denial(dispatcher):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        error = fetch(dispatcher, f"http://{address}", f"--allow-net={address}")
    assert error["code"] == "failed"
    assert "refused" in error["message"]


def test_no_proxy_is_used(dispatcher, server, start_server):
    proxy = start_server()
    env = dict.fromkeys(["http_proxy", "HTTP_PROXY", "ALL_PROXY"], proxy.origin)
    assert fetch(dispatcher, server.url("say"), server.grant, env=env)["status"] == 200
    assert proxy.requests == []


def certificate(directory, name, address):
    command = f"""
        openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2
        -subj /CN={name} -keyout {name}.key -out {name}.pem
        -addext subjectAltName=IP:{address} -addext basicConstraints=critical,CA:FALSE
    """
    subprocess.run(command.split(), cwd=directory, check=True, capture_output=True)
    return directory / f"{name}.pem", directory / f"{name}.key"


@pytest.mark.parametrize(
    "address, trusted, works",
    [("127.0.0.1", "server", True), ("127.0.0.1", "other", False), ("127.0.0.2", "server", False)],
    ids=["trusted", "untrusted", "wrong-name"],
)
def test_https_checks_the_certificate(dispatcher, start_server, tmp_path, address, trusted, works):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*certificate(tmp_path, "server", address))
    certificate(tmp_path, "other", address)
    server, env = start_server(tls=tls), {"SSL_CERT_FILE": str(tmp_path / f"{trusted}.pem")}
    answer = fetch(dispatcher, server.url("say", text="secure"), server.grant, env=env)
    if works:
        assert answer["body"] == "secure"
    else:
        assert (answer["code"], server.requests) == ("failed", [])
        assert "certificate" in answer["message"]
