"""What offering its state costs a Python job."""

import contextlib
import subprocess
import sys
import time

import numpy as np
from pairs import MIB, paired, scratch, seconds, stir_memory

import npyfs

# Reads the tensor named on each line, and lets go of it.
READER = """
import sys, npyfs
source = npyfs.open(sys.argv[1])
for line in sys.stdin:
    source[line.strip()]
    print(flush=True)
"""


def large_state():
    """8 GiB in 1024 arrays, which take no memory since they are never written."""
    return {"params": {f"layer{i}": np.zeros(2 * MIB, "float32") for i in range(1024)}}


def idle_serve(folder, rounds=5):
    """A serve of 1024 arrays that nobody reads | 2 us

    Each round lasts over a second, so that it includes the looks at the state.
    """
    state = large_state()
    with scratch(folder) as path, npyfs.Arena(path / "arena") as arena:
        arena.serve(state, prefix="run")

        def one_call():
            calls, start = 0, time.perf_counter()
            while time.perf_counter() - start < 1.1:
                for _ in range(10_000):
                    arena.serve(state, prefix="run")
                calls += 10_000
            return (time.perf_counter() - start) / calls

        return [(one_call(), 2e-6) for _ in range(rounds)]


def offered_bytes(folder):
    """Bytes that offering 8 GiB adds to the arena's folder | 1 MiB"""

    def taken(path):
        return sum(512 * file.stat().st_blocks for file in path.rglob("*"))

    with scratch(folder) as path, npyfs.Arena(path / "arena") as arena:
        before = taken(path)
        arena.serve(large_state(), prefix="run")
        return [(taken(path) - before + arena.usage().used, MIB)]


@contextlib.contextmanager
def reader_of(arena):
    command = [sys.executable, "-c", READER, arena.path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as reader:
        yield reader


def served_against(peer, folder, rounds):
    state = {"w": np.ones(64 * MIB, "float32"), "others": large_state()}
    with scratch(folder) as path, npyfs.Arena(path / "arena") as arena, reader_of(arena) as reader:
        arena.serve(state)

        def serve():
            stir_memory(512 * MIB)
            reader.stdin.write(b"w\n")
            reader.stdin.flush()
            while not any(path.glob("arena/offers/*/request.*")):
                time.sleep(0.001)
            time.sleep(0.001)
            taken = seconds(lambda: arena.serve(state))
            reader.stdout.readline()
            return taken

        def copy():
            (path / "peer").unlink(missing_ok=True)
            stir_memory(512 * MIB)
            return seconds(lambda: peer(state["w"], path / "peer"))

        return paired(serve, copy, rounds)


def served_vs_file(folder, rounds=9):
    """The job's time to serve 256 MiB | one copy into shared memory, as a new file on tmpfs"""
    return served_against(lambda array, path: path.write_bytes(array), folder, rounds)


def served_vs_copy(folder, rounds=9):
    """The same | ndarray.copy, into private huge pages"""
    return served_against(lambda array, _: array.copy(), folder, rounds)


#: Each benchmark, and the most that its ratio should be.
TARGETS = {idle_serve: 1, offered_bytes: 1, served_vs_file: 1, served_vs_copy: None}
