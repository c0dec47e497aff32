"""Lengths of time as the library takes them."""

import math


def milliseconds(name: str, seconds: float | None) -> int:
    """An option's seconds, rounded up. None gives 0, which stands for the library's default."""
    if seconds is None:
        return 0
    if not seconds >= 0:
        raise ValueError(f"{name} is {seconds}; expected 0 seconds or more")
    return max(1, math.ceil(min(seconds, 1e9) * 1000))
