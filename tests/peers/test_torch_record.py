"""npyfs.torch.record and npyfs.torch.load."""

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch_kit import Net, batch  # noqa: E402

import npyfs.torch  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def test_diff_names_the_first_layer_that_differs(shm, cli):
    model = Net().eval()
    for side in "ab":
        with npyfs.torch.record(shm / side, model, "pass"):
            output = model(batch(0), shift=torch.ones(3))
        model.blocks[1].norm.bias.data += 1
    stored = npyfs.open(shm / "b")
    assert np.array_equal(stored["pass/activations/head"], output.detach())
    assert stored["pass/inputs/shift"].tolist() == [1, 1, 1]
    differing = [row["name"] for row in npyfs.diff(shm / "a", shm / "b") if row["status"] != "same"]
    assert differing[0] == "pass/activations/blocks.1.norm"


def test_a_recording_replaces_an_earlier_one_and_nothing_else(arena):
    model = Net()
    arena["r/params/w"] = 0
    for glob in ("*", "st*"):
        with npyfs.torch.record(arena, model, "r", glob):
            model(batch(0))
    assert sorted(arena) == ["r/activations/stem", "r/inputs/0", "r/params/w"]


def test_a_block_without_exactly_one_whole_pass(arena):
    model = Net()
    with pytest.warns(RuntimeWarning, match="not called"), npyfs.torch.record(arena, model, "r"):
        pass
    with pytest.raises(RuntimeError, match="shapes"), npyfs.torch.record(arena, model, "r"):
        model(torch.ones(8, 5))
    assert list(arena) == []
    with pytest.warns(RuntimeWarning, match="the last"), npyfs.torch.record(arena, model, "r"):
        model(batch(0))
        model(batch(1))
    assert np.array_equal(arena["r/inputs/0"], batch(1))


def bits(tensor):
    return tensor.contiguous().view(-1).view(torch.uint8).tolist()


TYPES = "float64 float16 bfloat16 complex64 int8 uint16 float8_e4m3fn float4_e2m1fn_x2".split()


@pytest.mark.parametrize("name", [name for name in TYPES if hasattr(torch, name)])
def test_load_gives_writable_copies_in_the_stored_type(arena, name):
    matrix = torch.arange(48, dtype=torch.uint8).view(getattr(torch, name)).view(2, -1)
    values = {"matrix": matrix, "empty": matrix[:0]}
    if "float4" not in name:
        values |= {"turned": matrix.T, "scalar": matrix[1, 0]}
    arena.update(values)
    for key, got in npyfs.torch.load(arena.path).items():
        expected = values.pop(key)
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
        assert not got.numel() or bits(got) == bits(expected)
    assert not values
    npyfs.torch.load(arena)["matrix"].view(torch.uint8).zero_()
    assert bits(npyfs.torch.load(arena)["matrix"]) == bits(matrix)


def test_load_fills_a_model_from_a_checkpoint(tmp_path):
    first, second = Net(), Net()
    torch.save(first.state_dict(), tmp_path / "model.pt")
    second.load_state_dict(npyfs.torch.load(tmp_path / "model.pt"))
    assert torch.equal(first.eval()(batch(0)), second.eval()(batch(0)))


def test_load_of_what_torch_has_no_type_for(arena):
    arena.update({"swapped": np.array([1, 2], ">i4"), "words": np.array(["a"]), "flag": True})
    with arena.transaction() as changes:
        changes.draft("blocks", 32, "q8_0").view("uint8")[:] = [0, 0x3C, *range(32)]
    with pytest.warns(RuntimeWarning, match="words is left out"):
        loaded = npyfs.torch.load(arena)
    assert {name: tensor.tolist() for name, tensor in loaded.items()} == {
        "swapped": [1, 2],
        "flag": True,
        "blocks": list(range(32)),
    }
