"""Jobs that offer tensors, and ways to tell what their readers are doing."""

import contextlib
import os
import random
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import Future
from pathlib import Path

import npyfs

from .mounts import eventually

# Every element of every tensor is the number of the step, so a mix of two steps shows.
LOOP = """
import sys, time
import numpy as np
import npyfs

arena = npyfs.Arena(sys.argv[1])
params = {key: np.zeros(int(sys.argv[3]), np.float32) for key in "ab"}
state = {"step": np.zeros((), np.int64), "params": params}
arena.serve(state, prefix=sys.argv[2])
print("ready", flush=True)
while True:
    for array in (state["step"], *state["params"].values()):
        array += 1
        time.sleep(0.0005)
    arena.serve(state, prefix=sys.argv[2])
"""


@contextlib.contextmanager
def looping(arena, prefix="run", size=1000):
    """A process that serves PREFIX/step, PREFIX/params/a and PREFIX/params/b until it is killed."""
    command = [sys.executable, "-c", LOOP, str(arena), prefix, str(size)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as job:
        try:
            assert job.stdout.readline() == "ready\n"
            yield job
        finally:
            job.kill()


WRITER = """
import npyfs, sys
arena = npyfs.Arena(sys.argv[1])
while True:
    arena.update({f"other/{i}": i for i in range(100)})
"""


@contextlib.contextmanager
def stopped_writer(arena):
    """Gives the id of a process that is stopped while it holds the arena's writer lock."""
    with (
        npyfs.Arena(arena.path, timeout=0.05) as probe,
        subprocess.Popen([sys.executable, "-c", WRITER, arena.path]) as writer,
    ):
        try:
            while True:
                arena.wait("other/0", timeout=60)
                time.sleep(random.uniform(0, 0.005))
                writer.send_signal(signal.SIGSTOP)
                os.waitpid(writer.pid, os.WUNTRACED)
                try:
                    probe["probe"] = 0
                except TimeoutError:
                    break
                writer.send_signal(signal.SIGCONT)
            yield writer.pid
        finally:
            writer.kill()


def requests(arena):
    """The files of the requests that wait in an arena's folder."""
    return list(Path(arena).glob("offers/*/request.*"))


def await_requests(arena, count=1):
    eventually(lambda: len(requests(arena)) >= count, f"{count} requests", timeout=60)


def in_thread(function, *args):
    """Starts a call, and returns its Future. Its thread never keeps a failed test from ending."""
    future = Future()

    def run():
        try:
            future.set_result(function(*args))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
