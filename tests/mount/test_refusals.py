"""What is no array is refused where its writer can tell, loses nothing, and reaches .errors."""

import concurrent.futures
import errno
import os
import re

import numpy as np
import pytest

from support.arrays import header, header_of, npy
from support.files import REPLACE, fails, opened, read, refusal, tree, used, write, write_all
from support.mounts import eventually
from support.processes import sh

NEW = npy(np.arange(50_000.0))
CUT = NEW[:100_000]


def nested(depth):
    descr = "<i2"
    for _ in range(depth):
        descr = [("a", descr)]
    return descr


# What is written, the error, and a pattern for the reason.
BAD_HEADERS = {
    "text": (b"hello, this is no array\n", errno.EINVAL, "hello|text"),
    "zip": (b"PK\x03\x04" + bytes(100), errno.EINVAL, "(?i)zip|npz|PK"),
    "version": (b"\x93NUMPY\x04\x00" + NEW[8:128], errno.EINVAL, "version"),
    "object": (header("|O", (2,)), errno.EINVAL, "(?i)object|pickle"),
    "object-field": (header([("a", "<i4"), ("b", "|O")], (2,)), errno.EINVAL, "(?i)object|pickle"),
    "descr": (header("<g2", (2,)), errno.EINVAL, "<g2"),
    "negative": (header("<f4", (-1,)), errno.EINVAL, "-1|negative"),
    "missing-key": (header_of("{'descr': '<f4', 'shape': (2,)}"), errno.EINVAL, "fortran_order"),
    "rank": (header("<f4", (1,) * 65), errno.EINVAL, "64"),
    "nesting": (header(nested(33), (1,)), errno.EINVAL, "32"),
    "header-size": (b"\x93NUMPY\x02\x00\x01\x00\x10\x00", errno.EINVAL, "1 MiB|1048576"),
    "8-terabytes": (header("<f8", (10**12,)), errno.ENOSPC, r"8000000000\d{3}|7\.\d+ TiB"),
}


@pytest.mark.parametrize("name", ["x.npy", "new.npy"])
@pytest.mark.parametrize("case", BAD_HEADERS)
def test_refused_at_the_header(mnt, old, peer, case, name):
    data, code, reason = BAD_HEADERS[case]
    fd = os.open(mnt / name, REPLACE)
    with fails(code):
        os.write(fd, data)
    with fails(code):
        os.close(fd)
    assert re.search(reason, refusal(mnt, name))
    assert peer(read, mnt / "x.npy") == read(mnt / "x.npy") == old
    assert os.listdir(mnt) == ["x.npy"]


def test_what_is_just_inside_the_limits_is_accepted(mnt, peer):
    text = "{'descr': '<i2', 'fortran_order': False, 'shape': (1,), }"
    files = {
        "rank.npy": header("<i2", (1,) * 64) + b"ab",
        "nesting.npy": header(nested(32), (1,)) + b"ab",
        "header.npy": header_of(text, length=12 + 2**20, version=2) + b"ab",
    }
    for name, data in files.items():
        write(mnt / name, data)
    assert peer(tree, mnt.path) == files


def test_shape_that_overflows(mnt, old, peer):
    with fails(errno.EINVAL, errno.ENOSPC):
        write(mnt / "x.npy", header("<f8", (2**40, 2**40)))
    assert peer(read, mnt / "x.npy") == old


def test_refusal_comes_with_the_write_that_completes_the_header(mnt):
    data = header("|O", (2,))
    with fails(errno.EINVAL), opened(mnt / "x.npy", REPLACE) as fd:
        written = os.write(fd, data[:20])
        written += os.write(fd, data[20:])
    assert written == 20


@pytest.mark.parametrize("access", [os.O_WRONLY, os.O_RDWR])
def test_refusal_sticks_to_the_handle(mnt, old, peer, access):
    """np.save ignores a failed tail, so a later save on the handle must not cover it up."""
    fd = os.open(mnt / "x.npy", access | os.O_TRUNC)
    with fails(errno.EINVAL):
        os.write(fd, header("|O", (2,)))
    with fails(errno.EINVAL):
        os.pwrite(fd, NEW, 0)
    with fails(errno.EINVAL):
        os.fsync(fd)
    with fails(errno.EINVAL):
        os.close(os.dup(fd))
    with fails(errno.EINVAL):
        os.close(fd)
    assert peer(read, mnt / "x.npy") == old
    write(mnt / "x.npy", NEW)
    assert peer(read, mnt / "x.npy") == NEW


def test_np_save_of_objects_raises(mnt, old, peer):
    with fails(errno.EINVAL):
        np.save(mnt / "x.npy", np.array([{}, None]))
    assert re.search("(?i)object|pickle", refusal(mnt, "x.npy"))
    assert peer(read, mnt / "x.npy") == old


def test_safetensors_is_no_array(mnt, old, peer):
    safetensors = pytest.importorskip("safetensors.numpy")
    with pytest.raises(Exception, match="Invalid argument"):
        safetensors.save_file({"a": np.arange(3)}, mnt / "x.npy")
    assert peer(tree, mnt.path) == {"x.npy": old}


@pytest.mark.parametrize("shell", ["bash", "dash", "zsh"])
def test_text_from_a_shell(mnt, old, shell):
    assert sh('echo oops > "$1"', mnt / "x.npy", shell=shell, check=False).returncode != 0
    assert refusal(mnt, "x.npy")
    assert read(mnt / "x.npy") == old


@pytest.mark.parametrize(
    "data",
    [NEW[:3], NEW[:60], NEW[:128], CUT, NEW[:-1], NEW + NEW[:60], NEW + CUT],
    ids=["magic", "header", "no-data", "data", "last-byte", "second-header", "second-data"],
)
def test_cut_off_stream_fails_the_close(mnt, old, peer, data):
    fd = os.open(mnt / "x.npy", REPLACE)
    write_all(fd, data)
    with fails(errno.EINVAL):
        os.close(fd)
    assert refusal(mnt, "x.npy")
    assert peer(read, mnt / "x.npy") == old


def test_cut_off_stream_says_what_was_found_and_expected(mnt, old):
    with fails(errno.EINVAL):
        write(mnt / "x.npy", CUT)
    line = refusal(mnt, "x.npy")
    assert re.search(r"\b(100000|99872)\b", line) and re.search(r"\b(400128|400000)\b", line)


def test_trailing_bytes_that_are_no_array(mnt, old, peer):
    fd = os.open(mnt / "x.npy", REPLACE)
    write_all(fd, NEW + b"and some text")
    with fails(errno.EINVAL):
        os.close(fd)
    assert refusal(mnt, "x.npy")
    assert peer(read, mnt / "x.npy") == old


def test_failed_close_does_not_stick(mnt, old, peer):
    with opened(mnt / "x.npy", REPLACE) as fd:
        write_all(fd, CUT)
        with fails(errno.EINVAL):
            os.close(os.dup(fd))
        write_all(fd, NEW[len(CUT) :])
    assert peer(read, mnt / "x.npy") == NEW


def test_close_fails_in_any_thread_of_the_opener(mnt, old):
    def in_a_thread(function, *args):
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            return pool.submit(function, *args).result()

    fd = in_a_thread(os.open, mnt / "x.npy", REPLACE)
    write_all(fd, CUT)
    with fails(errno.EINVAL):
        in_a_thread(os.close, fd)


def test_close_does_not_fail_in_a_child_of_the_opener(mnt, old, peer, spawn):
    with opened(mnt / "x.npy", REPLACE) as fd:
        write_all(fd, CUT)
        spawn()(os.close, fd)
        sh("true")
        assert peer(read, mnt / "x.npy") == old
        write_all(fd, NEW[len(CUT) :])
    assert peer(read, mnt / "x.npy") == NEW
    assert mnt.errors() == ""


@pytest.mark.parametrize(
    "command", ['cp "$1" "$2"', 'cat "$1" > "$2"', 'tee "$2" < "$1"', 'dd if="$1" of="$2"']
)
def test_tools_report_a_cut_off_stream(mnt, old, tmp_path, command):
    write(tmp_path / "cut.npy", CUT)
    assert sh(command, tmp_path / "cut.npy", mnt / "x.npy", check=False).returncode != 0
    assert read(mnt / "x.npy") == old


def test_read_write_handle_is_judged_at_release(mnt, old, peer):
    write(mnt / "x.npy", CUT, os.O_RDWR | os.O_TRUNC)
    assert refusal(mnt, "x.npy")
    assert peer(read, mnt / "x.npy") == old


@pytest.mark.parametrize("access", [os.O_WRONLY, os.O_RDWR])
def test_killed_writer(mnt, old, peer, access):
    before = used(mnt)
    fd = peer(os.open, mnt / "x.npy", access | os.O_TRUNC)
    peer(write_all, fd, CUT)
    peer.kill()
    assert refusal(mnt, "x.npy")
    assert read(mnt / "x.npy") == old
    eventually(lambda: used(mnt) == before, "the draft's space")


def test_generator_that_ignores_errors_is_logged(mnt, old):
    code = f"import os; os.write(1, {NEW[:200]!r})"
    sh('"$PYTHON" -c "$2" > "$1"', mnt / "x.npy", code)
    assert refusal(mnt, "x.npy")
    assert read(mnt / "x.npy") == old


@pytest.mark.parametrize("shell", ["bash", "dash", "zsh"])
@pytest.mark.parametrize("script", ['false > "$1"', '/bin/false > "$1"', ': > "$1"'])
def test_silent_writer_loses_nothing(mnt, old, shell, script):
    sh(script, mnt / "x.npy", shell=shell, check=False)
    assert read(mnt / "x.npy") == old


def test_no_space(mount, peer):
    mnt = mount("-o", "size=1M")
    np.save(mnt / "x.npy", np.arange(10))
    with fails(errno.ENOSPC):
        np.save(mnt / "x.npy", np.zeros(2**20))
    assert refusal(mnt, "x.npy")
    assert peer(read, mnt / "x.npy") == npy(np.arange(10))


def test_space_comes_back_when_the_last_reader_closes(mount):
    mnt = mount("-o", "size=1M")
    data = npy(np.ones(700_000, "u1"))
    write(mnt / "x.npy", data)
    with opened(mnt / "x.npy"):
        os.unlink(mnt / "x.npy")
        with fails(errno.ENOSPC):
            write(mnt / "y.npy", data)
    eventually(lambda: used(mnt) < 100_000, "the space")
    write(mnt / "y.npy", data)
    assert read(mnt / "y.npy") == data


def test_errors_has_one_line_for_each_refusal(mnt):
    assert mnt.errors() == ""
    os.mkdir(mnt / "run")
    names = ["run/a.npy", "run/b.npy", "run/c.npy"]
    for name in names:
        with fails(errno.EINVAL):
            write(mnt / name, header("<g2", (2,)))
    lines = mnt.errors().splitlines()
    assert len(lines) == len(names)
    for line, name in zip(lines, names):
        assert re.search(rf"\d\d:\d\d:\d\d.*{name}.*<g2", line)
        assert name in mnt.stderr()
    assert sh('cat "$1"', mnt / ".errors").stdout == mnt.errors()


def test_errors_cannot_drive_a_terminal(mnt):
    with fails(errno.EINVAL):
        write(mnt / "a\x1b[2J\nb.npy", b"\x1b[2J\n\x07 is no array")
    assert len(mnt.errors().splitlines()) == 1
    assert not re.search("[\x1b\x07]", mnt.errors() + mnt.stderr())


def test_errors_keeps_the_recent_ones(mnt):
    for number in range(1500):
        with fails(errno.EINVAL):
            write(mnt / f"{number:0200}.npy", b"this is no array")
    lines = mnt.errors().splitlines()
    assert "1499.npy" in lines[-1]
    assert len(lines) < 1500 and len(mnt.errors()) >= 128 << 10


def test_refused_temporary_file_can_be_removed_by_its_maker(mnt, peer):
    with fails(errno.EINVAL):
        write(mnt / "x.tmp", b"this is no array")
    assert peer(tree, mnt.path) == {}
    os.unlink(mnt / "x.tmp")
    assert read(mnt / "x.tmp") is None


def test_second_array_that_does_not_fit_leaves_the_first(mount, peer):
    mnt = mount("-o", "size=1M")
    with fails(errno.ENOSPC), open(mnt / "x.npy", "wb") as file:
        np.save(file, np.arange(10))
        np.save(file, np.zeros(2**20))
    assert peer(read, mnt / "x.npy") == npy(np.arange(10))


def test_bytes_without_a_header_count_against_the_size(mount):
    mnt = mount("-o", "size=4M")
    with fails(errno.ENOSPC, errno.EINVAL), opened(mnt / "x.npy", REPLACE) as fd:
        for offset in range(4096, 64 << 20, 1 << 20):
            os.pwrite(fd, b"x" * (1 << 20), offset)
        pytest.fail("64 MiB were accepted")
