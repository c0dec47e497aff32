"""Text in and out of a mount, and views of a tensor that is too large to read."""

import contextlib
import json
import struct
import subprocess

import numpy as np
from pairs import mounted, paired, scratch, seconds, timed_pairs

#: What an answer may take and still feel immediate, in seconds.
IMMEDIATE = 0.1


def floats():
    return np.random.default_rng(0).standard_normal((2000, 1000), "float32")


def text_out(folder, rounds=5):
    """cp of the .csv of 2 million float32 | np.savetxt"""
    array = floats()
    with scratch(folder) as out, mounted() as mount:
        np.save(mount / "x.npy", array)
        return timed_pairs(
            lambda: subprocess.run(["cp", mount / "x.csv", out / "ours.csv"], check=True),
            lambda: np.savetxt(out / "peer.csv", array, delimiter=","),
            rounds,
        )


def text_in(folder, rounds=7):
    """cp of that text onto the .csv | pandas.read_csv"""
    import pandas

    with scratch(folder) as out, mounted() as mount:
        np.save(mount / "x.npy", floats())
        subprocess.run(["cp", mount / "x.csv", out], check=True)
        return timed_pairs(
            lambda: subprocess.run(["cp", out / "x.csv", mount], check=True),
            lambda: pandas.read_csv(out / "x.csv", header=None),
            rounds,
        )


@contextlib.contextmanager
def huge_mount(folder):
    """8 GiB of float32 in a sparse file, with random values in the first 64 rows."""
    shape = [1 << 19, 4096]
    size = 4 * shape[0] * shape[1]
    header = json.dumps({"w": {"dtype": "F32", "shape": shape, "data_offsets": [0, size]}}).encode()
    with scratch(folder) as path:
        with open(path / "huge.safetensors", "wb") as file:
            file.write(struct.pack("<Q", len(header)) + header)
            file.write(np.random.default_rng(0).standard_normal((64, shape[1]), "float32").data)
            file.truncate(8 + len(header) + size)
        with mounted(path / "huge.safetensors") as mount:
            yield mount


def against_immediate(folder, command, rounds):
    def run(mount):
        subprocess.run(command, cwd=mount, check=True, stdout=subprocess.DEVNULL)

    with huge_mount(folder) as mount:
        return paired(lambda: seconds(lambda: run(mount)), lambda: IMMEDIATE, rounds)


def text_head(folder, rounds=9):
    """head of the .txt of an 8 GiB tensor | 0.1 s"""
    return against_immediate(folder, ["head", "w.txt"], rounds)


def text_row(folder, rounds=9):
    """cat of one row of it | 0.1 s"""
    return against_immediate(folder, ["cat", "w.txt[42]"], rounds)


TARGETS = {text_out: 0.12, text_in: 1.0, text_head: 1.0, text_row: 1.0}
