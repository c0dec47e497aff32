"""Offers between users, on a disk, on a filesystem that is really full, and at a job's exit."""

import contextlib
import errno
import os
import subprocess
import sys

import numpy as np
import pytest

import npyfs
from support import jobs
from support.processes import Peer
from support.users import enter_private_namespace, require_namespaces, require_root

MIB = 1 << 20
OWNER, COLLEAGUE, TEAM = 65001, 65003, 65002


@pytest.fixture
def peers():
    with contextlib.ExitStack() as cleanup:
        started = [Peer(), Peer()]
        for peer in started:
            cleanup.callback(peer.kill)
        yield started


def become(user):
    os.setgroups([TEAM])
    os.setgid(user)
    os.setuid(user)


def serve(path, value):
    """In a peer, whose arena stays open from one call to the next."""
    if not hasattr(serve, "arena"):
        serve.arena = npyfs.Arena(path)
    serve.arena.serve({"w": value})


def read(path):
    return int(npyfs.open(path)["w"])


@pytest.mark.parametrize(
    "server, client", [(OWNER, 0), (0, OWNER), (OWNER, COLLEAGUE), (COLLEAGUE, OWNER)]
)
def test_all_who_share_an_arena_can_serve_each_other(shm, request, server, client):
    require_root()
    path = shm / "job"
    with npyfs.Arena(path) as arena:
        arena.serve({"w": 0})
        assert read(path) == 0  # This imports all that the other users could not read.
    shm.chmod(0o755)
    subprocess.run(["chown", "-R", f"{OWNER}:{TEAM}", path], check=True)
    if COLLEAGUE in (server, client):
        subprocess.run(["chmod", "-R", "g+rwX", path], check=True)

    job, reader = request.getfixturevalue("peers")
    job(become, server)
    reader(become, client)
    job(serve, path, 1)
    reader.start(read, path)
    jobs.await_requests(path)
    job(serve, path, 2)
    assert reader.result() == 2
    assert all(file.stat().st_mode & 0o007 == 0 for file in path.rglob("*"))


def test_an_arena_on_a_disk(tmp_path):
    with npyfs.Arena(tmp_path / "arena") as arena:
        arena.serve({"w": np.arange(MIB)})
        arena.snapshot("s")
        assert arena["w"][-1] == arena.open_snapshot("s")["w"][-1] == MIB - 1


def run_out_of_room(folder):
    enter_private_namespace()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24m", "tmpfs", folder], check=True)
    arena = npyfs.Arena(folder / "arena", size=1 << 30)
    arena["old"] = np.ones(14 * MIB, np.uint8)
    del arena["old"]
    state = {"fits": np.ones(14 * MIB, np.uint8), "large": np.ones(30 * MIB, np.uint8)}
    arena.serve(state)
    with pytest.raises(OSError) as caught:
        arena["large"]
    assert caught.value.errno == errno.ENOSPC
    assert arena["fits"].all(), "the warm pages of the old tensor made way"

    # The job meets the end of the filesystem, since the tensor has grown since it was listed.
    future = jobs.in_thread(arena.__getitem__, "fits")
    jobs.await_requests(arena.path)
    (folder / "filler").write_bytes(bytes(6 * MIB))
    arena.serve({"fits": np.ones(20 * MIB, np.uint8)})
    assert future.exception(60).errno == errno.ENOSPC
    (folder / "filler").unlink()
    assert arena["fits"].size == 20 * MIB


def test_a_full_filesystem_is_the_readers_failure(shm, peers):
    require_namespaces()
    peers[0](run_out_of_room, shm)


def test_a_job_that_exits_without_closing_says_nothing_and_offers_nothing(arena):
    script = (
        "import sys, npyfs; arena = npyfs.Arena(sys.argv[1]); arena.serve({'w': 1}); w = arena['w']"
    )
    done = subprocess.run([sys.executable, "-Xdev", "-c", script, arena.path], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert list(arena) == []
