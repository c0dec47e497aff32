"""Arenas with something of everything, seeded damage to their files, and judging what is left."""

import os
import shutil

import numpy as np

import npyfs

METADATA = {"step": 3}


def essence(array):
    return array.dtype, array.shape, array.tobytes()


def fill(path, rounds):
    """Returns the open arena, and the essence of every tensor by snapshot; None is the present.

    Many tensors have one size and extents are reused, so that a mix-up would not show by itself.
    """
    arena = npyfs.Arena(path)
    present, expected = {}, {}

    def put(values):
        arena.update(values)
        present.update({name: essence(np.asarray(value)) for name, value in values.items()})

    put({f"weights/layer{i}": np.full(64, i, "f4" if i % 2 else "i4") for i in range(40)})
    put({"long/" + "n" * 300: np.zeros((0, 3)), "large": np.arange(20_000), "gone": np.int8(1)})
    arena.share("live", (4,), "float32")
    put({"live": np.arange(4, dtype="f4")})
    arena.set_metadata(METADATA)
    for step in range(rounds):
        if step == rounds // 2:
            arena.snapshot("then")
            expected["then"] = dict(present)
            del arena["gone"], present["gone"]
        put({f"run/t{i}": np.full((8, 8), 1000 * step + i, "f4") for i in range(step % 3, 18, 3)})
    expected[None] = present
    return arena, expected


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.is_file()}


def damage(rng, path):
    """Flips a bit of a file other than the heap, cuts it or deletes it. Returns which, and what."""
    files = {name: data for name, data in sorted(contents(path).items()) if name != "heap" and data}
    (name,) = rng.choices(list(files), [4 if "catalog" in name else 1 for name in files])
    kind = rng.choices(["flip", "cut", "delete"], [8, 2, 1])[0]
    data = bytearray(files[name])
    if kind == "flip":
        filled = np.flatnonzero(np.frombuffer(data, "u1"))
        at = rng.choice(filled) if len(filled) and rng.random() < 0.8 else rng.randrange(len(data))
        data[at] ^= 1 << rng.randrange(8)
        (path / name).write_bytes(data)
    elif kind == "cut":
        os.truncate(path / name, rng.randrange(len(data)))
    else:
        (path / name).unlink()
    return kind, name


def count_right(store, expected, whole):
    """Every answer has to be right or an error. With `whole`, so has the list of names."""
    try:
        names = list(store)
    except OSError:
        names = expected
    else:
        assert set(names) == set(expected) if whole else set(names) <= set(expected)
    right = 0
    for name in names:
        try:
            assert essence(store[name]) == expected[name], name
        except OSError:
            continue
        right += 1
    try:
        assert store.metadata in ([METADATA] if whole else [METADATA, {}])
    except OSError:
        return right - whole
    return right


def count_readable(path, expected, whole=True, **options):
    """How many tensors of the present and the snapshot read right. None may read wrong."""
    try:
        arena = npyfs.Arena(path, create=False, **options)
    except OSError:
        return 0
    with arena:
        right = count_right(arena, expected[None], whole)
        try:
            assert not whole or sorted(arena.freeze()) == sorted(expected[None])
            assert arena.snapshots() in ([["then"]] if whole else [["then"], []])
            for name in arena.snapshots():
                right += count_right(arena.open_snapshot(name), expected[name], whole)
        except OSError:
            pass
    return right


def fresh_copy(original, path):
    shutil.rmtree(path, ignore_errors=True)
    return shutil.copytree(original, path)
