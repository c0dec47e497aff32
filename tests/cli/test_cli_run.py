"""npyfs run as a wrapper of any command. What it does for PyTorch is in tests/peers."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import npyfs
from support import BUILD, PROGRAM, mounts

NOTHING = "found nothing to watch"


def arena_in(said):
    return Path(re.search(r"the arena is (\S+)", said)[1])


@pytest.fixture
def start(tmp_path):
    """Starts `npyfs run ARGS... python -c PROGRAM` in a group of its own, once it prints a line."""
    started = []

    def start(program, *args):
        process = subprocess.Popen(
            [PROGRAM, "run", *args, sys.executable, "-uc", program],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env={**os.environ, "TMPDIR": str(tmp_path)},
            preexec_fn=os.setpgrp,  # In a session of its own, it would not heed Ctrl-Z.
        )
        started.append(process)
        assert process.stdout.readline(), process.stderr.read()
        return process

    yield start
    for process in started:
        with process:
            process.kill()


def test_the_streams_and_the_status_are_the_commands(cli):
    done = cli("run", "sh", "-c", "cat; echo said >&2; exit 7", input="data", check=False)
    assert (done.returncode, done.stdout) == (7, "data")
    assert "\nsaid\n" in done.stderr and NOTHING in done.stderr
    assert not arena_in(done.stderr).exists()


def test_options_end_at_the_command(cli, shm):
    assert cli("run", "--arena", shm / "a", "echo", "--mount", "x").stdout == "--mount x\n"
    assert list(npyfs.open(shm / "a")) == []


@pytest.mark.parametrize(("command", "status"), [("no-such-command", 127), ("/dev/null", 126)])
def test_a_command_that_cannot_run(cli, command, status):
    done = cli("run", "--", command, check=False)
    assert done.returncode == status and f"cannot run {command}" in done.stderr
    assert NOTHING not in done.stderr and not arena_in(done.stderr).exists()


@pytest.mark.parametrize(
    ("args", "status", "complaint"),
    [
        ([], 2, "needs COMMAND"),
        (["--on-nan", "halt", "echo"], 2, "expected snapshot, pause, raise or off"),
        (["--arena", "/dev/null", "echo"], 1, "/dev/null"),
        (["--mount", "/dev/null/mnt", "echo"], 1, "cannot make the mount point"),
    ],
)
def test_bad_arguments_run_nothing(cli, args, status, complaint):
    done = cli("run", *args, check=False)
    assert (done.returncode, done.stdout) == (status, "") and complaint in done.stderr
    assert "the arena is" not in done.stderr or not arena_in(done.stderr).exists()


def test_a_new_arena_stays_if_it_has_a_snapshot(cli):
    program = "import npyfs, os; npyfs.Arena(os.environ['NPYFS_RUN_ARENA']).snapshot('s')"
    said = cli("run", sys.executable, "-c", program).stderr
    try:
        assert f"{arena_in(said)}/.snapshots/s" in said
        assert npyfs.Arena(arena_in(said)).snapshots() == ["s"]
    finally:
        shutil.rmtree(arena_in(said))


COUNTER = """
import signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGRTMIN, signal.SIGRTMIN + 1])
print("ready")
while True:
    print(signal.sigwait([signal.SIGINT, signal.SIGRTMIN, signal.SIGRTMIN + 1]) + 0)
"""


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGRTMIN])
def test_a_signal_reaches_the_command_once(start, send, number):
    process = start(COUNTER)
    send(process.pid, number)
    assert int(process.stdout.readline()) == number
    # Lower numbers are delivered first, so a second one would come before this.
    process.send_signal(signal.SIGRTMIN + 1)
    assert int(process.stdout.readline()) == signal.SIGRTMIN + 1

    process.terminate()
    assert process.wait() == -signal.SIGTERM
    assert not arena_in(process.stderr.read()).exists()


def status_of(pid, key):
    return re.search(rf"^{key}:\s+(\S+)", Path(f"/proc/{pid}/status").read_text(), re.M)[1]


def await_state(pid, state):
    mounts.eventually(lambda: status_of(pid, "State") == state, f"the state {state} of {pid}")


def children_of(process):
    """The process that cleans up, the command, and the witness of signals to the group."""
    listing = Path(f"/proc/{process.pid}/task/{process.pid}/children")
    if not listing.exists():
        pytest.skip("this kernel does not list children")
    mounts.eventually(lambda: len(listing.read_text().split()) == 3, "the witness")
    return map(int, listing.read_text().split())


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_it_stops_and_goes_on_with_the_command(start, send):
    process = start(COUNTER)
    _, command, _ = children_of(process)
    for number, state in ((signal.SIGTSTP, "T"), (signal.SIGCONT, "S")):
        send(process.pid, number)
        await_state(command, state)
        await_state(process.pid, state)


def test_a_sigcont_that_overtakes_a_stop_is_not_lost(start):
    process = start(COUNTER)
    *_, witness = children_of(process)
    os.kill(witness, signal.SIGSTOP)
    try:
        await_state(witness, "T")
        process.send_signal(signal.SIGTSTP)
        mounts.eventually(lambda: not int(status_of(process.pid, "ShdPnd"), 16) >> 19, "the stop")
        await_state(process.pid, "S")
        process.send_signal(signal.SIGCONT)
    finally:
        os.kill(witness, signal.SIGCONT)
    process.terminate()
    assert process.wait(timeout=30) == -signal.SIGTERM


def test_an_ignored_signal_stays_ignored(cli):
    def ignore():
        for number in (signal.SIGHUP, signal.SIGCHLD):
            signal.signal(number, signal.SIG_IGN)

    command = ["grep", "^Sig[BI]", "/proc/self/status"]
    expected = subprocess.run(command, preexec_fn=ignore, capture_output=True, text=True)
    assert cli("run", *command, preexec_fn=ignore).stdout == expected.stdout


def test_the_mount_lasts_as_long_as_the_command(start, tmp_path):
    mounts.require_fuse()
    folder = tmp_path / "mnt"
    process = start("print('ready'); input()", "--mount", folder)
    assert os.path.ismount(folder)
    held = os.open(folder, os.O_RDONLY)
    process.communicate("\n")
    os.close(held)
    assert process.returncode == 0 and not os.path.ismount(folder)
    assert os.listdir(tmp_path) == ["mnt"]


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_nothing_is_left_when_it_is_killed(start, tmp_path, kill):
    mounts.require_fuse()
    process = start("import time; print('ready'); time.sleep(600)", "--mount", tmp_path / "mnt")
    kill(process.pid, signal.SIGKILL)
    # The pipe ends when the command and the process that cleans up have both gone.
    assert not arena_in(process.stderr.read()).exists()
    assert not os.path.ismount(tmp_path / "mnt") and os.listdir(tmp_path) == ["mnt"]


def test_a_mount_that_is_there_gives_the_arena_and_stays(cli, mount, arena):
    mounted = mount("--arena", arena.path)
    done = cli("run", "--mount", mounted / "", "printenv", "NPYFS_RUN_ARENA")
    assert os.path.samefile(done.stdout.strip(), arena.path) and os.path.ismount(mounted / "")


def run_python(cli, program, path, **options):
    environment = {**os.environ, "PYTHONPATH": str(path)}
    return cli("run", sys.executable, "-c", program, env=environment, **options)


def test_a_python_without_torch_is_left_as_it_is(cli, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("MINE = True")
    program = """if True:
        import sitecustomize, sys
        assert sitecustomize.MINE and not any("npyfs-site" in entry for entry in sys.path)
        assert not {"npyfs", "numpy", "torch"} & sys.modules.keys()
    """
    assert NOTHING in run_python(cli, program, tmp_path).stderr


def test_it_says_which_python_lacks_the_package(cli, tmp_path):
    for name in ("torch", "npyfs"):
        (tmp_path / f"{name}.py").touch()
    done = run_python(cli, "import torch; print('went on')", tmp_path)
    assert done.stdout == "went on\n" and NOTHING not in done.stderr
    assert f"{sys.executable} is not watched" in done.stderr and "pip install" in done.stderr


def test_the_package_is_found_beside_the_program(cli, tmp_path):
    if not npyfs.__file__.startswith(f"{BUILD}/python/"):
        pytest.skip("the package is not in the program's build folder")
    (tmp_path / "torch.py").touch()
    done = run_python(cli, "import sys, torch; print(sys.modules['npyfs'].__file__)", tmp_path)
    assert os.path.samefile(done.stdout.strip(), npyfs.__file__)
