"""Live tensors, through the Python package."""

import mmap
import time

import numpy as np
from pairs import MIB, paired, scratch, seconds, timed_pairs

import npyfs


def model_state():
    """375 MiB in 150 tensors."""
    values = np.random.default_rng(0).random(5 * MIB // 8, "float32")
    return {f"run/layer{i}.weight": values + i for i in range(150)}


def update_against(peer, state, folder, rounds):
    with npyfs.Arena(folder / "arena") as arena:
        # A commit's memory is warm once two earlier ones have been through it.
        for _ in range(3):
            arena.update(state)
            peer()
        return timed_pairs(lambda: arena.update(state), peer, rounds)


def update_vs_copy(folder, rounds=15):
    """Publishing 375 MiB in 150 tensors | a plain copy into warm shared memory"""
    state = model_state()
    size = sum(array.nbytes for array in state.values())
    with scratch(folder) as path, open(path / "plain", "w+b") as file:
        file.truncate(size)
        rows = np.frombuffer(mmap.mmap(file.fileno(), size), "float32").reshape(len(state), -1)

        def copy():
            for row, array in zip(rows, state.values()):
                np.copyto(row, array)

        return update_against(copy, state, path, rounds)


def update_vs_safetensors(folder, rounds=9):
    """The same, from torch | safetensors.torch.save_file to tmpfs"""
    import torch
    from safetensors.torch import save_file

    state = {name: torch.from_numpy(array) for name, array in model_state().items()}
    with scratch(folder) as path:
        return update_against(lambda: save_file(state, path / "peer"), state, path, rounds)


def watch_vs_none(folder, rounds=5, duration=15):
    """Steps of training with the default watch | the same steps without it

    Two equal models take turns step by step, for `duration` seconds a round. The watch's budget is
    a share of the wall time, of which its own model has half, so it is given half the default.
    """
    import torch

    import npyfs.torch

    def trainer():
        torch.manual_seed(0)
        layers = [layer for _ in range(8) for layer in (torch.nn.Linear(512, 512), torch.nn.Tanh())]
        model = torch.nn.Sequential(*layers)
        optimizer = torch.optim.Adam(model.parameters(), lr=1e-5)

        def step():
            batch = torch.randn(64, 512)
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(model(batch), batch).backward()
            optimizer.step()

        step()
        return model, optimizer, lambda: seconds(step)

    (model, optimizer, watched), (_, _, plain) = trainer(), trainer()
    overhead = npyfs.torch.watch.__kwdefaults__["overhead"] / 2
    totals = []
    with scratch(folder) as path, npyfs.Arena(path / "arena") as arena:
        with npyfs.torch.watch(arena, model, optimizer, overhead=overhead):
            for _ in range(rounds):
                pairs, end = [], time.monotonic() + duration
                while time.monotonic() < end:
                    pairs += paired(watched, plain, 2)
                totals.append(tuple(map(sum, zip(*pairs))))
    return totals


def snapshot_10000_vs_100(folder, rounds=101):
    """A snapshot of 10,000 versioned tensors | one of 100"""

    def snapshotter(arena, count):
        arena.update({f"t{i}": np.full(1024, i, "float32") for i in range(count)})

        def snapshot():
            taken = seconds(lambda: arena.snapshot("s"))
            arena.drop_snapshot("s")
            return taken

        return snapshot

    with scratch(folder) as path, npyfs.Arena(path / "a") as many, npyfs.Arena(path / "b") as few:
        return paired(snapshotter(many, 10_000), snapshotter(few, 100), rounds)


#: Each benchmark, and the most that its ratio should be.
TARGETS = {
    update_vs_copy: 0.7,
    update_vs_safetensors: 1 / 6,
    watch_vs_none: 1.02,
    snapshot_10000_vs_100: 2,
}
