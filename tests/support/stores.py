"""safetensors, GGUF and IRPA files put together byte by byte, and ways to look at a store."""

import json
import resource
import struct
from pathlib import Path

import numpy as np

from . import PROGRAM, program

MIB = 1 << 20


def pad(data, alignment):
    return data + bytes(-len(data) % alignment)


def safetensors_entry(dtype, shape, begin, end):
    return {"dtype": dtype, "shape": list(shape), "data_offsets": [begin, end]}


def safetensors_file(header, data=b""):
    """`header` is JSON, as an object or as its bytes."""
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def safetensors_of(tensors, metadata=None):
    """`tensors` maps names to (dtype, shape, bytes)."""
    header, end = {"__metadata__": metadata} if metadata else {}, 0
    for name, (dtype, shape, data) in tensors.items():
        header[name] = safetensors_entry(dtype, shape, end, end + len(data))
        end += len(data)
    return safetensors_file(header, b"".join(data for _, _, data in tensors.values()))


def gguf_string(data):
    return struct.pack("<Q", len(data)) + data


def gguf_key(name, value_type, value):
    return gguf_string(name) + struct.pack("<I", value_type) + value


def gguf_record(name, shape, ggml_type, offset=0):
    """`shape` is in NumPy's order."""
    numbers = (len(shape), *reversed(shape), ggml_type, offset)
    return gguf_string(name) + struct.pack(f"<I{len(shape)}QIQ", *numbers)


def gguf_file(records=(), data=b"", keys=(), version=3):
    counts = struct.pack("<IQQ", version, len(records), len(keys))
    return pad(b"GGUF" + counts + b"".join(keys) + b"".join(records), 32) + data


class Irpa:
    """One header of an archive, with its segments."""

    ERASED, SPLAT, DATA, EXTERNAL = range(4)

    def __init__(self):
        self.entries, self.metadata, self.storage = [], bytearray(), b""

    def string(self, data):
        self.metadata += data
        return struct.pack("<QQ", len(self.metadata) - len(data), len(data))

    def entry(self, kind, name, rest=b"", blob=b""):
        start = struct.pack("<QIQ", 60 + len(rest), kind, 0)
        self.entries.append(start + self.string(name) + self.string(blob) + bytes(8) + rest)
        return self

    def data(self, name, data, blob=b""):
        self.storage += data
        place = struct.pack("<QQ", len(self.storage) - len(data), len(data))
        return self.entry(self.DATA, name, place, blob)

    def splat(self, name, pattern, size, blob=b""):
        return self.entry(
            self.SPLAT, name, struct.pack("<Q16sB", size, pattern, len(pattern)), blob
        )

    def external(self, name, path, offset, size, blob=b""):
        rest = self.string(path) + struct.pack("<QQ", offset, size)
        return self.entry(self.EXTERNAL, name, rest, blob)

    def build(self, next_header=0):
        segments = [b"".join(pad(e, 16) for e in self.entries), self.metadata, self.storage]
        header = b"IRPA" + struct.pack("<HHQQQQ", 0, 0, 88, next_header, 0, len(self.entries))
        offset = 96
        for segment in segments:
            header += struct.pack("<QQ", offset, len(segment))
            offset += len(segment)
        return pad(header, 96) + b"".join(segments)


def irpa_blob(dtype, shape, prefix="TENSORv0:"):
    return (prefix + json.dumps({"type": "Tensor", "dtype": dtype, "shape": shape})).encode()


def write(path, data, size=None):
    """Makes a file, and with `size` extends it with a hole."""
    with open(path, "wb") as file:
        file.write(data)
        file.truncate(size)
    return path


def load_all(folder):
    """Every tensor under a folder of a mount, by its path without the suffix."""
    folder = Path(folder)
    return {str(path.relative_to(folder))[:-4]: np.load(path) for path in folder.rglob("*.npy")}


def assert_same_arrays(found, expected):
    """Names, types, shapes and bits are equal."""
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        assert (found[name].dtype, found[name].shape) == (array.dtype, array.shape), name
        assert found[name].tobytes() == array.tobytes(), name


def listing(path):
    return json.loads(program.run("ls", "--json", path).stdout)


def is_sanitized():
    """Sanitizers reserve terabytes of address space, and keep freed memory."""
    image = PROGRAM.read_bytes()
    return b"__asan_init" in image or b"__tsan_init" in image


def refusal(path, memory=64 * MIB):
    """The message with which a store is refused, by a process short of memory and time."""
    sanitized = is_sanitized()

    def limit():
        if not sanitized:
            resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
            resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    done = program.run("ls", path, check=False, preexec_fn=limit, errors="replace", timeout=170)
    assert (done.returncode, done.stdout) == (1, ""), done.stderr
    return done.stderr.replace(str(Path(path).parent), "")


def process_figure(pid, file, key):
    """A number of /proc/PID/FILE, in bytes."""
    for line in Path(f"/proc/{pid}/{file}").read_text().splitlines():
        name, _, value = line.partition(":")
        if name == key:
            return int(value.split()[0]) * (1024 if value.endswith("kB") else 1)
    raise KeyError(key)
