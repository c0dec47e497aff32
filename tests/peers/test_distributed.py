"""PyTorch's distributed checkpoints, against the tensors that PyTorch gathers from the ranks."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

from support import released
from support.archives import assert_any_range_reads, assert_shows, refusal
from support.arrays import npy
from support.mounts import eventually
from support.sources import arrays_of, assert_source, read_source
from support.stores import listing

torch = pytest.importorskip("torch", minversion="2.9")

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

JOB = Path(__file__).with_name("distributed_job.py")
WITH_MANIFEST = ["archives", "by_rank", "safetensors"]


def run_job(*arguments):
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(
        [sys.executable, JOB, *arguments], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    pytest.importorskip("safetensors")
    folder = tmp_path_factory.mktemp("distributed")
    run_job(folder)
    return folder


def whole(saved, ranks):
    return arrays_of(torch.load(saved / str(ranks) / "whole.pt"))


def copy(saved, variant, tmp_path):
    return Path(shutil.copytree(saved / "4" / variant, tmp_path / "copy"))


def save_alone(state, folder, **options):
    import torch.distributed.checkpoint as dcp

    dcp.save(state, checkpoint_id=folder, no_dist=True, **options)
    return folder


@pytest.mark.parametrize("ranks", [2, 4])
@pytest.mark.parametrize("variant", WITH_MANIFEST)
def test_whole_tensors_under_their_nested_keys(cli, saved, variant, ranks):
    folder = saved / str(ranks) / variant
    expected = whole(saved, ranks)
    assert "optimizer/state/1/exp_avg" in expected
    assert_source(folder, expected)
    metadata = listing(folder)["metadata"]
    assert (metadata["epoch"], metadata["optimizer/param_groups/0/lr"]) == (7, 0.25)
    assert cli("check", folder).stderr == ""


@pytest.mark.parametrize("ranks", [2, 4])
def test_safetensors_files_with_no_manifest(saved, ranks):
    model = {k[6:]: array for k, array in whole(saved, ranks).items() if k.startswith("model/")}
    assert_source(saved / str(ranks) / "hugging_face", model)


def test_through_a_mount_at_any_offset(mount, saved):
    mounted, expected = mount(saved / "4" / "archives"), whole(saved, 4)
    assert_any_range_reads(mounted / "others/half.npy", npy(expected["others/half"]))
    assert_shows(mounted, expected)


def test_a_manifest_is_a_source_and_a_data_file_points_to_its_folder(saved):
    folder = saved / "2"
    assert_source(folder / "archives/.metadata", whole(saved, 2))
    assert_source(folder / "by_rank/__1.metadata", whole(saved, 2))
    assert f"give its folder, {folder}/archives" in refusal(folder / "archives/__0_0.distcp")
    _, [said] = read_source(min((folder / "hugging_face").iterdir()))
    assert "only one rank's chunks" in said


@pytest.mark.parametrize(
    ("variant", "name", "words"),
    [
        ("archives", "__2_0.distcp", "__2_0.distcp is missing"),
        ("archives", ".metadata", ".metadata is missing"),
        ("safetensors", "__3_0.distcp", "__3_0.distcp is missing"),
        ("by_rank", "__0.metadata", "__0.metadata is missing"),
        ("by_rank", "__3.metadata", "__3.metadata is missing"),
        ("by_rank", "__3*", ".weight: a chunk is missing"),
        (
            "hugging_face",
            "shard-00002-*",
            "shard-00002-model-00001-of-00001.safetensors is missing",
        ),
        ("hugging_face", "shard-00001-*", "a chunk is missing"),
    ],
)
def test_what_is_missing_is_named(saved, tmp_path, variant, name, words):
    folder = copy(saved, variant, tmp_path)
    for path in folder.glob(name):
        path.unlink()
    assert words in refusal(folder)


@pytest.mark.parametrize("variant", WITH_MANIFEST)
def test_a_file_that_is_cut_short_is_named(saved, tmp_path, variant):
    path = copy(saved, variant, tmp_path) / "__1_0.distcp"
    os.truncate(path, path.stat().st_size // 2)
    assert f"{path}: cut short" in refusal(path.parent)


def test_a_damaged_chunk_fails_only_its_tensor(cli, tmp_path):
    folder = save_alone({"a": torch.ones(3), "b": torch.zeros(900)}, tmp_path / "c")
    path = folder / "__0_0.distcp"
    path.write_bytes(path.read_bytes()[:-22] + bytes(22))
    done = cli("check", folder, check=False)
    assert ": b: " in done.stderr and str(path) in done.stderr and "1 fault" in done.stderr


def test_strides_and_arrays_among_other_values(tmp_path):
    turned = torch.arange(12.0).reshape(3, 4).t()
    state = {"turned": turned, "random": (np.arange(4), 1), "list": [turned[0], {"a.b": turned[1]}]}
    expected = {"turned": turned, "random/0": np.arange(4), "list/0": turned[0]}
    assert_source(save_alone(state, tmp_path / "c"), {**expected, "list/1/a.b": turned[1]})


def test_a_mount_follows_the_manifest_and_never_mixes_two_saves(mount, tmp_path):
    folder = save_alone({"w": torch.zeros(4)}, tmp_path / "c")
    later = save_alone({"w": torch.ones(4)}, tmp_path / "later")
    mounted = mount(folder)
    (folder / "__0_0.distcp").write_bytes((later / "__0_0.distcp").read_bytes())
    with pytest.raises(OSError, match="Input/output"):
        np.load(mounted / "w.npy")
    (later / ".metadata").replace(folder / ".metadata")
    eventually(lambda: reads_ones(mounted), "the later save")


def reads_ones(mounted):
    try:
        return np.load(mounted / "w.npy").tolist() == [1] * 4
    except OSError:
        return False


@pytest.mark.parametrize("collectives", [True, False])
def test_a_folder_inside_a_checkpoint_is_a_source(cli, tmp_path, collectives):
    state = {"model": {"w": torch.arange(2)}, "other": torch.ones(1)}
    folder = save_alone(state, tmp_path / "c", use_collectives=collectives)
    assert cli("cat", folder / "model", "w").stdout == "0\n1\n"


def test_a_checkpoint_beside_common_weights_is_named(tmp_path):
    folder = save_alone({"w": torch.ones(1)}, tmp_path / "c")
    torch.save({"iteration": 40}, folder / "common.pt")
    assert_source(folder, {"w": np.ones(1, "f4")})
    assert listing(folder)["metadata"] == {"iteration": 40}
    torch.save({"seed": torch.arange(2)}, folder / "common.pt")
    assert_source(folder, {"seed": np.arange(2)}, f"give {folder}/.metadata as the source")


def test_a_checkpoint_beside_a_random_state_is_named_by_the_manifest_that_it_has(tmp_path):
    folder = save_alone({"w": torch.ones(1)}, tmp_path / "c", use_collectives=False)
    torch.save({"cpu": torch.arange(2)}, folder / "rng_state.pth")
    assert_source(folder, {"cpu": np.arange(2)}, f"give {folder}/__0.metadata as the source")
    (folder / "__0.metadata").unlink()
    (folder / "__0_0.distcp").rename(folder / "__1_0.distcp")
    assert_source(folder, {"cpu": np.arange(2)}, f"{folder}/.metadata is missing")


def test_each_ranks_tensors_keep_their_released_names(saved):
    import npyfs

    folder = saved / "2" / "hugging_face"
    script = "print(*npyfs.open(sys.argv[1]))"
    names = released.build().python(script, folder).split()
    with npyfs.open(folder) as source:
        assert "shard-00002-model/rows.weight" in names and all(name in source for name in names)
        assert np.array_equal(source["shard-00002-model/rows.weight"], source["rows.weight"][6:])


@pytest.mark.timeout(900)
def test_smollm2_is_exported_and_loaded_by_transformers(cli, tmp_path):
    hub, transformers = map(pytest.importorskip, ["huggingface_hub", "transformers"])
    from safetensors.torch import load_file

    try:
        patterns = ["config.json", "model.safetensors"]
        model = Path(hub.snapshot_download("HuggingFaceTB/SmolLM2-135M", allow_patterns=patterns))
    except Exception as error:  # Each version of the client has other ways to say "offline".
        pytest.skip(f"cannot download the model: {error}")
    with tempfile.TemporaryDirectory(dir=tmp_path) as name:
        folder = Path(name)
        run_job(folder / "checkpoint", model)
        cli("export", folder / "checkpoint", folder / "model.safetensors")
        shutil.copy(model / "config.json", folder)
        loaded, report = transformers.AutoModelForCausalLM.from_pretrained(
            folder, output_loading_info=True
        )
        assert not any(report.values()), report
        found, expected = loaded.state_dict(), load_file(model / "model.safetensors")
        assert len(expected) == 272
        for key, weight in expected.items():
            assert torch.equal(found[key].to(weight.dtype), weight), key
