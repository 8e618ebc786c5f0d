"""Ordinary programs give the same answer inside the sandbox as outside."""

import os
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from textwrap import dedent

import pytest

from .box import IS_ROOT, NOBODY

SHELL = {
    "here_document": ("wc -c <<END\n$(printf %99999s)\nEND", "100000"),
    "process_substitution": ("paste -d, <(echo a) <(echo b); echo c > >(cat); wait $!", "a,b\nc"),
    "standard_streams": ("echo a >/dev/stderr; echo b | cat /dev/stdin", "b"),
    "mktemp": ('file=$(mktemp); echo a >"$file"; cat "$file"', "a"),
    "sort_spilling": ("seq 9999 | sort -rn -S 16K | sed -n 1p", "9999"),
    "timeout": ("timeout 0.01 sleep 60 || echo $?", "124"),
    "job_control": ("sleep 60 & kill $!; wait $! || echo $?", "143"),
    "flock": ("flock $TMPDIR/lock echo a", "a"),
    "mv": ("cd $TMPDIR; mkdir -p a/b; mv a/b c; ls", "a\nc"),
    "cp": ("cp -a ../outside $TMPDIR; stat -c '%a %Y' $TMPDIR/outside/file", "640 5"),
    "tar": (
        "tar c --owner=12345 -C ../outside . | tar x -C $TMPDIR; stat -c '%a %Y' $TMPDIR/file",
        "640 5",
    ),
    "git_init": (
        """cd $TMPDIR; git init -q; echo >a; git add a
        git -c user.name=a -c user.email=a@a.test commit -qm first; git log --format=%s""",
        "first",
    ),
}


@pytest.mark.parametrize("code, expected", SHELL.values(), ids=SHELL)
@pytest.mark.every_abi
def test_shell(box, code, expected):
    box.shell("cd ../outside; chmod 640 file; touch -d @5 file; ln -s file link")
    assert box.output(code) == expected


def test_the_machine_looks_the_same(box):
    code = "df --output=source,size /; id; uname -a; nproc; ip -o link show lo"
    assert box.output(code) == box.shell(code).strip()


def test_a_glob_finds_the_logs(box):
    for name in "ab":
        box.write(f"../outside/{name}.log", "ERROR\n" * 25)
    code = "shopt -s nullglob; cat /dev/null ../outside/*.log | grep -c ERROR || true"
    assert box.output(code) == "50"
    assert box.run("--read=workspace", "--sh", code)["status"] == "denied"


def test_another_users_log_is_readable_if_the_caller_can_read_it(box):
    log = box.write("../outside/app.log", "ERROR\n" * 50)
    log.chmod(0o640)
    if IS_ROOT:
        os.chown(log, 12345, NOBODY)
    assert box.output(f"grep -c ERROR {log}") == "50"


@pytest.mark.parametrize("cwd", ["project", "project/sub", "linked"])
def test_git_status(box, cwd):
    box.write("../home/.gitconfig", "[user]\nname = a\nemail = a@a.test\n")
    box.write("../home/.config/git/ignore", "*.swp\n")
    box.shell("""
        git init -q ~/project; cd ~/project; mkdir sub; touch a sub/b
        git add .; git commit -qm first; git worktree add -q ../linked
        echo changed | tee a a.swp ../linked/a
    """)
    code = "git status --porcelain; git diff --name-only"
    assert box.output(code, cwd=box.home / cwd) == "M a\na"


MULTIPROCESSING = """
    import json, multiprocessing, sys
    from multiprocessing import shared_memory

    def add(value, shared, name):
        with value.get_lock():
            value.value += 1
        shared["key"] = 2
        memory = shared_memory.SharedMemory(name)
        memory.buf[0] = 3

    if __name__ == "__main__":
        context = multiprocessing.get_context(sys.argv[1])
        memory = shared_memory.SharedMemory(create=True, size=1)
        with context.Pool(1) as pool, context.Manager() as manager:
            value, shared = context.Value("i", 0), manager.dict()
            child = context.Process(target=add, args=(value, shared, memory.name))
            child.start()
            child.join()
            print(json.dumps([value.value, shared["key"], memory.buf[0], *pool.map(abs, [-4])]))
        memory.unlink()
"""


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.every_abi
def test_multiprocessing(box, method):
    assert box.answer(box.write("pool.py", MULTIPROCESSING), method) == [1, 2, 3, 4]


def test_asyncio(box):
    code = """
        import asyncio

        async def main():
            child = await asyncio.create_subprocess_exec("echo", "41", stdout=-1)
            output, _ = await child.communicate()
            print(await asyncio.to_thread(int, output) + 1)

        asyncio.run(main())
    """
    assert box.answer("--python", dedent(code)) == 42


def test_node_child_processes_and_wasm(box):
    box.write("child.js", "process.send(1, () => process.disconnect())")
    code = """
        const { execSync, fork } = require("child_process");
        // One page of memory, and a function `f` that returns 3.
        const wasm = "0061736d010000000105016000017f03020100050301000107050101660000"
            + "0a0601040041030b";
        const compiled = new WebAssembly.Module(Buffer.from(wasm, "hex"));
        const { f } = new WebAssembly.Instance(compiled).exports;
        fork("child.js").on("message", (sent) => {
            console.log(JSON.stringify([sent, Number(execSync("echo 2")), f()]));
        });
    """
    assert box.answer(box.write("parent.js", code)) == [1, 2, 3]


@pytest.fixture(scope="session")
def java_classes(public):
    source = public / "Temporary.java"
    source.write_text("""
        import java.nio.file.*;
        class Temporary {
            public static void main(String[] arguments) throws Exception {
                Path file = Files.writeString(Files.createTempFile("test", null), "42");
                System.out.println(Files.readString(file));
                Files.delete(file);
            }
        }
    """)
    subprocess.run(["javac", source], check=True, umask=0o022)
    return public


def test_java_temporary_files(box, java_classes):
    assert box.answer("java", "-cp", java_classes, "Temporary") == 42


PACKAGES = {
    "user_site": "site=$(python3 -m site --user-site); mkdir -p $site",
    "venv": "site=$(echo ~/venv/lib/*/site-packages)",
    "editable": "site=~/source; mkdir $site; echo $site >$(echo ~/venv/lib/*/site-packages)/a.pth",
}


@pytest.mark.parametrize("kind", PACKAGES)
@pytest.mark.one_user
def test_python_packages_in_home(box, kind):
    if kind != "user_site":
        box.shell("python3 -m venv --without-pip ~/venv")
        box.env["VIRTUAL_ENV"] = str(box.home / "venv")
    box.shell(f"{PACKAGES[kind]}; echo 'answer = 42' >$site/package.py")
    assert box.answer("--python", "import package; print(package.answer)") == 42


@pytest.mark.parametrize("chosen_by, version", [("global", "1.0"), ("local", "2.0")])
@pytest.mark.one_user
def test_python_through_a_pyenv_shim(box, chosen_by, version):
    pyenv = box.home / ".pyenv"
    box.write(pyenv / "version", "1.0\n")
    box.write(pyenv / "shims/python3", f'#!/bin/sh\nexec {pyenv}/libexec/pyenv python3 "$@"\n')
    box.write(
        pyenv / "libexec/pyenv",
        f"""
        #!/bin/sh
        version=$(cat .python-version 2>/dev/null || cat {pyenv}/version)
        program=$1; shift
        exec {pyenv}/versions/$version/bin/$program "$@"
        """,
    )
    box.shell(f"""
        cd {pyenv}; chmod +x shims/* libexec/*
        python3 -m venv --without-pip versions/1.0 versions/2.0
    """)
    if chosen_by == "local":
        box.write(".python-version", "2.0\n")
    box.env["PATH"] = f"{pyenv}/shims:{box.env['PATH']}"
    code = "import json, sys; print(json.dumps(sys.prefix))"
    assert box.answer("--python", code) == str(pyenv / "versions" / version)
    assert box.answer("--sh", f"python3 -c '{code}'") == str(pyenv / "versions" / version)


class Hello(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", "5")
        self.end_headers()
        self.wfile.write(b"hello")


@pytest.fixture(scope="session")
def https(tmp_path_factory):
    """The address of a server, and its certificate."""
    key, certificate = (tmp_path_factory.mktemp("tls") / name for name in ["key", "certificate"])
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
        " -subj /CN=127.0.0.1 -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with HTTPServer(("127.0.0.1", 0), Hello) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}", certificate.read_text()
        server.shutdown()


CLIENTS = {
    "SSL_CERT_FILE": (
        "python3 -c \"import urllib.request as u; print(u.urlopen('$url').read().decode())\""
    ),
    "CURL_CA_BUNDLE": "curl -sS $url",
    "NODE_EXTRA_CA_CERTS": "node -e \"https.get('$url', (reply) => reply.pipe(process.stdout))\"",
    "REQUESTS_CA_BUNDLE": "wget -nv -O- --ca-certificate=$REQUESTS_CA_BUNDLE $url",
}


@pytest.mark.parametrize("variable", CLIENTS, ids=["python", "curl", "node", "wget"])
@pytest.mark.one_user
def test_tls_with_a_private_authority(box, https, variable):
    address, certificate = https
    box.env[variable] = str(box.write("../home/authority.pem", certificate))
    code = f"url=https://{address}; {CLIENTS[variable]}"
    assert box.output(code, f"--allow-net={address}") == "hello"
