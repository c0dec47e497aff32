"""A published model is edited in a mount, and transformers loads it from there."""

import tempfile
from pathlib import Path

import numpy as np
import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
hub = pytest.importorskip("huggingface_hub")

EMBEDDING, NORM = "model.embed_tokens.weight", "model.norm.weight"


@pytest.mark.timeout(900)
def test_two_edits_and_no_other_reach_transformers(cli, mount, tmp_path):
    try:
        patterns = ["*.json", "*.txt", "model.safetensors"]
        original = hub.snapshot_download("HuggingFaceTB/SmolLM2-135M", allow_patterns=patterns)
    except Exception as error:  # Each version of the client has other ways to say "offline".
        pytest.skip(f"cannot download the model: {error}")
    mnt = mount("-o", f"overlay={tmp_path / 'edits'}", original)
    np.save(mnt / f"{NORM}.npy", np.load(mnt / f"{NORM}.npy") * 2)
    with open(mnt / f"{EMBEDDING}.npy[42]", "wb") as file:
        np.save(file, np.ones(576, "f4"))
    assert cli("status", mnt).stdout == f"M\t{EMBEDDING}\nM\t{NORM}\n"

    def load(folder):
        model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="auto")
        return model.state_dict(), transformers.AutoTokenizer.from_pretrained(folder)("Hi there")

    expected, tokens = load(original)
    expected[NORM] *= 2
    expected[EMBEDDING][42] = 1
    with tempfile.TemporaryDirectory(dir=tmp_path) as out:
        cli("export", "--model", "--shard-size", "100M", mnt, out)
        assert len(list(Path(out).glob("model-*.safetensors"))) == 3
        for folder in mnt.path, out:
            found, found_tokens = load(folder)
            assert found.keys() == expected.keys() and found_tokens == tokens
            assert [name for name in found if not torch.equal(found[name], expected[name])] == []
            del found
