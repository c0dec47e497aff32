"""Keeping the scene of a fault or of a crash as a snapshot."""

import contextlib
import errno
import itertools
import time

from ._diagnosis import Fault
from ._outlet import Outlet
from ._passes import ACTIVATIONS, INPUTS
from ._values import Values, size_of

# When not everything fits, names are kept in the order of these beginnings, after the culprit.
_PRIORITY = ("step", INPUTS, "history/", "params/", "buffers/", ACTIVATIONS, "grads/", "optimizer/")
# A scene does not come again, so it waits longer for a locked arena than other copies do.
_PATIENCE_S = 10.0


def description(fault: Fault, step: int, prefix: str) -> Values:
    """The metadata of a fault."""
    found = {"step": step, "phase": fault.phase, "module": fault.module}
    found["tensor"] = fault.tensor and prefix + fault.tensor
    return found | {"note": fault.note} if fault.note else found


def as_line(found: Values) -> str:
    """The wording of `npyfs show`."""
    parts = [f"step {found['step']}", f"phase {found['phase']}"]
    if found["module"] is not None:
        parts.append(f"module {found['module'] or '(the model)'}")
    if found["tensor"] is not None:
        parts.append(f"tensor {found['tensor']}")
    note = f"; {found['note']}" if "note" in found else ""
    return f"first NaN or Inf: {', '.join(parts)}{note}"


def _fitting(values: Values, culprit: str | None, room: int) -> Values:
    def rank(name: str) -> float:
        ranks = (rank for rank, start in enumerate(_PRIORITY) if name.startswith(start))
        return 1.5 if name == culprit else next(ranks, len(_PRIORITY))

    chosen = set()
    for name in sorted(values, key=rank):
        if (size := size_of(values[name])) <= room:
            chosen.add(name)
            room -= size
    return {name: value for name, value in values.items() if name in chosen}


def keep(
    outlet: Outlet,
    ending: str,
    values: Values,
    culprit: str | None = None,
    metadata: Values | None = None,
) -> str:
    """Takes the snapshot PREFIX-ENDING, with as many of the values as fit. Returns what it did.

    If the arena stays locked, the snapshot goes to a new one.
    """
    try:
        return _take(outlet, ending, values, culprit, metadata)
    except TimeoutError as error:
        with contextlib.closing(outlet.spare()) as spare:
            done = _take(spare, ending, values, culprit, metadata)
        return f"{done}; {outlet.arena.path} is locked: {error.strerror}"


def _take(
    outlet: Outlet, ending: str, values: Values, culprit: str | None, metadata: Values | None
) -> str:
    stem = outlet.prefix.replace("/", "-") + ending
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    name, room = next(names), outlet.room()
    deadline = time.monotonic() + _PATIENCE_S
    while True:
        chosen = _fitting(values, culprit, room)
        try:
            outlet.snapshot(name, chosen, metadata)
            break
        except FileExistsError:
            name = next(names)
        except TimeoutError:
            if outlet.is_behind_a_stopped_writer() or time.monotonic() > deadline:
                raise
        except OSError as error:
            # The arena rounds sizes up, and its filesystem may be fuller than it is.
            taken = sum(map(size_of, chosen.values()))
            if error.errno != errno.ENOSPC or not taken:
                raise
            room = taken * 3 // 4
    missing = len(values) - len(chosen)
    lack = f", without {missing} of {len(values)} tensors, which did not fit" if missing else ""
    return f"kept as the snapshot {name} of {outlet.arena.path}{lack}"
