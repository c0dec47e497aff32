"""What the pytest suites share. tests/conftest.py turns most of it into fixtures."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = (ROOT / os.environ.get("NPYFS_BUILD", "build")).resolve()
PROGRAM = BUILD / "npyfs"
CORPUS = ROOT.parent / "shared" / "corpus"

#: Whether tests run in their long forms.
SOAK = os.environ.get("NPYFS_SOAK", "") not in ("", "0")
