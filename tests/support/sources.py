"""Looking at all that a source shows and says, through the Python package."""

import pickle
import warnings

import numpy as np

from . import program, released
from .stores import assert_same_arrays


def read_source(path, **options):
    """Its arrays by name, and its warnings."""
    import npyfs

    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        with npyfs.open(path, **options) as source:
            arrays = {name: np.array(source[name]) for name in source}
    return arrays, [str(warning.message) for warning in heard]


def assert_source(path, expected, *words):
    """It has just these arrays, and one warning with each of `words` in it and no other."""
    arrays, said = read_source(path)
    assert_same_arrays(arrays, {name: np.asarray(array) for name, array in expected.items()})
    assert len(said) == len(words), said
    for word in words:
        assert any(word in line for line in said), (word, said)


def arrays_of(tensors, prefix=""):
    """Torch's tensors as npyfs shows them."""

    def convert(tensor):
        widened = tensor.float() if str(tensor.dtype) == "torch.bfloat16" else tensor
        return widened.detach().numpy()

    return {prefix + name: convert(tensor) for name, tensor in tensors.items()}


EDIT = """
import pickle, warnings
warnings.simplefilter("ignore")
stored = dict(npyfs.open(sys.argv[1]))
with npyfs.open(sys.argv[1], overlay=sys.argv[2]) as edited:
    first, *others = stored
    edited[first], edited["added"] = np.arange(3), np.ones(2)
    for name in others[:1]:
        del edited[name]
    print(pickle.dumps((stored, dict(edited))).hex())
"""


def assert_release_still_works(store, addition, overlay):
    """The names that the release showed still open, and so does an overlay that it made.

    That has the release's names and its edits, and the tensor `addition`, which it did not show.
    """
    import npyfs

    stored, edited = pickle.loads(bytes.fromhex(released.build().python(EDIT, store, overlay)))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with npyfs.open(store) as source:
            assert list(source) != list(stored)
            assert_same_arrays({name: source[name] for name in stored}, stored)
    for name in stored:
        assert program.run("ls", store, name).stdout.startswith(f"{name}\t")

    now, _ = read_source(store)
    for arrays, _ in (read_source(store, overlay=overlay), read_source(overlay)):
        assert_same_arrays({name: arrays[name] for name in edited}, edited)
        assert arrays.keys() & stored.keys() == edited.keys() - {"added"}
        assert not addition or np.array_equal(arrays[addition], now[addition])
