"""Starts npyfs.torch in a Python process of `npyfs run`, once that has imported torch.

The npyfs program carries this file inside it, and puts it first on PYTHONPATH. It has to parse in
any Python 3, and imports nothing of weight until torch is there.
"""

import importlib
import importlib.machinery
import importlib.util
import os
import sys
import types

FOLDER = os.path.dirname(os.path.abspath(__file__))


def leave_mark(name: str) -> None:
    """Tells the npyfs program what happened."""
    try:
        os.close(os.open(os.path.join(FOLDER, name), os.O_WRONLY | os.O_CREAT, 0o600))
    except OSError:
        return  # The program has ended before this process.


def import_package() -> None:
    """This Python's own npyfs, or else the one that came with the program."""
    if "npyfs" in sys.modules:
        return
    # A folder that merely has the name, such as a checkout, has no origin.
    own = importlib.util.find_spec("npyfs")
    places = os.environ.get("NPYFS_RUN_PACKAGES", "").split(os.pathsep)
    spec = importlib.machinery.PathFinder.find_spec("npyfs", [place for place in places if place])
    if not (own and own.origin) and spec and spec.loader:
        module = sys.modules["npyfs"] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules["npyfs"]
            raise


def start() -> None:
    try:
        import_package()
        discovery = importlib.import_module("npyfs.torch._discovery")
        arena, on_nan = os.environ["NPYFS_RUN_ARENA"], os.environ["NPYFS_RUN_ON_NAN"]
        discovery.start(arena, on_nan, lambda: leave_mark("reported"))
    except Exception as error:
        leave_mark("reported")
        problem = type(error).__name__ + ": " + str(error)
        advice = "Install this version's package for it, with pip install in a checkout of npyfs."
        print("npyfs:", sys.executable, "is not watched:", problem + ".", advice, file=sys.stderr)


class Finder:
    """Lets the other finders find torch, and has start() follow its import."""

    def __init__(self) -> None:
        self.is_searching = False

    def find_spec(self, name: str, *_: object) -> "importlib.machinery.ModuleSpec | None":
        if name not in ("torch", "npyfs.torch") or self.is_searching:
            return None
        # If it is npyfs.torch that imports torch, start() needs the whole of both.
        if name == "torch" and "npyfs.torch" in sys.modules:
            return None
        self.is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.is_searching = False
        if spec and isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            spec.loader = Loader(spec.loader.name, spec.loader.path)
        return spec


class Loader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: types.ModuleType) -> None:
        super().exec_module(module)
        if FINDER in sys.meta_path:
            sys.meta_path.remove(FINDER)
            start()


def chain() -> None:
    """Runs the sitecustomize that this one hides, which then takes its place."""
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != FOLDER]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec and spec.loader:
        sys.modules["sitecustomize"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["sitecustomize"])


FINDER = Finder()
# Under a second `npyfs run`, the inner one's module comes first and is the one that counts.
if os.path.abspath(os.environ.get("NPYFS_RUN_FOLDER", "")) == FOLDER:
    sys.meta_path.insert(0, FINDER)
chain()
