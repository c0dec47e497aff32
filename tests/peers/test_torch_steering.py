"""watch with writable and pause_at, with the job on a thread of its own."""

import contextlib
import errno
import math
import threading
import time
import warnings

import numpy as np
import pytest

from support.jobs import in_thread
from support.mounts import eventually
from support.processes import sh

torch = pytest.importorskip("torch")

from torch.optim import lr_scheduler  # noqa: E402
from torch_kit import Loop, batch, frozen  # noqa: E402

import npyfs.torch  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

LR = "run/optimizer/param_groups/0/lr"


def save(arena, name, value):
    """As another process would."""

    def put():
        npyfs.Arena(arena.path)[name] = value

    in_thread(put).result()


@contextlib.contextmanager
def training(arena, step):
    """Takes steps on another thread for as long as the block lasts."""
    done = threading.Event()

    def train():
        while not done.is_set():
            step()
            time.sleep(0.001)

    job = in_thread(train)
    try:
        eventually(lambda: job.done() or "run/pause_at" in list(arena), "the first step")
        yield
    finally:
        done.set()
        if not job.done():
            arena["run/pause_at"] = -1
        job.result()


@pytest.mark.parametrize("on_demand", [False, True])
def test_saves_reach_the_job(arena, on_demand):
    loop = Loop(optimizer=torch.optim.AdamW, weight_decay=0)
    model, group = loop.model, loop.optimizer.param_groups[0]
    with loop.watch(arena, writable=True, on_demand=on_demand, every=1):
        loop()
        assert arena.tensor("run/optimizer/param_groups/0/weight_decay").dtype == "float64"
        save(arena, "run/params/head.weight", np.full((1, 4), 0.5, "float64"))
        save(arena, "run/buffers/blocks.0.norm.num_batches_tracked", 77)
        save(arena, "run/optimizer/head.bias/exp_avg", np.float16([2]))
        save(arena, "run/optimizer/param_groups/0/weight_decay", 0.01)
        save(arena, "run/optimizer/param_groups/0/betas/1", 0.5)
        with pytest.raises(ValueError, match="expected"):
            save(arena, "run/params/stem.bias", np.zeros(5, "float32"))
        loop()
    assert model.head.weight.tolist() == [[0.5] * 4] and model.head.weight.dtype == torch.float32
    assert model.blocks[0].norm.num_batches_tracked == 77 and model.stem.bias.all()
    assert loop.optimizer.state[model.head.bias]["exp_avg"] == 2
    assert (group["weight_decay"], group["betas"]) == (0.01, (0.9, 0.5))


@pytest.mark.parametrize("on_demand", [False, True])
def test_a_slice_undoes_no_step_of_the_rest(arena, mount, on_demand):
    loop, twin = Loop(), Loop()
    params = mount("--arena", arena.path) / "run/params"
    script = "echo 1 2 > 'stem.weight.txt[::-2, 0]'; echo 3 > 'stem.weight.txt[None,...,0,-1,]'"
    for each in loop, twin:
        each.model.eval()  # Without dropout, the two take the same steps.
    with loop.watch(arena, writable=True, on_demand=on_demand, every=2):
        loop(2)
        loop.optimizer.zero_grad()
        loss = loop.loss()
        sh(script, cwd=params)
        loss.backward()
        loop.optimizer.step()
    twin(3)
    expected = twin.model.state_dict()
    expected["stem.weight"][1::2, 0] = torch.tensor([2, 1])
    expected["stem.weight"][0, -1] = 3
    assert all(torch.equal(each, expected[name]) for name, each in loop.model.named_parameters())


def test_slices_change_what_numpy_would(arena, mount):
    loop, expected = Loop(), np.zeros((3, 4, 5), np.float32)
    loop.model.register_buffer("cube", torch.zeros(expected.shape))
    buffers = mount("--arena", arena.path) / "run/buffers"
    indices = {
        "1": 1,
        "::-1, None, -1": np.s_[::-1, None, -1],
        "..., 3:0:-2": np.s_[..., 3:0:-2],
        "2, ::-3, ..., None, 1:": np.s_[2, ::-3, ..., None, 1:],
        "-1, 0, 4": np.s_[-1, 0, 4],
        "0:0:-1": np.s_[0:0:-1],
    }
    chance = np.random.default_rng(0)
    with loop.watch(arena, writable=True):
        loop()
        for text, index in indices.items():
            expected[index] = chance.random(expected[index].shape)
            with open(buffers / f"cube.npy[{text}]", "wb") as file:
                np.save(file, expected[index])
        loop()
    np.testing.assert_array_equal(loop.model.cube, expected)


def test_the_last_save_over_a_tied_weight_holds(arena):
    loop = Loop()
    first, second = (block.linear for block in loop.model.blocks)
    second.bias = first.bias
    with loop.watch(arena, writable=True):
        loop()
        for value, block in enumerate([0, 1, 0]):
            save(arena, f"run/params/blocks.{block}.linear.bias", np.full(4, value, "float32"))
        loop()
    assert first.bias.tolist() == [2] * 4


def test_a_save_reaches_a_sparse_buffer(arena):
    loop = Loop()
    loop.model.register_buffer("edges", torch.eye(2).to_sparse())
    with loop.watch(arena, writable=True):
        loop()
        save(arena, "run/buffers/edges", np.float32([[0, 2], [3, 4]]))
        loop()
    assert loop.model.edges.to_dense().tolist() == [[0, 2], [3, 4]]


def test_a_save_does_not_fail_the_backward_pass_of_another_optimizer(arena):
    model = torch.nn.ModuleList([torch.nn.Linear(3, 1), torch.nn.Linear(3, 1)])
    ours = torch.optim.SGD(model[0].parameters(), 0.1)
    with npyfs.torch.watch(arena, model, ours, on_demand=True, writable=True):
        for _ in range(2):
            losses = [head(batch(0).requires_grad_()).sum() for head in model]
            losses[0].backward()
            ours.step()
            losses[1].backward()
            save(arena, "run/params/1.weight", np.zeros((1, 3), "float32"))
        ours.step()
    assert not model[1].weight.any()


def test_a_save_that_comes_too_late_is_reported(arena):
    loop = Loop()
    watch = loop.watch(arena, writable=True)
    loop()
    save(arena, LR, 0.5)
    with pytest.warns(RuntimeWarning, match=f"before it could apply the save over {LR}"):
        watch.stop()


def test_a_save_waits_for_the_backward_pass(arena):
    loop = Loop()
    with loop.watch(arena, writable=True):
        loop()
        loss = loop.loss()
        save(arena, "run/params/head.weight", np.zeros((1, 4), "float32"))
        save(arena, "run/pause_at", 0)
        with torch.no_grad():
            loop.loss()
        assert loop.model.head.weight.all()
        loss.backward()
        save(arena, "run/pause_at", -1)
        with torch.no_grad():
            loop.loss()
        assert not loop.model.head.weight.any()


@pytest.mark.parametrize("on_demand", [False, True])
def test_without_writable_a_save_is_ignored_with_one_warning(arena, on_demand):
    loop = Loop()
    with loop.watch(arena, on_demand=on_demand, every=1):
        loop()
        with pytest.warns(RuntimeWarning, match=f"{LR} was ignored") as caught:
            for _ in range(3):
                save(arena, LR, 0.5)
                loop()
    assert len(caught) == 1 and loop.optimizer.param_groups[0]["lr"] == 0.01


class ByHand:
    def __init__(self, optimizer, rule):
        self.group, self.rule, self.steps = optimizer.param_groups[0], rule, 0

    def step(self):
        self.steps += 1
        self.group["lr"] = self.rule(self.group["lr"], self.steps)


def warm_then_cosine(optimizer):
    parts = [lr_scheduler.LinearLR(optimizer, 0.1), lr_scheduler.CosineAnnealingLR(optimizer, 20)]
    return lr_scheduler.SequentialLR(optimizer, parts, [5])


SCHEDULES = {
    "none": lambda o: ByHand(o, lambda rate, _: rate),
    "lambda": lambda o: lr_scheduler.LambdaLR(o, lambda step: 1 / (1 + step)),
    "step": lambda o: lr_scheduler.StepLR(o, 4, 0.25),
    "sequence": warm_then_cosine,
    "assigned": lambda o: ByHand(o, lambda _, step: 0.01 - step / 2000),
    "multiplied": lambda o: ByHand(o, lambda rate, _: rate * 0.9),
}


@pytest.mark.parametrize("factor", [0.25, 4])
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_a_saved_rate_scales_the_schedule(arena, schedule, factor):
    class Noting(torch.optim.SGD):
        def step(self):
            used.append(self.param_groups[0]["lr"])

    rates = []
    for steered in (False, True):
        used, loop = [], Loop(optimizer=Noting)
        scheduler = SCHEDULES[schedule](loop.optimizer)
        with loop.watch(arena, writable=True), warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # torch 1 warns of its own SequentialLR.
            for step in range(10):
                if steered and step == 2:
                    save(arena, LR, rates[0][2] * factor)
                loop()
                scheduler.step()
        rates.append(used)
    assert rates[1] == pytest.approx(rates[0][:3] + [rate * factor for rate in rates[0][3:]])


def test_a_rate_that_is_saved_while_the_schedule_is_at_zero(arena):
    loop = Loop()
    scheduler = lr_scheduler.LambdaLR(loop.optimizer, lambda step: max(0, step - 2))
    seen = []
    with loop.watch(arena, writable=True):
        for step in range(4):
            if step == 1:
                save(arena, LR, 0.001)
            loop()
            scheduler.step()
            seen += scheduler.get_last_lr()
    assert seen == pytest.approx([0, 0.001, 0.001, 0.002])


def is_paused_at(arena, watch, step):
    eventually(lambda: watch.step >= step, f"step {step}")
    return [int(arena["run/step"]) for _ in range(20)] == [step] * 20


def test_a_paused_job_serves_at_once_what_it_has(arena):
    loop = Loop()
    with loop.watch(arena, writable=True, activations="*") as watch, training(arena, loop):
        arena["run/pause_at"] = 0
        step = int(arena["run/step"])
        arena["run/pause_at"] = step + 3
        assert is_paused_at(arena, watch, step + 3)
        with pytest.raises(OSError) as caught:
            arena["run/activations/head"]
        assert caught.value.errno == errno.ENODATA
        with pytest.warns(RuntimeWarning, match="not captured"):
            assert "run/params/head.bias" in frozen(arena.path)
        arena["run/params/head.bias"] = np.float32([3])
        assert arena["run/params/head.bias"] == 3 and loop.model.head.bias == 3


@pytest.mark.parametrize("on_demand", [False, True])
def test_a_nan_pauses_before_the_update_and_a_repair_holds(arena, on_demand):
    loop = Loop()

    def step():
        if loop.batches == 3:
            loop.model.head.bias.data[0] = math.nan
        loop()

    options = {"writable": True, "on_nan": "pause", "on_demand": on_demand}
    with loop.watch(arena, **options) as watch, training(arena, step):
        eventually(lambda: arena["run/pause_at"] == 3 and arena["run/step"] == 3, "the pause")
        assert np.isfinite(arena["run/params/stem.weight"]).all()
        arena["run/params/head.bias"] = np.float32([0])
        arena["run/pause_at"] = 8
        eventually(lambda: watch.step == 8, "five more steps")
    assert all(parameter.isfinite().all() for parameter in loop.model.parameters())
    assert np.array_equal(arena.open_snapshot("run-first-nan")["run/inputs/0"], batch(3))


SESSION = """
set -e
cd "$1/run"
lr=optimizer/param_groups/0/lr.txt
echo 0 > pause_at.txt
step=$(cat step.txt)
echo 0.25 0.5 0.75 1 > params/head.weight.txt
echo 7 > 'params/stem.bias.txt[1]'
if echo 1 2 > params/head.bias.txt; then exit 9; fi 2> /dev/null
echo 0 > $lr
echo $((step + 1)) > pause_at.txt
until [ "$(cat step.txt)" != "$step" ]; do :; done
echo $(($(cat step.txt) - step)) $(cat params/head.weight.txt 'params/stem.bias.txt[1]' $lr)
echo -1 > pause_at.txt
until [ "$(cat step.txt)" -gt $((step + 5)) ]; do :; done
"""


def test_steering_from_the_shell(arena, mount):
    loop = Loop()
    scheduler = lr_scheduler.LambdaLR(loop.optimizer, lambda step: 1 / (1 + step))
    mounted = mount("--arena", arena.path)
    with loop.watch(arena, writable=True), training(arena, lambda: (loop(), scheduler.step())):
        printed = sh(SESSION, mounted / "").stdout
    assert list(map(float, printed.split())) == [1, 0.25, 0.5, 0.75, 1, 7, 0]
    assert loop.model.head.bias.shape == (1,) and loop.model.head.bias not in (1, 2)
