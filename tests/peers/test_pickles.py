"""Pickles of arrays and compressed NPY files, against the objects that were saved."""

import array
import gzip
import importlib.util
import os
import pickle
import random
import subprocess
import sys
import zlib

import numpy as np
import pytest

from support import pickles
from support.archives import assert_any_range_reads, assert_shows, refusal
from support.arrays import npy
from support.sources import assert_source
from support.stores import listing, process_figure

GRID = np.arange(12, dtype="f4").reshape(3, 4)
LARGE = np.random.default_rng(0).standard_normal((30, 40, 5))


def random_arrays(seed):
    """Short and long, since only the long ones stay in the file, and in any order of axes."""
    rng = random.Random(seed)
    arrays = {}
    for number in range(12):
        shape = [rng.choice([0, 1, 2, 5, 23]) for _ in range(rng.randrange(4))]
        dtype = np.dtype(rng.choice(["f4", "f8", "u1", "i2", "c8", "S3"]))
        data = rng.randbytes(int(np.prod(shape)) * dtype.itemsize)
        axes = rng.sample(range(len(shape)), len(shape))
        arrays[f"a{number}"] = np.frombuffer(data, dtype).reshape(shape).copy().transpose(axes)
    return arrays


def write(path, data):
    path.write_bytes(data)
    return path


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("compress", [bytes, gzip.compress, zlib.compress])
def test_a_plain_pickle(tmp_path, protocol, compress):
    arrays = {**random_arrays(protocol), "large": LARGE.transpose(2, 0, 1), "dense": LARGE}
    path = write(tmp_path / "a.pkl", compress(pickle.dumps({"model": arrays, "step": 3}, protocol)))
    assert_source(path, {f"model/{name}": value for name, value in arrays.items()})
    assert listing(path)["metadata"] == {"step": 3}


def test_what_python_2_pickled_as_strings(tmp_path):
    data = pickle.dumps({"w": LARGE}, 3)
    length = LARGE.nbytes.to_bytes(4, "little")
    assert data.count(b"B" + length) == 1
    assert_source(write(tmp_path / "a", data.replace(b"B" + length, b"T" + length)), {"w": LARGE})


def test_a_lone_array_takes_the_name_of_its_file(tmp_path):
    assert_source(write(tmp_path / "w.pkl", pickle.dumps(GRID)), {"w": GRID})
    assert_source(write(tmp_path / "w.pkl.gz", gzip.compress(pickle.dumps(GRID))), {"w": GRID})


def test_later_pickles_go_by_their_numbers_and_the_rest_is_named(tmp_path):
    data = pickle.dumps({"a": GRID}) + pickle.dumps([LARGE]) + pickle.dumps(GRID)
    expected = {"a": GRID, "1/0": LARGE, "2": GRID}
    assert_source(write(tmp_path / "a", data), expected)
    assert_source(write(tmp_path / "b", data + b"junk"), expected, f"4 bytes from byte {len(data)}")


def test_a_pickle_with_no_array_opens_for_its_metadata(cli, tmp_path):
    path = write(tmp_path / "a.pkl", pickle.dumps({"lr": 0.5}))
    assert listing(path) == {**listing(path), "tensors": [], "metadata": {"lr": 0.5}}
    assert "no array" in cli("check", path).stderr


def test_arrays_stay_in_the_file(mount, sanitized, tmp_path):
    """The file is a hole, and ten times the limit on an index."""
    size = 1 << 30
    data = pickle.dumps({"huge": np.zeros(77777, "u1"), "after": GRID}, 3)
    before, after = data.split(bytes(77777) + b"q")
    with open(tmp_path / "a.pkl", "wb") as file:
        file.write(before.replace((77777).to_bytes(4, "little"), size.to_bytes(4, "little")))
        file.seek(size, os.SEEK_CUR)
        file.write(b"q" + after)
    mounted = mount(tmp_path / "a.pkl")
    assert np.load(mounted / "huge.npy", mmap_mode="r").shape == (size,)
    assert np.array_equal(np.load(mounted / "after.npy"), GRID)
    assert sanitized or process_figure(mounted.pid, "status", "RssAnon") < 32 << 20


def test_a_compressed_pickle_is_inflated_once_for_all_its_arrays(mount, tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (64, 1 << 16), "u1")
    path = write(tmp_path / "a", zlib.compress(pickle.dumps(list(noise)), 1))
    script = "import npyfs, sys; s = npyfs.open(sys.argv[1]); [s[name].sum() for name in s]"
    assert bytes_read_by(script, path) - bytes_read_by("import npyfs") < 5 * path.stat().st_size
    assert_shows(mount(path), {str(number): row for number, row in enumerate(noise)})


def bytes_read_by(script, *arguments):
    script += "; print(open('/proc/self/io').read().split()[1])"
    return int(subprocess.check_output([sys.executable, "-c", script, *arguments]))


@pytest.mark.parametrize("fraction", [0.01, 0.5, 0.9999])
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_a_cut_off_pickle_is_called_one(tmp_path, fraction, compress):
    data = compress(pickle.dumps({"w": LARGE}))
    assert "cut short" in refusal(write(tmp_path / "a", data[: int(len(data) * fraction)]))


def test_a_compressed_pickle_cannot_grow_without_bound(tmp_path):
    assert "zip bomb" in refusal(
        write(tmp_path / "a", gzip.compress(b"\x80\2" + b"N0" * 4_000_000))
    )


class Buffer:
    def __init__(self):
        self.shape, self.data = (2,), bytes(8)


def test_arrays_that_cannot_be_read_are_named(tmp_path):
    unread = {
        "own": Buffer(),
        "standard": array.array("f", [1, 2]),
        "records": np.zeros(2, "f4,i2"),
        "words": np.array(["a", None], object),
        "outside": LARGE,
    }
    harmless = [b"bytes", bytearray(b"x"), np.float16(1), np.dtype("f4"), random.Random(0)]
    data = pickle.dumps(
        {**unread, "rest": harmless}, 5, buffer_callback=lambda b: len(b.raw()) < 99
    )
    assert_source(write(tmp_path / "a", data), {}, *(f"tensor {n} is left out" for n in unread))


def test_a_storage_that_no_name_leads_to_is_named(tmp_path):
    saver = pickles.Saver()
    data = saver.save(pickles.Pairs([("w", saver.tensor(GRID)), (saver.tensor(GRID), 1)]))
    assert_source(write(tmp_path / "a.pt", data), {"w": GRID}, "storage 1 is left out")
    data = saver.save(pickles.Pairs([("far", pickles.Persistent("x")), (saver.tensor(GRID), 1)]))
    assert_source(write(tmp_path / "b.pt", data), {}, "far is left out", ": storage ")


class Holder:
    def __init__(self, array):
        self.array = array


def test_arrays_that_no_name_leads_to_are_counted(tmp_path):
    masked = np.ma.array([1.0, 2], mask=[0, 1], fill_value=5)
    data = pickle.dumps({"m": masked, Holder(GRID): 1, Holder(LARGE): 2})
    expected = {"m": masked.data, "m/mask": masked.mask}
    assert_source(write(tmp_path / "a", data), expected, "2 arrays are left out")


@pytest.mark.parametrize("library", ["dill", "cloudpickle"])
def test_an_array_in_a_closure_is_counted(tmp_path, library):
    weights = GRID + 1
    data = pytest.importorskip(library).dumps({"w": GRID, "layer": lambda x: x @ weights})
    assert_source(write(tmp_path / "a", data), {"w": GRID}, "1 array is left out")


@pytest.mark.parametrize("protocol", [2, 5])
def test_a_masked_array_shows_with_its_mask(tmp_path, protocol):
    masked = np.ma.masked_less(np.asfortranarray(LARGE), 0)
    path = write(tmp_path / "a", pickle.dumps({"m": masked}, protocol))
    assert_source(path, {"m": masked.data, "m/mask": masked.mask})


def test_dill(tmp_path):
    dill = pytest.importorskip("dill")

    class Subclass(np.ndarray):
        pass

    state = {"sub": LARGE.view(Subclass), "plain": GRID, "function": lambda array: array}
    assert_source(write(tmp_path / "a", dill.dumps(state)), {"sub": LARGE, "plain": GRID})


@pytest.mark.parametrize("compress", [0, 3, ("gzip", 1)])
def test_joblib(tmp_path, compress):
    joblib = pytest.importorskip("joblib")
    arrays = {**random_arrays(9), "large": np.asfortranarray(LARGE), "text": np.array(["ab", "π"])}
    others = {"records": np.zeros(3, "f4,i2"), "ragged": np.array([GRID, LARGE, 1], object)}
    joblib.dump({**others, **arrays}, tmp_path / "a.joblib", compress)
    assert_source(tmp_path, {**arrays, "ragged/0": GRID, "ragged/1": LARGE}, "records is left out")


def test_small_floats_of_ml_dtypes(tmp_path):
    ml_dtypes = pytest.importorskip("ml_dtypes")
    arrays = {name: GRID.astype(getattr(ml_dtypes, name)) for name in ("bfloat16", "float8_e5m2")}
    expected = {name: value.astype("f4") for name, value in arrays.items()}
    assert_source(write(tmp_path / "a", pickle.dumps(arrays)), expected)


def test_jax(tmp_path):
    """In a process of its own, since JAX starts threads that other tests would fork under."""
    if not importlib.util.find_spec("jax"):
        pytest.skip("no jax")
    script = "import jax, pickle, sys; pickle.dump({'w': jax.numpy.arange(3.0)}, sys.stdout.buffer)"
    data = subprocess.check_output([sys.executable, "-c", script])
    assert_source(write(tmp_path / "a", data), {"w": np.arange(3, dtype="f4")})


def test_objects_in_npy_files(tmp_path):
    layers = {"conv": [GRID, LARGE], "lr": 0.5}
    np.save(tmp_path / "net.npy", layers)
    assert_source(tmp_path / "net.npy", {"conv/0": GRID, "conv/1": LARGE})
    assert_source(tmp_path, {"net/conv/0": GRID, "net/conv/1": LARGE})
    data = npy(np.array({"a": GRID})) + npy(GRID) + npy(np.array([GRID, LARGE], object))
    assert_source(write(tmp_path / "b", data), {"0/a": GRID, "1": GRID, "2/0": GRID, "2/1": LARGE})
    assert "no array among them" in refusal(write(tmp_path / "c", npy(np.array([None]))))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_objects_in_npz_files(tmp_path, save):
    save(tmp_path / "a.npz", results={"cam": GRID, "pose": LARGE}, frames=GRID, words=[None, "a"])
    expected = {"results/cam": GRID, "results/pose": LARGE, "frames": GRID}
    assert_source(tmp_path / "a.npz", expected, "words is left out")


def save_gzipped(path, *arrays):
    with gzip.open(path, "wb", 1) as file:
        for value in arrays:
            np.save(file, value)
    return path


def test_a_gzipped_npy_file(tmp_path):
    assert_source(save_gzipped(tmp_path / "w.npy.gz", LARGE.T), {"w": LARGE.T})
    (tmp_path / "deep").mkdir()
    save_gzipped(tmp_path / "deep/two.npy.gz", GRID, LARGE)
    assert_source(tmp_path, {"w": LARGE.T, "deep/two/0": GRID, "deep/two/1": LARGE})


def test_a_large_gzipped_array_opens_unread_and_has_its_crc_checked(cli, mount, tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, 5 << 20, "u1")
    path = save_gzipped(tmp_path / "w.npy.gz", noise)
    assert_any_range_reads(mount(path) / "w.npy", npy(noise), count=10)
    data = bytearray(path.read_bytes())
    data[-8] ^= 1
    damaged = write(tmp_path / "damaged.npy.gz", data)
    assert [tensor["shape"] for tensor in listing(damaged)["tensors"]] == [[5 << 20]]
    assert "CRC" in cli("check", damaged, check=False).stderr


@pytest.mark.parametrize("count", [3, 400_000])
def test_several_gzip_streams_are_refused(tmp_path, count):
    noise = np.random.default_rng(0).random(count)
    path = write(tmp_path / "a.npy.gz", gzip.compress(npy(noise), 1) * 2)
    assert "decompress it first" in refusal(path)
