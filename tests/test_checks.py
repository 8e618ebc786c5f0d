"""The shipped health checks, run through the dispatcher."""

import gzip
import lzma
import os
import socket
import ssl
import subprocess
import threading
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest

CHECKS = Path(__file__).resolve().parents[1] / "scripts" / "checks"
# How much logs.py reads at a time.
BLOCK = 256 * 1024
CA_CONFIG = """
[ca]
default_ca = own
[own]
database = index
serial = serial
new_certs_dir = .
default_md = sha256
policy = policy
[policy]
commonName = supplied
"""


@pytest.fixture
def run(dispatcher):
    def run(name, *args, options=()):
        return dispatcher.run(*options, str(CHECKS / f"{name}.py"), *map(str, args))

    return run


@pytest.fixture
def check(run):
    def check(name, *args, options=()):
        outcome = run(name, *args, options=options)
        assert outcome["status"] == "ok", outcome
        result = outcome["result"]
        assert result["healthy"] is ("severity" not in result)
        assert len(result["summary"].splitlines()) == 1
        return result

    return check


@pytest.fixture
def log(tmp_path):
    return tmp_path / "app.log"


@pytest.fixture
def certificate(tmp_path_factory):
    """Make a self-signed certificate and its key, in one file, valid between two days from now."""

    def certificate(ends, starts=-100):
        directory = tmp_path_factory.mktemp("certificate")
        (directory / "config").write_text(CA_CONFIG)
        (directory / "index").touch()
        (directory / "serial").write_text("01\n")
        now = datetime.now(timezone.utc)
        start, end = (f"{now + timedelta(days):%Y%m%d%H%M%SZ}" for days in (starts, ends))
        request = "req -new -newkey rsa:2048 -nodes -subj /CN=localhost -keyout key -out request"
        # Before OpenSSL 3.4, only `ca` can set dates in the past.
        sign = "ca -batch -config config -selfsign -keyfile key -in request -out cert"
        for command in (request, f"{sign} -startdate {start} -enddate {end}"):
            subprocess.run(["openssl", *command.split()], cwd=directory, check=True)
        pem = directory / "both.pem"
        pem.write_text((directory / "key").read_text() + (directory / "cert").read_text())
        return pem

    return certificate


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        yield listener


def address(listener):
    return f"127.0.0.1:{listener.getsockname()[1]}"


def serve_one_handshake(listener, pem):
    """Return a list that gains the server name that the client asks for."""
    names = []
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    context.sni_callback = lambda _socket, name, _context: names.append(name)
    # The client leaves at once, so sending it session tickets could fail.
    context.num_tickets = 0

    def serve():
        context.wrap_socket(listener.accept()[0], server_side=True).close()

    threading.Thread(target=serve, daemon=True).start()
    return names


@pytest.mark.parametrize(
    ("errors", "severity"), [(0, None), (2, None), (3, "warning"), (4, "warning"), (5, "critical")]
)
def test_logs_thresholds(check, log, errors, severity):
    log.write_text("INFO fine\n" + "ERROR broken\n" * errors)
    result = check("logs", log, "--warn", 3, "--crit", 5)
    assert (result["errors"], result.get("severity")) == (errors, severity)


@pytest.mark.parametrize(
    ("content", "errors"),
    [
        (b"", 0),
        (b"terror\n0 errors\nerror_count=0\n", 0),
        (b"[Error] a\nFATAL b\ncritical: c\npanic: d\n", 4),
        (b"error, error and a fatal error\n", 1),
        (b"\xff\x00\xfe error\r\nno final newline: error", 2),
    ],
)
def test_logs_counts_lines_with_an_error_word(check, log, content, errors):
    log.write_bytes(content)
    assert check("logs", log)["errors"] == errors


@pytest.mark.parametrize(
    ("patterns", "errors"),
    [(["^GET"], 1), (["(?i)^get"], 2), ([r" 5\d\d$", "GET"], 2), ([r"500\s+get"], 0), (["^"], 3)],
)
def test_logs_patterns_apply_to_one_line_at_a_time(check, log, patterns, errors):
    log.write_text("GET /a 500\nget /b 200\nPUT /c 503\n")
    assert check("logs", log, *(f"--pattern={text}" for text in patterns))["errors"] == errors


@pytest.mark.parametrize("offset", [BLOCK - 2, 2 * BLOCK - 5, 2 * BLOCK - 2, 2 * BLOCK])
@pytest.mark.parametrize(("word", "errors"), [(b"error", 1), (b"errors", 0), (b"terror", 0)])
def test_logs_reads_a_word_that_straddles_blocks(check, log, offset, word, errors):
    log.write_bytes(b" " * offset + word + b" " * 2 * BLOCK)
    assert check("logs", log)["errors"] == errors


def test_logs_reads_a_line_larger_than_its_memory(check, log):
    with log.open("wb") as file:
        file.seek(200 * 2**20)
        file.write(b" error and error\nerror\n")
    assert check("logs", log, options=["--memory", "64M"])["errors"] == 2


def test_logs_counts_each_file_of_overlapping_globs_once(check, tmp_path, log):
    log.write_text("error\n")
    (tmp_path / "old").mkdir()
    (tmp_path / "old" / "app.log.gz").write_bytes(gzip.compress(b"error\nerror\n"))
    result = check("logs", "*.log", "**/app.log*")
    assert (result["errors"], result["worst"]) == (3, {"old/app.log.gz": 2, "app.log": 1})


@pytest.mark.parametrize("source", ["absent.log", "absent*", ".", "pipe", "cut.gz", "log.xz"])
def test_logs_never_reports_zero_for_what_it_did_not_read(check, tmp_path, log, source):
    log.write_text("fine\n")
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "cut.gz").write_bytes(gzip.compress(b"error\n")[:-10])
    (tmp_path / "log.xz").write_bytes(lzma.compress(b"error\n"))
    result = check("logs", log, source)
    assert (result["severity"], result["errors"]) == ("unknown", None)
    assert source in result["summary"]


def test_logs_missing_ok_says_that_nothing_was_read(check):
    result = check("logs", "absent.log", "--missing-ok")
    assert (result["healthy"], result["errors"], result["files"]) == (True, None, 0)


@pytest.mark.parametrize("name", ["logs", "tls"])
def test_a_file_hidden_by_the_sandbox_is_denied(run, check, certificate, name):
    path = certificate(90)
    outcome = run(name, path, options=["--read", "workspace"])
    assert outcome["status"] == "denied"
    assert str(path.parent) in outcome["hint"]
    assert check(name, path, options=["--read", "workspace", "--allow-read", str(path)])["healthy"]


@pytest.mark.parametrize(
    ("warn", "crit", "severity"), [(100, 100, None), (0, 100, "warning"), (0, 0, "critical")]
)
class TestPercentThresholds:
    def test_disk_space(self, check, warn, crit, severity):
        inodes = ["--inodes-warn", 100, "--inodes-crit", 100]
        result = check("disk", ".", "--warn", warn, "--crit", crit, *inodes)
        assert result.get("severity") == severity

    def test_disk_inodes(self, check, warn, crit, severity):
        space = ["--warn", 100, "--crit", 100]
        result = check("disk", ".", "--inodes-warn", warn, "--inodes-crit", crit, *space)
        if result["inodes_used_percent"] is None:
            pytest.skip("this filesystem has no fixed number of inodes")
        assert result.get("severity") == severity

    def test_memory(self, check, warn, crit, severity):
        result = check("memory", "--warn", warn, "--crit", crit)
        assert result.get("severity") == severity
        assert 0 < result["available_bytes"] <= result["total_bytes"]


def test_disk_agrees_with_df(check, tmp_path):
    df = subprocess.check_output(["df", "-Pk", tmp_path], text=True).splitlines()[1].split()
    result = check("disk", ".")
    assert result["total_bytes"] == pytest.approx(int(df[1]) * 1024, rel=0.01)
    assert result["used_percent"] == pytest.approx(int(df[4].rstrip("%")), abs=2)


def test_disk_finds_filesystems_unasked(check):
    assert check("disk")["filesystems"] >= 1


@pytest.mark.parametrize("path", ["absent", "/proc"])
def test_disk_is_unknown_for_what_it_cannot_measure(check, path):
    assert check("disk", path)["severity"] == "unknown"


@pytest.mark.parametrize(
    ("warn", "crit", "severity"), [(1e6, 1e6, None), (0, 1e6, "warning"), (0, 0, "critical")]
)
def test_load_thresholds(check, warn, crit, severity):
    result = check("load", "--warn", warn, "--crit", crit, "--minutes", 15)
    assert result.get("severity") == severity
    assert result["per_cpu"] == round(result["load15"] / result["cpus"], 2)


@pytest.mark.parametrize(
    ("days", "severity"),
    [
        (20_000, None),
        (21.1, None),
        (20.9, "warning"),
        (7.1, "warning"),
        (6.9, "critical"),
        (-3, "critical"),
    ],
)
def test_tls_thresholds(check, certificate, days, severity):
    result = check("tls", certificate(days))
    assert (result["days_left"], result.get("severity")) == (days, severity)


def test_tls_is_critical_before_a_certificate_starts(check, certificate):
    assert check("tls", certificate(90, starts=1))["severity"] == "critical"


def test_tls_judges_a_chain_by_its_first_expiry(check, certificate, tmp_path):
    (tmp_path / "chain.pem").write_text(certificate(90).read_text() + certificate(10).read_text())
    result = check("tls", "chain.pem", "--warn", 9)
    assert (result["healthy"], result["days_left"], result["certificates"]) == (True, 10, 2)


@pytest.mark.parametrize("name", ["absent.pem", "empty.pem", "cut.pem"])
def test_tls_is_unknown_without_a_certificate(check, certificate, tmp_path, name):
    (tmp_path / "empty.pem").touch()
    (tmp_path / "cut.pem").write_text(certificate(90).read_text()[:-100])
    assert check("tls", name)["severity"] == "unknown"


@pytest.mark.parametrize(("days", "severity"), [(90, None), (-3, "critical")])
def test_tls_reads_a_self_signed_server(check, certificate, listener, days, severity):
    names = serve_one_handshake(listener, certificate(days))
    result = check("tls", address(listener), "--server-name", "app.test", options=["--allow-net"])
    assert (result["days_left"], result.get("severity"), names) == (days, severity, ["app.test"])


def test_tls_is_critical_when_the_server_stays_silent(check, listener):
    result = check("tls", address(listener), "--timeout", 0.2, options=["--allow-net"])
    assert result["severity"] == "critical"


def test_tls_without_the_network_is_denied_not_down(run, listener):
    assert run("tls", address(listener))["status"] == "denied"


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["logs"], "PATH"),
        (["logs", "app.log", "--pattern", "("], "--pattern"),
        (["logs", "app.log", "--warn", "0"], "--warn"),
        (["disk", "--crit", "101"], "between 0 and 100"),
        (["memory", "--warn", "nan"], "between 0 and 100"),
        (["load", "--minutes", "2"], "--minutes"),
        (["tls", "127.0.0.1:99999"], "port"),
    ],
)
def test_bad_arguments_are_named(run, words, complaint):
    outcome = run(*words)
    assert (outcome["status"], outcome["exit_code"]) == ("failed", 2)
    assert complaint in outcome["error"]
