"""Opening ONNX and HDF5 files, and reading dequantized weights. Files are in the page cache."""

import json

import numpy as np
from pairs import scratch, timed_pairs

TENSORS = 256


def open_large_and_small(folder, write):
    """Two files have the same index, and one of them 1,024 times the other's data."""
    import npyfs

    with scratch(folder) as path:
        for name, count in [("large", 1 << 19), ("small", 1 << 9)]:
            write(path / name, np.ones(count, "float32"))
        large, small = (
            lambda name=name: list(npyfs.open(path / name)) for name in ("large", "small")
        )
        assert len(large()) == len(small()) == TENSORS
        return timed_pairs(large, small, 9)


def open_onnx(folder):
    """Opening an ONNX model of 512 MiB | one of 512 KiB with as many tensors"""
    import onnx

    def write(path, values):
        tensors = [onnx.numpy_helper.from_array(values, f"w{i}") for i in range(TENSORS)]
        onnx.save(onnx.helper.make_model(onnx.helper.make_graph([], "g", [], [], tensors)), path)

    return open_large_and_small(folder, write)


def open_hdf5(folder):
    """Opening an HDF5 file of 512 MiB, half of it in chunks | one of 512 KiB with as many"""
    import h5py

    def write(path, values):
        with h5py.File(path, "w") as file:
            for i in range(TENSORS):
                chunks = (values.size // 16,) if i % 2 else None
                file.create_dataset(f"w{i}", data=values, chunks=chunks)

    return open_large_and_small(folder, write)


def dequantize_gptq(folder):
    """Loading a 4-bit GPTQ weight of 4,096 by 4,096 | the same arithmetic in NumPy"""
    from safetensors.numpy import load_file, save_file

    import npyfs

    draw, size = np.random.default_rng(0), 4096
    parts = {
        "qweight": draw.integers(0, 1 << 31, (size // 8, size), "int32"),
        "qzeros": draw.integers(0, 1 << 31, (size // 128, size // 8), "int32"),
        "scales": draw.normal(size=(size // 128, size)).astype("float16"),
    }
    shifts = np.arange(0, 32, 4, dtype="int32")

    def in_numpy():
        stored = load_file(path / "model.safetensors")
        codes = (stored["qweight"][:, None] >> shifts[:, None] & 15).reshape(-1, 128, size)
        zeros = (stored["qzeros"][..., None] >> shifts & 15).reshape(-1, 1, size)
        weight = (codes - zeros).astype("float32") * stored["scales"][:, None]
        return weight.reshape(size, size).T.copy()

    with scratch(folder) as path:
        save_file(parts, path / "model.safetensors")
        (path / "quantize_config.json").write_text(json.dumps({"checkpoint_format": "gptq_v2"}))
        store = npyfs.open(path, dequantize=True)
        assert np.array_equal(store["weight"], in_numpy())
        return timed_pairs(lambda: store["weight"], in_numpy, 3)


TARGETS = {open_onnx: 2, open_hdf5: 1.5, dequantize_gptq: None}
