import os

import pytest

from .box import REFUSED, result

WRITES = {
    "create": "open('../outside/new', 'x')",
    "append": "open('../outside/file', 'a').write('more')",
    "truncate": "os.truncate('../outside/file', 0)",
    "truncate_on_open": "os.open('../outside/file', os.O_WRONLY | os.O_TRUNC)",
    "unlink": "os.unlink('../outside/file')",
    "rename": "os.rename('../outside/file', '../outside/new')",
    "mkdir": "os.mkdir('../outside/new')",
    "rmdir": "os.rmdir('../outside/empty')",
    "symlink": "os.symlink('file', '../outside/new')",
    "fifo": "os.mkfifo('../outside/new')",
}


def contents(directory):
    return {path.name: path.is_file() and path.read_text() for path in directory.iterdir()}


@pytest.mark.parametrize("code", WRITES.values(), ids=WRITES)
@pytest.mark.every_abi
def test_writing_needs_a_grant(box, code):
    before = contents(box.outside)
    assert box.attempt(code, "--allow-read=../outside") in REFUSED
    assert contents(box.outside) == before
    box.shell("cp -a ../outside ../original")
    assert box.attempt(code, "--allow-write=../outside") == "done"
    assert contents(box.outside) != before
    box.shell("rm -r ../outside; mv ../original ../outside")
    assert box.attempt(code, "--no-sandbox") == "done"


@pytest.mark.every_abi
def test_opening_to_read_does_not_truncate(box):
    box.refuses("os.open('../outside/file', os.O_RDONLY | os.O_TRUNC)")


def test_the_working_directory_is_not_writable(box):
    box.refuses("open('new', 'x')")


@pytest.mark.every_abi
def test_a_grant_on_a_file_leaves_out_its_siblings(box):
    assert box.attempt("open('../outside/file', 'w')", "--allow-write=../outside/file") == "done"
    box.refuses("open('../outside/new', 'x')", "--allow-write=../outside/file")


@pytest.mark.parametrize("path", ["../home/secret", "link", "/proc/self/cwd/../home/secret"])
@pytest.mark.every_abi
def test_home_is_hidden_by_any_name(box, path):
    (box.cwd / "link").symlink_to(box.home / "secret")
    box.refuses(f"open({path!r})")


@pytest.mark.parametrize("grant", ["--allow-read=~/secret", "--allow-read=~", "--allow-write=~"])
def test_a_grant_opens_home(box, grant):
    assert box.attempt("open('../home/secret')", grant) == "done"


@pytest.mark.every_abi
def test_a_hard_link_does_not_bring_a_file_within_reach(box):
    errors = {"EXDEV", *REFUSED}
    box.refuses("os.link('../home/secret', 'mine')", "--allow-write=.", errors=errors)


def test_names_are_visible_where_contents_are_not(box):
    assert box.output("cd ~; stat -c '%n %s' *") == "secret 6"


@pytest.mark.every_abi
def test_workspace_reads_less_than_machine(box):
    box.write("own", "")
    assert box.attempt("open('../outside/file')") == "done"
    assert box.attempt("open('own'); open('/etc/passwd')", "--read=workspace") == "done"
    box.refuses("open('../outside/file')", "--read=workspace")


def test_starting_in_home_opens_nothing(box):
    box.refuses("open('secret')", cwd=box.home)


def test_starting_below_home_opens_only_that_directory(box):
    project = box.write("../home/project/data", "").parent
    assert box.attempt("open('data')", cwd=project) == "done"
    box.refuses("open('../secret')", cwd=project)


def test_a_script_in_home_opens_only_itself_and_the_files_in_its_arguments(box):
    script = box.write("../home/try.sh", "cat ~/secret &>/dev/null && echo true || echo false")
    assert box.run(script)["refused"] == [f"read {box.home}/secret"]
    assert box.run(script, box.home)["refused"] == [f"read {box.home}/secret"]
    assert result(box.run(script, box.home / "secret")) is True
    assert result(box.run("--no-sandbox", script)) is True


@pytest.mark.parametrize("flags", [[], ["--cwd=../state"], ["--allow-read=.."]], ids=str)
def test_the_state_directory_is_hidden(box, flags):
    decoy = box.write("../state/decoy", "")
    box.refuses(f"open('{decoy}')", *flags)


@pytest.mark.parametrize(
    "path",
    [
        "/etc/decoy",
        "/etc/app/decoy",
        "/run/secrets/decoy",
        "/home/a/decoy",
        "/dev/shm/decoy",
        "/var/backups/shadow.bak",
        "/var/mail/decoy",
        "/var/spool/cron/crontabs/decoy",
        "/mnt/c/Users/a/decoy",
    ],
)
def test_secret_places_are_hidden(box, path):
    setup = f"""
        empty /mnt; empty /var; mkdir -m 1777 /var/tmp
        install -D -m 600 -o {box.uid} /dev/null {path}
    """
    box.refuses(f"open({path!r})", **box.private_machine(setup))


def test_a_secret_place_is_hidden_when_it_is_mounted_from_a_readable_one(box):
    machine = box.private_machine(f"mount -n --bind {box.outside} /home")
    box.refuses("open('/home/file')", **machine)
    assert box.output("cat ../outside/file", **machine) == "decoy"


@pytest.mark.parametrize("files", [1, 700], ids=["small", "large"])
@pytest.mark.parametrize("top", ["/opt", "/usr/local/etc"])
def test_workspace_opens_only_the_public_part_of_installed_packages(box, top, files):
    machine = box.private_machine(f"""
        empty {top}; cd {top}
        install -D /bin/echo app/bin/say; touch app/{{1..{files}}}; echo public >app/1
        install -m 600 -o {box.uid} /dev/null app/key
        install -d -m 700 -o {box.uid} app/data; touch app/data/table
    """)
    code = f"{top}/app/bin/say $(cat {top}/app/1)"
    assert box.output(code, "--read=workspace", **machine) == "public"
    for private in ["key", "data/table"]:
        box.refuses(f"open('{top}/app/{private}')", "--read=workspace", **machine)


def test_another_programs_named_pipe_is_not_drained(box):
    box.shell("mkfifo ../outside/queue")
    holder = os.open(box.outside / "queue", os.O_RDWR | os.O_NONBLOCK)
    box.cleanup.callback(os.close, holder)
    os.write(holder, b"[1]\n")
    code = "head -n 1 ../outside/queue"
    assert box.run("--sh", code)["refused"] == [f"read {box.outside}/queue"]
    assert result(box.run("--allow-read=../outside/queue", "--sh", code)) == [1]


@pytest.mark.parametrize("directory", ["/etc/app", "/run/secrets"])
def test_starting_in_a_secret_place_does_not_open_it(box, directory):
    machine = box.private_machine(f"install -D -m 600 -o {box.uid} /dev/null {directory}/decoy")
    box.refuses("open('decoy')", "--cwd", directory, **machine)


def test_public_files_beside_secrets_are_readable(box):
    machine = box.private_machine(f"""
        install -D -m 600 -o {box.uid} /dev/null /etc/app/decoy
        echo a >/etc/app/public; mkdir /run/secrets; echo b >/run/app.pid
    """)
    assert box.output("cat /etc/app/public /run/app.pid", **machine) == "a\nb"


@pytest.mark.every_abi
def test_standard_devices_work_and_a_terminal_does_not(box):
    assert box.output("echo >/dev/null; head -qc2 /dev/zero /dev/urandom | wc -c") == "4"
    for end in os.openpty():
        box.cleanup.callback(os.close, end)
    os.fchown(end, box.uid, -1)
    box.refuses(f"os.open({os.ttyname(end)!r}, os.O_RDONLY | os.O_NOCTTY)")


@pytest.mark.every_abi
def test_renaming_across_directories_works_at_every_abi(box):
    code = "os.chdir(os.environ['TMPDIR']); os.makedirs('a/b'); os.rename('a/b', 'b')"
    assert box.attempt(code) == "done"


@pytest.mark.parametrize("flag", ["--allow-read", "--allow-write", "--allow-socket"])
@pytest.mark.one_user
def test_a_grant_on_a_missing_path_says_so(box, flag):
    done = box.call("run", flag, "absent", "--sh", "echo {}")
    assert done.returncode == 3
    assert "absent" in done.stdout + done.stderr
