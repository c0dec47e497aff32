"""A shell redirection feeds a C program that waits on a shared tensor."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from support import BUILD, ROOT

VALUES = np.float32([[1, 2, 3], [4, 5, 6]])


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("fed") / "fed_job"
    source = Path(__file__).with_name("fed_job.c")
    library = [f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-lnpyfs"]
    subprocess.run(["cc", f"-I{ROOT}/include", "-o", path, source, *library], check=True)
    return path


@pytest.fixture
def job(program, arena):
    with subprocess.Popen([program, arena.path], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "0 0 0 0 0 0\n"
            yield process
        finally:
            process.kill()


def feed(mounted, array, folder):
    np.save(folder / "x.npy", array)
    command = ["sh", "-c", 'cat x.npy > "$0"/inputs/x.npy', mounted]
    return subprocess.run(command, cwd=folder, check=False).returncode


def test_cat_wakes_the_job_with_the_values_in_its_memory(job, arena, mount, tmp_path):
    mounted = mount(arena.path)
    assert feed(mounted, VALUES, tmp_path) == 0
    assert job.stdout.readline() == "1 2 3 4 5 6\n"
    assert feed(mounted, np.asfortranarray(-VALUES, ">f4"), tmp_path) == 0
    assert job.stdout.readline() == "-1 -2 -3 -4 -5 -6\n"


@pytest.mark.parametrize(
    ("wrong", "named"), [(VALUES.T, "float32 (3, 2)"), (VALUES.astype("i4"), "int32 (2, 3)")]
)
def test_another_shape_or_type_is_refused(job, arena, mount, tmp_path, wrong, named):
    mounted = mount(arena.path)
    assert feed(mounted, wrong, tmp_path) != 0
    assert named in mounted.errors() and "float32 (2, 3)" in mounted.errors()
    assert not arena["inputs/x"].any()

    # The refusal did not wake it either.
    assert feed(mounted, VALUES, tmp_path) == 0
    assert job.stdout.readline() == "1 2 3 4 5 6\n"
