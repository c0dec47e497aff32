"""A job's side of offers: listing them, and answering its readers. See npyfs-offers(7)."""

import contextlib
import errno
import functools
import inspect
import json
import math
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Literal, NamedTuple

from . import _names, _native
from ._tensor import Tensor, adopt, handle_of

if TYPE_CHECKING:
    from ._arena import Arena

# The flags of an item, as in src/offer/manifest.h.
_COMPUTED = 1
_SAVES = {"refuse": 0, "take": 2, "note": 4}
_STORED = 8
_AT_REST = 32

# A signal that lands on another thread does not end a sleep. Its handler runs after this long.
_LONGEST_SLEEP_S = 0.2


class Offer(NamedTuple):
    """What readers are told of a tensor before they ask for it."""

    dtype: str
    shape: tuple[int, ...]
    #: It is one of those that are listed in the order of their computation.
    ordered: bool = False
    #: A save over it is EBUSY, or must fit and is delivered, or is only reported.
    saves: Literal["refuse", "take", "note"] = "refuse"
    #: It is not offered: the job stores copies of it, and lists it only for the sake of `saves`.
    stored: bool = False
    #: The job is paused, so a save may be made of a copy that is served from now on.
    at_rest: bool = False


class Request:
    """A reader that waits. All that it asks for is served by one call of Offers.answer."""

    def __init__(self, job: "_native.JobHandle", number: int) -> None:
        self._job = job
        self._number = number

    @property
    def names(self) -> list[str]:
        """The present offers that it asks for, in their order; none once the reader has left."""
        with self._answering(send=False) as answer:
            return [] if answer is None else list(_wanted_names(answer))

    @contextlib.contextmanager
    def _answering(self, send: bool) -> Iterator["_native.AnswerHandle | None"]:
        answer = _native.answer_begin(self._job, self._number)
        finished = False
        try:
            yield answer
            finished = True
        finally:
            if answer is not None:
                _native.answer_end(answer, send and finished)


class Offers:
    """One job's offers, until close() or the last reference. It never waits for a reader.

    `own` must answer its request at once: the thread that serves has made it, through the library.
    Commits through `arena` are the job's own, and are never taken for saves over its offers. In a
    forked child this object lists nothing and hears of nothing.
    """

    def __init__(self, arena: "Arena", own: Callable[[Request], object]) -> None:
        # Whoever has the method usually has this object too, and must stay free to be collected.
        self._own = weakref.WeakMethod(own) if inspect.ismethod(own) else lambda: own
        self._listed: list[tuple[str, Offer]] = []
        self._requests: dict[int, Request] = {}
        self._saves: list[tuple[bytes, _native.TensorHandle | None]] = []
        callback = functools.partial(_answer_own, weakref.ref(self))
        self._job = _native.job_start(arena._provider, callback)
        #: Counts a step, and returns pending().
        self.step: Callable[[], bool] = functools.partial(_native.job_step, self._job)
        #: Whether a request or a save has come since the last call of requests().
        self.pending: Callable[[], bool] = functools.partial(_native.job_is_wanted, self._job)

    def close(self) -> None:
        _native.job_end(self._job)

    def offer(self, offers: Mapping[str, Offer]) -> None:
        """Replaces the whole list at once, and removes the stored tensors of its new names."""
        listed = list(offers.items())
        if listed != self._listed:
            rows = [(_names.encode(name), _flags(o), o.dtype, tuple(o.shape)) for name, o in listed]
            _native.job_list(self._job, rows)
            self._listed = listed

    def requests(self) -> list[Request]:
        """All that wait, oldest first. One that is not answered comes again as the same object."""
        self._requests = {
            number: self._requests.get(number) or Request(self._job, number)
            for number in _native.job_find_requests(self._job)
        }
        return list(self._requests.values())

    def saves(self) -> list[tuple[str, Tensor | None]]:
        """Takes the saves, oldest first. Those from before a request are here once it is known.

        One that is named as "w[42]" has the values of that slice.
        """
        _native.job_take_saves(self._job, self._saves)
        taken, self._saves = self._saves, []
        return [
            (_names.decode(name), None if value is None else adopt(value)) for name, value in taken
        ]

    def answer(self, request: Request, fetch: Callable[[str], object]) -> None:
        """Copies fetch(name) for each name of the request. What fetch raises is the reader's error.

        An OSError of ENOENT or ENODATA means that there is no value now, and is no failure.
        """
        with request._answering(send=True) as answer:
            if answer is None:
                return
            for name in _wanted_names(answer):
                try:
                    tensor = handle_of(fetch(name))
                except Exception as error:
                    _native.answer_refuse(answer, *_refusal(error))
                else:
                    _native.answer_give(answer, tensor)

    def sleep(self, seconds: float) -> bool:
        """Sleeps until pending(), which it returns, but may wake early."""
        _native.job_sleep(self._job, math.ceil(min(max(seconds, 0), _LONGEST_SLEEP_S) * 1000))
        return self.pending()


def snapshot(
    arena: "Arena",
    name: str,
    values: Mapping[str, object],
    ordered: Collection[str] = (),
    remove: Iterable[str] = (),
    metadata: Mapping[str, object] | None = None,
) -> None:
    """A snapshot of the stored tensors with these changes, which the arena itself never shows.

    It holds no job's offers, and waits for none.
    """
    keys = {key: [value] for key, value in (metadata or {}).items()}
    changes = json.dumps(keys, allow_nan=False) if keys else None
    rows, removed = _rows(values, ordered), _joined(remove)
    _native.offers_keep(arena._provider, rows, removed, changes, _names.encode(name))


def store(
    arena: "Arena",
    values: Mapping[str, object],
    ordered: Collection[str] = (),
    remove: Iterable[str] = (),
) -> int:
    """One commit, after which the `ordered` names are listed in the order of `values`."""
    return _native.offers_keep(arena._provider, _rows(values, ordered), _joined(remove), None)


def _flags(offer: Offer) -> int:
    kind = _COMPUTED * offer.ordered | _SAVES[offer.saves] | _STORED * offer.stored
    return kind | _AT_REST * offer.at_rest


def _rows(
    values: Mapping[str, object], ordered: Collection[str]
) -> list[tuple[bytes, int, "_native.TensorHandle"]]:
    computed = set(ordered)
    rows = []
    for name, value in values.items():
        try:
            rows.append((_names.encode(name), _COMPUTED * (name in computed), handle_of(value)))
        except TypeError as error:
            raise TypeError(f"{name}: {error}") from error
    return rows


def _joined(names: Iterable[str]) -> bytes:
    return b"".join(_names.encode(name) + b"\0" for name in names)


def _wanted_names(answer: "_native.AnswerHandle") -> Iterator[str]:
    while (name := _native.answer_next(answer)) is not None:
        yield _names.decode(name)


def _refusal(error: Exception) -> tuple[int, bytes]:
    if isinstance(error, OSError) and error.errno in (errno.ENOENT, errno.ENODATA):
        number, reason = error.errno, str(error.strerror)
    else:
        number, reason = errno.EIO, f"{type(error).__name__}: {error}"
    return number, reason.replace("\0", " ").encode(errors="backslashreplace")


def _answer_own(reference: "weakref.ref[Offers]", number: int) -> None:
    if (offers := reference()) and (own := offers._own()):
        own(offers._requests.setdefault(number, Request(offers._job, number)))
