import pytest

from .box import REFUSED

CHANGES = {
    "chmod": "os.chmod(path, 0o600)",
    "fchmod": "os.fchmod(os.open(path, os.O_RDONLY), 0o600)",
    "chmod_at": "os.chmod('file', 0o600, dir_fd=os.open('../outside', os.O_PATH))",
    "chmod_by_proc": "os.chmod('/proc/self/fd/%d' % os.open(path, os.O_PATH), 0o600)",
    "chown": "os.chown(path, os.getuid(), os.getgid())",
    "utime": "os.utime(path, (1, 1))",
    "futime": "os.utime(os.open(path, os.O_RDONLY), (1, 1))",
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_metadata_changes_only_where_writing_is_granted(box, change):
    code, file = f"path = '../outside/file'; {change}", box.outside / "file"
    before = file.stat().st_ctime_ns
    assert box.attempt(code) in REFUSED
    assert file.stat().st_ctime_ns == before
    assert box.attempt(code, "--allow-write=../outside") == "done"
    assert box.attempt(code, "--no-sandbox") == "done"


def test_changes_take_effect_as_asked(box):
    code = "cd $TMPDIR; touch -d @5 a; chmod 741 a; ln -s a b; touch -hd @7 b; stat -c '%a %Y' a b"
    assert box.output(code) == "741 5\n777 7"


def test_a_link_in_a_writable_directory_lends_its_target_nothing(box):
    (box.cwd / "link").symlink_to(box.outside / "file")
    box.refuses("os.chmod('link', 0o600)", "--allow-write=.")


def test_a_grant_does_not_cover_a_longer_name(box):
    box.write("../outside-too/file", "")
    box.refuses("os.chmod('../outside-too/file', 0o600)", "--allow-write=../outside")


def test_extended_attributes_cannot_change(box):
    box.refuses("os.setxattr('../outside/file', 'user.a', b'1')", errors={"ENOTSUP", "EOPNOTSUPP"})


def test_inode_flags_cannot_change(box):
    code = "chattr +d ../outside/file 2>/dev/null; lsattr -l ../outside/file | grep -c No_Dump"
    assert box.run("--sh", f"{code} || true")["result"] == 0
    assert box.run("--no-sandbox", "--sh", code)["result"] == 1


def test_a_file_cannot_be_given_away(box):
    code = "os.chown('../outside/file', 12345, -1)"
    assert box.attempt(code, "--allow-write=../outside") == "EPERM"
    assert box.attempt(code, "--no-sandbox") == ("EPERM" if box.uid else "done")


@pytest.mark.parametrize("path, error", [("absent", "ENOENT"), ("../outside/file/x", "ENOTDIR")])
def test_the_kernels_own_errors_come_through(box, path, error):
    assert box.attempt(f"os.chmod({path!r}, 0o600)") == error
