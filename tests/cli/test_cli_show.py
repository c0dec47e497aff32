"""show, against NumPy."""

import json
from fractions import Fraction

import numpy as np
import pytest
from cli_support import bfloat16, q8_0_npy, save_safetensors

from support.arrays import header, npy


def no_constants(word):
    raise AssertionError(f"{word} is not JSON")


@pytest.fixture
def show(cli, tmp_path):
    """The JSON for an array or the bytes of one; with text=True, what people get."""

    def run(array, text=False):
        (tmp_path / "x.npy").write_bytes(array if isinstance(array, bytes) else npy(array))
        if text:
            return cli("show", tmp_path / "x.npy", env={"LC_ALL": "C"}).stdout
        output = cli("show", "--json", tmp_path / "x.npy").stdout
        (tensor,) = json.loads(output, parse_constant=no_constants)["tensors"]
        return tensor

    return run


def figures(shown):
    return [shown[key] for key in ("min", "max", "mean", "std")]


def assert_describes(shown, array):
    values = np.abs(array.astype("c16")) if array.dtype.kind == "c" else array.astype("f8")
    expected = [values.min(), values.max(), values.mean(), values.std()]
    assert figures(shown) == pytest.approx(expected, rel=1e-12, abs=1e-12)
    assert (shown["nan"], shown["inf"]) == (0, 0)

    histogram = shown["histogram"]
    assert sum(histogram["counts"]) == array.size
    if array.dtype.kind != "c":  # NumPy's magnitudes may differ in the last bit.
        assert histogram["counts"] == np.histogram(values, histogram["edges"])[0].tolist()

    corners = shown["corners"]
    assert corners["rows"][-1] == [size - 1 for size in array.shape[:-1]]
    assert corners["columns"][-1] == array.shape[-1] - 1
    for row, found in zip(corners["rows"], corners["values"]):
        found = [complex(*value) if isinstance(value, list) else value for value in found]
        assert found == array[tuple(row)][corners["columns"]].tolist()


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "dtype", "? i1 u1 i2 >u2 >i4 u4 i8 >u8 f2 >f2 f4 >f4 f8 >f8 g c8 >c8 c16".split()
)
def test_every_type_and_order(show, dtype, order):
    rng = np.random.default_rng(1)
    values = rng.normal(0, 30, (3, 41, 601)).clip(-120, 120)
    kind = np.dtype(dtype).kind
    values = {"b": values > 9, "u": abs(values), "c": values + 1j * values[::-1]}.get(kind, values)
    array = np.array(values, dtype, order=order)
    assert_describes(show(array), array)


def test_widened_types(show):
    assert_describes(show(header("<V2", (3,)) + bfloat16(1, 2, -1)[2]), np.array([1, 2, -1], "f4"))
    raw, values = q8_0_npy()
    shown = show(raw)
    assert shown["dtype"] == "q8_0"
    assert_describes(shown, values)


def test_every_float16(show):
    array = np.arange(1 << 16, dtype="u2").view("f2")
    shown = show(array)
    assert (shown["nan"], shown["inf"], shown["min"], shown["max"]) == (2046, 2, -65504, 65504)
    assert show(array[:1024])["mean"] == array[:1024].astype("f8").mean()


@pytest.mark.parametrize("order", "CF")
def test_nan_and_inf_are_counted_located_and_left_out(show, order):
    array = np.array(np.arange(90000).reshape(300, 300), "f4", order=order)
    array[250, 17], array[260, 20:23], array[-1, -1] = -np.inf, np.nan, np.inf
    shown = show(array)
    finite = array[np.isfinite(array)].astype("f8")
    assert (shown["nan"], shown["inf"], shown["first_nonfinite"]) == (3, 2, [250, 17])
    assert figures(shown) == pytest.approx([0, finite.max(), finite.mean(), finite.std()])
    assert shown["corners"]["values"][-1][-1] == "inf"
    assert "the first at [250, 17]" in show(array, text=True)


def test_a_nan_in_either_part_of_a_complex_number(show):
    shown = show(np.array([complex(np.inf, np.nan), complex(0, -np.inf), 3 + 4j]))
    assert (shown["nan"], shown["inf"], shown["mean"]) == (1, 1, 5)


@pytest.mark.parametrize(
    "values",
    [
        1e9 + np.arange(5000) % 3,
        np.array([1.7e308, 1.7e308, -1.7e308] * 2000),
        np.array([1e-300, 3e-300] * 3000),
        np.array([5e-324, 1.5e-323]),
        np.full(100_001, 0.1),
    ],
    ids=["far from zero", "huge", "tiny", "subnormal", "constant"],
)
def test_figures_that_simple_formulas_get_wrong(show, values):
    distinct, counts = np.unique(values, return_counts=True)
    scale = Fraction(float(abs(values).max()))
    weighted = [
        (Fraction(float(x)) / scale, Fraction(int(n), len(values)))
        for x, n in zip(distinct, counts)
    ]
    mean = sum(x * weight for x, weight in weighted)
    variance = sum((x - mean) ** 2 * weight for x, weight in weighted)
    shown = show(values)
    expected = [float(mean * scale), float(variance) ** 0.5 * float(scale)]
    assert [shown["mean"], shown["std"]] == pytest.approx(expected, rel=1e-9, abs=0)
    assert sum(shown["histogram"]["counts"]) == len(values)


@pytest.mark.parametrize("values", [[-(2**63), 2**63 - 1], [2**62 + 1, 2**62 + 3], [1, 2**64 - 1]])
def test_the_extremes_of_integers_are_exact(show, values):
    shown = show(np.array(values, "u8" if values[1] >= 2**63 else "i8"))
    assert [shown["min"], shown["max"]] == shown["corners"]["values"][0] == values


def test_nothing_to_measure(show):
    for array, nan in ((np.zeros((0, 3), "f4"), 0), (np.full(5, np.nan), 5)):
        shown = show(array)
        assert (figures(shown), shown["nan"]) == ([None] * 4, nan)
        assert shown["histogram"] == {"edges": [], "counts": []}
        assert show(array, text=True).startswith("x  ")
    assert figures(show(np.array(2.5))) == [2.5, 2.5, 2.5, 0]


@pytest.mark.parametrize(
    ("array", "values"),
    [
        (np.array(["π😀", "a\x1b", "x" * 13], ">U13"), ["π😀", "a\x1b", "x" * 12 + "..."]),
        (np.array([b"ab", b""]), ["ab", ""]),
        (np.array([5, "NaT"], "m8[s]"), ["5", "NaT"]),
        (np.array([(1, 2)], [("a", "u1"), ("b", "<u2")]), ["010200"]),
        (np.zeros(1, "V0"), [""]),
    ],
)
def test_types_that_are_not_numbers(show, array, values):
    shown = show(array)
    assert (figures(shown), shown["nan"]) == ([None] * 4, None)
    assert shown["corners"]["values"] == [values]
    assert "\x1b" not in show(array, text=True)


def test_one_tensor_for_people(show):
    assert show(np.array([[0, 1, 1], [1, 1, 3]], "i1"), text=True).splitlines() == [
        "x  int8  (2, 3)  6 values, 6 B",
        "",
        "min  max     mean       std  NaN  Inf",
        "  0    3  1.16667  0.897527    0    0",
        "",
        "        0  1  2",
        "[0, :]  0  1  1",
        "[1, :]  1  1  3",
        "",
        "0  1  " + "#" * 9,
        "1  4  " + "#" * 36,
        "2  0",
        "3  1  " + "#" * 9,
    ]


def test_the_table_leads_to_a_bad_layer(cli, tmp_path):
    sound, bad = np.array([1, 3], "f4"), np.array([1, np.nan], "f4")
    store = save_safetensors(tmp_path / "m", {"h.1": sound, "h.10": bad, "h.2": bad})
    assert cli("show", store).stdout.splitlines() == [
        "name\tdtype\tshape\tmin\tmax\tmean\tstd\tNaN\tInf",
        "h.1\tfloat32\t(2,)\t1\t3\t2\t1\t0\t0",
        "h.2\tfloat32\t(2,)\t1\t1\t1\t0\t1\t0",
        "h.10\tfloat32\t(2,)\t1\t1\t1\t0\t1\t0",
        "NaN or Inf in 2 of 3 tensors, such as h.2",
    ]
    for names, first in (("stem h.2 h.10 head", "stem"), ("h.2.a h.1.b h.10.a", "h.1.b")):
        save_safetensors(store, dict.fromkeys(names.split(), bad))
        assert cli("show", store).stdout.endswith(f"such as {first}\n")


@pytest.mark.parametrize(("origin", "dtype"), [(2**23, "f4"), (2**52, "f8"), (2**62, "i8")])
def test_the_spread_of_many_values_far_from_zero(show, origin, dtype):
    steps = np.random.default_rng(0).integers(0, 4, 700_001)
    shown = show((origin + steps).astype(dtype))
    assert shown["std"] == pytest.approx(steps.std(), rel=1e-12)
    assert shown["mean"] == pytest.approx(origin + steps.mean(), rel=1e-15)


@pytest.mark.parametrize(
    ("figure", "order"),
    [
        ("min", "wide bad high text"),
        ("max", "high wide bad text"),
        ("mean", "high bad wide text"),
        ("STD", "wide high bad text"),
        ("nan", "bad high wide text"),
        ("shape", "bad high wide text"),
        ("name", "bad high text wide"),
    ],
)
def test_sorting(cli, tmp_path, figure, order):
    tensors = {"text": ["a"], "high": [8, 9], "wide": [-5.0, 5.0], "bad": [1, np.nan, 1]}
    np.savez(tmp_path / "m.npz", **tensors)
    lines = cli("show", "--sort", figure, tmp_path / "m.npz").stdout.splitlines()
    assert [line.split("\t")[0] for line in lines[1:-1]] == order.split()
    assert lines[-1].endswith(": bad")
    output = cli("show", "--json", "--sort", figure, tmp_path / "m.npz").stdout
    assert [each["name"] for each in json.loads(output)["tensors"]] == order.split()


@pytest.mark.parametrize("args", [[], ["--json"], ["--sort", "std"], ["inf"]])
def test_failing_on_nan(cli, tmp_path, args):
    store = save_safetensors(tmp_path / "m", {"inf": np.array([np.inf]), "sound": np.ones(2)})
    done = cli("show", "--fail-on-nan", store, *args, check=False)
    assert (done.returncode, done.stdout) == (1, cli("show", store, *args).stdout)
    cli("show", "--fail-on-nan", store, "sound")


@pytest.mark.parametrize(
    ("record", "words"),
    [
        ({"module": "h.3", "tensor": "run/b"}, ", module h.3, tensor run/b"),
        ({"module": None, "tensor": None, "note": "no replay\x1b"}, "; no replay\\x1b"),
        ({"module": ""}, ", module (the model)"),
    ],
)
def test_the_first_nan_that_a_job_recorded(cli, arena, tmp_path, record, words):
    arena.update({"run/a": np.array(np.nan), "run/b": np.array(np.nan)})
    arena.set_metadata(
        {"run/first_nan": {"step": 420, "phase": "forward", **record}, "first_nan": 1}
    )
    cli("export", arena.path, tmp_path / "scene.safetensors")
    for source in (arena.path, tmp_path / "scene.safetensors"):
        assert cli("show", source).stdout.splitlines()[-2:] == [
            "NaN or Inf in 2 of 2 tensors",
            f"first NaN or Inf: step 420, phase forward{words}",
        ]
