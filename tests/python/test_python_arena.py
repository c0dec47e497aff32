"""npyfs.Arena: the mapping, its views, transactions, shared tensors, waits and snapshots."""

import errno
import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import MutableMapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import npyfs

MIB = 1 << 20


def contents(store):
    return {name: value.tolist() for name, value in store.items()}


def churn(arena, name, like):
    """Commits enough versions to reuse any memory that nobody holds."""
    for _ in range(20):
        arena[name] = np.full_like(like, -1)


def test_it_is_a_mutable_mapping(arena):
    assert isinstance(arena, MutableMapping)
    arena.update({"a/w": 1}, b=2)
    arena.update([("c", 3)])
    assert (len(arena), contents(arena)) == (3, {"a/w": 1, "b": 2, "c": 3})
    assert "a/w" in arena and "a" not in arena and 5 not in arena
    assert arena.pop("b") == 2 and arena.get("b") is None
    with pytest.raises(KeyError, match="b"):
        del arena["b"]
    with pytest.raises(TypeError, match="a name is a str"):
        arena[5] = 1
    before = arena.version()
    arena.clear()
    assert (list(arena), arena.version()) == ([], before + 1)


@pytest.mark.parametrize("name", ["π/é", "", "a//b", "../x", "a\0b", "\udcff", ".raw/x", "n" * 300])
def test_any_name_is_kept(arena, name):
    arena[name] = 1
    assert contents(arena) == {name: 1}


@pytest.mark.parametrize("name", ["a/" * 70, "\ud800"], ids=["too deep", "no text"])
def test_a_name_that_cannot_be_stored_is_merely_missing(arena, name):
    assert name not in arena and name not in arena.freeze()
    assert arena.pop(name, None) is None
    with pytest.raises((OSError, UnicodeError)):
        arena[name] = 1


def test_an_update_is_one_commit(arena):
    assert arena.version("a") == 0
    version = arena.update(a=1, b=2)
    assert arena.version() == arena.version("a") == arena.tensor("b").version == version
    arena["b"] = 3
    assert (arena.version("a"), arena.version("b")) == (version, version + 1)


def test_a_view_is_no_copy_and_cannot_be_made_writable(arena):
    arena["x"] = np.arange(4)
    view = arena["x"]
    assert np.shares_memory(view, arena["x"])
    with pytest.raises(ValueError, match="WRITEABLE"):
        view.flags.writeable = True


def test_a_view_outlives_its_version_and_the_arena(shm):
    values = np.arange(100_000)
    with npyfs.Arena(shm / "a") as arena:
        arena["x"] = values
        part = arena["x"][10:]
    with pytest.raises(ValueError, match="closed"):
        arena["x"]
    del arena
    gc.collect()
    churn(npyfs.Arena(shm / "a"), "x", values)
    assert np.array_equal(part, values[10:])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("keeper", ["parent", "child"])
def test_a_view_survives_a_fork_and_the_other_sides_release(arena, keeper):
    values = np.arange(100_000)
    arena["x"] = values
    views = [arena["x"]]

    def act(side):
        if side != keeper:
            views.clear()
            churn(arena, "x", values)
            arena["done"] = True
            return True
        arena.wait("done", after=0, timeout=60)
        return np.array_equal(views[0], values)

    child = os.fork()
    if child == 0:
        try:
            os._exit(0 if act("child") else 1)
        finally:
            os._exit(2)
    assert act("parent")
    assert os.waitpid(child, 0)[1] == 0


def test_a_pickled_arena_opens_again(arena):
    with pickle.loads(pickle.dumps(arena)) as twin:
        twin["x"] = 4
    assert arena["x"] == 4


def test_failures_carry_the_librarys_reason(shm):
    with pytest.raises(FileNotFoundError, match="missing"):
        npyfs.Arena(shm / "missing", create=False)
    with pytest.raises(ValueError, match="size is -1"):
        npyfs.Arena(shm / "a", size=-1)

    assert npyfs.Arena(shm / "a", size=1e9).usage().capacity == 10**9
    small = npyfs.Arena(shm / "a", size=MIB)
    small["x"] = 1
    with pytest.raises(OSError) as full:
        small.update(x=2, y=np.zeros(MIB))
    assert full.value.errno == errno.ENOSPC
    assert contents(small) == {"x": 1} and small.usage().capacity == MIB

    with pytest.raises(OSError) as refused:
        npyfs.Arena(shm / "a", readonly=True)["x"] = 3
    assert refused.value.errno == errno.EROFS


def test_a_transaction_shows_nothing_before_its_commit(arena):
    arena["old"] = 0
    values = np.ones(2)
    with arena.transaction() as changes:
        changes["now"] = values
        changes.put("later", values, copy=False)
        del changes["old"]
        values[:] = 2
        assert contents(arena) == {"old": 0}
    assert contents(arena) == {"now": [1, 1], "later": [2, 2]}
    with pytest.raises(ValueError, match="has ended"):
        changes["x"] = 1


def test_an_exception_aborts_a_transaction(arena):
    with pytest.raises(ZeroDivisionError), arena.transaction() as changes:
        changes["x"] = 1
        changes["y"] = 1 / 0
    assert list(arena) == []


def test_a_draft_becomes_the_tensor_in_place(shm):
    arena = npyfs.Arena(shm / "with no room for a copy", size=MIB)
    with arena.transaction() as changes:
        draft = changes.draft("x", (100_000, 3), np.int16)
        draft[:] = [1, 2, 3]
    assert contents(arena) == {"x": [[1, 2, 3]] * 100_000}
    assert not draft.flags.writeable


def test_an_aborted_draft_stays_its_holders_own(arena):
    changes = arena.transaction()
    draft = changes.draft("x", 100_000, "int64")
    draft[:] = 5
    changes.abort()
    churn(arena, "y", draft)
    assert "x" not in arena and (draft == 5).all()


def test_a_shared_tensor_is_live_in_both_directions(arena):
    x = arena.share("inputs/x", (2, 2), "float32")
    assert x.dtype == "float32" and not x.any() and arena.tensor("inputs/x").shared
    other = npyfs.Arena(arena.path)
    x[0] = 7
    assert other["inputs/x"].tolist() == [[7, 7], [0, 0]]
    other["inputs/x"] = np.array([[1, 2], [3, 4]], ">f4").T
    assert x.tolist() == [[1, 3], [2, 4]]


def test_indexing_a_shared_tensor_does_not_give_the_jobs_memory_to_write(arena):
    x = arena.share("x", 3, "float32")
    for view in (arena["x"], arena.raw("x")):
        with pytest.raises(ValueError, match="read-only"):
            view += 1
        assert np.shares_memory(view, x)


def test_a_shared_tensor_keeps_its_layout_and_name_while_held(arena):
    x = arena.share("x", 3, float)
    with pytest.raises(ValueError, match=r"int8 \(2,\).*float64 \(3,\)"):
        arena["x"] = np.int8([1, 2])
    with pytest.raises(ValueError, match="float64"):
        arena.share("x", 3, "int32")
    with pytest.raises(OSError) as busy:
        del arena["x"]
    assert busy.value.errno == errno.EBUSY
    del x
    del arena["x"]
    assert list(arena) == []


def test_a_wait_lets_other_threads_run_and_gives_the_new_version(arena):
    seen = arena.update(x=0)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(arena.wait, "x", after=seen, timeout=60)
        arena["other"] = 1
        version = arena.update(x=1)
        assert waiting.result() == version


@pytest.mark.parametrize("timeout", [0, 0.05])
def test_a_wait_times_out(arena, timeout):
    version = arena.update(x=0)
    assert arena.wait("x", after=version - 1, timeout=timeout) == version
    with pytest.raises(TimeoutError, match=f"x did not pass version {version}"):
        arena.wait("x", timeout=timeout)


def test_a_timeout_of_nan_is_no_endless_wait(arena):
    with pytest.raises(ValueError, match="timeout is nan"):
        arena.wait("x", timeout=float("nan"))


def test_ctrl_c_ends_a_wait(arena):
    program = """if True:
        import npyfs, signal, sys
        signal.signal(signal.SIGINT, signal.default_int_handler)
        arena = npyfs.Arena(sys.argv[1])
        arena["ready"] = True
        arena.wait("never")
    """
    command = [sys.executable, "-c", program, arena.path]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as waiter:
        try:
            arena.wait("ready", after=0, timeout=60)
            waiter.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in waiter.communicate(timeout=30)[1]
        finally:
            waiter.kill()


def test_a_signal_that_is_handled_does_not_end_a_wait(arena):
    previous = signal.signal(signal.SIGUSR1, lambda *_: arena.update(x=1))
    sender = threading.Timer(0.05, signal.pthread_kill, [threading.get_ident(), signal.SIGUSR1])
    sender.start()
    try:
        assert arena.wait("x", after=0, timeout=60) == arena.version("x")
    finally:
        sender.join()
        signal.signal(signal.SIGUSR1, previous)


def test_snapshots_are_made_listed_read_and_dropped(arena):
    live = arena.share("live", (), "int8")
    arena["x"] = 1
    arena.snapshot("s")
    arena.update(x=2, y=3)
    live[()] = 9
    assert arena.snapshots() == ["s"]
    with pytest.raises(FileExistsError):
        arena.snapshot("s")

    snapshot = arena.open_snapshot("s")
    arena.drop_snapshot("s")
    assert (contents(snapshot), arena.snapshots()) == ({"live": 0, "x": 1}, [])
    for use in (arena.open_snapshot, arena.drop_snapshot):
        with pytest.raises(KeyError):
            use("s")


def test_a_snapshot_copies_no_versioned_tensor(arena):
    arena.update({f"t{i}": np.full(64, i) for i in range(10_000)})
    before = arena.usage().used
    arena.snapshot("s")
    assert arena.usage().used == before
    assert np.shares_memory(arena.open_snapshot("s")["t9999"], arena["t9999"])


def test_threads_that_freeze_see_whole_commits(arena):
    def write(first):
        for number in range(first, first + 100):
            arena.update(a=np.full(1000, number), b=np.full(1000, number))

    def read():
        for _ in range(100):
            frozen = arena.freeze()
            assert len({*frozen["a"], *frozen["b"]}) == 1

    write(0)
    with ThreadPoolExecutor(4) as pool:
        for job in [pool.submit(write, 100), pool.submit(write, 200), pool.submit(read)]:
            job.result()


def test_other_threads_run_during_a_copy(arena):
    def overlaps():
        changes = arena.transaction()
        changes.put("x", np.ones(16 * MIB, "u1"), copy=False)
        copier = threading.Thread(target=changes.commit)
        copier.start()
        seen = copier.is_alive()
        copier.join()
        return seen

    # No thread is made to yield, so this one goes on only where the other gives the GIL up.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        assert any(overlaps() for _ in range(20))
    finally:
        sys.setswitchinterval(interval)


def allocated(folder):
    return sum(file.stat().st_blocks * 512 for file in Path(folder).iterdir())


def test_low_memory_gives_warm_pages_back(arena):
    arena["x"] = np.ones(8 * MIB, "u1")
    del arena["x"]
    arena.notify("low_memory")
    assert allocated(arena.path) < 4 * MIB
    with pytest.raises(ValueError, match="'hibernate' is no event"):
        arena.notify("hibernate")


def test_memory_stays_level_over_ten_thousand_publishes(arena):
    # In a process of its own, where nothing else comes and goes.
    program = """if True:
        import npyfs, numpy, os, pathlib, re, sys
        arena = npyfs.Arena(sys.argv[1])
        for step in range(11_001):
            arena.update(w=numpy.full(4000 + step % 7 * 500, step), step=step)
            assert arena["w"][-1] == step
            if step in (1000, 11_000):
                private = re.search(r"RssAnon:\\s*(\\d+)", open("/proc/self/status").read())[1]
                shared = sum(f.stat().st_blocks for f in pathlib.Path(arena.path).iterdir()) // 2
                print(private, shared, len(os.listdir("/proc/self/fd")))
    """
    said = subprocess.check_output([sys.executable, "-c", program, arena.path], text=True)
    early, late = (np.array(line.split(), int) for line in said.splitlines())
    private_kib, shared_kib, descriptors = late - early
    assert private_kib < 512 and shared_kib < 512 and descriptors == 0, said


def test_no_arena_is_made_inside_a_mount(mount):
    mounted = mount()
    with pytest.raises(ValueError, match="inside a mount"):
        npyfs.Arena(mounted / "sub")
    assert list(mounted.path.iterdir()) == []


def test_a_mount_point_is_its_arena(mount):
    mounted = mount()
    with npyfs.Arena(mounted) as arena:
        arena["run/w"] = np.arange(3)
        assert np.load(mounted / "run/w.npy").tolist() == [0, 1, 2]
        np.save(mounted / "back.npy", np.float32(2))
        assert contents(npyfs.open(mounted)) == {"run/w": [0, 1, 2], "back": 2}
