"""What `npyfs diff` should say of two arrays, worked out by NumPy in double precision."""

import numpy as np
import pytest


def assert_agrees(row, a, b, rtol=0, atol=0):
    """`row` is one object of the JSON."""
    wide = "c16" if "c" in (a.dtype.kind, b.dtype.kind) else "f8"
    a, b = a.astype(wide), b.astype(wide)
    # NumPy 1's isclose takes a complex infinity for a NaN, so it sees only the finite values.
    finite = np.isfinite(a) & np.isfinite(b)
    unequal = (a != b) & ~(np.isnan(a) & np.isnan(b))
    mismatched = np.count_nonzero(unequal & ~finite)
    mismatched += np.count_nonzero(~np.isclose(a[finite], b[finite], rtol, atol))
    status = "different" if mismatched else "close" if unequal.any() else "same"
    assert (row["status"], row["mismatched"]) == (status, mismatched), row

    figures = [row["max_abs"], row["rel_l2"], row["cosine"]]
    if not finite.any():
        assert figures == [None] * 3 and row["worst_index"] is None, row
        return
    worst = tuple(row["worst_index"])
    assert abs(a[worst] - b[worst]) == pytest.approx(row["max_abs"], rel=1e-15, abs=0), row
    a, b = a[finite], b[finite]
    gap, a_norm, b_norm = (np.linalg.norm(x) for x in (a - b, a, b))
    rel_l2 = gap / b_norm if b_norm else None if gap else 0
    cosine = np.vdot(a, b).real / (a_norm * b_norm) if a_norm and b_norm else None
    assert figures == pytest.approx([abs(a - b).max(), rel_l2, cosine], rel=1e-10, abs=0), row
