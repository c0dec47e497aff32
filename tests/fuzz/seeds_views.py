"""Seeds for text that is fed, and for views of any type."""

import io

import numpy as np


def seeds_text():
    yield b'Title,,\n\na,"b, ""c"""\r\n1.5e3,-INF # note\r\n,nan\r\n,,\r\n'
    yield b"\xef\xbb\xbf1,5;2\n-0,25;1e-320\n"
    yield "1\t2\n18446744073709551615\ttrue\n".encode("utf-16")
    yield b"(1+2j) 3j\n1.00000005960464477539062500001 65520\n"
    yield b"a,b\n1,2\n3,4\n"


def seeds_view():
    record = np.dtype(
        [(("t", "a"), ">U2"), ("b", [("c", "M8[3ms]"), ("d", "g")], (2, 1))], align=True
    )
    for name in (b"x.csv", b"x.txt[::-1, None, 1]", b"x.npy[..., 1:]", b"x.bin[-1]", b"x.json[()]"):
        for dtype in (">f2", "c8", "S3", record):
            stream = io.BytesIO()
            np.save(stream, np.ones((2, 3), dtype, order="F"))
            yield name + b"\0" + stream.getvalue()
