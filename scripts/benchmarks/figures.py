"""`npyfs show` and `npyfs diff`, beside torch on the same cores.

Our side starts a process and reads a file. torch's side finds its tensors already in memory.
"""

import os
import subprocess

from pairs import PROGRAM, scratch, timed_pairs

ROUNDS = 5
SIDE = 4096
LAYERS = 16  # 1 GiB of float32


def model(dtype, seed, layers=LAYERS):
    import torch

    torch.set_num_threads(len(os.sched_getaffinity(0)))
    layer = torch.randn(SIDE, SIDE, generator=torch.Generator().manual_seed(seed))
    layer = layer.to(getattr(torch, dtype))
    return {
        f"layers.{number}.weight": layer.repeat(LAYERS // layers, 1) for number in range(layers)
    }


def saved(tensors, path):
    from safetensors.torch import save_file

    save_file(tensors, path)
    return path


def command(*arguments, status=0):
    done = subprocess.run([PROGRAM, *arguments], stdout=subprocess.DEVNULL, check=False)
    assert done.returncode == status


def summaries(tensors):
    return [(x.aminmax(), x.mean(), x.std()) for x in tensors.values()]


def show_pairs(tmpfs, tensors):
    with scratch(tmpfs) as folder:
        path = saved(tensors, folder / "model.safetensors")
        return timed_pairs(lambda: command("show", path), lambda: summaries(tensors), ROUNDS)


def show_float32(tmpfs):
    """show, 1 GiB of float32 | torch's aminmax, mean and std"""
    return show_pairs(tmpfs, model("float32", 0))


def show_float32_file(tmpfs):
    """show, 1 GiB of float32 | the same in torch, from a fresh mapping of the same file"""
    from safetensors.torch import load_file

    with scratch(tmpfs) as folder:
        path = saved(model("float32", 0), folder / "model.safetensors")
        return timed_pairs(
            lambda: command("show", path), lambda: summaries(load_file(path)), ROUNDS
        )


def show_bfloat16(tmpfs):
    """show, 512 MiB of bfloat16 | torch's aminmax, mean and std"""
    return show_pairs(tmpfs, model("bfloat16", 0))


def show_one_tensor(tmpfs):
    """show of one 1 GiB float32 tensor, with its histogram | torch's aminmax, mean and std"""
    return show_pairs(tmpfs, model("float32", 0, layers=1))


def torch_figures(a, b):
    a, b = a.float().ravel(), b.float().ravel()
    gap = a - b
    return gap.abs().max(), gap.norm(), a.norm(), b.norm(), a.dot(b)


def diff_bfloat16(tmpfs):
    """diff of two 512 MiB bfloat16 models | torch: widen, subtract, max, three norms, dot"""
    a, b = model("bfloat16", 0), model("bfloat16", 1)
    with scratch(tmpfs) as folder:
        paths = saved(a, folder / "a.safetensors"), saved(b, folder / "b.safetensors")
        return timed_pairs(
            lambda: command("diff", *paths, status=1),
            lambda: [torch_figures(a[name], b[name]) for name in a],
            ROUNDS,
        )


TARGETS = {
    show_float32: 0.3,
    show_float32_file: None,
    show_bfloat16: 0.1,
    show_one_tensor: None,
    diff_bfloat16: 0.2,
}
