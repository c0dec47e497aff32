"""Picking the command, help, and exit statuses."""

import os
import re
import subprocess

import pytest
from cli_support import refused, small_model

from support import PROGRAM, ROOT

COMMANDS = ["ls", "show", "diff", "array", "import", "export", "check"]


def test_overview_and_version(cli):
    overview = cli("--help").stdout
    assert overview == cli("-h").stdout
    commands = re.findall(r"^  ([a-z]+)  +[A-Z]", overview, re.M)
    assert {"mount", "unmount", "help", *COMMANDS} <= set(commands)
    assert cli("help").stdout == overview
    for command in set(commands) - {"help"}:
        usage = cli("help", command).stdout
        assert usage == cli(command, "--help").stdout and usage.startswith("Usage: npyfs ")
    version = re.search(r'NPYFS_VERSION "(.*)"', (ROOT / "include/npyfs/base.h").read_text())[1]
    assert cli("-V").stdout == cli("--version").stdout == f"npyfs {version}\n"


@pytest.mark.parametrize("command", COMMANDS)
def test_the_examples_in_help_work(cli, command, tmp_path):
    small_model(tmp_path / "model.safetensors")
    usage = cli(command, "--help").stdout
    assert usage.startswith(f"Usage: npyfs {command} ")
    examples = re.split(r"^Examples?:\n", usage, flags=re.M)[1]
    assert f"npyfs {command} " in examples
    environment = {**os.environ, "PATH": f"{PROGRAM.parent}:{os.environ['PATH']}"}
    subprocess.run(
        ["bash", "-eo", "pipefail", "-c", examples], cwd=tmp_path, env=environment, check=True
    )


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ([], "expected a command"),
        *(([command], f"{command} needs") for command in COMMANDS),
        (["export", "a"], "export needs OUT"),
        (["check", "a", "b"], "found 'b'"),
        (["ls", "--jsno", "a"], "did you mean --json?"),
        (["check", "--json", "a"], "no option --json"),
        (["show", "-x", "a"], "no option -x"),
        (["export", "--append", "a", "b.npz"], "--append needs a .npy file"),
        (["export", "a", "b.pt"], "cannot write .pt"),
        (["export", "a", ""], "empty path"),
        (["exprot", "a", "b"], "did you mean 'export'?"),
        (["umount", "a"], "did you mean 'unmount'?"),
        (["dif", "a", "b"], "did you mean 'diff'?"),
        (["compare", "a", "b"], "did you mean 'diff'?"),
        (["help", "shwo"], "did you mean 'show'?"),
        (["help", "frobnicate"], "is no command"),
        (["show", "a", "--sort"], "--sort needs FIGURE"),
        (["show", "--sort=size", "a"], "expected name, dtype, shape, min"),
        (["show", "--srot=std", "a"], "did you mean --sort?"),
        (["show", "--json=1", "a"], "--json takes no value"),
        (["show", "--wait", "soon", "a"], "--wait needs a number"),
        (["diff", "a"], "diff needs B"),
        (["diff", "--rtol", "-1", "a", "b"], "--rtol needs a number that is not negative"),
        (["diff", "--atol", "nan", "a", "b"], "--atol needs a number"),
        (["diff", "--rename", "x", "a", "b"], "expected REGEX=TEXT"),
        (["diff", "--rename", "(=x", "a", "b"], "--rename '(=x'"),
        (["diff", "--rename", r"x=\1", "a", "b"], "no group 1"),
        (["diff", "--rename", "x=\\", "a", "b"], "a backslash in TEXT"),
        (["sl", "a"], "did you mean 'ls'?"),
        (["list", "a"], "did you mean 'ls'?"),
    ],
)
def test_wrong_usage(cli, tmp_path, args, words):
    assert words in refused(cli, 2, *args, cwd=tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "args", [["mnt"], ["none", "mnt"], ["shows=file", "mnt"], ["shows", "mnt"]]
)
def test_what_may_be_a_mount_is_no_slip(cli, tmp_path, args):
    (tmp_path / "shows").touch()
    said = refused(cli, 1, *args, cwd=tmp_path)
    assert "did you mean" not in said


@pytest.mark.parametrize("args", [["ls"], ["show"], ["check"], ["import", "arena"]])
def test_a_source_that_is_not_one(cli, tmp_path, args):
    (tmp_path / "page").write_text("<!DOCTYPE html><html></html>")
    assert "missing" in refused(cli, 1, *args, "missing", cwd=tmp_path)
    assert "HTML" in refused(cli, 1, *args, "page", cwd=tmp_path)
    assert not (tmp_path / "arena").exists()


@pytest.mark.parametrize(
    "args", [["--help"], ["ls", "m"], ["show", "m"], ["export", "m", "-"], ["array", "f32"]]
)
def test_output_that_cannot_be_written(cli, tmp_path, args):
    small_model(tmp_path / "m")
    with open("/dev/full", "w") as full:
        assert "No space left" in refused(cli, 1, *args, stdout=full, cwd=tmp_path)

    # With SIGPIPE ignored, as Python has it, and with its default.
    for restore in (False, True):
        reader, writer = os.pipe()
        os.close(reader)
        done = subprocess.run(
            [PROGRAM, *args],
            stdout=writer,
            stderr=subprocess.PIPE,
            cwd=tmp_path,
            restore_signals=restore,
        )
        os.close(writer)
        assert (done.returncode, done.stderr) == (-13 if restore else 1, b"")
