"""watch with on_demand, activations and history, and that none of it changes the run."""

import copy
import errno
import io
import math
import pickle

import numpy as np
import pytest

from support.jobs import in_thread

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch_kit import Loop, Net, batch, counting_backend, frozen, while_stepping  # noqa: E402

import npyfs.torch  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

EVERYTHING = {"activations": "*", "on_nan": "snapshot", "history": 5, "writable": True}
needs_compile = pytest.mark.skipif(not hasattr(torch, "compiler"), reason="no torch.compile")


def read(arena, name):
    return npyfs.open(arena.path)[name]


def test_everything_is_listed_after_the_first_step_and_takes_no_room(arena):
    loop = Loop()
    arena["run/params/of_an_earlier_run"] = 0
    with loop.watch(arena, **EVERYTHING) as watch:
        loop.loss().backward()
        assert list(arena) == ["run/params/of_an_earlier_run"]
        loop.optimizer.step()
        names = {name.removeprefix("run/") for name in arena}
        assert names >= {"step", "pause_at", "inputs/0", "activations/blocks.1", "history/step"}
        assert names >= {"grads/head.bias", "optimizer/head.bias/exp_avg", "params/head.bias"}
        assert "params/of_an_earlier_run" not in names and watch.published == 0
        assert np.array_equal(arena["run/params/head.weight"], loop.model.head.weight.detach())
    assert list(arena) == []


def test_a_reader_gets_one_step_with_the_activations_of_its_pass(arena):
    loop = Loop()
    loop.model.eval()
    before = {}

    def step():
        before[loop.batches + 1] = copy.deepcopy(loop.model)
        loop()

    with loop.watch(arena, activations="blocks.?.[ln]*"):
        step()
        got = while_stepping(step, frozen, arena.path)
    number = int(got["run/step"])
    assert np.array_equal(got["run/inputs/0"], batch(number - 1))
    twin = before[number]
    # The ReLU after it works in place, so this has to be a copy.
    expected = twin.blocks[0].norm(twin.blocks[0].linear(twin.stem(batch(number - 1))))
    assert np.array_equal(got["run/activations/blocks.0.norm"], expected.detach())
    assert sum("/activations/" in name for name in got) == 4


class Twice(nn.Module):
    def __init__(self):
        super().__init__()
        self.z, self.rnn, self.a = nn.Linear(3, 3), nn.LSTM(3, 3), nn.Linear(3, 1)
        self.skips = False

    def forward(self, x, *, extra):
        x = self.z(self.z(x)) + extra["scale"]
        return self.a(x if self.skips else self.rnn(x)[0])


def twice_loop():
    loop = Loop(Twice)
    loop.forward = lambda x: loop.model(x, extra={"scale": torch.ones(3), "note": "text"})
    return loop


COMPUTED = "z z~1 rnn/0 rnn/1/0 rnn/1/1 a".split()


@pytest.mark.parametrize("on_demand", [False, True])
def test_names_follow_the_computation(arena, cli, on_demand):
    loop = twice_loop()
    with loop.watch(arena, activations="*", on_demand=on_demand):
        loop()
        names = [line.split()[0] for line in cli("ls", arena.path).stdout.splitlines()]
    assert [n for n in names if "activations" in n] == [f"run/activations/{n}" for n in COMPUTED]
    assert [n for n in names if "inputs" in n] == ["run/inputs/0", "run/inputs/extra/scale"]


def test_a_watch_that_begins_within_a_step_lists_the_next_pass(arena):
    loop = Loop()
    loop.loss().backward()
    with loop.watch(arena, activations="*"):
        loop.optimizer.step()
        loop()
        assert {"run/inputs/0", "run/activations/head"} <= set(arena)


def test_a_module_that_the_next_pass_skips_is_missing(arena):
    loop = twice_loop()
    with loop.watch(arena, activations="*"):
        loop()
        loop.model.skips = True
        with pytest.raises(KeyError):
            while_stepping(loop, read, arena, "run/activations/rnn/0")


def test_an_evaluation_is_a_safe_point_and_shapes_may_change(arena):
    loop = Loop()

    def evaluate():
        with torch.no_grad():
            loop.model(batch(0)[:5])

    with loop.watch(arena, activations="*"):
        loop(2)
        assert while_stepping(evaluate, read, arena, "run/activations/head").shape == (5, 1)
    with loop.watch(arena):
        loop()
        assert while_stepping(evaluate, read, arena, "run/step") == 1


def test_the_jobs_own_read_of_an_activation_does_not_wait(arena):
    loop = Loop()
    with loop.watch(arena, activations="*"):
        loop()
        with pytest.raises(OSError, match="not captured") as caught:
            arena["run/activations/head"]
    assert caught.value.errno == errno.ENODATA


def test_without_an_optimizer_steps_are_forward_passes(shm):
    model = Net().eval()
    with npyfs.torch.watch(shm / "new", model, every=1, activations="head"), torch.no_grad():
        outputs = [model(batch(number)) for number in range(3)]
    stored = npyfs.open(shm / "new")
    assert stored["run/step"] == 3 and np.array_equal(stored["run/activations/head"], outputs[2])


def test_publish_keeps_the_final_state_of_a_run_on_demand(arena):
    loop = Loop()
    with loop.watch(arena) as watch:
        loop(2)
        watch.publish()
    assert arena["run/step"] == 2 and arena["run/params/head.bias"] == loop.model.head.bias.item()


@pytest.mark.parametrize("on_demand", [False, True])
def test_history_holds_the_last_steps(arena, on_demand):
    loop = Loop()
    loop.model.spare = nn.Linear(1, 1).bfloat16()
    weight, expected = loop.model.stem.weight, []
    with loop.watch(arena, history=5, on_demand=on_demand, every=70) as watch:
        for number in range(70):
            watch.log(before=number)
            loop.optimizer.zero_grad()
            loss = loop.loss()
            watch.log(loss=loss)
            loss.backward()
            loop.optimizer.step()
            watch.log(after=number)
            if number == 66:
                watch.log(once=np.float32(0.5))
            expected.append([loss.item(), weight.grad.norm().item(), weight.norm().item()])
        watch.publish()
    history = {name.removeprefix("run/history/"): arena[name] for name in arena}
    assert history["step"].tolist() == [66, 67, 68, 69, 70] and history["step"].dtype == "int64"
    assert history["before"].tolist() == history["after"].tolist() == [65, 66, 67, 68, 69]
    np.testing.assert_array_equal(history["once"], [math.nan, 0.5, math.nan, math.nan, math.nan])
    got = [history[name] for name in ("loss", "grad_norm/stem.weight", "param_norm/stem.weight")]
    np.testing.assert_allclose(np.transpose(got), expected[-5:], rtol=1e-6)
    assert history["param_norm/spare.bias"][0] == abs(loop.model.spare.bias.item())


def test_log_refuses_what_is_no_number(arena):
    with Loop().watch(arena, history=1) as watch:
        with pytest.raises(TypeError, match="not one number"):
            watch.log(loss=torch.ones(2))
        with pytest.raises(ValueError, match="history/step"):
            watch.log(step=1)
    with Loop().watch(arena) as watch, pytest.warns(RuntimeWarning, match="history=0"):
        watch.log(loss=1)


@pytest.mark.parametrize("options", [{"on_nan": "stop"}, {"history": -1}, {"activations": True}])
def test_a_senseless_argument_is_refused(arena, options):
    with pytest.raises((ValueError, TypeError), match="expected"):
        Loop().watch(arena, **options)


@pytest.mark.parametrize("reentrant", [None, False, True])
def test_a_run_that_is_read_ends_with_the_same_bits(arena, reentrant):
    watched = Loop(lambda: Net(reentrant))
    with watched.watch(arena, **EVERYTHING):
        watched()
        for _ in range(3):
            got = while_stepping(watched, frozen, arena.path)
    ending = watched.state()
    plain = Loop(lambda: Net(reentrant))
    plain(watched.batches)
    assert plain.state() == ending
    # A checkpoint's second run is no second call.
    assert "run/activations/blocks.1.drop" in got and not any("~" in name for name in got)


class Rows:
    """The workers call the model too, and what they do with it is not the job's doing."""

    def __init__(self, model):
        self.model = model

    def __len__(self):
        return 32

    def __getitem__(self, index):
        with torch.no_grad():
            self.model(batch(0) * math.nan)
        return torch.randn(3)


@pytest.mark.filterwarnings("ignore:.*(fork|worker)")
def test_forked_loaders_change_nothing(arena):
    def train(loop, between):
        options = {"batch_size": 8, "num_workers": 2, "multiprocessing_context": "fork"}
        for _ in range(2):
            for x in torch.utils.data.DataLoader(Rows(loop.model), shuffle=True, **options):
                loop.optimizer.zero_grad()
                loop.loss(x).backward()
                loop.optimizer.step()
                between()
        return loop.state()

    expected, loop, readers = train(Loop(), lambda: None), Loop(), []
    with loop.watch(arena, **EVERYTHING):
        assert train(loop, lambda: readers.append(in_thread(frozen, arena.path))) == expected
        while_stepping(loop, lambda: [reader.result() for reader in readers])
    assert all("run/activations/head" in reader.result() for reader in readers)
    assert arena.snapshots() == []


def test_the_fused_path_of_attention_stays_on(arena):
    torch.manual_seed(0)
    model = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    x = torch.randn(2, 5, 8)
    with torch.no_grad():
        expected = model(x)
        with npyfs.torch.watch(arena, model, activations="*"):
            assert torch.equal(model(x), expected)


def test_a_watched_model_can_be_copied_and_pickled_and_torch_is_left_as_it_was(arena):
    loop, call = Loop(), nn.Module.__call__
    with loop.watch(arena, **EVERYTHING):
        loop()
        assert b"npyfs" not in pickle.dumps(loop.model)
        torch.save(loop.optimizer.state_dict(), io.BytesIO())
        copy.deepcopy(loop.model)(batch(0) * math.nan)
    assert arena.snapshots() == [] and nn.Module.__call__ is call


@needs_compile
@pytest.mark.parametrize("how", ["before", "after", "in place", "function", "blocks"])
def test_nothing_recompiles(arena, how):
    graphs, loop = [], Loop()
    options = {"backend": counting_backend(graphs), "fullgraph": True}
    if how == "before":
        loop.forward = torch.compile(loop.model, **options)
    with loop.watch(arena, **EVERYTHING):
        if how == "after":
            loop.forward = torch.compile(loop.model, **options)
        elif how == "in place":
            loop.model.compile(**options)
        elif how == "function":
            loop.forward = torch.compile(lambda x: loop.model(x), **options)
        elif how == "blocks":
            for block in loop.model.blocks:
                block.compile(**options)
        loop(3)
        got = while_stepping(loop, frozen, arena.path)
        ending, steps = loop.state(), loop.batches
        loop.loss(batch(0) * math.nan).backward()
    assert len(graphs) == 1

    plain = Loop()
    plain(steps)
    assert plain.state() == ending
    outside = ["blocks.0", "blocks.1", "head", "stem"] if how == "blocks" else []
    assert sorted(name.split("/")[-1] for name in got if "/activations/" in name) == outside
    assert ("run/inputs/0" in got) == (how != "function")
    found = arena.open_snapshot("run-first-nan").metadata["run/first_nan"]
    assert found["phase"] == ("loss" if how == "function" else "input")


@needs_compile
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
def test_calls_that_only_trace_the_model_are_not_passes(arena):
    loop = Loop(lambda: nn.Sequential(nn.Linear(3, 1)))
    model, bad = loop.model, batch(0) * math.nan
    with loop.watch(arena, **EVERYTHING):
        loop()
        torch.jit.trace(model, bad, check_trace=False)
        torch.fx.symbolic_trace(model)
        torch.func.vmap(model)(bad)
        with torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True):
            model(torch.ones(8, 3))
        loop()
        assert arena.snapshots() == []
        model(bad)
        assert arena.snapshots() == ["run-first-nan"]


@needs_compile
def test_a_fault_is_found_inside_a_compiled_model(arena):
    loop = Loop()
    loop.forward = torch.compile(loop.model, backend=counting_backend([]))
    with loop.watch(arena, on_nan="raise"), pytest.raises(FloatingPointError, match="1.trap"):
        loop(2)
        loop.model.blocks[1].trap.armed = "backward"
        loop()
