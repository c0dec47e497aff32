"""What npyfs.torch needs of a job beyond Arena.serve: saves, orders, and requests that are kept."""

import errno
import json
import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import npyfs
from npyfs import _native, _offers
from npyfs._offers import Offer
from support import jobs
from support.processes import sh

LAYERS = ["run/inputs/0", "run/act/z", "run/act/b/1", "run/act/b/0", "run/act/a"]


class Job:
    """Offers a dict's values. One that is an exception is raised when it is asked for."""

    def __init__(self, arena, offers, values):
        self.values = values
        self.offers = _offers.Offers(arena, self.answer)
        self.offers.offer(offers)

    def fetch(self, name):
        if isinstance(self.values[name], Exception):
            raise self.values[name]
        return self.values[name]

    def answer(self, request):
        self.offers.answer(request, self.fetch)

    def serve_during(self, function, *args):
        """Acts as a paused job until the call returns, and gives the names that it asked for."""
        self.asked = []
        future = jobs.in_thread(function, *args)
        while not future.done():
            if self.offers.sleep(0.01):
                for request in self.offers.requests():
                    self.asked.append(request.names)
                    self.answer(request)
        return future.result()

    def saves(self):
        return [(name, tensor and tensor.numpy().tolist()) for name, tensor in self.offers.saves()]


@pytest.fixture
def other(arena):
    with npyfs.Arena(arena.path) as opened:
        yield opened


@pytest.fixture
def steered(arena):
    offers = {
        "run/w": Offer("bfloat16", (2,), saves="take"),
        "run/count": Offer("int64", (), saves="take"),
        "run/grad": Offer("float32", (2,), saves="note"),
        "run/copy": Offer("float32", (2,), saves="take", stored=True),
    }
    arena["run/copy"] = np.zeros(2, np.float32)
    values = {"run/w": np.ones(2, np.float32), "run/count": 3, "run/grad": np.zeros(2, np.float32)}
    return Job(arena, offers, values)


@pytest.fixture
def layered(arena):
    offers = {name: Offer("int64", (), ordered=True) for name in LAYERS}
    offers["run/step"] = Offer("int64", ())
    return Job(arena, offers, dict.fromkeys(offers, 1))


def test_saves_reach_the_job_in_order_and_once(arena, other, steered):
    assert not steered.offers.pending()
    other["run/w"] = np.array([0.5, 2])
    other.update({"run/count": 7, "run/grad": "anything", "run/w": np.float16([1, 3]), "x": 1})
    assert steered.offers.sleep(60) and steered.offers.requests() == []
    assert steered.saves() == [
        ("run/w", [0.5, 2]),
        ("run/count", 7),
        ("run/grad", None),
        ("run/w", [1, 3]),
    ]
    assert steered.saves() == [] and not steered.offers.pending()
    steered.offers.close()
    assert list(arena) == ["run/copy", "x"]


@pytest.mark.parametrize(
    "name, value",
    [("run/w", np.zeros(3)), ("run/w", np.zeros(2, int)), ("run/count", 1.0), ("run/copy", 0.0)],
)
def test_a_save_that_does_not_fit_is_refused_whole(arena, other, steered, name, value):
    with pytest.raises(ValueError, match=name):
        other.update({"run/grad": 1, "x": 1, name: value})
    assert steered.saves() == [] and "x" not in arena


def test_a_save_over_a_stored_copy_is_both_stored_and_delivered(arena, other, steered):
    arena["run/copy"] = np.float32([1, 1])
    assert steered.saves() == []
    other["run/copy"] = np.float32([4, 5])
    assert steered.saves() == [("run/copy", [4, 5])]
    assert_array_equal(other["run/copy"], [4, 5])


def test_saves_from_the_shell(arena, steered, mount, tmp_path):
    mnt = mount("--arena", arena.path)
    np.save(tmp_path / "new.npy", np.float32([2, 4]))
    np.save(tmp_path / "long.npy", np.zeros(3))
    script = """
        cp "$1/new.npy" w.npy
        cp -p "$1/new.npy" w.npy.tmp && mv w.npy.tmp w.npy
        cp "$1/new.npy" grad.npy
        ! cp "$1/long.npy" w.npy 2>/dev/null
    """
    sh(f"set -e\n{script}", tmp_path, cwd=mnt / "run", timeout=60)
    assert steered.saves() == [("run/w", [2, 4]), ("run/w", [2, 4]), ("run/grad", None)]
    assert "float64 (3,)" in mnt.errors() and not jobs.requests(arena.path)
    assert sorted(os.listdir(mnt / "run")) == ["copy.npy", "count.npy", "grad.npy", "w.npy"]


def test_a_slice_is_sent_alone_to_a_job_that_comes_to_no_safe_point(arena, steered, mount):
    run = mount("--arena", arena.path) / "run"
    script = "echo 5 > 'w.txt[1]'; echo 6 > 'copy.txt[:1]'; echo 7 > 'count.txt[...]'"
    sh(script, cwd=run)
    assert steered.saves() == [("run/w[1]", 5), ("run/copy[:1]", [6]), ("run/count[...]", 7)]


@pytest.mark.parametrize("name, changed", [("run/w", [1, 9]), ("run/copy", [0, 9])])
def test_a_mapped_change_needs_a_pause(arena, steered, mount, name, changed):
    mnt = mount("--arena", arena.path)

    def change():
        array = steered.serve_during(np.load, mnt / f"{name}.npy", "r+")
        array[1] = 9
        return array

    def set_paused(paused):
        steered.offers.offer({name: Offer("float32", (2,), False, "take", "copy" in name, paused)})

    def is_refused(array):
        with pytest.raises(OSError):
            array.flush()
        return "pause the job first" in mnt.errors() and not steered.saves()

    set_paused(False)
    assert is_refused(change())
    set_paused(True)
    array = change()
    array.flush()
    array[0] = 8
    array.flush()
    assert steered.saves() == [(name, changed), (name, [8, 9])]
    if name == "run/w":
        set_paused(False)
        set_paused(True)
        array[0] = 7
        assert is_refused(array)


def test_saves_that_wait_count_against_the_capacity(shm):
    with npyfs.Arena(shm / "small", size=16 << 20) as arena, npyfs.Arena(arena.path) as other:
        job = Job(arena, {"w": Offer("uint8", (6 << 20,), saves="take")}, {})
        value = np.zeros(6 << 20, np.uint8)
        other["w"] = other["w"] = value
        with pytest.raises(OSError, match="has yet to take") as caught:
            other["w"] = value
        assert caught.value.errno == errno.ENOSPC and len(job.offers.saves()) == 2
        other["w"] = value


def test_a_request_can_be_kept_over_safe_points(arena, other, layered):
    first = jobs.in_thread(other.freeze)
    jobs.await_requests(arena.path)
    assert layered.offers.step()
    [request] = layered.offers.requests()
    assert not layered.offers.step() and request.names == [*LAYERS, "run/step"]

    layered.offers.offer({"run/new": Offer("int64", (1,))})
    layered.values["run/new"] = np.arange(4)
    assert layered.offers.requests() == [request] and not first.done()
    layered.answer(request)
    assert {name: array.shape for name, array in first.result(60).items()} == {"run/new": (4,)}
    assert layered.offers.requests() == [] and request.names == []


def test_an_answer_that_is_interrupted_can_be_begun_again(arena, other, layered):
    def fetch(name):
        if name == LAYERS[2]:
            raise KeyboardInterrupt
        return np.zeros(100_000)

    future = jobs.in_thread(other.freeze)
    jobs.await_requests(arena.path)
    [request] = layered.offers.requests()
    with pytest.raises(KeyboardInterrupt):
        layered.offers.answer(request, fetch)
    layered.answer(request)
    assert dict(future.result(60)) == layered.values


def test_what_has_no_value_is_left_out_with_a_warning(arena, other, layered, cli):
    layered.values["run/act/z"] = OSError(errno.ENOENT, "the pass skipped it")
    layered.values["run/act/a"] = OSError(errno.ENODATA, "the job is paused")
    with pytest.raises(KeyError):
        other["run/act/z"]
    with pytest.raises(OSError, match="the job is paused") as caught:
        other["run/act/a"]
    assert caught.value.errno == errno.ENODATA

    left = ["run/step", "run/inputs/0", "run/act/b/1", "run/act/b/0"]
    for take in (other.freeze, lambda: other.snapshot("s") or other.open_snapshot("s")):
        with pytest.warns(RuntimeWarning, match="is left out") as warned:
            assert list(take()) == left
        assert len(warned) == 2
    shown = layered.serve_during(cli, "show", "--json", arena.path)
    assert [tensor["name"] for tensor in json.loads(shown.stdout)["tensors"]] == left
    assert "run/act/a is left out: the job is paused" in shown.stderr
    shown = layered.serve_during(cli, "show", arena.path, "run/act/[az]")
    assert shown.stdout.splitlines()[-1] == "Found 0 tensors"


@pytest.mark.parametrize("code", [errno.ENOENT, errno.ENODATA])
def test_a_refusal_is_final(arena, layered, mount, code):
    layered.values["run/act/z"] = OSError(code, "not in this pass")
    mnt = mount("--arena", arena.path)
    for read in (
        lambda: _native.provider_load(arena._provider, b"run/act/z"),
        (mnt / "run/act/z.npy").read_bytes,
        (mnt / "run/act/z.txt").read_bytes,
    ):
        with pytest.raises(OSError) as caught:
            layered.serve_during(read)
        assert (caught.value.errno, layered.asked) == (code, [["run/act/z"]])
        assert caught.value.filename or "not in this pass" in str(caught.value)


def test_views_ask_once_and_feeding_never(arena, steered, mount):
    run = mount("--arena", arena.path) / "run"
    sh("echo 0.5 4 > w.txt; echo 8 > count.txt; ls -l w.* 'w.npy[0]' model.safetensors", cwd=run)
    assert sh("echo 1 2 3 > w.txt", cwd=run, check=False).returncode != 0
    assert steered.saves() == [("run/w", [0.5, 4]), ("run/count", 8)]
    assert not steered.offers.requests()

    assert steered.serve_during((run / "count.txt").read_text) == "3\n"
    assert steered.asked == [["run/count"]]
    steered.serve_during(sh, 'echo 6 > "$1/grad.txt[1]"', run)
    assert steered.saves() == [("run/grad", None)]
    model = steered.serve_during((run / "model.safetensors").read_bytes)
    assert steered.asked == [["run/w", "run/count", "run/grad"]]
    header = json.loads(model[8 : 8 + int.from_bytes(model[:8], "little")])
    assert {"w", "count", "grad", "copy"} <= set(header)


def test_the_order_of_computation_is_kept(arena, other, layered, cli, shm):
    _offers.snapshot(arena, "job", dict.fromkeys(LAYERS, 2), ordered=LAYERS)
    other.snapshot("all")
    with npyfs.Arena(shm / "recorded") as recorded:
        _offers.store(recorded, {"run/old": 0, **dict.fromkeys(LAYERS[::-1], 0)}, LAYERS)
        _offers.store(recorded, dict.fromkeys(LAYERS, 3), LAYERS, remove=["run/old"])
        assert list(recorded) == list(arena.open_snapshot("job")) == LAYERS
    for store in (other, other.freeze(), other.open_snapshot("all")):
        assert list(store) == ["run/step", *LAYERS]
    listed = json.loads(cli("ls", "--json", arena.path).stdout)["tensors"]
    assert [tensor["name"] for tensor in listed] == ["run/step", *LAYERS]


def test_a_jobs_snapshot_waits_for_nobody_and_leaves_the_arena_alone(arena, layered):
    arena.update(kept=1, stale=2)
    with npyfs.Arena(arena.path) as stalled:
        jobs.in_thread(stalled.serve, {"theirs": 1}).result(60)
        _offers.snapshot(arena, "s", {"run/x": 5}, remove=["stale"], metadata={"why": {"step": 4}})
    snapshot = arena.open_snapshot("s")
    assert (dict(snapshot), snapshot.metadata) == ({"kept": 1, "run/x": 5}, {"why": {"step": 4}})
    assert "run/x" not in arena and "stale" in arena and arena.metadata == {}
    with pytest.raises(FileExistsError):
        _offers.snapshot(arena, "s", {"run/x": 5})


@pytest.mark.parametrize(
    "command, asked",
    [
        (["ls"], []),
        (["check"], []),
        (["show", "run/act/b", "run/step"], [["run/act/b/1", "run/act/b/0", "run/step"]]),
        (["export", "OUT", "run/act/?"], [["run/act/z", "run/act/a"]]),
        (["diff", "SOURCE", "run/step"], [["run/step"]]),
    ],
    ids=lambda value: value[0] if value and isinstance(value[0], str) else "",
)
def test_a_command_asks_at_once_for_just_what_it_needs(
    arena, layered, cli, tmp_path, command, asked
):
    words = {"OUT": tmp_path / "out.npz", "SOURCE": arena.path}
    done = layered.serve_during(
        cli, command[0], arena.path, *(words.get(w, w) for w in command[1:])
    )
    assert (layered.asked, done.stderr) == (asked, "")
