"""Reading the snapshot of a first NaN."""

import numpy as np


def scene(arena, name="run-first-nan"):
    snapshot = arena.open_snapshot(name)
    return snapshot.metadata["run/first_nan"], snapshot


def verdict(arena):
    found = scene(arena)[0]
    return found["phase"], found["module"], found["tensor"]


def all_finite(snapshot, *folders):
    return all(np.isfinite(snapshot[name]).all() for name in snapshot if name.startswith(folders))
