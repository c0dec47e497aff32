"""What others do to an arena or beside it: deleting, copying, viewing, limits and permissions."""

import errno
import fcntl
import os
import resource
import shutil
import signal
import subprocess

import numpy as np
import pytest
from damage import contents

import npyfs
from support import SOAK, program
from support.arrays import npy
from support.mounts import eventually
from support.users import become_nobody, enter_private_namespace, require_namespaces

X = np.arange(100_000)


@pytest.mark.parametrize("remove", [shutil.rmtree, lambda path: path.rename(f"{path}.old")])
def test_a_mount_follows_an_arena_that_is_made_again(mount, shm, remove):
    path = shm / "arena"
    old = npyfs.Arena(path)
    old.update({"x": X, "old": X})
    old.snapshot("s")
    mnt = mount("--arena", path)
    for _ in range(3):  # The kernel keeps a version that is read again.
        assert np.array_equal(np.load(mnt / "x.npy"), X)

    with open(mnt / "x.npy", "rb") as held:
        remove(path)
        if remove is shutil.rmtree:
            with pytest.raises(OSError, match="was removed.*RemoveIPC"):
                old["x"] = X
            with pytest.raises(OSError), open(mnt / "lost.npy", "wb") as file:
                np.save(file, X)
        assert np.array_equal(np.load(mnt / "old.npy"), X)
        assert not path.exists()

        # The same commits, so that the new arena's versions and stamps are those of the old.
        new = npyfs.Arena(path)
        new.update({"x": -X, "new": X})
        new.snapshot("s")
        eventually(lambda: sorted(os.listdir(mnt)) == ["new.npy", "x.npy"], "the new arena")
        assert np.array_equal(np.load(mnt / "x.npy"), -X)
        assert np.array_equal(np.load(mnt / ".snapshots/s/x.npy"), -X)
        assert np.array_equal(np.load(held), X)

    with open(mnt / "x.npy", "ab") as file:
        np.save(file, np.arange(3))
    assert list(new["x/1"]) == [0, 1, 2]


def test_a_save_goes_to_the_new_arena_at_once(mount, shm):
    mnt = mount("--arena", shm / "arena")
    np.save(mnt / "x.npy", X)
    shutil.rmtree(shm / "arena")
    with npyfs.Arena(shm / "arena") as new:
        np.save(mnt / "y.npy", X)
        assert list(new) == ["y"]


def copy_own_arena_and_go_on(path):
    arena, sibling = npyfs.Arena(path), npyfs.Arena(path)
    arena.close()  # The sibling inherits what guards against this.
    for step in range(3):
        sibling.update({f"t{i}": np.int32(step) for i in range(50)})
        shutil.copytree(path, path.with_name(f"copy{step}"))
        index = (path / "catalog-shm").stat().st_mtime_ns
        program.run("ls", path)
        assert (path / "catalog-shm").stat().st_mtime_ns == index  # It was not made anew.
    sibling["last"] = X
    return len(sibling)


def test_a_job_may_copy_its_own_arena(cli, shm, new_peer):
    assert new_peer()(copy_own_arena_and_go_on, shm / "arena") == 51
    for name in "arena", "copy2":
        cli("check", shm / name)


def hold_the_writer_lock(path):
    """As a job does that is stopped in the middle of a commit."""
    fcntl.lockf(os.open(path / "leases", os.O_RDWR), fcntl.LOCK_EX, 1, 1024)


@pytest.mark.parametrize("command", ["ls", "show", "check", "export"])
def test_a_viewer_needs_no_lock_and_writes_nothing(cli, arena, shm, new_peer, command):
    arena.update({"x": X, "y": X})
    arena["x"] = -X
    path = shm / "arena"
    new_peer()(hold_the_writer_lock, path)
    before = contents(path)
    cli(command, path, *([shm / "out.npz"] if command == "export" else []))
    assert all(contents(path)[name] == before[name] for name in ("heap", "catalog", "catalog-wal"))


def test_a_viewer_that_is_stopped_in_its_export_stalls_no_commit(arena, shm):
    arena.update({f"t{i}": X + i for i in range(10)})
    command = [program.PROGRAM, "export", arena.path, "-"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as viewer:
        first = viewer.stdout.read(1)
        viewer.send_signal(signal.SIGSTOP)
        try:
            for step in range(300):
                arena.update({f"t{i}": np.full(3000, step) for i in range(10)})
            arena.notify("suspend")
            assert (shm / "arena/catalog-wal").stat().st_size == 0
        finally:
            viewer.send_signal(signal.SIGCONT)
        (shm / "out.npy").write_bytes(first + viewer.stdout.read())
    with open(shm / "out.npy", "rb") as file:
        assert all(np.array_equal(np.load(file), X + i) for i in range(10))
    assert npyfs.Arena(arena.path, readonly=True).usage() == arena.usage()
    assert arena.usage().used == 10 * 3000 * 8


@pytest.fixture(params=["closed", "killed"])
def idle(request, shm):
    """An arena that nobody has open, in the second case with its commits still in the log."""
    with npyfs.Arena(shm / "live") as arena:
        arena.update({"x": X})
        arena.share("live", (2,), "int8")[:] = 7
        arena.snapshot("s")
        if request.param == "closed":
            arena.close()
        return shutil.copytree(shm / "live", shm / "arena")


def read_everything(path):
    """Through the library alone, since other users may be unable to run the program."""
    with npyfs.open(path) as store, npyfs.Arena(path, readonly=True) as arena:
        for state in store, store.freeze(), arena.open_snapshot("s"):
            assert sorted(state) == ["live", "x"]
            assert np.array_equal(state["x"], X) and list(state["live"]) == [7, 7]
    with pytest.raises(OSError) as refusal:
        npyfs.Arena(path)
    return refusal.value.errno, str(refusal.value)


def use_commands(path):
    assert "x" in program.run("ls", path).stdout.split()
    program.run("check", path)
    program.run("export", path, path.with_name("out.npz"))
    assert np.array_equal(np.load(path.with_name("out.npz"))["x"], X)


def make_read_only(path):
    enter_private_namespace()
    subprocess.run(["mount", "--bind", path, path], check=True)
    subprocess.run(["mount", "-o", "remount,bind,ro", path], check=True)


def test_an_idle_arena_opens_on_a_read_only_filesystem(cli, idle, new_peer):
    require_namespaces()
    peer = new_peer()
    peer(make_read_only, idle)
    code, said = peer(read_everything, idle)
    assert code == errno.EROFS and "-o ro" in said
    peer(use_commands, idle)


def open_to_readers(path):
    path.parent.chmod(0o755)
    subprocess.run(["chmod", "-R", "a+rX", path], check=True)


def test_an_idle_arena_opens_for_a_user_who_may_only_read(idle, new_peer):
    require_namespaces()
    open_to_readers(idle)
    peer = new_peer()
    peer(become_nobody)
    assert peer(read_everything, idle)[0] == errno.EACCES


def test_an_idle_arena_opens_without_its_leases(cli, mount, idle):
    (idle / "leases").unlink()
    before = contents(idle)
    assert "leases is missing" in read_everything(idle)[1]
    use_commands(idle)
    mnt = mount("-o", "ro", "--arena", idle)
    assert np.array_equal(np.load(mnt / "x.npy"), X)
    assert np.array_equal(np.load(mnt / ".snapshots/s/x.npy"), X)
    assert contents(idle) == before


def test_one_in_use_does_not_open_without_its_leases(cli, arena, shm):
    (shm / "arena/leases").unlink()
    assert "in use" in cli("ls", arena.path, check=False).stderr


def keep_open(path, kept=[]):  # noqa: B006
    kept.append(kept[0] if kept else npyfs.open(path))
    return int(kept[0]["x"][1])


def test_a_reader_who_can_take_no_leases_notices_a_writer(idle, new_peer):
    require_namespaces()
    open_to_readers(idle)
    peer = new_peer()
    peer(become_nobody)
    assert peer(keep_open, idle) == 1
    npyfs.Arena(idle)["x"] = -X
    with pytest.raises(OSError, match="changed since it was opened"):
        peer(keep_open, idle)


def test_a_small_arena_opens_under_a_limit_on_address_space(cli, mount, shm, sanitized):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (500_000 << 10,) * 2)

    if sanitized:
        pytest.skip("a sanitizer reserves terabytes")
    np.save(shm / "x.npy", X)
    cli("import", shm / "arena", shm / "x.npy", preexec_fn=limit)
    cli("check", shm / "arena", preexec_fn=limit)
    mnt = mount("--arena", shm / "arena", preexec_fn=limit)
    np.save(mnt / "y.npy", np.load(mnt / "x.npy"))
    assert np.array_equal(np.load(mnt / "y.npy"), X)


@pytest.mark.skipif(not SOAK, reason="it takes 2 GB of memory")
def test_a_pipe_of_too_many_arrays_is_refused_by_its_limit(cli, shm):
    stream = npy(np.float32(1)) * 2_000_001
    done = cli("import", shm / "arena", "-", input=stream, text=False, check=False, timeout=1200)
    assert done.returncode == 1 and b"limit of 2 million" in done.stderr
    assert len(npyfs.open(shm / "arena")) == 0
