import contextlib
import subprocess

import pytest

from support import BUILD, ROOT
from support.processes import Peer


@pytest.fixture(scope="session")
def tools(sanitized):
    """The folder of shim.so and every_fault, which are built on demand."""
    if sanitized:
        pytest.skip("the shim and a sanitizer both replace malloc")
    build = BUILD.relative_to(ROOT) if BUILD.is_relative_to(ROOT) else BUILD
    # The lock is for a second pytest that runs at the same time.
    make = ["flock", BUILD, "make", "--silent", f"BUILD={build}"]
    subprocess.run([*make, f"{build}/tests/faults/every_fault"], cwd=ROOT, check=True)
    return BUILD / "tests" / "faults"


@pytest.fixture
def new_peer():
    """new_peer() gives a support.processes.Peer that ends with the test."""
    with contextlib.ExitStack() as cleanup:

        def start():
            peer = Peer()
            cleanup.callback(peer.kill)
            return peer

        yield start
