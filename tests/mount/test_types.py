"""Every type, shape and order reads as np.save writes it, and what NumPy lacks is widened."""

import errno
import os
import random
import warnings

import numpy as np
import pytest

from support import SOAK
from support.arrays import arrays_in, assert_same, header, header_of, npy
from support.files import REPLACE, fails, opened, read, refusal, tree, write, write_all
from support.processes import sh, status_field

SCALARS = [*"?bBhHiIqQefdgFDG", "S1", "S7", "U1", "U5", "V1", "V2", "V9", "M8[ns]", "m8[25s]", "M8"]
FIELDS = ["a", "b", "x y", "it's", 'say "hi"', "line\nbreak", "back\\slash", "é", "π", "😀"]

pytestmark = pytest.mark.filterwarnings("ignore:Stored array in format")


def random_dtype(rng, depth=0):
    if depth == 3 or rng.random() < 0.7:
        return np.dtype(rng.choice(SCALARS)).newbyteorder(rng.choice("<>"))
    fields = []
    for name in rng.sample(FIELDS, rng.randint(1, 4)):
        label = (f"Title of {name}", name) if rng.random() < 0.1 else name
        fields.append((label, random_dtype(rng, depth + 1), rng.choice([(), (), (2,), (2, 3)])))
    return np.dtype(fields, align=rng.random() < 0.3)


def random_file(rng):
    """What np.save writes for random bits of a random type, shape and order."""
    dtype = random_dtype(rng)
    shape = [rng.choice([1, 1, 2, 3, 5]) for _ in range(rng.choice([0, 1, 2, 3, 4]))]
    if rng.random() < 0.3:
        shape.insert(rng.randint(0, len(shape)), rng.choice([0, 10, 123]))
    if rng.random() < 0.2:
        shape += [1] * rng.randint(8, 24)  # Around the lengths at which the header grows.
    data = rng.randbytes(dtype.itemsize * int(np.prod(shape)))
    return npy(np.frombuffer(data, dtype).reshape(shape, order=rng.choice("CF")))


@pytest.mark.parametrize("seed", range(40 if SOAK else 2))
def test_random_arrays_read_as_np_save_writes_them(mnt, mount, arena_path, seed):
    rng = random.Random(seed)
    files = {f"{number}.npy": random_file(rng) for number in range(200)}
    for name, data in files.items():
        write(mnt / name, data)
    mnt.unmount()
    again = mount("--arena", arena_path)
    for name, data in files.items():
        assert (os.stat(again / name).st_size, read(again / name)) == (len(data), data), name


@pytest.mark.parametrize(
    ("array", "size"),
    [
        (np.float32(1), 132),
        (np.zeros(0, "f4"), 128),
        (np.ones(2, [(f"f{number}", "u1") for number in range(700)]), 11904 + 1400),
        (np.ones(1, [(f"f{number}", "u1") for number in range(5000)]), None),
        (np.ones((1,) * 13 + (100,), "f4"), 192 + 400),
        (np.zeros(3, []), 128),
        (np.asfortranarray([[1, 2, 3], [4, 5, 6]]), 128 + 48),
    ],
    ids=["scalar", "empty", "700-fields", "version-2", "full-padding", "no-fields", "fortran"],
)
def test_edge_cases(mnt, peer, array, size):
    np.save(mnt / "x.npy", array)
    assert peer(read, mnt / "x.npy") == npy(array)
    assert size in (None, os.stat(mnt / "x.npy").st_size)


@pytest.mark.parametrize(
    "array",
    [
        np.arange(24.0).reshape(2, 3, 4).transpose(1, 0, 2),
        np.arange(24.0)[::-3],
        np.broadcast_to(np.arange(3), (4, 3)),
        np.arange(6).reshape(2, 3).T,
    ],
    ids=["transposed", "reversed", "broadcast", "fortran"],
)
def test_views_from_the_library(mnt, arena, array):
    arena["x"] = array
    assert read(mnt / "x.npy") == npy(array)


@pytest.mark.parametrize(
    ("text", "length"),
    [
        ("{'descr': '<u1', 'fortran_order': False, 'shape': (2, 3), }", 80),
        ("{'descr': '|u1', 'fortran_order': False, 'shape': (2L, 3L), }", 80),
        ("{'descr': '|u1', 'fortran_order': False, 'shape': (2, 3, ), }", 128),
        ("{'descr': '|u1', 'fortran_order': False, 'shape': (2, 3, )}", 77),
        ("{'descr': '<u1', 'fortran_order': False, 'shape': (2,3,), }", 96),
        ('{"shape": (0x2, 3), "fortran_order": False, "descr": "uint8"}', 4096),
    ],
    ids=["cnpy", "python-2", "npyz", "mlx", "candle", "loose"],
)
def test_other_spellings_become_numpys_and_keep_their_length(mnt, peer, text, length):
    write(mnt / "x.npy", header_of(text, length) + b"abcdef")
    assert peer(read, mnt / "x.npy") == header("|u1", (2, 3), length) + b"abcdef"


def test_header_too_short_for_numpys_spelling(mnt, peer):
    write(mnt / "x.npy", header_of("{'descr':'u1','fortran_order':False,'shape':(2,)}", 64) + b"ab")
    assert peer(read, mnt / "x.npy") == npy(np.frombuffer(b"ab", "u1"))


def test_corpus(mnt, peer, corpus):
    paths = sorted(corpus.glob("*/*.npy"))
    assert paths
    for path in paths:
        name = f"{path.parent.name}-{path.name}"
        done = sh('cp "$1" "$2"', path, mnt / name, check=False)
        if "objarr" in name or "pickle" in name:
            assert done.returncode != 0 and "object" in refusal(mnt, name).lower()
            assert not peer(read, mnt / name)
            continue
        assert done.returncode == 0, done.stderr
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            expected = arrays_in(path.read_bytes())
        found = arrays_in(peer(read, mnt / name) or b"")
        assert len(found) == len(expected), name
        for pair in zip(found, expected):
            assert_same(*pair)


BFLOAT16 = header("<V2", (3,), 128) + bytes.fromhex("803f 0040 80bf")
Q8_0 = header([("q8_0", "|V34")], (1,), 128) + np.float16(0.5).tobytes() + bytes(range(32))

# What is written, the stored type and shape, the values, and the raw form's descr.
WIDENED = [
    (BFLOAT16, "bfloat16", "3", [1, 2, -1], "'<V2'"),
    (header("<f1", (1,), 128) + b"\x3e", "float8_e5m2", "1", [1.5], "[('float8_e5m2', '|u1')]"),
    (
        header([("float8_e4m3fn", "|u1")], (2, 1), 128) + b"\x38\xc0",
        "float8_e4m3fn",
        "2,1",
        [[1], [-2]],
        "[('float8_e4m3fn', '|u1')]",
    ),
    (Q8_0, "q8_0", "32", np.arange(32) / 2, "[('q8_0', '|V34')]"),
]


@pytest.mark.parametrize(
    ("data", "dtype", "shape", "values", "descr"), WIDENED, ids=[row[1] for row in WIDENED]
)
def test_raw_forms_read_widened(mnt, peer, data, dtype, shape, values, descr):
    path = mnt / "x.npy"
    write(path, data)
    expected = np.array(values, "<f4")
    assert peer(read, path) == read(path) == npy(expected)
    assert_same(np.load(path, mmap_mode="r"), expected)
    assert os.getxattr(path, "user.npyfs.dtype").decode() == dtype
    assert os.getxattr(path, "user.npyfs.shape").decode() == shape
    raw = read(mnt / ".raw/x.npy")
    assert f"'descr': {descr},".encode() in raw and raw[128:] == data[128:]


def test_every_bfloat16_at_any_offset(mnt):
    bits = np.arange(2**16, dtype="<u2")
    write(mnt / "x.npy", header("<V2", bits.shape, 128) + bits.tobytes())
    expected = npy((bits.astype("<u4") << 16).view("<f4"))
    with opened(mnt / "x.npy") as fd:
        for offset in 0, 127, 129, 130, 4099, len(expected) - 3:
            assert os.pread(fd, 10_001, offset) == expected[offset : offset + 10_001]
    assert read(mnt / "x.npy") == expected


@pytest.mark.parametrize("name", ["bfloat16", "float8_e5m2"])
def test_np_save_of_ml_dtypes(mnt, name):
    array = np.array([1, 2, -1.5], getattr(pytest.importorskip("ml_dtypes"), name))
    np.save(mnt / "x.npy", array)
    assert_same(np.load(mnt / "x.npy"), array.astype("<f4"))
    assert np.load(mnt / ".raw/x.npy").tobytes() == array.tobytes()


def test_plain_void_stays_opaque(mnt):
    array = np.frombuffer(b"\x80\x3f", "|V2")
    np.save(mnt / "x.npy", array)
    assert read(mnt / "x.npy") == read(mnt / ".raw/x.npy") == npy(array)


def test_raw_dump_copied_back_restores_the_types(mnt, mount, tmp_path):
    for data, dtype, *_ in WIDENED:
        write(mnt / f"{dtype}.npy", data)
    other = mount()
    sh('cp -r "$1/.raw" "$2/dump" && cp -r "$2/dump/." "$3"', mnt, tmp_path, other)
    assert tree(other) == tree(mnt)
    assert tree(other / ".raw") == tree(mnt / ".raw") != tree(mnt)


def test_raw_option(mnt, mount, arena_path):
    write(mnt / "x.npy", BFLOAT16)
    assert tree(mount("-o", "raw", "--arena", arena_path)) == {"x.npy": BFLOAT16}


def test_partial_update_of_a_widened_float_rounds_once(mnt, peer):
    write(mnt / "x.npy", BFLOAT16)
    value = np.float32(1 + 3 / 256).tobytes()  # A tie, which goes up to the even neighbour.
    with opened(mnt / "x.npy", os.O_RDWR) as fd:
        os.pwrite(fd, value[:2], 132)
        os.pwrite(fd, value[2:], 134)
    assert peer(np.load, mnt / "x.npy").tolist() == [1, 1 + 4 / 256, -1]
    assert os.getxattr(mnt / "x.npy", "user.npyfs.dtype") == b"bfloat16"


@pytest.mark.parametrize("neighbours", [0, 1])
def test_mapped_update_of_a_widened_float_keeps_its_type(mnt, peer, neighbours):
    write(mnt / "x.npy", BFLOAT16 * (1 + neighbours))
    mapped = np.load(mnt / "x.npy", mmap_mode="r+")
    for value in 3.001, 4.001:
        mapped[0] = value
        mapped.flush()
        stored = np.float32(round(value)).tobytes()[2:]
        expected = BFLOAT16[:-6] + stored + BFLOAT16[-4:] + BFLOAT16 * neighbours
        assert peer(read, mnt / ".raw/x.npy") == expected


def test_mapped_update_of_a_shared_widened_float_stores_only_its_change(mnt, arena):
    shared = np.asarray(arena.share("s", (3,), "bfloat16")).view("<u2")
    mapped = np.load(mnt / "s.npy", mmap_mode="r+")
    mapped[1] = 2.001
    shared[2] = 0x3F80
    mapped.flush()
    assert shared.tolist() == [0, 0x4000, 0x3F80]


def test_partial_update_of_a_quantized_tensor_is_refused(mnt, peer):
    write(mnt / "x.npy", Q8_0)
    with fails(errno.EINVAL), opened(mnt / "x.npy", os.O_RDWR) as fd:
        os.pwrite(fd, bytes(4), 128)
    assert "q8_0" in refusal(mnt, "x.npy")
    assert peer(read, mnt / ".raw/x.npy") == Q8_0


def test_widened_tensor_can_be_mapped_for_update_and_read(mnt):
    write(mnt / "x.npy", BFLOAT16)
    assert np.load(mnt / "x.npy", mmap_mode="r+").tolist() == [1, 2, -1]


def test_save_over_a_widened_tensor_takes_the_new_type(mnt):
    write(mnt / "x.npy", BFLOAT16)
    array = np.array([1.001, 2, 3], "<f4")
    np.save(mnt / "x.npy", array)
    assert read(mnt / "x.npy") == read(mnt / ".raw/x.npy") == npy(array)


@pytest.mark.skipif(not SOAK, reason="takes over 4 GiB of memory: set NPYFS_SOAK=1")
def test_tensor_above_4_gib(mount):
    mnt = mount("-o", "size=5G")
    rows, row = 4100, np.empty(2**17, "<i8")
    with opened(mnt / "x.npy", REPLACE) as fd:
        write_all(fd, header("<i8", (rows, len(row)), 128))
        for number in range(rows):
            row[:] = number
            write_all(fd, row.tobytes())
    assert os.stat(mnt / "x.npy").st_size == 128 + rows * row.nbytes > 2**32
    with open(mnt / "x.npy", "rb") as file:
        file.seek(128)
        for number in range(rows):
            assert (np.frombuffer(file.read(row.nbytes), "<i8") == number).all()
    assert (np.load(mnt / "x.npy", mmap_mode="r")[-1] == rows - 1).all()
    assert status_field(mnt.pid, "RssAnon") < 64 << 20


def test_raw_tree_can_be_written(mnt):
    write(mnt / ".raw/x.npy", BFLOAT16)
    with opened(mnt / ".raw/x.npy", os.O_RDWR) as fd:
        os.pwrite(fd, bytes.fromhex("4040"), 128)
    assert np.load(mnt / "x.npy").tolist() == [3, 2, -1]
