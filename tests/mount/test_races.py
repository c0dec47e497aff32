"""Opens, attributes and appends that race with other clients."""

import contextlib
import ctypes
import errno
import os
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support import PROGRAM, SOAK
from support.arrays import arrays_in, npy, stamp_of, stamped
from support.clients import Board
from support.files import REPLACE, fails, opened, read, refusal, tree, write, write_all
from support.mounts import eventually
from support.processes import sh
from support.together import run_together

APPEND = os.O_WRONLY | os.O_CREAT | os.O_APPEND
A, B, C = np.arange(5.0), np.arange(3000, dtype=">i2"), np.array(True)
AT_FDCWD, RENAME_EXCHANGE = -100, 2


def keep_overwriting(slot, path):
    for number in Board.count(slot):
        write(path, npy(stamped(100 * number + slot, 500)), os.O_WRONLY | os.O_TRUNC)


def test_32_processes_overwrite_one_name(mnt, old, spawn):
    run_together(spawn, [(keep_overwriting, mnt / "x.npy")] * 32, 300 if SOAK else 20)
    stamp_of(np.load(mnt / "x.npy"), 500)
    assert mnt.errors() == ""


def keep_moving(slot, here, there):
    for _ in Board.count(slot):
        os.rename(here, there)
        os.rename(there, here)


def keep_losing_races(slot, root, flags):
    for _ in Board.count(slot):
        with contextlib.suppress(FileNotFoundError):
            write(root / "a/x.npy", npy(A), flags)
        with contextlib.suppress(FileNotFoundError):
            assert os.stat(root / "a/other.npy").st_size == len(npy(B))


@pytest.mark.parametrize("flags", [REPLACE, os.O_RDWR], ids=["save", "update"])
def test_stat_is_right_after_a_save_lost_its_folder(mnt, spawn, flags):
    os.mkdir(mnt / "a")
    np.save(mnt / "a/x.npy", A)
    np.save(mnt / "a/other.npy", B)
    jobs = [(keep_moving, mnt / "a", mnt / "b"), *[(keep_losing_races, mnt.path, flags)] * 3]
    run_together(spawn, jobs, 5000 if SOAK else 150)
    assert read(mnt / "a/other.npy") == npy(B)


def keep_exchanging(slot, one, other):
    libc = ctypes.CDLL(None, use_errno=True)
    for _ in Board.count(slot):
        assert libc.renameat2(AT_FDCWD, bytes(one), AT_FDCWD, bytes(other), RENAME_EXCHANGE) == 0


def keep_reading_at(slot, folder, name, data):
    for _ in Board.count(slot):
        fd = os.open("x.npy", os.O_RDONLY, dir_fd=folder)
        found = os.read(fd, 1 << 16)
        os.close(fd)
        assert found == data
        assert os.stat(name, dir_fd=folder).st_size == len(data)
        assert sorted(os.listdir(folder)) == [name, "x.npy"]


def test_open_folder_keeps_its_files_while_it_is_exchanged(mount, tmp_path, spawn):
    mnt = mount("--arena", tmp_path / "arena")  # A commit that syncs leaves a longer window.
    jobs = [(keep_exchanging, mnt / "a", mnt / "b")]
    with contextlib.ExitStack() as cleanup:
        for name, data in ("a", npy(A)), ("b", npy(B)):
            os.mkdir(mnt / name)
            write(mnt / name / "x.npy", data)
            write(mnt / name / f"{name}.npy", data)
            folder = cleanup.enter_context(opened(mnt / name))
            jobs.append((keep_reading_at, folder, f"{name}.npy", data))
        run_together(spawn, jobs, 2000 if SOAK else 200)


def test_finished_save_is_not_failed_by_an_update_that_joined_it(mnt, spawn):
    updater, saver, path = spawn(), spawn(), mnt / "x.npy"
    with opened(path, REPLACE) as fd:
        write_all(fd, npy(A))
        os.close(os.dup(fd))
        theirs = updater(os.open, path, os.O_RDWR)
        updater(os.pwrite, theirs, b"abcd", 128)
        saver(write, path, npy(B))
    with fails(errno.ESTALE):
        updater(os.close, theirs)
    assert read(path) == npy(B)


def row(writer, number):
    return np.full(2 + number * 997 % 3000, 1_000_000 * writer + number)


def log_rows(writer, path, count):
    for number in range(count):
        with open(path, "ab") as file:
            np.save(file, row(writer, number))


def assert_logged(path, writers, count):
    """Each writer's rows are there, whole and in its order."""
    found = {writer: [] for writer in range(writers)}
    for array in arrays_in(read(path)):
        writer, number = divmod(int(array[0]), 1_000_000)
        assert np.array_equal(array, row(writer, number))
        found[writer].append(number)
    assert found == {writer: list(range(count)) for writer in found}


def test_processes_that_append_with_np_save_lose_no_row(mnt, spawn):
    count, writers = 2000 if SOAK else 100, [spawn() for _ in range(4)]
    for number, writer in enumerate(writers):
        writer.start(log_rows, number, mnt / "log.npy", count)
    for writer in writers:
        writer.result()
    assert_logged(mnt / "log.npy", 4, count)
    assert mnt.errors() == ""


def keep_logging(slot, path):
    for number in Board.count(slot):
        with open(path, "ab") as file:
            np.save(file, row(slot, number))


def keep_rotating(slot, path):
    for number in Board.count(slot):
        with contextlib.suppress(FileNotFoundError):
            os.rename(path, path.with_name(f"{number}.npy"))


def test_log_that_is_rotated_loses_no_row(mnt, spawn):
    path = mnt / "log.npy"
    jobs = [*[(keep_logging, path)] * 3, (keep_rotating, path)]
    run_together(spawn, jobs, 2000 if SOAK else 60)
    rows = [int(array[0]) for data in tree(mnt).values() for array in arrays_in(data)]
    saved = [int(row(slot, n)[0]) for slot in range(3) for n in range(1, Board.counters[slot] + 1)]
    assert sorted(rows) == saved
    assert mnt.errors() == ""


def test_threads_that_append_with_np_save_lose_no_row(mnt):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda writer: log_rows(writer, mnt / "log.npy", 40), range(4)))
    assert_logged(mnt / "log.npy", 4, 40)


def test_arrays_go_in_as_they_are_finished(mnt, old, peer):
    path, slow = mnt / "x.npy", npy(B)
    with opened(path, APPEND) as fd:
        write_all(fd, slow[:1000])
        peer(write, path, npy(A), APPEND)
        assert peer(read, path) == old + npy(A)
        write_all(fd, slow[1000:])
    assert peer(read, path) == old + npy(A, B)


def test_lone_appender_knows_its_position(mnt, old):
    with open(mnt / "x.npy", "a+b") as file:
        for count in 1, 2, 3:
            np.save(file, B)
            assert file.tell() == len(old) + count * len(npy(B))
        file.write(npy(A)[:140])
        file.seek(0)
        assert file.read() == old + npy(B, B, B) + npy(A)[:140]
        file.write(npy(A)[140:])
    assert read(mnt / "x.npy") == old + npy(B, B, B, A)


@pytest.mark.parametrize("stray", [npy(B)[:1000], b"no array at all"], ids=["cut-off", "text"])
@pytest.mark.parametrize("killed", [False, True], ids=["closed", "killed"])
def test_failed_appender_costs_the_others_nothing(mnt, old, spawn, stray, killed):
    bad, path = spawn(), mnt / "x.npy"
    theirs = bad(os.open, path, APPEND)
    with opened(path, APPEND) as fd:
        write_all(fd, npy(A))
        bad(write_all, theirs, stray)
        write_all(fd, npy(C))
    assert read(path) == old + npy(A, C)
    if killed:
        bad.kill()
    else:
        with fails(errno.EINVAL):
            bad(os.close, theirs)
    assert refusal(mnt, "x.npy")
    assert read(path) == old + npy(A, C)


@pytest.mark.parametrize("stray_first", [False, True])
def test_stray_bytes_cost_no_row_of_their_own_process(mnt, old, stray_first):
    path = mnt / "x.npy"
    with fails(errno.EINVAL), opened(path, APPEND) as bad, opened(path, APPEND) as good:
        writes = [(good, npy(A)), (bad, b"no array at all")]
        for fd, data in reversed(writes) if stray_first else writes:
            write_all(fd, data)
    assert read(path) == old + npy(A)


def test_append_behind_an_unfinished_update_is_refused_aloud(mnt, old, peer):
    path = mnt / "x.npy"
    theirs = peer(os.open, path, os.O_RDWR)
    peer(os.pwrite, theirs, npy(B)[:1000], len(old))
    with fails(errno.EBUSY):
        write(path, npy(A), APPEND)
    assert "middle of an array" in refusal(mnt, "x.npy")
    peer(os.pwrite, theirs, npy(B)[1000:], len(old) + 1000)
    peer(os.close, theirs)
    assert read(path) == old + npy(B)


def test_mapped_page_does_not_wipe_what_was_appended_behind_it(mnt, spawn):
    """The kernel places the quick append on another page, and keeps its copy of the first."""
    slow, quick, path = spawn(), spawn(), mnt / "x.npy"
    np.save(path, A)
    mapped = np.load(path, mmap_mode="r+")
    slow_fd, quick_fd = slow(os.open, path, APPEND), quick(os.open, path, APPEND)
    slow(write_all, slow_fd, npy(B)[:5000])
    mapped[0] = 7
    quick(os.fstat, quick_fd)
    mapped[1] = 7
    slow(write_all, slow_fd, npy(B)[5000:-1])
    quick(write_all, quick_fd, npy(C))
    mapped.flush()
    slow(write_all, slow_fd, npy(B)[-1:])
    slow(os.close, slow_fd)
    quick(os.close, quick_fd)
    assert read(path) == npy(np.array([7.0, 7, 2, 3, 4]), C, B)


def keep_replacing(slot, path):
    for number in Board.count(slot):
        write(path.with_suffix(".tmp") if number % 2 else path, npy(A))
        if number % 2:
            os.replace(path.with_suffix(".tmp"), path)


def keep_asking(slot, path):
    for _ in Board.count(slot):
        assert os.getxattr(path, "user.npyfs.shape") == b"5"


def test_attribute_is_there_while_its_name_is_replaced(mnt, spawn):
    path = mnt / "x.npy"
    np.save(path, A)
    jobs = [(keep_replacing, path), *[(keep_asking, path)] * 2]
    run_together(spawn, jobs, 10_000 if SOAK else 400)


@pytest.mark.parametrize("command", ["array 100000xf32=2", 'export "$3" -'])
def test_command_fails_if_its_output_does_not_commit(mnt, old, arena, tmp_path, command):
    """Its descriptor is opened for an append, and then the tensor is replaced."""
    np.save(tmp_path / "b.npy", B)
    script = f'exec 3>> "$2"; "$1" array i8=1 > "$2"; "$1" {command} >&3'
    done = sh(script, PROGRAM, mnt / "x.npy", tmp_path / "b.npy", check=False)
    assert done.returncode == 1
    assert "Stale file handle" in done.stderr and ".errors" in done.stderr
    assert arena["x"] == 1


def test_save_that_nobody_watches_needs_no_second_attempt(mount):
    mnt = mount("-d")
    np.save(mnt / "x.npy", np.zeros(1024, "f4"))

    def takes_one_attempt():
        os.statvfs(mnt)
        np.save(mnt / "x.npy", np.ones(1024, "f4"))
        os.statvfs(mnt)
        requests = re.findall(r"opcode: (\w+)", mnt.stderr().split("opcode: STATFS")[-2])
        return requests.count("OPEN") == requests.count("LOOKUP") == 1

    # The kernel does not wait for a release, so the save before may still be holding the node.
    eventually(takes_one_attempt, "a save with one lookup and one open")
