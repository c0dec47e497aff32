"""Folders that sentence-transformers and diffusers save, against the models that were saved."""

import pytest

from support.archives import refusal
from support.sources import arrays_of, assert_source

torch = pytest.importorskip("torch")

pytestmark = pytest.mark.filterwarnings("ignore")


def test_the_modules_of_a_sentence_transformer(tmp_path):
    library, transformers = map(pytest.importorskip, ["sentence_transformers", "transformers"])
    from sentence_transformers.models import Dense, Pooling, Transformer

    sizes = {"hidden_size": 8, "num_attention_heads": 1, "intermediate_size": 4, "vocab_size": 5}
    encoder = transformers.BertModel(transformers.BertConfig(num_hidden_layers=1, **sizes))
    encoder.save_pretrained(tmp_path / "bert")
    (tmp_path / "bert/vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\n")
    first, second = Dense(8, 4), Dense(4, 2)
    modules = [Transformer(str(tmp_path / "bert")), Pooling(8), first, second]
    model = library.SentenceTransformer(modules=modules, device="cpu")
    model.save(str(tmp_path / "model"), create_model_card=False)
    expected = arrays_of(encoder.state_dict()) | arrays_of(first.state_dict(), "2_Dense/")
    assert_source(tmp_path / "model", expected | arrays_of(second.state_dict(), "3_Dense/"))


def test_the_shards_of_a_variant_of_a_diffusion_model(tmp_path):
    diffusers = pytest.importorskip("diffusers")
    model = diffusers.AutoencoderKL(block_out_channels=(4,), norm_num_groups=2).half()
    model.save_pretrained(tmp_path / "vae", variant="fp16", max_shard_size="3KB")
    shards = sorted((tmp_path / "vae").glob("*.safetensors"))
    assert len(shards) > 1
    assert_source(tmp_path, arrays_of(model.state_dict(), "vae/"))
    shards[1].unlink()
    assert f"{shards[1].name} is missing" in refusal(tmp_path)
