"""First inputs for the formats that rest on pickles."""

import gzip
import json
import pickle
import sys
import zlib
from pathlib import Path

import numpy as np
import seeds

sys.path.append(str(Path(__file__).parents[1]))

from support import pickles
from support.stores import safetensors_of

GRID = np.arange(12, dtype="f4").reshape(3, 4)


def objects():
    ragged = np.array([GRID, {"a": np.arange(50.0)}, None], object)
    permuted = np.arange(60.0).reshape(3, 4, 5).transpose(2, 0, 1)
    return {"ragged": ragged, "permuted": permuted, "masked": np.ma.masked_less(GRID, 2)}


def object_arrays():
    """NPY files of objects."""
    yield seeds.npy(np.array(objects()))
    yield seeds.npy(GRID) + seeds.npy(objects()["ragged"]) + seeds.npy(GRID)


def sparse_and_quantized():
    saver = pickles.Saver()
    starts, indices = np.array([0, 1, 3]), np.array([1, 0, 1], "i4")
    codes = np.arange(6, dtype="i1").reshape(2, 3)
    channels = saver.tensor(np.array([0.5, 2])), saver.tensor(np.array([1, -1])), 0
    return saver.save(
        [
            saver.sparse("coo", [np.array([[1, 0, 1]]), GRID], (2, 4)),
            saver.sparse("csr", [starts[None], indices[None], GRID[:1, :3]], (1, 2, 2)),
            saver.sparse("bsc", [starts, indices, GRID.reshape(3, 2, 2)], (4, 4)),
            saver.quantized(codes, "per_tensor_affine", 0.5, 1),
            saver.quantized(codes, "per_channel_affine", *channels),
        ]
    )


def saved(value):
    saver = pickles.Saver()
    return saver.save(saver.tensor(value) if isinstance(value, np.ndarray) else value)


def archives():
    """Zip archives other than plain .npz files and state dicts."""
    yield sparse_and_quantized()
    yield seeds.in_memory(lambda stream: np.savez_compressed(stream, **objects(), d={"a": GRID}))

    saver = pickles.Saver()
    graph = pickles.Global("torch.fx.graph_module", "reduce_package_graph_module")
    body = {"_parameters": {"w": saver.tensor(GRID)}}
    model = pickles.dumps(pickles.Persistent(("reduce_package", 0, graph, (body,))))
    members = {"p/.data/extern_modules": b"", "p/.data/0.storage": GRID.tobytes()}
    yield pickles.zipped({**members, "p/a/model": model, "p/b": model, "p/blob": b"\0\1"})

    def sizes(*numbers):
        return [{"as_int": number} for number in numbers]

    meta = {"dtype": 7, "layout": 7, "sizes": sizes(4, 3), "strides": sizes(1, 4)}
    meta["storage_offset"] = {"as_int": 0}
    table = {"w": {"path_name": "0", "tensor_meta": meta}}
    table["p"] = {"path_name": "1", "tensor_meta": meta, "use_pickle": True}
    members = {"e/archive_format": b"pt2", "e/data/weights/0": GRID.tobytes()}
    members |= {"e/data/weights/1": saved(GRID), "e/data/constants/m.pt": saved({"a": 1})}
    members["e/data/weights/m_weights_config.json"] = json.dumps({"config": table})
    yield pickles.zipped(members)


def seeds_pickle_file():
    for protocol in (2, 4, 5):
        yield pickle.dumps(objects(), protocol) + pickle.dumps(seeds.arrays(), protocol)
    yield pickle.dumps(np.arange(5000).astype("u1"), 2)
    for name in ("dill", "joblib"):
        if module := seeds.optional(name):
            yield seeds.in_memory(lambda stream, module=module: module.dump(objects(), stream))
    if torch := seeds.optional("torch"):
        yield pickle.dumps({"t": torch.from_numpy(GRID).t(), "s": torch.eye(2).to_sparse()})


def seeds_gzip():
    for data in (seeds.npy(GRID), *object_arrays(), *seeds_pickle_file()):
        yield gzip.compress(data, 0)
        yield zlib.compress(data)


def seeds_torch_tar():
    tensors = {3: (1, 0, (4, 3), (1, 4)), 4: (2, 1, (2,), (2,))}
    root = {"a": pickles.Persistent("3"), "b": [pickles.Persistent("4"), pickles.Persistent("2")]}
    yield pickles.tar_checkpoint({1: GRID.ravel()}, tensors, root, [(2, 1, 4, 6)]).rstrip(b"\0")


def seeds_distributed():
    """The manifest names its own file, in which the data follows it."""
    start, halves = 2048, {(0, 0): GRID[:, :1], (0, 1): GRID[:, 1:]}
    tensors = {"m.w": ((3, 4), [(at, half.shape) for at, half in halves.items()]), "m.lr": None}
    data, places = b"", {}
    for key, value in [
        (("m.lr", None), 0.5),
        *((("m.w", at), half) for at, half in halves.items()),
    ]:
        places[key] = ("store", start + len(data), len(saved(value)))
        data += saved(value)
    yield pickles.manifest(tensors, places, {"m.w": ("m", "w")}).ljust(start) + data
    places = {("a", (0,)): ("shard.safetensors", 0, 8), ("b", ()): ("shard.safetensors", 0, 4)}
    yield pickles.manifest({"a": ((2,), [((0,), (2,))]), "b": ((), [((), ())])}, places)


def seeds_ranks():
    offsets = {"w": {"saved_offsets": [0, 0]}, "s": {"saved_offsets": []}}
    tensors = {"w": ("F32", [3, 4], GRID.tobytes()), "s": ("U8", [], b"\1")}
    yield safetensors_of(tensors, {"DCP_SHARDING_INFO": json.dumps(offsets), "format": "pt"})
