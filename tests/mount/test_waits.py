"""Opens that wait for a job, as far as they concern the daemon's threads and drafts."""

import errno
import os
import shutil
import signal

import numpy as np
import pytest

from support import jobs
from support.arrays import npy
from support.files import fails, read
from support.processes import Peer


@pytest.fixture
def job(arena_path):
    """An arena in which this thread offers w."""
    import npyfs

    with npyfs.Arena(arena_path) as arena:
        arena["stored"] = 1
        arena.serve({"w": np.zeros(4)})
        yield arena


def test_waiting_opens_take_none_of_the_threads(job, mount):
    mnt = mount("-s", "--arena", job.path)
    futures = [jobs.in_thread(read, mnt / "w.npy") for _ in range(5)]
    jobs.await_requests(job.path, len(futures))
    assert np.load(mnt / "stored.npy") == 1
    job.serve({"w": np.ones(4)})
    assert [future.result(60) for future in futures] == [npy(np.ones(4))] * 5


def open_until_a_signal(path):
    def give_up(*_):
        raise TimeoutError(errno.EINTR, "a signal came")

    signal.signal(signal.SIGUSR1, give_up)
    os.open(path, os.O_RDONLY)


def test_signal_interrupts_an_open_on_a_single_thread(request, job, mount):
    mnt = mount("-s", "--arena", job.path)
    peer = Peer()
    request.addfinalizer(peer.kill)
    peer.start(open_until_a_signal, mnt / "w.npy")
    jobs.await_requests(job.path, 1)
    os.kill(peer.pid, signal.SIGUSR1)
    with fails(errno.EINTR):
        peer.result()
    assert mnt.errors() == ""


def test_daemon_that_is_told_to_end_does_not_wait_for_the_job(job, mount):
    mnt = mount("-o", "wait=1000", "--arena", job.path)
    future = jobs.in_thread((mnt / "w.npy").read_bytes)
    jobs.await_requests(job.path, 1)
    mnt.process.terminate()
    assert mnt.process.wait(60) == 0
    assert isinstance(future.exception(60), OSError)


def send(path, target):
    """Copies with sendfile(2) alone, which trusts the size that the kernel has."""
    with open(target, "wb") as output:
        fd = os.open(path, os.O_RDONLY)
        while os.sendfile(output.fileno(), fd, None, 1 << 20):
            pass
        os.close(fd)


@pytest.mark.parametrize("size", [1, 4, 100_000])
@pytest.mark.parametrize("copy", [send, shutil.copyfile])
def test_copy_has_the_size_that_was_served(job, mount, tmp_path, copy, size):
    mnt = mount("--arena", job.path)
    future = jobs.in_thread(copy, mnt / "w.npy", tmp_path / "copy.npy")
    jobs.await_requests(job.path, 1)
    job.serve({"w": np.arange(1.0, size + 1)})
    future.result(60)
    assert read(tmp_path / "copy.npy") == npy(np.arange(1.0, size + 1))


@pytest.mark.parametrize("value", ["soon", "-1", "nan", ""])
def test_wait_takes_only_seconds(cli, tmp_path, value):
    done = cli("-o", f"wait={value}", tmp_path, check=False)
    assert done.returncode == 2 and "expected a number of seconds" in done.stderr
