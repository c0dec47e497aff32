"""On a terminal."""

import os
import re
import select
import subprocess

import numpy as np
import pytest
from cli_support import (
    MIB,
    drain,
    on_terminal,
    open_terminal,
    save_safetensors,
    terminal_environment,
)

from support import PROGRAM
from support.arrays import header

STYLE = re.compile("\x1b\\[[0-9;]*m")


@pytest.fixture
def store(tmp_path):
    tensors = {
        "layer.10": np.full(1024, np.nan, "f4"),
        "layer.2": np.ones((2, 3), "u1"),
        "权重": np.array(1),
    }
    return save_safetensors(tmp_path / "m", tensors)


def test_columns_align_in_colour(store):
    status, coloured = on_terminal("ls", store)
    assert status == 0 and STYLE.search(coloured)
    assert STYLE.sub("", coloured).splitlines() == [
        "name      dtype    shape       size",
        "layer.2   uint8    (2, 3)       6 B",
        "layer.10  float32  (1024,)  4.0 KiB",
        "权重      int64    ()           8 B",
        "3 tensors, 1,031 values, 4.0 KiB",
    ]
    for environment in ({"NO_COLOR": "1"}, {"TERM": "dumb"}):
        assert on_terminal("ls", store, **environment)[1] == STYLE.sub("", coloured)
    assert on_terminal("ls", store, NO_COLOR="")[1] == coloured


def test_bad_tensors_stand_out(store):
    alarms = re.findall("\x1b\\[1;31m(.*?)\x1b", on_terminal("show", store)[1])
    assert alarms == ["layer.10", "1,024", "NaN or Inf in 1 of 3 tensors: layer.10"]
    assert "\x1b" not in on_terminal("show", "--json", store)[1]


def test_a_narrow_terminal_loses_columns_rather_than_wrap(store):
    def titles(columns):
        lines = on_terminal("show", store, columns=columns, NO_COLOR="1")[1].splitlines()
        assert max(map(len, lines)) <= columns
        return lines[0].split()[:4]

    assert titles(80) == ["name", "dtype", "shape", "min"]
    assert titles(55) == ["name", "dtype", "min", "max"]
    assert titles(45) == ["name", "min", "max", "mean"]


def test_bars_follow_the_locale(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(100.0))
    assert "█" in on_terminal("show", tmp_path / "x.npy")[1]
    assert on_terminal("show", tmp_path / "x.npy", LC_ALL="C")[1].isascii()


def test_binary_data_stays_off_the_terminal(store, tmp_path):
    for args in (["array", "f32=1"], ["export", store, "-"]):
        status, output = on_terminal(*args)
        assert status == 2 and "redirect the output" in output
    status, output = on_terminal("import", tmp_path / "arena", "-")
    assert status == 1 and "found a terminal" in output


def test_long_work_shows_progress_and_wipes_it(shm):
    master, slave = open_terminal(columns=30)
    command = [PROGRAM, "import", shm / "arena", "-"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stderr=slave, env=terminal_environment()
    ) as run:
        os.close(slave)
        # The work lasts for as long as nothing shows.
        for _ in range(200):
            run.stdin.write(header("|u1", (MIB // 8,)) + bytes(MIB // 8))
            run.stdin.flush()
            if select.select([master], [], [], 0.1)[0]:
                break
    *drawn, last = drain(master).split("\r")[1:]
    assert run.returncode == 0 and last == "\x1b[K"
    assert drawn and all(re.fullmatch("importing [ -~]{1,19}\x1b\\[K", line) for line in drawn)


def test_corners_shrink_to_fit(tmp_path):
    np.save(tmp_path / "x.npy", np.full((2, 100), -1.2345e-20))
    for columns, shown in ((90, "0 1 2 … 97 98 99"), (70, "0 1 … 98 99"), (50, "0 … 99")):
        output = on_terminal("show", tmp_path / "x.npy", columns=columns, NO_COLOR="1")[1]
        assert shown in [" ".join(line.split()) for line in output.splitlines()]
