"""Users other than root, and users other than the mount's owner."""

import errno
import os
import shutil
import stat
import subprocess

import numpy as np
import pytest

from support import PROGRAM
from support.arrays import assert_same, npy
from support.files import fails, read, tree, write
from support.mounts import Mount, is_mounted
from support.stores import safetensors_of
from support.users import (
    NOBODY,
    become_nobody,
    enter_private_namespace,
    require_namespaces,
    require_root,
    use_own_fuse_device,
)

ARRAY = np.arange(300_000.0)
NEW = npy(ARRAY)


@pytest.fixture
def home(shm):
    """A folder of nobody's, with an empty mount point in it."""
    require_namespaces()
    shm.chmod(0o755)
    folder = shm / "home"
    os.makedirs(folder / "mnt")
    for path in folder, folder / "mnt":
        os.chown(path, NOBODY, NOBODY)
    return folder


def log_in(home, device_mode):
    """Becomes nobody, with a /dev/fuse of this mode, and returns a program that nobody can run."""
    enter_private_namespace()
    use_own_fuse_device(home / "dev", device_mode)
    program = shutil.copy(PROGRAM, home / "dev")
    np.save(home / "dev/warm.npy", ARRAY)  # Python's own files may be closed to nobody.
    np.load(home / "dev/warm.npy", mmap_mode="r")
    become_nobody()
    return program


def use_a_mount(program, home, arguments):
    mnt = Mount(arguments, home / "mnt", home / "log", 120, program)
    try:
        mnt.wait_until_ready()
        for array in ARRAY[::2], ARRAY:
            np.save(mnt / "x.npy", array)
            assert_same(np.load(mnt / "x.npy"), array)
            assert_same(np.load(mnt / "x.npy", mmap_mode="r"), array)
        os.mkdir(mnt / ".snapshots/s")
        os.chmod(mnt / "x.npy", 0o444)
        with fails(errno.EACCES):
            np.save(mnt / "x.npy", 1)
        subprocess.run(["cp", "-a", mnt / ".snapshots/s", mnt / "copy"], check=True)
        assert tree(mnt) == {"x.npy": NEW, "copy/x.npy": NEW}
        assert os.stat(mnt / "x.npy").st_uid == NOBODY
        subprocess.run([program, "unmount", mnt.path], check=True)
        assert not is_mounted(mnt.path)
    finally:
        mnt.unmount()


@pytest.mark.parametrize("named", [False, True], ids=["default-arena", "named-arena"])
def test_needs_no_root(peer, home, named):
    program = peer(log_in, home, 0o666)
    peer(use_a_mount, program, home, ["--arena", home / "arena"] if named else [])


@pytest.fixture
def model(home):
    """A store of root's that anyone may read."""
    path = home.parent / "model"
    path.write_bytes(safetensors_of({"d/w": ("F64", ARRAY.shape, ARRAY.tobytes())}))
    path.chmod(0o444)
    return path


def dump_a_store(program, home, model):
    mnt = Mount(["--arena", home / "arena", f"m={model}"], home / "mnt", home / "log", 120, program)
    try:
        mnt.wait_until_ready()
        with fails(errno.EROFS):
            np.save(mnt / "m/d/w.npy", 1)
        subprocess.run(["cp", "-r", mnt / "m", home / "dump"], check=True)
        np.save(home / "dump/d/w.npy", 1)
        shutil.rmtree(home / "dump")
    finally:
        mnt.unmount()


def test_a_store_is_read_only_and_its_dump_is_not(peer, home, model):
    peer(dump_a_store, peer(log_in, home, 0o666), home, model)


def edit_a_store(program, home, model):
    mnt = Mount(["-o", f"overlay={home}/edits", model], home / "mnt", home / "log", 120, program)
    try:
        mnt.wait_until_ready()
        np.save(mnt / "d/w.npy", 1)
        os.rename(mnt / "d/w.npy", mnt / "d/v.npy")
        assert tree(mnt) == {"d/v.npy": npy(1)}
    finally:
        mnt.unmount()


def test_an_overlay_makes_another_users_store_writable(peer, home, model):
    peer(edit_a_store, peer(log_in, home, 0o666), home, model)


def try_to_mount(program, *arguments):
    done = subprocess.run([program, *arguments], capture_output=True, text=True, check=False)
    subprocess.run(["fusermount3", "-quz", arguments[-1]], check=False)
    assert done.returncode != 0 and len(done.stderr.splitlines()) == 1, done.stderr
    return done.stderr


def test_closed_device_is_named(peer, home):
    assert "/dev/fuse" in peer(try_to_mount, peer(log_in, home, 0o600), home / "mnt")


def test_arena_is_private_to_its_owner(mnt, old, arena_path, peer, home):
    mnt.unmount()
    assert stat.S_IMODE(os.stat(arena_path).st_mode) == 0o700
    line = peer(try_to_mount, peer(log_in, home, 0o666), "--arena", arena_path, home / "mnt")
    assert str(arena_path) in line


@pytest.fixture
def stranger(peer):
    require_root()
    peer(become_nobody)
    return peer


@pytest.fixture
def public(shm):
    """A mount point that any user can reach."""
    shm.chmod(0o755)
    (shm / "mnt").mkdir()
    return shm / "mnt"


def test_mount_is_private_by_default(mount, public, stranger):
    write(mount(at=public) / "x.npy", NEW)
    with fails(errno.EACCES):
        stranger(read, public / "x.npy")


def test_allow_other_enforces_modes(mount, public, stranger):
    mnt = mount("-o", "allow_other", at=public)
    os.mkdir(mnt / "closed", 0o700)
    for name in "x.npy", "secret.npy", "closed/x.npy":
        write(mnt / name, NEW)
    os.chmod(mnt / "secret.npy", 0o600)
    os.mkdir(mnt / ".snapshots/s")
    assert stranger(read, mnt / "x.npy") == NEW
    for root in "", ".raw", ".snapshots/s", ".snapshots/s/.raw":
        for name in "secret.npy", "closed/x.npy":
            with fails(errno.EACCES):
                stranger(read, mnt / root / name)
    for call in [
        (write, mnt / "x.npy", npy(-ARRAY)),
        (write, mnt / "x.npy", npy(-ARRAY), os.O_RDWR),
        (write, mnt / "new.npy", NEW),
        (os.truncate, mnt / "x.npy", 0),
        (os.unlink, mnt / "x.npy"),
        (os.rename, mnt / "x.npy", mnt / "y.npy"),
        (os.chmod, mnt / "secret.npy", 0o666),
        (os.mkdir, mnt / ".snapshots/t"),
        (os.rmdir, mnt / ".snapshots/s"),
    ]:
        with fails(errno.EACCES, errno.EPERM):
            stranger(*call)
    assert tree(mnt) == dict.fromkeys(["x.npy", "secret.npy", "closed/x.npy"], NEW)


@pytest.mark.parametrize("name", ["model.safetensors", "model.irpa"])
@pytest.mark.parametrize(("closed", "mode"), [("a/b/x.npy", 0o640), ("a/b", 0o711), ("a/b", 0o744)])
def test_a_model_view_holds_only_what_its_reader_may_read(
    mount, public, stranger, name, closed, mode
):
    mnt = mount("-o", "allow_other", at=public)
    for folder in "a/b", "open":
        os.makedirs(mnt / folder)
        write(mnt / folder / "x.npy", NEW)
    whole = read(mnt / name)
    assert stranger(read, mnt / name) == whole
    os.chmod(mnt / closed, mode)
    os.mkdir(mnt / ".snapshots/s")
    for folder in "", "a", ".raw", ".snapshots/s":
        with fails(errno.EACCES):
            stranger(read, mnt / folder / name)
    assert stranger(read, mnt / "open" / name) == read(mnt / "open" / name)
    os.chown(mnt / closed, NOBODY, -1)
    assert stranger(read, mnt / name) == whole


def test_allow_other_lets_others_write_where_modes_do(mount, public, stranger):
    mnt = mount("-o", "allow_other", at=public)
    os.mkdir(mnt / "inputs")
    os.chmod(mnt / "inputs", 0o777)
    for data in npy(-ARRAY), NEW:
        stranger(write, mnt / "inputs/x.npy", data)
        assert read(mnt / "inputs/x.npy") == data
    os.chmod(mnt / "inputs", 0o700)
    with fails(errno.EACCES):
        stranger(read, mnt / "inputs/x.npy")


def test_errors_name_files_only_to_those_who_can_list_them(mount, public, stranger):
    mnt = mount("-o", "allow_other", at=public)
    folders = {"closed": (0o700, 0, 0), "open": (0o755, 0, 0), "unlisted": (0o711, 0, 0)}
    folders |= {"theirs": (0o700, NOBODY, 0), "group": (0o750, 0, NOBODY)}
    folders |= {"closed/open": (0o755, 0, 0), "closed/theirs": (0o700, NOBODY, NOBODY)}
    for name, (mode, *owner) in folders.items():
        os.mkdir(mnt / name, mode)
        os.chown(mnt / name, *owner)
        with fails(errno.EINVAL):
            write(mnt / name / "x.npy", b"no array")

    def folders_in(text):
        return [line.split()[1].removesuffix("/x.npy:") for line in text.splitlines()]

    assert folders_in(mnt.errors()) == list(folders)
    seen = stranger(read, mnt / ".errors")
    assert folders_in(seen.decode()) == ["open", "theirs", "group"]
    assert stranger(os.stat, mnt / ".errors").st_size == len(seen)
