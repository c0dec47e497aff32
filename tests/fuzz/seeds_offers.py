"""Seeds for the messages between a job and its readers, as src/offer/message.c lays them out."""

import errno
import struct

FILLED = 16
DATA = 64


def row(name, text, shape=(), flags=0, error=0, fortran=0):
    head = struct.pack(f"<Q4I{len(shape)}q", DATA, flags, error, len(shape), fortran, *shape)
    return head + name + b"\0" + text + b"\0"


def message(*rows):
    table = b"".join(rows)
    header = struct.pack("<4si5Qq", b"NPM1", 0, 2 * DATA, len(table), DATA, 1, 2, 3)
    return header.ljust(DATA, b"\0") + bytes(range(DATA)) + table


def seeds_message():
    yield message()
    yield message(row(b"run/w", b"bfloat16", (2, 3), 3), row(b"run/../step", b"int64", flags=8))
    yield message(
        row(b"a", b"float32", (4, 4), FILLED, fortran=1),
        row(b"b", b"[('x', '>i2')]", (3,), FILLED),
        row(b"c", b"the job is paused", error=errno.ENODATA),
    )
