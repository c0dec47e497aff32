"""Saves distributed checkpoints from several ranks, for test_distributed.py.

`distributed_job.py FOLDER` fills FOLDER/RANKS/VARIANT for 2 and 4 ranks, and saves beside them what
PyTorch itself gathers of each tensor, as FOLDER/RANKS/whole.pt. With a model's folder as a second
argument, two ranks save that model's weights to FOLDER instead.
"""

import multiprocessing
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.filesystem import SerializationFormat
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor


def training_state(ranks):
    """No length is a multiple of the ranks, and some are shorter, so that chunks are empty."""
    torch.manual_seed(0)
    mesh, grid = init_device_mesh("cpu", (ranks,)), init_device_mesh("cpu", (2, ranks // 2))
    layouts = {
        "rows.weight": ((11, 5), mesh, [Shard(0)]),
        "columns.weight": ((5, 11), mesh, [Shard(1)]),
        "middle.weight": ((3, 7, 2), mesh, [Shard(1)]),
        "short.bias": ((1,), mesh, [Shard(0)]),
        "copied.bias": ((6,), mesh, [Replicate()]),
        "grid.weight": ((7, 9), grid, [Shard(0), Shard(1)]),
    }
    model = {
        name: torch.nn.Parameter(distribute_tensor(torch.randn(shape), *place))
        for name, (shape, *place) in layouts.items()
    }
    optimizer = torch.optim.Adam(model.values(), lr=0.25, foreach=False)
    for weight in model.values():
        weight.grad = weight.detach() * 3
    optimizer.step()
    others = {
        "half": distribute_tensor(torch.randn(301, 1001).bfloat16(), mesh, [Shard(1)]),
        "flags": torch.arange(5) > 2,
        "none": torch.zeros(0, 3),
    }
    model = {name: weight.detach() for name, weight in model.items()}
    return {"model": model, "optimizer": optimizer.state_dict(), "others": others, "epoch": 7}


def gather(value, prefix=""):
    if isinstance(value, torch.Tensor):
        return {prefix[:-1]: value.full_tensor() if isinstance(value, DTensor) else value}
    if not isinstance(value, dict):
        return {}
    return {k: v for key, item in value.items() for k, v in gather(item, f"{prefix}{key}/").items()}


def save_variants(folder, ranks):
    state = training_state(ranks)
    whole = gather(state)
    if dist.get_rank() == 0:
        torch.save(whole, folder / "whole.pt")

    def writer(name, **options):
        return {"storage_writer": dcp.FileSystemWriter(folder / name, sync_files=False, **options)}

    dcp.save(state, **writer("archives", thread_count=2))
    dcp.save(state, **writer("by_rank"), use_collectives=False)
    dcp.save(state, **writer("safetensors", serialization_format=SerializationFormat.SAFETENSORS))
    hugging_face = dcp.HuggingFaceStorageWriter(str(folder / "hugging_face"), save_distributed=True)
    dcp.save(state["model"], storage_writer=hugging_face)


def save_model(folder, ranks, model):
    from safetensors.torch import load_file

    mesh = init_device_mesh("cpu", (ranks,))
    state = {
        name: distribute_tensor(weight, mesh, [Shard(number % weight.dim())], src_data_rank=None)
        for number, (name, weight) in enumerate(load_file(model / "model.safetensors").items())
    }
    dcp.save(state, storage_writer=dcp.FileSystemWriter(folder, sync_files=False))


def be_rank(rank, ranks, work, folder, *arguments):
    store = dist.FileStore(f"{folder}.meeting", ranks)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=ranks)
    work(folder, ranks, *arguments)
    dist.barrier()
    dist.destroy_process_group()


def run(ranks, work, folder, *arguments):
    """Forking spares each rank the import of torch."""
    folder.mkdir()
    start = multiprocessing.get_context("fork").Process
    processes = [
        start(target=be_rank, args=(rank, ranks, work, folder, *arguments), daemon=True)
        for rank in range(ranks)
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
        if process.exitcode != 0:
            sys.exit(f"a rank ended with status {process.exitcode}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    if len(sys.argv) > 2:
        run(2, save_model, Path(sys.argv[1]), Path(sys.argv[2]))
    else:
        import torch._dynamo  # An optimizer imports it, and would do so in every rank.

        for count in (2, 4):
            run(count, save_variants, Path(sys.argv[1], str(count)))
