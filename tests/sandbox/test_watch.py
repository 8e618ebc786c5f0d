"""Every refused file is seen, whatever the script does with the error."""

import json

import pytest
from harness import PATIENCE, wait_for

from .box import partial, port_of, result

# Shell code with stderr silenced, and what it is refused, relative to the box.
SILENCED = {
    "pipeline": ("cat ~/secret | grep -c x", ["read home/secret"]),
    "symlink": ("cat link", ["read home/secret"]),
    "relative": ("cd ~; cd ../work; cat ../home/./secret", ["read home/secret"]),
    "through_proc_self": ("cat /proc/self/cwd/link", ["read home/secret"]),
    "static_program": ("busybox cat ~/secret", ["read home/secret"]),
    "background_child": ("(sleep 0.05; cat ~/secret) & wait", ["read home/secret"]),
    "execute": ("~/program", ["execute home/program", "read home/program"]),
    "interpreter": ("./uses_hidden_interpreter", ["execute home/program"]),
    "lock": ("flock -n ../outside/lock true", ["write outside/lock"]),
    "dangling_link": (": >dangling", ["write outside/new"]),
    "mkdir": ("mkdir ../outside/new", ["write outside/new"]),
    "mkfifo": ("mkfifo ../outside/new", ["write outside/new"]),
    "symlink_made": ("ln -s file ../outside/new", ["write outside/new"]),
    "hard_link": ("ln ../outside/file ../outside/new", ["write outside/new"]),
    "unlink": ("rm -f ../outside/file", ["write outside/file"]),
    "rmdir": ("rmdir ../outside/empty", ["write outside/empty"]),
    "rename": ("mv ../outside/{file,new}", ["write outside/file", "write outside/new"]),
    "truncate": ("truncate -s 0 ../outside/file", ["write outside/file"]),
    "times": ("touch -c ../outside/file", ["write outside/file"]),
    "linker": ("echo 'int main() {}' | gcc -x c -o ../outside/new -", ["write outside/new"]),
}


@pytest.mark.parametrize("code, refused", SILENCED.values(), ids=SILENCED)
@pytest.mark.every_abi
def test_a_silenced_refusal_is_denied_and_its_hint_cures_it(box, code, refused):
    box.shell("""
        ln -s ~/secret link; ln -s ../outside/new dangling; cp /bin/true ~/program
        echo "#!$HOME/program" >uses_hidden_interpreter; chmod +x uses_hidden_interpreter
    """)
    words = ["--sh", f"{{ {code}; }} &>/dev/null; echo {{}}"]
    expected = [entry.replace(" ", f" {box.root}/") for entry in refused]
    assert box.run(*words)["refused"] == expected
    box.hint(*words)


CAUGHT = {
    "descriptor": "os.open('secret', os.O_RDONLY, dir_fd=os.open('../home', os.O_RDONLY))",
    "after_fchdir": "os.fchdir(os.open('../home', os.O_PATH)); open('secret')",
    "reopened": "open('/proc/self/fd/%d' % os.open('../home/secret', os.O_PATH))",
    "in_a_thread": (
        "from concurrent.futures import ThreadPoolExecutor as Pool\n"
        "Pool().submit(open, '../home/secret').result()"
    ),
    "nameless_file": "os.open('../outside', os.O_TMPFILE | os.O_WRONLY)",
    "socket_file": "import socket; socket.socket(socket.AF_UNIX).bind('../outside/new')",
    "long_path": "open('./' * 1500 + '../home/secret')",
}


@pytest.mark.parametrize("code", CAUGHT.values(), ids=CAUGHT)
def test_a_caught_refusal_is_denied(box, code):
    box.refuses(code)


def test_a_warm_task_is_watched_and_its_refusal_is_not_the_next_ones(box):
    code = "import os\ntry: open({!r})\nexcept OSError: pass\nprint([os.getppid()])"
    paths = ["/dev/null", "/dev/null", "../home/secret", "/dev/null"]
    outcomes = box.batch("-j1", tasks=[{"code": code.format(path)} for path in paths])
    assert [outcome["status"] for outcome in outcomes] == ["ok", "ok", "denied", "ok"]
    runner, _, server, _ = (outcome.get("result") or outcome["partial"] for outcome in outcomes)
    assert server != runner


@pytest.mark.parametrize("grant", ["--allow-read=~/secret", "--allow-write=~/secret"])
@pytest.mark.every_abi
def test_a_granted_file_that_is_replaced_during_the_task_is_still_read(box, grant):
    code = "cat ~/secret; : >ready; until [ -e go ]; do sleep 0.01; done; cat ~/secret 2>/dev/null"
    task = box.start("run", "--adapter=text", "--allow-write=.", grant, "--sh", code)
    wait_for((box.cwd / "ready").exists)
    box.shell("echo rotated >~/next; mv ~/next ~/secret; : >go")
    outcome = json.loads(task.communicate(timeout=PATIENCE)[0])
    assert result(outcome) == {"text": "decoy\nrotated\n"}


@pytest.mark.every_abi
def test_a_link_in_place_of_a_granted_file_leads_nowhere_new(box):
    box.write("../home/log", "")
    code = ": >ready; until [ -e go ]; do sleep 0.01; done; echo [$(wc -c <~/log)]"
    task = box.start("run", "--allow-write=.", "--allow-read=~/log", "--sh", code)
    wait_for((box.cwd / "ready").exists)
    box.shell("ln -sf secret ~/log; : >go")
    assert partial(json.loads(task.communicate(timeout=PATIENCE)[0])) == []


@pytest.mark.parametrize(
    "pattern", ["~/secret", "~", "~/s*", "../home/secret", "secret", "**/home/*", "./link"]
)
@pytest.mark.one_user
def test_an_ignored_file_stays_refused_and_is_not_denied(box, pattern):
    box.shell("ln -s ~/secret link")
    outcome = box.run("--ignore-denied", pattern, "--sh", "echo [$(cat ~/secret | wc -c)]")
    assert result(outcome) == [0]
    assert not outcome.keys() & {"refused", "hint"}


@pytest.mark.one_user
def test_ignoring_one_refusal_leaves_the_others(box):
    outcome = box.run("--ignore-denied=~/secret", "--sh", "cat ~/secret; : >new; echo {}")
    assert outcome["refused"] == [f"write {box.cwd}/new"]
    assert outcome["hint"] == f"--allow-write {box.cwd}"


@pytest.mark.parametrize("pattern", ["127.0.0.1", "127.0.0.*:{}", "127.0.0.1:{}"])
@pytest.mark.one_user
def test_a_host_can_be_ignored(box, pattern):
    port = port_of(box.listen(("127.0.0.1", 0)))
    code = f"(: </dev/tcp/127.0.0.1/{port}) && echo [1] || echo [0]"
    assert result(box.run("--ignore-denied", pattern.format(port), "--sh", code)) == [0]


@pytest.mark.one_user
def test_a_manifest_ignores_paths_from_its_own_directory(box):
    task = '[[task]]\nlanguage = "sh"\ncode = ": >new; echo {}"\nignore_denied = ["./new"]'
    [outcome] = box.batch("--format=jsonl", box.write("../outside/tasks.toml", task))
    assert result(outcome) == {}


@pytest.mark.parametrize("pattern", ["[a", "", "$HOME/logs", "read /srv/a"])
@pytest.mark.one_user
def test_a_broken_pattern_is_an_error(box, pattern):
    outcome = box.run(f"--ignore-denied={pattern}", "--sh", "echo {}")
    assert outcome["status"] == "not_started" and "ignore_denied" in outcome["error"]


@pytest.mark.every_abi
def test_without_the_watch_files_are_still_refused_and_connections_still_denied(box):
    assert result(box.run("--no-watch", "--sh", "echo [$(cat ~/secret | wc -c)]")) == [0]
    outcome = box.run("--no-watch", "--sh", "(: </dev/tcp/127.0.0.1/9); echo {}")
    assert outcome["refused"] == ["connect 127.0.0.1:9"]


@pytest.mark.one_user
def test_a_dry_run_shows_the_watch_and_what_it_ignores(box):
    [plan] = box.lines("run", "--dry-run", "--no-watch", "--ignore-denied=.netrc", "--sh", "")
    assert (plan["sandbox"]["watch"], plan["sandbox"]["ignore_denied"]) == (False, [".netrc"])


def test_a_mount_that_does_not_answer_holds_up_only_the_process_that_looks_at_it(box):
    # Nobody reads this FUSE descriptor. It closes when the task has printed its answer.
    setup = """
        mkdir -p /run/mounts/dead
        exec 3<>/dev/fuse
        options=fd=3,rootmode=40000,user_id=0,group_id=0,allow_other
        mount -n -i -t fuse -o $options none /run/mounts/dead
        timeout 20 sh -c 'until [ -e answered ]; do sleep 0.05; done' >/dev/null 2>&1 &
    """
    code = "timeout -s KILL 0.3 cat /run/mounts/dead/file; echo [$?] | tee answered"
    outcome = box.run("--allow-write=.", "--sh", code, **box.private_machine(setup))
    assert result(outcome) == [137]


def test_one_tasks_lack_of_a_watch_is_not_the_next_ones(box):
    task = {"language": "sh", "code": "cat ~/secret; echo {}"}
    outcomes = box.batch("-j1", tasks=[task, {**task, "watch": False}, task])
    assert [outcome["status"] for outcome in outcomes] == ["denied", "ok", "denied"]


def test_a_process_that_hides_from_the_watch_is_not_taken_for_a_watched_one(box):
    # 4 is PR_SET_DUMPABLE. Root's broker can look into such a process all the same.
    code = "import ctypes; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)\n"
    code += "try: open('../home/secret')\nexcept OSError: print('{}')"
    outcome = box.run("--python", code)
    if box.uid:
        assert "could not be watched" in outcome["hint"]
    else:
        assert outcome["status"] == "denied"


@pytest.mark.parametrize("code", ["grep -c x <~/.bash_history", "echo x >>~/.bashrc"])
def test_a_redirection_to_a_shells_own_file_is_no_harmless_probe(box, code):
    box.shell("touch ~/.bash_history ~/.bashrc")
    assert box.run("--sh", f"{code}; echo {{}}")["status"] == "denied"


@pytest.mark.every_abi
def test_reopening_a_file_that_has_no_path_is_no_refusal(box):
    code = "import os; print(open(f'/dev/fd/{os.memfd_create(\"x\")}', 'w').write('abc'))"
    assert box.answer("--python", code) == 3


@pytest.mark.parametrize(
    "code",
    [
        "cd /; readlink proc/{pid}/exe",
        "ps -o trs=,stackp= -p {pid}",
        "exec 3>$TMPDIR/f; chmod 604 /proc/$$/fd/3; stat -c %a $TMPDIR/f",
    ],
)
def test_a_look_through_proc_gives_the_true_answer(box, code):
    assert box.output(code.format(pid=box.bystander().pid))


@pytest.mark.parametrize("code", ["stat -f /proc/{pid}/cwd/", "ps --no-heading e -p {pid}"])
def test_a_look_behind_another_process_is_denied(box, code):
    code = code.format(pid=box.bystander().pid)
    assert box.hint("--sh", f"{code} &>/dev/null; echo {{}}") == ["--no-sandbox"]


def test_attributes_of_tmpdir_do_not_reach_the_next_task(box):
    codes = ["setfacl -d -m o::rwx $TMPDIR; echo []", "echo [$(getfacl -dc $TMPDIR | wc -w)]"]
    outcomes = box.batch("-j1", tasks=[{"language": "sh", "code": code} for code in codes])
    assert [result(outcome) for outcome in outcomes] == [[], [0]]


def test_killed_names_what_outlived_the_script(box):
    started = "until [ $(cat /proc/$!/comm) = sleep ]; do :; done"
    assert box.run("--sh", f"sleep 60 &>/dev/null & {started}; echo {{}}")["killed"] == ["sleep"]
    assert "killed" not in box.run("--sh", "sleep 0 & wait; echo {}")
