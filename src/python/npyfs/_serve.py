"""Arena.serve: a job whose offers are the arrays in one nested state."""

import os
import time
import warnings
from typing import TYPE_CHECKING

from . import _nested
from ._offers import Offer, Offers, Request
from ._wrap import describe

if TYPE_CHECKING:
    from ._arena import Arena

# How long the listed names and shapes may lag behind the state, while nobody asks.
_LOOK_EVERY_S = 1.0


class Server:
    """Serves one prefix. It keeps the last state, for the job's own reads."""

    def __init__(self, arena: "Arena", prefix: str) -> None:
        self.state: object = None
        self.next_look = 0.0
        self.pid = os.getpid()
        self._prefix = prefix.rstrip("/")
        self._warned: set[str] = set()
        self._offers = Offers(arena, self._answer_own)
        self.step = self._offers.step
        self.close = self._offers.close

    def look(self) -> None:
        """Lists the state, and answers all who wait."""
        self.next_look = time.monotonic() + _LOOK_EVERY_S
        values = self._list()
        try:
            for request in self._offers.requests() if self._offers.pending() else ():
                self._offers.answer(request, values.__getitem__)
        except OSError as error:
            self._warn("a reader was not served", error)

    def _answer_own(self, request: Request) -> None:
        self._offers.answer(request, self._list().__getitem__)

    def _list(self) -> dict[str, object]:
        values = _nested.leaves(self.state, self._prefix)
        offers = {}
        for name, value in values.items():
            try:
                offers[name] = Offer(*describe(value))
            except Exception as error:  # Other libraries refuse in their own ways.
                self._warn(f"{name} is left out", error)
        try:
            self._offers.offer(offers)
        except OSError as error:  # A full arena is not worth a training run.
            self._warn("the offers were not listed", error)
        return values

    def _warn(self, what: str, error: Exception) -> None:
        if what not in self._warned:
            self._warned.add(what)
            warnings.warn(f"npyfs: {what}: {error}", RuntimeWarning, stacklevel=2)
