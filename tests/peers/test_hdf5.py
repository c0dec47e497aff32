"""HDF5 files and Keras models, against h5py and Keras."""

import os
import random
import subprocess
import sys
import warnings
import zipfile

import numpy as np
import pytest

from support import SOAK, program, stores
from support.mounts import eventually

h5py = pytest.importorskip("h5py")


@pytest.fixture(scope="module", autouse=True)
def libhdf5(cli, tmp_path_factory):
    path = tmp_path_factory.mktemp("hdf5") / "empty.h5"
    h5py.File(path, "w").close()
    if "install" in (complaint := cli("ls", path, check=False).stderr):
        pytest.skip(complaint)


def read_all(path):
    import npyfs

    return dict(npyfs.open(path))


def read_with_h5py(path):
    found = {}

    def visit(name, item):
        if isinstance(item, h5py.Dataset):
            found[name] = item[...]

    with h5py.File(path) as file:
        file.visititems(visit)
    return found


def random_array(dtype, shape, seed=0):
    dtype, generator = np.dtype(dtype), np.random.default_rng(seed)
    values = generator.integers(0, 2 if dtype.kind == "b" else 50, shape)
    return (
        np.frombuffer(generator.bytes(values.size * 3), "V3").reshape(shape)
        if dtype.kind == "V" and not dtype.names
        else values.astype(dtype)
    )


TYPES = [
    *"? i1 u1 <i2 >u2 i4 >i8 u8 f2 >f2 f4 >f4 f8 c8 >c16 S5 V3".split(),
    [("a", "<f4", (2, 3)), ("it's", [("x", "i1"), ("π", ">i2")])],
]
FILTERS = [
    {},
    {"compression": "gzip"},
    {"compression": "gzip", "shuffle": True, "fletcher32": True},
    {"compression": "lzf", "shuffle": True},
    {"fletcher32": True},
]


@pytest.mark.parametrize("options", [{}, {"libver": "v110"}, {"track_order": True}], ids=str)
def test_types_and_layouts(mount, tmp_path, options):
    path = tmp_path / "data.h5"
    with h5py.File(path, "w", **options) as file:
        for number, dtype in enumerate(TYPES):
            for shape in [(), (0, 2), (5, 7)]:
                file[f"types/{number}/{shape}"] = random_array(dtype, shape)
        values = random_array("f4", (50, 31, 9))
        for number, filters in enumerate(FILTERS):
            file.create_dataset(f"chunks/{number}", data=values, chunks=(7, 8, 9), **filters)
        file.create_dataset("chunks/one", data=values, chunks=values.shape, compression="gzip")
        for name, maxshape in [("rows", (50, None, 9)), ("both", (None, None, 9))]:
            file.create_dataset(f"growing/{name}", data=values, chunks=(3, 4, 5), maxshape=maxshape)
        file.create_dataset("holes", (9, 9), "i2", chunks=(2, 2), fillvalue=-3)[3:5, 4:] = 1
        file.create_dataset("unwritten", (4, 2), "f8", fillvalue=0.5)
        file.create_dataset("vectors", (4,), np.dtype(("i4", (3,))), chunks=(3,))[1] = [1, 2, 3]
        file.create_dataset("levels", data=[2, 7], dtype=h5py.enum_dtype({"a": 2, "b": 7}, "i2"))
        compact = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        compact.set_layout(h5py.h5d.COMPACT)
        file.create_dataset("compact", data=values[0], dcpl=compact)
        early = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        early.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
        room = {"chunks": (7, 8, 4), "maxshape": (60, 50, 20)}
        file.create_dataset("growing/early", data=values, dcpl=early, **room)
        file.create_dataset("growing/shrunk", data=values, **room).resize((9, 9, 3))
        file["type"] = np.dtype("f4")
    stores.assert_same_arrays(stores.load_all(mount(path)), read_with_h5py(path))


def test_records_keep_their_padding(tmp_path):
    values = random_array(np.dtype([("a", "u1"), ("b", "f8"), ("c", "i2")], align=True), (3,))
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["x"] = values
    found = read_all(tmp_path)["x"]
    assert found.dtype.fields == values.dtype.fields and np.array_equal(found, values)


@pytest.mark.parametrize(
    "size, header", [(512, b"MATLAB 7.3 MAT-file, Platform: GLNXA64"), (512, b""), (8192, b"notes")]
)
def test_a_user_block_may_come_first(tmp_path, size, header):
    with h5py.File(tmp_path / "a.mat", "w", userblock_size=size) as file:
        file["x"] = np.arange(5.0)
        file.create_dataset("y", data=np.arange(50), chunks=(7,), compression="gzip")
        file.create_dataset("z", (3,), "f4")
    with open(tmp_path / "a.mat", "r+b") as file:
        file.write(header)
    stores.assert_same_arrays(read_all(tmp_path / "a.mat"), read_with_h5py(tmp_path / "a.mat"))


def test_what_is_not_shown_is_named_and_no_other_file_is_read(cli, tmp_path):
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["x"] = np.arange(3)
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["g/x"] = file["x"] = np.arange(4)
        file["hard"], file["soft"] = file["g/x"], h5py.SoftLink("/g/x")
        file["g/loop"], file["alias"] = file["g"], h5py.SoftLink("/g")
        file["dangling"] = h5py.SoftLink("/nothing")
        file["external"] = h5py.ExternalLink(str(tmp_path / "other.h5"), "/")
        file["through"] = h5py.SoftLink("/external/x")
        file.create_dataset("outside", (3,), "i8", external=[(str(tmp_path / "other.h5"), 0, 24)])
        layout = h5py.VirtualLayout((3,), "i8")
        layout[:] = h5py.VirtualSource(tmp_path / "other.h5", "x", (3,))
        file.create_virtual_dataset("virtual", layout)
        file["strings"], file["nothing_at_all"] = ["a", "bc"], h5py.Empty("f4")
        file.create_dataset("filtered", data=np.arange(9), scaleoffset=0)
    with pytest.warns(RuntimeWarning) as heard:
        found = read_all(tmp_path / "data.h5")
    stores.assert_same_arrays(found, dict.fromkeys(["g/x", "x", "hard", "soft"], np.arange(4)))
    messages = "\n".join(str(each.message) for each in heard)
    for name in "dangling external through outside virtual strings nothing_at_all filtered".split():
        assert f"tensor {name} is left out" in messages
    assert "g/loop is not shown" in messages and "alias is not shown" in messages


@pytest.mark.parametrize(("filters", "words"), [(FILTERS[1], "inflate"), (FILTERS[4], "checksum")])
def test_a_damaged_chunk_is_an_error(tmp_path, filters, words):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        dataset = file.create_dataset("x", data=np.arange(999), chunks=(100,), **filters)
        offset = dataset.id.get_chunk_info(3).byte_offset
    with open(tmp_path / "data.h5", "r+b") as file:
        file.seek(offset + 20)
        file.write(b"\x55\xaa")
    with pytest.raises(OSError, match=f"the chunk at byte {offset}: damaged: .*{words}"):
        read_all(tmp_path / "data.h5")


def test_a_long_search_for_chunks_is_not_taken_for_damage(cli, tmp_path):
    """Many axes make each step slow, so that all of them outlast the limit for one."""
    with h5py.File(tmp_path / "a.h5", "w") as file:
        log = file.create_dataset("log", (1,) * 19 + (3_999_999,), "u1", chunks=(1,) * 20)
        log[..., 1:8000:2] = log[..., -1] = 1
    assert cli("ls", tmp_path / "a.h5").stdout.startswith("log\t")


def random_file(path, draw):
    with h5py.File(path, "w", libver=draw.choice(["earliest", "v110"])) as file:
        for number in range(6):
            shape = [draw.randrange(1, 12) for _ in range(draw.randrange(1, 4))]
            options = {"chunks": tuple(draw.randint(1, size) for size in shape)}
            options = draw.choice([{}, options | draw.choice(FILTERS)])
            values = random_array(draw.choice(TYPES), shape, number)
            file.create_dataset(f"g{number % 2}/{number}", data=values, **options)
    return path


@pytest.mark.parametrize("seed", range(200 if SOAK else 6))
def test_a_random_file_reads_right_and_damage_never_ends_the_reader(tmp_path, seed):
    draw = random.Random(seed)
    path = random_file(tmp_path / "data.h5", draw)
    stores.assert_same_arrays(read_all(path), read_with_h5py(path))
    whole = path.read_bytes()
    assert "cut short" in stores.refusal(
        stores.write(path, whole[: draw.randrange(99, len(whole))])
    )
    for _ in range(8):
        damaged = bytearray(whole)
        for _ in range(10):
            damaged[draw.randrange(8, min(len(whole), 4000))] = draw.randrange(256)
        done = program.run("ls", stores.write(path, damaged), check=False, errors="replace")
        assert done.returncode == 0 or (done.returncode == 1 and "data.h5" in done.stderr)


def test_a_crash_of_libhdf5_is_an_error_in_a_job_and_spares_a_mount(mount, tmp_path, monkeypatch):
    """A library that crashes as it is loaded stands in, since releases of libhdf5 differ."""
    source = stores.write(
        tmp_path / "crash.c", b"__attribute__((constructor)) void f(void) { __builtin_trap(); }"
    )
    subprocess.run(["cc", "-shared", "-fPIC", "-o", tmp_path / "crash.so", source], check=True)
    monkeypatch.setenv("NPYFS_LIBHDF5", str(tmp_path / "crash.so"))
    path = random_file(tmp_path / "data.h5", random.Random(1))
    with pytest.raises(OSError, match="libhdf5 crashes; it is damaged"):
        read_all(path)

    np.savez(tmp_path / "store.npz", x=np.arange(3))
    mounted = mount(tmp_path / "store.npz")
    path.rename(tmp_path / "store.npz")
    eventually(
        lambda: os.listdir(mounted) and "crashes" in (mounted / ".errors").read_text(), "a warning"
    )
    assert np.load(mounted / "x.npy").tolist() == [0, 1, 2]


def test_without_libhdf5_the_message_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setenv("NPYFS_LIBHDF5", str(tmp_path / "absent.so"))
    path = random_file(tmp_path / "data.h5", random.Random(1))
    assert "apt install libhdf5" in stores.refusal(path)


def test_a_job_never_has_libhdf5_in_it(tmp_path):
    path = random_file(tmp_path / "data.h5", random.Random(1))
    script = "import npyfs, sys; assert dict(npyfs.open(sys.argv[1]))\n"
    script += "print(open('/proc/self/maps').read())"
    maps = subprocess.run(
        [sys.executable, "-c", script, path], check=True, capture_output=True, text=True
    ).stdout
    assert "npyfs" in maps and "libhdf5" not in maps


@pytest.mark.parametrize("name", ["model.weights.h5", "model.keras"])
def test_keras(tmp_path, name, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    pytest.importorskip("torch", minversion="2")
    keras = pytest.importorskip("keras", minversion="3")
    layers = [
        keras.layers.Dense(4, name="dense"),
        keras.layers.Dense(2, dtype="bfloat16", name="dense_1"),
    ]
    model = keras.Sequential([keras.Input((3,)), *layers])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        (model.save if name.endswith("keras") else model.save_weights)(tmp_path / name)
    expected = {
        f"layers/{layer.name}/vars/{number}": weight.value.detach().float().numpy()
        for layer in layers
        for number, weight in enumerate(layer.weights)
    }
    stores.assert_same_arrays(read_all(tmp_path / name), expected)
    stores.assert_same_arrays(read_all(tmp_path), expected)


def test_a_keras_archive_that_was_compressed_says_what_to_do(tmp_path):
    path = random_file(tmp_path / "model.weights.h5", random.Random(1))
    with zipfile.ZipFile(tmp_path / "model.keras", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(path, path.name)
    assert "unzip it" in stores.refusal(tmp_path / "model.keras")
