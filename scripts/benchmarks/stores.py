"""Checkpoints through a mount against their formats' own loaders. Files are in the page cache."""

import subprocess
import sys

import numpy as np
from pairs import (
    MIB,
    PROGRAM,
    mounted,
    on_fresh_mount,
    paired,
    scratch,
    seconds,
    stir_memory,
    timed_pairs,
)


def load_all(mount):
    return [np.load(path) for path in mount.iterdir()]


def first_reads(store, peer, rounds):
    def ours():
        stir_memory(1024 * MIB)
        return on_fresh_mount(load_all, store)

    def theirs():
        stir_memory(1024 * MIB)
        return seconds(peer)

    return paired(ours, theirs, rounds)


def gpt2():
    from huggingface_hub import hf_hub_download

    return hf_hub_download("openai-community/gpt2", "model.safetensors")


def mount_many(folder, rounds=9):
    """Mount a 100,000-tensor safetensors file | safe_open and keys()"""
    from safetensors import safe_open
    from safetensors.numpy import save_file

    with scratch(folder) as path:
        store = path / "many.safetensors"
        save_file({f"layer{i}.weight": np.zeros(4, "float32") for i in range(100_000)}, store)

        def ours():
            mount = mounted(store)
            taken = seconds(mount.__enter__)
            mount.__exit__(None, None, None)
            return taken

        def peer():
            opened = safe_open(store, "numpy")
            return opened, opened.keys()

        return paired(ours, lambda: seconds(peer), rounds)


def load_gpt2(folder, rounds=9):
    """np.load of every tensor of gpt2, first read | safetensors.numpy.load_file"""
    from safetensors.numpy import load_file

    store = gpt2()
    return first_reads(store, lambda: load_file(store), rounds)


def load_bfloat16(folder, rounds=11):
    """np.load of a 64 MiB bfloat16 tensor | safetensors with ml_dtypes, to float32"""
    import ml_dtypes
    from safetensors.numpy import load_file, save_file

    values = np.random.default_rng(0).random(32 * MIB, "float32")
    with scratch(folder) as path:
        store = path / "half.safetensors"
        save_file({"w": values.astype(ml_dtypes.bfloat16)}, store)
        return first_reads(store, lambda: load_file(store)["w"].astype("float32"), rounds)


def load_quantized(name):
    def benchmark(folder, rounds=9):
        import gguf

        kind = gguf.GGMLQuantizationType[name]
        block_items, block_bytes = gguf.GGML_QUANT_SIZES[kind]
        # Bytes below 64 keep the scales finite.
        shape = (4096, 4096 // block_items * block_bytes)
        blocks = np.random.default_rng(0).integers(16, 64, shape, "uint8")
        with scratch(folder) as path:
            store = path / "blocks.gguf"
            writer = gguf.GGUFWriter(store, "bench")
            writer.add_tensor("w", blocks, raw_dtype=kind)
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_tensors_to_file()
            writer.close()
            data = gguf.GGUFReader(store).tensors[0].data
            return first_reads(store, lambda: gguf.dequantize(data, kind), rounds)

    benchmark.__name__ = f"load_{name.lower()}"
    benchmark.__doc__ = f"np.load of {name}, 64 MiB as float32, first read | gguf-py's dequantize"
    return benchmark


def load_npz(folder, save, rounds):
    random = np.random.default_rng(0)
    arrays = {f"w{i}": random.standard_normal(2 * MIB, "float32") for i in range(16)}
    with scratch(folder) as path:
        store = path / "arrays.npz"
        save(store, **arrays)
        return first_reads(store, lambda: dict(np.load(store)), rounds)


def load_npz_stored(folder, rounds=11):
    """np.load of every npz member, 16 of 8 MiB, stored | np.load of the .npz"""
    return load_npz(folder, np.savez, rounds)


def load_npz_deflated(folder, rounds=5):
    """The same, deflated | np.load of the .npz"""
    return load_npz(folder, np.savez_compressed, rounds)


def print_one(folder, rounds=5):
    """A new process prints one tensor of gpt2 as .pt, mount included | one with torch.load"""
    import torch
    from safetensors.torch import load_file

    def run(*command):
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    with scratch(folder) as path, scratch(None) as mount:
        store = path / "model.pt"
        torch.save(load_file(gpt2()), store)

        def ours():
            run(PROGRAM, store, mount)
            try:
                run(
                    sys.executable,
                    "-c",
                    f"import numpy; print(numpy.load('{mount}/wpe.weight.npy'))",
                )
            finally:
                run(PROGRAM, "unmount", mount)

        def peer():
            run(sys.executable, "-c", f"import torch; print(torch.load('{store}')['wpe.weight'])")

        return timed_pairs(ours, peer, rounds)


TARGETS = {
    mount_many: 3,
    load_gpt2: 1.0,
    load_bfloat16: 1.0,
    **{load_quantized(name): 0.5 for name in ("Q4_0", "Q8_0", "Q4_K", "Q6_K")},
    load_npz_stored: 1.0,
    load_npz_deflated: 1.3,
    print_one: 0.2,
}
