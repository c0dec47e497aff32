"""training_job.py ARENA LOGS [--workers N]: trains under watch() until it is killed.

Each rank appends "STEP DIGEST" to LOGS/RANK just before that step is published. The digest is
taken from torch's own tensors, so it can judge a dump. RANK.pid holds the process's id.
"""

import argparse
import hashlib
import os
from pathlib import Path

import numpy as np


def digest(arrays):
    """Of a dict from names to arrays."""
    hasher = hashlib.sha256()
    for name in sorted(arrays):
        hasher.update(name.encode() + np.asarray(arrays[name]).tobytes())
    return hasher.hexdigest()


def state(model, optimizer):
    arrays = {f"buffers/{name}": buffer for name, buffer in model.named_buffers()}
    for name, parameter in model.named_parameters():
        arrays[f"params/{name}"] = parameter.detach()
        arrays[f"grads/{name}"] = parameter.grad
        arrays[f"optimizer/{name}/momentum_buffer"] = optimizer.state[parameter]["momentum_buffer"]
    return arrays


class Samples:
    """Rows of a view that was taken before any fork, of a version that has since been replaced."""

    def __init__(self, arena, name):
        self.expected = np.random.default_rng(0).standard_normal((256, 64), "float32")
        arena[name] = self.expected
        self.arena, self.name, self.rows = arena, name, arena[name]

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        assert np.array_equal(self.rows[index], self.expected[index])
        if index % 64 == 0:
            self.arena[self.name] = np.full_like(self.expected, index)
        return self.rows[index].copy()


def main():
    # Tests import this file for digest(), also where there is no torch.
    import torch

    import npyfs.torch

    parser = argparse.ArgumentParser()
    parser.add_argument("arena", type=npyfs.Arena)
    parser.add_argument("logs", type=Path)
    parser.add_argument("--workers", type=int, default=0)
    options = parser.parse_args()
    rank = os.environ.get("RANK", "0")
    (options.logs / f"{rank}.pid").write_text(str(os.getpid()))

    torch.set_num_threads(1)
    nn = torch.nn
    model = nn.Sequential(nn.Linear(64, 256), nn.BatchNorm1d(256), nn.Tanh(), nn.Linear(256, 64))
    forward = model
    if "RANK" in os.environ:
        torch.distributed.init_process_group("gloo")
        forward = nn.parallel.DistributedDataParallel(model)
    loader = torch.utils.data.DataLoader(
        Samples(options.arena, f"data/{rank}"),
        batch_size=8,
        shuffle=True,
        num_workers=options.workers,
        multiprocessing_context="fork" if options.workers else None,
    )

    class LoggingSGD(torch.optim.SGD):
        def step(self):
            super().step()
            with open(options.logs / rank, "a") as log:
                log.write(f"{watch.step + 1} {digest(state(model, self))}\n")

    optimizer = LoggingSGD(model.parameters(), lr=0.01, momentum=0.9)
    watch = npyfs.torch.watch(options.arena, model, optimizer, prefix=f"rank{rank}", every=1)
    while True:
        for batch in loader:
            optimizer.zero_grad()
            nn.functional.mse_loss(forward(batch), batch).backward()
            optimizer.step()


if __name__ == "__main__":
    main()
