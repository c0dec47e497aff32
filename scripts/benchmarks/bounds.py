"""What must stay bounded. Each pair is a measure and the yardstick that it is held against."""

import contextlib
import io
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from pairs import MIB, PROGRAM, mounted, on_fresh_mount, paired, scratch, seconds, stir_memory

import npyfs


def daemon_of(mount):
    for path in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            words = (path / "cmdline").read_bytes().split(b"\0")
            if words[0] == bytes(PROGRAM) and bytes(mount) in words:
                return path
    raise LookupError(f"no daemon serves {mount}")


def kib_field(path, name):
    line = next(line for line in path.read_text().splitlines() if line.startswith(f"{name}:"))
    return int(line.split()[1]) * 1024


def fill(path, count):
    with npyfs.Arena(path) as arena:
        arena.update(dict.fromkeys((f"layer{i}.weight" for i in range(count)), np.zeros(4, "f4")))
    return path


def idle_processor(folder):
    """Processor time of an idle daemon | the time that passed"""

    def used(daemon):
        tasks = (daemon / "task").iterdir()
        return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9

    with mounted() as mount:
        np.save(mount / "x.npy", np.zeros(MIB))
        time.sleep(1)
        before = used(daemon_of(mount))
        time.sleep(3)
        return [(used(daemon_of(mount)) - before, 3)]


def private_memory(folder, count=500_000):
    """Private memory after ls -l of 500,000 tensors | 32 MiB and 500 bytes a tensor"""
    with scratch(folder) as path:
        store = path / "many.safetensors"
        subprocess.run([PROGRAM, "export", fill(path / "arena", count), store], check=True)
        pairs = []
        for source in path / "arena", store:
            with mounted(source) as mount:
                subprocess.run(["ls", "-l", mount], check=True, stdout=subprocess.DEVNULL)
                used = kib_field(daemon_of(mount) / "status", "RssAnon")
                pairs.append((used, 32 * MIB + 500 * count))
        return [max(pairs)]


def page_cache(folder):
    """Growth of the page cache when a model is read once | the model's size"""
    with scratch(folder) as path:
        np.savez(path / "model.npz", *[np.ones(MIB, "f4")] * 100)
        with mounted(path / "model.npz") as mount:
            before = kib_field(Path("/proc/meminfo"), "Cached")
            size = sum(np.load(file).nbytes for file in mount.iterdir())
            return [(max(kib_field(Path("/proc/meminfo"), "Cached") - before, 0), size)]


def tenfold(work, amount, rounds=3):
    """`work(mount, amount)` on a fresh mount, against a tenth of that amount."""
    return paired(
        lambda: on_fresh_mount(lambda mount: work(mount, amount)),
        lambda: on_fresh_mount(lambda mount: work(mount, amount // 10)),
        rounds,
    )


def tenfold_tensors(folder):
    """Save, list and load 20,000 tensors | 2,000"""

    def work(mount, count):
        for i in range(count):
            np.save(f"{mount}/{i}.npy", np.zeros(4))
        for name in os.listdir(mount):
            np.load(f"{mount}/{name}")

    return tenfold(work, 20_000)


def tenfold_bytes(folder):
    """Save and load 1,000 MiB | 100 MiB"""
    array = np.ones(1000 * MIB, "u1")

    def work(mount, size):
        np.save(mount / "x.npy", array[:size])
        return np.load(mount / "x.npy")

    def once(size):
        stir_memory(3 * array.size)
        return on_fresh_mount(lambda mount: work(mount, size))

    return paired(lambda: once(array.size), lambda: once(array.size // 10), 5)


def tenfold_appends(folder):
    """Append 20,000 arrays to one file, opening it for each | 2,000"""
    stream = io.BytesIO()
    np.save(stream, np.zeros(16))

    def work(mount, count):
        for _ in range(count):
            with open(mount / "log.npy", "ab") as file:
                file.write(stream.getvalue())

    return tenfold(work, 20_000)


def read_beside_write(folder, rounds=3):
    """The slowest small np.load while another process saves 1 GiB | that save"""
    saver = "import numpy, sys, time; a = numpy.ones(1 << 30, 'u1'); print(flush=True); "
    saver += "t = time.perf_counter(); numpy.save(sys.argv[1], a); print(time.perf_counter() - t)"
    pairs = []
    with mounted() as mount:
        np.save(mount / "small.npy", np.zeros(4))
        for _ in range(rounds):
            command = [sys.executable, "-c", saver, mount / "large.npy"]
            with subprocess.Popen(command, stdout=subprocess.PIPE) as writer:
                writer.stdout.readline()
                slowest = 0
                while writer.poll() is None:
                    slowest = max(slowest, seconds(lambda: np.load(mount / "small.npy")))
                pairs.append((slowest, float(writer.stdout.readline())))
    return pairs


TARGETS = {
    idle_processor: 0.001,
    private_memory: 1,
    page_cache: 0.05,
    tenfold_tensors: 12,
    tenfold_bytes: 12,
    tenfold_appends: 12,
    read_beside_write: 0.1,
}
