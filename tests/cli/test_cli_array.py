"""array, against NumPy."""

import numpy as np
import pytest
from cli_support import MIB, refused

from support.arrays import header, npy


@pytest.mark.parametrize(
    ("spec", "array"),
    [
        ("2x2xf32=1,2,3,4", np.array([[1, 2], [3, 4]], "f4")),
        ("2x2xf32=[1 2][3 4]", np.array([[1, 2], [3, 4]], "f4")),
        ("4xi8=7", np.full(4, 7, "i1")),
        ("f64=1.5", np.array(1.5)),
        ("3xf16", np.zeros(3, "f2")),
        ("3xi32=", np.zeros(3, "i4")),
        ("0x3xf32=1", np.zeros((0, 3), "f4")),
        ("4xi1=1,0,true,False", np.array([True, False, True, False])),
        ("4xsi8=-128,+127,010,-0x10", np.array([-128, 127, 10, -16], "i1")),
        ("2xi64=-9223372036854775808,9223372036854775807", np.array([-(2**63), 2**63 - 1])),
        ("ui64=18446744073709551615", np.array(2**64 - 1, "u8")),
        ("5xf32=inf,-inf,nan,-0,1e-45", np.array([np.inf, -np.inf, np.nan, -0.0, 1e-45], "f4")),
        ("3xcomplex<f32>=1,2j,1e1-2j", np.array([1, 2j, 10 - 2j], "c8")),
        ("2xuint16=1,2", np.array([1, 2], "u2")),
        ("300001xf64=0.1", np.full(300001, 0.1)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_literals(cli, spec, array):
    assert cli("array", spec, text=False).stdout == npy(array)


def test_float16_rounds_as_numpy_does(cli):
    halves = np.arange(0x7BFF, dtype="u2").view("f2").astype("f8")
    ties = np.r_[halves[:-1] + np.diff(halves) / 2][::31]
    values = np.r_[ties, np.nextafter(ties, 0), -np.nextafter(ties, np.inf), 65519.9, np.inf]
    spec = f"{len(values)}xf16=" + ",".join(map(repr, values.tolist()))
    assert cli("array", spec, text=False).stdout == npy(values.astype("f2"))


def test_types_that_numpy_lacks_keep_their_bits_and_round_once(cli):
    # The last is a hair above a tie, and would become that tie as a float32.
    written = cli("array", "4xbf16=1,2,-1,1.003906250001", "f8E5M2=1.5", text=False).stdout
    assert bytes.fromhex("803f 0040 80bf 813f") + b"\x93NUMPY" in written
    assert b"'<V2'" in written and b"float8_e5m2" in written and written.endswith(b"\x3e")


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("4xf32=1,2", "found 2 values, expected 4"),
        ("f32=1,2", "found 2 values, expected 1"),
        ("4xf33=1", "found the type 'f33'"),
        ("4xi4=1", "found the type 'i4'"),
        ("4", "expected 'x'"),
        ("-1xf32", "no option"),
        ("i8=128", "int8 cannot hold 128"),
        ("i8=-129", "int8 cannot hold -129"),
        ("ui8=-1", "uint8 cannot hold -1"),
        ("ui64=-18446744073709551615", "cannot hold"),
        ("i64=-18446744073709551615", "cannot hold"),
        ("ui64=18446744073709551616", "cannot hold"),
        ("i1=2", "bool cannot hold 2"),
        ("i32=1.5", "found '1.5', expected a whole number"),
        ("f32=1x", "found '1x', expected a number"),
        ("f32=1e39", "float32 cannot hold"),
        ("f64=1e999", "float64 cannot hold"),
        ("f16=65520", "float16 cannot hold"),
        ("f8E4M3FN=1000", "cannot hold"),
        ("f8E4M3FN=inf", "cannot hold"),
        ("complex64=1+2", "expected a number"),
        ("32xq8_0=1", "only come from =@FILE"),
        ("f32=@", "expected a file"),
        ("1x" * 65 + "f32", "more than 64 dimensions"),
        ("99999999999999999999xf32", "dimension above"),
        ("4294967296x4294967296xf32", "4294967296"),
    ],
)
def test_a_bad_literal_stops_all_output(cli, spec, words):
    assert words in refused(cli, 2, "array", "f32=1", spec)


def test_bytes_from_files_and_stdin(cli, tmp_path):
    big, small = np.arange(MIB, dtype="f4"), np.arange(3, dtype="i2")
    small.tofile(tmp_path / "raw")
    specs = [f"{MIB}xf32=@-", "3xi16=@raw", "3xi16=@-", "2xi8=@/dev/zero"]
    done = cli("array", *specs, input=big.tobytes() + small.tobytes(), text=False, cwd=tmp_path)
    assert done.stdout == npy(big, small, small, np.zeros(2, "i1"))


def test_bytes_of_the_wrong_size_never_give_a_whole_array(cli, tmp_path):
    (tmp_path / "raw").write_bytes(bytes(9))
    said = refused(cli, 1, "array", "f32=1", "2xf32=@raw", cwd=tmp_path)
    assert "raw: found 9 bytes, expected 8" in said
    assert "missing" in refused(cli, 1, "array", "f32=1", "f32=@missing", cwd=tmp_path)
    for size, words in ((7, b"found 7 bytes"), (9, b"found more than 8 bytes")):
        done = cli("array", "2xf32=@-", input=bytes(size), text=False, check=False)
        assert (done.returncode, done.stdout) == (1, header("<f4", (2,), 128))
        assert words in done.stderr
