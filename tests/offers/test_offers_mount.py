"""Offers through a real mount, and through the commands."""

import errno
import json
import os
import random
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import npyfs
from support import PROGRAM, SOAK, jobs
from support.mounts import eventually
from support.processes import Peer, require_tools, sh


def stop(process):
    os.kill(process.pid, signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)


def test_looking_around_asks_for_nothing(arena, mount):
    arena.serve({"params": {"w": np.zeros((3, 1 << 20), np.float32)}, "step": 1}, "run")
    mnt = mount("--arena", arena.path)
    listed = sh(
        "ls -lR . >/dev/null && du -s . >/dev/null && find . -type f -printf '%p %s\n' | sort",
        cwd=mnt,
    )
    assert listed.stdout == f"./run/params/w.npy {128 + (12 << 20)}\n./run/step.npy 136\n"
    values = [
        os.getxattr(mnt / "run/step.npy", name) for name in os.listxattr(mnt / "run/step.npy")
    ]
    assert b"int64" in values
    assert not arena._servers["run"].step() and arena.usage().used == 0


def test_each_open_is_whole_and_no_older_than_itself(arena, mount):
    mnt = mount("--arena", arena.path)
    with jobs.looping(arena.path, size=100_000):
        last = 0
        for mode in (None, "r") * 10:
            array = np.load(mnt / "run/params/a.npy", mmap_mode=mode)
            assert array.min() == array.max() > last
            last = array[0]
        del array
        sh("tar -c run | wc -c", cwd=mnt)
        eventually(lambda: arena.usage().used == 0, "the copies to be freed")
        os.mkdir(mnt / ".snapshots/s")
    assert os.listdir(mnt) == []
    kept = mnt / ".snapshots/s/run"
    assert_array_equal(np.load(kept / "params/b.npy"), np.full(100_000, np.load(kept / "step.npy")))


@pytest.mark.parametrize("size", [1, 50_000])
def test_the_size_of_an_open_file_is_that_of_what_was_served(arena, mount, size):
    def read(path):
        with open(path, "rb") as file:
            return os.fstat(file.fileno()).st_size, np.load(file)

    arena.serve({"w": np.zeros(5000)})
    future = jobs.in_thread(read, mount("--arena", arena.path) / "w.npy")
    jobs.await_requests(arena.path)
    arena.serve({"w": np.arange(size)})
    assert future.result(60)[0] == 128 + 8 * size
    assert_array_equal(future.result()[1], np.arange(size))


def test_opens_that_wait_hold_up_nothing_else(arena, mount):
    arena["stored"] = 1
    arena.serve({"w": 0}, "run")
    mnt = mount("--arena", arena.path)
    futures = [jobs.in_thread(np.load, mnt / "run/w.npy") for _ in range(24)]
    futures.append(jobs.in_thread(os.mkdir, mnt / ".snapshots/s"))
    jobs.await_requests(arena.path, len(futures))
    np.save(mnt / "run/beside.npy", np.load(mnt / "stored.npy"))
    os.rename(mnt / "run/beside.npy", mnt / "moved.npy")
    arena.serve({"w": 5}, "run")
    assert [future.result(60) for future in futures] == [5] * 24 + [None]


def test_failures_of_an_open_are_explained(shm, mount):
    with npyfs.Arena(shm / "arena", size=1000) as arena:
        arena.serve({"w": 1, "large": np.zeros(1000)})
        mnt = mount("-o", "wait=0.05", "--arena", arena.path)
        with pytest.raises(OSError) as caught:
            np.load(mnt / "w.npy")
        assert caught.value.errno == errno.EDEADLK
        assert jobs.in_thread(np.load, mnt / "w.npy").exception(60).errno == errno.ETIMEDOUT
        assert jobs.in_thread(np.load, mnt / "large.npy").exception(60).errno == errno.ENOSPC
        deadlock, timeout, room = mnt.errors().splitlines()
        assert "the thread that serves w" in deadlock and "no room to serve 8000 bytes" in room
        assert f"timed out after 0.05 s: process {os.getpid()} has not served w" in timeout


def serve_until_forgotten(arena):
    def is_forgotten():
        arena.serve({"w": np.zeros(10)})
        return not jobs.requests(arena.path) and arena.usage().used == 0

    eventually(is_forgotten, "the request to go")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("way", ["mount", "command"])
def test_a_signal_ends_a_wait(arena, request, way, number):
    arena.serve({"w": np.zeros(10)})
    command = [PROGRAM, "show", arena.path]
    if way == "mount":
        command = ["cat", request.getfixturevalue("mount")("--arena", arena.path) / "w.npy"]
    with subprocess.Popen(
        command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as reader:
        jobs.await_requests(arena.path)
        reader.send_signal(number)
        assert reader.wait(30) == -number
    serve_until_forgotten(arena)


def test_a_request_goes_although_its_reader_died_before_telling_the_job(arena):
    require_tools("strace")
    arena.serve({"w": np.zeros(10)})
    stall = "strace", "--output=/dev/null", "--trace=linkat", "--inject=linkat:delay_exit=100s"
    with subprocess.Popen([*stall, PROGRAM, "show", arena.path], start_new_session=True) as tracer:
        try:
            jobs.await_requests(arena.path)
        finally:
            os.killpg(tracer.pid, signal.SIGKILL)
    serve_until_forgotten(arena)


def test_a_killed_job_ends_an_open(arena, mount):
    mnt = mount("--arena", arena.path)
    with jobs.looping(arena.path) as job:
        stop(job)
        future = jobs.in_thread(np.load, mnt / "run/step.npy")
        jobs.await_requests(arena.path)
    assert isinstance(future.exception(30), FileNotFoundError)
    assert os.listdir(mnt) == []


def test_an_offer_stays_where_it_is(arena, mount):
    arena.serve({"w": 1}, "run/deep")
    mnt = mount("--arena", arena.path)
    np.save(mnt / "x.npy", 2)
    for code, function, *paths in [
        (errno.EBUSY, os.remove, "run/deep/w.npy"),
        (errno.EBUSY, os.rename, "run/deep/w.npy", "y.npy"),
        (errno.EBUSY, os.rename, "x.npy", "run/deep/w.npy"),
        (errno.EBUSY, os.rename, "run", "elsewhere"),
        (errno.EBUSY, lambda path: np.save(path, 3), "run/deep/w.npy"),
        (errno.ENOTEMPTY, os.rmdir, "run/deep"),
        (errno.EEXIST, os.mkdir, "run/deep"),
    ]:
        with pytest.raises(OSError) as caught:
            function(*(mnt / path for path in paths))
        assert caught.value.errno == code, (function, paths)
    assert "busy" in sh("echo 3 > run/deep/w.txt", cwd=mnt, check=False).stderr
    os.mkdir(mnt / "run/deep/made")
    os.chmod(mnt / "run", 0o700)
    assert os.stat(mnt / "run").st_mode & 0o777 == 0o700
    assert sorted(os.listdir(mnt / "run/deep")) == ["made", "w.npy"]
    assert dict(arena) == {"x": 2, "run/deep/w": 1}


def test_commands_hold_one_step_through_a_joined_mount(arena, mount, cli, tmp_path):
    np.savez(tmp_path / "base.npz", w=np.ones(2))
    mnt = mount("--arena", arena.path, f"base={tmp_path}/base.npz")
    with jobs.looping(arena.path):
        cli("export", mnt, tmp_path / "all.npz")
        shown = json.loads(cli("show", "--json", mnt / "run/params").stdout)["tensors"]
        cli("wait", mnt / "run", "step")
    assert [tensor["name"] for tensor in shown] == ["a", "b"]
    assert len({tensor[figure] for tensor in shown for figure in ("min", "max")}) == 1
    with np.load(tmp_path / "all.npz") as exported:
        assert len(exported) == 4
        assert_array_equal(exported["run/params/b"], np.full(1000, exported["run/step"]))


def test_a_command_that_times_out_leaves_nothing(arena, cli, tmp_path):
    arena.serve({"w": 1})
    done = cli("export", "--wait", "0.05", arena.path, tmp_path / "out.npz", check=False)
    assert done.returncode == 1 and "timed out after 0.05 s" in done.stderr
    assert os.listdir(tmp_path) == []


def waiting(arena, name, change):
    """The result of `npyfs wait`, with `change()` called until it returns."""

    def has_returned():
        change(waiter)
        return waiter.poll() is not None

    command = [PROGRAM, "wait", arena.path, name]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as waiter:
        eventually(has_returned, "the wait", timeout=60)
        return waiter.returncode, waiter.stdout.read()


def test_wait_returns_at_a_step_or_a_commit(arena, cli):
    arena.serve({"offered": 1})
    arena["stored"] = 1
    assert waiting(arena, "offered", lambda _: arena.serve({"offered": 1})) == (0, "")
    assert waiting(arena, "stored", lambda _: arena.update(stored=1)) == (0, "")
    assert waiting(arena, "new", lambda _: arena.update(new=1)) == (0, "")
    for name, verb in [("offered", "change"), ("stored", "change"), ("missing", "appear")]:
        done = cli("wait", "--timeout", "0.05", arena.path, name, check=False)
        assert (done.returncode, done.stderr) == (
            1,
            f"npyfs: timed out waiting for {name} to {verb}\n",
        )
    assert cli("wait", "--timeout", "soon", arena.path, "x", check=False).returncode == 2
    assert not jobs.requests(arena.path)


def test_wait_fails_when_the_job_ends(arena):
    def kill_once_it_sleeps(waiter):
        with open(f"/proc/{waiter.pid}/maps") as maps, open(f"/proc/{waiter.pid}/stat") as stat:
            if "/board" in maps.read() and stat.read().split()[2] == "S":
                job.kill()

    with jobs.looping(arena.path) as job:
        stop(job)
        said = f"npyfs: process {job.pid}, which offered run/step, has ended\n"
        assert waiting(arena, "run/step", kill_once_it_sleeps) == (1, said)


def read_for_ever(path, mount_point, seed):
    chance = random.Random(seed)
    arena = npyfs.Arena(path)
    while True:
        way = chance.randrange(5)
        if way == 0:
            np.load(mount_point / "run/params/a.npy")
        elif way == 1:
            arena["run/params/b"]
        elif way == 2:
            arena.freeze()
        elif way == 3:
            arena.usage()
        else:
            arena.snapshot(str(seed))
            arena.drop_snapshot(str(seed))


def test_no_stopped_or_killed_reader_or_daemon_holds_up_the_job(arena, mount):
    """The job's steps are counted by its offers' version, which asks nobody."""

    def assert_job_goes_on():
        version = arena.version("run/step")
        eventually(lambda: arena.version("run/step") > version + 3, "the job's steps", timeout=8)

    chance = random.Random(1)
    with jobs.looping(arena.path, size=300_000) as job:
        mnt = mount("--arena", arena.path)
        for seed in range(2000 if SOAK else 24):
            reader = Peer()
            reader.start(read_for_ever, arena.path, mnt.path, seed)
            time.sleep(chance.uniform(0.002, 0.04))
            victim = mnt if seed % 4 == 3 else reader
            os.kill(victim.pid, signal.SIGSTOP)
            assert_job_goes_on()
            if seed % 8 == 7:
                mnt.kill()
                reader.kill()
                mnt.unmount()
                mnt = mount("--arena", arena.path)
            elif victim is mnt:
                os.kill(mnt.pid, signal.SIGCONT)
            reader.kill()
            assert_job_goes_on()

        frozen = arena.freeze()
        assert_array_equal(frozen["run/params/a"], np.full(300_000, frozen["run/step"]))
        frozen.close()
        for name in arena.snapshots():
            arena.drop_snapshot(name)
        eventually(lambda: arena.usage().used == 0, "the copies to be freed")
        assert job.poll() is None and not jobs.requests(arena.path)


def test_a_mount_shows_the_offers_of_a_job_in_a_new_arena(shm, mount, cli):
    mnt = mount("--arena", shm / "arena")
    with jobs.looping(shm / "arena", "old"):
        assert np.load(mnt / "old/step.npy") > 0
        shutil.rmtree(shm / "arena")
        with jobs.looping(shm / "arena", "new"):
            eventually(lambda: os.listdir(mnt) == ["new"], "the mount to follow")
            assert np.load(mnt / "new/step.npy") < int(cli("cat", mnt, "new/step").stdout)
            cli("wait", mnt, "new/step")
