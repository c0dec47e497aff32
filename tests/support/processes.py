"""Other processes: shells, and peers that run functions on request."""

import contextlib
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import traceback
import warnings

from .mounts import require


def require_tools(*names):
    for name in names:
        require(shutil.which(name), f"{name} is not installed")


def sh(script, *args, shell="bash", check=True, **options):
    """Runs a script with `args` as $1... While `check` holds, it must succeed and not complain."""
    require_tools(shell)
    done = subprocess.run(
        [shell, "-c", script, shell, *map(str, args)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        env={**os.environ, "LC_ALL": "C", "PYTHON": sys.executable},
        check=False,
        **options,
    )
    if check:
        assert (done.returncode, done.stderr) == (0, ""), f"{script}\n{done.stderr}"
    return done


class PeerDied(Exception):
    pass


class Peer:
    """Another process: peer(os.stat, path) returns, or raises, what the call does there.

    It is a fork, so make it before opening files that it should not share. Unlike a subprocess
    that is started later, it then closes nothing of ours, and a close can commit a draft.
    """

    def __init__(self):
        self._pipe, theirs = multiprocessing.Pipe()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # About NumPy's idle threads.
            self.pid = os.fork()
        if self.pid == 0:
            try:
                self._pipe.close()
                _serve(theirs)
            finally:
                os._exit(0)
        theirs.close()

    def __call__(self, function, *args):
        self.start(function, *args)
        return self.result()

    def start(self, function, *args):
        self._pipe.send((function, args))

    def busy(self):
        return not self._pipe.poll()

    def result(self):
        try:
            value, error, trace = self._pipe.recv()
        except (EOFError, ConnectionResetError):
            raise PeerDied(f"the peer's status is {self.kill()}") from None
        if error:
            raise error from Exception(f"in the peer:\n{trace}")
        return value

    def kill(self):
        """Ends the process, whose files are then closed, and returns its status."""
        if self._pipe.closed:
            return None
        os.kill(self.pid, signal.SIGKILL)
        self._pipe.close()
        return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])


def _serve(pipe):
    signal.signal(signal.SIGBUS, signal.SIG_DFL)
    with contextlib.suppress(EOFError):
        while True:
            function, args = pipe.recv()
            try:
                reply = function(*args), None, None
            except Exception as error:
                reply = None, error, traceback.format_exc()
            pipe.send(reply)


def status_field(pid, name):
    """A number from /proc/PID/status, with sizes in bytes."""
    with open(f"/proc/{pid}/status") as lines:
        fields = next(line.split() for line in lines if line.startswith(name + ":"))
    return int(fields[1]) * (1024 if fields[-1] == "kB" else 1)
