"""Nested containers of arrays, as folders of tensors."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ._tensor import handle_of


def _members(value: Any) -> Iterable[tuple[object, object]] | None:
    """The keys and values of a container, or None for anything else."""
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, (list, tuple)):
        return zip(value._fields, value) if hasattr(value, "_fields") else enumerate(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        is_array = hasattr(value, "__array__") or hasattr(value, "__dlpack__")
        names = [field.name for field in dataclasses.fields(value)]
        return None if is_array else [(name, getattr(value, name)) for name in names]
    return None


def _collect(
    name: str, value: object, is_array: Callable[[object], bool], leaves: dict[str, object]
) -> None:
    members = _members(value)
    if members is None or is_array(value):
        if name in leaves:
            raise ValueError(f"two values have the name {name}")
        leaves[name] = value
        return
    for key, member in members:
        if member is not None:
            _collect(f"{name}/{key}" if name else str(key), member, is_array, leaves)


def leaves(state: object, prefix: str) -> dict[str, object]:
    """The values in a state, by name. Every container is a folder, and None is nothing."""
    found: dict[str, object] = {}
    _collect(prefix, state, lambda _: False, found)
    return found


def _is_array(container: object) -> bool:
    """A list of numbers, or of arrays of one shape, has always been stored as one array."""
    if not isinstance(container, (list, tuple)):
        return False
    try:
        handle_of(container)
    except (TypeError, ValueError, RuntimeError):
        return False
    return True


def spread(values: Mapping[str, object]) -> dict[str, object]:
    """The same values, with each container that is no array replaced by what it holds."""
    found: dict[str, object] = {}
    for name, value in values.items():
        count = len(found)
        _collect(name, value, _is_array, found)
        if len(found) == count:  # Storing nothing under a name is refused, as any object is.
            found[name] = value
    return found
