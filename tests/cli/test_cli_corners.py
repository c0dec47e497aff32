"""Inputs for which a command could give a wrong answer that looks right."""

import numpy as np
import pytest

import npyfs
from support.arrays import assert_same

NAN = float("nan")


@pytest.mark.parametrize("header", ["", "loss\n"])
def test_a_column_keeps_the_empty_cells_that_it_begins_with(tmp_path, header):
    (tmp_path / "t.csv").write_text(header + '""\n""\n1\n')
    assert_same(npyfs.open(tmp_path / "t.csv")["t"], np.array([NAN, NAN, 1]))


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
