"""The shell examples of the README and the manual, run as they are written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from cli_support import small_model

from support import PROGRAM, ROOT, mounts

#: Commands that fetch, build, install or test npyfs itself, which have tests of their own.
SET_UP = re.compile(
    r"\s*(sudo|apt|apt-get|git|make|man|pip|cd npyfs|(\./)?(scripts|\.ci)/\S+)(\s|$)"
)
ESCAPES = {r"\e": "\\", r"\&": "", r"\-": "-", r"\(aq": "'", r"\(dq": '"', r"\(ti": "~"}


def commands_of(block, prompted):
    """A transcript's commands follow "$ ", and go on where a line ends in a backslash."""
    lines = block.replace("\\\n", " ").splitlines()
    if prompted:
        lines = [line[2:] for line in lines if line.startswith("$ ")]
    return [line for line in lines if not SET_UP.match(line)]


def readme_commands(text):
    blocks = re.findall(r"^```(sh|console)\n(.*?)^```", text, re.M | re.S)
    return [line for kind, block in blocks for line in commands_of(block, kind == "console")]


def page_commands(text):
    section = re.search(r"^\.Sh EXAMPLES\n(.*?)(^\.Sh |\Z)", text, re.M | re.S)
    commands = []
    for block in re.findall(
        r"^\.Bd -literal.*?\n(.*?)^\.Ed", section[1] if section else "", re.M | re.S
    ):
        block = re.sub(r"\\(\(..|.)", lambda escape: ESCAPES[escape[0]], block)
        commands += commands_of(block, block.startswith("$ "))
    return commands


def commands_in(path):
    return (readme_commands if path.suffix == ".md" else page_commands)(path.read_text())


# The examples of npyfs-python(7) are Python, and tests/python runs them.
PAGES = sorted(set((ROOT / "man").glob("*.[157]")) - {ROOT / "man/npyfs-python.7"})
DOCUMENTS = [ROOT / "README.md", *(page for page in PAGES if ".Sh EXAMPLES" in page.read_text())]


@pytest.fixture
def folder(tmp_path):
    """Where the examples run. What they leave mounted is unmounted."""
    mounts.require_fuse()
    folder = tmp_path / "work"
    folder.mkdir()
    yield folder
    for line in Path("/proc/self/mounts").read_text().splitlines():
        if line.split()[1].startswith(f"{folder}/"):
            mounts.detach(line.split()[1])


@pytest.mark.parametrize("document", DOCUMENTS, ids=lambda path: path.name)
def test_examples(document, folder, tmp_path, shm):
    commands = commands_in(document)
    assert any("npyfs " in command for command in commands)
    small_model(folder / "model.safetensors")

    programs = tmp_path / "bin"
    programs.mkdir()
    (programs / "npyfs").symlink_to(PROGRAM)
    for name in ("python", "python3"):
        (programs / name).write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
        (programs / name).chmod(0o755)

    # Arenas go into the test's own folder of shared memory.
    script = "\n".join(commands).replace("/dev/shm/", f"{shm}/")
    with open(tmp_path / "log", "w+") as log:
        done = subprocess.run(
            ["bash", "-exc", script],
            cwd=folder,
            env={**os.environ, "PATH": f"{programs}:{os.environ['PATH']}"},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            timeout=120,
        )
        log.seek(0)
        assert done.returncode == 0, log.read()
