"""Random operations from several processes, on a real mount and on support/model.py.

A step is (operation, seed), and draws its arguments from that seed. Steps that do not apply are
skipped, so any part of a failing sequence can run, and it is shrunk.
"""

import contextlib
import errno
import functools
import itertools
import mmap
import os
import random
import time

import numpy as np
import pytest

from support import SOAK
from support.arrays import npy
from support.files import REPLACE, opened, read_all, tree, write_all
from support.model import Model, Undecided, array_ends, decided
from support.mounts import eventually
from support.processes import Peer

NAMES = ["a.npy", "b.npy", "c.npy", "t.tmp"]
PROCESSES = 3
SLOTS = 8
HEADER = 128
MOST_BYTES = 1 << 17
WEIGHTS = {
    "open_to_read": 6,
    "open_to_replace": 12,
    "open_to_update": 20,
    "open_to_append": 14,
    "read": 8,
    "write": 30,
    "write_out_of_order": 6,
    "write_text": 2,
    "update": 20,
    "append": 5,
    "append_a_piece": 40,
    "store": 5,
    "truncate": 5,
    "fsync": 3,
    "close_a_duplicate": 3,
    "close": 20,
    "kill": 0.2,
    "unlink": 1,
    "rename": 4,
    "put": 1,
    "remove": 0.5,
    "snapshot": 0.5,
    "drop_snapshot": 0.5,
}


def random_array(rng):
    return np.frombuffer(rng.randbytes(rng.choice([1, 50, 3968, 9000]) + rng.randrange(9)), "u1")


@functools.cache
def header_for(size):
    return npy(np.zeros(size, "u1"))[:HEADER]


def random_file(rng, count=1):
    """The bytes of so many arrays."""
    arrays = [random_array(rng) for _ in range(count)]
    return b"".join(header_for(array.size) + array.tobytes() for array in arrays)


def contents(root):
    """Like tree(), with the fewest calls, since the model looks after every other step."""
    found = {}
    for name in os.listdir(root):
        with contextlib.suppress(FileNotFoundError), opened(f"{root}/{name}") as fd:
            found[name] = os.read(fd, MOST_BYTES)
    return found


def seek_and_write(fd, offset, data):
    os.lseek(fd, offset, os.SEEK_SET)
    assert os.write(fd, data) == len(data)


def close_a_duplicate(fd):
    os.close(os.dup(fd))


def read_whole(fd, mapped):
    if not mapped:
        return read_all(fd)
    with mmap.mmap(fd, 0, access=mmap.ACCESS_READ) as memory:
        return memory[:]


def store(fd, offset, data):
    with mmap.mmap(fd, 0) as memory:
        memory[offset : offset + len(data)] = data
        memory.flush()


def outcome(function, *args):
    """The result, and the name of the error."""
    try:
        return function(*args), None
    except OSError as error:
        return None, errno.errorcode[error.errno]


class Run:
    """One sequence on one mount. Each operation is a method that draws from `self.rng`."""

    def __init__(self, mnt, patience):
        import npyfs

        self.root, self.patience = mnt.path, patience
        self.peers = [Peer() for _ in range(PROCESSES)]
        self.arena = npyfs.Arena(mnt.path)
        self.model = Model()
        self.slots = {}  # A step names its handle by slot, whichever steps went before.
        self.fds = {}
        self.plans = {}  # The file that each replacing handle is on its way to.
        self.unwritten = {}  # The rest of the arrays that each appender has begun.
        self.log = []

    def end(self):
        for peer in self.peers:
            peer.kill()

    def step(self, operation, seed):
        """Returns whether the step applied."""
        self.rng = random.Random(seed)
        try:
            at_release = getattr(self, operation)()
        except Undecided:
            return False
        if at_release:
            with contextlib.suppress(AssertionError):
                eventually(lambda: contents(self.root) == self.model.contents(), "", self.patience)
        if at_release or seed % 2:  # Looking refreshes the kernel's caches, so do not always.
            assert contents(self.root) == self.model.contents()
        return True

    def both(self, process, expected, function, *args):
        """Does for real what the model did, with the outcome `expected`."""
        shown = [
            f"<{len(a)} bytes>" if isinstance(a, bytes) else getattr(a, "name", a) for a in args
        ]
        self.log.append(f"process {process}: {function.__name__}{tuple(shown)}: {expected[1]}")
        result, error = outcome(self.peers[process], function, *args)
        assert error == expected[1]
        return result

    def on(self, handle, method, function, *args):
        expected = outcome(method, handle, *args)
        self.both(handle.process, expected, function, self.fds[handle], *args)

    def pick(self, condition=lambda handle: True):
        handle = self.slots.get(self.rng.randrange(SLOTS))
        decided(handle in self.model.handles and condition(handle))
        return handle

    def replacer(self):
        handle = self.pick(lambda handle: handle in self.plans)
        return handle, self.plans[handle], len(handle.draft.data)

    def updater(self):
        return self.pick(lambda handle: handle.draft and handle.draft.base and handle.tail is None)

    def open(self, method, flags):
        slot = self.rng.randrange(SLOTS)
        decided(self.slots.get(slot) not in self.model.handles)
        process, name = self.rng.randrange(PROCESSES), self.rng.choice(NAMES)
        expected = handle, _ = outcome(method, process, name)
        self.fds[handle] = self.both(process, expected, os.open, self.root / name, flags)
        self.slots[slot] = handle
        return handle

    def open_to_read(self):
        self.open(self.model.open_to_read, os.O_RDONLY)

    def open_to_update(self):
        self.open(self.model.open_to_update, os.O_RDWR)

    def open_to_append(self):
        self.open(self.model.open_to_append, os.O_WRONLY | os.O_APPEND)

    def open_to_replace(self):
        plan = random_file(self.rng, self.rng.choice([1, 1, 1, 2, 3]))
        self.plans[self.open(self.model.open_to_replace, REPLACE)] = plan

    def read(self):
        handle = self.pick()
        data, mapped = self.model.read(handle), self.rng.random() < 0.5 and not handle.draft
        assert self.both(handle.process, (data, None), read_whole, self.fds[handle], mapped) == data

    def write(self):
        handle, plan, size = self.replacer()
        decided(size < len(plan))
        ends = [end for end in array_ends(plan) if end > size]
        stop = self.rng.choice([*ends, len(plan), self.rng.randint(size + 1, len(plan))])
        self.on(handle, self.model.write, seek_and_write, size, plan[size:stop])

    def range_in_last_array(self, data):
        *_, start, end = [0, *array_ends(data)]
        offset = self.rng.randrange(start + HEADER, end)
        stop = self.rng.choice([end, self.rng.randint(offset + 1, end)])
        return start + HEADER, offset, self.rng.randbytes(stop - offset)

    def write_out_of_order(self):
        handle, plan, size = self.replacer()
        data_start, offset, data = self.range_in_last_array(plan)
        decided(size >= data_start and offset > 0)
        self.on(handle, self.model.write, seek_and_write, offset, data)

    def write_text(self):
        handle, _, size = self.replacer()
        decided(size == 0 and self.model.contents().get(handle.draft.name))
        self.on(handle, self.model.write, seek_and_write, 0, b"this is no array")

    def update(self):
        handle = self.updater()
        _, offset, data = self.range_in_last_array(handle.draft.data)
        self.on(handle, self.model.write, seek_and_write, offset, data)

    def append(self):
        handle = self.updater()
        size = len(handle.draft.data)
        decided(size < 40_000)
        self.on(handle, self.model.write, seek_and_write, size, random_file(self.rng))

    def append_a_piece(self):
        handle = self.pick(lambda handle: handle.tail is not None)
        decided(handle.tail or len(handle.draft.data) < 40_000)
        rest = self.unwritten.get(handle) or random_file(self.rng)
        size = self.rng.choice([HEADER, len(rest), self.rng.randint(1, len(rest))])
        self.on(handle, self.model.append, write_all, rest[:size])
        self.unwritten[handle] = rest[size:]

    def store(self):
        def write_and_sync(handle, offset, data):
            self.model.write(handle, offset, data)
            self.model.fsync(handle)

        handle = self.updater()
        _, offset, data = self.range_in_last_array(handle.draft.data)
        self.on(handle, write_and_sync, store, offset, data)

    def truncate(self):
        handle = self.pick(lambda handle: handle.draft)
        plan, size = self.plans.get(handle), len(handle.draft.data)
        sizes = array_ends(handle.draft.data)
        if plan:
            sizes.append(self.rng.randint(0, size))
            if size >= self.range_in_last_array(plan)[0]:
                sizes.append(len(plan))
        self.on(handle, self.model.truncate, os.ftruncate, self.rng.choice(sizes))

    def fsync(self):
        self.on(self.pick(), self.model.fsync, os.fsync)

    def close_a_duplicate(self):
        self.on(self.pick(), self.model.flush, close_a_duplicate)

    def is_settled_at_release(self, handle):
        return handle in self.plans and (handle.draft.has_gaps() or not handle.draft.data)

    def close(self):
        handle = self.pick()
        decided(handle.wrote or handle.tail or self.rng.random() < 0.3)
        self.on(handle, self.model.close, os.close)
        return self.is_settled_at_release(handle)

    def kill(self):
        process = self.rng.randrange(PROCESSES)
        handles = [handle for handle in self.model.handles if handle.process == process]
        writers = [handle for handle in handles if handle.draft]
        decided(len(writers) <= 1)
        for handle in writers + [handle for handle in handles if not handle.draft]:
            outcome(self.model.close, handle)
        self.log.append(f"process {process} is killed")
        self.peers[process].kill()
        self.peers[process] = Peer()
        return any(map(self.is_settled_at_release, writers))

    def unlink(self):
        process, name = self.rng.randrange(PROCESSES), self.rng.choice(NAMES)
        expected = outcome(self.model.unlink, process, name)
        self.both(process, expected, os.unlink, self.root / name)

    def rename(self):
        process, (source, target) = self.rng.randrange(PROCESSES), self.rng.sample(NAMES, 2)
        expected = outcome(self.model.rename, process, source, target)
        self.both(process, expected, os.rename, self.root / source, self.root / target)

    def put(self):
        names = self.rng.sample(NAMES[:-1], self.rng.randint(1, 2))
        arrays = {name: random_array(self.rng) for name in names}
        self.model.commit({name: npy(array) for name, array in arrays.items()})
        self.log.append(f"the library puts {names}")
        self.arena.update({name.removesuffix(".npy"): array for name, array in arrays.items()})

    def remove(self):
        name = self.rng.choice(NAMES[:-1])
        decided(len(array_ends(self.model.tensors().get(name, b""))) == 1)
        self.model.commit({name: None})
        self.log.append(f"the library removes {name}")
        del self.arena[name.removesuffix(".npy")]

    def snapshot(self):
        name = self.rng.choice("rs")
        self.both(0, outcome(self.model.snapshot, name), os.mkdir, self.root / ".snapshots" / name)

    def drop_snapshot(self):
        name = self.rng.choice("rs")
        path = self.root / ".snapshots" / name
        tensors = {name: data for name, data in tree(path).items() if data and ".npy" in name}
        assert tensors == self.model.snapshots.get(name, {})
        self.both(0, outcome(self.model.drop_snapshot, name), os.rmdir, path)


def random_steps(seed):
    rng = random.Random(seed)
    while True:
        yield rng.choices(list(WEIGHTS), WEIGHTS.values())[0], rng.getrandbits(32)


def first_failure(mount, steps, count=None, patience=10):
    """Runs `count` steps that apply. Returns None, or those up to a failure, their log, and it."""
    mnt = mount()
    run, applied = Run(mnt, patience), []
    try:
        for step in itertools.takewhile(lambda _: len(applied) != count, steps):
            applied.append(step)
            if not run.step(*step):
                applied.pop()
    except AssertionError as error:
        return applied, run.log, error
    finally:
        run.end()
        mnt.unmount()
    return None


def shrink(attempt, failure, seconds):
    """Leaves out ever shorter stretches of the steps, wherever the rest still fails."""
    deadline = time.monotonic() + seconds
    stretch = len(failure[0]) // 2
    while stretch and time.monotonic() < deadline:
        before, start = len(failure[0]), 0
        while start < len(steps := failure[0]) and time.monotonic() < deadline:
            if shorter := attempt(steps[:start] + steps[start + stretch :]):
                failure = shorter
            else:
                start += stretch
        if len(failure[0]) == before:
            stretch //= 2
    return failure


@pytest.mark.parametrize("seed", range(100 if SOAK else 3))
def test_mount_agrees_with_the_model(mount, seed):
    if failure := first_failure(mount, random_steps(seed), count=10_000 if SOAK else 2000):
        steps, log, error = shrink(lambda s: first_failure(mount, s, patience=0.2), failure, 60)
        raise AssertionError("\n".join([f"steps: {steps}", *log])) from error


def test_shrinking_finds_the_steps_that_matter():
    def attempt(steps):
        return (steps,) if {3, 40, 41, 97} <= set(steps) else None

    assert shrink(attempt, (list(range(100)),), 30) == ([3, 40, 41, 97],)
