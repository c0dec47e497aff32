"""The first release and this version share one arena. See also test_arena_format.py."""

import os

import numpy as np
import pytest
from damage import count_readable, fill

import npyfs
from support import released
from support.arrays import stamp_of, stamped

# Some are large enough to start within a page, and there are enough commits to fold the log.
JOB = """
arena = npyfs.Arena(sys.argv[1])
for line in sys.stdin:
    for stamp in range(int(line) - 40, int(line) + 1):
        arena.update({"old": np.full(1 + stamp * 7919 % 400_000, stamp), f"n/{stamp}": stamp})
    print(int(arena["new"][0]), arena.usage().used)
"""


@pytest.fixture(scope="module")
def old():
    return released.build()


def test_an_old_job_and_a_new_mount_take_turns(cli, mount, old, shm):
    path = shm / "arena"
    with old.start("npyfs.Arena(sys.argv[1]).close(); print()" + JOB, path) as job:
        job.stdout.readline()
        mnt = mount("--arena", path)
        for turn in range(100, 600, 100):
            for stamp in range(turn - 60, turn + 1):
                np.save(mnt / "new.npy", stamped(stamp, 400_000))
            print(turn, file=job.stdin, flush=True)
            assert int(job.stdout.readline().split()[0]) == turn
            assert stamp_of(np.load(mnt / "old.npy"), 400_000) == turn
            assert len(os.listdir(mnt / "n")) == 41 * turn // 100
            cli("check", path)
    assert job.returncode == 0
    old.run("check", path)


def test_a_new_job_and_an_old_mount_take_turns(cli, mount, old, arena):
    arena.set_metadata({"step": 1})
    mnt = mount("--arena", arena.path, program=old.program)
    for turn in range(100, 600, 100):
        for stamp in range(turn - 60, turn + 1):
            arena.update({"new": stamped(stamp, 400_000), f"n/{stamp}": stamp})
        os.mkdir(mnt / ".snapshots" / str(turn))
        for stamp in range(turn - 60, turn + 1):
            np.save(mnt / "old.npy", stamped(stamp, 400_000))
        assert stamp_of(np.load(mnt / "new.npy"), 400_000) == turn
        assert stamp_of(arena["old"], 400_000) == turn
        assert arena.open_snapshot(str(turn)).metadata == {"step": 1}
        cli("check", arena.path)
        old.run("check", arena.path)
    assert "npyfs" not in old.run("ls", arena.path).stdout


def test_the_old_code_frees_what_a_killed_new_job_left(cli, old, shm, new_peer):
    def sizes():
        return old.python("print(npyfs.Arena(sys.argv[1]).usage().used)", shm / "arena")

    peer = new_peer()
    peer(start_drafts, shm / "arena")
    assert sizes() == f"{5 << 20}\n"
    peer.kill()
    assert sizes() == "0\n"
    old.run("check", shm / "arena")
    cli("check", shm / "arena")


def start_drafts(path, kept=[]):  # noqa: B006
    kept.append(npyfs.Arena(path).transaction())
    for name, size in ("a", 2 << 20), ("b", 3 << 20):
        kept[0].draft(name, (size,), "uint8")


def test_the_checksums_lapse_after_an_old_writer_and_come_back(cli, old, shm):
    path = shm / "arena"
    arena, expected = fill(path, 6)
    arena.close()
    script = "a = npyfs.Arena(sys.argv[1]); a['x'] = 1; del a['x']; a.notify('suspend')"
    old.python(script, path)
    assert count_readable(path, expected, readonly=True) == sum(map(len, expected.values()))
    assert "no checksums" in cli("salvage", path, shm / "first").stderr

    npyfs.Arena(path).set_metadata({"step": 3})
    assert cli("salvage", path, shm / "second").stderr == ""
    data = (path / "catalog").read_bytes()
    (path / "catalog").write_bytes(data.replace(b"layer17.npy", b"layer17.npx"))
    assert "checksum" in cli("check", path, check=False).stderr


@pytest.mark.parametrize("ending", ["", "a.notify('suspend')"], ids=["with a log", "with none"])
def test_a_power_failure_under_an_old_job_is_no_damage(cli, old, shm, ending):
    """The job's commits are synced, but its mark in `leases` may never have reached the disk."""
    path = shm / "arena"
    with npyfs.Arena(path) as arena:
        arena.update({f"t{i}": i for i in range(100)})
    board = (path / "leases").read_bytes()[:8192]
    job = "a = npyfs.Arena(sys.argv[1])\nfor i in range(100, 300): a[f't{i}'] = i\n"
    old.python(job + ending, path)
    with open(path / "leases", "r+b") as leases:
        leases.write(board)

    assert "nothing was lost" in cli("salvage", path, shm / "new").stdout
    cli("check", path)
    npyfs.Arena(path)["t300"] = 300
    assert dict(npyfs.open(path)) == {f"t{i}": i for i in range(301)}
    assert cli("salvage", path, shm / "second").stderr == ""
