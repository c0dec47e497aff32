"""Completion in bash and zsh, held against what the program's help says."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from cli_support import save_safetensors

from support import PROGRAM, ROOT

SCRIPTS = ROOT / "scripts/completion"

BASH = """
    . "$1"; shift
    COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
    _npyfs "$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
    printf '%s\\n' "${COMPREPLY[@]}"
"""

# zsh completes only at a prompt, so this types each line into one and has it print the result.
ZSH = r"""
    zmodload zsh/zpty
    zpty shell zsh -f -i
    zpty -w shell "fpath=($1 \$fpath); autoload compinit; compinit -u -D"
    zpty -w shell 'say() { print -r "<""<$BUFFER>"">"; BUFFER= }; zle -N say; bindkey "^T" say'
    zpty -w shell 'echo RE""ADY'
    zpty -r shell line '*READY*'
    for typed in $@[2,-1]; do
        zpty -w -n shell "$typed"$'\t\x14'
        zpty -r shell line '*<<*>>*'
        print -r -- ${${line##*<<}%%>>*}
    done
    zpty -d shell
"""

CASES = {
    "dif": "diff",
    "help salv": "salvage",
    "ls m fc.w": "fc.weight",
    "cat m fc.w": "fc.weight",
    "wait --timeout 5 m fc.w": "fc.weight",
    "show --sort st": "std",
    "show --sort std m fc.w": "fc.weight",
    "diff --rtol 1e-3 none m fc.w": "fc.weight",
    "export --dtype bf": "bfloat16",
    "export --dtype float16 m out.npz fc.w": "fc.weight",
    "run --on-nan pa": "pause",
    "-o ro,dequ": "ro,dequantize",
}


@pytest.fixture
def cases(cli, tmp_path):
    """What is typed, and the last word after a tab: those above, and every command and option."""
    save_safetensors(tmp_path / "m", dict.fromkeys(["fc.weight", "fc.bias"], np.ones(1)))
    found = dict(CASES)
    for command in re.findall(r"^  ([a-z]+)  +[A-Z]", cli("--help").stdout, re.M):
        found[f"help {command}"] = command
        if command != "help":
            options = re.findall(
                r"^  (?:-\w, |--\w+ \w, )?(--[a-z-]+)", cli("help", command).stdout, re.M
            )
            found |= {f"{command} {option[:-1]}": option for option in options}
    assert "diff --renam" in found
    return found


def in_bash(folder, *words):
    command = ["bash", "-c", BASH, "bash", SCRIPTS / "npyfs.bash", PROGRAM, *words]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout


def test_bash(cases, tmp_path):
    assert {typed: in_bash(tmp_path, *typed.split()).strip() for typed in cases} == cases
    assert in_bash(tmp_path, "show", "--sort", "=", "me") == "mean\n"
    assert in_bash(tmp_path, "diff", "--rename", "a", "=", "b", "m", "m", "fc.b") == "fc.bias\n"


def test_zsh(cases, tmp_path):
    if not shutil.which("zsh"):
        pytest.skip("no zsh")
    (tmp_path / "functions").mkdir()
    shutil.copy(SCRIPTS / "npyfs.zsh", tmp_path / "functions/_npyfs")
    command = ["zsh", "-c", ZSH, "zsh", tmp_path / "functions", *(f"{PROGRAM} {t}" for t in cases)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=200)
    last_words = [line.split()[-1].rstrip("=,") for line in done.stdout.splitlines()]
    assert dict(zip(cases, last_words)) == cases
