"""Archives of NumPy's, and of Python's zipfile, against np.load."""

import errno
import io
import os
import struct
import zipfile
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.archives import (
    assert_any_range_reads,
    assert_shows,
    names_in,
    refusal,
    write_zip,
)
from support.arrays import npy
from support.sources import assert_source

ARRAYS = {
    "matrix": np.arange(12, dtype="f4").reshape(3, 4),
    "fortran": np.asfortranarray(np.arange(24, dtype=">i2").reshape(2, 3, 4)),
    "scalar": np.array(1.5),
    "empty": np.zeros((0, 3), "c8"),
    "text": np.array(["π", "npyfs"]),
    "time": np.array(["2026-12-25"], "M8[s]"),
    "wide_record": np.ones(2, [(f"field{i}", "u1") for i in range(100)]),
    "layer/0/é.weight": np.random.default_rng(0).standard_normal((300, 700)),
}

both_methods = pytest.mark.parametrize("save", [np.savez, np.savez_compressed])


def noise(size):
    """Bytes that deflate to about half, with both literals and matches."""
    return np.random.default_rng(size).integers(0, 16, size, dtype="u1")


def patch(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)


def central_record(path, name):
    return path.read_bytes().rindex(name.encode()) - 46


def bytes_read_by(pid):
    with open(f"/proc/{pid}/io") as counters:
        return int(counters.readline().split()[1])


@both_methods
def test_members_read_as_np_save_wrote_them(mount, tmp_path, save):
    save(tmp_path / "a.npz", **ARRAYS)
    mounted = mount(tmp_path / "a.npz")
    assert_shows(mounted, ARRAYS)
    name = "layer/0/é.weight"
    assert np.array_equal(np.load(mounted / f"{name}.npy", mmap_mode="r"), ARRAYS[name])


@both_methods
@pytest.mark.parametrize("sizes", [b"\xff" * 8, bytes(8)])
def test_local_sizes_are_ignored(mount, tmp_path, save, sizes):
    path = tmp_path / "a.npz"
    save(path, **ARRAYS)
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            patch(path, member.header_offset + 18, sizes)
    assert_shows(mount(path), ARRAYS)


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_streamed_archive_with_a_folder_and_a_comment(mount, tmp_path, method):
    class Pipe(io.BytesIO):
        def seek(self, *_):
            raise OSError("cannot seek")

    with zipfile.ZipFile(pipe := Pipe(), "w", method) as archive:
        archive.comment = b"made in a pipe" * 1000
        archive.writestr("layer/", b"")
        for name, array in ARRAYS.items():
            archive.writestr(f"{name}.npy", npy(array))
    assert b"PK\7\10" in pipe.getvalue()
    (tmp_path / "a.npz").write_bytes(pipe.getvalue())
    mounted = mount(tmp_path / "a.npz")
    assert_shows(mounted, ARRAYS)
    assert mounted.errors() == ""


@both_methods
def test_zip64_records(mount, tmp_path, monkeypatch, save):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 150)
    save(tmp_path / "a.npz", **ARRAYS)
    assert b"PK\6\6" in (tmp_path / "a.npz").read_bytes()
    assert_shows(mount(tmp_path / "a.npz"), ARRAYS)


def test_a_member_above_4_gib_and_one_behind_it(mount, tmp_path):
    count = 5 << 30
    with open(tmp_path / "big.npz", "wb") as file, zipfile.ZipFile(file, "w") as archive:
        with archive.open("big.npy", "w", force_zip64=True) as member:
            header = {"descr": "|u1", "fortran_order": False, "shape": (count,)}
            np.lib.format.write_array_header_1_0(member, header)
            file.seek(count - 3, os.SEEK_CUR)  # A hole, which zipfile is told that it wrote.
            member._file_size += count - 3
            member.write(b"end")
        archive.writestr("after.npy", npy(ARRAYS["matrix"]))
    mounted = mount(tmp_path / "big.npz")
    big = np.load(mounted / "big.npy", mmap_mode="r")
    assert big.shape == (count,) and big[-4:].tobytes() == b"\0end"
    assert np.array_equal(np.load(mounted / "after.npy"), ARRAYS["matrix"])


def test_an_empty_archive(mount, tmp_path):
    np.savez(tmp_path / "a.npz")
    assert_shows(mount(tmp_path / "a.npz"), {})


def test_what_cannot_be_shown_is_left_out_by_name(mount, tmp_path):
    good = npy(ARRAYS["matrix"])
    bad = {
        "objects.npy": npy(np.array([{}, 1], object)),
        "notes.txt": b"not an array",
        "hollow.npy": b"",
        "short.npy": good[:-1],
        "rank.npy": b"\x93NUMPY\1\0\0\1"
        + str({"descr": "<f4", "fortran_order": False, "shape": (0,) * 65}).encode().ljust(256),
        "long_header.npy": b"\x93NUMPY\2\0" + struct.pack("<I", 2 << 20) + b" " * (2 << 20),
    }
    path = write_zip(tmp_path / "a.npz", {"good.npy": good, "bare": good, **bad})
    with zipfile.ZipFile(path, "a", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("bzip2.npy", good)
    mounted = mount(path)
    assert_shows(mounted, {"good": ARRAYS["matrix"], "bare": ARRAYS["matrix"]})
    reasons = {"objects": "object", "notes.txt": "NPY", "hollow": "cut short", "short": "cut short"}
    reasons |= {"rank": "64", "long_header": "limit", "bzip2": "method 12"}
    lines = mounted.stderr().splitlines()
    for name, reason in reasons.items():
        assert any(name in line and reason in line for line in lines), (name, lines)


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_the_last_member_of_a_name_counts(mount, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("x.npy", npy(np.int8(1)))
        archive.writestr("x.npy", npy(np.int8(2)))
    with np.load(tmp_path / "a.npz") as oracle:
        assert_shows(mount(tmp_path / "a.npz"), {"x": oracle["x"]})


def test_what_was_saved_before_or_after_the_archive_is_named(tmp_path):
    for name, save in [("archive", np.savez), ("array", np.save)]:
        with open(tmp_path / name, "wb") as file:
            np.savez(file, arr_0=1)
            first = file.tell()
            save(file, 2)
    assert_source(tmp_path / "archive", {"arr_0": 2}, f"passed over {first} bytes")
    assert_source(tmp_path / "array", {"arr_0": 1}, f"passed over {len(npy(2))} bytes")


def test_the_corpus(mount, corpus):
    with np.load(corpus / "candle/test.npz") as oracle:
        assert_shows(mount(corpus / "candle/test.npz"), dict(oracle))
    for name in ["py2-objarr.npz", "py3-objarr.npz"]:
        mounted = mount(corpus / "numpy" / name)
        assert names_in(mounted) == set()
        assert "object" in mounted.stderr()


@pytest.fixture(scope="module")
def deflated(tmp_path_factory):
    """An archive with one large deflated member, and the bytes of that."""
    path = tmp_path_factory.mktemp("deflated") / "a.npz"
    expected = npy(noise(16 << 20))
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("x.npy", expected)
    return path, expected


def test_mounting_reads_headers_alone_and_np_load_reads_once(mount, deflated):
    path, expected = deflated
    mounted = mount(path)
    assert bytes_read_by(mounted.pid) < 1 << 20
    assert npy(np.load(mounted / "x.npy")) == expected
    assert bytes_read_by(mounted.pid) < 1.3 * path.stat().st_size


def test_reading_backwards_takes_linear_work(mount, deflated):
    path, expected = deflated
    mounted = mount(path)
    step = 256 << 10
    with open(mounted / "x.npy", "rb", buffering=0) as file:
        for start in reversed(range(0, len(expected), step)):
            assert os.pread(file.fileno(), step, start) == expected[start : start + step]
    # Starting from the beginning each time would read the archive 32 times.
    assert bytes_read_by(mounted.pid) < 5 * path.stat().st_size


def test_several_readers_in_any_order(mount, deflated):
    path, expected = deflated
    member = mount(path) / "x.npy"
    with ThreadPoolExecutor(4) as pool:
        whole = [pool.submit(member.read_bytes) for _ in range(3)]
        pool.submit(assert_any_range_reads, member, expected).result()
        assert all(reader.result() == expected for reader in whole)


def test_a_wrong_crc_fails_the_read(mount, cli, tmp_path):
    path = tmp_path / "a.npz"
    np.savez_compressed(path, good=ARRAYS["matrix"], spoiled=noise(1 << 20))
    patch(path, central_record(path, "spoiled.npy") + 16, b"\1\2\3\4")
    mounted = mount(path)
    with pytest.raises(OSError) as failure:
        (mounted / "spoiled.npy").read_bytes()
    assert failure.value.errno == errno.EIO
    assert "spoiled.npy" in mounted.errors() and "CRC" in mounted.errors()
    assert np.array_equal(np.load(mounted / "good.npy"), ARRAYS["matrix"])
    checked = cli("check", path, check=False)
    assert checked.returncode == 1 and "CRC" in checked.stdout + checked.stderr


@pytest.fixture
def spoiled(tmp_path):
    np.savez(tmp_path / "a.npz", x=noise(8 << 20))
    patch(tmp_path / "a.npz", 3 << 20, b"\xff")
    return tmp_path / "a.npz"


def test_a_stored_member_is_checked_while_threads_read_ahead(mount, spoiled):
    for _ in range(12):
        mounted = mount("-o", "manythreads", spoiled)
        with pytest.raises(OSError) as failure:
            (mounted / "x.npy").read_bytes()
        assert failure.value.errno == errno.EIO and "CRC" in mounted.errors()
        mounted.unmount()


def test_a_stored_member_is_checked_when_requests_overtake_each_other(mount, spoiled):
    with open(mount(spoiled) / "x.npy", "rb", buffering=0) as file, pytest.raises(OSError) as error:
        for piece in range(66):
            os.pread(file.fileno(), 128 << 10, (piece ^ 1) << 17)
    assert error.value.errno == errno.EIO


@both_methods
def test_an_archive_cut_under_the_mount_gives_an_error(mount, tmp_path, save):
    save(tmp_path / "a.npz", x=noise(1 << 20))
    with open(mount(tmp_path / "a.npz") / "x.npy", "rb") as file:
        os.truncate(tmp_path / "a.npz", 5000)
        with pytest.raises(OSError) as failure:
            file.read()
    assert failure.value.errno == errno.EIO


@pytest.mark.parametrize("kept", [4, 30, 1000, -23, -1])
def test_a_cut_off_download_is_called_one(tmp_path, kept):
    path = tmp_path / "a.npz"
    np.savez(path, **ARRAYS)
    path.write_bytes(path.read_bytes()[:kept])
    said = refusal(path)
    assert "cut short" in said and "download" in said


def test_an_archive_of_other_files_is_called_one(tmp_path):
    said = refusal(write_zip(tmp_path / "a.npz", {"config.json": b"{}"}))
    assert "zip archive" in said and "config.json" in said


def test_a_bomb_of_overlapping_members(tmp_path):
    path = tmp_path / "bomb.npz"
    np.savez_compressed(path, x00000=np.zeros(8 << 20, "u1"))
    data = path.read_bytes()
    start, count = central_record(path, "x00000.npy"), 60000
    record = data[start : data.rindex(b"PK\5\6")]
    directory = b"".join(record.replace(b"x00000", b"x%05d" % i) for i in range(count))
    end = struct.pack("<4s4H2IH", b"PK\5\6", 0, 0, count, count, len(directory), start, 0)
    path.write_bytes(data[:start] + directory + end)
    assert "overlaps" in refusal(path)


def test_a_bomb_of_long_headers(tmp_path):
    text = str({"descr": "<f4", "fortran_order": False, "shape": (0,)}).ljust(1_000_000).encode()
    member = b"\x93NUMPY\2\0" + struct.pack("<I", len(text)) + text
    members = {f"{i}.npy": member for i in range(110)}
    assert "100 MB" in refusal(write_zip(tmp_path / "a.npz", members, zipfile.ZIP_DEFLATED))


def test_a_member_that_inflates_to_less_than_it_claims(mount, tmp_path):
    whole = npy(noise(100_000))
    path = write_zip(tmp_path / "a.npz", {"x.npy": whole[:-1000]}, zipfile.ZIP_DEFLATED)
    record = central_record(path, "x.npy")
    patch(path, record + 16, struct.pack("<I", zlib.crc32(whole)))
    patch(path, record + 24, struct.pack("<I", len(whole)))
    mounted = mount(path)
    with pytest.raises(OSError):
        (mounted / "x.npy").read_bytes()
    assert "ends early" in mounted.errors()


def test_a_directory_past_the_limit(tmp_path):
    with open(tmp_path / "a.npz", "wb") as file:
        file.write(b"PK\3\4")
        file.seek(200_000_004)
        file.write(struct.pack("<4s4H2IH", b"PK\5\6", 0, 0, 1, 1, 200_000_000, 4, 0))
    assert "100 MB" in refusal(tmp_path / "a.npz")


def test_check_finds_a_flipped_bit_in_a_stored_member(cli, tmp_path):
    path = tmp_path / "a.npz"
    np.savez(path, spoiled=noise(5 << 20), **ARRAYS)
    cli("check", path)
    patch(path, 3 << 20, b"\xff")
    checked = cli("check", path, check=False)
    assert checked.returncode == 1
    assert "spoiled.npy: damaged: found CRC" in checked.stdout + checked.stderr


def test_a_mount_finds_a_flipped_bit_in_a_stored_member(mount, tmp_path):
    path = tmp_path / "a.npz"
    np.savez(path, spoiled=noise(5 << 20))
    patch(path, 3 << 20, b"\xff")
    mounted = mount(path)
    with pytest.raises((OSError, ValueError)):
        np.load(mounted / "spoiled.npy")
    assert "found CRC" in mounted.errors()
