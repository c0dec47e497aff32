"""Damage to an arena's files gives errors, never a signal or a hang."""

import contextlib
import errno
import os
import random
import shutil
import sqlite3

import numpy as np
import pytest

import npyfs
from support import SOAK
from support.arrays import npy

ROUNDS = 3000 if SOAK else 150
EXTREMES = [
    0,
    1,
    2,
    3,
    -1,
    64,
    4096,
    2**20,
    2**23,
    2**32,
    2**59,
    2**63 - 1,
    -(2**63),
    None,
    b"",
    "x",
]


@pytest.fixture
def path(shm):
    """An arena with something in every table, all of it in the catalog proper."""
    with npyfs.Arena(shm / "arena") as arena:
        arena.update({f"run/{i % 3}/t{i}": np.full(10 ** (i % 6), i, "u1") for i in range(30)})
        arena.share("live", (4,), "float32")
        arena.snapshot("s")
        arena.update({f"run/0/t{i}": np.arange(20_000) for i in range(0, 30, 3)})
        del arena["run/0/t3"]
        arena["last"] = np.arange(50_000)
        arena.notify("suspend")
    return shm / "arena"


def use(path):
    """Tries everything, and returns how much of it failed."""
    failures = 0

    @contextlib.contextmanager
    def attempt():
        nonlocal failures
        try:
            yield
        except (OSError, KeyError, ValueError):
            failures += 1

    def read_all(store):
        for name in store:
            with attempt():
                store.raw(name).tobytes()

    with attempt(), npyfs.Arena(path, timeout=1) as arena:
        for action in (
            lambda: read_all(arena),
            lambda: [read_all(arena.open_snapshot(name)) for name in arena.snapshots()],
            lambda: arena.update({"new/a": np.arange(9), "run/1/t1": np.arange(30_000)}),
            lambda: arena.update({"live": np.ones(4, "f4")}),
            lambda: arena.share("live", (4,), "float32"),
            lambda: arena.snapshot("t"),
            lambda: arena.drop_snapshot("s"),
            arena.clear,
            arena.usage,
            lambda: arena.notify("suspend"),
        ):
            with attempt():
                action()
    return failures


def flip_bytes(rng, path):
    data = bytearray((path / "catalog").read_bytes())
    filled = [at for at, byte in enumerate(data) if byte]
    for _ in range(rng.choice([1, 1, 3, 20])):
        data[rng.choice(filled)] = rng.randrange(256)
    (path / "catalog").write_bytes(data[: rng.choice([None] * 9 + [rng.randrange(len(data))])])


def change_a_value(rng, path):
    """SQLite finds nothing wrong with this kind, so it is all up to the arena."""
    with contextlib.closing(sqlite3.connect(path / "catalog", isolation_level=None)) as db:
        tables = db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        (table,) = rng.choice([row for row in tables if row != ("binding",)])
        column = rng.choice(db.execute(f"PRAGMA table_info({table})").fetchall())[1]
        (old,) = rng.choice(db.execute(f"SELECT {column} FROM {table}").fetchall())
        near = [old + 1, old - 1, old + 64, old * 2] * 3 if isinstance(old, int) else []
        new = rng.choice(EXTREMES + [value for value in near if abs(value) < 2**63])
        with contextlib.suppress(sqlite3.IntegrityError):
            db.execute(f"UPDATE {table} SET {column} = ? WHERE {column} IS ?", (new, old))


@pytest.mark.parametrize("damage", [flip_bytes, change_a_value])
def test_a_damaged_catalog(cli, path, new_peer, damage):
    peer = new_peer()
    noticed = 0
    for seed in range(ROUNDS):
        copy = shutil.copytree(path, path.with_name(f"copy{seed}"))
        damage(random.Random(seed), copy)
        checked = cli("check", copy, check=False, errors="replace")
        assert checked.returncode == 0 or checked.stdout or checked.stderr
        noticed += peer(use, copy) > 0
        shutil.rmtree(copy)
    assert noticed > ROUNDS // 5
    assert peer(use, path) == 0


@pytest.mark.parametrize("while_open", [False, True])
def test_a_shortened_heap_loses_only_what_was_cut(cli, path, while_open):
    arena = npyfs.Arena(path) if while_open else None
    with npyfs.Arena(path) as other:
        other["top"] = np.arange(1 << 20)
    os.truncate(path / "heap", (path / "heap").stat().st_size - 5000)
    arena = arena if while_open else npyfs.Arena(path)

    for action in lambda: arena["top"], lambda: arena.update({"new": np.arange(1 << 20)}):
        with pytest.raises(OSError, match="heap is cut short") as refusal:
            action()
        assert refusal.value.errno == errno.EIO
    checked = cli("check", path, check=False)
    assert checked.returncode == 1 and "top.npy: the heap is cut" in checked.stdout + checked.stderr
    assert npy(arena["last"]) == npy(np.arange(50_000))

    del arena["top"]
    arena["new"] = np.arange(1 << 20)
    cli("check", path)


def test_a_lease_file_of_noise_is_as_good_as_any(cli, path):
    (path / "leases").write_bytes(random.Random(0).randbytes((path / "leases").stat().st_size))
    assert use(path) == 0
    cli("check", path)


@pytest.mark.parametrize("size", [0, 8192 + 128])
def test_a_shortened_lease_file_mends_once_no_lease_can_be_lost(cli, path, size):
    with npyfs.Arena(path) as arena:
        view = arena["last"]
        os.truncate(path / "leases", size)
        for action in lambda: arena["live"], arena.clear, lambda: npyfs.Arena(path):
            with pytest.raises(OSError, match="lease file"):
                action()
        assert view[-1] == 49_999
        del view
    assert use(path) == 0
    cli("check", path)


@pytest.mark.parametrize("name", ["heap", "catalog", "leases"])
def test_a_missing_file_is_named_and_not_made_anew(path, name):
    (path / name).unlink()
    with pytest.raises(OSError, match=f"its file {name} is missing"):
        npyfs.Arena(path)
    assert not (path / name).exists()
