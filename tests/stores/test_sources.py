"""Folders as sources, and files that are not what they claim."""

import gzip
import io
import resource
import tarfile

import numpy as np
import pytest
from small_stores import files_of, names_in, safetensors, write_store

from support.arrays import npy
from support.files import tree
from support.mounts import eventually

STORE = safetensors({"w": np.arange(100)})


def tar_of(data):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", format=tarfile.USTAR_FORMAT) as archive:
        member = tarfile.TarInfo("model.safetensors")
        member.size = len(data)
        archive.addfile(member, io.BytesIO(data))
    return stream.getvalue()


WRONG_FILES = {
    "html": (b"<!DOCTYPE html><title>401</title>", "an HTML page", "download failed"),
    "lfs": (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer", "git lfs pull"),
    "empty": (b"", "an empty file", "get it again"),
    "zeros": (bytes(4096), "NUL bytes", "placeholder"),
    "message": (b"Entry not found", "found text", "get the real file"),
    "config": (b'{"model_type": "gpt2"}', "JSON", "model's folder"),
    "cut": (STORE[:-1], "cut short", "again"),
    "cut header": (STORE[:20], "cut short", "again"),
    "hdf5": (b"\x89HDF\r\n\x1a\n" + bytes(100), "HDF5", "libhdf5"),
    "onnx": (b"\x08\x07\x12\x07pytorch\x1a\x052.1.0:\x80\x01", "ONNX", "again"),
    "gzip": (gzip.compress(STORE), "gzip", "decompress"),
    "tar": (tar_of(STORE), "tar archive", "unpack"),
    "noise": (bytes(range(200, 256)), "unknown kind", "npyfs reads"),
}


@pytest.mark.parametrize("kind", WRONG_FILES)
def test_a_wrong_file_is_named_with_its_remedy(cli, tmp_path_factory, kind):
    data, found, remedy = WRONG_FILES[kind]
    path = tmp_path_factory.mktemp("model") / "model.safetensors"
    path.write_bytes(data)
    for source in (path, path.parent):
        done = cli("ls", source, check=False)
        assert done.returncode == 1
        [line] = done.stderr.splitlines()
        assert str(path) in line and found in line and remedy in line


@pytest.mark.parametrize(
    ("files", "names"),
    [
        (["model.safetensors", "pytorch_model.bin", "step9/model.safetensors"], ["0"]),
        (["pytorch_model.bin", "training_args.bin"], ["0"]),
        (["any.safetensors", "other.gguf"], ["0"]),
        (["q4.gguf", "q8.gguf"], ["q4/0", "q8/1"]),
        (["m-00001-of-00002.safetensors", "m-00002-of-00002.safetensors"], ["0", "1"]),
        (["te/model.safetensors", "unet/diffusion_pytorch_model.safetensors"], ["te/0", "unet/1"]),
    ],
)
def test_names_choose_a_folders_weights_and_content_their_format(cli, tmp_path, files, names):
    for number, file in enumerate(files):
        write_store(tmp_path / file, {str(number): number})
    (tmp_path / "config.json").write_text("{}")
    assert names_in(cli, tmp_path) == names


def test_a_folder_without_all_its_weights_says_what_is_missing(cli, tmp_path):
    def complaint():
        return cli("ls", tmp_path, check=False).stderr

    (tmp_path / "config.json").write_text("{}")
    assert "download the model's weights" in complaint()
    (tmp_path / "tf_model.h5").write_bytes(WRONG_FILES["hdf5"][0])
    assert "tf_model.h5: found an HDF5 file" in complaint()
    write_store(tmp_path / "m-00002-of-00002.safetensors", {"a": 1})
    assert "m-00001-of-00002.safetensors is missing" in complaint()


def test_a_cache_entry_shows_and_follows_its_main_revision(mount, cli, tmp_path):
    cache = tmp_path / "models--org--name"

    def download(revision, value):
        write_store(cache / "blobs" / str(value), {"w": value})
        (cache / "snapshots" / revision).mkdir(parents=True)
        (cache / "snapshots" / revision / "model.safetensors").symlink_to(f"../../blobs/{value}")

    download("a1", 1)
    assert names_in(cli, cache) == ["w"]
    download("b2", 2)
    assert "2 revisions" in cli("ls", cache, check=False).stderr
    (cache / "refs").mkdir()
    (cache / "refs/main").write_text("a1")
    mounted = mount(cache)
    assert tree(mounted) == files_of({"w": 1})
    (cache / "refs/main").write_text("b2\n")
    eventually(lambda: tree(mounted) == files_of({"w": 2}), "the new revision")


def test_a_tree_of_npy_files_is_a_store(mount, tmp_path):
    (tmp_path / "run/deep").mkdir(parents=True)
    np.save(tmp_path / "run/deep/fc.weight.npy", np.eye(2))
    np.save(tmp_path / "pickled.npy", np.array([None]))
    (tmp_path / "run/both.npy").write_bytes(npy(1, 2))
    (tmp_path / "empty.npy").touch()
    (tmp_path / "notes.txt").write_text("not a tensor")
    (tmp_path / "run/circle").symlink_to(tmp_path)
    mounted = mount(tmp_path)
    tensors = {"run/deep/fc.weight": np.eye(2), "run/both/0": 1, "run/both/1": 2}
    assert tree(mounted) == files_of(tensors)
    assert "tensor pickled is left out" in mounted.stderr()
    np.save(tmp_path / "run/later.npy", 3)
    eventually(lambda: tree(mounted) == files_of({**tensors, "run/later": 3}), "the new file")


def test_trailing_bytes_do_not_rename_an_array_of_a_tree(cli, tmp_path):
    (tmp_path / "a.npy").write_bytes(npy(1) + b"\n")
    (tmp_path / "b.npy").write_bytes(npy(1, 2) + b"\n")
    np.save(tmp_path / "c.npy", 3)
    assert names_in(cli, tmp_path) == ["a", "b/0", "b/1", "c"]


def test_a_tree_does_not_read_its_own_mount(mount, tmp_path):
    np.save(tmp_path / "a.npy", 1)
    (tmp_path / "mnt").mkdir()
    mounted = mount(tmp_path, at=tmp_path / "mnt")
    np.save(tmp_path / "b.npy", 2)
    eventually(lambda: tree(mounted) == files_of({"a": 1, "b": 2}), "the new file")


def test_a_tree_may_have_more_files_than_a_process_can_open(mount, tmp_path):
    tensors = {f"t{number}": number for number in range(700)}
    for name, value in tensors.items():
        np.save(tmp_path / name, value)
    limit = (400, 400)
    mounted = mount(tmp_path, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, limit))
    assert tree(mounted) == files_of(tensors)
