"""on_nan: which step, batch and module a fault is laid to, and what the snapshot holds."""

import contextlib
import copy
import math
import random

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from scene_kit import all_finite, scene, verdict  # noqa: E402
from torch import nn  # noqa: E402
from torch_kit import Loop, Net, Trap, batch, grad_scaler  # noqa: E402

import npyfs.torch  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture
def watch(arena):
    with contextlib.ExitStack() as watches:
        yield lambda loop, **options: watches.enter_context(
            loop.watch(arena, **{"on_nan": "snapshot", **options})
        )


def faulty_step(loop, fault):
    """A step of three batches with clipping, with the fault in the second. Returns that batch."""
    loop.optimizer.zero_grad()
    batches = [batch(100), batch(101), batch(102)]
    for x, planted in zip(batches, [None, fault, None]):
        if planted == "input":
            x[2, 1] = math.inf
        if planted == "parameter":
            loop.model.blocks[1].linear.weight.data[0, 0] = math.nan
        loop.model.blocks[1].trap.armed = planted
        (loop.loss(x) * (math.nan if planted == "loss" else 1)).backward()
    nn.utils.clip_grad_norm_(loop.model.parameters(), 1.0)
    loop.optimizer.step()
    return batches[1]


FAULTS = {
    "input": (None, "run/inputs/0"),
    "parameter": ("blocks.1.linear", "run/params/blocks.1.linear.weight"),
    "forward": ("blocks.1.trap", "run/activations/blocks.1.trap"),
    "loss": (None, "run/loss"),
    "backward": ("blocks.1.trap", "run/grads/blocks.1.norm.bias"),
}


@pytest.mark.parametrize("reentrant", [None, False, True])
@pytest.mark.parametrize("fault", FAULTS)
def test_the_step_batch_and_module_are_named(arena, watch, capsys, fault, reentrant):
    loop = Loop(lambda: Net(reentrant))
    watch(loop, history=10)
    loop(4)
    weights = loop.model.head.weight.detach().clone()
    x = faulty_step(loop, fault)
    loop(2)

    module, tensor = FAULTS[fault]
    found, snapshot = scene(arena)
    assert found == {"step": 4, "phase": fault, "module": module, "tensor": tensor}
    assert arena.snapshots() == ["run-first-nan"] and arena.metadata == {}
    assert snapshot["run/step"] == 4 and snapshot["run/history/step"].tolist() == [1, 2, 3, 4]
    assert np.array_equal(snapshot["run/inputs/0"], x) and not np.isfinite(snapshot[tensor]).all()
    assert np.array_equal(snapshot["run/params/head.weight"], weights)
    assert all_finite(snapshot, "run/optimizer/", "run/buffers/")
    assert ("run/grads/head.weight" in snapshot) == (fault in ("loss", "backward"))
    assert f"first NaN or Inf: step 4, phase {fault}" in capsys.readouterr().err


def test_the_activations_lead_up_to_the_fault(arena, watch):
    loop = Loop()
    watch(loop)
    loop(2)
    twin = copy.deepcopy(loop.model)
    state = torch.get_rng_state()
    loop.model.blocks[1].trap.armed = "forward"
    loop()

    snapshot = scene(arena)[1]
    names = [name.split("/")[-1] for name in snapshot if "/activations/" in name]
    first = [f"blocks.0.{part}" for part in "linear norm trap act drop".split()]
    later = ["blocks.0", "blocks.1.linear", "blocks.1.norm", "blocks.1.trap"]
    assert sorted(names) == sorted(["stem", *first, *later])
    torch.set_rng_state(state)
    expected = twin.blocks[0](twin.stem(batch(2))).detach()
    assert np.array_equal(snapshot["run/activations/blocks.0"], expected)


def test_a_device_that_is_not_waited_for_gives_the_same(arena, watch, monkeypatch):
    monkeypatch.setattr(npyfs.torch._guard, "_is_ready", lambda probe: False)
    loop = Loop()
    watch(loop)
    loop(2)
    x = faulty_step(loop, "forward")
    assert verdict(arena) == ("forward", *FAULTS["forward"])
    assert np.array_equal(scene(arena)[1]["run/inputs/0"], x)


@pytest.mark.parametrize("fault", FAULTS)
def test_the_first_step_can_be_at_fault(arena, watch, fault):
    loop = Loop()
    watch(loop)
    x = batch(0)
    x[0, 0] = math.nan if fault == "input" else 0
    loop.model.blocks[1].linear.weight.data[0, 0] = math.nan if fault == "parameter" else 0
    loop.model.blocks[1].trap.armed = fault
    (loop.loss(x) * (math.nan if fault == "loss" else 1)).backward()
    assert verdict(arena) == (fault, *FAULTS[fault]) and scene(arena)[0]["step"] == 0


def test_an_update_that_makes_a_nan(arena, watch):
    loop = Loop()
    watch(loop)
    loop(3)
    loop.optimizer.state[loop.model.head.bias]["exp_avg_sq"].fill_(-1e6)
    loop()
    found, snapshot = scene(arena)
    assert verdict(arena) == ("update", None, "run/params/head.bias") and found["step"] == 3
    assert np.array_equal(snapshot["run/inputs/0"], batch(3))


def test_a_bad_learning_rate_is_caught_before_the_update(arena, watch):
    loop = Loop()
    watch(loop)
    loop(3)
    loop.optimizer.param_groups[0]["lr"] = math.inf
    loop()
    assert verdict(arena) == ("update", None, "run/optimizer/param_groups/0/lr")
    assert all_finite(scene(arena)[1], "run/params/")


def test_a_bad_parameter_that_no_loss_shows_is_not_laid_to_the_update(arena, watch):
    loop = Loop()
    loop.model.spare = nn.Linear(1, 1)
    watch(loop)
    loop(3)
    with torch.no_grad():
        loop.model.spare.bias.fill_(math.nan)
    loop()
    assert verdict(arena) == ("parameter", "spare", "run/params/spare.bias")


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("fault", ["backward", "update"])
def test_another_optimizer_steps_first(arena, watch, fault, fused):
    loop = Loop()
    model = loop.model
    loop.optimizer = torch.optim.Adam(model.head.parameters())
    if fused and not hasattr(torch.amp, "GradScaler"):
        pytest.skip("this torch has no fused optimizer for the CPU")
    other = torch.optim.Adam(model.stem.parameters(), **({"fused": True} if fused else {}))
    watch(loop)
    for step in range(4):
        if step == 3:
            model.blocks[0].trap.armed = fault
            other.param_groups[0]["lr"] = math.inf
        model.zero_grad()
        loop.loss().backward()
        other.step()
        loop.optimizer.step()
    assert verdict(arena)[:2] == (fault, "blocks.0.trap" if fault == "backward" else None)
    assert all_finite(scene(arena)[1], "run/params/") == (fault == "backward")


def test_a_gradient_that_goes_bad_after_the_backward_pass(arena, watch):
    loop = Loop()
    watch(loop)
    loop(2)
    loop.loss().backward()
    loop.model.stem.bias.grad.data[0] = math.nan
    loop.optimizer.step()
    assert verdict(arena) == ("backward", None, "run/grads/stem.bias")
    assert all_finite(scene(arena)[1], "run/params/")


@pytest.mark.parametrize("on_tensor", ["weight", "output"])
def test_a_backward_hook_that_makes_a_nan(arena, watch, on_tensor):
    loop = Loop()
    watch(loop)
    loop(2)

    def spoil(tensor):
        if tensor.requires_grad:
            tensor.register_hook(lambda gradient: gradient * math.nan)

    if on_tensor == "weight":
        spoil(loop.model.head.weight)
    else:
        loop.model.head.register_forward_hook(lambda _, __, y: spoil(y))
    loop()
    assert verdict(arena)[:2] == ("backward", "head")


def test_a_module_that_only_got_a_nan_from_its_parent_is_not_blamed(arena, watch):
    loop = Loop()
    block = loop.model.blocks[0]
    watch(loop)
    loop(2)
    block.forward = lambda x: block.linear((-x.abs()).log())
    loop()
    assert verdict(arena) == ("forward", "blocks.0", "run/activations/blocks.0")


def test_an_inf_that_a_later_module_hides(arena, watch):
    class Huge(Trap):
        def forward(self, x):
            return x + torch.tensor([math.inf if self.armed else 0, 0, 0])

    loop = Loop(lambda: nn.Sequential(Huge(), nn.Linear(3, 3), nn.Tanh()))
    watch(loop)
    loop(2)
    loop.model[0].armed = True
    loop()
    assert verdict(arena) == ("forward", "0", "run/activations/0")


class Scores(nn.Module):
    def forward(self, x, mask):
        return x @ x.T + mask


class Attention(nn.Module):
    """It has an Inf in an input, in a buffer, in a parameter, in an activation and in an output."""

    def __init__(self):
        super().__init__()
        self.register_buffer("causal", torch.full((8, 8), -math.inf).triu(1))
        self.floor = nn.Parameter(torch.tensor([-math.inf, -9, -9]), requires_grad=False)
        self.linear, self.scores, self.softmax = nn.Linear(3, 3), Scores(), nn.Softmax(-1)
        self.trap = Trap()

    def forward(self, x, mask):
        scores = self.scores(self.linear(x), mask + self.causal)
        return self.trap(self.softmax(scores) @ x).maximum(self.floor), scores


def attention_loop():
    loop = Loop(Attention)
    mask = torch.rand(8, 8).masked_fill(torch.arange(8) > 5, -math.inf)
    loop.forward = lambda x: loop.model(x, mask=mask)[0]
    return loop


@pytest.mark.parametrize("fault", ["forward", "backward"])
def test_masks_raise_no_alarm_and_are_not_blamed(arena, watch, fault):
    loop = attention_loop()
    watch(loop)
    loop(3)
    with torch.no_grad():
        loop.loss()
    assert arena.snapshots() == []
    loop.model.trap.armed = fault
    loop()
    assert verdict(arena)[:2] == (fault, "trap")


def test_a_watch_that_begins_within_a_step_learns_what_is_usual(arena, watch):
    loop = Loop()
    loop.model.register_forward_pre_hook(lambda _, args: args[:1])
    loop.forward = lambda x: loop.model(x, torch.tensor([1, math.inf]))
    loop.loss().backward()
    watch(loop)
    loop.optimizer.step()
    loop()
    loop.model.blocks[0].trap.armed = "forward"
    loop()
    assert verdict(arena)[:2] == ("forward", "blocks.0.trap")


def test_a_mask_that_first_comes_with_the_fault_is_not_blamed(arena, watch):
    loop = Loop(Attention)
    loop.model.causal.zero_()
    mask = torch.zeros(8, 8)
    loop.forward = lambda x: loop.model(x, mask)[0]
    watch(loop)
    loop(2)
    mask[:, 6:] = -math.inf
    loop.model.trap.armed = "forward"
    loop()
    assert verdict(arena)[:2] == ("forward", "trap")


def scaled_steps(loop, scaler, steps):
    for _ in range(steps):
        loop.optimizer.zero_grad()
        with torch.autocast("cpu", torch.float16):
            loss = loop.loss().float()
        scaler.scale(loss).backward()
        scaler.step(loop.optimizer)
        scaler.update()


@pytest.mark.parametrize("fused", [False, True])
def test_a_scalers_overflow_is_ordinary_and_changes_nothing(arena, watch, fused):
    states = []
    for watched in (False, True):
        scaler = grad_scaler(init_scale=2.0**24, growth_interval=2)
        loop = Loop(fused=fused)
        if watched:
            watch(loop)
        scaled_steps(loop, scaler, 20)
        states.append(loop.state())
    assert scaler.get_scale() < 2**20 and arena.snapshots() == [] and states[0] == states[1]


@pytest.mark.parametrize("fault", ["forward", "backward"])
def test_a_real_fault_under_a_scaler_is_found_at_once(arena, watch, fault):
    scaler, loop = grad_scaler(init_scale=16.0), Loop()
    watch(loop)
    scaled_steps(loop, scaler, 3)
    loop.model.blocks[0].trap.armed = fault
    scaled_steps(loop, scaler, 1)
    assert verdict(arena)[:2] == (fault, "blocks.0.trap")
    assert np.array_equal(scene(arena)[1]["run/inputs/0"], batch(3))


class Restless(nn.Module):
    """It changes itself and its argument, and draws from each kind of random state."""

    def __init__(self):
        super().__init__()
        self.net, self.calls, self.seen = Net(), 0, []
        self.total, self.generator = torch.zeros(()), torch.Generator().manual_seed(1)

    def forward(self, x):
        self.calls += 1
        self.seen.append(self.calls)
        self.total += torch.rand((), generator=self.generator)
        self.net.blocks[0].trap.armed = "backward" if self.calls == 3 else None
        return self.net(x.mul_(random.random() + np.random.rand()))


def test_a_replay_sees_the_model_as_it_was_and_leaves_it_as_it_is(arena, watch):
    endings = []
    for watched in (False, True):
        random.seed(0)
        np.random.seed(0)
        loop = Loop(Restless)
        if watched:
            watch(loop)
        loop(3)
        model = loop.model
        gradients = [p.grad.numpy().tobytes() for p in model.parameters()]
        own = model.calls, model.seen, model.total.item(), model.generator.get_state().tolist()
        endings.append((loop.state(), gradients, own, random.random(), np.random.rand()))
    assert endings[0] == endings[1]
    assert verdict(arena)[:2] == ("backward", "net.blocks.0.trap")
    assert np.array_equal(scene(arena)[1]["run/inputs/0"], batch(2))


class Drifting(Net):
    """Its pass changes a parameter in place, as a codebook's running mean does."""

    def forward(self, x):
        with torch.no_grad():
            self.head.weight.mul_(0.9)
        return super().forward(x)


def test_a_replay_does_not_change_a_parameter_again(watch):
    states = []
    for watched in (False, True):
        loop = Loop(Drifting)
        if watched:
            watch(loop)
        scaled_steps(loop, grad_scaler(init_scale=2.0**24), 3)
        states.append(loop.state())
    assert states[0] == states[1]


def test_a_replay_does_not_fail_the_backward_pass_that_follows(arena, watch, monkeypatch):
    monkeypatch.setattr("npyfs.torch._replay._MOST_COPIED", 0)
    loop = Loop(Drifting)
    watch(loop)
    loop()
    loop.model.blocks[0].trap.armed = "forward"
    loop()
    assert verdict(arena)[:2] == ("forward", "blocks.0.trap")


def test_a_fault_that_does_not_come_again_is_kept_and_said_to_be_so(arena, watch):
    loop = Loop()
    factors = iter([1, 1, math.nan, 1, 1])
    loop.model.stem.register_forward_hook(lambda _, __, output: output * next(factors))
    watch(loop)
    loop(3)
    found, snapshot = scene(arena)
    assert (found["phase"], found["module"]) == ("forward", None) and "replay" in found["note"]
    assert np.array_equal(snapshot["run/inputs/0"], batch(2))


class Metric(Trap):
    __hash__ = Trap.__hash__

    def __eq__(self, other):
        return torch.ones(())  # As in torchmetrics, where == makes another metric.


def test_parts_that_the_script_calls_make_one_pass(arena, watch):
    loop = Loop(lambda: nn.ModuleDict({"a": Net(), "b": Metric(), "loss": nn.MSELoss()}))
    parts, target = loop.model, torch.zeros(8, 1)
    loop.forward = lambda x: parts["loss"](parts["b"](parts["a"](x)), target)
    watch(loop)
    loop(2)
    target[0] = math.nan
    loop()
    assert verdict(arena)[:2] == ("loss", None)
    assert np.array_equal(scene(arena)[1]["run/inputs/0"], batch(2))


def test_a_pass_that_gets_no_backward_pass(arena, watch):
    loop = Loop()
    watch(loop)
    loop(2)
    loop.model.eval().blocks[0].trap.armed = "forward"
    with torch.inference_mode():
        loop.loss()
    assert verdict(arena)[:2] == ("forward", "blocks.0.trap")


@pytest.mark.parametrize("step", [0, 2])
@pytest.mark.parametrize("records_gradient", [False, True])
def test_without_an_optimizer(arena, records_gradient, step):
    model = Net()
    with npyfs.torch.watch(arena, model, on_nan="raise"), torch.set_grad_enabled(records_gradient):
        for number in range(step):
            model(batch(number))
        model.blocks[0].trap.armed = "forward"
        with pytest.raises(FloatingPointError, match=f"step {step}, phase forward, module blocks"):
            model(batch(step))


def test_raise_comes_before_the_update_and_again_for_a_later_fault(arena, watch):
    loop = Loop()
    watch(loop, on_nan="raise")
    for step in (2, 4):
        loop(2)
        loop.model.blocks[0].trap.armed = "backward"
        with pytest.raises(FloatingPointError, match=f"step {step}, phase backward, module blocks"):
            loop()
        loop.model.blocks[0].trap.armed = None
    assert all(p.isfinite().all() for p in loop.model.parameters())
    assert arena.snapshots() == ["run-first-nan"]


@pytest.mark.parametrize("then", ["another batch", "the end"])
def test_bad_gradients_that_no_update_follows(arena, watch, then):
    loop = Loop()
    with watch(loop):
        loop(2)
        loop.model.blocks[0].trap.armed = "backward"
        loop.loss().backward()
        if then == "another batch":
            loop.loss()
            assert arena.snapshots()
    assert verdict(arena)[:2] == ("backward", "blocks.0.trap")
    assert np.array_equal(scene(arena)[1]["run/inputs/0"], batch(2))


def test_a_model_that_raises_on_a_nan(arena, watch):
    loop = Loop(lambda: nn.Sequential(nn.Linear(3, 1), Trap(), nn.Identity()))
    loop.model[2].forward = lambda x: torch.distributions.Normal(x, 1, validate_args=True).rsample()
    with pytest.raises(ValueError, match="loc"), watch(loop):
        loop(2)
        loop.model[1].armed = "forward"
        loop()
    assert verdict(arena)[:2] == ("forward", "1")


def test_the_nan_of_another_model_is_not_this_ones(arena, watch):
    loop, other = Loop(), Loop()
    watch(loop, on_nan="raise")
    other.model.blocks[0].trap.armed = "forward"
    for _ in range(2):
        loss = loop.loss()
        other()
        loss.backward()
        other()
        loop.optimizer.step()
    assert arena.snapshots() == []
