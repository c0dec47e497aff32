"""The Python examples of the README and of npyfs-python(7) run as they are printed."""

import re
import subprocess
import sys

import pytest

import npyfs
from support import ROOT

PAGE = (ROOT / "man/npyfs-python.7").read_text()
SECTION = PAGE.split("\n.Sh EXAMPLES\n")[1].split("\n.Sh ")[0]
EXAMPLES = re.findall(r"^\.Bd -literal.*?\n(.*?)^\.Ed", SECTION, re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("example", EXAMPLES, ids=["arena", "training"])
def test_the_example_runs(example, tmp_path):
    if "import torch" in example:
        pytest.importorskip("torch")
    subprocess.run([sys.executable, "-c", example], cwd=tmp_path, check=True)


def test_the_example_of_the_readme_publishes_a_run(shm):
    pytest.importorskip("torch")
    text = (ROOT / "README.md").read_text()
    [example] = re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    assert "/dev/shm/job" in example
    program = example.replace("/dev/shm/job", str(shm / "job"))
    subprocess.run([sys.executable, "-W", "error::RuntimeWarning", "-c", program], check=True)
    run = npyfs.open(shm / "job")
    assert run["run/step"] >= 1 and run["run/grads/weight"].shape == (1, 8)
