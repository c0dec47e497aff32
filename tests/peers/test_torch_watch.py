"""npyfs.torch.watch, within one process."""

import inspect
import math
import types
import warnings

import numpy as np
import pytest

from support.jobs import stopped_writer

torch = pytest.importorskip("torch")

from torch_kit import counting_backend, grad_scaler  # noqa: E402

import npyfs.torch  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Embedding(5, 3)
        self.norm = torch.nn.BatchNorm1d(3)
        self.head = torch.nn.Linear(3, 5, bias=False)
        self.head.weight = self.embed.weight
        self.unused = torch.nn.Parameter(torch.arange(6.0).reshape(2, 3).bfloat16().T)

    def forward(self):
        return self.head(self.norm(self.embed(torch.arange(4)))).square().mean()


def train(model, optimizer, steps=1):
    def closure():
        optimizer.zero_grad(set_to_none=True)
        loss = model()
        loss.backward()
        return loss

    for _ in range(steps):
        loss = optimizer.step(closure)
    return loss


@pytest.fixture
def model():
    return Model()


@pytest.fixture
def optimizer(model):
    return torch.optim.Adam(model.parameters(), lr=0.25)


@pytest.fixture
def clock(monkeypatch):
    """Time that passes only when told to, and for one second in each attempt to publish."""
    clock = types.SimpleNamespace(now=100.0, attempts=0, monotonic=lambda: clock.now)
    publish = npyfs.torch.Watch.publish

    def slow_publish(self):
        clock.now += 1
        clock.attempts += 1
        return publish(self)

    monkeypatch.setattr(npyfs.torch, "time", clock)
    monkeypatch.setattr(npyfs.torch.Watch, "publish", slow_publish)
    return clock


def test_the_whole_state_is_one_commit(arena, model, optimizer):
    npyfs.torch.watch(arena, model, optimizer, prefix="run")
    assert train(model, optimizer) > 0

    for name, value in model.state_dict().items():
        folder = "buffers" if "running" in name or "tracked" in name else "params"
        assert arena[f"run/{folder}/{name}"].tolist() == value.tolist()
    assert arena.tensor("run/params/unused").dtype == "bfloat16"
    assert "run/grads/unused" not in arena
    weight = model.embed.weight
    assert np.array_equal(arena["run/grads/head.weight"], weight.grad)
    average = optimizer.state[weight]["exp_avg"]
    assert np.array_equal(arena["run/optimizer/embed.weight/exp_avg"], average)
    assert arena["run/optimizer/param_groups/0/lr"] == 0.25
    assert arena["run/step"] == 1
    assert {arena.version(name) for name in arena} == {arena.version()}


def test_a_tensor_that_is_tied_within_a_module_has_both_names(arena, model, optimizer):
    model.norm.twin = model.norm.weight
    model.norm.register_buffer("echo", model.norm.running_mean)
    npyfs.torch.watch(arena, model, optimizer).publish()
    names = {name.split("/")[-1] for name in arena if "/optimizer/" not in name}
    assert names == {"step", *model.state_dict()}


def test_a_setting_that_no_array_can_hold_is_left_out(arena, model, optimizer):
    optimizer.param_groups[0].update(seed=2**100, notes=np.array([None]))
    npyfs.torch.watch(arena, model, optimizer).publish()
    group = "run/optimizer/param_groups/0"
    assert f"{group}/lr" in arena and f"{group}/seed" not in arena


def test_its_files_are_copies(arena, model, optimizer):
    npyfs.torch.watch(arena, model, optimizer)
    train(model, optimizer)
    arena["run/params/norm.weight"] = np.full(3, 77, "float32")
    assert not (model.norm.weight == 77).any()


def test_it_removes_what_it_no_longer_publishes_and_nothing_else(arena, model, optimizer):
    arena.update({"run/params/of_an_earlier_run": 0, "run/loss": 0, "run2/params/w": 0})
    npyfs.torch.watch(arena, model, optimizer, every=1)
    train(model, optimizer)
    assert "run/params/of_an_earlier_run" not in arena and "run/grads/norm.bias" in arena
    model.norm.bias.requires_grad = False
    train(model, optimizer)
    assert "run/grads/norm.bias" not in arena
    assert "run/loss" in arena and "run2/params/w" in arena


def test_every_overrides_the_budget(arena, model, optimizer, clock):
    watch = npyfs.torch.watch(arena, model, optimizer, every=3)
    train(model, optimizer, 8)
    assert (watch.step, watch.published, arena["run/step"]) == (8, 2, 6)
    watch.publish()
    assert arena["run/step"] == 8


@pytest.mark.parametrize(("options", "expected"), [({}, 3), ({"overhead": 0.25}, 100)])
def test_it_publishes_as_often_as_fits(arena, model, optimizer, clock, options, expected):
    watch = npyfs.torch.watch(arena, model, optimizer, **options)
    for _ in range(100):
        clock.now += 3 if options else 2.5
        train(model, optimizer)
    assert watch.published == expected


def test_a_failure_warns_once_and_training_goes_on(shm, model, optimizer, clock):
    arena = npyfs.Arena(shm / "small", size=1 << 20)
    watch = npyfs.torch.watch(arena, model, optimizer, every=1)
    train(model, optimizer)
    model.register_buffer("large", torch.zeros(1 << 20))
    with pytest.warns(RuntimeWarning, match="step 2 was not published") as caught:
        for _ in range(20):
            train(model, optimizer)
            clock.now += 1
    assert len(caught) == 1 and arena["run/step"] == 1
    assert clock.attempts == 4

    del model.large
    clock.now += 10
    train(model, optimizer)
    assert arena["run/step"] == watch.step == 22


def test_a_stopped_writer_does_not_hold_training_up(arena, model, optimizer):
    # With this handle's own patience, the test would time out.
    watch = npyfs.torch.watch(npyfs.Arena(arena.path, timeout=3600), model, optimizer)
    with stopped_writer(arena) as writer:
        with pytest.warns(RuntimeWarning, match=f"TimeoutError.*process {writer}"):
            train(model, optimizer, 5)
    watch.publish()
    assert arena["run/step"] == 5


def test_stopping_leaves_the_optimizer_as_it_was(arena, model, optimizer):
    signature = inspect.signature(optimizer.step)
    with npyfs.torch.watch(arena, model, optimizer, every=1):
        assert inspect.signature(optimizer.step) == signature
        train(model, optimizer)
    train(model, optimizer)
    assert arena["run/step"] == 1 and "step" not in vars(optimizer)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scheduler_first", [False, True])
def test_a_scheduler_works_beside_it(arena, model, optimizer, scheduler_first):
    def schedule():
        return torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)

    scheduler = schedule() if scheduler_first else None
    watch = npyfs.torch.watch(arena, model, optimizer, every=1)
    scheduler = scheduler or schedule()
    for step in range(3):
        if step == 2:
            watch.stop()
        train(model, optimizer)
        scheduler.step()
    assert arena["run/optimizer/param_groups/0/lr"] == 0.125
    assert optimizer.param_groups[0]["lr"] == 0.25 / 8


OPTIMIZERS = "SGD Adadelta Adagrad AdamW Adamax ASGD LBFGS NAdam RAdam RMSprop Rprop".split()


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_any_optimizer_will_do(arena, model, kind):
    del model.unused
    outsider = torch.nn.Parameter(torch.ones(1))
    options = {"momentum": 0.9} if kind == "SGD" else {}
    optimizer = getattr(torch.optim, kind)([*model.parameters(), outsider], lr=0.01, **options)
    npyfs.torch.watch(arena, model, optimizer, prefix="a/b", every=1)
    train(model, optimizer, 2)
    assert arena["a/b/step"] == 2
    assert any(name.startswith("a/b/optimizer/embed.weight/") for name in arena)


def test_sparse_gradients_are_published_dense(arena):
    model = torch.nn.Embedding(3, 1, sparse=True)
    optimizer = torch.optim.SparseAdam(list(model.parameters()))
    npyfs.torch.watch(arena, model, optimizer)
    model(torch.tensor([2, 2])).sum().backward()
    optimizer.step()
    assert arena["run/grads/weight"].tolist() == [[0], [0], [2]]


@pytest.mark.parametrize("options", [{"overhead": 0}, {"overhead": 2}, {"every": 0}])
def test_a_senseless_rate_is_refused(arena, model, optimizer, options):
    with pytest.raises(ValueError, match="expected"):
        npyfs.torch.watch(arena, model, optimizer, **options)


def test_an_8_bit_optimizer_and_an_int8_layer_show_their_parts(arena):
    quantization = pytest.importorskip("torchao.quantization")
    state_type = pytest.importorskip("torchao.optim.subclass_8bit").OptimState8bit
    model = torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.Linear(32, 256))
    quantization.quantize_(model[0], quantization.Int8WeightOnlyConfig())
    optimizer = pytest.importorskip("torchao.optim").AdamW8bit(model[1].parameters())
    watch = npyfs.torch.watch(arena, model, optimizer, history=1, on_nan="raise")
    model(torch.ones(1, 32)).sum().backward()
    with torch.compiler.set_stance("force_eager"):
        optimizer.step()
    watch.stop()

    average = optimizer.state[model[1].weight]["exp_avg"]
    assert isinstance(average, state_type)
    assert np.array_equal(arena["run/optimizer/1.weight/exp_avg/codes"], average.codes)
    layer = {arena.tensor(name).dtype for name in arena if name.startswith("run/params/0.weight/")}
    assert "int8" in layer and "run/params/1.weight" in arena


@pytest.mark.parametrize("on_demand", [False, True])
def test_a_tensor_that_cannot_be_stored_is_left_out_with_one_warning(
    arena, model, optimizer, on_demand
):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        model.register_buffer("ragged", torch.nested.nested_tensor([torch.ones(1), torch.ones(2)]))
    with npyfs.torch.watch(arena, model, optimizer, every=1, on_demand=on_demand):
        with pytest.warns(RuntimeWarning, match="run/buffers/ragged is left out") as caught:
            train(model, optimizer, 3)
        assert len(caught) == 1 and arena["run/step"] == 3


def test_steps_that_a_scaler_skips_are_seen_and_shown(arena, model, optimizer):
    del model.unused
    scaler = grad_scaler(init_scale=4.0)
    npyfs.torch.watch(arena, model, optimizer, every=1)
    with pytest.warns(RuntimeWarning, match="stalled at step 1") as caught:
        for factor in [1, math.nan, math.nan, math.nan, math.nan]:
            scaler.scale(model() * factor).backward()
            scaler.step(optimizer)
            scaler.update()
    assert (len(caught), arena["run/step"], arena["run/skipped_steps"]) == (1, 1, 4)
    assert np.isnan(arena["run/grads/norm.bias"]).all()


@pytest.mark.skipif(not hasattr(torch, "compiler"), reason="no torch.compile")
@pytest.mark.parametrize("directly", [False, True])
def test_a_compiled_step_is_compiled_without_npyfs(arena, model, directly):
    del model.unused
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    watch = npyfs.torch.watch(arena, model, optimizer, every=1)
    graphs = []
    step = optimizer.step if directly else lambda: optimizer.step()
    step = torch.compile(step, backend=counting_backend(graphs))
    for _ in range(3):
        model().backward()
        step()
    assert (watch.published, arena["run/step"]) == (3, 3)
    assert len(graphs) == 1 and "npyfs" not in graphs[0].print_readable(False)


def test_nothing_is_copied_while_a_cuda_graph_is_captured(arena, model, optimizer, monkeypatch):
    """There need be no GPU: torch is only made to say so."""
    watch = npyfs.torch.watch(arena, model, optimizer, every=1, on_nan="raise", history=1)
    capturing = types.SimpleNamespace(is_initialized=lambda: True)
    capturing.is_current_stream_capturing = lambda: True
    with monkeypatch.context() as patch:
        patch.setattr(npyfs.torch._taps, "_cuda", capturing)
        train(model, optimizer)
    assert (watch.step, watch.published) == (1, 0)
    train(model, optimizer)
    assert arena["run/history/step"].tolist() == [2]
