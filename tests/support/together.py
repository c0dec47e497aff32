"""Running several clients at once."""

from . import SOAK
from .clients import Board
from .mounts import eventually


def run_together(spawn, jobs, steps):
    """Runs each job(slot, ...) in a peer, until every one has made that many steps."""
    Board.counters[:] = 0
    Board.start()
    peers = [spawn() for _ in jobs]
    for slot, (peer, (job, *args)) in enumerate(zip(peers, jobs)):
        peer.start(job, slot, *args)

    def done():
        return Board.counters[: len(jobs)].min() >= steps or not all(p.busy() for p in peers)

    eventually(done, "the clients", timeout=3000 if SOAK else 240)
    Board.stop()
    for peer in peers:
        peer.result()
