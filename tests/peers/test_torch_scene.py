"""on_nan: the scene is kept through interruptions, locks, stopped writers and a lack of room."""

import contextlib
import io
import math
import os
import re

import pytest

from support.jobs import stopped_writer

torch = pytest.importorskip("torch")

from scene_kit import scene, verdict  # noqa: E402
from torch import nn  # noqa: E402
from torch_kit import Loop, Trap, batch, frozen, while_stepping  # noqa: E402

import npyfs.torch  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture
def watch(arena):
    with contextlib.ExitStack() as watches:
        yield lambda loop, **options: watches.enter_context(
            loop.watch(arena, **{"on_nan": "snapshot", **options})
        )


def raising_once(monkeypatch, name, error):
    def fail(*_):
        monkeypatch.undo()
        raise error

    monkeypatch.setattr(name, fail)


def test_a_fault_is_named_after_a_ctrl_c_inside_the_watch(arena, watch, monkeypatch):
    loop = Loop()
    watch(loop)
    loop(2)
    raising_once(monkeypatch, "npyfs.torch._guard.Recording", KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        loop()
    loop()
    loop.model.blocks[1].trap.armed = "forward"
    loop()
    assert verdict(arena)[:2] == ("forward", "blocks.1.trap") and scene(arena)[0]["step"] == 3


def test_the_scene_outwaits_a_lock(arena, watch, monkeypatch):
    loop = Loop()
    watch(loop)
    raising_once(monkeypatch, "npyfs._offers.snapshot", TimeoutError())
    loop.loss(batch(0) * math.nan).backward()
    assert verdict(arena)[0] == "input"


@pytest.mark.parametrize("on_demand", [False, True])
def test_a_stopped_writer_costs_neither_a_wait_nor_the_scene(
    arena, watch, monkeypatch, capsys, on_demand
):
    # With any wait, the test would time out.
    monkeypatch.setattr("npyfs.torch._outlet._BUSY_TIMEOUT_S", 3600)
    monkeypatch.setattr("npyfs.torch._scene._PATIENCE_S", 3600)
    arena["run/params/old"] = 1
    loop = Loop()
    with (
        stopped_writer(arena) as writer,
        pytest.warns(RuntimeWarning, match=f"{writer} is stopped"),
    ):
        watcher = watch(loop, on_demand=on_demand, every=1, writable=True, history=5)
        loop(3)
        if on_demand:
            assert npyfs.open(arena.path)["run/step"] == 3
        loop.loss(batch(0) * math.nan).backward()
        watcher.stop()
    place = re.search("snapshot run-first-nan of (.*); .* is locked", capsys.readouterr().err)[1]
    assert os.path.dirname(place) == os.path.dirname(arena.path) and not arena.snapshots()
    with npyfs.Arena(place) as spare:
        assert verdict(spare)[0] == "input" and scene(spare)[1]["run/step"] == 3


def test_an_earlier_runs_copies_go_once_the_stopped_writer_has(arena, watch):
    arena["run/params/old"] = 1
    loop = Loop()
    watcher = watch(loop)
    with stopped_writer(arena), pytest.warns(RuntimeWarning, match="stay for now"):
        loop()
    while_stepping(loop, frozen, arena.path)
    assert "run/params/old" not in arena
    watcher.publish()
    while_stepping(loop, frozen, arena.path)
    watcher.stop()
    assert "run/params/head.bias" in arena


def test_the_scene_is_kept_where_nobody_reads_stderr(arena, watch):
    loop = Loop()
    watch(loop)
    unread, end = os.pipe()
    os.close(unread)
    with io.TextIOWrapper(io.FileIO(end, "w")) as broken, contextlib.redirect_stderr(broken):
        loop.loss(batch(0) * math.nan).backward()
    assert verdict(arena)[0] == "input"


def test_names_of_snapshots(arena, watch):
    for _ in range(2):
        loop = Loop()
        with watch(loop, prefix="a/b"):
            loop.loss(batch(0) * math.nan).backward()
    assert sorted(arena.snapshots()) == ["a-b-first-nan", "a-b-first-nan-2"]
    assert arena.open_snapshot("a-b-first-nan").metadata["a/b/first_nan"]["phase"] == "input"


def test_copies_of_an_older_step_stay_out_of_the_snapshot(arena, watch):
    arena["other"] = 1
    loop = Loop()
    watch(loop, on_demand=False, every=2, activations="*")
    loop(3)
    loop.model.blocks[0].trap.armed = "forward"
    loop.loss()
    snapshot = scene(arena)[1]
    assert snapshot["other"] == 1 and (snapshot["run/step"], arena["run/step"]) == (3, 2)
    assert "run/activations/head" not in snapshot and "run/grads/head.bias" not in snapshot


def test_the_inputs_and_the_culprit_come_first_when_room_is_short(shm, capsys):
    arena = npyfs.Arena(shm / "small", size=1 << 20)
    wide = [nn.Linear(3, 1 << 14), nn.Tanh(), nn.Tanh(), Trap(), nn.Linear(1 << 14, 1)]
    loop = Loop(lambda: nn.Sequential(*wide))
    with npyfs.torch.watch(arena, loop.model, loop.optimizer, on_demand=True, on_nan="snapshot"):
        loop(2)
        loop.model[3].armed = "forward"
        loop()
    snapshot = scene(arena)[1]
    assert {"run/step", "run/inputs/0", "run/activations/3"} <= set(snapshot)
    assert "run/activations/0" not in snapshot and "did not fit" in capsys.readouterr().err
