"""Every common way to write a .npy file, with the real tools, to a new name and over a tensor."""

import os
import shutil
import tempfile
import zipfile

import numpy as np
import pytest

from support.arrays import npy
from support.files import opened, read, tree, write_all
from support.mounts import eventually
from support.processes import require_tools, sh

SAMPLE = np.arange(300_000, dtype="<f4").reshape(500, 600)


@pytest.fixture(params=["new", "overwrite"])
def target(request, mnt):
    if request.param == "overwrite":
        request.getfixturevalue("old")
    return mnt / "x.npy"


@pytest.fixture
def source(tmp_path):
    np.save(tmp_path / "x.npy", SAMPLE)
    return tmp_path / "x.npy"


@pytest.fixture
def check(mnt, peer):
    """Checks that another process finds only x.npy, holding these arrays, and no refusal."""

    def check_tree(*arrays, at_release=False):
        expected = npy(*arrays)
        if at_release:
            eventually(lambda: peer(read, mnt / "x.npy") == expected, "the commit")
        assert peer(tree, mnt.path) == {"x.npy": expected}
        assert mnt.errors() == ""

    return check_tree


@pytest.mark.parametrize(
    "array",
    [SAMPLE, np.asfortranarray(SAMPLE), SAMPLE[:, ::2], np.arange(3), np.arange(2**21 + 5)],
    ids=["c", "fortran", "non-contiguous", "small", "preallocated"],
)
def test_np_save(target, check, array):
    np.save(target, array)
    check(array)


def test_np_save_several_times(target, check):
    arrays = SAMPLE, np.arange(5), np.float32(1), SAMPLE.T
    with open(target, "wb") as file:
        for array in arrays:
            np.save(file, array)
    check(*arrays)


@pytest.mark.parametrize("flush", [True, False], ids=["flushed", "dropped"])
def test_open_memmap(target, check, flush):
    mapped = np.lib.format.open_memmap(target, "w+", SAMPLE.dtype, SAMPLE.shape)
    mapped[:] = SAMPLE
    if flush:
        mapped.flush()
    del mapped
    assert read(target) == npy(SAMPLE)
    check(SAMPLE, at_release=not flush)


@pytest.mark.parametrize("rewrite_header_on_append", [True, False])
def test_npy_append_array(target, check, rewrite_header_on_append):
    appender = pytest.importorskip("npy_append_array").NpyAppendArray
    with appender(
        target, delete_if_exists=True, rewrite_header_on_append=rewrite_header_on_append
    ) as file:
        for rows in np.split(SAMPLE, 5):
            file.append(rows)
    check(SAMPLE)


@pytest.mark.parametrize("shell", ["bash", "dash", "zsh"])
@pytest.mark.parametrize(
    "script",
    [
        'cat "$1" > "$2"',
        'cat "$1" > "$2"; true',
        '{ head -c 128 "$1"; tail -c +129 "$1"; } > "$2"',
        'cat "$1" | cat > "$2"',
        'exec 3> "$2"; cat "$1" >&3; exec 3>&-',
    ],
    ids=["cat", "cat-in-a-child", "head-and-tail", "pipe", "exec"],
)
def test_redirection(source, target, check, shell, script):
    sh(script, source, target, shell=shell)
    check(SAMPLE)


@pytest.mark.parametrize("stream", ["sys.stdout.buffer", "open('/dev/stdout', 'wb')"])
def test_generator(source, target, check, stream):
    code = f"import sys, numpy; numpy.save({stream}, numpy.load(sys.argv[1]))"
    sh('"$PYTHON" -c "$3" "$1" > "$2"', source, target, code)
    check(SAMPLE)


def test_printf(target, check):
    array = np.arange(12, dtype="<i2")
    sh('printf "$1" > "$2"', "".join(f"\\x{byte:02x}" for byte in npy(array)), target)
    check(array)


@pytest.mark.parametrize(
    "command",
    [
        'tee "$2" < "$1" > /dev/null',
        'dd if="$1" of="$2" status=none',
        'dd if="$1" of="$2" bs=1M conv=fsync status=none',
        'curl -sS -o "$2" "file://$1"',
        'cp "$1" "$2"',
        'cp -r "${1%/*}/." "${2%/*}"',
        'cp -a "$1" "$2"',
        'cp -a "${1%/*}/." "${2%/*}"',
        'mv "$1" "$2"',
        'install -m 644 "$1" "$2"',
        'rsync -a "$1" "$2"',
        'rsync -a --no-whole-file "$1" "$2"',
        'rsync -a --inplace "$1" "$2"',
        'tar -C "${1%/*}" -c x.npy | tar -C "${2%/*}" -x',
    ],
    ids=lambda command: "".join(word for word in command.split() if not set(word) & set("$/")),
)
def test_tool(source, target, check, command):
    require_tools(command.split()[0])
    sh(command, source, target)
    check(SAMPLE)


@pytest.mark.parametrize("hole", [slice(100, 400), slice(100, None)], ids=["middle", "end"])
def test_cp_of_a_sparse_file(tmp_path, target, check, hole):
    array = SAMPLE.copy()
    array[hole] = 0
    np.save(tmp_path / "dense.npy", array)
    sh(
        'cp --sparse=always "$1/dense.npy" "$1/sparse.npy"; cp "$1/sparse.npy" "$2"',
        tmp_path,
        target,
    )
    check(array, at_release=True)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_unzip(tmp_path, target, check, save):
    require_tools("unzip")
    save(tmp_path / "a.npz", x=SAMPLE)
    sh('unzip -qo "$1" -d "$2"', tmp_path / "a.npz", target.parent)
    check(SAMPLE)


def test_zipfile(tmp_path, target, check):
    np.savez(tmp_path / "a.npz", x=SAMPLE)
    with zipfile.ZipFile(tmp_path / "a.npz") as archive:
        archive.extractall(target.parent)
    check(SAMPLE)


@pytest.mark.parametrize("copy", [shutil.copy, shutil.copy2, shutil.move])
def test_shutil(source, target, check, copy):
    copy(source, target)
    check(SAMPLE)


def test_temporary_file_then_replace(target, check):
    with tempfile.NamedTemporaryFile(dir=target.parent, delete=False) as file:
        np.save(file, SAMPLE)
    os.replace(file.name, target)
    check(SAMPLE)


def test_size_first_then_rename_then_close(target, check):
    """The sequence of the safetensors library, with NPY in it."""
    temporary = target.with_name(".tmpAbCdEf")
    with opened(temporary, os.O_RDWR | os.O_CREAT | os.O_EXCL) as fd:
        os.ftruncate(fd, len(npy(SAMPLE)))
        write_all(fd, npy(SAMPLE))
        os.rename(temporary, target)
    check(SAMPLE)


def test_one_byte_at_a_time(target, check):
    array = np.arange(20, dtype=">u2")
    with open(target, "wb", buffering=0) as file:
        for byte in npy(array):
            file.write(bytes([byte]))
    check(array)


def test_pieces_that_straddle_pages(target, check):
    data = npy(SAMPLE)
    with open(target, "wb", buffering=0) as file:
        for start in range(0, len(data), 4096):
            file.write(data[start : start + 3968])
            file.write(data[start + 3968 : start + 4096])
    check(SAMPLE)


def test_header_last(target, check):
    data = npy(SAMPLE)
    with open(target, "wb", buffering=0) as file:
        os.pwrite(file.fileno(), data[128:], 128)
        os.pwrite(file.fileno(), data[:128], 0)
    check(SAMPLE)
