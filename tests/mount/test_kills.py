"""Processes die at random moments: what was acknowledged is whole, and the space comes back."""

import errno
import fcntl
import os
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest

from support import SOAK
from support.arrays import npy, stamp_of, stamped
from support.clients import Board, load, load_mapped, save
from support.files import opened, read, refusal, used, write
from support.mounts import eventually
from support.processes import Peer, PeerDied

SAVER, PUBLISHER, READER = range(3)
NAMES = ["saved.npy", "pair/a.npy", "pair/b.npy"]


def keep_saving(root, _):
    for stamp in Board.count(SAVER):
        if stamp % 3:
            save(root / "saved.npy", stamp)
        else:
            write(root / "saved.tmp", npy(stamped(stamp)))
            os.replace(root / "saved.tmp", root / "saved.npy")


def keep_publishing(_, arena_path):
    import npyfs

    arena = npyfs.Arena(arena_path)
    for stamp in Board.count(PUBLISHER):
        arena.update(dict.fromkeys(["pair/a", "pair/b"], stamped(stamp)))


def keep_reading(root, arena_path):
    import npyfs

    arena = npyfs.Arena(arena_path)
    for number in Board.count(READER):
        view = arena["saved"]
        with opened(root / NAMES[number % 3]):
            (load_mapped if number % 2 else load)(root / NAMES[number % 3])
        stamp_of(view)


JOBS = {SAVER: keep_saving, PUBLISHER: keep_publishing, READER: keep_reading}


def kill_one(rng, mnt, arena_path, peers, victim):
    """Runs all the jobs, and kills one of them or, for None, the daemon. Dead peers are removed."""
    Board.start()
    before = Board.counters[: len(JOBS)].copy()
    for slot, job in JOBS.items():
        if slot not in peers:
            peers[slot] = Peer()
        peers[slot].start(job, mnt.path, arena_path)

    def running():
        started = (Board.counters[: len(JOBS)] > before).all()
        return started or not all(peer.busy() for peer in peers.values())

    eventually(running, "the jobs", timeout=60)
    time.sleep(rng.uniform(0, 0.004))
    if victim is None:
        mnt.kill()
    else:
        assert peers[victim].busy() or peers[victim].result()
        peers.pop(victim).kill()
    time.sleep(rng.uniform(0, 0.001))
    Board.stop()
    for slot, peer in list(peers.items()):
        # NumPy turns some failed reads into other errors, and a failed mapped read is SIGBUS.
        excused = (OSError, ValueError, EOFError, PeerDied)
        try:
            peer.result()
        except excused:
            if victim is not None or slot == PUBLISHER:
                raise
            peers.pop(slot).kill()


def verify(cli, mnt, arena_path):
    saved, first, second = (load(mnt / name) for name in NAMES)
    assert saved - Board.counters[SAVER] in (0, 1)
    assert first - Board.counters[PUBLISHER] in (0, 1)
    assert first == second
    cli("check", arena_path)

    def only_files_take_space():
        sizes = [len(read(mnt / name) or b"") for name in [*NAMES, "saved.tmp"]]
        return used(mnt) <= sum(size + 4096 for size in sizes)

    eventually(only_files_take_space, "the space")


@pytest.mark.parametrize("seed", range(100 if SOAK else 1))
def test_kills(request, cli, mount, arena_path, seed):
    import npyfs  # noqa: F401 (once, for all the peers)

    rng = random.Random(seed)
    mnt = mount("--arena", arena_path, "-o", "size=32M")
    os.mkdir(mnt / "pair")
    for name in NAMES:
        save(mnt / name, 0)
    Board.counters[:] = 0
    peers = {}
    request.addfinalizer(lambda: [peer.kill() for peer in peers.values()])
    for number in range(100 if SOAK else 24):
        victim = [None, SAVER, PUBLISHER, READER][number % 4]
        kill_one(rng, mnt, arena_path, peers, victim)
        if victim is None:
            mnt.unmount()
            mnt = mount(arena_path, at=mnt.path)
        verify(cli, mnt, arena_path)
    np.save(mnt / "rest.npy", np.zeros(28 << 20, "u1"))


def test_a_file_that_is_closed_during_read_ahead_is_released(mnt):
    """The kernel sends that release within the daemon's last reply, in its thread's name."""
    np.save(mnt / "x.npy", np.zeros(100_000))
    resume = threading.Timer(0.2, mnt.process.send_signal, [signal.SIGCONT])
    with opened(mnt / "x.npy") as fd:
        mnt.process.send_signal(signal.SIGSTOP)
        resume.start()
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_WILLNEED)
    resume.join()
    os.unlink(mnt / "x.npy")
    eventually(lambda: used(mnt) == 0, "the space")


def test_stopped_client_holds_up_nobody(mnt, old, peer):
    data = npy(stamped(1))
    peer(os.open, mnt / "x.npy", os.O_RDONLY)
    peer(os.write, peer(os.open, mnt / "x.npy", os.O_WRONLY | os.O_TRUNC), data[:1000])
    os.kill(peer.pid, signal.SIGSTOP)
    write(mnt / "x.npy", data)
    assert read(mnt / "x.npy") == data


def test_stopped_idle_daemon_does_not_hold_up_the_job(mnt, old, arena, peer):
    peer(os.open, mnt / "x.npy", os.O_RDONLY)
    mnt.process.send_signal(signal.SIGSTOP)
    for stamp in range(50):
        arena["x"] = stamped(stamp)
    mnt.process.send_signal(signal.SIGCONT)
    assert load(mnt / "x.npy") == 49


def test_held_writer_lock_times_a_save_out_and_lets_reads_pass(mnt, old, arena_path):
    """The lock is taken as npyfs(5) describes it, and kept as a stopped writer would keep it."""
    with opened(arena_path / "leases", os.O_RDWR) as leases, ThreadPoolExecutor() as pool:
        fcntl.lockf(leases, fcntl.LOCK_EX, 1, 1024)
        saving = pool.submit(write, mnt / "x.npy", npy(stamped(1)))
        reads = 0
        while not wait([saving], timeout=0.5).done:
            assert read(mnt / "x.npy") == old
            reads += 1
        assert saving.exception().errno == errno.ETIMEDOUT and reads > 1
    assert "stopped" in refusal(mnt, "x.npy")
    assert read(mnt / "x.npy") == old
