"""Damage to an idle arena gives the right values or an error, and salvage saves the rest."""

import collections
import contextlib
import os
import random
import shutil
import sqlite3

import numpy as np
import pytest
from damage import contents, count_readable, damage, fill, fresh_copy

import npyfs
from support import SOAK, program

ROUNDS = 1700 if SOAK else 30


def make(state, path):
    """A job that closed its arena, or one that was killed before or after its log was folded."""
    arena, expected = fill(path.with_name("live"), 90 if state == "killed late" else 12)
    if state == "closed":
        arena.close()
    shutil.copytree(arena.path, path)
    arena.close()
    assert (b"layer1.npy" in (path / "catalog").read_bytes()) == (state != "killed early")
    return expected


def try_one(seed, original, expected):
    """Returns what was done, and how many tensors could be read and how many were salvaged."""
    path, new = original.with_name("damaged"), original.with_name("new")
    shutil.rmtree(new, ignore_errors=True)
    total = sum(map(len, expected.values()))
    done = damage(random.Random(seed), fresh_copy(original, path))

    before = contents(path)
    salvage = program.run("salvage", path, new, check=False, errors="replace")
    assert contents(path) == before
    saved = count_readable(new, expected, whole=False)
    assert salvage.returncode == 1 or saved == total, (seed, done, salvage.stderr)
    assert salvage.returncode == 0 or salvage.stderr

    read = count_readable(path, expected, readonly=seed % 4 > 0)
    if read < total and done[1] != "leases":
        assert program.run("check", path, check=False, errors="replace").returncode == 1
    return done, read, saved


@pytest.mark.parametrize("state", ["closed", "killed early", "killed late"])
def test_flips_cuts_and_deletions_give_no_wrong_answer(cli, shm, new_peer, state):
    expected = make(state, shm / "original")
    total = sum(map(len, expected.values()))
    peer = new_peer()
    outcomes = collections.defaultdict(list)
    for seed in range(ROUNDS):
        done, read, saved = peer(try_one, seed, shm / "original", expected)
        outcomes[done].append((read / total, saved / total))
    for (kind, name), shares in sorted(outcomes.items()):
        read, saved = np.mean(shares, axis=0)
        print(f"{state}: {len(shares)} x {kind} {name}: {read:.1%} read, {saved:.1%} salvaged")
    assert any(read < 1 for shares in outcomes.values() for read, _ in shares)
    assert min(saved for _, saved in outcomes["flip", "catalog"]) == 1


def test_closing_leaves_no_log_to_lose(shm):
    expected = make("closed", shm / "arena")
    assert (shm / "arena/catalog-wal").stat().st_size == 0
    (shm / "arena/catalog-wal").unlink()
    assert count_readable(shm / "arena", expected) == sum(map(len, expected.values()))


def test_a_lost_log_costs_only_the_names_that_it_changed(cli, shm):
    with npyfs.Arena(shm / "live") as arena:
        arena.update({"kept": np.arange(5), "replaced": np.arange(6), "removed": np.arange(7)})
        arena.snapshot("kept")
        arena.snapshot("dropped")
        arena.notify("suspend")
        arena.drop_snapshot("dropped")
        arena.update({"replaced": np.ones(6), "made": np.ones(2)})
        del arena["removed"]
        shutil.copytree(shm / "live", shm / "arena", ignore=lambda *_: ["catalog-wal"])
    with pytest.raises(OSError, match="lost its last commits.*npyfs salvage"):
        npyfs.Arena(shm / "arena")
    done = cli("salvage", shm / "arena", shm / "new", check=False)
    assert (done.returncode, done.stdout) == (
        1,
        "saved 1 tensor and 1 snapshot; the rest is lost\n",
    )
    for lost in "lost replaced.npy", "lost removed.npy", "snapshot dropped", "commits after":
        assert lost in done.stderr
    with npyfs.Arena(shm / "new") as new:
        assert (list(new), len(new.open_snapshot("kept"))) == (["kept"], 3)


def test_salvage_goes_around_a_page_that_is_beyond_repair(cli, shm):
    with npyfs.Arena(shm / "arena") as arena:
        arena.update({f"t{i:04}": np.int32(i) for i in range(1000)})
    data = bytearray((shm / "arena/catalog").read_bytes())
    pages = [at for at in range(0, len(data), 2048) if data[at] == 10]  # leaves of an index
    page = next(at for at in pages if b"t05" in data[at : at + 2048])
    on_page = data[page : page + 2048].count(b".npy")
    data[page : page + 2048] = random.Random(0).randbytes(2048)
    (shm / "arena/catalog").write_bytes(data)

    assert "checksum" in cli("check", shm / "arena", check=False).stderr
    assert "lost names in ./" in cli("salvage", shm / "arena", shm / "new", check=False).stderr
    with npyfs.Arena(shm / "new") as new:
        assert 1000 - on_page <= len(new) < 1000
        assert all(new[name] == int(name[1:]) for name in new)


def test_salvage_of_a_sound_arena_keeps_all_that_a_mount_shows(cli, mount, shm):
    def everything(path):
        mnt = mount("--arena", path)
        found = {}
        for root in mnt.path, mnt / ".snapshots/then":
            for file in root.rglob("*"):
                status = file.stat()
                data = file.is_file() and (file.read_bytes(), status.st_mtime_ns)
                found[file.relative_to(mnt.path)] = status.st_mode, data and data[0]
        return found, (mnt / "log.npy").stat().st_mtime_ns, os.statvfs(mnt).f_blocks

    make("closed", shm / "arena")
    mnt = mount("--arena", shm / "arena", "-o", "size=64M")
    (mnt / "log.npy").write_bytes((mnt / "large.npy").read_bytes() * 2)
    (mnt / "log.npy").chmod(0o400)
    (mnt / "empty").mkdir(0o700)
    (mnt / "waiting").touch()
    mnt.unmount()  # The release of that file is a write, which may come later.
    done = cli("salvage", shm / "arena", shm / "new")
    assert (done.stdout, done.stderr) == (
        "saved 63 tensors and 1 snapshot; nothing was lost\n",
        "",
    )
    assert everything(shm / "new") == everything(shm / "arena")
    with npyfs.Arena(shm / "new") as new, npyfs.Arena(shm / "arena") as old:
        assert (new.usage(), new.tensor("live").shared) == (old.usage(), True)

    for path, target, reason in (
        (shm / "arena", shm / "new", "is an arena already"),
        (shm / "arena", shm / "arena/new", "inside the damaged arena"),
        (shm / "arena", f"{shm}/arena/new/", "inside the damaged arena"),
        (mount("--arena", shm / "arena"), shm / "other", "is a mount"),
        (shm, shm / "other", "no arena"),
    ):
        assert reason in cli("salvage", path, target, check=False).stderr
    assert not (shm / "other").exists()


def test_salvage_keeps_an_overlay_on_its_store(cli, shm):
    np.savez(shm / "store.npz", a=np.arange(3), b=np.arange(4))
    with npyfs.open(shm / "store.npz", overlay=shm / "edits") as edited:
        edited["a"] = np.ones(2)
        del edited["b"]
    cli("salvage", shm / "edits", shm / "new")
    with npyfs.open(shm / "store.npz", overlay=shm / "new") as edited:
        assert {name: edited[name].tolist() for name in edited} == {"a": [1, 1]}


def run_sql(path, statement):
    with contextlib.closing(sqlite3.connect(path / "catalog", isolation_level=None)) as db:
        return db.execute(statement).fetchall()


@pytest.mark.parametrize("sealed", [True, False])
def test_reading_frees_nothing_that_a_damaged_row_calls_unused(cli, mount, shm, sealed):
    path, values = shm / "arena", np.arange(5 << 20)
    with npyfs.Arena(path) as arena:
        arena["w"] = values
    if not sealed:
        (path / "checksums").unlink()
    run_sql(path, "UPDATE objects SET state = 1, refs = 0")
    before = contents(path)

    cli("export", path, shm / "out.npy")
    assert np.array_equal(np.load(shm / "out.npy"), values)
    cli("show", path)
    assert cli("check", path, check=False).returncode == 1
    assert all(contents(path)[name] == before[name] for name in ("heap", "catalog"))
    assert (path / "catalog-wal").stat().st_size == 0

    with npyfs.Arena(path) as arena:
        assert np.array_equal(arena.freeze()["w"], values)
        with pytest.raises(OSError, match="damaged"):
            arena["other"] = np.arange(3)
    mnt = mount("--arena", path)
    os.statvfs(mnt)
    assert np.array_equal(np.load(mnt / "w.npy"), values)
    cli("salvage", path, shm / "new")
    assert np.array_equal(npyfs.open(shm / "new")["w"], values)
    assert contents(path)["heap"] == before["heap"]


def test_looking_at_a_killed_jobs_catalog_with_sqlite_is_no_damage(cli, shm):
    """SQLite folds the log when it closes, and knows nothing of the checksums."""
    expected = make("killed late", shm / "arena")
    assert run_sql(shm / "arena", "SELECT count(*) FROM snapshots") == [(1,)]
    assert not (shm / "arena/catalog-wal").exists()
    for _ in "before", "after a write":
        cli("check", shm / "arena")
        assert count_readable(shm / "arena", expected) == sum(map(len, expected.values()))


def test_without_checksums_salvage_leaves_out_tensors_that_overlap(cli, shm):
    with npyfs.Arena(shm / "arena") as arena:
        arena.update({name: np.full(8, ord(name)) for name in "abc"})
    (shm / "arena/checksums").unlink()
    run_sql(shm / "arena", "UPDATE arrays SET start = start + 64 WHERE object = 1")
    done = cli("salvage", shm / "arena", shm / "new", check=False)
    assert "no checksums" in done.stderr and "lost a.npy" in done.stderr
    assert list(npyfs.open(shm / "new")) == ["c"]
