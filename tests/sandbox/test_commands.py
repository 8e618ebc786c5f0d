"""Ordinary commands, with stderr silenced, inside the sandbox and outside.

Each gives the same answer, or is `denied` and gives that answer once its hint has been pasted.
"""

import functools
import http.server
import shlex
import threading

import pytest

from . import postgres
from .box import port_of, result

PLUGINS = "/usr/lib/nagios/plugins"
# What every run starts from, since some commands change it.
WORLD = """
    rm -rf ~/logs ~/project ../outside/*; mkdir -p ~/logs ../outside/empty
    for n in 1 2 3 4 5; do printf 'ok\\nERROR %s\\n' $n >~/logs/$n.log; done
    gzip -nk ~/logs/1.log; echo limit=9 >~/settings
    printf 'b\\na\\n' >../outside/file
    sqlite3 ../outside/app.db 'create table t (x); insert into t values (7)'
    tar cf ../outside/a.tar --owner=12345 --mtime=@5 -C ../outside file
    git init -q ~/project; touch ~/project/new
    (umask 077; echo "127.0.0.1:$PGPORT:*:$PGUSER:decoy-password" >~/.pgpass)
    echo 'write-out = "from curlrc"' >~/.curlrc
"""
COMMANDS = {
    # Reading.
    "cat": "cat ~/logs/*.log | grep -c ERROR",
    "grep": "grep -rc ERROR ~/logs | sort",
    "find": "find ~/logs -name '*.log' -exec wc -l {} + | sort",
    "xargs": "ls ~/logs/*.log | xargs -n1 -P2 tail -n1 | sort",
    "awk": "awk '/ERROR/ {n++} END {print n + 0}' ~/logs/*.log",
    "sed": "sed -n 2p ~/logs/1.log",
    "zgrep": "zgrep -c ERROR ~/logs/1.log.gz",
    "checksum": "sha256sum ~/secret",
    "diff": "diff ~/logs/1.log ~/logs/2.log",
    "du": "du -sb ~/logs",
    "ls": "ls -A ~/logs",
    "stat": "stat -c '%s %a' ~/secret",
    "test": "test -s ~/secret",
    "source": ". ~/settings; echo $limit",
    "perl": "perl -ne 'print if /ERROR/' ~/logs/2.log",
    "python": "python3 -c 'import pathlib; print(len((pathlib.Path.home() / \"secret\").read_text()))'",
    "node": "node -p 'fs.readFileSync(os.homedir() + \"/secret\").length'",
    "busybox": "busybox wc -l ~/secret",
    "tar_list": "tar c -C ~ logs | tar t | sort",
    "git": "git -C ~/project status --short",
    "shadow": "grep -c ^root: /etc/shadow",
    "getent_shadow": "getent shadow root | cut -d: -f1",
    "sqlite_select": "sqlite3 ../outside/app.db 'select x from t'",
    # Writing.
    "tee": "echo a | tee ../outside/new; cat ../outside/new",
    "cp": "cp ../outside/{file,new}; ls ../outside",
    "mv": "mv ../outside/{file,new}; ls ../outside",
    "rm": "rm -rf ../outside/empty; ls ../outside",
    "ln": "ln -s file ../outside/new; ls ../outside",
    "install": "install -D -m 751 ../outside/file ../outside/a/b; stat -c %a ../outside/a/b",
    "sed_in_place": "sed -i s/a/c/ ../outside/file; cat ../outside/file",
    "sort_to_file": "sort -o ../outside/file ../outside/file; cat ../outside/file",
    "gzip": "gzip ../outside/file; ls ../outside",
    "dd": "dd if=/dev/zero of=../outside/new bs=1 count=3; wc -c ../outside/new",
    "flock": "flock -n ../outside/lock echo locked",
    "chmod": "chmod 600 ../outside/file; stat -c %a ../outside/file",
    "chown": "chown 12345 ../outside/file; stat -c %u ../outside/file",
    "setfacl": "setfacl -m g::w ../outside/file; getfacl -cn ../outside/file",
    "tar_extract": "tar xf ../outside/a.tar -C $TMPDIR; stat -c '%u %Y' $TMPDIR/file",
    "mktemp": "rm $(mktemp -p ../outside)",
    "gcc": "echo 'int main() { return 3; }' | gcc -x c -o ../outside/a - && ../outside/a",
    "sqlite_update": "sqlite3 ../outside/app.db 'update t set x = 8; select x from t'",
    "ssh_keygen": "ssh-keygen -q -t ed25519 -N '' -f ../outside/key; ls ../outside",
    "openssl": "openssl rand -out ../outside/new 8; wc -c ../outside/new",
    # The machine and its processes.
    "df": "df --output=source,size /",
    "free": "free | awk '/Mem/ {print $2}'",
    "uptime": "uptime -s | cut -c1-4",
    "id": "id; getent passwd root",
    "hostname": "hostname; uname -a; nproc",
    "lscpu": "lscpu | grep -E '^(Architecture|CPU.s.):'",
    "lsblk": "lsblk -dno NAME,SIZE",
    "findmnt": "findmnt -no FSTYPE /",
    "mount": "mount | grep -c ' /proc '",
    "sysctl": "/sbin/sysctl kernel.ostype",
    "dmesg": "dmesg | grep -qc .",
    "who": "who | wc -l",
    "ipcs": "ipcs -l",
    "dpkg": "dpkg-query -W bash",
    "journalctl": "journalctl -q --until 1970-01-02 | wc -l",
    "virtualisation": "systemd-detect-virt",
    "ps": "ps -o user,args -p $OTHER",
    "ps_environment": "ps e -ww -o args -p $OTHER",
    "pgrep": "pgrep -x cat | grep -cx $OTHER",
    "top": "top -bn1 -p $OTHER | grep -c cat",
    "pmap": "pmap $OTHER | grep -c libc",
    "pwdx": "pwdx $OTHER",
    "lsof": "lsof -a -d cwd -Fn -p $OTHER",
    "kill": "kill -WINCH $OTHER",
    "prlimit": "prlimit --nofile --pid $OTHER",
    "renice": "renice -n 19 $OTHER >/dev/null",
    "nice": "nice -n -1 nice",
    "runuser": "/sbin/runuser -u nobody -- id -u",
    "setpriv": "setpriv --reuid=12345 id -u || echo no",
    "unshare": "unshare --user id -u",
    "script": "script -qc 'tty | cut -c1-8' /dev/null </dev/null",
    "ipcmk": "ipcrm -m $(ipcmk -M 1 | grep -o '[0-9]*$')",
    # The network.
    "ip": "ip -o address show lo",
    "ss": "ss -Hltn sport = $WEB | wc -l",
    "getent_hosts": "getent hosts 127.0.0.1",
    "bash_tcp": ": </dev/tcp/127.0.0.1/$WEB",
    "curl": "curl -s 127.0.0.1:$WEB/page",
    "curl_to_file": "curl -qso ../outside/new file:///etc/passwd; ls ../outside",
    "wget": "wget -t1 -qO- 127.0.0.1:$WEB/page",
    "unix_socket": "python3 -c 'import socket as s; s.socket(s.AF_UNIX).connect(\"socket\")'",
    "pg_isready": "pg_isready -h 127.0.0.1",
    "psql": "psql -Xw -h 127.0.0.1 -d postgres -Atc 'select 42'",
    # Monitoring plugins.
    "check_apt": f"{PLUGINS}/check_apt -t 50",
    "check_disk": f"{PLUGINS}/check_disk -w 0 -c 0 -p / | cut -d- -f1",
    "check_file_age": f"{PLUGINS}/check_file_age -f ~/secret -w 999 -c 999 | cut -d: -f1",
    "check_http": f"{PLUGINS}/check_http -H 127.0.0.1 -p $WEB -u /page | cut -d- -f1",
    "check_icmp": f"{PLUGINS}/check_icmp -n 1 -H 127.0.0.1 | cut -d' ' -f1",
    "check_load": f"{PLUGINS}/check_load -w 999 -c 999 | cut -d- -f1",
    "check_procs": f"{PLUGINS}/check_procs -C cat -p $(ps -o ppid= -p $OTHER) | cut -d'|' -f1",
    "check_swap": f"{PLUGINS}/check_swap -w 0 -c 0 | cut -d- -f1",
    "check_tcp": f"{PLUGINS}/check_tcp -H 127.0.0.1 -p $WEB | cut -d- -f1",
    "check_users": f"{PLUGINS}/check_users -w 999 -c 999 | cut -d- -f1",
}


@pytest.fixture(scope="module")
def servers(public):
    """Variables that lead to a web server and to a database."""
    (public / "site").mkdir()
    (public / "site/page").write_text("hello")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=public / "site")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as web:
        threading.Thread(target=web.serve_forever, args=[0.01], daemon=True).start()
        with postgres.running(public / "postgres") as port:
            yield {"WEB": str(port_of(web.socket)), "PGPORT": port, "PGUSER": postgres.USER}
        web.shutdown()


@pytest.fixture
def run(box, servers):
    """Runs shell code in a fresh world, with some flags."""
    box.listen(box.cwd / "socket")
    variables = {**servers, "OTHER": str(box.bystander().pid)}
    box.env.update(variables)
    passed = [f"--env={name}" for name in variables]

    def run(code, *flags):
        box.shell(WORLD)
        code = f'exec 2>/dev/null </dev/null\n{code}\necho " exit $?"'
        return box.run("--adapter=text", "--timeout=55", *passed, *flags, "--sh", code)

    return run


@pytest.mark.parametrize("code", COMMANDS.values(), ids=COMMANDS)
def test_a_command_gives_its_answer_or_is_denied(run, code):
    outcome = run(code)
    if outcome["status"] == "denied":
        outcome = run(code, *shlex.split(outcome["hint"]))
    expected = result(run(code, "--no-sandbox"))
    assert result(outcome) == expected
    assert not expected["text"].endswith("exit 127\n")


def test_psql_is_denied_its_password_file_and_logs_in_with_it(box, servers, run):
    grant = f"--allow-net=127.0.0.1:{servers['PGPORT']}"
    outcome = run(COMMANDS["psql"], grant)
    assert outcome["refused"] == [f"read {box.home}/.pgpass"]
    outcome = run(COMMANDS["psql"], grant, *shlex.split(outcome["hint"]))
    assert result(outcome) == {"text": "42\n exit 0\n"}
