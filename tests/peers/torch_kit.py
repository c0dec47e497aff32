"""A small model with places to plant faults, and a reader for a job in this same process."""

import math
import time

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import npyfs.torch
from support.jobs import in_thread


class Trap(nn.Module):
    """It passes values on. When armed, it makes a NaN in the forward or in the backward pass."""

    armed = None

    def forward(self, x):
        if self.armed == "forward":
            return x * math.nan
        if self.armed == "backward":
            return x + (x - x).sqrt()  # Zero, where the slope is infinite.
        return x * 1


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm = nn.Linear(4, 4), nn.BatchNorm1d(4)
        self.trap, self.drop, self.act = Trap(), nn.Dropout(0.25), nn.ReLU(inplace=True)

    def forward(self, x):
        return x + self.drop(self.act(self.trap(self.norm(self.linear(x)))))


class Net(nn.Module):
    def __init__(self, reentrant=None):
        super().__init__()
        self.stem = nn.Linear(3, 4)
        self.blocks = nn.ModuleList([Block(), Block()])
        self.head = nn.Linear(4, 1)
        self.reentrant = reentrant

    def forward(self, x, shift=None):
        x = self.stem(x if shift is None else x + shift)
        for block in self.blocks:
            plain = self.reentrant is None
            x = block(x) if plain else checkpoint(block, x, use_reentrant=self.reentrant)
        return self.head(x)


def batch(number):
    return torch.randn(8, 3, generator=torch.Generator().manual_seed(number))


class Loop:
    """loop() takes a step on the next batch."""

    def __init__(self, model=None, optimizer=torch.optim.Adam, **options):
        torch.manual_seed(0)
        self.model = model() if model else Net()
        self.optimizer = optimizer(self.model.parameters(), **{"lr": 0.01, **options})
        self.forward = self.model
        self.batches = 0

    def loss(self, x=None):
        self.batches += 1
        return self.forward(batch(self.batches - 1) if x is None else x).square().mean()

    def __call__(self, steps=1):
        for _ in range(steps):
            self.optimizer.zero_grad(set_to_none=True)
            self.loss().backward()
            self.optimizer.step()

    def watch(self, arena, **options):
        """On demand, unless told otherwise. The watch lasts as long as the loop."""
        options = {"on_demand": True, **options}
        return npyfs.torch.watch(arena, self.model, self.optimizer, **options)

    def state(self):
        """All that a watch must not change, as bytes."""
        tensors = {**self.model.state_dict(), "random": torch.get_rng_state()}
        return {name: tensor.numpy().tobytes() for name, tensor in tensors.items()}


def while_stepping(step, function, *args):
    """Makes the call on another thread, since a job answers its own thread at once."""
    future = in_thread(function, *args)
    while not future.done():
        step()
        time.sleep(0.002)
    return future.result()


def frozen(path):
    """All of an arena, from one step."""
    return dict(npyfs.open(path).freeze())


def grad_scaler(**options):
    if not hasattr(torch.amp, "GradScaler"):
        pytest.skip("this torch has no GradScaler for the CPU")
    return torch.amp.GradScaler("cpu", **options)


def counting_backend(graphs):
    def backend(graph, _):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    return backend
