"""The examples of npyfs-python(7) run as they are printed."""

import re
import subprocess
import sys

import pytest

from support import ROOT

PAGE = (ROOT / "man/npyfs-python.7").read_text()
SECTION = PAGE.split("\n.Sh EXAMPLES\n")[1].split("\n.Sh ")[0]
EXAMPLES = re.findall(r"^\.Bd -literal.*?\n(.*?)^\.Ed", SECTION, re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("example", EXAMPLES, ids=["arena", "training"])
def test_the_example_runs(example, tmp_path):
    if "import torch" in example:
        pytest.importorskip("torch")
    subprocess.run([sys.executable, "-c", example], cwd=tmp_path, check=True)
