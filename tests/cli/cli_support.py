"""What the tests of the commands share."""

import fcntl
import json
import os
import pty
import struct
import subprocess
import termios

import numpy as np

from support import PROGRAM
from support.arrays import header

MIB = 1 << 20

#: For tests that cap the address space or time a signal: a sanitizer's runtime spoils both.
SANITIZED = PROGRAM.exists() and b"san_init" in PROGRAM.read_bytes()

TYPE_NAMES = {"f4": "F32", "f8": "F64", "f2": "F16", "i8": "I64", "u1": "U8", "b1": "BOOL"}


def save_safetensors(path, tensors, metadata=None):
    """Each tensor is an array, or (type, shape, bytes); a number stands for that many zeros."""
    index, pieces, offset = {"__metadata__": metadata} if metadata else {}, [], 0
    for name, tensor in tensors.items():
        if isinstance(tensor, np.ndarray):
            tensor = TYPE_NAMES[tensor.dtype.str[1:]], tensor.shape, tensor.tobytes()
        kind, shape, data = tensor
        end = offset + (data if isinstance(data, int) else len(data))
        index[name] = {"dtype": kind, "shape": list(shape), "data_offsets": [offset, end]}
        pieces.append((offset, data))
        offset = end
    text = json.dumps(index).encode()
    with open(path, "wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for start, data in pieces:
            if not isinstance(data, int):
                file.seek(8 + len(text) + start)
                file.write(data)
        file.truncate(8 + len(text) + offset)
    return path


def zeros_store(path, size):
    """A sparse file with one float32 tensor, "big", of `size` bytes."""
    return save_safetensors(path, {"big": ("F32", [size // 4], size)})


def bfloat16(*values):
    """For save_safetensors()."""
    return "BF16", [len(values)], (np.array(values, "f4").view("u4") >> 16).astype("u2").tobytes()


def q8_0_npy():
    """The raw form of 32 quantized values, and those values."""
    codes = np.arange(-16, 16, dtype="i1")
    block = np.float16(0.5).tobytes() + codes.tobytes()
    return header([("q8_0", "|V34")], (1,)) + block, codes.astype("f4") / 2


def small_model(path):
    weights = np.random.default_rng(0).normal(size=(8, 4)).astype("f4")
    tensors = {"fc.weight": weights, "fc.bias": np.arange(8, dtype="f4")}
    save_safetensors(path, tensors, {"format": "pt"})
    return tensors


def listed(cli, source):
    """{name: (dtype, shape)}, in order."""
    tensors = json.loads(cli("ls", "--json", source).stdout)["tensors"]
    return {each["name"]: (each["dtype"], tuple(each["shape"])) for each in tensors}


def refused(cli, status, *args, **options):
    """What the program says as it ends with this status and no output."""
    done = cli(*args, check=False, **options)
    assert (done.returncode, len(done.stdout or "")) == (status, 0), done.stderr
    return done.stderr if isinstance(done.stderr, str) else done.stderr.decode()


def open_terminal(columns=100):
    """The two ends of a terminal."""
    master, slave = pty.openpty()
    fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 40, columns, 0, 0))
    return master, slave


def terminal_environment(**changes):
    inherited = {key: value for key, value in os.environ.items() if key != "NO_COLOR"}
    return {**inherited, "TERM": "xterm", "LC_ALL": "C.UTF-8", **changes}


def drain(master):
    """All that was written to a terminal, once every writer has closed it."""
    output = b""
    try:
        while piece := os.read(master, 65536):
            output += piece
    except OSError:  # Linux reports the end as EIO.
        pass
    os.close(master)
    return output.decode().replace("\r\n", "\n")


def on_terminal(*args, columns=100, **environment):
    """The status and the output of a command whose three streams are a terminal."""
    master, slave = open_terminal(columns)
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), slave)
    with subprocess.Popen(
        [PROGRAM, *args], env=terminal_environment(**environment), **streams
    ) as run:
        os.close(slave)
        output = drain(master)
    return run.returncode, output
