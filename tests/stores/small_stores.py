"""Stores written with no other library, so that any name can be in one."""

import json
import struct

import numpy as np

from support.arrays import npy

#: An array of this type holds the bits of bfloat16.
BFLOAT16 = np.dtype("<u2")
TYPE_NAMES = {"float32": "F32", "int64": "I64", "uint16": "BF16"}


def safetensors(tensors, metadata=None):
    header = {"__metadata__": metadata} if metadata else {}
    arrays = [np.asarray(value) for value in tensors.values()]
    end = 0
    for name, array in zip(tensors, arrays):
        span = [end, end := end + array.nbytes]
        dtype = TYPE_NAMES[array.dtype.name]
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": span}
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + b"".join(array.tobytes() for array in arrays)


def write_store(path, tensors, metadata=None):
    """Writes in place, making folders as needed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(safetensors(tensors, metadata))
    return path


def replace_store(path, tensors):
    write_store(path.with_name("next"), tensors).replace(path)


def files_of(tensors):
    """What support.files.tree() gives for a folder of these tensors."""
    return {f"{name}.npy": npy(value) for name, value in tensors.items()}


def names_in(cli, source):
    return [tensor["name"] for tensor in json.loads(cli("ls", "--json", source).stdout)["tensors"]]
