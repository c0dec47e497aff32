"""diff, against NumPy in double precision."""

import json
import os
import pathlib
import re
import subprocess
import sys

import numpy as np
import pytest
from cli_support import (
    bfloat16,
    on_terminal,
    open_terminal,
    q8_0_npy,
    refused,
    save_safetensors,
    terminal_environment,
    zeros_store,
)

import npyfs
from support import PROGRAM, SOAK
from support.differences import assert_agrees


@pytest.fixture
def save(tmp_path):
    """Writes a dict as a checkpoint, or an array or its bytes as NPY, and gives the path."""

    def write(name, value):
        path = tmp_path / (name + (".npz" if isinstance(value, dict) else ".npy"))
        if isinstance(value, bytes):
            path.write_bytes(value)
        elif isinstance(value, dict):
            np.savez(path, **value)
        else:
            np.save(path, value)
        return path

    return write


@pytest.fixture
def diff(cli, save):
    """The list of --json, whose statuses have to match the exit status."""

    def run(a, b, *args, **options):
        a, b = (x if isinstance(x, os.PathLike) else save(n, x) for n, x in (("a", a), ("b", b)))
        done = cli("diff", "--json", a, b, *args, check=False, **options)
        assert done.returncode in (0, 1), done.stderr
        rows = json.loads(done.stdout, parse_constant=pytest.fail)["tensors"]
        assert done.returncode == any(row["status"] not in ("same", "close") for row in rows)
        return rows

    return run


def statuses(rows):
    return {row["name"]: row["status"] for row in rows}


TYPES = "? i1 u1 >i2 u2 i4 >u4 i8 u8 f2 >f2 f4 f4 f4 >f4 f8 >f8 g c8 c16".split()


def random_pair(rng):
    shape = tuple(rng.choice([0, 1, 3, 17, 50], rng.integers(4), p=[0.02, 0.18, 0.2, 0.3, 0.3]))
    base = np.array(np.abs(rng.normal(0, 30, shape)).clip(0, 120))
    base = np.array(base.round()) if rng.random() < 0.3 else base
    pair = []
    for dtype in map(np.dtype, rng.choice(TYPES, 2)):
        values = base + rng.choice([0, 1e-3, 1]) * rng.random(shape) * (rng.random(shape) < 0.1)
        values = values * (1 + 0.5j) if dtype.kind == "c" else values
        array = np.array(values, dtype, order=rng.choice(["C", "F"]))
        if dtype.kind in "fc" and array.size > 0 and rng.random() < 0.3:
            for index in (0, array.size // 2, rng.integers(array.size)):
                array.flat[index] = rng.choice([np.nan, np.inf, -np.inf])
        pair.append(array)
    return pair


@pytest.mark.parametrize("seed", range(60 if SOAK else 3))
def test_random_types_orders_and_tolerances(diff, save, seed):
    rng = np.random.default_rng(seed)
    rtol, atol = [(0, 0), (1e-3, 0), (1e-4, 0.5)][seed % 3]
    pairs = {f"t{number}": random_pair(rng) for number in range(150)}
    paths = [save(side, {name: pair[side == "b"] for name, pair in pairs.items()}) for side in "ab"]
    rows = diff(*paths, "--rtol", rtol, "--atol", atol)
    assert [row["name"] for row in rows] == list(pairs)
    for row in rows:
        assert_agrees(row, *pairs[row["name"]], rtol, atol)
    assert npyfs.diff(*paths, rtol, atol) == rows


def test_results_do_not_depend_on_the_threads(cli, diff, save):
    rng = np.random.default_rng(0)
    a = rng.normal(1e3, 1, 3_000_001).astype("f4")
    b = (a + rng.normal(0, 1e-2, a.size)).astype("f4")
    b[2_000_000] = np.nan
    paths = save("a", a), save("b", b)
    results = []
    for threads in ("1", "2", "7", "nonsense"):
        environment = {**os.environ, "NPYFS_THREADS": threads}
        shown = cli("show", "--json", paths[1], env=environment).stdout
        results.append((diff(*paths, env=environment), shown))
    assert all(result == results[0] for result in results)
    assert_agrees(results[0][0][0], a, b)


@pytest.mark.parametrize("threads", ["1", "16"])
def test_a_wrong_checksum_is_found_on_any_number_of_threads(cli, save, threads):
    values = np.ones(4 << 20, "f4")
    good, bad = save("good", {"x": values}), save("bad", {"x": values})
    with open(bad, "r+b") as file:
        file.seek(values.nbytes // 2)
        file.write(b"\1")
    environment = {**os.environ, "NPYFS_THREADS": threads}
    for command in ("show", "--json", bad), ("diff", bad, good), ("diff", good, bad):
        assert "found CRC" in cli(*command, check=False, env=environment).stderr


def test_float16_does_not_overflow(diff):
    a, b = np.full(1000, 60000, "f2"), np.full(1000, -60000, "f2")
    (row,) = diff(a, b)
    assert (row["max_abs"], row["rel_l2"], row["cosine"]) == (120000, 2, -1)


@pytest.mark.parametrize("scale", [1e300, 1e-300, 5e-324])
def test_doubles_whose_squares_leave_their_range(diff, scale):
    (row,) = diff(np.array([3, 0] * 50) * scale, np.array([3, 4] * 50) * scale)
    assert (row["mismatched"], row["max_abs"], row["worst_index"]) == (50, 4 * scale, [1])
    assert (row["rel_l2"], row["cosine"]) == pytest.approx((0.8, 0.6), rel=1e-14)


def test_gaps_at_the_ends_of_the_range(diff):
    assert diff(np.array([1.7e308]), np.array([-1.7e308]))[0]["max_abs"] == np.inf
    assert diff(np.array([1, 1e-200]), np.array([1, 0.0]))[0]["rel_l2"] == 1e-200


@pytest.mark.parametrize(
    ("a", "b", "gap"),
    [
        (np.int64(2**62 + 1), np.int64(2**62), 1),
        (np.int64(2**53 + 1), np.float64(2**53), 1),
        (np.uint64(2**64 - 1), np.int64(-1), 2**64),
        (np.uint64(2**63 - 1), np.int64(2**63 - 1), 0),
        (np.longdouble(1) + np.finfo("g").eps, np.float64(1), float(np.finfo("g").eps)),
    ],
)
def test_wide_numbers_are_compared_exactly(diff, a, b, gap):
    (row,) = diff(a, b)
    assert (row["status"], row["max_abs"]) == ("different" if gap else "same", gap)


def test_figures_with_no_value_are_null(diff):
    zeros, ones, nans = np.zeros(2), np.ones(2), np.full(2, np.nan)
    a = {
        "zeros": -zeros,
        "from zero": ones,
        "nan": nans,
        "empty": ones[:0],
        "shape": ones,
        "a": ones,
    }
    b = {
        "zeros": zeros,
        "from zero": zeros,
        "nan": ones,
        "empty": ones[:0],
        "shape": ones[None],
        "b": ones,
    }
    assert [list(row.values()) for row in diff(a, b)] == [
        ["zeros", "same", 0, 0, [0], 0, None],
        ["from zero", "different", 2, 1, [0], None, None],
        ["nan", "different", 2, None, None, None, None],
        ["empty", "same", 0, None, None, None, None],
        ["shape", "shape", None, None, None, None, None],
        ["b", "only_b", None, None, None, None, None],
        ["a", "only_a", None, None, None, None, None],
    ]


def test_stored_types_that_numpy_lacks(diff, tmp_path):
    raw, values = q8_0_npy()
    assert diff(raw, values.astype("f2"))[0]["status"] == "same"
    store = save_safetensors(tmp_path / "m", {"w": bfloat16(1, 2, -3)})
    assert_agrees(diff(store, np.array([1, 2, 3]))[0], np.array([1, 2, -3]), np.array([1, 2, 3]))


@pytest.mark.parametrize(
    ("a", "b", "mismatched"),
    [
        (np.array(["ab", "c"], ">U2"), np.array(["ab", "c"], "<U5"), 0),
        (np.array(["ab", "c"]), np.array(["abc", "c"]), 1),
        (np.array([b"ab", b""]), np.array([b"ab", b"x"], "S9"), 1),
        (np.array([1, 2], ">M8[s]"), np.array([1, 3], "<M8[s]"), 1),
        (np.array([1, 2], "m8[s]"), np.array([1, 2], "m8[D]"), 2),
        (np.array([[1, 2], [3, 4]], "u1,<i4", order="F"), np.array([[1, 2], [3, 5]], "u1,>i4"), 1),
        (np.array(["1", "2"]), np.array([1, 2]), 2),
        (np.array([1, 2]), np.array(["1", "2"]), 2),
        (np.zeros(3, "V0"), np.zeros(3, "V0"), 0),
    ],
)
def test_types_that_are_not_numbers(diff, a, b, mismatched):
    (row,) = diff(a, b)
    assert (row["mismatched"], row["max_abs"]) == (mismatched, None)


def test_wrappers_are_passed_only_where_no_names_match(cli, diff, save):
    one = np.ones(1)
    a = {"state_dict/module._orig_mod.w": one, "state_dict/module._orig_mod.b": one, "epoch": one}
    b = {"_orig_mod.w": one, "_orig_mod.b": 2 * one}
    assert statuses(diff(a, b)) == {
        "_orig_mod.w": "same",
        "_orig_mod.b": "different",
        "epoch": "only_a",
    }
    said = cli("diff", save("a", a), save("b", b), check=False).stderr
    assert (
        "'state_dict/module._orig_mod.' of those in A" in said
        and "'_orig_mod.' of those in B" in said
    )

    rows = diff({"module.w": one, "step": one}, {"w": one, "step": one})
    assert statuses(rows) == {"w": "only_b", "step": "same", "module.w": "only_a"}
    said = cli("diff", save("a", {"x": one, "y": one}), save("b", b), check=False).stderr
    assert "A has 'x' and B has '_orig_mod.w'; --rename" in said


def test_renaming(cli, diff, save):
    a, b = {"h.0.w": np.ones(1), "h.1.w": np.zeros(1)}, {"layer0=w": np.ones(1), "z": np.ones(1)}
    rows = diff(a, b, "--rename", r"^h\.([0-9])\.=layer\1", "--rename", "w$=:w")
    assert statuses(rows)["h.1.w"] == "only_a"
    assert statuses(diff(b, a, "--rename", r"layer(.)==h.\1."))["h.0.w"] == "same"
    said = refused(cli, 2, "diff", "--rename", "[0-9]=N", save("a", a), save("b", b))
    assert "gives both 'h.0.w' and 'h.1.w' the name 'h.N.w'" in said


def test_random_renamings_match_sed(diff):
    rng = np.random.default_rng(0)
    atoms = ["a", "b*", r"\.", "[ab]+", "(a|b)", "(c?)", ".", "c{2}"]
    for _ in range(300 if SOAK else 40):
        name = "".join(rng.choice(list("abc."), 8))
        pattern = rng.choice(["", "^"]) + "".join(rng.choice(atoms, 2)) + rng.choice(["", "", "$"])
        text = "".join(rng.choice(["X", r"\\", r"\1" if "(" in pattern else "Y"], 2))
        sed = ["sed", "-E", f"s/{pattern}/{text}/g"]
        new = subprocess.run(sed, input=name, capture_output=True, text=True, check=True).stdout
        rows = diff(
            {name: np.ones(1)},
            {new: np.ones(1), "other": np.ones(1)},
            "--rename",
            f"{pattern}={text}",
        )
        assert statuses(rows) == {new: "same", "other": "only_b"}, (name, pattern, text)


def test_names_select_on_either_side(cli, diff, save):
    w = np.arange(6.0).reshape(3, 2)
    a = {"module.l.0.w": w, "module.l.0.w1": w, "module.l.1.w": w}
    b = {"l.0.w": w * [[1], [1], [2]], "l.0.w1": -w, "l.1.w": w}
    assert statuses(diff(a, b, "l.0.w[1]", "l.0.w[2]")) == {
        "l.0.w[1]": "same",
        "l.0.w[2]": "different",
    }
    assert list(statuses(diff(a, b, "module.l.1", "l.1.w", "*w1"))) == ["l.1.w", "l.0.w1"]
    assert list(statuses(diff(a, b, "l.0[0,0]"))) == ["l.0.w[0,0]", "l.0.w1[0,0]"]
    paths = save("a", a), save("b", b)
    assert "did you mean 'l.1.w'?" in refused(cli, 2, "diff", *paths, "l.1.q")
    assert "l.0.w[7]" in refused(cli, 2, "diff", *paths, "l.0.w[7]")


@pytest.fixture
def models(save):
    w = np.arange(1.0, 7).reshape(2, 3)
    a = {"h.10": w, "h.2": w.astype("f4"), "h.3": w, "same": w, "near": w, "grown": w, "old": w}
    b = {"h.10": 2 * w, "h.2": w + (w == 5), "h.3": w, "same": w, "near": w + 1e-9, "grown": w.T}
    return save("a", a), save("b", b), "--atol", "1e-6"


def test_the_table_for_people(models):
    status, output = on_terminal("diff", *models, NO_COLOR="1", LC_ALL="C")
    assert status == 1
    assert output.splitlines() == [
        "name   rel L2                cosine  differing  max abs  at      dtype",
        "grown  shapes differ: float64 (2, 3) -> float64 (3, 2)",
        "h.2     0.099  #           0.996438          1        1  [1, 1]  float32 -> float64",
        "h.10      0.5  ##########  1.000000        all        6  [1, 2]  float64",
        "old    only in A: float64 (2, 3)",
        "",
        "4 of 7 tensors differ: 2 in value, 1 in shape, 1 only in A; "
        "1 is within the tolerance, off by 1e-09 at most",
        "first: grown",
        "worst: h.10, rel L2 0.5, max abs 6",
    ]
    narrow = on_terminal("diff", *models, "h", columns=60, NO_COLOR="1")[1]
    assert max(map(len, narrow.splitlines())) <= 60 and "█" in narrow


def test_the_table_in_a_pipe(cli, models):
    lines = cli("diff", *models, check=False).stdout.splitlines()
    assert [line.split("\t") for line in (lines[0], lines[3], lines[4])] == [
        ["name", "status", "mismatched", "max_abs", "worst_index", "rel_l2", "cosine"],
        ["h.10", "different", "6", "6", "[1, 2]", "0.5", "1.000000000"],
        ["old", "only_a", "-", "-", "-", "-", "-"],
    ]
    assert cli("diff", models[0], models[0]).stdout == "No difference in 7 tensors\n"


def test_a_nan_on_one_side_is_the_worst(save):
    a = save("a", {"far": np.ones(3), "nan\x1b": np.array([1, np.nan, 1])})
    output = on_terminal(
        "diff", a, save("b", {"far": -np.ones(3), "nan\x1b": np.ones(3)}), NO_COLOR="1"
    )[1]
    assert "1 NaN/Inf" in output and output.endswith("worst: nan\\x1b, 1 NaN or Inf on one side\n")


def test_exit_statuses(cli, models, tmp_path):
    a, b = models[:2]
    for args, status in (([a, a], 0), ([a, b], 1), ([a, b, "same"], 0)):
        done = cli("diff", "-q", *args, check=False)
        assert (done.returncode, done.stdout, done.stderr) == (status, "", "")
    assert "missing" in refused(cli, 2, "diff", a, tmp_path / "missing")
    with open("/dev/full", "w") as full:
        assert "No space left" in refused(cli, 2, "diff", a, b, stdout=full)

    np.savez_compressed(a, w=np.arange(1e5))
    b.write_bytes(a.read_bytes()[:5000] + bytes(100) + a.read_bytes()[5100:])
    assert "cannot compare w" in refused(cli, 2, "diff", a, b)


def test_long_work_shows_its_progress(tmp_path):
    store = zeros_store(tmp_path / "m", 1 << 36)
    master, slave = open_terminal()
    command = [PROGRAM, "diff", store, store]
    with subprocess.Popen(command, stdout=slave, stderr=slave, env=terminal_environment()) as run:
        os.close(slave)
        seen = b""
        while b"/s" not in seen:
            seen += os.read(master, 1000)
        run.kill()
    os.close(master)
    assert re.search(rb"comparing +\d+% .* of 128.0 GiB", seen)


def test_two_snapshots_of_an_arena(diff, arena):
    rng = np.random.default_rng(0)
    before = {"run/w": rng.normal(size=(40, 9)).astype("f4"), "run/step": np.array(1)}
    after = {"run/w": before["run/w"] * np.float32(0.99), "run/step": np.array(2)}
    for name, values in (("before", before), ("after", after)):
        arena.update(values)
        arena.snapshot(name)
    arena.clear()
    snapshots = pathlib.Path(arena.path) / ".snapshots"
    rows = diff(snapshots / "before", snapshots / "after")
    assert set(statuses(rows)) == set(before)
    for row in rows:
        assert_agrees(row, before[row["name"]], after[row["name"]])


def test_a_name_picks_the_partner_of_a_lone_tensor(diff):
    w = np.arange(6.0).reshape(3, 2)
    model = {"v": w, "w": w + 1}
    assert statuses(diff(model, w, "v")) == {"b": "same"}
    assert statuses(diff(w[2], model, "w[2]")) == {"w[2]": "different"}


JOB = """
import itertools, sys, numpy as np, npyfs
arena = npyfs.Arena(sys.argv[1])
for step in itertools.count():
    values = {side: {"w": np.full(3, step), "v": np.array(step)} for side in "ab"}
    getattr(arena, sys.argv[2])(values)
    if step == 0:
        print(flush=True)
"""


@pytest.mark.parametrize("method", ["serve", "update"])
def test_two_parts_of_a_busy_job_are_of_one_step(cli, arena, mount, method):
    root, direct = mount(arena.path).path, pathlib.Path(arena.path)
    command = [sys.executable, "-c", JOB, arena.path, method]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as job:
        try:
            job.stdout.readline()
            for _ in range(5):
                cli("diff", direct / "a", direct / "b")
                cli("diff", root, direct)
                cli("diff", root / "a", root / "b", "w")
                cli("diff", root / "a/w.npy", root / "b/w.npy")
            assert "nothing" in refused(cli, 2, "diff", direct / "a", direct / "nothing")
        finally:
            job.kill()
