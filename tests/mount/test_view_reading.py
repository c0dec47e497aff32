"""Reading views: names, slices, text, bytes and JSON."""

import concurrent.futures
import csv
import errno
import io
import itertools
import json
import mmap
import os
import shutil
import subprocess

import numpy as np
import pytest

from support import SOAK, jobs, stores
from support.arrays import assert_same, npy, stamp_of, stamped
from support.files import REPLACE, fails, opened, read, read_all, write
from support.indices import random_index, spell

W = np.random.default_rng(0).standard_normal((300, 200)).astype("f4")


@pytest.fixture
def w(mnt):
    """A matrix whose text takes several pieces."""
    np.save(mnt / "w.npy", W)
    return W


def shell(script, cwd):
    done = subprocess.run(["bash", "-ec", script], cwd=cwd, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def text_of(mnt, array, ending="txt"):
    np.save(mnt / "x.npy", array)
    return (mnt / f"x.{ending}").read_bytes().decode()


def test_views_open_but_are_not_listed(mnt, w):
    for name in ("w.txt", "w.csv", "w.png", "w.json", "w.bin", "w.npy[1]", "w.png[:8, ::2]"):
        assert read(mnt / name), name
    for name in ("v.txt", "w.tsv", "w.npy[", "w.npy[a]", "w.npy[1][2]", "w[1]", "w.npy.txt"):
        assert not (mnt / name).exists(), name
    assert (os.listdir(mnt), mnt.errors()) == (["w.npy"], "")


@pytest.mark.parametrize(
    ("index", "reason"),
    [("[300]", "size is 300"), ("[0,0,0]", "3 indices"), ("[::0]", "step of 0")],
)
def test_an_index_that_does_not_fit_is_explained(mnt, w, index, reason):
    assert read(mnt / f"w.txt{index}") is None
    assert reason in mnt.errors()


def test_a_real_entry_wins(mnt, w):
    write(mnt / "w.txt", npy(np.arange(3)))
    assert read(mnt / "w.txt") == npy(np.arange(3))
    assert sorted(os.listdir(mnt)) == ["w.npy", "w.txt"]
    os.remove(mnt / "w.txt")
    assert_same(np.loadtxt(mnt / "w.txt", "f4"), w)


def test_a_file_of_several_arrays_has_no_views(mnt):
    write(mnt / "log.npy", npy(1, 2))
    assert not (mnt / "log.txt").exists()


def test_the_mount_lists_the_kinds_it_is_asked_to(mount, arena_path):
    mnt = mount("--arena", arena_path, "-o", "views=png:csv")
    np.save(mnt / "w.npy", W)
    write(mnt / "w.csv", npy(1))
    os.mkdir(mnt / "folder.npy")
    assert sorted(os.listdir(mnt)) == ["folder.npy", "w.csv", "w.npy", "w.png"]
    assert b"w.png" in shell("ls -l", mnt)


def test_an_unknown_kind_is_a_usage_error(cli, tmp_path):
    done = cli("-o", "views=png:gif", tmp_path, check=False)
    assert (done.returncode, "views=png:gif" in done.stderr) == (2, True)


def test_noviews_turns_everything_off(mount, arena_path):
    mnt = mount("--arena", arena_path, "-o", "noviews")
    np.save(mnt / "w.npy", W)
    assert not any((mnt / name).exists() for name in ("w.txt", "w.npy[0]", "model.safetensors"))
    with fails(errno.EINVAL):
        write(mnt / "x.txt", b"1\n")
    write(mnt / "w.npy[0]", npy(1))
    assert sorted(os.listdir(mnt)) == ["w.npy", "w.npy[0]"]


def test_lines_are_rows_of_the_last_axis(mnt):
    assert text_of(mnt, np.int64(420)) == "420\n"
    assert text_of(mnt, np.array([True, False])) == "1\n0\n"
    cube = np.arange(8, dtype=">i2").reshape(2, 2, 2)
    assert text_of(mnt, np.asfortranarray(cube), "csv") == "0,1\n2,3\n4,5\n6,7\n"
    floats = np.array([[0.1, 1e-5, -0.0, 3, np.nan, -np.inf]], "f4")
    assert text_of(mnt, floats) == "0.1 1e-05 -0.0 3.0 nan -inf\n"
    assert text_of(mnt, np.array([1 - 2.5j], "c8")) == "1.0-2.5j\n"
    assert text_of(mnt, np.zeros((0, 3))) == ""


@pytest.mark.parametrize("dtype", ["f2", "f4", ">f4", "f8", "c8", "c16", "i1", "i8", "u8"])
def test_any_bits_read_back_with_numpy(mnt, dtype):
    count = 1 << 16 if dtype == "f2" or SOAK else 1 << 14
    bits = np.random.default_rng(1).bytes(count * np.dtype(dtype).itemsize)
    values = np.frombuffer(np.arange(count, dtype="u2") if dtype == "f2" else bits, dtype)
    values = values[~np.isnan(values)]
    np.save(mnt / "x.npy", values)
    assert_same(np.loadtxt(mnt / "x.txt", np.dtype(dtype).newbyteorder("<")).astype(dtype), values)
    if values.dtype.kind == "f":
        assert_same(np.loadtxt(mnt / "x.csv").astype(dtype), values)


def test_the_digits_are_numpys_shortest(mnt):
    for values in (np.arange(0x7C00, dtype="u2").view("f2"), W.ravel()[:20000] ** 9):
        ours = np.array(text_of(mnt, values).split(), float)
        assert ours.tolist() == [float(np.format_float_scientific(value)) for value in values]


def test_a_record_is_a_line_of_named_columns(mnt):
    inner = [("x", ">f4"), ("tag", "S2")]
    dtype = np.dtype([(("Title", "id"), "u1"), ("p", inner, (2,)), ("=z", "f2")], align=True)
    records = np.array([[(7, [(0.5, b"a"), (2, b"b")], 0.1)]] * 2, dtype)
    header = "id,p[0].x,p[0].tag,p[1].x,p[1].tag,'=z\n"
    assert text_of(mnt, records, "csv") == header + "7,0.5,a,2.0,b,0.1\n" * 2
    assert text_of(mnt, records) == "7 0.5 a 2.0 b 0.1\n" * 2


def test_strings_are_quoted_and_never_formulas(mnt):
    plain, formulas = (
        ["", "a,b", 'say "hi"', "two\nlines", "\u03c0 \U0001f600"],
        ["=1+1", "-2", "@x"],
    )
    (row,) = csv.reader(io.StringIO(text_of(mnt, np.array([plain + formulas], ">U9"), "csv")))
    assert row == plain + ["'" + formula for formula in formulas]
    assert text_of(mnt, np.array([[b"=a", b"b c"]])) == '=a "b c"\n'


@pytest.mark.parametrize("unit", ["Y", "M", "W", "D", "h", "m", "s", "25ms", "us", "ns", "as"])
def test_dates_are_as_numpy_spells_them(mnt, unit):
    dates = np.array([0, -1, 1234, -1777, np.iinfo("i8").min]).view(f"M8[{unit}]")
    assert text_of(mnt, dates).split() == np.datetime_as_string(dates).tolist()


def test_other_types_have_a_spelling_too(mnt):
    assert text_of(mnt, np.array([-5], ">m8[s]")) == "-5\n"
    assert text_of(mnt, np.array([b"\x01\xff"], "V2")) == "0x01ff\n"
    third = np.longdouble(1) / 3
    assert np.longdouble(text_of(mnt, third).strip()) == third


def test_bytes_are_in_c_order_and_can_be_mapped(mnt):
    np.save(mnt / "w.npy", np.asfortranarray(W))
    assert os.stat(mnt / "w.bin").st_size == W.nbytes
    assert read(mnt / "w.bin") == W.tobytes()
    assert_same(np.array(np.load(mnt / "w.npy[1::2]", mmap_mode="r")), W[1::2].copy())


def test_json_is_the_object_of_show(mnt, w, cli, arena_path):
    for name, view in (("w", "w.json"), ("w[3]", "w.json[3]")):
        (shown,) = json.loads(cli("show", "--json", arena_path, name).stdout)["tensors"]
        assert json.loads(read(mnt / view)) == shown


def test_random_slices_match_numpy(mnt):
    rng = np.random.default_rng(2)
    array = np.asfortranarray(rng.integers(0, 1000, (5, 4, 6)))
    np.save(mnt / "x.npy", array)
    for _ in range(100):
        index = random_index(rng, array.shape)
        expected = np.array(array[index], order="C")
        assert os.stat(mnt / f"x.npy{spell(index)}").st_size == len(npy(expected))
        assert read(mnt / f"x.npy{spell(index)}") == npy(expected), index
        assert read(mnt / f"x.bin{spell(index)}") == expected.tobytes(), index
        assert list(map(int, read(mnt / f"x.txt{spell(index)}").split())) == list(expected.flat)


def test_a_store_shows_widened_values_and_raw_bits(mount, tmp_path):
    bits = (W.view("u4") >> 16).astype("u2")
    wide = (bits.astype("u4") << 16).view("f4")
    file = stores.safetensors_of({"a/w": ("BF16", W.shape, bits.tobytes())})
    mnt = mount(stores.write(tmp_path / "model.safetensors", file))
    assert_same(np.loadtxt(mnt / "a/w.txt", "f4"), wide)
    assert read(mnt / "a/w.bin[:,3]") == wide[:, 3].tobytes()
    assert read(mnt / ".raw/a/w.bin[:,3]") == bits[:, 3].tobytes()
    with fails(errno.EROFS, errno.EACCES):
        write(mnt / "a/w.txt[0,0]", b"1")


def test_a_snapshot_has_views_that_cannot_be_written(mnt):
    np.save(mnt / "x.npy", 1)
    os.mkdir(mnt / ".snapshots/s")
    np.save(mnt / "x.npy", 2)
    assert read(mnt / ".snapshots/s/x.txt") == b"1\n"
    for name in ("x.txt", "x.txt[...]"):
        with fails(errno.EROFS):
            write(mnt / ".snapshots/s" / name, b"3\n")


def test_each_open_view_is_one_version(mnt, arena):
    held = []
    for stamp in (3, 4, 5):
        arena["x"] = stamped(stamp)
        held.append((stamp, os.open(mnt / "x.txt", 0), os.open(mnt / "x.npy[:]", 0)))
    del arena["x"]
    for stamp, text, array in held:
        assert stamp_of(np.array(read_all(text).split(), "i8")) == stamp
        with mmap.mmap(array, 0, access=mmap.ACCESS_READ) as mapped:
            assert mapped[:] == npy(stamped(stamp)) == read(f"/proc/self/fd/{array}")
        os.close(text)
        os.close(array)


def test_a_model_view_has_what_was_just_unmapped(mnt):
    """A draft with gaps commits at its release, for which close(2) does not wait."""
    for value in range(1, 6):
        np.lib.format.open_memmap(mnt / "x.npy", "w+", "u1", (1 << 24,))[-1] = value
        with opened(mnt / "model.safetensors") as fd:
            assert os.pread(fd, 1, os.fstat(fd).st_size - 1) == bytes([value])


def test_a_small_shared_tensor_holds_still_for_its_view(mnt, arena):
    shared = arena.share("x", 100_000, "i4")
    with opened(mnt / "x.txt") as fd:
        shared[:] = 77
        assert read_all(fd) == b"0\n" * 100_000


def test_text_can_be_read_in_any_order(mnt, w):
    whole = read(mnt / "w.txt")
    with opened(mnt / "w.txt") as fd:
        for offset in np.random.default_rng(3).integers(0, len(whole) + 5000, 50):
            assert os.pread(fd, 200_000, offset) == whole[offset : offset + 200_000]


def test_the_unix_tools_work(mnt, w, tmp_path):
    whole = read(mnt / "w.txt")
    lines = whole.splitlines(keepends=True)
    assert shell("cat w.txt", mnt) == shell("cat /dev/stdin < w.txt", mnt) == whole
    assert shell(f"cp w.txt {tmp_path}; cat {tmp_path}/w.txt", mnt) == whole
    assert shell(f"cat w.txt > {tmp_path}/cat; cat {tmp_path}/cat", mnt) == whole
    assert shell("head -n 2 w.txt; tail -n 3 w.txt", mnt) == b"".join(lines[:2] + lines[-3:])
    assert shell("tail -c 10 w.txt; tail -n 1 'w.txt[:2]'", mnt) == whole[-10:] + lines[1]
    assert shell("wc -c < w.txt; wc -l < w.txt", mnt).split() == [b"%d" % len(whole), b"300"]
    assert shell("awk -F, 'END { print NR, NF }' w.csv", mnt) == b"300 200\n"
    for name in ("w.txt", "w.png", "w.bin"):
        assert read(shutil.copyfile(mnt / name, tmp_path / "copy")) == read(mnt / name)


def test_sendfile_never_copies_short(mnt, w, tmp_path):
    for name in ("w.txt", "w.txt[0]", "w.png"):
        with opened(mnt / name) as fd, opened(tmp_path / "copy", REPLACE) as copy:
            try:
                while os.sendfile(copy, fd, None, 1 << 20):
                    pass
            except OSError as error:
                assert (name, error.errno) == ("w.txt", errno.EINVAL)
            else:
                assert read(tmp_path / "copy") == read(mnt / name)


def test_gnuplot_reads_the_text(mnt, w):
    if not shutil.which("gnuplot"):
        pytest.skip("no gnuplot")
    script = "set print '-'; stats 'w.txt' using 2 nooutput; print STATS_records, STATS_max"
    count, highest = shell(f'gnuplot -e "{script}"', mnt).split()
    assert (int(count), np.float32(highest)) == (300, w[:, 1].max())


def test_pandas_reads_the_csv(mnt, w):
    pandas = pytest.importorskip("pandas")
    assert (pandas.read_csv(mnt / "w.csv", header=None, dtype="f4").to_numpy() == w).all()


def test_pillow_reads_the_picture(mnt, w):
    with pytest.importorskip("PIL.Image").open(mnt / "w.png") as picture:
        assert len(picture.convert("RGB").getcolors(1 << 24)) > 50


def test_the_start_of_a_huge_text_costs_only_itself(mount, tmp_path, sanitized):
    rows, columns = 1 << 19, 4096
    entry = stores.safetensors_entry("F32", (rows, columns), 0, rows * columns * 4)
    start = stores.safetensors_file({"w": entry})
    mnt = mount(stores.write(tmp_path / "big.safetensors", start, len(start) + rows * columns * 4))
    before = stores.process_figure(mnt.pid, "io", "rchar")
    row = b" ".join([b"0.0"] * columns) + b"\n"
    assert shell("head -n 1 w.txt; cat 'w.txt[-2:-1]'", mnt) == 2 * row
    assert stores.process_figure(mnt.pid, "io", "rchar") - before < stores.MIB

    count = rows if SOAK else 5000
    peak = 0
    with opened(mnt / f"w.txt[:{count}]") as fd:
        total = 0
        while piece := os.read(fd, 16 * stores.MIB):
            total += len(piece)
            peak = max(peak, stores.process_figure(mnt.pid, "status", "RssAnon"))
    assert total == count * len(row)
    assert sanitized or peak < 64 * stores.MIB


def test_readers_of_a_changing_tensor_each_get_one_version(mnt, arena):
    arena["x"] = stamped(1, 40_000)

    def copy(name):
        return shell(f"cp '{name}' /dev/stdout", mnt)

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        copies = [pool.submit(copy, name) for name in ["x.txt", "x.bin"] * (500 if SOAK else 20)]
        for stamp in itertools.takewhile(lambda _: not copies[-1].done(), itertools.count(2)):
            arena["x"] = stamped(stamp, 40_000)
    for text, data in zip(copies[::2], copies[1::2]):
        stamp_of(np.array(text.result().split(), "i8"), 40_000)
        stamp_of(np.frombuffer(data.result(), "i8"), 40_000)


def test_only_an_open_asks_a_job_for_its_tensor(mnt, arena):
    arena.serve({"w": np.zeros((2, 3), "i4")})
    sizes = [os.stat(mnt / f"w.{ending}").st_size for ending in ("npy[1]", "bin", "txt", "png")]
    assert (sizes, arena._servers[""].step()) == ([128 + 12, 24, 0, 0], False)

    for name, expected in (("w.txt[1]", b"2\n3\n"), ("w.bin", np.arange(8).tobytes())):
        future = jobs.in_thread(read, mnt / name)
        jobs.await_requests(arena.path)
        arena.serve({"w": np.arange(8).reshape(4, 2)})
        assert future.result(60) == expected
