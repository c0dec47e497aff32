"""A filesystem that is really full: ENOSPC and never a signal, and reading and deleting go on."""

import errno
import itertools
import os
import subprocess

import numpy as np
import pytest

import npyfs
from support import program
from support.mounts import require
from support.processes import require_tools
from support.users import enter_private_namespace, require_namespaces

SIZE = 24 << 20


def mount_small(kind, folder, size=SIZE):
    """In a peer: the filesystem, and its loop device, go away with the process."""
    enter_private_namespace()
    mnt = folder / "mnt"
    mnt.mkdir()
    if kind == "tmpfs":
        how = ["-t", "tmpfs", "-o", f"size={size}", "tmpfs"]
    else:
        subprocess.run(["truncate", "-s", str(size), folder / "image"], check=True)
        subprocess.run(["mkfs.ext4", "-q", "-m", "0", "-b", "4096", folder / "image"], check=True)
        how = ["-o", "loop", folder / "image"]
    return subprocess.run(["mount", *how, mnt], check=False).returncode == 0


@pytest.fixture(params=["tmpfs", "ext4"])
def on_small(request, shm, new_peer):
    """on_small(function) calls it with the root of a small filesystem, in another process."""
    require_namespaces()
    require_tools("mkfs.ext4")
    peer = new_peer()
    mounted = peer(mount_small, request.param, shm)
    if not mounted and request.param == "ext4":
        pytest.skip("no loop device")
    require(mounted, "cannot mount a tmpfs")
    return lambda function: peer(function, shm / "mnt")


def until_full(action):
    """Calls action(0), action(1)... and returns how many worked."""
    for count in itertools.count():
        try:
            action(count)
        except OSError as error:
            assert error.errno == errno.ENOSPC, error
            return count


def hog(root):
    """Another program takes every last block."""
    fd = os.open(root / "hog", os.O_WRONLY | os.O_CREAT)
    until_full(lambda _: os.posix_fallocate(fd, os.fstat(fd).st_size, 4096))
    os.close(fd)


def fill_then_empty(root):
    arena = npyfs.Arena(root / "arena", size=1 << 40)
    for size in 1 << 20, 40_000, 1 << 20:

        def put(number, size=size):
            arena[f"t{number}"] = np.full(size, number % 251, "u1")

        count = until_full(put)
        assert count * size > SIZE // 2
        assert len(arena) == count
        for number in range(count):
            assert (arena[f"t{number}"] == number % 251).all()
            del arena[f"t{number}"]
        assert arena.usage().used == 0
    program.run("check", root / "arena")


def test_tensors_fill_it_and_all_of_it_comes_back(on_small):
    on_small(fill_then_empty)


def work_beside_a_hog(root):
    with npyfs.Arena(root / "arena") as arena:
        arena.update({f"t{number}": np.full(10_000, number) for number in range(60)})
        arena.snapshot("s")
    hog(root)

    arena = npyfs.Arena(root / "arena")
    with pytest.raises(OSError, match="No space|no room|full") as refusal:
        arena["big"] = np.zeros(2 << 20, "u1")
    assert refusal.value.errno == errno.ENOSPC
    # Empty tensors need no heap, so they go on until the catalog cannot grow either.
    until_full(lambda number: arena.update({f"{number}{'e' * 200}{i}": np.zeros(0) for i in "abc"}))
    hog(root)
    assert all((arena[f"t{number}"] == number).all() for number in range(60))
    program.run("export", root / "arena", root.parent / "rescued.npz", "t*")

    arena.drop_snapshot("s")
    for number in range(60):
        del arena[f"t{number}"]
    arena["big"] = np.zeros(2 << 20, "u1")
    program.run("check", root / "arena")


def test_when_another_program_fills_it_data_can_be_read_and_deleted(on_small):
    on_small(work_beside_a_hog)


def make_beside_a_hog(root):
    hog(root)
    with pytest.raises(OSError) as refusal:
        npyfs.Arena(root / "arena")
    assert refusal.value.errno == errno.ENOSPC
    os.unlink(root / "hog")
    npyfs.Arena(root / "arena")["x"] = np.arange(3)


def test_an_arena_that_could_not_be_made_can_be_made_later(on_small):
    on_small(make_beside_a_hog)


def log_scalars_then_clear(root, snapshot, hogged):
    arena = npyfs.Arena(root / "arena", size=1 << 40)
    until_full(lambda n: arena.update({f"loss/{n}.{i}": np.float32(n) for i in range(100)}))
    until_full(lambda n: arena.update({f"last/{n}": np.float32(n)}))
    count = len(arena)
    assert count > 5000
    if snapshot:
        for i in range(100):  # This makes room for the snapshot's own rows.
            del arena[f"loss/0.{i}"]
        count -= 100
        arena.snapshot("s")
    if hogged:
        hog(root)

    def read():
        program.run("check", root / "arena")
        return len(program.run("ls", root / "arena").stdout.splitlines())

    assert read() >= count
    program.run("export", root / "arena", root.parent / "rescued.npz")
    assert len(arena.freeze()) == len(np.load(root.parent / "rescued.npz")) == count
    arena.clear()
    assert len(arena) == 0 and read() < 3
    if snapshot:
        assert len(arena.open_snapshot("s")) == count
        arena.drop_snapshot("s")
    assert arena.usage().used == 0
    arena["again"] = np.zeros(1 << 20, "u1")
    read()


@pytest.mark.parametrize(("snapshot", "hogged"), [(False, False), (True, True)])
def test_an_arena_that_is_full_of_scalars_can_be_read_and_cleared(shm, new_peer, snapshot, hogged):
    require_namespaces()
    peer = new_peer()
    require(peer(mount_small, "tmpfs", shm, 8 << 20), "cannot mount a tmpfs")
    peer(log_scalars_then_clear, shm / "mnt", snapshot, hogged)
