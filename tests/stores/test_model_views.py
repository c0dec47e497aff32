"""model.safetensors and model.irpa, and a model folder's other files."""

import errno
import json
import mmap
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import npyfs
from support import stores
from support.mounts import eventually


def sample(rng):
    """Tensors on both sides of the size from which a reply points into the arena."""
    sizes = {"big": 100_000, "empty": 0, "deep/er/x": 70_001, "deep/y": 3, 'odd "\u03c0"': 5}
    kinds = rng.permutation(["f4", "u1", ">i8", "f2", "?"])
    tensors = {name: rng.integers(0, 9, n).astype(k) for (name, n), k in zip(sizes.items(), kinds)}
    return {**tensors, "fortran": np.asfortranarray(rng.normal(size=(300, 200)))}


@pytest.mark.parametrize("name", ["model.safetensors", "model.irpa"])
@pytest.mark.parametrize("seed", range(3))
def test_any_range_of_a_view_is_that_of_the_export(cli, mount, arena, shm, tmp_path, name, seed):
    rng = np.random.default_rng(seed)
    arena.update(sample(rng))
    arena.set_metadata({"step": seed})
    mnt = mount("--arena", shm / "arena")
    for folder in mnt.path, mnt / "deep":
        cli("export", folder, tmp_path / name)
        expected = (tmp_path / name).read_bytes()
        assert (folder / name).stat().st_size == len(expected) and name not in os.listdir(folder)
        with open(folder / name, "rb", buffering=0) as file:
            for offset, size in rng.integers(0, len(expected) + 99, (40, 2)):
                assert os.pread(file.fileno(), size, offset) == expected[offset : offset + size]
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
                assert mapped[:] == expected
    assert sorted(npyfs.open(tmp_path / name)) == ["er/x", "y"]


def test_an_open_view_is_of_one_commit(mount, arena, shm, tmp_path):
    arena.update({"a": np.zeros(100_000), "b": np.zeros(3)})
    mnt = mount("--arena", shm / "arena")
    (mnt / ".snapshots/s").mkdir()
    before = (mnt / "model.safetensors").read_bytes()
    with open(mnt / "model.safetensors", "rb") as file:
        arena.update({"a": np.ones(100_000), "b": np.ones(3)})
        shutil.copy(mnt / "model.safetensors", tmp_path / "same-size")
        arena["c"] = np.ones(1)
        shutil.copy(mnt / "model.safetensors", tmp_path / "larger")
        assert file.read() == before == (mnt / ".snapshots/s/model.safetensors").read_bytes()
    assert [array.min() for array in npyfs.open(tmp_path / "same-size").values()] == [1, 1]
    assert len(npyfs.open(tmp_path / "larger")) == 3


def test_the_arrays_of_a_log_are_tensors(mount, tmp_path):
    mnt = mount()
    with open(mnt / "log.npy", "wb") as file:
        np.save(file, 1.0)
        np.save(file, 2.0)
    shutil.copy(mnt / "model.safetensors", tmp_path / "o")
    assert dict(npyfs.open(tmp_path / "o")) == {"log/0": 1, "log/1": 2}


def test_a_tensor_that_the_format_cannot_hold_is_named(mount):
    mnt = mount()
    np.save(mnt / "words.npy", ["a"])
    with pytest.raises(OSError) as failure:
        (mnt / "model.safetensors").read_bytes()
    assert failure.value.errno == errno.EINVAL and "words: safetensors cannot hold" in mnt.errors()


JOB = """
import itertools, sys, numpy as np, npyfs
arena = npyfs.Arena(sys.argv[1])
for step in itertools.count():
    state = {f"layer{i}": np.full(80_000 if i % 2 else 10, step, "f4") for i in range(6)}
    if sys.argv[2] == "offers":
        arena.serve({"params": state}, prefix="run")
    else:
        arena.update({f"run/params/{name}": array for name, array in state.items()})
"""


@pytest.mark.parametrize("job_mode", ["publishes", "offers"])
def test_each_copy_holds_one_step_of_a_job(mount, shm, job_mode):
    mnt = mount("--arena", shm / "arena")
    with subprocess.Popen([sys.executable, "-c", JOB, shm / "arena", job_mode]) as job:
        try:
            eventually((mnt / "run/params").exists, "the job's first step", 60)
            steps = []
            for _ in range(100):
                subprocess.run(["cp", mnt / "run/params/model.safetensors", shm / "o"], check=True)
                with npyfs.open(shm / "o") as copy:
                    assert len(copy) == 6
                    (step,) = np.unique(np.concatenate(list(copy.values())))
                steps.append(step)
                (shm / "o").unlink()
        finally:
            job.kill()
    assert steps == sorted(steps) and steps[0] < steps[-1]


@pytest.fixture
def model(tmp_path):
    folder = tmp_path / "model"
    (folder / "1_Pooling").mkdir(parents=True)
    stores.write(folder / "model.safetensors", stores.safetensors_of({"w": ("U8", [1], b"7")}))
    for name in "config.json", "1_Pooling/config.json", ".secret", "flax_model.msgpack":
        (folder / name).write_text(json.dumps({"name": name}))
    return folder


def test_a_models_other_files_open_but_are_not_listed(mount, model, tmp_path):
    mnt = mount("-o", f"overlay={tmp_path / 'edits'}", model)
    (mnt / ".snapshots/s").mkdir()
    assert [name for name in os.listdir(mnt) if name[0] != "."] == ["w.npy"]
    for name in "config.json", "1_Pooling/config.json":
        assert (mnt / name).read_text() == (model / name).read_text()
        assert (mnt / ".snapshots/s" / name).read_text() == (model / name).read_text()
    assert not (mnt / ".secret").exists() and not (mnt / "flax_model.msgpack").exists()

    with pytest.raises(OSError):
        (mnt / "config.json").write_text("{}")
    assert json.loads((model / "config.json").read_text()) == {"name": "config.json"}
    (model / "config.json").write_text("[]")
    eventually(lambda: (mnt / "config.json").read_text() == "[]", "the new config")


def test_other_files_follow_a_scope_and_need_a_config(mount, model):
    assert (mount(f"base={model}") / "base/config.json").is_file()
    assert not (mount("-o", "noviews", model) / "config.json").exists()
    (model / "config.json").rename(model / "notes.txt")
    assert not (mount(model) / "notes.txt").exists()


def test_a_mount_over_its_own_model_does_not_wait_for_itself(mount, model):
    assert json.loads((mount("-o", "nonempty", model, at=model) / "config.json").read_text())


def random_config(seed, keys):
    rng = np.random.default_rng(seed)

    def value(depth):
        kind = rng.integers(4 if depth < 3 else 2) if depth else 3
        if kind < 2:
            return [float("inf"), str(rng.choice(keys))][kind]
        items = {str(key): value(depth + 1) for key in rng.permutation(keys)[: rng.integers(7)]}
        return list(items.values()) if kind == 2 else items

    return json.dumps(value(0), indent=[None, 2][seed % 2])


@pytest.mark.parametrize("seed", range(8))
def test_a_new_type_reaches_the_config_of_each_part_and_no_other_object(cli, model, tmp_path, seed):
    config = random_config(seed, ["dtype", "torch_dtype", "model_type", "b", "},{", 'a"dtype'])
    (model / "config.json").write_text(config)
    cli("export", "--model", "--dtype", "float16", model, tmp_path / "out")

    def retyped(members):
        return members | {key: "float16" for key in ("dtype", "torch_dtype") if key in members}

    parts = json.loads(config, object_hook=lambda o: retyped(o) if "model_type" in o else o)
    assert json.loads((tmp_path / "out/config.json").read_text()) == retyped(parts)


@pytest.mark.parametrize("seed", range(8))
def test_a_dequantized_models_config_loses_its_quantization(cli, model, tmp_path, seed):
    keys = ["quantization_config", "quantization", 'a"quantization', "b", "},{", "\\"]
    config = random_config(seed, keys)
    (model / "config.json").write_text(config)
    cli("export", "--model", "--dequantize", model, tmp_path / "out")
    expected = json.loads(config, object_hook=lambda o: {k: o[k] for k in o if k not in keys[:2]})
    assert json.loads((tmp_path / "out/config.json").read_text()) == expected
