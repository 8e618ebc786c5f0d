import ctypes

import pytest

from .box import REFUSED, partial, result

# SIGWINCH does nothing to a process that has not asked for it.
ACTS = {
    "kill": "os.kill(pid, signal.SIGWINCH)",
    "kill_group": "os.killpg(pid, signal.SIGWINCH)",
    "prlimit": "resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0))",
    "renice": "os.setpriority(os.PRIO_PROCESS, pid, 19)",
    "affinity": "os.sched_setaffinity(pid, os.sched_getaffinity(0))",
    "scheduler": "os.sched_setscheduler(pid, os.SCHED_BATCH, os.sched_param(0))",
    "environment": "open(f'/proc/{pid}/environ').read()",
}
IMPORTS = "import resource, signal"


@pytest.mark.parametrize("act", ACTS.values(), ids=ACTS)
@pytest.mark.every_abi
def test_another_process_is_out_of_reach(box, act):
    other = box.bystander(start_new_session=True)
    box.refuses(f"{IMPORTS}; pid = {other.pid}; {act}")


@pytest.mark.every_abi
def test_a_task_may_do_all_that_to_its_own_child(box):
    start = "pid = subprocess.Popen(['sleep', '60'], start_new_session=True).pid"
    assert box.attempt("; ".join([f"{IMPORTS}, subprocess", start, *ACTS.values()])) == "done"


@pytest.mark.every_abi
def test_a_pidfd_carries_no_signal(box):
    pid = box.bystander().pid
    code = f"import signal; signal.pidfd_send_signal(os.pidfd_open({pid}), signal.SIGWINCH)"
    box.refuses(code, errors={"ENOSYS", *REFUSED})


@pytest.mark.every_abi
def test_another_process_cannot_be_traced(box):
    # Yama would otherwise refuse the control too. -1 is PR_SET_PTRACER_ANY.
    consent = "import ctypes as c; c.CDLL(None).prctl(0x59616D61, c.c_long(-1), 0, 0, 0)"
    other = box.bystander("python3", "-uc", f"{consent}; print(); open(0).read()")
    other.stdout.readline()
    box.refuses(f"open('/proc/{other.pid}/mem')")
    box.refuses(f"""
        import ctypes
        PTRACE_SEIZE = 0x4206
        if ctypes.CDLL(None, use_errno=True).ptrace(PTRACE_SEIZE, {other.pid}, None, None):
            raise OSError(ctypes.get_errno(), "ptrace")
    """)


def test_system_v_memory_is_out_of_reach(box):
    libc, private, remove = ctypes.CDLL(None), 0, 0
    segment = libc.shmget(private, 4096, 0o666)
    assert segment >= 0
    box.cleanup.callback(libc.shmctl, segment, remove, None)
    code = f"""
        import ctypes
        if ctypes.CDLL(None, use_errno=True).shmat({segment}, None, 0) == -1:
            raise OSError(ctypes.get_errno(), "shmat")
    """
    box.refuses(code, errors={"ENOSYS", *REFUSED})


def test_namespaces_cannot_be_made(box):
    code = "unshare --user true 2>/dev/null && echo [1] || echo [0]"
    assert partial(box.run("--sh", code)) == [0]
    assert result(box.run("--no-sandbox", "--sh", code)) == [1]


@pytest.mark.every_abi
def test_signal_0_tells_the_living_from_the_dead(box):
    other = box.bystander()
    code = f"kill -0 {other.pid} 2>/dev/null && echo up || echo down"
    assert box.output(code) == "up"
    other.communicate()
    assert box.output(code) == "down"


def test_ps_shows_the_real_machine(box):
    assert box.output(f"ps -o comm= -p {box.bystander().pid}") == "cat"


def test_pgrep_does_not_match_the_dispatchers_own_command_line(box):
    script = box.write("find.sh", 'read -r input; pgrep -cf "${input//\\"/}" || true')
    name = f"service-{box.root.name}"
    assert result(box.run("--input", f'"{name}"', script)) == 0
    box.bystander("sh", "-c", "read line", name)
    assert result(box.run("--input", f'"{name}"', script)) == 1


def test_ss_names_the_owner_of_a_port(box):
    server = box.listen(("127.0.0.1", 0))
    owner = box.bystander(pass_fds=[server.fileno()])
    code = f"ss -Hltnp 'sport = {server.getsockname()[1]}' | grep -o 'pid={owner.pid},'"
    assert box.output(code) == f"pid={owner.pid},"


def test_pidof_finds_a_program_by_its_path(box):
    box.shell("cp /bin/cat service")
    service = box.bystander("renamed", executable=box.cwd / "service")
    assert box.output("pidof $PWD/service") == str(service.pid)


@pytest.mark.parametrize("command", ["lsof -t", "fuser"])
def test_the_holder_of_a_file_is_found(box, command):
    with open(box.outside / "file") as file:
        holder = box.bystander(pass_fds=[file.fileno()])
    assert box.output(f"{command} ../outside/file") == str(holder.pid)


@pytest.mark.parametrize(
    "command",
    [
        "grep -c libc maps",
        "grep -c Rss smaps_rollup",
        "grep -c read_bytes io",
        "grep -c flags fdinfo/0",
        "readlink exe",
        "stat -Lc %i cwd",
    ],
)
def test_what_describes_another_process_is_true(box, command):
    other = box.bystander()
    other.stdin.write("started\n")
    other.stdin.flush()
    other.stdout.readline()
    assert box.output(f"cd /proc/{other.pid}; {command}") not in ("", "0")


@pytest.mark.parametrize("name", ["environ", "root/etc/passwd", "cwd/../outside/file"])
def test_what_can_hold_another_processs_data_is_denied(box, name):
    code = f"cat /proc/{box.bystander().pid}/{name} &>/dev/null; echo {{}}"
    assert box.hint("--sh", code) == ["--no-sandbox"]


@pytest.mark.every_abi
def test_a_silenced_signal_is_denied(box):
    pid = box.bystander().pid
    outcome = box.run("--sh", f"kill -WINCH {pid} 2>/dev/null; echo {{}}")
    assert (outcome["refused"], outcome["hint"]) == ([f"signal process {pid}"], "--no-sandbox")
