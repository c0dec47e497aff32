"""Users of the library are killed or stopped at random moments."""

import contextlib
import os
import random
import signal
import time

import numpy as np

import npyfs
from support import SOAK
from support.arrays import stamp_of, stamped
from support.clients import Board
from support.mounts import eventually
from support.processes import Peer

FIRST, SECOND, READER, KEEPER = range(4)


def keep_writing(path, slot):
    arena = npyfs.Arena(path)
    for stamp in Board.count(slot):
        pair = {f"{slot}/a": stamped(stamp), f"{slot}/b": stamped(stamp)}
        arena.update({**pair, f"{slot}/tiny": stamped(stamp, 100)})


def stamp_in(store, slot):
    """The stamp of a writer's last commit, all of which must be there."""
    stamps = {stamp_of(store[f"{slot}/{name}"]) for name in "ab"}
    (stamp,) = stamps | {stamp_of(store[f"{slot}/tiny"], 100)}
    return stamp


def keep_reading(path, slot):
    arena = npyfs.Arena(path, readonly=True)
    held = []
    for number in Board.count(slot):
        held = [*held[-3:], arena[f"{number % 2}/a"]]
        for view in held:
            stamp_of(view)


def keep_taking_snapshots(path, slot):
    arena = npyfs.Arena(path)
    for number in Board.count(slot):
        arena["shared"] = np.full(5000, number)
        with contextlib.suppress(FileExistsError):
            arena.snapshot("s")
        with arena.open_snapshot("s") as snapshot:
            arena.drop_snapshot("s")
            stamp_in(snapshot, number % 2)


JOBS = [keep_writing, keep_writing, keep_reading, keep_taking_snapshots]


@contextlib.contextmanager
def all_at_work(path):
    Board.start()
    before = Board.counters[: len(JOBS)].copy()
    with contextlib.ExitStack() as cleanup:
        peers = [Peer() for _ in JOBS]
        for slot, peer in enumerate(peers):
            cleanup.callback(peer.kill)
            peer.start(JOBS[slot], path, slot)

        def progress():
            for peer in peers:
                if not peer.busy():
                    peer.result()
            return all(Board.counters[: len(JOBS)] > before)

        eventually(progress, "every job to get going", timeout=60)
        yield peers, progress


def make_arena(path):
    Board.counters[:] = 0
    with npyfs.Arena(path) as arena:
        arena.share("shared", (5000,), "int64")
        for slot in FIRST, SECOND:
            arena.update({f"{slot}/{name}": stamped(0) for name in "ab"})
            arena[f"{slot}/tiny"] = stamped(0, 100)


def examine(cli, path):
    cli("check", path)
    with npyfs.Arena(path) as arena:
        for slot in FIRST, SECOND:
            acknowledged = Board.counters[slot]
            assert acknowledged <= stamp_in(arena, slot) <= acknowledged + 1
        for name in arena.snapshots():
            arena.drop_snapshot(name)
        used = sum(arena[name].nbytes for name in arena)
        assert arena.usage().used == used
        arena.notify("low_memory")
    # The reserve, and the partial pages at the ends of seven tensors.
    assert (path / "heap").stat().st_blocks * 512 <= used + 2**20 + 7 * 2 * 4096


def test_kills_lose_nothing_and_leak_nothing(cli, shm):
    rng = random.Random(1)
    path = shm / "arena"
    make_arena(path)
    for _ in range((10_000 if SOAK else 100) // len(JOBS)):
        with all_at_work(path) as (peers, _):
            # Those that are left carry on from whatever each death leaves.
            for peer in rng.sample(peers, len(peers)):
                time.sleep(rng.uniform(0, 0.01))
                assert peer.busy() or peer.result()
                assert peer.kill() == -signal.SIGKILL
        examine(cli, path)


def test_a_stopped_process_causes_a_timeout_with_a_reason(cli, shm):
    rng = random.Random(2)
    path = shm / "arena"
    make_arena(path)
    reasons = []
    with all_at_work(path) as (peers, progress), npyfs.Arena(path, timeout=0.05) as arena:
        for _ in range(2000):
            peer = rng.choice(peers)
            os.kill(peer.pid, signal.SIGSTOP)
            os.waitpid(peer.pid, os.WUNTRACED)
            try:
                arena["shared"] = np.zeros(5000, "int64")
            except TimeoutError as error:
                reasons.append((str(error), peer.pid))
            os.kill(peer.pid, signal.SIGCONT)
            time.sleep(rng.uniform(0, 0.003))
            if sum(f"process {pid} " in said for said, pid in reasons) >= (100 if SOAK else 5):
                break
        assert progress()
    assert any(f"process {pid} " in said for said, pid in reasons)
    assert all("stopped" in said and "resume or end it" in said for said, _ in reasons)
    examine(cli, path)
