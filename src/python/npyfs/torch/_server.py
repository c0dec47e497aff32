"""Listing what the job offers, and answering requests at its safe points."""

import dataclasses
import errno
import time
from collections.abc import Callable
from typing import Any

from .. import _offers, _wrap
from ._outlet import Outlet, is_computed
from ._passes import Capture, Pass
from ._steering import PAUSE_AT, WRITABLE, Steering
from ._values import Values

# The list is renewed this often, or more rarely if it would take more than this share of the time.
_LISTING_PERIOD_S = 1.0
_LISTING_SHARE = 0.001
# Between steps there may be no gradients. A reader waits this long for a step before it hears so.
_STEP_PATIENCE_S = 5.0


@dataclasses.dataclass
class _Waiting:
    """A request that has been seen."""

    names: list[str]
    since: float
    source: Pass | None = None
    capture: Capture | None = None
    was_held: bool = False

    @property
    def needs_pass(self) -> bool:
        return any(map(is_computed, self.names))

    @property
    def has_pass(self) -> bool:
        return bool(self.source and self.source.whole and not self.source.failed)


class Server:
    """`values` gives the job's state. Without `on_demand`, only pause_at is offered."""

    def __init__(
        self,
        outlet: Outlet,
        steering: Steering,
        values: Callable[[], Values],
        on_demand: bool,
        writable: bool,
    ) -> None:
        self.listed = False
        #: Whether the job is paused, which the next list tells.
        self.at_rest = False
        #: The types and shapes of the inputs and activations, as last seen.
        self.layouts: Values = {}
        #: Whether it has seen a pass. A watch that began within a step lists its offers before.
        self.knows_a_pass = False
        #: What the latest pass left, for requests that cannot wait for another.
        self.at_hand: Callable[[], Values] = dict
        self._outlet, self._steering, self._values = outlet, steering, values
        self._on_demand, self._writable = on_demand, writable
        self._offers = outlet.offers = _offers.Offers(outlet.arena, self._answer_own)
        self._waiting: dict[Any, _Waiting] = {}
        self._names: set[str] = set()
        self._next_listing = 0.0
        self._outline: object = None

    def step(self) -> None:
        self._offers.step()

    def sleep(self) -> None:
        self._offers.sleep(1.0)

    @property
    def has_work(self) -> bool:
        return bool(self._offers.pending() or self._waiting or self._steering.waiting)

    def note(self, layouts: Values) -> None:
        """What a pass did not compute stays listed, since the next may."""
        self.layouts = layouts | {k: v for k, v in self.layouts.items() if k not in layouts}
        if not self.knows_a_pass:
            self.knows_a_pass, self._next_listing = True, 0.0

    def list_when_due(self, outline: object) -> None:
        """At once if the outline differs from the last."""
        start = time.monotonic()
        if start >= self._next_listing or outline != self._outline:
            self._outline = outline
            self.relist(self._values())
            took = time.monotonic() - start
            self._next_listing = start + max(_LISTING_PERIOD_S, took / _LISTING_SHARE)

    def relist(self, values: Values) -> None:
        offers = {}
        for name, value in values.items():
            takes = name == PAUSE_AT or (self._writable and name.startswith(WRITABLE))
            if not (takes or self._on_demand):
                continue
            try:
                dtype, shape = _wrap.describe(value)
            except (TypeError, ValueError, RuntimeError) as error:
                self._outlet.left_out(name, error)
                continue
            stored = not self._on_demand and name != PAUSE_AT
            offers[name] = _offers.Offer(
                dtype, shape, False, "take" if takes else "note", stored, self.at_rest
            )
        for name, (dtype, shape) in self.layouts.items() if self._on_demand else ():
            offers[name] = _offers.Offer(dtype, shape, True, "note")

        if self._on_demand:
            self._outlet.remove_earlier()
        self._offers.offer({self._outlet.prefix + name: each for name, each in offers.items()})
        self.listed, self._names = True, set(offers)

    def collect(self) -> None:
        """Takes in what has come. Saves come second, so that a read sees any earlier save."""
        if not (self._offers.pending() or self._waiting):
            return
        cut, now = len(self._outlet.prefix), time.monotonic()
        self._waiting = {
            request: self._waiting.get(request) or _Waiting([n[cut:] for n in request.names], now)
            for request in self._offers.requests()
        }
        for full_name, tensor in self._offers.saves():
            name, index = full_name[cut:], None
            if name.endswith("]") and name not in self._names:
                name, _, index = name[:-1].rpartition("[")
            self._steering.receive(name, index, tensor)

    def capture_for(self, current: Pass, glob: str) -> Capture | None:
        """A capture of what the requests so far want of a pass that is about to begin."""
        self.collect()
        lacking = [w for w in self._waiting.values() if w.needs_pass and not w.has_pass]
        if not lacking:
            return None
        wanted = {name for waiting in lacking for name in waiting.names}
        capture = Capture(glob, wanted, self._outlet.left_out)
        for waiting in lacking:
            waiting.source, waiting.capture = current, capture
        return capture

    def answer(self, paused: bool, step_ended: bool) -> None:
        ready = self._ready(paused)
        if not ready:
            return
        values = self._values()
        if step_ended:
            self.relist(values)
        for request, waiting in ready.items():
            is_missing = any(not is_computed(n) and n not in values for n in waiting.names)
            is_patient = time.monotonic() - waiting.since < _STEP_PATIENCE_S
            if paused or step_ended or not (is_missing and is_patient):
                self._answer(request, values, waiting.capture if waiting.has_pass else None)
                del self._waiting[request]

    def _ready(self, paused: bool) -> dict[Any, _Waiting]:
        unapplied = {save.name for save in self._steering.waiting}
        ready = {
            request: waiting
            for request, waiting in self._waiting.items()
            if (paused or waiting.has_pass or not waiting.needs_pass)
            and unapplied.isdisjoint(waiting.names)
        }
        if paused or len(ready) == len(self._waiting) or any(w.has_pass for w in ready.values()):
            return ready
        # Requests that wait together get one step, so the others wait once for those that need it.
        released = {request: waiting for request, waiting in ready.items() if waiting.was_held}
        for waiting in ready.values():
            waiting.was_held = True
        return ready if released else {}

    def _answer_own(self, request: Any) -> None:
        self._answer(request, self._values(), None)

    def _answer(self, request: Any, values: Values, capture: Capture | None) -> None:
        cut = len(self._outlet.prefix)
        computed = capture.values if capture else self.at_hand()

        def fetch(full_name: str) -> object:
            name = full_name[cut:]
            found = computed if is_computed(name) else values
            if name in found:
                return found[name]
            if not is_computed(name):
                raise OSError(errno.ENODATA, "the job has none at present")
            if capture:
                raise OSError(errno.ENOENT, "the forward pass did not compute it")
            raise OSError(errno.ENODATA, "it was not captured, and the job runs no pass meanwhile")

        self._offers.answer(request, fetch)
