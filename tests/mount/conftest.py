"""Fixtures for tests on a mounted arena."""

import contextlib
import functools

import numpy as np
import pytest

from support.arrays import npy
from support.processes import Peer


@pytest.fixture
def mount(mount):
    """A daemon normally stays on one thread until a request stalls, which would hide its races."""
    return functools.partial(mount, "-o", "manythreads")


@pytest.fixture
def arena_path(shm):
    return shm / "arena"


@pytest.fixture
def mnt(mount, arena_path):
    """The mount of an empty arena."""
    return mount("--arena", arena_path)


@pytest.fixture
def arena(mnt, arena_path):
    """The arena of `mnt`, through the library."""
    import npyfs

    return npyfs.Arena(arena_path)


@pytest.fixture
def spawn(mount):
    """Makes peers, which are killed before anything is unmounted."""
    with contextlib.ExitStack() as cleanup:

        def start():
            peer = Peer()
            cleanup.callback(peer.kill)
            return peer

        yield start


@pytest.fixture
def peer(spawn):
    """Another process, to see what is committed: a writer also sees its own drafts."""
    return spawn()


@pytest.fixture
def old(mnt):
    """The bytes of x.npy, which exists."""
    array = np.arange(1000, dtype="<i4")
    np.save(mnt / "x.npy", array)
    return npy(array)
