import pytest

from .box import REFUSED, partial, result

CHANGES = {
    "chmod": "os.chmod(path, 0o600)",
    "fchmod": "os.fchmod(os.open(path, os.O_RDONLY), 0o600)",
    "chmod_at": "os.chmod('file', 0o600, dir_fd=os.open('../outside', os.O_PATH))",
    "chmod_by_proc": "os.chmod('/proc/self/fd/%d' % os.open(path, os.O_PATH), 0o600)",
    "chown": "os.chown(path, os.getuid(), os.getgid())",
    "utime": "os.utime(path, (1, 1))",
    "setxattr": "os.setxattr(path, 'user.a', b'1')",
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


@pytest.mark.every_abi
def test_inode_flags_cannot_change(box):
    code = "chattr +d ../outside/file 2>&-; echo [$(lsattr -l ../outside/file | grep -c No_Dump)]"
    assert partial(box.run("--sh", code)) == [0]
    assert result(box.run("--no-sandbox", "--sh", code)) == [1]


def test_only_root_gives_a_file_away_and_only_where_writing_is_granted(box):
    code = "os.chown('../outside/file', 12345, -1)"
    assert box.attempt(code) == "EPERM"
    assert box.attempt(code, "--allow-write=../outside") == ("EPERM" if box.uid else "done")


def test_an_acl_and_an_attribute_survive_a_copy(box):
    box.shell(f"cd ../outside; setfacl -m u:{box.uid}:r file; setfattr -n user.a -v 1 file")
    code = "cp -a ../outside/file $TMPDIR; cd $TMPDIR; getfacl -cn file; getfattr -d file"
    assert {f"user:{box.uid}:r--", 'user.a="1"'} <= set(box.output(code).splitlines())


def test_tarfile_restores_modes_and_times_of_another_users_files(box):
    box.shell("chmod 751 ../outside/file; tar cf a.tar --owner=12345 --mtime=@5 -C ../outside file")
    code = "python3 -m tarfile -e a.tar $TMPDIR; stat -c '%a %Y %u' $TMPDIR/file"
    assert box.output(code) == f"751 5 {box.uid or 12345}"


@pytest.mark.parametrize("path, error", [("absent", "ENOENT"), ("../outside/file/x", "ENOTDIR")])
def test_the_kernels_own_errors_come_through(box, path, error):
    assert box.attempt(f"os.chmod({path!r}, 0o600)") == error
