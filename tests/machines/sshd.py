"""Real OpenSSH servers on loopback, with keys, accounts and configuration of their own."""

import contextlib
import os
import select
import shlex
import shutil
import socket
import subprocess
import tempfile
import threading
from pathlib import Path
from textwrap import dedent

from events import Watched, read_line
from harness import PATIENCE, REPOSITORY, wait_for

UNPACKED = REPOSITORY / "target/tools/openssh"
# Root's sshd needs a system account and /run/sshd, so root runs it as nobody.
IS_ROOT = os.geteuid() == 0
UID, GID = (65534, 65534) if IS_ROOT else (os.geteuid(), os.getegid())
ACCOUNT = {"user": UID, "group": GID, "extra_groups": []} if IS_ROOT else {}


def give(path):
    os.chown(path, UID, GID)
    return path


class Kit:
    """Programs and keys, in a directory that the servers' account can reach."""

    def __init__(self, binary):
        assert UNPACKED.is_dir(), f"{UNPACKED} is missing: tests/setup unpacks it"
        self.directory = give(Path(tempfile.mkdtemp(prefix="sshd-")))
        self.binary = Path(shutil.copy(binary, self.directory / "dispatcher"))
        for program in [UNPACKED / "usr/sbin/sshd", *UNPACKED.glob("usr/lib/openssh/sshd-*")]:
            shutil.copy(program, self.directory)
        for program in self.directory.iterdir():
            program.chmod(0o755)
        for name in ["host_key", "user_key", "other_key"]:
            command = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", name]
            subprocess.run(command, cwd=self.directory, check=True)
        give(self.directory / "host_key")
        give(self.directory / "user_key.pub")

    def settings(self):
        # From OpenSSH 9.8 on, the server is several programs.
        parts = {"SshdSessionPath": "sshd-session", "SshdAuthPath": "sshd-auth"}
        paths = {setting: self.directory / name for setting, name in parts.items()}
        return [f"{setting} {path}" for setting, path in paths.items() if path.exists()] + [
            f"HostKey {self.directory}/host_key",
            f"AuthorizedKeysFile {self.directory}/user_key.pub",
            "AuthenticationMethods publickey",
            "DisableForwarding yes",
            "PidFile none",
            "StrictModes no",
        ]

    def close(self):
        shutil.rmtree(self.directory)


class Host:
    """One sshd, whose user `far` has a new home with the dispatcher in ~/.local/bin."""

    def __init__(self, kit, name, banner="", server_settings=()):
        self.name = name
        self.directory = give(Path(tempfile.mkdtemp(dir=kit.directory)))
        self.home = self.directory / "home"
        self.binary = self.home / ".local/bin/dispatcher"
        self._watched = []
        self.write(".bashrc", 'printf "%s\\n" "$BASH_EXECUTION_STRING" >>~/commands\n')
        self.make_directory(self.binary.parent)
        self.binary.symlink_to(kit.binary)
        files = {
            "passwd": f"far:x:{UID}:{GID}::{self.home}:/bin/bash\n",
            "group": f"far:x:{GID}:\n",
        }
        # sshd keeps the first value that it reads for a setting.
        settings = [*server_settings, *kit.settings(), f"SetEnv PATH={self.home}/bin:/usr/bin:/bin"]
        files["config"] = "\n".join([*settings, f"Banner {self.directory}/banner\n"])
        for file, text in {**files, "banner": banner}.items():
            self.write(self.directory / file, text)
        # Another process may take the port between its choice and sshd's start.
        assert any(self._listen(kit) for _ in range(5)), self.log()

    def _listen(self, kit):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        with (self.directory / "log").open("w") as log:
            self._server = subprocess.Popen(
                [kit.directory / "sshd", "-D", "-e", "-f", self.directory / "config"]
                + ["-o", f"ListenAddress=127.0.0.1:{self.port}"],
                env={
                    "LD_PRELOAD": "libnss_wrapper.so",
                    "NSS_WRAPPER_PASSWD": self.directory / "passwd",
                    "NSS_WRAPPER_GROUP": self.directory / "group",
                },
                stdin=subprocess.DEVNULL,
                stderr=log,
                cwd="/",
                **ACCOUNT,
            )
        wait_for(lambda: "Server listening" in self.log() or self._server.poll() is not None)
        return self._server.poll() is None

    def log(self):
        return (self.directory / "log").read_text()

    def logins(self):
        return self.log().count("Accepted publickey")

    def make_directory(self, name):
        path = self.home / name
        if not path.exists():
            self.make_directory(path.parent)
            path.mkdir()
            give(path)
        return path

    def write(self, name, text):
        path = self.home / name
        self.make_directory(path.parent)
        path.write_text(dedent(text).lstrip("\n"))
        path.chmod(0o755)
        return give(path)

    def watch(self, name):
        """Waits for a task to write a pid to NAME.pid."""
        self._watched.append(Watched(int(read_line(self.home / f"{name}.pid"))))
        return self._watched[-1]

    def close(self):
        for process in self._watched:
            process.close()
        self._server.terminate()
        self._server.wait(PATIENCE)


class Relay:
    """Carries one connection to a port, until it is cut."""

    def __init__(self, port):
        self._is_silent = False
        self._ends = [socket.create_server(("127.0.0.1", 0))]
        self.port = self._ends[0].getsockname()[1]
        threading.Thread(target=self._accept, args=[port], daemon=True).start()

    def _accept(self, port):
        with contextlib.suppress(OSError):
            near, far = self._ends[0].accept()[0], socket.create_connection(("127.0.0.1", port))
            self._ends += [near, far]
            threading.Thread(target=self._carry, args=[near, far], daemon=True).start()
            self._carry(far, near)

    def _carry(self, source, sink):
        with contextlib.suppress(OSError):
            while chunk := source.recv(1 << 16):
                if not self._is_silent:
                    sink.sendall(chunk)
            sink.shutdown(socket.SHUT_WR)

    def fall_silent(self):
        """Carries no more bytes, but keeps the connection open."""
        self._is_silent = True

    def close(self):
        for end in self._ends:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
            end.close()


class OwnLogin:
    """An ssh that the dispatcher did not start."""

    def __init__(self, command, cwd):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._ssh = subprocess.Popen([*command, "cat"], cwd=cwd, bufsize=0, **pipes)
        assert self.answers()

    def answers(self):
        with contextlib.suppress(BrokenPipeError):
            self._ssh.stdin.write(b"x")
        is_ready = select.select([self._ssh.stdout], [], [], PATIENCE)[0]
        return bool(is_ready) and self._ssh.stdout.read(1) == b"x"

    def close(self):
        self._ssh.terminate()
        self._ssh.communicate(timeout=PATIENCE)


class Fleet:
    """Hosts, and an `ssh` on the dispatcher's PATH that knows only them."""

    def __init__(self, kit, dispatcher, directory):
        self._kit, self._directory = kit, directory
        self._cwd = dispatcher.cwd
        self._resources = contextlib.ExitStack()
        self._calls = directory / "calls"
        self._calls.touch()
        self._config = directory / "config"
        self._config.touch()
        public = (kit.directory / "host_key.pub").read_text()
        other = (kit.directory / "other_key.pub").read_text()
        (directory / "known_hosts").write_text(f"genuine {public}changed {other}")
        self.ssh = [shutil.which("ssh"), "-F", str(self._config)]
        command = shlex.join(self.ssh)
        wrapper = directory / "ssh"
        wrapper.write_text(f'#!/bin/sh\necho "$*" >>"{self._calls}"\nexec {command} "$@"\n')
        wrapper.chmod(0o755)
        dispatcher.env["PATH"] = f"{directory}:{dispatcher.env['PATH']}"
        for name in ["SSH_ASKPASS", "SSH_ASKPASS_REQUIRE", "DISPLAY", "WAYLAND_DISPLAY"]:
            dispatcher.env.pop(name, None)
        self._entries = []
        self._write_config()

    def _write_config(self):
        common = f"""
            Host *
            HostName 127.0.0.1
            User far
            HostKeyAlias genuine
            IdentityFile {self._kit.directory}/user_key
            IdentitiesOnly yes
            IdentityAgent none
            UserKnownHostsFile {self._directory}/known_hosts
            GlobalKnownHostsFile none
            UpdateHostKeys no
            KexAlgorithms curve25519-sha256
            # A name that no test has defined connects to nothing.
            ProxyCommand false
        """
        self._config.write_text("\n".join([*self._entries, dedent(common)]))

    def _keep(self, resource):
        return self._resources.enter_context(contextlib.closing(resource))

    def name(self, name, port, *settings):
        """Gives a port a name in the client's configuration, ahead of any earlier entry."""
        # Of ProxyJump and ProxyCommand, the first one counts.
        self._entries[:0] = [f"Host {name}", f"Port {port}", *settings, "ProxyCommand none"]
        self._write_config()

    def add(self, name, *settings, banner="", server_settings=()):
        host = self._keep(Host(self._kit, name, banner, server_settings))
        self.name(name, host.port, *settings)
        return host

    def add_bastion(self, name, *settings, server_settings=()):
        """A host that forwards connections, to loopback only."""
        forwarding = ["DisableForwarding no", "PermitOpen 127.0.0.1:*"]
        return self.add(name, *settings, server_settings=[*forwarding, *server_settings])

    def log_in(self, name, *options):
        """The user's own login."""
        return self._keep(OwnLogin([*self.ssh, *options, name], self._cwd))

    def add_unreachable(self, name):
        closed = self._keep(socket.socket())
        closed.bind(("127.0.0.1", 0))
        self.name(name, closed.getsockname()[1])

    def add_mute(self, name):
        """A host that accepts a connection and says nothing. Returns its listener."""
        listener = self._keep(socket.create_server(("127.0.0.1", 0)))
        listener.settimeout(PATIENCE)
        self.name(name, listener.getsockname()[1])
        return listener

    def relay(self, host):
        relay = self._keep(Relay(host.port))
        self.name(host.name, relay.port)
        return relay

    def calls(self):
        """The arguments of each `ssh`, except those that only print the configuration."""
        return [call for call in self._calls.read_text().splitlines() if "-G" not in call.split()]

    def close(self):
        self._resources.close()
