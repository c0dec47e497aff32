"""Real mounts that always go away again."""

import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from . import PROGRAM
from .program import SANITIZER_REPORT

#: Mount options for the whole suite, such as "nodirect".
EXTRA_OPTIONS = os.environ.get("NPYFS_MOUNT_OPTIONS", "")

# A process that waits for a hung daemon heeds no signal but SIGKILL, so the timeout has to come
# from outside. This also cleans up when pytest dies, which closes the pipe.
WATCHDOG = 'read -r -t "$1"; kill -KILL "$2"; fusermount3 -quz "$3"'


def require(condition, reason):
    """Skips the test unless `condition` holds. CI must have all that mounts need, so it fails."""
    if condition:
        return
    if os.environ.get("CI") == "true":
        pytest.fail(f"cannot run in CI: {reason}", pytrace=False)
    pytest.skip(reason)


def require_fuse():
    try:
        os.close(os.open("/dev/fuse", os.O_RDWR))
    except OSError as error:
        require(False, f"no FUSE: {error}")
    require(shutil.which("fusermount3"), "no FUSE: fusermount3 is not installed")


def mount_entry(path):
    """The fields of the line of /proc/mounts for `path`, or None. It never asks the daemon."""
    for line in reversed(Path("/proc/self/mounts").read_bytes().splitlines()):
        fields = [
            os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), field))
            for field in line.split(b" ")
        ]
        if fields[1] == str(path):
            return fields
    return None


def is_mounted(path):
    return mount_entry(path) is not None


def detach(path):
    """Removes a mount, however busy or dead."""
    if is_mounted(path):
        subprocess.run(["fusermount3", "-quz", path], check=False, timeout=30)


def eventually(condition, what, timeout=10):
    """Polls until `condition()` is true, and returns its value. For what sends no signal."""
    deadline = time.monotonic() + timeout
    pause = 0.001
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(pause)
        pause = min(2 * pause, 0.02)
    return value


class Mount:
    """`npyfs -f ARGS... PATH`, running as a child. `mount / "x.npy"` is a path in it."""

    def __init__(self, args, path, log, timeout, program=PROGRAM, **options):
        self.path = Path(path)
        self._log = log
        self._expected_status = 0
        extra = ["-o", EXTRA_OPTIONS] if EXTRA_OPTIONS else []
        command = [program, "-f", *extra, *map(str, args), self.path]
        with open(log, "wb") as output:
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options
            )
        self.pid = self.process.pid
        self._watchdog = subprocess.Popen(
            ["bash", "-c", WATCHDOG, "watchdog", str(timeout), str(self.pid), self.path],
            stdin=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def __fspath__(self):
        return str(self.path)

    __str__ = __fspath__

    def __truediv__(self, name):
        return self.path / name

    def wait_until_ready(self):
        def settled():
            return is_mounted(self.path) or self.process.poll() is not None

        eventually(settled, "the mount", timeout=120)
        if self.process.poll() is not None:
            self._finish()
            raise AssertionError(f"the daemon left without mounting:\n{self.stderr()}")
        os.stat(self.path)

    def errors(self):
        """The text of .errors."""
        return (self.path / ".errors").read_text(errors="replace")

    def stderr(self):
        """All that the daemon has printed."""
        return self._log.read_text(errors="replace")

    def kill(self):
        """Kills the daemon, which leaves a stale mount until unmount()."""
        self._expected_status = -signal.SIGKILL
        self._stop_watchdog()
        self.process.kill()
        self.process.wait()

    def unmount(self):
        """Unmounts, waits for the daemon, and fails unless it ended well. May be called again."""
        if self.process is None:
            return
        if is_mounted(self.path):
            unmounted = subprocess.run(["fusermount3", "-qu", self.path], check=False)
            if unmounted.returncode != 0:  # A file is still open, perhaps in a traceback.
                self.process.terminate()
                self.process.send_signal(signal.SIGCONT)
        self._finish()

    def _finish(self):
        process, self.process = self.process, None
        try:
            status = process.wait(timeout=30)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
            status = "none, since it hung"
        finally:
            self._stop_watchdog()
            detach(self.path)
        said = self.stderr()
        if status != self._expected_status or SANITIZER_REPORT.search(said):
            raise AssertionError(f"the daemon's status is {status}. It said:\n{said[-20000:]}")

    def _stop_watchdog(self):
        self._watchdog.kill()
        self._watchdog.wait()
        self._watchdog.stdin.close()
