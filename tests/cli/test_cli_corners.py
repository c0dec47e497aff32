"""Inputs for which a command could give a wrong answer that looks right."""

import numpy as np
import pytest

import npyfs
from support import stores
from support.arrays import assert_same

NAN = float("nan")


def test_a_column_keeps_the_empty_cells_that_it_begins_with(tmp_path):
    (tmp_path / "t.csv").write_text('""\n""\n1\n')
    assert_same(npyfs.open(tmp_path / "t.csv")["t"], np.array([NAN, NAN, 1]))


def test_an_empty_cell_below_words_needs_a_tensor_to_tell(cli, arena, shm):
    text = 'loss\n""\n1\n'
    done = cli("import", shm / "arena", "-", "x", input=text, check=False)
    assert done.returncode == 1 and "line 2, column 1: found only" in done.stderr
    arena["x"] = np.zeros(2)
    cli("import", shm / "arena", "-", "x", input=text)
    assert_same(arena["x"], np.array([NAN, 1]))


@pytest.mark.parametrize(
    "text", [",\n1,2\n", "a,b\n,\n1,2\n", 'a;b\r\n"";""\r\n1;2\r\n', "\t\n1\t2\n", "a\tb\n\t\n1\t2"]
)
def test_an_empty_first_row_is_not_lost(cli, arena, shm, text):
    done = cli("import", shm / "arena", "-", "x", input=text, check=False)
    assert done.returncode == 1 and "found only separators" in done.stderr
    for expected in ([[NAN, NAN], [1, 2]], [[1.0, 2.0]]):
        arena["x"] = np.zeros_like(expected)
        cli("import", shm / "arena", "-", "x", input=text)
        assert_same(arena["x"], np.array(expected))


def test_a_line_of_tabs_is_a_row_between_tabs(cli, arena, shm):
    text = "1\t2\n\t\n3\t4\n"
    done = cli("import", shm / "arena", "-", "x", input=text, check=False)
    assert done.returncode == 1 and "line 2, column 1: found only separators" in done.stderr
    arena["x"] = np.zeros((3, 2))
    cli("import", shm / "arena", "-", "x", input=text)
    assert_same(arena["x"], np.array([[1, 2], [NAN, NAN], [3, 4]]))


def test_dtype_does_not_round_the_codes_of_a_quantized_model(cli, tmp_path):
    header = {
        "l.weight": stores.safetensors_entry("F8_E4M3", [2, 2], 0, 4),
        "l.weight_scale": stores.safetensors_entry("F32", [1], 4, 8),
    }
    source, out = tmp_path / "q.safetensors", tmp_path / "o.npz"
    source.write_bytes(stores.safetensors_file(header, b"\x38" * 4 + np.float32(3).tobytes()))
    done = cli("export", "--dtype", "float16", source, out, check=False)
    assert done.returncode == 1 and "add --dequantize" in done.stderr and not out.exists()

    cli("export", "--dtype", "float16", "--dequantize", source, out)
    assert_same(npyfs.open(out)["l.weight"], np.full((2, 2), 3, "f2"))
    cli("export", "--dtype", "float16", source, out, "l.weight_scale")
    assert_same(npyfs.open(out)["l.weight_scale"], np.full(1, 3, "f2"))


@pytest.mark.parametrize("name", ["float4_e2m1fn_padded", "float6_e3m2fn_padded"])
def test_dtype_takes_no_type_that_would_hide_an_overflow(cli, tmp_path, name):
    np.save(tmp_path / "x.npy", [1e6])
    done = cli("export", "--dtype", name, tmp_path / "x.npy", tmp_path / "o.npz", check=False)
    assert done.returncode == 2 and f"found --dtype {name}" in done.stderr
