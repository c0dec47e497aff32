"""Seeds for what an export reads of its source."""

from seeds import seeds_gguf as seeds_gguf_out

__all__ = ["seeds_config", "seeds_gguf_out"]


def seeds_config():
    yield b'{"q": {"q": 1}, "dtype": "float32", "a": [{"b": "\\"", "q": [Infinity]}], "q": 2}'
    yield b'{"a": [{"dtype": 1, "model_type": "b"}, {"dtype": 2}], "model_type": "c"}'
    yield b'{\n  "dtype": null,\n  "q": "},"\n}\n'
