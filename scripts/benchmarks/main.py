"""Runs benchmarks, and prints each one's median ratio to its peer with the spread."""

import fnmatch
import importlib
import statistics
import sys
from pathlib import Path

TMPFS = "/dev/shm"


def report(benchmark, target):
    # A benchmark gives a pair for each round, and its documentation begins "work | peer".
    name, title = benchmark.__name__, benchmark.__doc__.splitlines()[0]
    try:
        pairs = benchmark(TMPFS)
    except ImportError as error:
        print(f"{name:22} skipped: no {error.name}")
        return
    ratios = [ours / peer for ours, peer in pairs]
    ratio = statistics.median(ratios)
    ours, peer = (statistics.median(side) for side in zip(*pairs))
    verdict = f"{target:7.3g} {'' if ratio <= target else 'MISSED'}" if target else ""
    print(
        f"{name:22} {ratio:6.2f} {min(ratios):6.2f} {max(ratios):6.2f} {verdict:14} "
        f"{ours:9.3g} {peer:9.3g}  {title}",
        flush=True,
    )


def all_targets():
    """Each module of this folder gives its benchmarks, with their targets, as TARGETS."""
    targets = {}
    for path in sorted(Path(__file__).parent.glob("*.py")):
        targets |= getattr(importlib.import_module(path.stem), "TARGETS", {})
    return targets


def main(patterns):
    targets = all_targets()
    chosen = [
        benchmark
        for benchmark in targets
        if any(fnmatch.fnmatch(benchmark.__name__, pattern) for pattern in patterns or ["*"])
    ]
    if not chosen:
        sys.exit(f"The benchmarks are: {' '.join(benchmark.__name__ for benchmark in targets)}")
    print(f"{'':22}  ratio  least   most at most {'':6} {'ours':>9} {'peer':>9}")
    for benchmark in chosen:
        report(benchmark, targets[benchmark])


if __name__ == "__main__":
    main(sys.argv[1:])
