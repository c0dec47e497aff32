"""OUT appears whole or not at all, and nothing else is harmed."""

import os
import resource
import signal
import subprocess

import numpy as np
import pytest
from cli_support import MIB, refused, save_safetensors, small_model, zeros_store

from support import PROGRAM
from support.arrays import npy
from support.files import tree
from support.mounts import eventually
from support.processes import sh
from support.users import require_namespaces

OUTS = [["o.safetensors"], ["o.npz"], ["o.irpa"], ["o.npy"], ["o.npy", "--append"], ["o"]]
each_out = pytest.mark.parametrize("out", OUTS, ids=" ".join)


@pytest.fixture
def place(cli, shm, out):
    """A folder that holds an earlier export at OUT."""
    save_safetensors(shm / "old", {"big": np.arange(3.0)})
    (shm / "place").mkdir()
    cli("export", shm / "old", *out, cwd=shm / "place")
    return shm / "place"


def bytes_written(pid):
    with open(f"/proc/{pid}/io") as lines:
        return int(dict(line.split(": ") for line in lines)["wchar"])


def interrupt(number, source, *out, **options):
    """Sends a signal to an export that is well under way, and has gigabytes to go."""
    with subprocess.Popen([PROGRAM, "export", source, *out], **options) as run:
        try:
            eventually(lambda: bytes_written(run.pid) > 2 * MIB, "the export to write")
        finally:
            run.send_signal(number)
    assert run.returncode == -number


@each_out
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=["KILL", "TERM"])
def test_killed(shm, place, out, number):
    before = tree(place)
    interrupt(number, zeros_store(shm / "big", 4 << 30), *out, cwd=place)
    if out == ["o"] and number == signal.SIGKILL:  # A folder cannot be made without a name.
        sh('rm -r "$1"/.npyfs-*', place)
    assert tree(place) == before


@each_out
def test_past_the_limit_on_file_sizes(cli, shm, place, out):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (3 * MIB, 3 * MIB))

    before = tree(place)
    source = zeros_store(shm / "big", 8 * MIB)
    assert "too large" in refused(cli, 1, "export", source, *out, cwd=place, preexec_fn=limit)
    assert tree(place) == before


@each_out
def test_on_a_full_filesystem(shm, place, out):
    require_namespaces()
    (shm / "small").mkdir()
    script = """
        mount -t tmpfs -o size=4M tmpfs small && cp -a place/. small && cd small || exit
        "$@" 2>&1
        echo "status $?"
        diff -r . ../place
    """
    export = [PROGRAM, "export", zeros_store(shm / "big", 8 * MIB), *out]
    done = sh('unshare --mount sh -c "$@"', script, "sh", *export, cwd=shm)
    assert done.stdout.endswith("No space left on device\nstatus 1\n")


def test_without_nameless_files(cli, shm):
    """They take /proc, and a filesystem that has them."""
    require_namespaces()
    tensors = small_model(shm / "m")
    zeros_store(shm / "big", 8 * MIB)
    script = """
        mount -t tmpfs tmpfs /proc/$$/fd && ! [ -e /proc/$$/fd/0 ] || exit
        ulimit -f 1024
        exec "$@"
    """
    for source, status in (("m", 0), ("big", 1)):
        args = [script, "sh", PROGRAM, "export", source, "o.npy"]
        assert (
            sh('exec unshare --mount sh -c "$@"', *args, cwd=shm, check=False).returncode == status
        )
        assert (shm / "o.npy").read_bytes() == npy(*tensors.values())
        assert sorted(os.listdir(shm)) == ["big", "m", "o.npy"]


def test_onto_a_mount_whose_arena_is_out_of_reach(shm, mount):
    """As for another user's mount, the files themselves are written."""
    require_namespaces()
    tensors = small_model(shm / "m")
    mnt = mount("--arena", shm / "arena")
    script = """
        mount -t tmpfs tmpfs arena && ! "$1" ls "$2" 2> /dev/null || exit
        "$1" export m "$2/dump" && "$1" export m "$2/x.npy" && "$1" export --append m "$2/x.npy"
    """
    sh('unshare --mount sh -c "$@"', script, "sh", PROGRAM, mnt, cwd=shm)
    files = {f"dump/{name}.npy": npy(array) for name, array in tensors.items()}
    assert tree(mnt) == {**files, "x.npy": npy(*tensors.values()) * 2}


def test_a_killed_export_makes_no_folder(shm):
    interrupt(signal.SIGTERM, zeros_store(shm / "big", 4 << 30), shm / "o")
    assert os.listdir(shm) == ["big"]


def test_out_of_space_on_a_mount(cli, shm, mount):
    mnt = mount("-o", "size=4M")
    np.save(mnt / "small.npy", np.arange(3))
    save_safetensors(shm / "m", {"small": np.ones(2), "big": ("U8", [8 * MIB], 8 * MIB)})
    for out in ([mnt], [mnt / "small.npy"], [mnt / "small.npy", "--append"]):
        refused(cli, 1, "export", shm / "m", *out)
        assert tree(mnt) == {"small.npy": npy(np.arange(3))}


@pytest.fixture
def store(tmp_path):
    return save_safetensors(tmp_path / "m", {"a": np.ones(1), "dir/b": np.zeros(1)})


FILES = {"a.npy": npy(np.ones(1)), "dir/b.npy": npy(np.zeros(1))}


def test_an_earlier_export_is_replaced_in_one_step(cli, store, tmp_path):
    out = tmp_path / "out"
    out.mkdir(0o750)
    (out / "a.npy").touch(0o600)
    old = out.stat().st_ino
    cli("export", store, f"{out}/")
    assert (tree(out), sorted(os.listdir(tmp_path))) == (FILES, ["m", "out"])
    assert out.stat().st_ino != old
    assert [path.stat().st_mode & 0o777 for path in (out, out / "a.npy")] == [0o750, 0o600]


def test_a_folder_keeps_what_else_it_holds(cli, store, tmp_path):
    out = tmp_path / "out"
    (out / "dir").mkdir(parents=True)
    others = {"notes": b"mine", "dir/other.npy": b"mine too"}
    for name, data in {**others, "a.npy": b"old"}.items():
        (out / name).write_bytes(data)
    cli("export", store, out)
    assert tree(out) == {**FILES, **others}
    assert sorted(os.listdir(out)) == ["a.npy", "dir", "notes"]


@pytest.mark.parametrize("name", [".", "../out", "../link"])
def test_the_current_folder_stays_the_same_one(cli, store, tmp_path, name):
    out = tmp_path / "out"
    out.mkdir()
    (tmp_path / "link").symlink_to("out")
    old = out.stat().st_ino
    cli("export", store, name, cwd=out)
    assert (tree(out), out.stat().st_ino) == (FILES, old)


def test_links_in_a_folder_are_not_followed(cli, store, tmp_path):
    out, elsewhere = tmp_path / "out", tmp_path / "elsewhere"
    out.mkdir()
    elsewhere.mkdir()
    (elsewhere / "file").write_bytes(b"mine")
    (out / "a.npy").symlink_to(elsewhere / "file")
    (out / "dir").symlink_to(elsewhere)
    assert "dir is in the way" in refused(cli, 1, "export", store, out)
    assert (out / "a.npy").is_symlink() and sorted(os.listdir(out)) == ["a.npy", "dir"]

    (out / "dir").unlink()
    cli("export", store, out)
    assert (tree(out), tree(elsewhere)) == (FILES, {"file": b"mine"})


def test_a_file_and_a_folder_never_replace_each_other(cli, store, tmp_path):
    (tmp_path / "o.npz").mkdir()
    assert "found a folder" in refused(cli, 1, "export", store, tmp_path / "o.npz")
    assert "found a file" in refused(cli, 1, "export", store, store)
    assert "cannot open the folder" in refused(cli, 1, "export", store, tmp_path / "no/o.npz")


def test_an_arena_is_not_taken_for_a_plain_folder(cli, store, shm):
    cli("import", shm / "arena", store, "a")
    assert "npyfs import" in refused(cli, 1, "export", store, shm / "arena")
    assert not list((shm / "arena").rglob("*.npy"))


def test_a_mistyped_ending_makes_no_folder(cli, store, tmp_path):
    assert ".safetensors" in refused(cli, 2, "export", store, tmp_path / "o.safetensor")
    assert os.listdir(tmp_path) == ["m"]


def test_a_long_name_outlasts_an_export_onto_a_mount(cli, mount, tmp_path):
    name = "w" * 300
    mnt = mount()
    cli("export", save_safetensors(tmp_path / "m", {name: np.ones(1)}), mnt / "dump")
    assert cli("ls", mnt).stdout.startswith(f"dump/{name}\t")
