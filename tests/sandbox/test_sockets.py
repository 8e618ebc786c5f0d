"""Unix sockets."""

import socket

import pytest

from .box import REFUSED, result, was_reached


def connect(address, kind=socket.SOCK_STREAM):
    return (
        f"import socket; client = socket.socket(socket.AF_UNIX, {kind:d}); "
        f"client.connect({str(address)!r}); client.send(b'x'); print('{{}}')"
    )


@pytest.mark.parametrize("kind", ["SOCK_STREAM", "SOCK_SEQPACKET", "SOCK_DGRAM"])
@pytest.mark.every_abi
def test_connecting_needs_a_grant(box, kind):
    path, kind = box.outside / "socket", getattr(socket, kind)
    server, code = box.listen(path, kind), connect(path, kind)
    assert box.attempt(code) in REFUSED
    assert not was_reached(server)
    assert box.hint("--python", code) == ["--allow-socket", str(path)]
    assert was_reached(server)
    assert box.attempt(code, "--no-sandbox") == "done"


@pytest.mark.parametrize("grant", ["--allow-net", "--allow-write=../outside", "--allow-socket=."])
def test_other_grants_open_no_socket(box, grant):
    box.listen(box.outside / "socket")
    box.refuses(connect("../outside/socket"), grant)


def test_a_grant_on_a_directory_covers_its_sockets(box):
    box.listen(box.outside / "socket")
    assert box.attempt(connect("../outside/socket"), "--allow-socket=../outside") == "done"


def test_a_link_in_a_granted_directory_lends_its_target_nothing(box):
    box.listen(box.outside / "socket")
    (box.cwd / "link").symlink_to(box.outside / "socket")
    box.refuses(connect("link"), "--allow-socket=.")


@pytest.mark.every_abi
def test_an_abstract_socket_needs_a_grant(box):
    name = f"\0{box.root}"
    box.listen(name)
    box.refuses(connect(name), "--allow-net")
    assert box.hint("--python", connect(name)) == ["--allow-socket", f"@{box.root}"]


@pytest.mark.parametrize("make", ["socket(AF_UNIX, SOCK_DGRAM)", "socketpair(type=SOCK_DGRAM)[0]"])
def test_a_datagram_cannot_be_sent_by_address(box, make):
    server = box.listen(box.outside / "socket", socket.SOCK_DGRAM)
    code = f"from socket import *; {make}.sendto(b'x', '../outside/socket')"
    assert box.run("--python", f"{code}; print(1)")["status"] in ("denied", "failed")
    assert not was_reached(server)
    assert box.attempt(code, "--no-sandbox") == "done"
    assert was_reached(server)


@pytest.mark.every_abi
def test_a_task_may_serve_itself_in_its_tmpdir(box):
    code = """import os, socket
os.chdir(os.environ["TMPDIR"])
server, client = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
server.bind("socket")
server.listen()
client.connect("socket")
client.send(b"42")
print(server.accept()[0].recv(2).decode())
"""
    assert box.answer("--python", code) == 42


def test_a_socket_cannot_be_made_elsewhere(box):
    box.refuses("import socket; socket.socket(socket.AF_UNIX).bind('../outside/socket')")


def test_a_missing_socket_is_truly_missing(box):
    assert box.attempt(connect("../outside/absent")) == "ENOENT"


def test_a_datagram_sent_just_before_the_end_arrives(box):
    server = box.listen(box.outside / "socket", socket.SOCK_DGRAM)
    code = """import os, socket
client = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
client.connect("../outside/socket")
print({}, flush=True)
client.send(b"x")
os._exit(0)
"""
    for _ in range(5):
        assert result(box.run("--allow-socket=../outside", "--python", code)) == {}
        assert was_reached(server)
