"""import."""

import subprocess

import numpy as np
import pytest
from cli_support import MIB, bfloat16, listed, refused, save_safetensors, small_model

from support import PROGRAM
from support.arrays import assert_same, header, npy
from support.processes import sh

A = np.arange(6, dtype="f4").reshape(2, 3)
B = np.asfortranarray(np.arange(MIB, dtype=">i2").reshape(1024, -1))
C = np.array(["x", "yz"])


@pytest.fixture(params=["file", "stdin", "pipe"])
def feed(request, cli, shm):
    """feed(data, *names) imports into shm/arena, and returns the finished process."""

    def run(data, *names):
        (shm / "in").write_bytes(data)
        source = {"file": shm / "in", "stdin": "-", "pipe": "/dev/stdin"}[request.param]
        return cli("import", shm / "arena", source, *names, input=data, text=False, check=False)

    return run


def dump(cli, source, *names):
    return cli("export", source, "-", *names, text=False).stdout


def test_three_arrays_go_in_by_name_and_come_out_in_another_order(cli, shm, feed):
    assert feed(npy(A, B, C), "a", "dir/b", "c").returncode == 0
    out = shm / "out.npy"
    cli("export", "--append", shm / "arena", out, "c")
    cli("export", "--append", shm / "arena", out, "a", "dir/b", "a")
    assert out.read_bytes() == npy(C, A, B, A)


@pytest.mark.parametrize(
    ("data", "names", "words"),
    [
        (npy(C, A, B), "abcd", b"found 3 arrays, expected 4: none is left for 'd'"),
        (npy(C, B)[:-1], "ab", b"array 1: cut short"),
        (npy(C) + b"some text here", "ab", b"array 1"),
        (npy(C, np.array([{}])), "ab", b"object"),
        (npy(C) + header("<f8", (1 << 40,)), "ab", b"array 1"),
        (npy(C, A), "aa", b"both be named 'a'"),
        (b"", "", b"empty"),
    ],
    ids=["too few", "cut short", "text", "objects", "8 TB", "one name twice", "empty"],
)
def test_a_failed_import_changes_nothing(cli, shm, feed, data, names, words):
    assert feed(npy(A), "a").returncode == 0
    done = feed(data, *names)
    assert done.returncode == 1 and words in done.stderr, done.stderr
    assert dump(cli, shm / "arena") == npy(A)
    cli("check", shm / "arena")


def test_a_file_that_is_refused_makes_no_arena(cli, shm):
    np.save(shm / "x.npy", A)
    refused(cli, 1, "import", shm / "arena", shm / "x.npy", "a", "b")
    assert not (shm / "arena").exists()


def test_arrays_without_names(cli, shm, feed):
    assert feed(npy(A, C)).returncode == 0
    assert list(listed(cli, shm / "arena")) == ["0", "1"]
    done = feed(npy(C, A), "first")
    assert done.returncode == 0 and b"what follows 'first'" in done.stderr
    assert dump(cli, shm / "arena") == npy(A, C, C)


def test_a_store_keeps_its_types_and_names_select(cli, shm):
    big = np.arange(MIB, dtype="f4")
    save_safetensors(shm / "m", {"a.w": bfloat16(1, 2), "b.w": big, "b.bias": A})
    cli("import", shm / "arena", shm / "m", "*.w")
    assert listed(cli, shm / "arena") == {"a.w": ("bfloat16", (2,)), "b.w": ("float32", (MIB,))}
    cli("import", shm / "copy", shm / "arena")
    assert dump(cli, shm / "copy") == npy(np.array([1, 2], "f4"), big)


def test_nothing_shows_before_the_commit_or_after_a_kill(cli, shm):
    cli("import", shm / "arena", "-", "a", input=npy(A), text=False)
    command = [PROGRAM, "import", shm / "arena", "-", "a", "b"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as run:
        # A pipe holds far less than this, so the first array has been read.
        run.stdin.write(npy(C, B)[:-1])
        run.stdin.flush()
        assert dump(cli, shm / "arena") == npy(A)
        run.kill()
    assert dump(cli, shm / "arena") == npy(A)
    cli("check", shm / "arena")


def test_into_a_mount(cli, mount, shm):
    tensors = small_model(shm / "m")
    mnt = mount("-o", "size=1M")
    cli("import", mnt / "model", shm / "m")
    assert_same(np.load(mnt / "model/fc.weight.npy"), tensors["fc.weight"])
    refused(cli, 1, "import", mnt, "-", "a", "b", input=npy(A, B), text=False)
    assert not (mnt / "a.npy").exists()
    assert "read-only" in refused(cli, 1, "import", mount(shm / "m"), shm / "m").lower()


def test_readers_see_one_commit(cli, shm):
    step = '"$1" array 100000xi32=$i 100000xi32=$i | "$1" import "$2" - a b'
    sh(f"i=0; {step}", PROGRAM, shm / "arena")
    command = ["sh", "-c", f"for i in $(seq 60); do {step}; done", "sh", PROGRAM, shm / "arena"]
    with subprocess.Popen(command) as job:
        while job.poll() is None:
            both = dump(cli, shm / "arena")
            assert both[: len(both) // 2] == both[len(both) // 2 :]
    assert dump(cli, shm / "arena", "b") == npy(np.full(100000, 60, "i4"))
