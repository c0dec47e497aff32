"""A store as a table for Jupyter, with the figures of `npyfs show`."""

import errno
import html
import math
from collections.abc import Callable, Sequence

from . import _native
from ._tensor import Tensor

# Showing a value should be quick, however large the store is.
_MOST_ROWS = 300
_MOST_BYTES_READ = 1 << 30

_TITLES = ("name", "dtype", "shape", "min", "max", "mean", "std", "NaN", "Inf")
_FIGURE_COUNT = 6


def _row(cells: Sequence[str], tag: str = "td", style: str = "") -> str:
    def cell(number: int, text: str) -> str:
        side = "left" if number < len(_TITLES) - _FIGURE_COUNT else "right"
        printable = text if text.isprintable() else ascii(text)[1:-1]
        return f'<{tag} style="text-align: {side}{style}">{html.escape(printable)}</{tag}>'

    padded = [*cells, *[""] * (len(_TITLES) - len(cells))]
    return f"<tr>{''.join(cell(number, text) for number, text in enumerate(padded))}</tr>"


def _measured_row(cells: list[str], tensor: Tensor) -> str:
    try:
        *figures, nan, inf = _native.tensor_summarize(tensor._handle)
    except ValueError:  # It holds no numbers.
        return _row(cells)
    except OSError as error:
        return _row([*cells, "unreadable" if error.errno != errno.ENODATA else "offered"])
    spelled = ["" if math.isnan(figure) else f"{figure:.4g}" for figure in figures]
    style = "; color: #d22; font-weight: bold" if nan or inf else ""
    return _row([*cells, *spelled, f"{nan:,}", f"{inf:,}"], style=style)


def html_table(label: str, names: Sequence[str], load: Callable[[str], Tensor]) -> str:
    rows, budget, unread = [_row(_TITLES, "th")], _MOST_BYTES_READ, 0
    for name in names[:_MOST_ROWS]:
        tensor = load(name)
        cells = [name, tensor.dtype, str(tensor.shape)]
        if tensor.nbytes <= budget:
            budget -= tensor.nbytes
            rows.append(_measured_row(cells, tensor))
        else:
            unread += 1
            rows.append(_row(cells))

    notes = [f"{len(names):,} tensor{'' if len(names) == 1 else 's'}"]
    if len(names) > _MOST_ROWS:
        notes.append(f"the first {_MOST_ROWS} are shown")
    if unread:
        notes.append(f"{unread} would take long to read, and <code>npyfs show</code> has those")
    title = html.escape(label.encode(errors="backslashreplace").decode())
    return f"<p><b>{title}</b>: {'; '.join(notes)}</p>\n<table>\n" + "\n".join(rows) + "\n</table>"
