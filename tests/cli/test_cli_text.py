"""Text with no mount: cat, import and text files as sources."""

import io
from fractions import Fraction

import numpy as np
import pytest

import npyfs
from support import SOAK
from support.arrays import assert_same

TABLE = np.array([[1234.5, -2, 0.25], [3, 4e6, 1.234]])
CLEAN = "1234.5,-2,0.25\n3,4000000,1.234\n"
NAN = float("nan")

SAME_TABLE = {
    "blanks": "  1234.5   -2\t0.25 \n3 4000000 1.234",
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "padded": CLEAN.replace(",", " ,\t"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "quotes": '"1234.5","-2"," 0.25"\n"3", "4000000" ,1.234\n',
    "empty lines": "\n \n" + CLEAN.replace("\n", "\n\t\n\n"),
    "comments": "# 1,2,3\n#TODO\n" + CLEAN.replace("\n", " # 4,5\n  #6\n"),
    "header": 'a,"b, or ""c""",layer 3\n' + CLEAN,
    "title": "Run 7 of 2024,,\n,,\n" + CLEAN,
    "units": "sep=,\nmass,time,x\nkg,[s],%\n" + CLEAN,
    "other script": "\u8cea\u91cf1,\u6642\u95932,\u03c03\n" + CLEAN,
    "fence": f"```csv\n{CLEAN}```\n",
    "open ends": "a,b,c,\n" + CLEAN.replace("\n", ",\n") + ",,,\n,,,\n",
    "spellings": "+1.2345E3,\u22122.,.25\n3.0,4e+06,1234e-3\n",
}

OTHER_TABLES = [
    ("7", np.array(7)),
    ("-0.5\n", np.array(-0.5)),
    ("n\n1\n\n-9223372036854775808\n", np.array([1, -(2**63)])),
    ("1 2 3", np.array([[1, 2, 3]])),
    ("1\n2.0", np.array([1.0, 2.0])),
    ("NaN,-INF,Infinity", np.array([[NAN, -np.inf, np.inf]])),
    ("1,,3\n,5,\n", np.array([[1, NAN, 3], [NAN, 5, NAN]])),
    ("1\t\t3\n", np.array([[1, NAN, 3]])),
    ('1\n""\n', np.array([1, NAN])),
    ("a,b\n1,\n2,\n", np.array([[1, NAN], [2, NAN]])),
    ("True,false", np.array([[1.0, 0.0]])),
]

REFUSED = [
    ("1,2\n3\n", "line 2, column 2: found a row of 1 cell, expected 2 as in line 1"),
    ("1,2\r\n\r\n3,4,5\r\n", "line 3, column 3: found a row of 3 cells"),
    ("1,2\n3,x\n", 'line 2, column 2: found "x"'),
    ("about 1,2\n3,4\n", 'line 1, column 1: found "about 1"'),
    ("a,b\n1,n/a\n3,4\n", 'line 2, column 2: found "n/a"'),
    ("about 12\n3\n", "line 1, column 1"),
    ("(5)\n3\n", 'line 1, column 1: found "(5)"'),
    ("\uff11\uff12\n3\n", "line 1, column 1"),
    ("n/a\n3\n", "line 1, column 1"),
    ("#DIV/0!,1\n2,3\n", 'line 1, column 1: found "#DIV/0!"'),
    ("1\n#N/A\n2\n", 'line 2, column 1: found "#N/A"'),
    ("1 1.#INF\n", "line 1, column 2"),
    ('"1,234",2\n3,4\n', 'line 1, column 1: found "1,234"'),
    ("1,000\n2,000\n", "line 1, column 2"),
    ("1.234;2\n0,5;3\n", "line 2, column 1"),
    ("7;-1.234\n30.000;5\n", 'line 1, column 2: found "-1.234"'),
    ("\uff0d\uff11\n3\n", "line 1, column 1"),
    ("a,b\n1,ok\n2,ok\n3,ok\n", 'line 2, column 2: found "ok"'),
    ("1\n2,5\n", 'line 2, column 1: found "2,5"'),
    ("1,2\n,\n3,4\n", "line 2, column 1: found only separators"),
    (",0,1\n0,0.5,0.25\n", "pandas"),
    ("9223372036854775808", "a value that int64 can hold"),
    ("1e999", "a value that float64 can hold"),
    ("1+2j", "a real number"),
    ("a,b\n", "only words"),
    ("# nothing\n", "no numbers"),
    ("1,2\n3,\0\n", "NUL"),
]

FITTED = [
    ("i1", (2,), "-128 127.0", [-128, 127]),
    (">u8", (), "18446744073709551615", 2**64 - 1),
    ("?", (3,), "1\nFalse\n0", [1, 0, 0]),
    ("f2", (2,), "65519 1e-9", [65504, 0]),
    (">c8", (3,), "(1-2j) 3j 4", [1 - 2j, 3j, 4]),
    ("f4", (2, 1, 2), "1 2\n3 4", [[[1, 2]], [[3, 4]]]),
    ("f4", (2, 2), "1\n2\n3\n4", [[1, 2], [3, 4]]),
    ("f4", (2, 2), "1,\n2,", [[1, NAN], [2, NAN]]),
    ("f4", (3, 2), "1,2\n,\n3,4", [[1, 2], [NAN, NAN], [3, 4]]),
    ("f4", (2, 2), "1,2\n,\n3,4", [[1, 2], [3, 4]]),
    ("u1,>f4", (2,), "f0,F1\n1,0.5\n2,1.5", [(1, 0.5), (2, 1.5)]),
]

UNFIT = [
    ("i1", (), "128", "int8 can hold"),
    ("u4", (), "-1", "uint32 can hold"),
    ("?", (), "2", "bool can hold"),
    ("i8", (2,), "1\n1.5", 'line 2, column 1: found "1.5", expected an integer'),
    ("i8", (3,), "1,,2", "found an empty cell"),
    ("f2", (), "65520", "float16 can hold"),
    ("f4", (), "3.5e38", "float32 can hold"),
    ("f4", (2, 3), "1 2\n3 4\n5 6", "found 3 x 2 values from line 1 on, expected 2 x 3"),
    ("U3", (), "1", "only fill numbers"),
    ("u1,f4", (1,), "f1,f0\n1,2", "the name of the field f0"),
]


@pytest.fixture
def feed(cli, arena, shm):
    def run(text, *names, check=True):
        data = text.encode() if isinstance(text, str) else text
        return cli("import", shm / "arena", "-", *names, input=data, text=False, check=check)

    return run


def read_text(tmp_path, data):
    (tmp_path / "table.CSV").write_bytes(data)
    return npyfs.open(tmp_path / "table.CSV")["table"]


@pytest.mark.parametrize("form", SAME_TABLE)
def test_text_as_people_save_it(tmp_path, form):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be"):
        if encoding != "utf-16-be" or SAME_TABLE[form][0].isascii():
            assert_same(read_text(tmp_path, SAME_TABLE[form].encode(encoding)), TABLE)


def test_a_header_may_be_in_an_older_encoding(feed, arena):
    feed(("gr\xf6\xdfe,b,c\n" + CLEAN).encode("latin-1"), "x")
    assert_same(arena["x"], TABLE)


@pytest.mark.parametrize(("text", "expected"), OTHER_TABLES)
def test_a_new_tensor_takes_its_type_and_shape_from_the_text(tmp_path, text, expected):
    assert_same(read_text(tmp_path, text.encode()), expected)


@pytest.mark.parametrize(("text", "reason"), REFUSED)
def test_what_is_ragged_or_ambiguous_is_refused(tmp_path, text, reason):
    with pytest.raises(ValueError) as caught:
        read_text(tmp_path, text.encode())
    assert reason in str(caught.value)


def test_random_tables_in_random_dialects(tmp_path):
    rng = np.random.default_rng(0)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    for _ in range(5000 if SOAK else 200):
        shape = rng.integers(2, 6, 2)
        table = rng.standard_normal(shape) * 10.0 ** rng.integers(-30, 30, shape)
        separator, style = pick(",", ";", "\t", " ", ", "), pick("%r", "%.17g", "%.25E", '"%r"')
        lines = [separator.join(style % float(value) for value in row) for row in table]
        if separator == ";":
            lines = [line.replace(".", mark) for mark in [pick(".", ",")] for line in lines]
        lines.insert(rng.integers(len(lines)), pick("", "# note", "  "))
        lines.insert(0, pick("", "Results", separator.join(f"c{i}" for i in range(shape[1]))))
        text = pick("\n", "\r\n", "\r").join(lines) + pick("", "\n")
        assert read_text(tmp_path, text.encode(pick("utf-8", "utf-16"))).tolist() == table.tolist()


def test_a_large_text_is_read_in_parts_and_its_first_mistake_is_named(tmp_path):
    table = np.arange(600_000).reshape(-1, 3)
    lines = [",".join(map(str, row)) for row in table.tolist()]
    assert_same(read_text(tmp_path, "\n\n".join(lines).encode()), table)
    lines[70_000] = lines[190_000] = "1,2,3-"
    with pytest.raises(ValueError, match="line 70001, column 3"):
        read_text(tmp_path, "\n".join(lines).encode())


@pytest.mark.parametrize(("dtype", "shape", "text", "expected"), FITTED)
def test_a_tensor_that_exists_keeps_its_type_and_shape(feed, arena, dtype, shape, text, expected):
    arena["x"] = np.zeros(shape, dtype)
    feed(text, "x")
    assert_same(arena["x"], np.array(expected, dtype))


@pytest.mark.parametrize(("dtype", "shape", "text", "reason"), UNFIT)
def test_text_that_does_not_fit_leaves_the_tensor(feed, arena, dtype, shape, text, reason):
    arena["x"] = np.ones(shape, dtype)
    done = feed(text, "x", check=False)
    assert (done.returncode, reason in done.stderr.decode()) == (1, True), done.stderr
    assert_same(arena["x"], np.ones(shape, dtype))


def test_narrow_floats_are_rounded_once(feed, arena):
    for dtype, bits in (("f2", 11), ("f4", 24)):
        tie = int((1 + Fraction(1, 2**bits)) * 10**60)
        arena["x"] = np.zeros(3, dtype)
        feed(f"{tie - 1}e-60 {tie}e-60 {tie + 1}e-60", "x")
        assert arena["x"].tolist() == [1, 1, 1 + 2.0 ** (1 - bits)]


def test_import_names_text_after_its_file_or_as_told(cli, tmp_path):
    (tmp_path / "table.csv").write_text(CLEAN)
    cli("import", tmp_path / "arena", tmp_path / "table.csv")
    cli("import", tmp_path / "arena", tmp_path / "table.csv", "in/x")
    arena = npyfs.open(tmp_path / "arena")
    assert {name: arena[name].tolist() for name in arena} == dict.fromkeys(
        ["table", "in/x"], TABLE.tolist()
    )


def test_refused_text_makes_no_arena(cli, tmp_path):
    assert cli("import", tmp_path / "arena", "-", "x", input="1\n2 3", check=False).returncode == 1
    assert not (tmp_path / "arena").exists()


def test_import_fills_slices_and_takes_bare_bytes(cli, feed, arena, shm, tmp_path):
    arena["w"] = np.zeros((2, 3))
    TABLE.tofile(tmp_path / "w.bin")
    cli("import", shm / "arena", tmp_path / "w.bin")
    feed("7 8", "w[:,0]")
    feed(np.float64(9).tobytes(), "w[0,1]")
    assert arena["w"].tolist() == [[7, 9, 0.25], [8, 4e6, 1.234]]
    assert feed(TABLE.tobytes(), "new", check=False).returncode == 1
    assert b"no tensor v" in feed("1", "v[0]", check=False).stderr


def test_a_table_is_a_source_whatever_its_name(cli, tmp_path):
    (tmp_path / "table.out").write_text(CLEAN * 100)
    assert cli("cat", tmp_path / "table.out", "table[-1]").stdout == "3.0\n4000000.0\n1.234\n"
    (tmp_path / "model.safetensors").write_text("404\n")
    assert cli("ls", tmp_path / "model.safetensors", check=False).returncode == 1


def test_cat_prints_the_text_of_each_name(cli, tmp_path):
    large = np.random.default_rng(1).random((300, 200), "f4")
    np.savez(tmp_path / "m.npz", w=np.arange(6).reshape(2, 3), w1=7, large=large)
    assert cli("cat", tmp_path / "m.npz", "w", "w[1]", "w1").stdout == "0 1 2\n3 4 5\n3\n4\n5\n7\n"
    assert_same(
        np.loadtxt(io.StringIO(cli("cat", tmp_path / "m.npz", "large").stdout), "f4"), large
    )
    assert cli("cat", tmp_path / "m.npz", "w[2]", check=False).returncode == 1
    assert cli("cat", tmp_path / "m.npz", check=False).returncode == 2
    np.save(tmp_path / "one.npy", 0.5)
    assert cli("cat", tmp_path / "one.npy").stdout == "0.5\n"
