"""Jobs in JAX, PyTorch and C serve their state."""

import contextlib
import json
import os
import re
import shlex
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
from numpy.testing import assert_allclose

import npyfs
from npyfs._wrap import describe
from support import ROOT
from support.mounts import eventually

# Each step takes a tenth off the distance to the target, so one step's values can be told.
JAX_LOOP = """
import sys, time
import jax, jax.numpy as jnp
import npyfs

def train_step(state):
    gradient = jax.grad(lambda w: 0.5 * jnp.sum((w - 1) ** 2))(state["params"]["w"])
    w = state["params"]["w"] - 0.001 * gradient
    return {"step": state["step"] + 1, "params": {"w": w}, "copies": [w.astype(jnp.bfloat16), None]}

train_step = jax.jit(train_step, donate_argnums=0)
copies = [jnp.zeros((64, 8), jnp.bfloat16), None]
state = {"step": jnp.int32(0), "params": {"w": jnp.zeros((64, 8))}, "copies": copies}
arena = npyfs.Arena(sys.argv[1])
while True:
    state = train_step(state)
    arena.serve(state, prefix="run")
    time.sleep(0.002)
"""


@contextlib.contextmanager
def running(command, arena, name, **options):
    with subprocess.Popen(command, **options) as job:
        try:
            eventually(lambda: name in arena or job.poll() is not None, "the job", timeout=200)
            yield
            assert job.poll() is None
        finally:
            job.kill()


@pytest.mark.skipif(not find_spec("jax"), reason="no JAX")
def test_a_jax_loop_that_donates_its_state(arena):
    with running(
        [sys.executable, "-W", "error::RuntimeWarning", "-c", JAX_LOOP, arena.path],
        arena,
        "run/step",
    ):
        states = [arena.freeze() for _ in range(3)]
    assert len({int(state["run/step"]) for state in states}) == 3
    for state in states:
        assert list(state) == ["run/copies/0", "run/params/w", "run/step"]
        assert state.tensor("run/copies/0").dtype == "bfloat16"
        assert_allclose(state["run/params/w"], 1 - 0.999 ** int(state["run/step"]), rtol=1e-4)
        assert_allclose(state["run/copies/0"], state["run/params/w"], rtol=2**-8)


def test_the_manuals_c_program(shm, build, cli):
    page = (ROOT / "man/npyfs_offer.3").read_text()
    source = re.search(r"^\.Bd -literal\n(.*?)^\.Ed", page, re.M | re.S)[1].replace("\\e", "\\")
    endless = source.replace(" && step <= 10000", "")
    compiler = shlex.split(os.environ.get("CC", "cc"))
    linking = [f"-L{build}", f"-Wl,-rpath,{build}", "-lnpyfs", "-o", shm / "job"]
    command = [*compiler, f"-I{ROOT}/include", "-xc", "-", *linking]
    subprocess.run(command, input=endless, text=True, check=True)

    with npyfs.Arena(shm / "heat") as arena, running([shm / "job"], arena, "rod", cwd=shm):
        first, second = arena.freeze(), arena.freeze()
        rod, step = json.loads(cli("show", "--json", arena.path).stdout)["tensors"]
    assert 0 < first["step"] < second["step"] < step["max"]
    assert first["rod"][0] == rod["max"] == 100 and (np.diff(second["rod"]) <= 0).all()


def test_torch_tensors_are_listed_as_they_are_served(arena):
    torch = pytest.importorskip("torch")
    matrix = torch.arange(6.0).reshape(2, 3)
    state = [
        torch.nn.Parameter(matrix),
        matrix.to(torch.bfloat16).T,
        matrix.to_sparse(),
        torch.tensor(True),
        npyfs.Tensor(matrix.to(torch.bfloat16)),
    ]
    if hasattr(torch, "float4_e2m1fn_x2"):
        state.append(torch.zeros(2, 3, dtype=torch.uint8).view(torch.float4_e2m1fn_x2))
    with pytest.warns(RuntimeWarning, match="meta is left out"):
        arena.serve({"t": state, "meta": matrix.to("meta")})
    for number, value in enumerate(state):
        served = arena.tensor(f"t/{number}")
        assert describe(value) == (served.dtype, served.shape)
    assert_allclose(arena["t/1"], matrix.T)
