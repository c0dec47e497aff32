"""Many clients at once: no read fails or is torn, and nothing grows."""

import concurrent.futures
import contextlib
import errno
import os
import random
import time
from pathlib import Path

import numpy as np
import pytest

from support import SOAK
from support.arrays import npy, stamp_of, stamped
from support.clients import Board, load, load_copied, load_mapped, save
from support.files import read, used, write
from support.processes import status_field
from support.together import run_together


def keep_saving(slot, path):
    for number in Board.count(slot):
        save(path, 10 * number + slot)


def keep_renaming(slot, path):
    for number in Board.count(slot):
        temporary = path.with_name(f"{slot}.tmp")
        write(temporary, npy(stamped(10 * number + slot)))
        os.replace(temporary, path)


def keep_putting(slot, path):
    import npyfs

    arena = npyfs.Arena(path.parent)
    for number in Board.count(slot):
        arena[path.stem] = stamped(10 * number + slot)


def keep_loading(slot, path, reader):
    latest = {}
    for _ in Board.count(slot):
        number, writer = divmod(reader(path), 10)
        assert number >= latest.get(writer, 0), "an older version came back"
        latest[writer] = number


@pytest.mark.parametrize("second_writer", [keep_saving, keep_renaming, keep_putting])
def test_savers_of_changing_size_never_disturb_readers(mnt, spawn, second_writer):
    path = mnt / "x.npy"
    save(path, 0)
    jobs = [(keep_saving, path), (second_writer, path)]
    jobs += [(keep_loading, path, reader) for reader in (load, load_mapped, load_copied)]
    run_together(spawn, jobs, 3000 if SOAK else 100)
    assert mnt.errors() == ""


def keep_saving_one_shape(slot, path):
    for number in Board.count(slot):
        np.save(path, np.full(100_000, 10 * number + slot))


def keep_mapping(slot, path):
    for _ in Board.count(slot):
        mapped = np.load(path, mmap_mode="r")
        assert mapped.shape == (100_000,) and (mapped == mapped[0]).all()


def test_savers_of_one_shape_never_disturb_mapped_loads(mnt, spawn):
    path = mnt / "x.npy"
    np.save(path, np.full(100_000, 0))
    jobs = [(keep_saving_one_shape, path), (keep_mapping, path)] * 2
    run_together(spawn, jobs, 3000 if SOAK else 100)


def test_threads_of_one_process(mnt):
    path = mnt / "x.npy"
    save(path, 0)

    def work(thread):
        for number in range(40):
            save(path, 10 * number + thread)
            load(path)

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert mnt.errors() == ""


def keep_taking(slot, path, take):
    for _ in Board.count(slot):
        with contextlib.suppress(FileNotFoundError):
            take(path)


def move_away(path):
    os.rename(path, path.with_name("taken.npy"))


@pytest.mark.parametrize("take", [move_away, os.unlink])
def test_name_that_is_taken_away_fails_no_save_and_is_at_worst_missing(mnt, spawn, take):
    path = mnt / "x.npy"
    jobs = [(keep_saving, path), (keep_taking, path, load)] * 2 + [(keep_taking, path, take)]
    run_together(spawn, jobs, 5000 if SOAK else 200)


def keep_meddling(slot, root):
    rng = random.Random(slot)
    for number in Board.count(slot):
        folder, other = (root / name for name in rng.sample("ab", 2))
        path, target = (rng.choice([folder, other]) / rng.choice(["x.npy", "y.npy"]) for _ in "12")
        function, *args = rng.choice(
            [
                *[(save, path, number), (load, path), (load_mapped, path)] * 3,
                (rewrite_magic, path),
                (os.chmod, path, 0o600),
                (os.rename, path, target),
                (os.unlink, path),
                (os.listdir, folder),
                (os.mkdir, folder),
                (os.rename, folder, other),
                (os.rmdir, folder),
            ]
        )
        try:
            function(*args)
        except OSError as error:
            expected = [errno.ENOENT, errno.EEXIST, errno.ENOTEMPTY]
            if error.errno not in expected + [errno.ESTALE] * (function is rewrite_magic):
                raise


def rewrite_magic(path):
    write(path, b"\x93", os.O_RDWR)


def test_names_that_come_and_go_never_show_half_a_file(mnt, spawn, cli, arena_path):
    run_together(spawn, [(keep_meddling, mnt.path)] * 6, 20_000 if SOAK else 1000)
    cli("check", arena_path)


def keep_publishing(slot, root):
    import npyfs

    arena = npyfs.Arena(root)
    for number in Board.count(slot):
        arena.update({f"run/{name}": stamped(number, 1000) for name in "abcd"})


def keep_dumping(slot, root):
    frozen = root / f".snapshots/{slot}"
    for _ in Board.count(slot):
        os.mkdir(frozen)
        stamps = [stamp_of(np.load(path), 1000) for path in frozen.glob("run/*")]
        os.rmdir(frozen)
        assert stamps in ([], stamps[:1] * 4)


def test_snapshots_of_a_running_job_hold_one_step(mnt, spawn):
    jobs = [(keep_publishing, mnt.path), (keep_dumping, mnt.path), (keep_dumping, mnt.path)]
    run_together(spawn, jobs, 3000 if SOAK else 50)


def do_anything(client, root, seed, steps):
    """Work on common names and on ever new ones, which leaves the arena as it was."""
    rng = random.Random(f"{seed} {client}")
    for step in range(steps):
        common, own = root / f"{rng.randrange(8)}.npy", root / f"{client}-{seed}-{step}"
        array = stamped(rng.randrange(10**6), 2000)
        choice = rng.randrange(8)
        if choice < 2:
            np.save(common, array)
        elif choice < 4:
            stamp_of(np.load(common), 2000)
        elif choice == 4:
            write(own, npy(array))
            os.replace(own, common)
        elif choice == 5:
            os.mkdir(own)
            np.save(own / "x.npy", array)
            np.load(own / "x.npy", mmap_mode="r+")[0] += 1
            os.unlink(own / "x.npy")
            os.rmdir(own)
        elif choice == 6:
            with contextlib.suppress(OSError):
                write(common, npy(array)[:-1])
            assert read(own) is None and len(os.listdir(root)) >= 8
        else:
            frozen = root / ".snapshots" / own.name
            os.mkdir(frozen)
            stamp_of(np.load(frozen / common.name), 2000)
            os.rmdir(frozen)


def footprint(mnt, arena_path):
    catalog = [path for path in arena_path.iterdir() if path.name != "heap"]
    return {
        "memory": status_field(mnt.pid, "RssAnon"),
        "descriptors": len(list(Path(f"/proc/{mnt.pid}/fd").iterdir())),
        "catalog": sum(path.stat().st_blocks * 512 for path in catalog),
        "data": used(mnt),
    }


def test_32_clients_make_nothing_grow(mount, arena_path, spawn, sanitized):
    # Each thread has memory of its own, so all must have started before the first sample.
    mnt = mount("--arena", arena_path, "-o", "max_threads=4")
    for number in range(8):
        np.save(mnt / f"{number}.npy", stamped(number, 2000))
    clients = [spawn() for _ in range(32)]
    deadline = time.monotonic() + (600 if SOAK else 0)
    history = []
    while len(history) < 6 or time.monotonic() < deadline:
        for number, client in enumerate(clients):
            client.start(do_anything, number, mnt.path, len(history), 500 if SOAK else 40)
        for client in clients:
            client.result()
        history.append(footprint(mnt, arena_path))
    print(*history, sep="\n")
    slack = {"memory": 1 << 20, "descriptors": 8, "catalog": 1 << 20, "data": 1 << 18}
    if sanitized:
        del slack["memory"]  # A sanitizer holds on to what is freed.
    for what, allowed in slack.items():
        early = max(sample[what] for sample in history[: len(history) // 3])
        assert history[-1][what] <= early + allowed, what
