"""Fixtures for every pytest suite.

NPYFS_BUILD           the build folder (default: build)
NPYFS_PYTHON_PACKAGE  where the Python package is (default: python in the build folder)
NPYFS_SOAK=1          long forms
NPYFS_MOUNT_OPTIONS   options added to every mount, such as nodirect
CI=true               a test that cannot mount fails instead of skipping
"""

import contextlib
import fcntl
import itertools
import os
import sys
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")

import support  # noqa: E402
from support import mounts, program  # noqa: E402

TIMEOUT_S = 3600 if support.SOAK else 300


def pytest_configure(config):
    if not config.pluginmanager.hasplugin("timeout"):
        config.addinivalue_line("markers", "timeout(seconds): the most that a test may take")
    # Under a NumPy with MKL, every forked child would leave a file in /dev/shm.
    os.environ.setdefault("KMP_INIT_AT_FORK", "FALSE")
    package = os.environ.get("NPYFS_PYTHON_PACKAGE", str(support.BUILD / "python"))
    sys.path.insert(0, package)
    inherited = os.environ.get("PYTHONPATH")
    os.environ["PYTHONPATH"] = os.pathsep.join([package, inherited] if inherited else [package])
    # LLVM's OpenMP, which some builds of torch use, would leave a file in /dev/shm for each forked
    # child. With one thread, a child needs nothing from its fork handler.
    os.environ.update(KMP_INIT_AT_FORK="FALSE", OMP_NUM_THREADS="1")


def pytest_collection_modifyitems(items):
    for item in items:
        if not item.get_closest_marker("timeout"):
            item.add_marker(pytest.mark.timeout(TIMEOUT_S))


@pytest.fixture(scope="session")
def build():
    """The build folder."""
    return support.BUILD


@pytest.fixture
def build_lock(build):
    """For a test that writes to the build folder: scripts/test runs two pytests at once."""
    fd = os.open(build, os.O_RDONLY)
    fcntl.flock(fd, fcntl.LOCK_EX)
    yield
    os.close(fd)


@pytest.fixture(scope="session")
def cli():
    """cli(*args, check=True, text=True, **options) runs the program: see support.program.run."""
    if not support.PROGRAM.exists():
        pytest.fail(f"{support.PROGRAM} is missing: run make", pytrace=False)
    return program.run


@pytest.fixture(scope="session")
def sanitized(cli):
    """Whether the program was built with a sanitizer that changes its use of memory."""
    code = support.PROGRAM.read_bytes()
    return b"__asan_init" in code or b"__tsan_init" in code


@pytest.fixture(scope="session")
def corpus():
    """The folder of other projects' test files."""
    if not support.CORPUS.is_dir():
        pytest.skip(f"no corpus at {support.CORPUS}")
    return support.CORPUS


@pytest.fixture
def shm():
    """A temporary folder in shared memory."""
    with tempfile.TemporaryDirectory(prefix="npyfs-test-", dir="/dev/shm") as folder:
        yield Path(folder)


@pytest.fixture
def arena(shm):
    """An empty npyfs.Arena."""
    from npyfs import Arena

    with Arena(shm / "arena") as opened:
        yield opened


@pytest.fixture
def mount(request, cli, shm, tmp_path_factory):
    """mount(*args, at=None, **popen_options) runs `npyfs -f ARGS... MOUNTPOINT`.

    It returns a support.mounts.Mount. All are unmounted after the test, before `shm` is removed,
    and a daemon that crashed, hung or printed a sanitizer's report fails the test.
    """
    mounts.require_fuse()
    folder = tmp_path_factory.mktemp("mounts")
    timeout = request.node.get_closest_marker("timeout").args[0]
    numbers = itertools.count()

    with contextlib.ExitStack() as cleanup:

        def start(*args, at=None, **options):
            number = next(numbers)
            if at is None:
                at = folder / f"mnt{number}"
                at.mkdir()
            mounted = mounts.Mount(args, at, folder / f"mnt{number}.log", timeout, **options)
            cleanup.callback(mounted.unmount)
            mounted.wait_until_ready()
            return mounted

        yield start
