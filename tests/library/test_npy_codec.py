"""The library's NPY codec against NumPy itself."""

import ast
import ctypes as c
import io
import os
import random
import struct
import sys
import tempfile
import unicodedata

import numpy as np
import pytest

import support

pytestmark = pytest.mark.filterwarnings("ignore")

MAP, RAW = 0x1, 0x4
ROUNDS = 50_000 if support.SOAK else 1500


class Array(c.Structure):
    _fields_ = (
        ("dtype", c.c_char_p),
        ("rank", c.c_size_t),
        ("shape", c.POINTER(c.c_int64)),
        ("strides", c.POINTER(c.c_int64)),
        ("data", c.c_void_p),
    )


class Refused(Exception):
    pass


class Codec:
    """Passes arrays through libnpyfs, on streams of the C library."""

    def __init__(self, build):
        self.lib = c.CDLL(str(build / "libnpyfs.so"))
        self.libc = c.CDLL(None)
        self.libc.fdopen.restype = c.c_void_p
        self.lib.npyfs_last_error.restype = c.c_char_p

    def check(self, result):
        if result < 0:
            raise Refused(self.lib.npyfs_last_error().decode(errors="replace"))
        return result

    def stream(self, content=b""):
        with tempfile.TemporaryFile(dir="/dev/shm") as file:
            fd = os.dup(file.fileno())
        os.pwrite(fd, content, 0)
        return fd, c.c_void_p(self.libc.fdopen(fd, b"r+"))

    def save(self, tensor, flags):
        fd, stream = self.stream()
        try:
            self.check(self.lib.npyfs_npy_save(stream, flags, tensor))
            return os.pread(fd, os.fstat(fd).st_size, 0)
        finally:
            self.libc.fclose(stream)
            self.lib.npyfs_tensor_release(tensor)

    def resave(self, content, load_flags=0, save_flags=0):
        """Each array in `content`, loaded and saved again."""
        _, stream = self.stream(content)
        tensor, files = c.c_void_p(), []
        try:
            while self.check(self.lib.npyfs_npy_load(stream, load_flags, c.byref(tensor))):
                files.append(self.save(tensor, save_flags))
        finally:
            self.libc.fclose(stream)
        return files

    def wrap_and_save(self, array):
        integers = c.c_int64 * array.ndim
        descr = repr(np.lib.format.dtype_to_descr(array.dtype)).encode()
        shape, strides = integers(*array.shape), integers(*array.strides)
        described = Array(descr, array.ndim, shape, strides, array.ctypes.data)
        tensor = c.c_void_p()
        self.check(self.lib.npyfs_tensor_wrap(c.byref(described), 0, None, None, c.byref(tensor)))
        return self.save(tensor, 0)


@pytest.fixture(scope="module")
def codec(build):
    return Codec(build)


def saved(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


def loaded(content):
    """Every array in a file, as NumPy reads it."""
    stream = io.BytesIO(content)
    while stream.tell() < len(content):
        yield np.load(stream, max_header_size=1 << 21)


def npy(text, data=b"", version=1):
    text = text.encode("utf-8" if version == 3 else "latin-1")
    return (
        b"\x93NUMPY"
        + struct.pack("<BxH" if version == 1 else "<BxI", version, len(text))
        + text
        + data
    )


def header(descr, shape="(1,)"):
    return f"{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}, }}\n"


NUMBERS = "?bhiqBHIQefdgFDG"
TIMES = ["M8", "m8", "M8[ns]", "m8[25s]", "M8[D]", "m8[3as]", "M8[Y]"]
LETTERS = (
    "abcxyz_ '\"\\\n\t\0<>(),#\x7f\x85\xa0\xad\xe9\xff\u03c0\u200b\u2028\ud800\U0001f600\U000e0001"
)


def random_name(rng):
    return "".join(rng.choices(LETTERS[: rng.choice([7, 24, None])], k=rng.randint(1, 4)))


def random_record(rng, depth, padded):
    names = list(dict.fromkeys(random_name(rng) for _ in range(rng.randint(0, 4))))
    formats, offsets, size = [], [], 0
    for _ in names:
        field = random_dtype(rng, depth + 1, padded)
        while field.itemsize and rng.random() < 0.25:
            field = np.dtype((field, tuple(rng.choices([1, 2, 3], k=rng.randint(1, 2)))))
        formats.append(field)
        offsets.append(size + padded * rng.choice([0, 0, 1, 7]))
        size = offsets[-1] + field.itemsize
    titles = [rng.choice([None, None, None, f"T{name}", (1, -2.5e-9, b"\xe9'")]) for name in names]
    size += padded * rng.choice([0, 0, 3])
    return np.dtype(
        {"names": names, "formats": formats, "offsets": offsets, "titles": titles, "itemsize": size}
    )


def random_dtype(rng, depth=0, padded=True):
    if depth < 3 and rng.random() < 0.35:
        return random_record(rng, depth, padded)
    flexible = [f"{kind}{rng.randint(0, 5)}" for kind in "SUV"]
    return np.dtype(rng.choice("<<>") + rng.choice(rng.choice([NUMBERS, NUMBERS, TIMES, flexible])))


def random_array(rng, dtype):
    shape = rng.choices([0, 1, 2, 3, 5, 40], [1, 6, 8, 8, 4, 1], k=rng.randint(0, 4))
    while np.prod(shape) * dtype.itemsize > 1 << 18:
        shape.pop()
    content = bytearray(rng.randbytes(int(np.prod(shape)) * dtype.itemsize + 1))
    return np.ndarray(shape, dtype, content, order=rng.choice("CF"))


def random_view(rng, array):
    array = array.transpose(rng.sample(range(array.ndim), array.ndim))
    steps = rng.choices([1, 1, 1, -1, 2, -3], k=array.ndim)
    array = array[(*(slice(None, None, step) for step in steps), ...)]
    if rng.random() < 0.3:
        axis = rng.randint(0, array.ndim)
        shape = (*array.shape[:axis], rng.choice([2, 37]), *array.shape[axis:])
        array = np.broadcast_to(np.expand_dims(array, axis), shape)
    return array


def test_what_numpy_saves_comes_back_byte_for_byte(codec):
    for seed in range(ROUNDS):
        rng = random.Random(seed)
        content = saved(random_array(rng, random_dtype(rng)))
        assert codec.resave(content, rng.choice([0, MAP])) == [content], seed


def test_strided_memory_is_saved_as_numpy_saves_it(codec):
    for seed in range(ROUNDS):
        rng = random.Random(seed)
        # NumPy leaves padding uninitialized when it gathers records.
        view = random_view(rng, random_array(rng, random_dtype(rng, padded=False)))
        assert codec.wrap_and_save(view) == saved(view), seed


@pytest.mark.parametrize("dtype", ["u1", "f2", "f4", "f8", "c16", "S3", "S70"])
def test_large_transposes_cross_chunks_and_tiles(codec, dtype):
    count = (3 << 20) // (np.dtype(dtype).itemsize * 3 * 211)
    content = random.Random(0).randbytes(count * 3 * 211 * np.dtype(dtype).itemsize)
    array = np.frombuffer(content, dtype).reshape(count, 3, 211)
    for view in (array.transpose(2, 0, 1), array[::-1].T, array.transpose(0, 2, 1)):
        assert codec.wrap_and_save(view) == saved(view)


def test_headers_of_every_length_are_padded_like_numpys(codec):
    for length in [*range(1, 140), *range(65370, 65460)]:
        for array in (
            np.zeros((), [("a" * length, "u1")]),
            np.zeros((2, 100), [("a" * length, "u1")]).T,
        ):
            assert codec.wrap_and_save(array) == saved(array)


def test_700_fields(codec):
    content = saved(np.zeros(2, [(f"f{i}", "u1") for i in range(700)]))
    assert (content[6], len(content)) == (1, 11904 + 1400)
    assert codec.resave(content) == [content]


def test_every_character_in_a_name_is_escaped_as_python_does(codec):
    for start in range(0, sys.maxunicode + 1, 0x8000):
        name = "".join(map(chr, range(start, start + 0x8000)))
        array = np.zeros(1, [(name, "u1")])
        (content,) = codec.resave(saved(array))
        assert next(loaded(content)).dtype == array.dtype
        if unicodedata.unidata_version == "14.0.0":
            assert content == saved(array)


def test_escapes_agree_with_any_python_on_old_characters(codec):
    old = [x for x in map(chr, range(0x10000)) if unicodedata.ucd_3_2_0.category(x) != "Cn"]
    content = saved(np.zeros(1, [("".join(old), "u1")]))
    assert codec.resave(content) == [content]


WRITERS = {
    "cnpy": "{'descr': '<u1', 'fortran_order': False, 'shape': (2, 3), }         \n",
    "npyz": "{'descr': '|u1', 'fortran_order': False, 'shape': (2, 3, ), }\n",
    "ndarray-npy": "{'descr': '|u1', 'fortran_order': False, 'shape': (2, 3)}\n",
    "NPZ.jl": "{'descr': '<u1', 'fortran_order': True, 'shape': (2, 3), }",
    "npy-matlab": "{'descr': '<u1', 'fortran_order': True, 'shape': (6, 1), }\n",
    "MLX": "{'descr': '|u1', 'fortran_order': True, 'shape': (6, )}   \n",
    "candle": "{'descr': '<u1', 'fortran_order': False, 'shape': (2,3,), }\n",
    "Python 2": "{u'descr': u'|u1', u'fortran_order': False, u'shape': (2L, 3L), }\n",
    "JSON-like": '{"shape":(0x2,0b11),"descr":"uint8","fortran_order":False} # by hand\n',
    "lines": "{'de' 'scr': '''u1''', # type\n\t'fortran_order': False,\r\n 'shape': (+6,\\\n)}",
    "repeated key": "{'descr': 'S9', 'descr': r'u1', 'fortran_order': False, 'shape': (0o6,)}",
    "page-aligned": header("'|u1'", "(6,)").rstrip().ljust(4085) + "\n",
}


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("text", WRITERS.values(), ids=WRITERS)
def test_other_writers_headers(codec, text, version):
    content = npy(text, bytes(range(6)), version)
    assert codec.resave(content) == [saved(*loaded(content))]


LOOSE = [
    *map(repr, "?bBhHiIlLqQpPefdgFDGMm"),
    *map(repr, ["f4", "=f4", "|f4", "<u1", ">i1", "<b1", ">d", "<S3", "a2", ">V2", "=V2", "|U1"]),
    *map(repr, ["float32", "double", "half", "longdouble", "complex", "int", "uint", "short"]),
    *map(repr, ["S003", "datetime64[ns]", "timedelta64", "M8[1s]", "m8[generic]", "M8[\u03bcs]"]),
    "[('a', 'f', 3), ('b', 'i2', ()), ('c', ('u1', (2,)),), ((None, 'd'), '<V2')]",
    "[('', 'V1'), ('', 'V2'), ('a', 'u1'), ('', 'V0'), ('', '<i2', (2,)), ('', '<f4')]",
    r"[('\x41\101\u0041\U00000041\a\q\'', 'u1'), (r'\n\'', 'u1')]",
]


@pytest.mark.parametrize("descr", LOOSE)
def test_loose_descrs_are_normalized(codec, descr):
    try:
        dtype = np.lib.format.descr_to_dtype(ast.literal_eval(descr))
    except TypeError:
        pytest.skip("this NumPy has dropped the spelling")
    content = npy(header(descr), bytes(dtype.itemsize), version=3)
    assert codec.resave(content) == [saved(np.zeros(1, dtype))]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (header("'<g2'"), "unknown dtype '<g2'"),
        (header("'<f12'"), "unknown dtype '<f12'"),
        (header("'M8[x]'"), "unknown dtype"),
        (header("'|O'"), "object dtype"),
        (header("[('a', '<f4'), ('b', '|O8')]"), "object dtype"),
        (header("[('a', 'u1'), ('a', 'u1')]"), "two fields named 'a'"),
        (header("[(('a', 'b'), 'u1'), ('a', 'u1')]"), "two fields named 'a'"),
        (header("[('a', 'u1', (-1,))]"), "dimension -1"),
        (header("'u1'", "(2)"), "tuple"),
        (header("'u1'", "[2]"), "tuple"),
        (header("'u1'", "(2.0,)"), "integer"),
        (header("'u1'", "(010,)"), "integer"),
        (header("'u1'").replace("False", "0"), "True or False"),
        (header("'u1'").replace("}", "'extra': 1}"), "'extra'"),
        (header("'u1'") + "\0", "byte 0x00"),
        ("{'descr': 'u1', 'shape': ()}", "no 'fortran_order'"),
    ],
)
def test_what_numpy_refuses_is_refused_with_a_reason(codec, text, words):
    content = npy(text, bytes(64))
    with pytest.raises(Exception):  # noqa: B017 (NumPy lets tokenizer errors through)
        np.load(io.BytesIO(content))
    with pytest.raises(Refused, match=words):
        codec.resave(content)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e5m2"])
def test_ml_dtypes_arrays_read_as_float32(codec, name):
    dtype = np.dtype(getattr(pytest.importorskip("ml_dtypes"), name))
    array = np.arange(-6, 6).astype(dtype).reshape(3, 4)
    for view in (array, array.T):
        (raw,) = codec.resave(saved(view), save_flags=RAW)
        assert next(loaded(raw)).tobytes() == view.tobytes()
        assert codec.resave(saved(view)) == codec.resave(raw) == [saved(view.astype("f4"))]


def test_corpus(codec, corpus):
    paths = sorted(corpus.glob("*/*.npy"))
    assert len(paths) >= 27
    for path in paths:
        content = path.read_bytes()
        if "objarr" in path.name or path.name == "pickle.npy":
            with pytest.raises(Refused, match="object dtype"):
                codec.resave(content)
        else:
            expected = list(map(saved, loaded(content)))
            assert codec.resave(content) == codec.resave(content, MAP) == expected, path
