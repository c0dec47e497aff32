"""The Nth allocation or I/O call fails. The long form tries every N; the short one a sample."""

import contextlib
import os
import shutil
import subprocess

import numpy as np
import pytest

import npyfs
from support import PROGRAM, SOAK
from support.arrays import npy, stamp_of, stamped
from support.mounts import detach, eventually, is_mounted, require_fuse

SAMPLES = 25


@pytest.mark.parametrize(("kind", "stride"), [("memory", 29), ("io", 5), ("full", 3), ("kill", 2)])
def test_in_the_library(tools, shm, kind, stride):
    command = [tools / "every_fault", kind, shm / "arena", str(1 if SOAK else stride)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    assert int(done.stdout) > 50


def environments(tools, kind, report):
    """First one with no fault, in whose run the calls are counted; then one for each fault."""
    base = {**os.environ, "LD_PRELOAD": str(tools / "shim.so")}
    yield 0, {**base, "FAULT": f"{kind}:0", "FAULT_REPORT": str(report)}
    calls = int(report.read_text())
    assert calls > 0
    for number in range(1, calls + 1, 1 if SOAK else max(1, calls // SAMPLES)):
        yield number, {**base, "FAULT": f"{kind}:{number}"}


@pytest.fixture
def fresh(shm):
    """fresh() gives the path of a new copy of an arena in which x has the stamp 1."""
    with npyfs.Arena(shm / "original") as arena:
        arena.update({"x": stamped(1), "run/y": np.arange(5)})
        arena.share("live", (3,), "float32")

    def copy():
        shutil.rmtree(shm / "arena", ignore_errors=True)
        return shutil.copytree(shm / "original", shm / "arena")

    return copy


@pytest.mark.parametrize("kind", ["memory", "io", "full"])
@pytest.mark.parametrize("suffix", [".npz", ".safetensors"])
def test_in_an_export(tools, cli, shm, fresh, kind, suffix):
    (shm / "out").mkdir()
    out = shm / "out" / f"model{suffix}"
    failures = 0
    for number, environment in environments(tools, kind, shm / "report"):
        out.write_bytes(b"old")
        done = cli("export", fresh(), out, env=environment, check=number == 0)
        assert os.listdir(out.parent) == [out.name], number
        if done.returncode != 0:
            failures += 1
            assert done.returncode == 1 and done.stderr.strip(), number
        # Only the sync of its folder can fail once the new file is in place.
        if done.returncode == 0 or out.read_bytes() != b"old":
            with npyfs.open(out) as store:
                assert sorted(store) == ["live", "run/y", "x"], number
                assert stamp_of(store["x"]) == 1, number
    assert failures > 0


def use_mount(mnt):
    """Returns the stamps that x may have now, and how many of the steps failed."""
    possible, done = {1}, []
    with contextlib.suppress(OSError):
        assert (mnt / "x.npy").read_bytes() == npy(stamped(1))
        done.append("read")
    with contextlib.suppress(OSError):
        possible.add(2)
        (mnt / "x.npy").write_bytes(npy(stamped(2)))
        possible.remove(1)
        done.append("save")
    with contextlib.suppress(OSError):
        os.mkdir(mnt / ".snapshots" / "s")
        assert os.listdir(mnt / ".snapshots" / "s" / "run") == ["y.npy"]
        done.append("snapshot")
    with contextlib.suppress(OSError):
        os.rename(mnt / "run" / "y.npy", mnt / "y.npy")
        os.unlink(mnt / "y.npy")
        done.append("remove")
    return possible, 4 - len(done)


@contextlib.contextmanager
def daemon_under_fault(arena, mnt, environment):
    """Says whether it mounted. Either way it has to end by itself, and not by a signal."""
    command = [PROGRAM, "-f", "--arena", arena, mnt]
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE) as daemon:
        try:
            eventually(lambda: is_mounted(mnt) or daemon.poll() is not None, "the mount")
            yield daemon.poll() is None
            detach(mnt)
            said = daemon.communicate(timeout=30)[1]
            assert daemon.returncode == 0 or (daemon.returncode == 1 and said), environment["FAULT"]
        finally:
            daemon.kill()
            detach(mnt)


@pytest.mark.parametrize("kind", ["memory", "io", "full"])
def test_in_a_mount(tools, cli, shm, tmp_path, fresh, kind):
    require_fuse()
    failures = 0
    for number, environment in environments(tools, kind, shm / "report"):
        path = fresh()
        with daemon_under_fault(path, tmp_path, environment) as mounted:
            possible, failed = use_mount(tmp_path) if mounted else ({1}, 1)
        assert number > 0 or failed == 0
        assert os.listdir(tmp_path) == []
        failures += failed
        cli("check", path)
        with npyfs.Arena(path) as arena:
            assert stamp_of(arena["x"]) in possible, number
    assert failures > 0
