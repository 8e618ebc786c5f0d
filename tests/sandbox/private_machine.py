"""private_machine.py SETTINGS COMMAND...: runs a command in fresh mount and network namespaces.

It gets a small /etc, an empty /run, /home and /dev/shm, a name server that knows `HOSTS` and notes
each question in the file `queries`, and an open `PORT` on each of those hosts.
"""

import json
import os
import socket
import struct
import subprocess
import sys
import threading
from pathlib import Path

HOSTS = {"listed.test": "127.0.0.2", "other.test": "127.0.0.3"}
PORT = 8080
QUERIES = Path("../queries")
A_RECORD, NO_SUCH_NAME = 1, 3

MOUNT = """
empty() { mount -n -t tmpfs -o mode=755 none "$1"; }
empty /run
cp -L /etc/passwd /etc/group /etc/ld.so.cache /run
empty /etc
mv /run/* /etc
empty /home
empty /dev/shm
echo 'hosts: files dns' >/etc/nsswitch.conf
echo '127.0.0.1 localhost' >/etc/hosts
echo 'nameserver 127.0.0.53' >/etc/resolv.conf
PATH=$PATH:/usr/sbin:/sbin ip link set lo up
"""


def answer_queries(server):
    while True:
        query, client = server.recvfrom(512)
        labels, at = [], 12
        while length := query[at]:
            labels.append(query[at + 1 : at + 1 + length].decode())
            at += 1 + length
        name, [kind] = ".".join(labels).lower(), struct.unpack_from("!H", query, at + 1)
        with QUERIES.open("a") as log:
            print(name, file=log)
        record = b""
        if name in HOSTS and kind == A_RECORD:
            record = struct.pack("!HHHIH", 0xC00C, kind, 1, 60, 4) + socket.inet_aton(HOSTS[name])
        flags = 0x8180 | (0 if name in HOSTS else NO_SUCH_NAME)
        header = query[:2] + struct.pack("!5H", flags, 1, bool(record), 0, 0)
        server.sendto(header + query[12 : at + 5] + record, client)


def main(settings, command):
    for kind in ["mnt", "net"]:
        assert os.readlink(f"/proc/self/ns/{kind}") != settings[kind], "run this under unshare"
    os.umask(0o022)
    uid = settings["uid"]
    setup = MOUNT + settings["setup"]
    subprocess.run(["bash", "-ec", setup], stdin=subprocess.DEVNULL, check=True)

    names = socket.socket(type=socket.SOCK_DGRAM)
    names.bind(("127.0.0.53", 53))
    QUERIES.write_text("")
    threading.Thread(target=answer_queries, args=[names], daemon=True).start()
    _servers = [socket.create_server((address, PORT)) for address in HOSTS.values()]

    become = ["setpriv", "--pdeathsig=KILL", "--inh-caps=-all", "--ambient-caps=-all"]
    if uid != os.geteuid():
        become += [f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]
    return subprocess.call([*become, *command])


if __name__ == "__main__":
    sys.exit(main(json.loads(sys.argv[1]), sys.argv[2:]))
