"""Seeds fuzz targets and runs each for a while, under caps on memory and time.

What a target has found so far, and any input that made it fail, stays beside its program:
`fuzz_NAME FILE` runs such an input again.
"""

import argparse
import importlib
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

# No input is larger than 64 KiB, so each of these is far above what linear cost allows.
CAPS = ["-max_len=65536", "-timeout=10", "-rss_limit_mb=1024", "-malloc_limit_mb=256"]


def seeds_of(name):
    """The seeds of a target come from seeds_NAME() in one of the seeds*.py files."""
    for path in sorted(Path(__file__).parent.glob("seeds*.py")):
        if generate := getattr(importlib.import_module(path.stem), f"seeds_{name}", None):
            return generate()
    return []


def write_seeds(name, folder):
    folder.mkdir(exist_ok=True)
    count = 0
    for count, seed in enumerate(seeds_of(name), 1):
        (folder / f"seed-{count}").write_bytes(seed)
    if count == 0:
        sys.exit(f"{name}: no seeds")


def fuzz(program, seconds):
    name = program.name.removeprefix("fuzz_")
    corpus = program.with_name(f"{name}.corpus")
    write_seeds(name, corpus)
    options = [*CAPS, f"-max_total_time={seconds}", f"-artifact_prefix={program.with_name(name)}-"]
    with tempfile.TemporaryDirectory() as scratch:
        result = subprocess.run(
            [program, *options, corpus],
            env={"UBSAN_OPTIONS": "print_stacktrace=1", **os.environ, "TMPDIR": scratch},
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            errors="replace",
        )
    done = re.search(r"#(\d+)\s+DONE\s+cov: (\d+)", result.stderr)
    if result.returncode == 0 and done:
        print(f"{name}: {done[1]} inputs, {done[2]} edges", flush=True)
        return True
    report = [line for line in result.stderr.splitlines() if not line.startswith("#")]
    print(f"{name}: FAILED", *report[-80:], sep="\n", flush=True)
    return False


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", type=int, help="how long each target runs, at least 1")
    parser.add_argument("programs", type=Path, nargs="+", metavar="program")
    args = parser.parse_args()
    if args.seconds < 1:
        parser.error("libFuzzer would take 0 seconds for no limit")
    passed = [fuzz(program.absolute(), args.seconds) for program in args.programs]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
