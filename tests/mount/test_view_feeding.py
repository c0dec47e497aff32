"""Writing to views: when text commits, and what slices and bare bytes change."""

import errno
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

from support import stores
from support.arrays import assert_same, npy
from support.files import REPLACE, fails, opened, read, refusal, write
from support.indices import random_index, spell

W = np.arange(12, dtype="f4").reshape(3, 4)


@pytest.fixture
def w(mnt):
    np.save(mnt / "w.npy", W)
    return W.copy()


def shell(script, cwd, program="bash"):
    done = subprocess.run([program, "-ec", script], cwd=cwd, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("program", ["bash", "sh"])
def test_text_has_committed_when_its_writer_returns(mnt, program):
    script = "for i in $(seq 30); do echo $i > x.txt; read -r j < x.txt; test $i = $j; done"
    shell(script, mnt, program)
    assert_same(np.load(mnt / "x.npy"), np.array(30))
    assert (os.listdir(mnt), mnt.errors()) == (["x.npy"], "")


def test_the_library_sees_the_text_as_soon_as_it_is_closed(mnt, arena):
    for number in range(50):
        write(mnt / "x.txt", b"%d" % number)
        assert arena["x"] == number


@pytest.mark.parametrize("program", ["bash", "sh"])
@pytest.mark.parametrize(
    "script",
    [
        "{ seq 1 2; test ! -e x.npy; seq 3 3; } > x.txt",
        "( seq 1 2; test ! -e x.npy; seq 3 3 ) > x.txt",
        "{ echo 1; echo note >&2; test ! -e x.npy; echo 2; echo 3; } > x.txt",
        "exec 3> x.txt; echo 1 >&3; echo 2 >&3; test ! -e x.npy; echo 3 >&3; exec 3>&-",
        "seq 3 | tee x.txt",
        "seq 3 | dd of=x.csv bs=1",
        "seq 3 | cp /dev/stdin x.csv",
        "seq 3 | cp /dev/stdin /dev/stdout > x.txt",
        "touch x.txt; seq 3 > x.txt",
    ],
)
def test_text_commits_once_its_writer_is_done(mnt, script, program):
    shell(script, mnt, program)
    assert_same(np.load(mnt / "x.npy"), np.array([1, 2, 3]))
    assert (os.listdir(mnt), mnt.errors()) == (["x.npy"], "")


def test_text_waits_for_a_child_that_was_handed_the_file(mnt):
    with open(mnt / "x.txt", "w") as file:
        script = "echo 1; echo ready >&2; read -r line; seq 2 3"
        child = subprocess.Popen(
            ["sh", "-c", script], stdin=subprocess.PIPE, stdout=file, stderr=subprocess.PIPE
        )
        child.stderr.readline()
    assert not (mnt / "x.npy").exists()
    child.communicate(b"\n")
    assert read(mnt / "x.txt") == b"1\n2\n3\n"


def test_a_sync_does_not_end_text(mnt):
    with opened(mnt / "x.txt", REPLACE) as fd:
        os.write(fd, b"12")
        os.fsync(fd)
        assert not (mnt / "x.npy").exists()
        os.write(fd, b"34")
    assert np.load(mnt / "x.npy") == 1234


def test_text_of_a_killed_writer_is_dropped(mnt):
    np.save(mnt / "x.npy", 5)
    done = subprocess.run(["sh", "-c", "exec > x.txt; printf 12; kill -9 $$"], cwd=mnt, check=False)
    assert done.returncode == -signal.SIGKILL
    assert "killed" in refusal(mnt, "x.txt")
    assert read(mnt / "x.txt") == b"5\n"


@pytest.mark.parametrize("program", ["bash", "sh"])
def test_text_of_a_killed_child_is_dropped_but_an_idle_one_does_not_count(mnt, program):
    shell("{ echo 5; sh -c 'kill -9 $$' || true; } > x.txt", mnt, program)
    for command in "%s", "{ %s; }":
        shell(command % "sh -c 'printf 12; kill -9 $$'" + " > x.txt || true", mnt, program)
        assert read(mnt / "x.txt") == b"5\n"
    assert mnt.errors().count("killed") == 2


def test_a_writer_that_outlives_the_killed_opener_gets_an_error_that_it_will_not_retry(mnt):
    script = "exec 3<&0 > x.txt; printf 12; cat <&3 & kill -9 $$"
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(["sh", "-c", script], cwd=mnt, **pipes) as opener:
        assert opener.wait() == -signal.SIGKILL
        assert b"write error" in opener.communicate(b"34", timeout=60)[1]
    assert os.listdir(mnt) == []


def test_savetxt_feeds_a_new_tensor_and_an_old_one(mnt, w):
    for name, dtype in (("new", "f8"), ("w", "f4")):
        np.savetxt(mnt / f"{name}.csv", w / 3, delimiter=",", header="a,b,c,d")
        assert_same(np.load(mnt / f"{name}.npy"), (w / 3).astype(dtype))
    assert sorted(os.listdir(mnt)) == ["new.npy", "w.npy"]


def test_a_refusal_reaches_the_writer_and_leaves_the_tensor(mnt, w):
    with fails(errno.EINVAL):
        write(mnt / "w.csv", b"1,2,3,4\n5,6,x,8\n9,10,11,12\n")
    assert 'line 2, column 3: found "x"' in refusal(mnt, "w.csv")
    for script in ("seq 5 > w.txt", "echo 1e99 > 'w.txt[0,0]'", "echo 1 2 > 'w.txt[0,0]'"):
        assert subprocess.run(["bash", "-c", script], cwd=mnt, check=False).returncode != 0
    assert_same(np.loadtxt(mnt / "w.csv", "f4", delimiter=","), w)
    assert os.listdir(mnt) == ["w.npy"]


@pytest.mark.parametrize("name", ["w.txt", "w.txt[0,0]", "new.txt"])
def test_appending_is_refused(mnt, w, name):
    with fails(errno.EINVAL):
        write(mnt / name, b"1\n", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    assert "append" in refusal(mnt, name)
    assert (os.listdir(mnt), read(mnt / "w.npy")) == (["w.npy"], npy(w))


def test_writing_nothing_changes_nothing(mnt, w):
    shell(": > w.txt; touch w.bin; : > w.png; : > 'w.txt[0]'", mnt)
    assert (os.listdir(mnt), read(mnt / "w.npy")) == (["w.npy"], npy(w))


def test_text_for_the_npy_file_is_pointed_elsewhere(mnt, w):
    with fails(errno.EINVAL):
        write(mnt / "w.npy", b"1 2 3\n")
    assert "w.txt" in refusal(mnt, "w.npy")


@pytest.mark.parametrize("name", ["w.txt", "w.bin", "w.png", "new.csv", "new.bin"])
@pytest.mark.parametrize("step", [1, 1000])
def test_npy_bytes_still_make_a_real_file(mnt, w, name, step):
    data = npy(np.arange(3))
    with opened(mnt / name, REPLACE) as fd:
        for at in range(0, len(data), step):
            os.write(fd, data[at : at + step])
    assert (read(mnt / name), read(mnt / "w.npy")) == (data, npy(w))
    os.rename(mnt / name, mnt / "w.npy")
    assert read(mnt / "w.npy") == data


def test_a_fed_tensor_has_the_mode_of_its_text_or_keeps_its_own(mnt, w, tmp_path):
    os.chmod(mnt / "w.npy", 0o640)
    np.savetxt(tmp_path / "w.txt", -w)
    shell(f"cp -p {tmp_path}/w.txt w.txt; cp -p {tmp_path}/w.txt 'w.txt[:]'", mnt)
    shell("umask 077; echo 1 > x.txt", mnt)
    assert [os.stat(mnt / f"{name}.npy").st_mode & 0o777 for name in "wx"] == [0o640, 0o600]
    assert_same(np.load(mnt / "w.npy"), -w)


@pytest.mark.parametrize("name", ["w", "new"])
def test_a_copy_may_set_attributes_by_the_name_of_the_view(mnt, w, tmp_path, name):
    np.savetxt(tmp_path / "text", -w)
    os.chmod(tmp_path / "text", 0o640)
    os.utime(tmp_path / "text", (5, 5))
    shutil.copy2(tmp_path / "text", mnt / f"{name}.txt")
    status = os.stat(mnt / f"{name}.npy")
    assert (status.st_mode & 0o777, status.st_mtime) == (0o640, 5)
    assert np.load(mnt / f"{name}.npy").tolist() == (-w).tolist()
    with fails(errno.EPERM):
        os.chmod(mnt / "model.safetensors", 0o600)


def test_bytes_fill_a_tensor_of_exactly_their_size(mnt):
    np.save(mnt / "w.npy", np.asfortranarray(W))
    write(mnt / "w.bin", (-W).tobytes())
    for name, size in (("w.bin", 47), ("w.bin", 49), ("new.bin", 48)):
        with fails(errno.EINVAL):
            write(mnt / name, bytes(size))
    assert "found 47 bytes, expected 48" in mnt.errors()
    assert_same(np.load(mnt / "w.npy"), np.asfortranarray(-W))


def test_bytes_may_begin_as_npy_does(mnt):
    np.save(mnt / "x.npy", np.zeros(2, "u1"))
    write(mnt / "x.bin", b"\x93N")
    assert read(mnt / "x.txt") == b"147\n78\n"


def test_bytes_with_a_gap_are_refused(mnt, w):
    with fails(errno.EINVAL), opened(mnt / "w.bin", REPLACE) as fd:
        os.pwrite(fd, bytes(8), 40)
    assert read(mnt / "w.npy") == npy(w)


@pytest.mark.parametrize("mode", ["r+", "w+"])
def test_bytes_can_be_written_through_a_mapping(mnt, w, mode):
    mapped = np.memmap(mnt / "w.bin", "f4", mode, shape=w.shape)
    mapped[1] = 7
    del mapped
    w *= mode == "r+"
    w[1] = 7
    assert_same(np.load(mnt / "w.npy"), w)


def test_an_update_of_bytes_never_undoes_another_writers_commit(mnt, w):
    first, second = (np.memmap(mnt / "w.bin", "f4", "r+", shape=w.shape) for _ in range(2))
    for row in 0, 1:
        first[row] = w[row] = -1
        first.flush()
    second[2] = -2
    with fails(errno.ESTALE):
        second.flush()
    assert "replaced" in refusal(mnt, "w.bin")
    del first, second
    assert_same(np.load(mnt / "w.npy"), w)


def test_an_update_that_empties_its_view_is_a_save(mnt):
    np.save(mnt / "x.npy", 1)
    with opened(mnt / "x.txt", os.O_RDWR) as fd:
        np.save(mnt / "x.npy", 2)
        os.ftruncate(fd, 0)
        os.write(fd, b"3")
    assert np.load(mnt / "x.npy") == 3


@pytest.mark.parametrize("order", "CF")
def test_random_slices_change_just_their_part(mnt, order):
    rng = np.random.default_rng(4)
    array = np.zeros((4, 5, 3), ">i4", order)
    np.save(mnt / "x.npy", array)
    for turn in range(90):
        index = random_index(rng, array.shape)
        part = np.array(rng.integers(0, 1000, np.shape(array[index])), ">i4")
        ending, data = [
            ("npy", npy(np.array(part, "<i4", order="F"))),
            ("bin", part.tobytes()),
            ("txt", " ".join(map(str, part.flat)).encode()),
        ][turn % 3]
        write(mnt / f"x.{ending}{spell(index)}", data)
        array[index] = part
        assert_same(np.load(mnt / "x.npy"), array)


@pytest.mark.parametrize(
    ("name", "data", "code", "reason"),
    [
        ("w.npy[0]", npy(np.zeros(3, "f4")), errno.EINVAL, "expected float32 (4,)"),
        ("w.npy[0]", npy(np.zeros(4, "i4")), errno.EINVAL, "found int32"),
        ("w.npy[0]", npy(np.full(4, 1e300)), errno.EINVAL, "overflow"),
        ("w.npy[0]", npy(W[0])[:-1], errno.EINVAL, "cut short"),
        ("w.npy[0]", npy(W[0], W[0]), errno.EINVAL, "after the array"),
        ("w.npy[3]", npy(W[0]), errno.EINVAL, "size is 3"),
        ("v.npy[0]", npy(W[0]), errno.ENOENT, "no tensor v"),
        ("w.png[0]", b"x", errno.EACCES, "only be read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_does_not_fit_a_slice_is_refused(mnt, w, name, data, code, reason):
    with fails(code):
        write(mnt / name, data)
    assert reason in refusal(mnt, name)
    assert (os.listdir(mnt), read(mnt / "w.npy")) == (["w.npy"], npy(w))


def test_a_mapped_slice_commits_at_a_flush_and_at_its_end(mnt, w, arena):
    row = np.load(mnt / "w.npy[1]", mmap_mode="r+")
    row[0] = w[1, 0] = -1
    write(mnt / "w.txt[2,2]", b"99")
    w[2, 2] = 99
    row.flush()
    assert_same(arena["w"], w)
    row[3] = w[1, 3] = -2
    del row
    assert_same(np.load(mnt / "w.npy"), w)


def test_writers_of_different_slices_lose_nothing(mnt):
    np.save(mnt / "x.npy", np.zeros((8, 10), "i8"))
    row = 'for j in $(seq 0 9); do echo $i$j > "x.txt[$i,$j]"; done'
    shell(f"for i in $(seq 0 7); do {row} & done; wait", mnt)
    assert_same(np.load(mnt / "x.npy"), np.arange(80).reshape(8, 10))


def test_a_shared_tensor_is_fed_in_place(mnt, arena):
    shared = arena.share("x", (2, 2), "f4")
    write(mnt / "x.txt", b"1 2\n3 4\n")
    write(mnt / "x.txt[:,1]", b"0.5 0.25")
    assert shared.tolist() == [[1, 0.5], [3, 0.25]]


def stored_type(path):
    return os.getxattr(path, "user.npyfs.dtype").decode()


def test_a_widened_float_keeps_its_type(mount, tmp_path):
    tensors = {"w": ("BF16", (4, 2), bytes(16)), "packed": ("F4", (2, 2), bytes(2))}
    model = stores.write(tmp_path / "model.safetensors", stores.safetensors_of(tensors))
    mnt = mount(model, "-o", f"overlay={tmp_path}/edits")
    write(mnt / "w.txt[0]", b"1.01 3")
    write(mnt / "w.npy[1]", npy(np.array([4.0, 5.0])))
    write(mnt / "w.bin[2]", np.array([6, 7], "f4").tobytes())
    np.load(mnt / "w.npy[3]", mmap_mode="r+")[:] = 8
    assert np.load(mnt / "w.npy").tolist() == [[1.0078125, 3], [4, 5], [6, 7], [8, 8]]

    write(mnt / "packed.txt", b"0.5 1\n6 -2.9")
    write(mnt / "packed.txt[0,1]", b"4")
    for name, text in (("packed.txt", b"0 0 0 7.5"), ("packed.txt[0,0]", b"7.5")):
        with fails(errno.EINVAL):
            write(mnt / name, text)
    assert np.load(mnt / "packed.npy").tolist() == [[0.5, 4], [6, -3]]
    types = stored_type(mnt / "w.npy"), stored_type(mnt / "packed.npy")
    assert types == ("bfloat16", "float4_e2m1fn")


def test_an_edited_quantized_tensor_becomes_float32(mount, tmp_path):
    q8_0 = 8
    block = np.float16(0.5).tobytes() + bytes(range(32))
    file = stores.gguf_file([stores.gguf_record(b"w", (2, 32), q8_0)], stores.pad(2 * block, 32))
    mnt = mount(stores.write(tmp_path / "model.gguf", file), "-o", f"overlay={tmp_path}/edits")
    assert read(mnt / ".raw/w.bin[1]") == block
    expected = np.load(mnt / "w.npy")
    write(mnt / "w.txt[1,5]", b"0.1")
    expected[1, 5] = 0.1
    assert_same(np.load(mnt / "w.npy"), expected)
    assert stored_type(mnt / "w.npy") == "float32"


def test_a_forked_worker_does_not_hold_back_the_commit(mnt):
    script = """
import os
ends = os.pipe()
with open("x.txt", "w") as file:
    if os.fork() == 0:
        os.close(ends[1])
        os._exit(len(os.read(ends[0], 1)))
    file.write("1")
assert os.path.exists("x.npy")
"""
    subprocess.run([sys.executable, "-Sc", script], cwd=mnt, check=True)
