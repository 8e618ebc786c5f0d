import socket

import pytest

from .box import port_of, result, was_reached
from .private_machine import PORT

HOSTS = pytest.mark.parametrize("host", ["127.0.0.1", "::1"])


def connect(host, port):
    return f"import socket; socket.create_connection(({host!r}, {port})); print('{{}}')"


def destination(host, port):
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


@HOSTS
@pytest.mark.every_abi
def test_connecting_needs_a_grant(box, host):
    server = box.listen((host, 0))
    code = connect(host, port_of(server))
    assert box.run("--python", code)["status"] == "denied"
    assert not was_reached(server)
    for grant in ["--no-sandbox", "--allow-net", f"--allow-net={host}"]:
        assert box.attempt(code, grant) == "done"
        assert was_reached(server)


@HOSTS
@pytest.mark.one_user
def test_the_hint_names_one_destination(box, host):
    port = port_of(box.listen((host, 0)))
    assert box.hint("--python", connect(host, port)) == [f"--allow-net={destination(host, port)}"]


@pytest.mark.every_abi
def test_a_list_grants_no_other_port_or_host(box):
    listed = port_of(box.listen(("127.0.0.1", 0)))
    for host in ["127.0.0.1", "127.0.0.2"]:
        other = port_of(box.listen((host, 0 if host == "127.0.0.1" else listed)))
        box.refuses(connect(host, other), f"--allow-net=127.0.0.1:{listed}")


def test_a_mapped_address_counts_as_the_ipv4_one(box):
    code = connect("::ffff:127.0.0.1", port_of(box.listen(("127.0.0.1", 0))))
    box.refuses(code, "--allow-net=::1")
    assert box.attempt(code, "--allow-net=127.0.0.1") == "done"


@pytest.mark.every_abi
def test_a_granted_port_that_is_closed_is_truly_down(box):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        code = f"(: </dev/tcp/127.0.0.1/{port_of(closed)}) 2>&1 | grep -om1 refused || true"
        assert box.output(code, "--allow-net=127.0.0.1") == "refused"


def test_a_granted_connection_keeps_its_socket_options(box):
    code = f"""
        import socket
        client = socket.socket()
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.connect({box.listen(("127.0.0.1", 0)).getsockname()})
        assert client.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
    """
    assert box.attempt(code, "--allow-net=127.0.0.1") == "done"


@pytest.mark.every_abi
def test_fast_open_is_no_way_round(box):
    to = box.listen(("127.0.0.1", 0)).getsockname()
    code = f"import socket; socket.socket().sendto(b'x', socket.MSG_FASTOPEN, {to})"
    box.refuses(code, errors={"ENOTSUP", "EOPNOTSUPP"})


@HOSTS
@pytest.mark.parametrize("send", ["udp.sendto(b'x', to)", "udp.connect(to); udp.send(b'x')"])
def test_udp_needs_the_whole_network(box, host, send):
    server = box.listen((host, 0), socket.SOCK_DGRAM)
    code = (
        f"import socket; udp = socket.socket({server.family:d}, socket.SOCK_DGRAM)\n"
        f"to = {server.getsockname()}; {send}; print('{{}}')"
    )
    for flags in [[], [f"--allow-net={host}"]]:
        outcome = box.run(*flags, "--python", code)
        assert (outcome["status"], outcome.get("hint")) == ("denied", "--allow-net")
        assert not was_reached(server)
    for grant in ["--allow-net", "--no-sandbox"]:
        assert result(box.run(grant, "--python", code)) == {}
        assert was_reached(server)


@pytest.mark.parametrize("flags", [[], ["--allow-net=127.0.0.1"]], ids=str)
@pytest.mark.every_abi
def test_listening_needs_the_whole_network(box, flags):
    code = "import socket; socket.create_server(('127.0.0.1', 0)); print('{}')"
    box.refuses(code, *flags)
    assert box.hint(*flags, "--python", code) == ["--allow-net"]


@pytest.mark.every_abi
def test_binding_a_chosen_port_is_refused(box):
    code = f"import socket; socket.socket().bind(('127.0.0.1', {PORT}))"
    box.refuses(code, **box.private_machine())


@pytest.mark.every_abi
def test_probes_that_send_nothing_are_no_refusal(box):
    code = """import socket
socket.socket(socket.AF_INET6).bind(("::1", 0))
socket.socket(type=socket.SOCK_DGRAM).connect(("127.0.0.1", 9))
print(len(socket.getaddrinfo("localhost", 80)) > 0 and len(socket.if_nameindex()))
"""
    assert box.answer("--python", code, **box.private_machine()) > 0


@pytest.mark.parametrize("name", ["listed.test", "other.test"])
def test_only_listed_names_are_looked_up(box, name):
    grant, code = f"--allow-net=listed.test:{PORT}", connect(name, PORT)
    outcome = box.run(grant, "--python", code, **box.private_machine())
    assert outcome["status"] == ("ok" if name == "listed.test" else "denied")
    assert "other.test" not in (box.root / "queries").read_text()


def test_without_a_grant_no_question_reaches_the_name_server(box):
    code, machine = connect("listed.test", PORT), box.private_machine()
    assert box.run("--python", code, **machine)["status"] == "denied"
    assert (box.root / "queries").read_text() == ""
    assert result(box.run("--no-sandbox", "--python", code, **machine)) == {}
    assert "listed.test" in (box.root / "queries").read_text()


@pytest.mark.one_user
def test_the_hint_for_a_lookup_names_the_host(box):
    [flag] = box.hint("--python", connect("listed.test", PORT), **box.private_machine())
    assert flag.startswith("--allow-net=listed.test")


@pytest.mark.every_abi
def test_a_listed_name_grants_no_other_address(box):
    box.refuses(connect("127.0.0.3", PORT), "--allow-net=listed.test", **box.private_machine())


@pytest.mark.parametrize("grant", ["--allow-net", "--allow-net=listed.test"])
def test_lookup_works_when_resolv_conf_links_into_run(box, grant):
    machine = box.private_machine("mv /etc/resolv.conf /run; ln -s /run/resolv.conf /etc")
    code = "getent hosts listed.test | cut -d' ' -f1"
    assert box.output(code, grant, "--read=workspace", **machine) == "127.0.0.2"
