"""Kernels that MLIR compiled compute in arena memory, through our descriptors."""

import ctypes
import shutil
import subprocess
from ctypes import byref
from pathlib import Path

import numpy as np
import pytest

from npyfs import memref

PASSES = """expand-strided-metadata lower-affine convert-scf-to-cf convert-complex-to-llvm
    convert-arith-to-llvm convert-memref-to-llvm convert-func-to-llvm reconcile-unrealized-casts"""


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    if not (shutil.which("mlir-opt-16") and shutil.which("llc-16")):
        pytest.skip("needs mlir-16-tools and llvm-16")
    folder = tmp_path_factory.mktemp("mlir")
    source = Path(__file__).with_name("kernels.mlir")
    for command in (
        ["mlir-opt-16", source, *(f"--{name}" for name in PASSES.split()), "-o", "low.mlir"],
        ["mlir-translate-16", "--mlir-to-llvmir", "low.mlir", "-o", "k.ll"],
        ["llc-16", "-O2", "--relocation-model=pic", "--filetype=obj", "k.ll", "-o", "k.o"],
        ["cc", "-shared", "k.o", "-o", "k.so"],
    ):
        subprocess.run(command, cwd=folder, check=True)
    return ctypes.CDLL(str(folder / "k.so"))


def test_a_kernel_reads_and_writes_arena_memory(kernels, arena, mount):
    mounted = mount(arena.path)
    np.save(mounted / "x.npy", np.arange(24, dtype="float32").reshape(4, 6))
    np.save(mounted / "factor.npy", np.float32(10))
    y = arena.share("y", (2, 3), "float32")

    x = arena["x"]
    view = memref.ranked(x[1::2, 4::-2], "f32", base=x)
    assert (view.offset, list(view.strides)) == (10, [12, -2])
    factor = memref.ranked(arena["factor"], "f32")
    kernels._mlir_ciface_scale(byref(view), byref(factor), byref(memref.ranked(y, "f32")))
    assert np.load(mounted / "y.npy").tolist() == [[100, 80, 60], [220, 200, 180]]


def test_a_kernel_fills_a_draft_from_a_broadcast(kernels, arena):
    rows = np.broadcast_to(np.float32([1, 2]), (3, 2))
    with arena.transaction() as changes:
        arguments = rows, np.float32(3), changes.draft("y", (3, 2), "float32")
        kernels._mlir_ciface_scale(*(byref(memref.ranked(value, "f32")) for value in arguments))
    assert arena["y"].tolist() == [[3, 6]] * 3


def test_a_kernel_takes_an_unranked_memref(kernels, arena):
    z = arena.share("z", 4, "complex64")
    z[:] = [0, 1j, 2, 3 + 3j]
    kernels._mlir_ciface_swap(byref(memref.unranked(z[1::2], "complex<f32>", base=z)))
    assert arena["z"].tolist() == [0, 3 + 3j, 2, 1j]


def test_a_kernels_results_are_taken_over(kernels, arena):
    some, every = memref.ranked_type(1)(), memref.Unranked()
    kernels._mlir_ciface_some_squares(byref(some))
    kernels._mlir_ciface_all_squares(byref(every))
    assert some.offset == 2
    arena["some"] = memref.to_tensor(some, "i32", free=True)
    assert arena["some"].tolist() == [4, 16, 36]
    assert memref.to_array(every, "i32", free=True).tolist() == [i * i for i in range(8)]
