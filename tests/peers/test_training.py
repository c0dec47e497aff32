"""A real training run is watched through a mount, while its daemon and then itself are killed."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import training_job

from support.mounts import eventually

torch = pytest.importorskip("torch")


def torchrun(ranks):
    if torch.__version__.startswith("1.") and sys.version_info >= (3, 11):
        pytest.skip("the torchrun of torch 1 cannot start under Python 3.11")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address = ["--master_addr=127.0.0.1", f"--master_port={port}"]
    return ["-m", "torch.distributed.run", f"--nproc_per_node={ranks}", *address]


class Job:
    def __init__(self, arena, logs, ranks, workers):
        self.arena, self.logs, self.ranks = arena, logs, range(ranks)
        self.log_offsets, self.logged = [0] * ranks, [{} for _ in self.ranks]
        launcher = torchrun(ranks) if ranks > 1 else []
        arguments = [training_job.__file__, arena.path, logs, f"--workers={workers}"]
        with open(logs / "output", "wb") as output:
            self.process = subprocess.Popen(
                [sys.executable, *launcher, *arguments],
                stdout=output,
                stderr=output,
                env={
                    **os.environ,
                    "GLOO_SOCKET_IFNAME": "lo",
                    "TMPDIR": os.path.dirname(arena.path),
                },
                start_new_session=True,
            )

    def output(self):
        return (self.logs / "output").read_text()

    def await_a_step(self):
        for rank in self.ranks:
            seen = self.arena.version(f"rank{rank}/step")
            while self.arena.version(f"rank{rank}/step") == seen:
                assert self.process.poll() is None, self.output()
                with contextlib.suppress(TimeoutError):
                    self.arena.wait(f"rank{rank}/step", after=seen, timeout=1)

    def digests(self, rank):
        """By step. The log grows all the time, so only its new, whole lines are read."""
        with open(self.logs / str(rank), "rb") as log:
            log.seek(self.log_offsets[rank])
            text = log.read()
        whole = text[: text.rfind(b"\n") + 1]
        self.log_offsets[rank] += len(whole)
        lines = map(str.split, whole.decode().splitlines())
        self.logged[rank].update((int(step), digest) for step, digest in lines)
        return self.logged[rank]

    def kill(self):
        """The launcher, its ranks and their workers. Some launchers give each rank a group."""
        if self.process.returncode is not None:
            return
        ranks = [int(file.read_text()) for file in self.logs.glob("*.pid")]
        leaders = {self.process.pid, *ranks}
        for group in leaders:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(group, signal.SIGKILL)
        self.process.wait()
        eventually(lambda: not any(map(is_running, ranks)), "the ranks to die")
        for pid in leaders:  # LLVM's OpenMP had no chance to remove its file.
            Path(f"/dev/shm/__KMP_REGISTERED_LIB_{pid}_{os.getuid()}").unlink(missing_ok=True)


def is_running(pid):
    try:
        with open(f"/proc/{pid}/stat") as status:
            return status.read().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def step_of(folder, digests):
    """The step that a rank's folder claims to hold, after checking that it holds just that."""
    files = {str(file.relative_to(folder))[:-4]: file for file in folder.rglob("*.npy")}
    step = int(np.load(files.pop("step")))
    arrays = {name: np.load(file) for name, file in files.items() if "param_groups" not in name}
    assert training_job.digest(arrays) == digests[step]
    return step


@pytest.mark.parametrize(
    ("ranks", "workers"), [(1, 0), (1, 2), (2, 0)], ids=["plain", "forking loader", "torchrun"]
)
def test_every_dump_holds_one_step(request, arena, mount, shm, tmp_path, ranks, workers):
    job = Job(arena, tmp_path, ranks, workers)
    request.addfinalizer(job.kill)
    mounted = mount("--arena", arena.path)
    snapshot, dump = mounted / ".snapshots/s", shm / "dump"

    steps = set()
    for _ in range(100):
        job.await_a_step()
        snapshot.mkdir()
        subprocess.run(["cp", "-r", snapshot, dump], check=True)
        snapshot.rmdir()
        steps |= {(rank, step_of(dump / f"rank{rank}", job.digests(rank))) for rank in job.ranks}
        for folder, _, _ in os.walk(dump):
            os.chmod(folder, 0o700)
        shutil.rmtree(dump)
    assert len(steps) == 100 * ranks

    # The daemon dies with a lease on one of the job's tensors.
    held = os.open(mounted / "rank0/params/0.weight.npy", os.O_RDONLY)
    mounted.kill()
    with contextlib.suppress(OSError):
        os.close(held)
    for _ in range(50):
        job.await_a_step()
    mounted.unmount()
    assert "not published" not in job.output()

    job.kill()
    fresh = mount(arena.path)
    for rank in job.ranks:
        digests = job.digests(rank)
        # The step that was logged last may have been cut off before its commit.
        assert step_of(fresh / f"rank{rank}", digests) >= max(digests) - 1
