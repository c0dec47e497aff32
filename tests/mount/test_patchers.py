"""Writers that put the data first and the true header afterwards."""

import numpy as np
import pytest

from support.arrays import header, header_of, npy
from support.files import read

UNFINISHED = "{'descr': '<f4', 'fortran_order': False, 'shape': (" + "*" * 19 + ", ), }"


@pytest.mark.parametrize("count", [3, 400_000])
def test_length_is_patched_in_at_the_end_as_npyz_does(mnt, old, peer, count):
    array, first = np.arange(count, dtype="<f4"), header_of(UNFINISHED)
    with open(mnt / "x.npy", "wb", buffering=0) as file:
        file.write(first + array.tobytes())
        assert peer(read, mnt / "x.npy") == old
        file.seek(first.index(b"*"))
        file.write(f"{count}, ), }}".ljust(25).encode())
    assert peer(read, mnt / "x.npy") == npy(array)
    assert not mnt.errors()


def test_rows_are_added_behind_a_rewritten_header_as_cnpy_does(mnt, peer):
    rows = np.arange(400_000, dtype="<f4").reshape(4, -1)
    for count, row in enumerate(rows, 1):
        first = header("<f4", rows[:count].shape, 80)
        with open(mnt / "x.npy", "r+b" if count > 1 else "wb") as file:
            file.write(first)
            file.seek(0, 2)
            file.write(row.tobytes())
        assert peer(read, mnt / "x.npy") == first + rows[:count].tobytes()
