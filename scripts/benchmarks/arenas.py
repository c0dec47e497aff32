"""What an arena's safety costs a job, beside the first release; and viewers and snapshots."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from files import save_500
from pairs import PROGRAM, mounted, paired, scratch, seconds, timed_pairs

import npyfs

# It publishes so many tensors of a size so many times for each line it gets, and prints the time.
JOB = """
import sys, time, numpy as np, npyfs
count, size, commits = map(int, sys.argv[2:])
arena = npyfs.Arena(sys.argv[1])
state = {f"run/layer{i}.weight": np.full(size // 4, i, "float32") for i in range(count)}
for _ in sys.stdin:
    start = time.perf_counter()
    for _ in range(commits):
        arena.update(state)
    print(time.perf_counter() - start, flush=True)
"""


def first_release():
    sys.path.append(str(Path(__file__).parents[2] / "tests"))
    from support import released

    if not (found := released.find("-O2")):
        raise ImportError(name="history that reaches the first release")
    return found


@contextlib.contextmanager
def publisher(environment, *arguments):
    command = [sys.executable, "-c", JOB, *map(str, arguments)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=environment, text=True, **pipes) as job:

        def publish():
            print(file=job.stdin, flush=True)
            return float(job.stdout.readline())

        for _ in range(3):  # After these its memory is warm.
            publish()
        yield publish


def against_release(folder, rounds, *work):
    with (
        scratch(folder) as path,
        publisher(first_release().environment(), path / "old", *work) as old,
        publisher(os.environ, path / "new", *work) as new,
    ):
        return paired(new, old, rounds)


def large_vs_release(folder, rounds=15):
    """Publishing 375 MiB in 150 tensors | the first release"""
    return against_release(folder, rounds, 150, 5 << 19, 1)


def many_vs_release(folder, rounds=31):
    """Publishing 1,000 tensors of 4 KiB | the first release"""
    return against_release(folder, rounds, 1000, 4096, 1)


def scalars_vs_release(folder, rounds=41):
    """300 commits of one scalar | the first release"""
    return against_release(folder, rounds, 1, 4, 300)


def saves_vs_release(folder, rounds=31):
    """500 np.save of 4 KiB over names | the first release"""
    with mounted() as new, mounted(program=first_release().program) as old:
        save_500(new)
        save_500(old)
        return timed_pairs(lambda: save_500(new), lambda: save_500(old), rounds)


def old_snapshot_listing(folder, rounds=15):
    """Listing a snapshot of 20,000 tensors that were since replaced | the live arena"""
    with scratch(folder) as path, npyfs.Arena(path / "arena") as arena:
        state = {f"run/t{i}": np.float32(i) for i in range(20_000)}
        arena.update(state)
        arena.snapshot("s")
        arena.update(state)
        snapshot = arena.open_snapshot("s")
        return timed_pairs(lambda: list(snapshot), lambda: list(arena), rounds)


def stall_by_viewer(folder):
    """The slowest commit during ls, check and export of 100,000 tensors | 50 ms"""
    with scratch(folder) as path, npyfs.Arena(path / "arena") as arena:
        arena.update({f"t{i}": np.float32(i) for i in range(100_000)})
        state = {f"run/t{i}": np.zeros(256, "float32") for i in range(10)}
        arena.update(state)
        pairs = []
        for command in ["ls"], ["check"], ["export", path / "out.safetensors"]:
            line = [PROGRAM, command[0], arena.path, *command[1:]]
            slowest = 0
            with subprocess.Popen(line, stdout=subprocess.DEVNULL) as viewer:
                while viewer.poll() is None:
                    slowest = max(slowest, seconds(lambda: arena.update(state)))
            if viewer.returncode != 0:
                raise subprocess.CalledProcessError(viewer.returncode, line)
            pairs.append((slowest, 0.05))
        return [max(pairs)]


TARGETS = {
    large_vs_release: 1.05,
    many_vs_release: 1.05,
    scalars_vs_release: 1.05,
    saves_vs_release: 0.75,
    old_snapshot_listing: 3,
    stall_by_viewer: 1,
}
