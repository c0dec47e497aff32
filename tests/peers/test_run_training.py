"""npyfs run of scripts that know nothing of npyfs."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import npyfs
from support import PROGRAM
from support.mounts import eventually

torch = pytest.importorskip("torch")

import unchanged_script  # noqa: E402
from test_training import torchrun  # noqa: E402
from unchanged_script import BAD_BATCH, FAULTS, ROWS, STEP  # noqa: E402

CULPRITS = {"parameter": "head", "forward": "trap", "backward": "trap"}


@pytest.mark.parametrize(
    ("kind", "package", "holder", "argument"),
    [
        ("plain", "torch", "", "0"),
        ("trainer", "transformers", "", "x"),
        ("lightning", "lightning", "body.", "0"),
    ],
)
def test_each_fault_is_named(cli, arena, tmp_path, kind, package, holder, argument):
    if not importlib.util.find_spec(package):
        pytest.skip(f"{package} is not installed")
    command = [sys.executable, unchanged_script.__file__, tmp_path, kind]
    said = cli("run", "--arena", arena.path, *command, timeout=280).stderr

    assert len(arena.snapshots()) == said.count("first NaN or Inf") == len(FAULTS) - 1, said
    assert "found nothing" not in said and " failed" not in said
    for number, fault in enumerate(FAULTS[:-1]):
        snapshot = arena.open_snapshot(f"rank{number}-first-nan")
        found = snapshot.metadata[f"rank{number}/first_nan"]
        module = holder + CULPRITS[fault] if fault in CULPRITS else None
        assert (found["step"], found["phase"], found["module"]) == (STEP, fault, module), said
        expected = unchanged_script.rows(fault).split(ROWS)[BAD_BATCH]
        np.testing.assert_array_equal(snapshot[f"rank{number}/inputs/{argument}"], expected)
        assert not np.isfinite(snapshot[found["tensor"]]).all()
        losses = snapshot[f"rank{number}/history/loss"]
        assert len(losses) == STEP and (losses > 0).all()


CRASH = """
import gc, os, weakref
import npyfs, torch
from torch import nn

def watched():
    store = npyfs.open(os.environ["NPYFS_RUN_ARENA"])
    return int(store["run/step"]), {n.split("/")[2].split(".")[0] for n in store if "/params/" in n}

def probe():
    model = nn.Linear(1, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    model(torch.ones(1)).backward()
    optimizer.step()
    assert watched() == (1, {"weight", "bias"})
    return model, optimizer

def main():
    first = weakref.ref(probe()[0])
    gc.collect()
    assert first() is None
    gain = torch.ones(1, requires_grad=True)
    encoder, decoder, teacher = nn.Linear(2, 3), nn.Linear(3, 1), nn.Linear(2, 1)
    optimizer = torch.optim.SGD([*encoder.parameters(), *decoder.parameters(), gain], 1e-6)
    for step in range(200):
        if step == 3:
            assert watched() == (3, {"encoder", "decoder", "gain"})
            kept = probe()
        x = torch.full((1, 2), float(step))
        loss = (teacher(x) - gain * decoder(encoder(x))).sum()
        assert step < 150, "enough"
        loss.backward()
        optimizer.step()
main()
"""


def test_the_watch_follows_the_model_that_trains_and_a_crash_leaves_a_snapshot(cli, arena):
    done = cli("run", "--arena", arena.path, sys.executable, "-c", CRASH, check=False, timeout=280)
    assert done.returncode == 1 and "AssertionError: enough" in done.stderr
    snapshot = arena.open_snapshot("run-crash")
    assert snapshot["run/step"] == 150 and snapshot["run/inputs/0"].tolist() == [[150, 150]]
    modules = {name.split("/")[2].split(".")[0] for name in snapshot if "/params/" in name}
    assert modules == {"encoder", "decoder", "gain"} and list(arena) == []


TWO_OPTIMIZERS = """
import os, threading
import npyfs, torch
from torch import nn

store, seen = npyfs.open(os.environ["NPYFS_RUN_ARENA"]), []
reader = threading.Thread(target=lambda: seen.append(dict(store.freeze())))
model = nn.Sequential(nn.Linear(1, 1), nn.Linear(1, 1, bias=False))
optimizers = [torch.optim.SGD(part.parameters(), 1) for part in model]

def step(count=2):
    model(torch.ones(1))
    for parameter in model.parameters():
        parameter.grad = -torch.ones_like(parameter)
    for optimizer in optimizers[:count]:
        optimizer.step()

nn.utils.vector_to_parameters(torch.zeros(3), model.parameters())
step()
reader.start()
while reader.is_alive():
    step()
[state] = seen
assert state["run/params/0.weight"] == state["run/params/1.weight"] == state["run/step"]

# The second may stop coming.
before = store["run/step"]
step(1), step(1), step()
assert store["run/step"] == before + 3
"""


def test_a_step_ends_with_the_last_optimizer_of_the_model(cli, arena):
    done = cli("run", "--arena", arena.path, sys.executable, "-c", TWO_OPTIMIZERS, timeout=280)
    assert "npyfs:" not in done.stderr


def test_two_ranks_are_read_and_a_nan_on_one_is_kept(request, arena, tmp_path):
    kinds = ["ddp", "zero", "fsdp"]
    script = Path(__file__).with_name("two_ranks.py")
    command = [PROGRAM, "run", "--arena", arena.path, sys.executable, *torchrun(2), script, *kinds]
    log = tmp_path / "log"
    with open(log, "w") as output:
        environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "TMPDIR": str(tmp_path)}
        job = subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=output, stderr=output)
    request.addfinalizer(lambda: (job.terminate(), job.wait()))

    def read_both(kind):
        names = {f"rank{rank}/params/{kind}.0.weight" for rank in (0, 1)}
        eventually(lambda: job.poll() is not None or names <= set(arena), kind, timeout=240)
        assert job.poll() is None, log.read_text()
        state = dict(npyfs.open(arena.path).freeze())
        lr = "rank1/optimizer/param_groups/0/lr"
        arena.update({lr: 0.0})
        bias = f"rank1/params/{kind}.0.bias"
        if kind == "fsdp":
            arena[bias] = np.float32([5, 6])
            assert arena[bias].tolist() == [5, 6]
        assert arena[lr] == 0
        (tmp_path / f"go-{kind}").touch()
        return state

    states = {kind: read_both(kind) for kind in kinds}
    assert job.wait(timeout=120) == 0, log.read_text()
    assert log.read_text().count("a write changes only this rank") == len(kinds)

    for number, (kind, state) in enumerate(states.items()):
        for rank in ("rank0", "rank1"):
            assert state[f"{rank}/params/{kind}.0.weight"].shape == (2 if kind == "fsdp" else 4, 4)
            assert state[f"{rank}/activations/{kind}.2"].shape == (3, 2)
        ending = "first-nan" + (f"-{number + 1}" if number else "")
        scenes = [arena.open_snapshot(f"rank{rank}-{ending}") for rank in (0, 1)]
        found = [scene.metadata[f"rank{rank}/first_nan"] for rank, scene in enumerate(scenes)]
        assert (found[1]["phase"], found[1]["tensor"]) == ("input", "rank1/inputs/0")
        assert (found[0]["phase"], found[0]["module"]) == ("backward", None)
        assert found[0]["step"] == found[1]["step"] and "rank" in found[0]["note"]
        assert not any(name.startswith("rank0/") for name in scenes[1])

    # Each parameter's state is on one rank.
    averages = [name.partition("/")[2] for name in states["zero"] if name.endswith("/exp_avg")]
    assert len(averages) == len(set(averages)) == 4
