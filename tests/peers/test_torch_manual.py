"""The examples of npyfs-torch(7) and npyfs-nan(7) work as they are printed."""

import os
import re
import sys

import pytest

from support import PROGRAM, ROOT
from support.processes import sh

pytest.importorskip("torch")


def blocks(page):
    text = (ROOT / "man" / page).read_text()
    return re.findall(r"^\.Bd -literal -offset indent\n(.*?)^\.Ed", text, re.DOTALL | re.MULTILINE)


def session(block):
    """The commands, and what they print."""
    lines = block.splitlines(keepends=True)
    commands = "".join(line[2:] for line in lines if line.startswith("$ "))
    return commands, "".join(line for line in lines if not line.startswith("$ "))


def test_the_examples_of_the_reference(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = [block for block in blocks("npyfs-torch.7") if block.startswith("import")]
    assert len(examples) == 2
    for example in examples:
        exec(example, {})


def test_the_walk_through(tmp_path, monkeypatch, mount):
    script, catch, look, cure, _ = blocks("npyfs-nan.7")
    (tmp_path / "train.py").write_text(script)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{PROGRAM.parent}{os.pathsep}{os.environ['PATH']}")

    command, printed = session(catch)
    done = sh(command.replace("python", sys.executable), check=False)
    assert done.stderr.splitlines()[:1] + done.stdout.splitlines() == printed.splitlines()

    commands, printed = session(look)
    (tmp_path / "mnt").mkdir()
    mount("job", at=tmp_path / "mnt")
    assert sh(commands.partition("\n")[2]).stdout == printed
    exec(script.partition("data =")[0] + cure, {})
