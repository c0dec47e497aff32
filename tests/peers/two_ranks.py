"""two_ranks.py KIND...: under torchrun, trains a model in each kind of data parallelism in turn.

A model trains until the file go-KIND appears in the working folder. Then rank 1 gets a bad batch.
"""

import math
import os
import sys
import time

import torch
import torch.distributed as dist
from torch import nn


class Shared(nn.Module):
    """It enters a collective of its own, which a replay on one rank must not."""

    def forward(self, x):
        total = torch.ones(1)
        dist.all_reduce(total)
        return x * total


def build(kind):
    torch.manual_seed(0)
    middle = Shared() if kind == "zero" else nn.BatchNorm1d(4)
    model = nn.Sequential()
    model.add_module(kind, nn.Sequential(nn.Linear(4, 4), middle, nn.Linear(4, 2)))
    if kind == "fsdp":
        from torch.distributed.fsdp import fully_shard

        fully_shard(model.fsdp[0])
        return fully_shard(model), torch.optim.Adam(model.parameters())
    model = nn.parallel.DistributedDataParallel(model)
    if kind == "ddp":
        return model, torch.optim.Adam(model.parameters())
    from torch.distributed.optim import ZeroRedundancyOptimizer

    return model, ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam)


def train(kind):
    model, optimizer = build(kind)

    def step(x):
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()

    go = torch.zeros(1)
    while not go:
        step(torch.randn(3, 4) + dist.get_rank())
        time.sleep(0.01)
        go += os.path.exists(f"go-{kind}")
        dist.all_reduce(go)
    step(torch.full((3, 4), math.nan if dist.get_rank() else 1.0))
    step(torch.ones(3, 4))


if __name__ == "__main__":
    dist.init_process_group("gloo")
    for kind in sys.argv[1:]:
        train(kind)
    dist.destroy_process_group()
