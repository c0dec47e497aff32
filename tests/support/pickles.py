"""Pickles put together opcode by opcode, for forms that no library writes now, and for damage."""

import io
import struct
import tarfile
import zipfile
from dataclasses import dataclass


@dataclass
class Global:
    module: str
    name: str


@dataclass
class Call:
    function: Global
    arguments: tuple = ()
    state: object = None


@dataclass
class Persistent:
    id: object


class Pairs(list):
    """A dict whose keys need not be hashable."""


def _opcodes(value):
    if value is None or isinstance(value, bool):
        return {None: b"N", True: b"\x88", False: b"\x89"}[value]
    if isinstance(value, int):
        return b"K%c" % value if 0 <= value < 256 else b"\x8a\x08" + struct.pack("<q", value)
    if isinstance(value, float):
        return b"G" + struct.pack(">d", value)
    if isinstance(value, str):
        return b"X" + struct.pack("<I", len(value.encode())) + value.encode()
    if isinstance(value, bytes):
        return b"B" + struct.pack("<I", len(value)) + value
    if isinstance(value, dict | Pairs):
        pairs = value.items() if isinstance(value, dict) else value
        return b"}(" + b"".join(_opcodes(key) + _opcodes(item) for key, item in pairs) + b"u"
    if isinstance(value, tuple | list):
        return b"(" + b"".join(map(_opcodes, value)) + (b"t" if isinstance(value, tuple) else b"l")
    if isinstance(value, Global):
        return f"c{value.module}\n{value.name}\n".encode()
    if isinstance(value, Persistent):
        return _opcodes(value.id) + b"Q"
    state = b"" if value.state is None else _opcodes(value.state) + b"b"
    return _opcodes(value.function) + _opcodes(value.arguments) + b"R" + state


def dumps(value):
    return b"\x80\x02" + _opcodes(value) + b"."


STORAGES = {
    "float32": "Float",
    "float64": "Double",
    "int32": "Int",
    "int64": "Long",
    "int8": "QInt8",
}


def zipped(members):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data)
    return stream.getvalue()


def element_strides(array):
    return tuple(stride // array.itemsize for stride in array.strides)


class Saver:
    """What torch.save writes: tensor() gives values for save(). Arrays of int8 are quantized."""

    def __init__(self):
        self.storages = {}

    def view(self, array):
        key = str(len(self.storages))
        self.storages[key] = array.tobytes()
        kind = Global("torch", STORAGES[array.dtype.name] + "Storage")
        storage = Persistent(("storage", kind, key, "cpu", array.size))
        return storage, 0, array.shape, element_strides(array.copy())

    def tensor(self, array):
        return Call(Global("torch._utils", "_rebuild_tensor_v2"), (*self.view(array), False, {}))

    def sparse(self, layout, arrays, shape):
        layout = Call(Global("torch.serialization", "_get_layout"), (f"torch.sparse_{layout}",))
        parts = (*map(self.tensor, arrays), shape)
        return Call(Global("torch._utils", "_rebuild_sparse_tensor"), (layout, parts))

    def quantized(self, array, scheme, *parameters):
        quantization = (Global("torch", scheme), *parameters)
        return Call(Global("torch._utils", "_rebuild_qtensor"), (*self.view(array), quantization))

    def save(self, value):
        storages = {f"a/data/{key}": data for key, data in self.storages.items()}
        return zipped({"a/data.pkl": dumps(value), **storages})


def tar_checkpoint(storages, tensors, root, views=(), tar_format=tarfile.PAX_FORMAT):
    """A checkpoint of the first PyTorch releases.

    `storages` maps numbers to vectors, and `tensors` to (storage, offset, shape, strides). `views`
    are (number, storage, offset, count). `root` refers to them all as Persistent(str(number)).
    """
    stored = dumps(len(storages))
    for key, array in storages.items():
        kind = Global("torch", STORAGES[array.dtype.name] + "Storage")
        stored += dumps((key, "cpu", kind)) + struct.pack("<q", array.size) + array.tobytes()
    table = dumps(len(tensors))
    for key, (storage, offset, shape, strides) in tensors.items():
        numbers = (len(shape), *shape, *strides, offset)
        table += dumps((key, storage, None)) + struct.pack(f"<{len(numbers)}q", *numbers)
    members = {"sys_info": dumps({"protocol_version": 1000}), "pickle": dumps(root)}
    members |= {"tensors": table, "storages": stored + dumps(list(views))}
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", format=tar_format) as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size, member.mtime = len(data), 1.5
            archive.addfile(member, io.BytesIO(data))
    return stream.getvalue()


def manifest(tensors, places, paths=None):
    """The file .metadata of a distributed checkpoint of float32.

    `tensors` maps names to (shape, [(first indices, lengths)...]), or to None for other values.
    `places` maps (name, first indices or None) to (file, offset, length).
    """

    def new(name, state):
        return Call(Global("torch.distributed.checkpoint.metadata", name), (), state)

    def item(shape, chunks):
        chunks = [
            new("ChunkStorageMetadata", {"offsets": at, "sizes": size}) for at, size in chunks
        ]
        properties = new("TensorProperties", (Global("torch", "float32"),))
        state = {"properties": properties, "size": shape, "chunks": chunks}
        return new("TensorStorageMetadata", state)

    items = {
        name: item(*tensor) if tensor else new("BytesStorageMetadata", None)
        for name, tensor in tensors.items()
    }
    fields = ("relative_path", "offset", "length")
    table = Pairs(
        (
            new("MetadataIndex", {"fqn": name, "offset": at}),
            new("_StorageInfo", dict(zip(fields, place, strict=True))),
        )
        for (name, at), place in places.items()
    )
    state = {"state_dict_metadata": items, "planner_data": paths, "storage_data": table}
    return dumps(new("Metadata", state))
