"""The first release, built from the project's history, for tests that mix it with this version.

old = released.build()
old.run("ls", arena)                      # its program, as support.program.run
old.python("npyfs.Arena(sys.argv[1])['x'] = np.arange(3)", arena)
mount("--arena", arena, program=old.program)
"""

import fcntl
import functools
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from . import ROOT

COMMIT = "ea6a79f"
PRELUDE = "import sys\nimport numpy as np\nimport npyfs\n"


@dataclass(frozen=True)
class Released:
    program: Path
    package: Path  # for PYTHONPATH

    def run(self, *args, check=True):
        """Runs `npyfs ARGS...`, capturing its output as text."""
        return _run([self.program, *args], check)

    def python(self, script, *args):
        """Runs a script, with sys, np and the released npyfs imported. Returns what it printed."""
        command = [sys.executable, "-c", PRELUDE + script, *args]
        return _run(command, True, env=self.environment()).stdout

    def start(self, script, *args):
        """Starts such a script, with text pipes to its stdin and from its stdout."""
        command = [sys.executable, "-u", "-c", PRELUDE + script, *map(str, args)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return subprocess.Popen(command, text=True, env=self.environment(), **pipes)

    def environment(self):
        return {**os.environ, "PYTHONPATH": str(self.package)}


def _run(command, check, **options):
    command = [str(word) for word in command]
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False, **options
    )
    if check and done.returncode != 0:
        raise AssertionError(f"{command} ended with status {done.returncode}:\n{done.stderr}")
    return done


def _make(folder, flags):
    """Returns False where the history is missing, as in a shallow clone or an unpacked archive."""
    parts = ["Makefile", "include", "man", "scripts", "src", "tests"]
    archive = subprocess.run(
        ["git", "-C", ROOT, "archive", COMMIT, *parts], capture_output=True, check=False
    )
    if archive.returncode != 0:
        return False
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    # Only the search path is passed on, so that this build's own settings do not reach that one.
    kept = {key: os.environ[key] for key in os.environ if key.startswith(("PATH", "CCACHE_"))}
    settings = [f"CFLAGS={flags}", f"PYTHON={sys.executable}"]
    _run(["make", "-sj2", "-C", folder, *settings, "build/npyfs", "python"], True, env=kept)
    return True


@functools.cache
def find(flags="-O0"):
    """The release as built with those flags, once, under build/. None if it cannot be had."""
    folder = ROOT / "build" / f"released{flags}"
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "done").exists() and not (shutil.which("git") and _make(folder, flags)):
            return None
        (folder / "done").touch()
    return Released(folder / "build" / "npyfs", folder / "build" / "python")


def build():
    """find() for a test, which is skipped where there is no history."""
    import pytest

    return find() or pytest.skip(f"the history does not reach the release, {COMMIT}")
