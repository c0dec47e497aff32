"""npyfs(7) as a program, for one folder. It knows nothing of the kernel or the implementation.

Where the manual allows more than one result, an operation raises Undecided and changes nothing.
"""

import contextlib
import errno
import functools
import io
import math
from dataclasses import dataclass, field

import numpy as np


class Undecided(Exception):
    pass


def decided(condition):
    if not condition:
        raise Undecided


def refuse(code):
    raise OSError(code, errno.errorcode[code])


@functools.lru_cache(maxsize=4096)
def array_size(header):
    stream = io.BytesIO(header)
    np.lib.format.read_magic(stream)
    shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    return len(header) + math.prod(shape) * dtype.itemsize


def array_ends(data):
    """Where each whole array at the start of `data` ends."""
    ends, at = [], 0
    with contextlib.suppress(ValueError):
        while at < len(data):
            length = 10 + int.from_bytes(data[at + 8 : at + 10], "little")
            at += array_size(bytes(data[at : at + length]))
            if at <= len(data):
                ends.append(at)
    return ends


@dataclass(eq=False)
class Version:
    """Its identity counts: an update is stale even if its tensor was replaced by an equal one."""

    data: bytes


@dataclass(eq=False)
class Draft:
    name: str | None  # None once it is unlinked.
    base: Version | None  # What a partial update changes.
    data: bytearray
    written: bytearray  # 0 for each byte of a gap.
    writers: set = field(default_factory=set)  # The handles that wrote since the last commit.
    committed: bool = False

    def complete(self):
        return array_ends(self.data)[-1:] == [len(self.data)]

    def has_gaps(self):
        return 0 in self.written

    def resize(self, size):
        for content in self.data, self.written:
            content[size:] = bytes(max(size - len(content), 0))


@dataclass(eq=False)
class Handle:
    process: int
    version: Version | None = None  # A reader has this,
    draft: Draft | None = None  # and a writer this.
    tail: bytes | None = None  # What an appender has written of its next arrays.
    wrote: bool = False
    error: int = 0


class Model:
    def __init__(self):
        self.files = {}  # What every process sees.
        self.snapshots = {}
        self.handles = []

    def contents(self):
        return {name: version.data for name, version in self.files.items()}

    def tensors(self):
        return {name: data for name, data in self.contents().items() if data and ".npy" in name}

    def writers(self, name):
        return [handle for handle in self.handles if handle.draft and handle.draft.name == name]

    def is_stale(self, draft):
        return draft.name and draft.base and draft.base is not self.files.get(draft.name)

    def _has_no_draft(self, process, name):
        return all(handle.process != process for handle in self.writers(name))

    def _add(self, handle):
        self.handles.append(handle)
        return handle

    def _version(self, name):
        return self.files.get(name) or refuse(errno.ENOENT)

    def open_to_read(self, process, name):
        decided(self._has_no_draft(process, name))
        decided(self._version(name).data)
        return self._add(Handle(process, version=self.files[name]))

    def open_to_replace(self, process, name):
        return self._add(Handle(process, draft=Draft(name, None, bytearray(), bytearray())))

    def open_to_update(self, process, name):
        savers = [handle for handle in self.writers(name) if not handle.draft.base]
        decided(not any(saver.process == process or saver.draft.committed for saver in savers))
        base = self._version(name)
        decided(base.data)
        shared = [handle.draft for handle in self.writers(name) if handle.draft.base is base]
        new = Draft(name, base, bytearray(base.data), bytearray(b"\1" * len(base.data)))
        return self._add(Handle(process, draft=shared[0] if shared else new))

    def open_to_append(self, process, name):
        handle = self.open_to_update(process, name)
        handle.tail = b""
        return handle

    def read(self, handle):
        decided(handle.tail is None)
        if handle.version:
            return handle.version.data
        decided(handle.draft.base and not self.is_stale(handle.draft))
        decided(handle.wrote or not (handle.draft.writers or handle.draft.committed))
        return bytes(handle.draft.data)

    def _change(self, handle):
        decided(not self.is_stale(handle.draft))  # ESTALE may come now or with the commit.
        if handle.error:
            refuse(handle.error)
        handle.wrote = True
        handle.draft.writers.add(handle)
        return handle.draft

    def write(self, handle, offset, data):
        draft = self._change(handle)
        if offset == 0 and not data.startswith(b"\x93NUMPY"[: len(data)]):
            handle.error = errno.EINVAL
            refuse(handle.error)
        draft.resize(max(len(draft.data), offset))
        draft.data[offset : offset + len(data)] = data
        draft.written[offset : offset + len(data)] = b"\1" * len(data)

    def append(self, handle, data):
        """A write through an appender's handle. Only whole arrays reach the shared draft."""
        decided(not self.is_stale(handle.draft))
        handle.tail += data
        if array_ends(handle.tail)[-1:] == [len(handle.tail)]:
            self.write(handle, len(handle.draft.data), handle.tail)
            handle.tail = b""

    def truncate(self, handle, size):
        decided(handle.tail is None)
        decided(not handle.error and size != len(handle.draft.data))
        self._change(handle).resize(size)

    def _commit(self, draft):
        version = Version(bytes(draft.data))
        if draft.name:
            self.files[draft.name] = version
        draft.base = draft.base and version
        draft.writers.clear()
        draft.committed = True

    def _has_work(self, handle):
        """Whether an fsync or a close has anything to judge."""
        if handle.error:
            refuse(handle.error)
        draft = handle.draft
        if not (draft and handle in draft.writers):
            return False
        if self.is_stale(draft):
            refuse(errno.ESTALE)
        return True

    def fsync(self, handle):
        if self._has_work(handle) and handle.draft.complete():
            self._commit(handle.draft)

    def flush(self, handle):
        """The close of any descriptor."""
        draft = handle.draft
        if self._has_work(handle):
            if draft.complete():
                decided(not (draft.has_gaps() and draft.committed))
                if not draft.has_gaps():
                    self._commit(draft)
            elif draft.data:
                refuse(errno.EINVAL)  # Only write-only handles are given half an array.
        if handle.tail:
            refuse(errno.EINVAL)

    def close(self, handle):
        """The close of the last descriptor: a flush, and the release."""
        draft = handle.draft
        replaces = draft and draft.name and not draft.base
        if replaces:
            if draft.has_gaps() and draft.writers:  # Its commit must show, to be waited for.
                decided(self.contents().get(draft.name) != draft.data)
            if not (draft.complete() or self.contents().get(draft.name)):
                # Only a file that was never written is sure to stay, as an empty one.
                decided(not handle.wrote and len(self.writers(draft.name)) == 1)
        try:
            self.flush(handle)
        except OSError:
            self.handles.remove(handle)
            raise
        self.handles.remove(handle)
        if replaces:
            if draft.writers and draft.complete():
                self._commit(draft)
            self.files.setdefault(draft.name, Version(b""))

    def _move_drafts(self, source, target):
        for handle in self.writers(source):
            handle.draft.name = target

    def unlink(self, process, name):
        decided(name in self.files or self._has_no_draft(process, name))
        decided(not any(self.is_stale(handle.draft) for handle in self.writers(name)))
        self._version(name)
        del self.files[name]
        self._move_drafts(name, None)

    def rename(self, process, source, target):
        decided(not self.writers(target))
        if (writers := self.writers(source)) and not self.contents().get(source):
            handle = writers[0]
            decided(len(writers) == 1 and handle.process == process and not handle.error)
            decided(source not in self.files and handle.draft.data and not handle.draft.committed)
            self._move_drafts(source, target)
            return
        version = self._version(source)
        if not version.data and self.contents().get(target):
            decided(target in self.tensors())
            refuse(errno.EINVAL)
        self.files[target] = self.files.pop(source)
        self._move_drafts(source, target)

    def commit(self, changes):
        """A transaction of the library. None removes a tensor."""
        removed = [name for name, data in changes.items() if data is None]
        decided(all(name in self.tensors() and not self.writers(name) for name in removed))
        for name, data in changes.items():
            self.files[name] = Version(data)
        for name in removed:
            del self.files[name]

    def snapshot(self, name):
        if name in self.snapshots:
            refuse(errno.EEXIST)
        self.snapshots[name] = self.tensors()

    def drop_snapshot(self, name):
        if self.snapshots.pop(name, None) is None:
            refuse(errno.ENOENT)
