"""Running the built program."""

import re
import subprocess

from . import PROGRAM

SANITIZER_REPORT = re.compile(r"(ERROR|WARNING): \w+Sanitizer|: runtime error: ")


def run(*args, check=True, text=True, timeout=60, **options):
    """Runs `npyfs ARGS...` as subprocess.run does, capturing its output.

    A signal or a sanitizer's report fails the test, and so does any failure while `check` holds.
    """
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    options.setdefault("stdout", subprocess.PIPE)
    options.setdefault("stderr", subprocess.PIPE)
    command = [str(PROGRAM), *(arg if isinstance(arg, bytes) else str(arg) for arg in args)]
    done = subprocess.run(command, check=False, text=text, timeout=timeout, **options)
    said = done.stderr or ""
    if isinstance(said, bytes):
        said = said.decode(errors="replace")
    crashed = done.returncode < 0 or SANITIZER_REPORT.search(said)
    if crashed or (check and done.returncode != 0):
        raise AssertionError(f"{command} ended with status {done.returncode}:\n{said}")
    return done
