"""On a disk, data is synced before the commit that names it, and outlasts the one that frees it.

The writer is held at each sync. A file then is certain to have what it had at its last sync, and
may have anything written since; so every mix of the two states must be a sound arena.
"""

import itertools
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import npyfs
from support import BUILD

FILES = ["heap", "catalog", "catalog-wal", "checksums", "leases"]
COMMITS = 6
WRITER = """
import os, sys, numpy as np, npyfs
arena = npyfs.Arena(sys.argv[1], sync=sys.argv[2] == "True")
for stamp in range(1, int(sys.argv[3]) + 1):
    arena.update({"large": np.full(30_000, stamp), "tiny": np.full(3, stamp)})
    os.write(int(os.environ["SYNC_SOCKET"]), b"acknowledged")
    if stamp == 4:
        arena.notify("low_memory")
"""


@pytest.fixture
def disk():
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        if subprocess.check_output(["stat", "-f", "-c", "%T", folder]) == b"tmpfs\n":
            pytest.skip("the build folder is not on a disk")
        yield Path(folder)


def read_files(path):
    return {name: (path / name).read_bytes() if (path / name).exists() else b"" for name in FILES}


def stamp_after_failure(cli, path, files):
    shutil.rmtree(path, ignore_errors=True)
    path.mkdir()
    for name, data in {**files, "npyfs-arena": b"format 1\n"}.items():
        (path / name).write_bytes(data)
    cli("check", path)
    with npyfs.Arena(path) as arena:
        (stamp,) = {int(value) for name in arena for value in set(arena[name])} or {0}
    return stamp


def trace(tools, path, sync):
    """Yields, at each sync and each acknowledgement: the commits so far and the files' states."""
    npyfs.Arena(path).close()
    synced, acknowledged = read_files(path), 0
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    shim = {"LD_PRELOAD": str(tools / "shim.so"), "SYNC_SOCKET": str(theirs.fileno())}
    command = [sys.executable, "-c", WRITER, path, str(sync), str(COMMITS)]
    with subprocess.Popen(command, env={**os.environ, **shim}, pass_fds=[theirs.fileno()]) as job:
        theirs.close()
        with ours:
            while event := ours.recv(4096).decode():
                if event == "acknowledged":
                    acknowledged += 1
                    yield acknowledged, synced, synced
                    continue
                present = read_files(path)
                yield acknowledged, synced, present
                if (name := Path(event).name) in FILES:
                    synced = {**synced, name: present[name]}
                ours.send(b".")
    assert (job.returncode, acknowledged) == (0, COMMITS)


def test_every_acknowledged_commit_survives_whole(tools, cli, disk, shm):
    tried = 0
    for acknowledged, synced, present in trace(tools, disk / "arena", sync=True):
        for mix in itertools.product(*({synced[name], present[name]} for name in FILES)):
            stamp = stamp_after_failure(cli, shm / "crashed", dict(zip(FILES, mix)))
            assert acknowledged <= stamp <= acknowledged + 1
            tried += 1
    assert tried > 6 * COMMITS


def test_without_syncs_they_do_not(tools, cli, disk, shm):
    *_, (_, synced, _) = trace(tools, disk / "arena", sync=False)
    assert stamp_after_failure(cli, shm / "crashed", synced) == 0
