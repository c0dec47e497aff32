"""pip installs the package and the program from a git URL, into a fresh environment."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from support import ROOT, mounts

# The new environment has packages of its own, so one interpreter is enough.
pytest.importorskip("numpy", minversion="2")
pytestmark = pytest.mark.timeout(900)

WEIGHT = np.arange(6, dtype="float32").reshape(2, 3)
GIT = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]


def run(*command, check=True, **variables):
    # Nothing of the checkout may be on the path. Optimizing would only slow the test.
    environment = {**os.environ, "PYTHONPATH": "", "CFLAGS": "-O0", **variables}
    done = subprocess.run(command, cwd="/", env=environment, capture_output=True, text=True)
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    """A repository of the working tree, so that changes count before they are committed."""
    clone = tmp_path_factory.mktemp("clone") / "npyfs"
    shutil.copytree(ROOT, clone, ignore=shutil.ignore_patterns("build", ".git", ".*_cache"))
    for words in (["init"], ["add", "--all"], ["commit", "--message=All"]):
        run(*GIT, "-C", clone, *words)
    return f"git+{clone.as_uri()}"


@pytest.fixture(scope="module")
def tools(tmp_path_factory):
    """The bin folder of the environment."""
    folder = tmp_path_factory.mktemp("venv")
    run(sys.executable, "-m", "venv", folder)
    yield folder / "bin"
    shutil.rmtree(folder)


@pytest.fixture
def model(tmp_path):
    path = tmp_path / "model.safetensors"
    pytest.importorskip("safetensors.numpy").save_file({"fc.weight": WEIGHT}, path)
    return path


def pkg_config_without(package, folder):
    script = folder / "pkg-config-without"
    script.write_text(f'#!/bin/sh\ncase "$*" in *{package}*) exit 1;; esac\nexec pkg-config "$@"\n')
    script.chmod(0o755)
    return str(script)


def load_through_the_package(tools, model):
    program = "import npyfs, sys; print(npyfs.open(sys.argv[1])['fc.weight'].tolist())"
    return run(tools / "python", "-c", program, model).stdout.strip()


def test_an_install_mounts_a_model_and_loads_a_tensor(tools, url, model, tmp_path):
    mounts.require_fuse()
    run(tools / "pip", "install", url)
    assert load_through_the_package(tools, model) == str(WEIGHT.tolist())
    shown = run(tools / "pip", "show", "--files", "npyfs").stdout
    assert "Requires: numpy\n" in shown and "py.typed" in shown and "_native.pyi" in shown

    point = tmp_path / "mnt"
    point.mkdir()
    try:
        run(tools / "npyfs", model, point)
        assert np.array_equal(np.load(point / "fc.weight.npy"), WEIGHT)
        run(tools / "npyfs", "unmount", point)
    finally:
        mounts.detach(point)


def test_without_libfuse_all_but_mounting_works(tools, url, model, tmp_path):
    run(tools / "pip", "uninstall", "--yes", "npyfs")
    run(tools / "pip", "install", url, PKG_CONFIG=pkg_config_without("fuse3", tmp_path))
    assert load_through_the_package(tools, model) == str(WEIGHT.tolist())
    assert "fc.weight" in run(tools / "npyfs", "ls", model).stdout

    (tmp_path / "mnt").mkdir()
    refused = run(tools / "npyfs", model, tmp_path / "mnt", check=False)
    mounts.detach(tmp_path / "mnt")
    assert refused.returncode == 1 and "libfuse3-dev" in refused.stderr


def test_a_missing_library_is_named_with_its_package(tools, url, tmp_path):
    hidden = pkg_config_without("jansson", tmp_path)
    failed = run(tools / "pip", "install", "--force-reinstall", url, check=False, PKG_CONFIG=hidden)
    assert failed.returncode != 0 and "sudo apt install libjansson-dev\n" in failed.stderr
