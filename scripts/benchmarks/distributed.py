"""A PyTorch distributed checkpoint of 2 GiB against PyTorch's converter, all in memory.

Four ranks save 128 float32 matrices of 16 MiB, half of them split by rows and half by columns.
"""

import contextlib
import multiprocessing
import subprocess
import time
import warnings
from pathlib import Path

from pairs import MIB, PROGRAM, paired, scratch, seconds, stir_memory

RANKS, TENSORS, SIDE = 4, 128, 2048


def be_rank(rank, path):
    import torch
    import torch.distributed as dist
    import torch.distributed.checkpoint as dcp
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import DTensor, Shard

    store = dist.FileStore(str(path / "meeting"), RANKS)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=RANKS)
    mesh, rows = init_device_mesh("cpu", (RANKS,)), torch.randn(SIDE // RANKS, SIDE)
    parts = [rows, rows.t().contiguous()]
    state = {
        f"w{i}": DTensor.from_local(parts[i % 2], mesh, [Shard(i % 2)]) for i in range(TENSORS)
    }
    dcp.save(state, checkpoint_id=path / "checkpoint")
    dist.destroy_process_group()


@contextlib.contextmanager
def checkpoint(folder):
    import torch.distributed.checkpoint  # noqa: F401  Without it, the benchmark is skipped.

    with scratch(folder) as path:
        with multiprocessing.get_context("spawn").Pool(RANKS) as pool:
            pool.starmap(be_rank, [(rank, path) for rank in range(RANKS)], chunksize=1)
        yield path / "checkpoint"


def writing(output, work):
    stir_memory(4096 * MIB)
    taken = seconds(work)
    output.unlink()
    return taken


def against_converter(folder, name, selected, rounds):
    from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

    warnings.filterwarnings("ignore", module="torch")
    with checkpoint(folder) as source:
        ours, theirs = source.with_name(name), source.with_name("whole.pt")
        command = [PROGRAM, "export", source, ours, *selected]
        return paired(
            lambda: writing(ours, lambda: subprocess.run(command, check=True)),
            lambda: writing(theirs, lambda: dcp_to_torch_save(source, theirs)),
            rounds,
        )


def distributed_export(folder, rounds=3):
    """npyfs export of a 2 GiB distributed checkpoint to safetensors | dcp_to_torch_save"""
    return against_converter(folder, "whole.safetensors", [], rounds)


def distributed_one(folder, rounds=3):
    """npyfs export of one tensor of it, 16 MiB, split by columns | dcp_to_torch_save"""
    return against_converter(folder, "one.npy", ["w77"], rounds)


def private_mib(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("RssAnon")) / 1024


def distributed_memory(folder):
    """The most private memory of that export in MiB, sampled each millisecond | 256"""
    with checkpoint(folder) as source:
        most = 0
        command = [PROGRAM, "export", source, source.with_name("whole.safetensors")]
        with subprocess.Popen(command) as export:
            while export.poll() is None:
                most = max(most, private_mib(export.pid))
                time.sleep(0.001)
        if export.returncode != 0:
            raise subprocess.CalledProcessError(export.returncode, command)
        return [(most, 256)]


TARGETS = {distributed_export: 0.5, distributed_one: 0.01, distributed_memory: 1.0}
