"""npyfs.diff, and a store's table for Jupyter."""

import re

import numpy as np
import pytest

import npyfs
from support.differences import assert_agrees

A = np.arange(12, dtype="f4").reshape(3, 4)


def test_every_kind_of_source(arena, tmp_path):
    arena["w"] = A
    np.savez(tmp_path / "m.npz", w=A)
    b = (A + (A == 6)).T.copy().T
    for a in (
        arena,
        arena.freeze(),
        arena.path,
        tmp_path / "m.npz",
        {"w": A},
        A,
        arena.tensor("w"),
    ):
        (row,) = npyfs.diff(a, {"w": b}, atol=0.5)
        assert (row["name"], row["worst_index"]) == ("w", [1, 2])
        assert_agrees(row, A, b, atol=0.5)


def test_a_state_dict_in_its_stored_types():
    torch = pytest.importorskip("torch")
    state = torch.nn.Linear(5, 3).state_dict()
    rounded = {f"module.{name}": value.bfloat16() for name, value in state.items()}
    rows = npyfs.diff(rounded, state, rtol=2**-8)
    assert [(row["name"], row["status"]) for row in rows] == [
        ("weight", "close"),
        ("bias", "close"),
    ]


def test_odd_names_and_empty_sources():
    names = ["a\0b", "../x", "π", "a", "a/b"]
    rows = npyfs.diff(dict.fromkeys(names, A), {})
    assert sorted((row["name"], row["status"]) for row in rows) == [
        (n, "only_a") for n in sorted(names)
    ]
    assert npyfs.diff({}, {}) == []


def test_refusals(tmp_path):
    for tolerance in (-1, np.nan, np.inf):
        with pytest.raises(ValueError, match="not negative"):
            npyfs.diff(A, A, tolerance)
    with pytest.raises(FileNotFoundError):
        npyfs.diff(A, tmp_path / "missing")


def rows_of(store):
    rows = re.findall(r"<tr>(.*?)</tr>", store._repr_html_())
    return [re.findall(r"<t[dh].*?>(.*?)</t[dh]>", row) for row in rows]


def test_the_table(arena):
    arena.update({"<b>\x1b": np.array([1, 3, np.nan]), "text": np.array(["a"])})
    assert rows_of(arena) == [
        ["name", "dtype", "shape", "min", "max", "mean", "std", "NaN", "Inf"],
        ["&lt;b&gt;\\x1b", "float64", "(3,)", "1", "3", "2", "1", "1", "0"],
        ["text", "&lt;U1", "(1,)", "", "", "", "", "", ""],
    ]
    arena.close()
    assert arena._repr_html_() is None


def test_the_table_of_a_large_store_is_cut(arena):
    arena.update({f"t{number}": A for number in range(1000)})
    assert len(rows_of(arena)) == 301
    assert "1,000 tensors; the first 300 are shown" in arena._repr_html_()


def test_the_table_waits_for_no_job(arena):
    arena.serve({"w": A})
    assert rows_of(npyfs.open(arena.path))[1][:4] == ["w", "float32", "(3, 4)", "offered"]
