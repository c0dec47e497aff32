"""Tensor names as the library spells them: UTF-8, with a NUL as the two bytes C0 80."""

import errno


def encode(name: str) -> bytes:
    if not isinstance(name, str):
        raise TypeError(f"a name is a str, not {type(name).__name__}")
    return name.encode(errors="surrogateescape").replace(b"\0", b"\xc0\x80")


def means_missing(error: Exception) -> bool:
    """Whether a lookup failed because there is no such name, or cannot be one."""
    if isinstance(error, OSError):
        return error.errno in (errno.ENOENT, errno.ENAMETOOLONG)
    return isinstance(error, UnicodeEncodeError)


def decode(name: bytes) -> str:
    return name.replace(b"\xc0\x80", b"\0").decode(errors="surrogateescape")


def decode_all(listing: bytes) -> list[str]:
    """The names in a listing, where a NUL ends each."""
    return [decode(name) for name in listing.split(b"\0")[:-1]]
