"""A signal makes no watched call fail, and still interrupts one that really blocks."""

import socket
import subprocess

import pytest

from .box import port_of, result

ROUNDS = 2000


# Each prints how many of its calls failed, and whether any signal came, while a child sends them.
SHELL = f"""
    signals=0 failures=0 round=0
    trap 'signals=1' USR1
    (while [ ! -e "$TMPDIR/over" ] && kill -USR1 $$; do (:); done) &
    while [ $((round += 1)) -le {ROUNDS} ] || [ $signals = 0 ]; do
        kill -0 $$ || failures=$((failures + 1))
        [ -r /etc/passwd ] || failures=$((failures + 1))
        true </etc/passwd || failures=$((failures + 1))
        cd / || failures=$((failures + 1))
    done
    trap '' USR1
    true >"$TMPDIR/over"
    echo "[$failures, $signals]"
"""
PYTHON = f"""
import os, signal, threading
seen, failures, path = [], [], os.environ["TMPDIR"] + "/file"
def work(path):
    for _ in range({ROUNDS}):
        try:
            os.mkdir(path); os.chmod(path, 0o700); os.stat(path); os.kill(os.getpid(), 0)
            os.rmdir(path)
        except OSError as error:
            failures.append(error)
start = threading.Event()
older = threading.Thread(target=lambda: (start.wait(), work(path + "2")))
older.start()
signal.signal(signal.SIGALRM, lambda *_: seen.append(1))
signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.0005)
start.set()
work(path)
older.join()
signal.setitimer(signal.ITIMER_REAL, 0)
print([len(failures), int(bool(seen))])
"""
PERL = f"""
use Time::HiRes 'ualarm';
my ($seen, $failures, $path) = (0, 0, "$ENV{{TMPDIR}}/file");
$SIG{{ALRM}} = sub {{ $seen = 1 }};
ualarm(500, 500);
for (1 .. {ROUNDS}) {{
    sysopen(my $file, '/etc/passwd', 0) && mkdir($path) && -d $path && rmdir($path) or $failures++;
}}
ualarm(0);
print "[$failures, $seen]\\n";
"""
NODE = f"""
const fs = require("fs"), path = process.env.TMPDIR + "/file";
let failures = 0;
const storm = require("child_process").spawn("sh", ["-c", "read _; while kill -USR2 $PPID; do (:); done"]);
process.on("SIGUSR2", () => {{}}).once("SIGUSR2", () => {{
    for (let round = 0; round < {ROUNDS}; round++) {{
        try {{
            fs.mkdirSync(path); fs.chmodSync(path, 0o700); fs.statSync(path); fs.rmdirSync(path);
        }} catch {{ failures++; }}
    }}
    storm.kill();
    console.log(JSON.stringify([failures, 1]));
}});
storm.stdin.end("\\n");
"""
STORMS = {
    "dash": ("-c", SHELL),
    "bash": ("-c", SHELL),
    "zsh": ("-c", "unsetopt bg_nice;" + SHELL),
    "python3": ("-c", PYTHON),
    "perl": ("-e", PERL),
    "node": ("-e", NODE),
}


@pytest.mark.parametrize("program", STORMS)
def test_a_storm_of_signals_fails_no_call(box, program):
    assert result(box.run("--timeout=55", program, *STORMS[program])) == [0, 1]


@pytest.mark.every_abi
def test_a_storm_fails_no_kill_that_the_broker_judges(box):
    assert result(box.run("--timeout=55", "dash", *STORMS["dash"])) == [0, 1]


def test_a_storm_fails_no_fork_and_leaves_no_signal_blocked_in_a_child(box):
    code = """
import os, signal, threading
blocked = lambda: len(signal.pthread_sigmask(signal.SIG_BLOCK, []))
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.0003, 0.0003)
masks = []
for _ in range(500):
    masks.append(os.waitpid(os.fork() or os._exit(blocked()), 0)[1])
    thread = threading.Thread(target=lambda: masks.append(blocked()))
    thread.start(); thread.join()
signal.setitimer(signal.ITIMER_REAL, 0)
print(list(set(masks)))
"""
    assert result(box.run("--timeout=55", "--processes=3", "--python", code)) == [0]


def test_a_storm_fails_no_call_of_a_warm_task(box):
    tasks = [{"code": "print(1)"}] * 2 + [{"code": PYTHON, "timeout": 55}]
    assert result(box.batch("-j1", tasks=tasks)[-1]) == [0, 1]


@pytest.mark.every_abi
def test_dash_finds_a_live_process_while_its_children_end(box):
    code = f"""
        failures=0
        for round in $(seq 1000); do
            true & kill -0 {box.bystander().pid} || failures=$((failures + 1))
        done
        wait; echo [$failures]
    """
    assert result(box.run("--processes=2000", "dash", "-c", code)) == [0]


INTERRUPTED = """
use POSIX; use Socket;
$SIG{{ALRM}} = sub {{}};
{}
alarm 1;
print '[', ({} ? 0 : $! == EINTR ? 1 : 2), "]\\n";
"""


def test_a_signal_interrupts_the_opening_of_a_named_pipe(box):
    code = INTERRUPTED.format(
        'mkfifo("$ENV{TMPDIR}/pipe", 0600);', 'sysopen(my $pipe, "$ENV{TMPDIR}/pipe", 0)'
    )
    assert box.answer("perl", "-e", code) == [1]


@pytest.mark.every_abi
def test_a_signal_interrupts_a_connection_that_gets_no_answer(box):
    server = box.listen(("127.0.0.1", 0))
    server.listen(0)
    port = port_of(server)
    # One connection fills the queue, and the kernel then drops the packets of any other.
    box.cleanup.enter_context(socket.create_connection(("127.0.0.1", port)))
    code = INTERRUPTED.format(
        "socket(my $socket, PF_INET, SOCK_STREAM, 0);",
        f"connect($socket, sockaddr_in({port}, INADDR_LOOPBACK))",
    )
    assert box.answer(f"--allow-net=127.0.0.1:{port}", "perl", "-e", code) == [1]


@pytest.mark.every_abi
def test_a_process_with_a_handler_can_be_stopped_and_continued(box):
    code = """
import os, signal, time
signal.signal(signal.SIGUSR1, print)
if (child := os.fork()) == 0:
    os.kill(os.getpid(), signal.SIGSTOP)
    os._exit(7)
stopped = os.WSTOPSIG(os.waitpid(child, os.WUNTRACED)[1]) == signal.SIGSTOP
time.sleep(0.1)
waits = os.waitpid(child, os.WNOHANG) == (0, 0)
os.kill(child, signal.SIGCONT)
print([int(stopped), int(waits), os.WEXITSTATUS(os.waitpid(child, 0)[1])])
"""
    assert box.answer("--python", code) == [1, 1, 7]


@pytest.fixture(scope="session")
def leaky(public):
    source = b"#include <stdlib.h>\nint main(void) { for (int n = 0; n < 9; n++) malloc(7); }"
    command = ["gcc", "-w", "-fsanitize=leak", "-x", "c", "-o", public / "leaky", "-"]
    subprocess.run(command, input=source, check=True, umask=0o022)
    return public / "leaky"


DEBUGGERS = {
    "leak_sanitizer": "{leaky} 2>&1 | grep -c 'detected memory leaks'",
    "strace": "strace -f -e trace=chdir dash -c 'trap : USR1; (cd /usr)' 2>&1 | grep -c /usr",
    "gdb": "gdb -nx -batch -ex run /bin/false 2>&1 | grep -c 'exited with code 01'",
}


@pytest.mark.parametrize("shell", ["dash", "bash"])
@pytest.mark.parametrize("code", DEBUGGERS.values(), ids=DEBUGGERS)
def test_a_debugger_works_on_a_program_that_a_shell_starts(box, leaky, shell, code):
    assert box.answer(shell, "-c", f"trap : USR1; {code.format(leaky=leaky)}") == 1
