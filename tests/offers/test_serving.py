"""Arena.serve, as readers in the job's process and in others see it through the library."""

import collections
import dataclasses
import errno
import gc
import os
import signal
import threading
import time
import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import npyfs
from support import jobs, released
from support.mounts import eventually
from support.processes import Peer

MIB = 1 << 20


def served(arena, state, function, *args, prefix=""):
    """What `function` returns in another thread, once it has asked and one safe point has come."""
    future = jobs.in_thread(function, *args)
    jobs.await_requests(arena.path)
    arena.serve(state, prefix)
    return future.result(60)


class Counted:
    """An array on some other device, which counts how often its values are fetched."""

    def __init__(self, array):
        self.array, self.dtype, self.shape, self.fetches = array, array.dtype, array.shape, 0

    def __array__(self, dtype=None, copy=None):
        self.fetches += 1
        return self.array


def test_offers_are_listed_and_cost_nothing_until_read(arena):
    huge = np.broadcast_to(np.float32(1), (2048, MIB))
    state = {"huge": Counted(huge), "small": Counted(np.arange(5))}
    arena.serve(state, prefix="run")
    with npyfs.open(arena.path) as reader:
        assert list(reader) == ["run/huge", "run/small"]
        assert "run/huge" in reader and "run/huge" in arena and "run/other" not in reader
        assert arena.usage().used == 0 and not jobs.requests(arena.path)
        small = served(arena, state, reader.__getitem__, "run/small", prefix="run")
    assert_array_equal(small, np.arange(5))
    assert [value.fetches for value in state.values()] == [0, 1]


def test_a_reader_gets_the_values_of_the_next_safe_point_for_good(arena):
    state = {"w": np.zeros(3)}
    arena.serve(state)
    future = jobs.in_thread(arena.__getitem__, "w")
    jobs.await_requests(arena.path)
    state["w"] += 1
    assert not future.done()
    arena.serve(state)
    state["w"] += 1
    assert_array_equal(future.result(60), [1, 1, 1])


def test_requests_that_wait_together_are_of_one_step(arena):
    state = {name: np.zeros(2) for name in "abcd"}
    arena.serve(state)
    futures = [jobs.in_thread(arena.__getitem__, name) for name in "abcda"]
    jobs.await_requests(arena.path, 5)
    arena.serve({name: np.full(2, 7.0) for name in state})
    assert [future.result(60).tolist() for future in futures] == [[7, 7]] * 5


def test_freezes_and_snapshots_hold_one_step_of_each_job(arena):
    arena["stored"] = np.arange(2)
    with jobs.looping(arena.path, "x"), jobs.looping(arena.path, "y"):
        stores = [arena.freeze() for _ in range(5)]
        arena.snapshot("s")
        assert released.build().python("print(*npyfs.open(sys.argv[1]))", arena.path) == "stored\n"
    assert list(arena) == ["stored"]
    for store in [*stores, arena.open_snapshot("s")]:
        assert len(store) == 7
        for job in "xy":
            for key in "ab":
                assert_array_equal(
                    store[f"{job}/params/{key}"], np.full(1000, store[f"{job}/step"])
                )
    script = "print(len(npyfs.Arena(sys.argv[1]).open_snapshot('s')))"
    assert released.build().python(script, arena.path) == "7\n"


def test_a_snapshot_takes_large_offers_whole(arena):
    state = {"a": np.arange(MIB, dtype=np.float32), "b": np.arange(3.0 * MIB).reshape(-1, 3).T}
    arena.serve(state)
    arena.snapshot("s")
    with pytest.raises(FileExistsError):
        arena.snapshot("s")
    for name, array in state.items():
        assert_array_equal(arena.open_snapshot("s")[name], array)
    assert arena.usage().used == sum(array.nbytes for array in state.values())


@pytest.mark.parametrize(
    "value",
    [
        np.arange(24).reshape(2, 3, 4)[::-1, :, ::2],
        np.asfortranarray(np.arange(6.0).reshape(2, 3)),
        np.arange(300_000.0)[::2],
        np.zeros((0, 3), np.float16),
        np.arange(3, dtype=">i4"),
        np.array([(1, 2.5)], [("a", "i1"), ("b", "f8")]),
        3.5,
        True,
        "text",
    ],
    ids=lambda value: f"{np.asarray(value).dtype}{np.shape(value)}",
)
def test_any_array_is_served_as_it_would_be_stored(arena, value):
    arena.serve({"x": value})
    assert arena["x"].dtype == np.asarray(value).dtype
    assert_array_equal(arena["x"], value)


def test_names_of_any_kind(arena):
    names = ["", "..", "a.npy/b", "nul\0", "x" * 300, "%%y", ".snapshots/z", "\udcff"]
    arena.serve({"in": {name: np.array(number) for number, name in enumerate(names)}})
    arena.snapshot("s")
    for store in (arena, arena.open_snapshot("s")):
        assert {name: store[name] for name in store} == {f"in/{n}": i for i, n in enumerate(names)}


def test_containers_are_folders(arena):
    @dataclasses.dataclass
    class State:
        step: int
        apply: object

    moments = collections.namedtuple("Moments", "mu nu")(np.ones(2), None)
    with pytest.warns(RuntimeWarning, match="run/s/apply is left out") as caught:
        for _ in range(2):
            arena.serve({"l": [1, (2.0, {3: 4})], "m": moments, "s": State(5, len)}, "run/")
            assert arena["run/s/step"] == 5
    assert len(caught) == 1
    assert list(arena) == ["run/l/0", "run/l/1/0", "run/l/1/1/3", "run/m/mu", "run/s/step"]
    with pytest.raises(ValueError, match="two values have the name a/b"):
        arena.serve({"a/b": 1, "a": {"b": 2}})


def test_update_takes_containers_that_are_no_arrays(arena):
    ragged = [np.zeros(2), np.zeros(3)]
    arena.update(
        {"d": {"w": [1, 2], "e": {"x": 3}}, "r": ragged, "m": [np.ones(2)] * 3}, t=({"a": 1},)
    )
    shapes = {name: arena[name].shape for name in arena}
    assert shapes == {"d/w": (2,), "d/e/x": (), "r/0": (2,), "r/1": (3,), "m": (3, 2), "t/0/a": ()}
    with pytest.raises(TypeError, match="bad/x"):
        arena.update({"bad": {"good": 1, "x": object()}})
    assert "bad/good" not in arena


def test_the_state_is_looked_at_only_when_needed(arena, monkeypatch):
    class Watched(dict):
        looks = 0

        def items(self):
            Watched.looks += 1
            return super().items()

    now = time.monotonic()
    monkeypatch.setattr(time, "monotonic", lambda: now)
    for _ in range(100):
        arena.serve(Watched(w=np.zeros(1)))
    assert Watched.looks == 1
    now += 1.01
    arena.serve(Watched(v=np.zeros(1)))
    assert (Watched.looks, list(arena)) == (2, ["v"])
    assert served(arena, Watched(v=np.zeros((2, 3))), arena.__getitem__, "v").shape == (2, 3)
    with pytest.raises(KeyError):
        served(arena, Watched(u=np.zeros(1)), arena.__getitem__, "v")
    assert list(served(arena, Watched(t=1, u=2), arena.freeze)) == ["t", "u"]


def test_a_served_copy_counts_until_nobody_holds_it(arena):
    peer = Peer()
    state = {"w": np.zeros(MIB, np.uint8)}
    arena.serve(state)
    held = [arena["w"], arena["w"]]
    assert arena.usage().used == 2 * MIB
    held.clear()
    assert arena.usage().used == 0

    peer.start(hold, arena.path, "w")
    jobs.await_requests(arena.path)
    arena.serve(state)
    peer.result()
    assert arena.usage().used == MIB
    peer.kill()
    assert arena.usage().used == 0


def hold(path, name):
    hold.array = npyfs.open(path)[name]


def test_a_request_that_does_not_fit_is_the_readers_failure(shm):
    with npyfs.Arena(shm / "arena", size=3 * MIB) as arena:
        state = {"w": np.zeros(2 * MIB, np.uint8), "grows": np.zeros(1, np.uint8)}
        arena.serve(state)
        held = arena["w"]
        with pytest.raises(OSError, match="no room to serve 2097152 bytes") as caught:
            arena["w"]
        assert caught.value.errno == errno.ENOSPC
        with pytest.raises(OSError) as caught:
            served(arena, {**state, "grows": state["w"]}, arena.__getitem__, "grows")
        assert caught.value.errno == errno.ENOSPC
        del held
        assert arena["grows"].size == 2 * MIB


def test_an_offer_replaces_a_stored_tensor(arena):
    arena.update({"run/w": np.zeros(9), "run/kept": 1})
    stored = arena.version("run/w")
    arena.serve({"w": np.ones(2)}, "run")
    assert list(arena) == ["run/kept", "run/w"] and arena.version("run/w") > stored
    assert_array_equal(arena["run/w"], [1, 1])
    arena.close()
    assert list(npyfs.open(arena.path)) == ["run/kept"]
    assert not os.path.exists(f"{arena.path}/offers")


def test_what_the_job_itself_stores_outlasts_its_offers(arena):
    arena.serve({"w": np.ones(2)})
    arena["w"] = np.full(2, 5.0)
    arena.snapshot("s")
    assert arena["w"][0] == arena.open_snapshot("s")["w"][0] == 1
    future = jobs.in_thread(npyfs.open(arena.path).__getitem__, "w")
    jobs.await_requests(arena.path)
    arena.close()
    assert future.result(60)[0] == 5


def test_others_cannot_change_an_offer(arena):
    arena.serve({"w": np.ones(2)}, "run")
    with npyfs.Arena(arena.path) as other:
        for change in (lambda: other.update({"run/w": 1, "x": 2}), other.clear, arena.clear):
            with pytest.raises(OSError, match=f"process {os.getpid()} offers run/w") as caught:
                change()
            assert caught.value.errno == errno.EBUSY
        other["run/beside"] = 3
    assert list(arena) == ["run/beside", "run/w"]


def test_the_newer_of_two_jobs_has_a_name(arena):
    arena.serve({"w": 1, "old": 1})
    with npyfs.Arena(arena.path) as newer:
        newer.serve({"w": 2})
        assert dict(arena.freeze()) == dict(arena) == {"old": 1, "w": 2}
    assert arena["w"] == 1


def test_a_thread_serves_its_own_reads_once_the_server_has_exited(arena):
    server = threading.Thread(target=arena.serve, args=({"w": 4},))
    server.start()
    server.join()
    eventually(lambda: not os.path.exists(f"/proc/self/task/{server.native_id}"), "its exit")
    assert arena["w"] == 4


def test_a_value_that_cannot_be_fetched_is_the_readers_failure(arena):
    class Deleted(Counted):
        def __array__(self, dtype=None, copy=None):
            raise RuntimeError("the buffer was donated")

    state = {"w": Deleted(np.zeros(1))}
    arena.serve(state)
    for read in (lambda: arena["w"], arena.freeze, lambda: arena.snapshot("s")):
        with pytest.raises(OSError, match="w was not served: RuntimeError: the buffer was donated"):
            served(arena, state, read)
    assert arena.snapshots() == []


def test_a_wait_times_out(arena):
    arena.serve({"w": 1})
    for reader in (npyfs.Arena(arena.path, wait=0.05), npyfs.open(arena.path, wait=0)):
        with pytest.raises(TimeoutError, match=f"process {os.getpid()} has not served w"):
            jobs.in_thread(reader.__getitem__, "w").result(60)
    assert not jobs.requests(arena.path)


def test_only_a_handler_that_raises_ends_a_wait(arena):
    def handler(*_):
        calls.append(jobs.requests(arena.path))
        if sum(map(bool, calls)) == 3:
            raise ZeroDivisionError

    calls = []
    with jobs.looping(arena.path) as job:
        job.send_signal(signal.SIGSTOP)
        os.waitpid(job.pid, os.WUNTRACED)
        previous = signal.signal(signal.SIGUSR1, handler)
        stop = threading.Event()

        def signal_often():
            while not stop.wait(0.03):
                os.kill(os.getpid(), signal.SIGUSR1)

        sender = jobs.in_thread(signal_often)
        try:
            with pytest.raises(ZeroDivisionError):
                arena["run/step"]
        finally:
            stop.set()
            sender.result(60)
            signal.signal(signal.SIGUSR1, previous)
        assert len({tuple(seen) for seen in calls if seen}) == 1, "it kept its place"
        assert not jobs.requests(arena.path)


def test_a_killed_job_is_noticed_and_its_snapshots_stay(arena):
    with jobs.looping(arena.path) as job:
        arena.snapshot("s")
        job.send_signal(signal.SIGSTOP)
        os.waitpid(job.pid, os.WUNTRACED)
        read, freeze = jobs.in_thread(arena.__getitem__, "run/step"), jobs.in_thread(arena.freeze)
        jobs.await_requests(arena.path, 2)
    assert isinstance(read.exception(30), KeyError)
    assert f"process {job.pid} ended before it served run/step" in str(freeze.exception(30))
    assert list(arena) == [] and not os.path.exists(f"{arena.path}/offers")
    assert len(arena.open_snapshot("s")) == 3


def test_an_offer_changes_at_each_step(arena):
    waiting = jobs.in_thread(arena.wait, "w", 0)
    arena.serve({"w": 1})
    version = waiting.result(60)
    assert 0 < version <= arena.version("w")
    version = arena.version("w")
    with pytest.raises(TimeoutError):
        arena.wait("w", timeout=0.01)
    waiting = jobs.in_thread(arena.wait, "w", version)
    arena.serve({"w": 1})
    assert waiting.result(60) == version + 1 == arena.tensor("w").version


def test_a_forked_child_neither_keeps_offers_nor_takes_them(shm):
    arena = npyfs.Arena(shm / "arena")
    arena.serve({"w": 1})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        if (pid := os.fork()) == 0:
            arena.close()
            os._exit(0)
    os.waitpid(pid, 0)
    assert arena["w"] == 1

    sleeper = Peer()
    sleeper(os.getpid)
    gc.disable()
    try:
        del arena
        assert list(npyfs.open(shm / "arena")) == []
    finally:
        gc.enable()
        sleeper.kill()
