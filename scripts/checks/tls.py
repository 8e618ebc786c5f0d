#!/usr/bin/env python3
"""Report the days left on a TLS certificate. Trust and host names are not checked."""

from __future__ import annotations

import argparse
import base64
import json
import math
import os
import re
import socket
import ssl
import sys
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone

PEM_CERTIFICATE = re.compile(rb"-----BEGIN (?:TRUSTED |X509 )?CERTIFICATE-----([^-]*)(-----END)?")
ADDRESS = re.compile(r"(?:\[([^\]/]+)\]|([^:/]+)):(\d+)")
MAX_PEM_BYTES = 16 * 2**20
DER_VERSION = 0xA0
DER_UTC_TIME = 0x17


@dataclass(frozen=True)
class Validity:
    not_before: datetime
    not_after: datetime


def der_elements(data: bytes) -> list[tuple[int, bytes]]:
    """Split DER into the tag and contents of each top-level element."""
    elements = []
    while data:
        tag, length = data[:2]
        start = 2
        if length & 0x80:
            start += length & 0x7F
            length = int.from_bytes(data[2:start], "big")
        if start + length > len(data):
            raise ValueError("cut short")
        elements.append((tag, data[start : start + length]))
        data = data[start + length :]
    return elements


def der_time(tag: int, contents: bytes) -> datetime:
    text = contents.decode("ascii")
    if tag == DER_UTC_TIME:
        # X.509 turns the century at 50, where strptime's %y turns it at 69.
        text = ("19" if text >= "50" else "20") + text
    return datetime.strptime(text, "%Y%m%d%H%M%S%z")


def parse_validity(der: bytes) -> Validity:
    # `ssl` decodes only certificates that it has verified, which leaves out the expired ones.
    try:
        _, certificate = der_elements(der)[0]
        _, signed_part = der_elements(certificate)[0]
        fields = [contents for tag, contents in der_elements(signed_part) if tag != DER_VERSION]
        _serial, _algorithm, _issuer, validity = fields[:4]
        not_before, not_after = der_elements(validity)
        return Validity(der_time(*not_before), der_time(*not_after))
    except (IndexError, ValueError) as error:
        raise ValueError("malformed certificate") from error


def read_certificates(path: str) -> list[bytes]:
    with open(path, "rb") as file:
        text = file.read(MAX_PEM_BYTES + 1)
    if len(text) > MAX_PEM_BYTES:
        raise ValueError("too large for a PEM file")
    blocks = PEM_CERTIFICATE.findall(text)
    if not blocks:
        raise ValueError("no PEM certificate in it")
    if not all(end for _, end in blocks):
        raise ValueError("malformed certificate")
    return [base64.b64decode(body) for body, _ in blocks]


def fetch_certificate(host: str, port: int, args: argparse.Namespace) -> bytes:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # Verifying would end the handshake on the very certificates that need reporting.
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    with (
        socket.create_connection((host, port), args.timeout) as connection,
        context.wrap_socket(connection, server_hostname=args.server_name or host) as session,
    ):
        return session.getpeercert(binary_form=True) or b""


def parse_address(target: str) -> tuple[str, int] | None:
    match = ADDRESS.fullmatch(target)
    if match is None or os.path.lexists(target):
        return None
    return match[1] or match[2], int(match[3])


def judge(chain: list[Validity], args: argparse.Namespace) -> dict[str, object]:
    now = datetime.now(timezone.utc)
    not_before = max(validity.not_before for validity in chain)
    not_after = min(validity.not_after for validity in chain)
    days_left = (not_after - now) / timedelta(days=1)

    state = (
        f"expires in {days_left:.1f} days"
        if days_left > 0
        else f"expired {-days_left:.1f} days ago"
    )
    severity = None
    if now < not_before:
        severity, state = "critical", f"is not valid until {not_before.isoformat()}"
    elif days_left <= args.crit:
        severity = "critical"
    elif days_left <= args.warn:
        severity = "warning"
    return {
        "healthy": severity is None,
        **({"severity": severity} if severity else {}),
        "summary": f"{args.target} {state}",
        "days_left": round(days_left, 1),
        "not_after": not_after.isoformat(),
        "certificates": len(chain),
    }


def check(args: argparse.Namespace, address: tuple[str, int] | None) -> dict[str, object]:
    try:
        chain = [fetch_certificate(*address, args)] if address else read_certificates(args.target)
        return judge([parse_validity(der) for der in chain], args)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        # The dispatcher looks here to tell a refusal by its sandbox from a real fault.
        print(
            f"{args.target if address else os.path.abspath(args.target)}: {reason}", file=sys.stderr
        )
        is_down = address is not None and not isinstance(error, PermissionError)
        return {
            "healthy": False,
            "severity": "critical" if is_down else "unknown",
            "summary": f"cannot get a certificate from {args.target}: {reason}",
        }


def amount(text: str) -> float:
    value = float(text)
    if not 0 <= value < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is not a number of 0 or more")
    return value


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", metavar="TARGET", help="a PEM file, HOST:PORT or [IPV6]:PORT")
    parser.add_argument("--warn", type=amount, default=21, help="days left (default: %(default)s)")
    parser.add_argument("--crit", type=amount, default=7, help="days left (default: %(default)s)")
    parser.add_argument("--server-name", metavar="NAME", help="the name to ask for (default: HOST)")
    parser.add_argument("--timeout", type=amount, default=10, help="seconds (default: %(default)s)")
    args = parser.parse_args()
    if "://" in args.target:
        parser.error(f"{args.target} is a URL; give HOST:PORT")
    address = parse_address(args.target)
    if address and not 0 < address[1] < 65536:
        parser.error(f"port {address[1]} is not between 1 and 65535")
    if not 0 < args.timeout <= 3600:
        parser.error("argument --timeout: must be above 0 and at most 3600")
    print(json.dumps(check(args, address)))


if __name__ == "__main__":
    main()
