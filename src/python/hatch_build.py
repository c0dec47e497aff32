"""Has make build the extension and the npyfs program for a wheel. pyproject.toml points here."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PROGRAMS = {
    os.environ.get("CC", "cc"): "gcc",
    "make": "make",
    os.environ.get("PKG_CONFIG", "pkg-config"): "pkg-config",
}
LIBRARIES = {"sqlite3": "libsqlite3-dev", "jansson": "libjansson-dev", "zlib": "zlib1g-dev"}


def has_library(name: str) -> bool:
    command = [*shlex.split(os.environ.get("PKG_CONFIG", "pkg-config")), "--exists", name]
    return bool(shutil.which(command[0])) and subprocess.run(command, check=False).returncode == 0


def missing_packages() -> list[str]:
    """By their names in Debian and Ubuntu."""
    missing = [apt for name, apt in PROGRAMS.items() if not shutil.which(shlex.split(name)[0])]
    missing += [apt for name, apt in LIBRARIES.items() if not has_library(name)]
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        missing.append("python3-dev")
    return missing


class MakeHook(BuildHookInterface):  # type: ignore[misc, type-arg, unused-ignore]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if missing := missing_packages():
            sys.exit(
                "npyfs is built from C, and this machine lacks a part of what that needs. "
                f"On Debian or Ubuntu:\n\n    sudo apt install {' '.join(missing)}\n\n"
                "Add libfuse3-dev and fuse3 if the npyfs command is to mount."
            )

        # A folder of its own, since objects in the checkout may have been built with other flags.
        self._build = tempfile.TemporaryDirectory(prefix="npyfs-wheel-")
        build = Path(self._build.name)
        settings = [f"BUILD={build}", f"PYTHON={shlex.quote(sys.executable)}", "SANITIZE="]
        if not has_library("fuse3"):
            self.app.display_warning("libfuse3-dev is missing: the npyfs command will not mount")
            settings.append("WITHOUT_FUSE=1")
        jobs = f"-j{len(os.sched_getaffinity(0))}"
        command = ["make", jobs, *settings, "python", str(build / "npyfs")]
        environment = {"CFLAGS": "-O2", **os.environ, "MAKEFLAGS": ""}
        subprocess.run(command, cwd=self.root, env=environment, check=True)

        extension = "npyfs/_native.abi3.so"
        if version == "editable":
            shutil.copy(build / "python" / extension, Path(self.root, "src/python", extension))
        else:
            build_data["force_include"][str(build / "python" / extension)] = extension
        build_data["shared_scripts"][str(build / "npyfs")] = "npyfs"
        build_data["pure_python"] = False
        build_data["tag"] = "cp310-abi3-" + sysconfig.get_platform().replace("-", "_")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._build.cleanup()
