"""What goes into an arena from Python comes out as numpy.load would give it."""

import array
import gc
import io
import subprocess
import sys
import weakref

import numpy as np
import pytest

import npyfs

GRID = np.arange(24, dtype="<f4").reshape(2, 3, 4)
PADDED = np.dtype([("a", "u1"), ("b", "<f8")], align=True)
NESTED = np.dtype([(("Title", "it's"), "<f4", (2,)), ("π", [("x", ">i2")])])
ARRAYS = {
    **{kind: GRID.astype(kind) for kind in "? i1 u2 >i4 f2 >f8 g c8 G S3 <U5 >U5".split()},
    "fortran": np.asfortranarray(GRID),
    "strided": GRID[::-1, 1:, ::2],
    "broadcast": np.broadcast_to(GRID[0, 0], (5, 4)),
    "unaligned": np.frombuffer(bytes(range(17)), "<i4", offset=1),
    "rank 0": np.array(2.5),
    "empty": np.zeros((3, 0), "i2"),
    "times": np.array(["2026-12-25", "NaT"], "M8[25s]"),
    "void": np.frombuffer(b"abcdef", "V2"),
    "padded": np.array([(1, 2.5), (3, 4.5)], PADDED),
    "nested": np.array([([1, 2], (3,))], NESTED),
    "no fields": np.zeros(3, []),
}


def through_a_file(value):
    stream = io.BytesIO()
    np.save(stream, value)
    stream.seek(0)
    return np.load(stream)


def assert_same(found, expected):
    assert type(found) is np.ndarray
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if expected.dtype != np.dtype([]):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.filterwarnings("ignore:Stored array in format 3.0")
@pytest.mark.parametrize("kind", ARRAYS)
def test_an_array_reads_back_as_from_a_file(arena, kind):
    arena["x"] = ARRAYS[kind]
    expected = through_a_file(ARRAYS[kind])
    assert_same(arena["x"], expected)
    assert_same(arena.raw("x"), expected)
    assert arena["x"].flags.f_contiguous == expected.flags.f_contiguous
    assert not arena["x"].flags.writeable


@pytest.mark.parametrize("value", [True, 7, 0.5, 1j, "text", np.float16(3), [[1, 2], [3, 4]]])
def test_scalars_and_lists_become_arrays(arena, value):
    arena["x"] = value
    assert_same(arena["x"], np.asarray(value))


def test_buffers_keep_their_format(arena):
    shorts = array.array("h", [1, -2, 3])
    arena.update(a=b"\1\2\0", b=bytearray(b"\3"), c=shorts, d=memoryview(shorts)[::2])
    assert_same(arena["a"], np.uint8([1, 2, 0]))
    assert_same(arena["b"], np.uint8([3]))
    assert_same(arena["c"], np.int16([1, -2, 3]))
    assert_same(arena["d"], np.int16([1, 3]))


@pytest.mark.parametrize("value", [None, {}, 2**70, np.zeros(2, [("o", "O")])])
def test_objects_are_refused_by_name_and_spoil_the_whole_update(arena, value):
    with pytest.raises(TypeError, match="bad: .*Python objects"):
        arena.update(good=1, bad=value)
    assert list(arena) == []


def test_a_put_does_not_keep_its_value(arena):
    value = np.ones(3)
    gone = weakref.ref(value)
    arena["x"] = value
    del value
    assert gone() is None


SMALL_FLOATS = """bfloat16 float8_e3m4 float8_e4m3 float8_e4m3b11fnuz float8_e4m3fn float8_e4m3fnuz
    float8_e5m2 float8_e5m2fnuz float8_e8m0fnu float6_e2m3fn float6_e3m2fn float4_e2m1fn""".split()


@pytest.mark.parametrize("name", SMALL_FLOATS)
def test_ml_dtypes_are_stored_as_they_are_and_read_widened(arena, name):
    dtype = getattr(pytest.importorskip("ml_dtypes"), name)
    values = np.float32([[1, 2, 4], [0.5, 1, 2]]).T
    arena["x"] = values.astype(dtype)
    assert_same(arena["x"], values)
    assert_same(arena.raw("x"), values.astype(dtype))
    assert np.shares_memory(arena.raw("x"), arena.raw("x"))


def test_big_endian_bfloat16_keeps_its_values(arena):
    dtype = np.dtype(pytest.importorskip("ml_dtypes").bfloat16)
    arena["x"] = np.frombuffer(bytes.fromhex("3f80 4000"), dtype.newbyteorder(">"))
    assert (arena.tensor("x").dtype, arena["x"].tolist()) == ("bfloat16", [1, 2])


def test_small_integers_keep_their_values(arena):
    ml_dtypes = pytest.importorskip("ml_dtypes")
    arena.update(i=np.array([-8, 7], ml_dtypes.int4), u=np.array([15], ml_dtypes.uint4))
    assert_same(arena["i"], np.int8([-8, 7]))
    assert_same(arena["u"], np.uint8([15]))


def test_without_ml_dtypes_raw_gives_the_forms_of_the_mount(arena):
    program = """if True:
        import sys
        sys.modules["ml_dtypes"] = None
        import npyfs
        arena = npyfs.Arena(sys.argv[1])
        arena.share("b", 1, "bfloat16").view("<u2")[0] = 0x3F80
        arena.share("e", 1, "float8_e5m2").view("u1")[0] = 0x3E
        print(arena.raw("b").dtype, arena["b"], arena.raw("e").dtype, arena["e"])
    """
    said = subprocess.check_output([sys.executable, "-c", program, arena.path], text=True)
    assert said == "|V2 [1.] [('float8_e5m2', 'u1')] [1.5]\n"


def test_a_raw_form_counts_blocks_both_ways(arena):
    block = np.float16(0.5).tobytes() + np.arange(32, dtype="i1").tobytes()
    blocks = np.frombuffer(block * 6, [("q8_0", "V34")]).reshape(3, 2)
    arena["x"] = blocks
    assert (arena.tensor("x").dtype, arena.tensor("x").shape) == ("q8_0", (3, 64))
    assert_same(arena["x"], np.tile(np.arange(32, dtype="f4") / 2, (3, 2)))
    assert_same(arena.raw("x"), blocks)


class OnlyDLPack:
    def __init__(self, source):
        self.__dlpack__ = source.__dlpack__


class OnlyLegacyDLPack:
    def __init__(self, source):
        self.__dlpack__ = lambda: source.__dlpack__()


@pytest.mark.parametrize("producer", [OnlyDLPack, OnlyLegacyDLPack, np.ndarray.__dlpack__])
def test_dlpack_comes_in_and_is_let_go(arena, producer):
    source = GRID.copy()[:, ::-1, 1::2]
    gone = weakref.ref(source)
    arena["x"] = producer(source)
    assert_same(arena["x"], source)
    del source
    assert gone() is None


def test_a_capsule_is_taken_only_once():
    capsule = np.ones(2).__dlpack__()
    assert npyfs.Tensor(capsule).shape == (2,)
    with pytest.raises(TypeError, match="no unused DLPack capsule"):
        npyfs.Tensor(capsule)


def test_dlpack_goes_out_with_no_copy(arena):
    arena["x"] = np.asfortranarray(GRID)
    out = np.from_dlpack(arena.tensor("x"))
    assert_same(out, GRID)
    assert np.shares_memory(out, arena["x"])
    assert not out.flags.writeable


def test_dlpack_copies_when_told_to(arena):
    arena["x"] = GRID.T
    copy = npyfs.Tensor(arena.tensor("x").__dlpack__(max_version=(1, 0), copy=True)).numpy()
    assert_same(copy, GRID.T)
    assert copy.flags.writeable and not np.shares_memory(copy, arena["x"])


@pytest.mark.parametrize("version", [None, (1, 0)])
def test_an_unused_capsule_lets_go_of_its_tensor(version):
    source = np.ones(3)
    gone = weakref.ref(source)
    capsule = npyfs.Tensor(source).__dlpack__(max_version=version)
    del source
    gc.collect()
    assert gone() is not None
    del capsule
    assert gone() is None


def test_what_dlpack_cannot_do_is_a_buffer_error():
    with pytest.raises(BufferError, match="no type for .*S3"):
        npyfs.Tensor(ARRAYS["S3"]).__dlpack__()
    with pytest.raises(BufferError, match="CPU"):
        npyfs.Tensor(GRID).__dlpack__(dl_device=(2, 0))


def test_importing_the_package_brings_in_no_framework():
    program = "import sys, npyfs, npyfs.memref; print({'torch', 'ml_dtypes'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
