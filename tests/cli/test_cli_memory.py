"""Memory does not grow with a tensor: each command handles one that is far above its limit."""

import pytest
from cli_support import MIB, SANITIZED, save_safetensors

from support import PROGRAM
from support.arrays import header
from support.processes import sh

pytestmark = pytest.mark.skipif(SANITIZED, reason="a sanitizer's memory passes any limit")

SIZE = 96 * MIB
#: Counts all private memory, and none of an arena's.
LIMIT_KIB = 24 * 1024


@pytest.mark.parametrize(
    "command",
    [
        "npyfs show m",
        "npyfs check m",
        "npyfs import arena m",
        "npyfs export m o.npz",
        "npyfs export m o",
        "npyfs export fortran o.safetensors",
        "npyfs export fortran o.irpa",
        "npyfs export --raw m o.npy && npyfs export --raw --append m o.npy",
        "npyfs export m - | npyfs import arena - x",
        f"npyfs array {SIZE}xi8=1 | tail -c +129 | npyfs array {SIZE}xi8=@- > /dev/null",
    ],
)
def test_within_a_small_limit(shm, command):
    save_safetensors(shm / "m", {"x": ("BF16", [SIZE // 2], SIZE)})
    with open(shm / "fortran", "wb") as file:
        file.write(header(">f4", (SIZE // 4096, 1024)).replace(b"False", b"True "))
        file.truncate(file.tell() + SIZE)
    sh(f"set -o pipefail; PATH=$1:$PATH; ulimit -d {LIMIT_KIB}; {command}", PROGRAM.parent, cwd=shm)
