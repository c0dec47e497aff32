"""Starting and ending a mount: options, errors and signals."""

import contextlib
import errno
import os
import re
import shutil
import signal
import threading
from pathlib import Path

import numpy as np
import pytest

from support import PROGRAM
from support.arrays import npy
from support.files import REPLACE, fails, opened, read, read_all, refusal, tree, used, write
from support.mounts import detach, eventually, is_mounted, mount_entry, require_fuse
from support.processes import require_tools, sh
from support.users import cover_with_tmpfs, enter_private_namespace, require_namespaces

ARRAY = np.arange(5000.0)
NEW = npy(ARRAY)


def daemons(mountpoint):
    """The processes of our program that have this mount point among their arguments."""
    pids = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            arguments = (process / "cmdline").read_bytes().split(b"\0")
            if os.fsencode(mountpoint) in arguments and (process / "exe").samefile(PROGRAM):
                pids.append(int(process.name))
    return pids


@pytest.fixture
def mountpoint(tmp_path, shm):
    """A folder for a daemon in the background, which is gone after the test."""
    require_fuse()
    path = tmp_path / "mount point"
    path.mkdir()

    def kill():
        for pid in daemons(path):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    watchdog = threading.Timer(120, kill)
    watchdog.start()
    yield path
    watchdog.cancel()
    detach(path)
    try:
        eventually(lambda: not daemons(path), "the daemon's exit")
    finally:
        kill()


def complaint(done):
    """The one line that a failed command printed."""
    assert done.returncode != 0
    assert len(done.stderr.splitlines()) == 1, done.stderr
    return done.stderr


def test_mounts_with_no_standard_descriptors(cli, mountpoint):
    sh('timeout 10 "$1" "$2" <&- >&- 2>&-', PROGRAM, mountpoint)
    write(mountpoint / "x.npy", NEW)
    assert tree(mountpoint) == {"x.npy": NEW}
    cli("unmount", mountpoint)


@pytest.mark.parametrize("words", [[], ["mount"], ["none"]], ids=["bare", "mount", "none"])
def test_returns_once_the_mount_answers(cli, mountpoint, words):
    done = cli(*words, mountpoint)
    assert (done.stdout, done.stderr) == ("", "")
    assert mount_entry(mountpoint)[2] == "fuse.npyfs"
    write(mountpoint / "x.npy", NEW)
    assert tree(mountpoint) == {"x.npy": NEW}
    cli("unmount", mountpoint)
    assert not is_mounted(mountpoint) and os.listdir(mountpoint) == []


def test_relative_paths(cli, mountpoint):
    cli("--arena", "arena", mountpoint.name, cwd=mountpoint.parent)
    write(mountpoint / "x.npy", NEW)
    assert "float64" in cli("ls", mountpoint).stdout
    cli("unmount", mountpoint.name, cwd=mountpoint.parent)
    assert "float64" in cli("ls", mountpoint.parent / "arena").stdout


def open_files_in_shm(pid):
    targets = [os.readlink(link) for link in Path(f"/proc/{pid}/fd").iterdir()]
    return [target for target in targets if target.startswith("/dev/shm/")]


def test_default_arena_is_gone_at_unmount(mount):
    mnt = mount()
    write(mnt / "x.npy", NEW)
    files = open_files_in_shm(mnt.pid)
    mnt.unmount()
    assert files and not any(map(os.path.exists, files))
    assert os.listdir(mount(at=mnt.path)) == []


def test_mount_point_stands_for_its_arena(mount):
    import npyfs

    mnt = mount()
    npyfs.Arena(mnt.path)["x"] = ARRAY
    assert tree(mnt) == {"x.npy": NEW}


@pytest.mark.parametrize("form", [["--arena", "{}"], ["--arena={}"], ["-o", "arena={}"], ["{}"]])
def test_named_arena_outlives_its_mount(mnt, old, mount, arena_path, form):
    mnt.unmount()
    again = mount(*(word.format(arena_path) for word in form))
    write(again / "y.npy", NEW)
    assert tree(again) == {"x.npy": old, "y.npy": NEW}


@pytest.mark.parametrize("options", [[], ["-o", "nosync"]], ids=["sync", "nosync"])
def test_arena_on_a_disk(mount, tmp_path, options):
    mnt = mount("--arena", tmp_path / "arena", *options)
    write(mnt / "x.npy", NEW)
    mnt.kill()
    assert tree(mount(tmp_path / "arena")) == {"x.npy": NEW}


def test_arena_is_the_root_and_stores_are_folders(mnt, old, mount, arena_path, tmp_path):
    np.savez(tmp_path / "model.npz", w=ARRAY)
    both = mount("--arena", arena_path, tmp_path / "model.npz", f"base={tmp_path}/model.npz")
    write(both / "y.npy", NEW)
    for name in "model/w.npy", "base/new.npy":
        with fails(errno.EROFS):
            write(both / name, NEW)
    assert tree(both) == {"x.npy": old, "y.npy": NEW, "model/w.npy": NEW, "base/w.npy": NEW}


@pytest.mark.parametrize(
    ("size", "expected"), [("65536", 2**16), ("512K", 2**19), ("3M", 3 << 20), ("1G", 2**30)]
)
def test_size(mount, size, expected):
    status = os.statvfs(mount("-o", f"size={size}"))
    assert status.f_blocks * status.f_frsize == expected


def test_read_only(mnt, old, mount, arena_path):
    view = mount("-o", "ro", arena_path)
    for attempt in (
        lambda: write(view / "x.npy", NEW),
        lambda: write(view / "y.npy", NEW),
        lambda: os.unlink(view / "x.npy"),
        lambda: os.mkdir(view / ".snapshots/s"),
    ):
        with fails(errno.EROFS):
            attempt()
    assert tree(view) == {"x.npy": old}
    write(mnt / "x.npy", NEW)
    assert tree(view) == {"x.npy": NEW}


@pytest.mark.parametrize("flags", [["-s"], ["-d"], ["-o", "nodirect"], ["-o", "noatime,nosuid"]])
def test_fuse_flags(mount, flags):
    mnt = mount(*flags)
    for array in ARRAY, -ARRAY:
        np.save(mnt / "x.npy", array)
        assert (np.load(mnt / "x.npy", mmap_mode="r") == array).all()
    assert ("LOOKUP" in mnt.stderr()) == (flags == ["-d"])


def test_help_and_version(cli):
    assert all(word in cli("mount", "-h").stdout for word in ("MOUNTPOINT", "--arena", "size="))
    assert "MOUNTPOINT" in cli("-h").stdout
    assert re.match(r"npyfs.* \d+\.\d+", cli("-V").stdout)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["-o", "size=lots"], "lots"),
        (["-o", "size=-1"], "-1"),
        (["-o", "size=99999999999G"], "99999999999G"),
        (["-o", "colour"], "colour"),
        (["--colour"], "colour"),
        (["/no/such/model.gguf"], "/no/such/model.gguf"),
        (["--arena", "/missing/arena"], "/missing"),
        ([__file__], os.path.basename(__file__)),
    ],
    ids=lambda value: os.path.basename(value[-1]) if isinstance(value, list) else "",
)
def test_bad_arguments(cli, mountpoint, arguments, named):
    done = cli(*arguments, mountpoint, check=False)
    assert done.returncode != 0 and named in done.stderr.splitlines()[0]
    assert not is_mounted(mountpoint)


def test_unreadable_source_is_one_line(cli, mountpoint):
    assert "No such file" in complaint(cli("/no/such/model.gguf", mountpoint, check=False))


def test_folder_that_is_no_arena_is_left_alone(cli, mountpoint, shm):
    write(shm / "notes", b"precious")
    assert str(shm) in complaint(cli("--arena", shm, mountpoint, check=False))
    assert tree(shm) == {"notes": b"precious"}


def test_bad_mount_points(cli, mountpoint):
    write(mountpoint / "model.npy", NEW)
    for path in mountpoint / "missing", mountpoint / "model.npy":
        done = cli(path, check=False)
        detach(path)
        assert str(path) in complaint(done)


def test_mount_point_must_be_empty(cli, mountpoint):
    write(mountpoint / "model.npy", NEW)
    assert "nonempty" in complaint(cli(mountpoint, check=False))
    cli("-o", "nonempty", mountpoint)
    assert os.listdir(mountpoint) == []


def test_stale_mount_gets_the_remedy(cli, mount, arena_path):
    mnt = mount("--arena", arena_path)
    mnt.kill()
    line = complaint(cli(mnt.path, check=False))
    assert "stale" in line.lower() and re.search("npyfs unmount|fusermount3 -u", line)
    cli("unmount", mnt.path)
    assert not is_mounted(mnt.path)


def test_unmount_of_what_is_not_mounted(cli, mountpoint):
    assert str(mountpoint) in complaint(cli("unmount", mountpoint, check=False))


def test_unmount_of_a_busy_mount(cli, mnt, old):
    with opened(mnt / "x.npy") as fd:
        assert re.search("(?i)busy|in use", complaint(cli("unmount", mnt.path, check=False)))
        assert read_all(fd) == old
    cli("unmount", mnt.path)
    assert mnt.process.wait(30) == 0


def run_without_the_device(cli, mountpoint):
    enter_private_namespace()
    cover_with_tmpfs("/dev")
    os.mkdir("/dev/shm")
    return cli(mountpoint, check=False, input="")


def test_no_fuse_device(cli, mountpoint, peer):
    require_namespaces()
    line = complaint(peer(run_without_the_device, cli, mountpoint))
    assert "/dev/fuse" in line and re.search("modprobe|--device", line)


def mount_from_fstab(fstab, mountpoint):
    enter_private_namespace()
    cover_with_tmpfs("/usr/local/sbin")
    os.symlink(PROGRAM, "/usr/local/sbin/npyfs")
    sh('mount --no-mtab --fstab "$1" "$2"', fstab, mountpoint)
    try:
        write(mountpoint / "y.npy", NEW)
        return mount_entry(mountpoint)[2], os.statvfs(mountpoint), tree(mountpoint)
    finally:
        sh('umount --no-mtab "$1"', mountpoint)


@pytest.mark.parametrize(
    "line", ["none {} fuse.npyfs defaults,size=8M", "{1} {0} fuse.npyfs noauto,nofail,user,size=8M"]
)
def test_fstab(mnt, old, arena_path, mountpoint, peer, tmp_path, line):
    require_namespaces()
    require_tools("mount.fuse3")
    mnt.unmount()
    fstab = tmp_path / "fstab"
    fstab.write_text(line.format(str(mountpoint).replace(" ", r"\040"), arena_path) + " 0 0\n")
    kind, status, files = peer(mount_from_fstab, fstab, mountpoint)
    assert (kind, status.f_blocks * status.f_frsize) == ("fuse.npyfs", 8 << 20)
    assert files == {"y.npy": NEW} | ({} if line.startswith("none") else {"x.npy": old})


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_signal_unmounts_cleanly(mount, arena_path, peer, number):
    mnt = mount("--arena", arena_path, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL))
    write(mnt / "x.npy", NEW)
    peer(os.open, mnt / "x.npy", os.O_RDONLY)
    peer(os.write, peer(os.open, mnt / "x.npy", REPLACE), NEW[:1000])
    mnt.process.send_signal(number)
    assert mnt.process.wait(30) == 0
    assert not is_mounted(mnt.path)
    assert tree(mount(arena_path)) == {"x.npy": NEW}


def test_sigusr1_gives_warm_pages_back(mnt, old, arena_path):
    np.save(mnt / "large.npy", np.ones(2**20))
    os.unlink(mnt / "large.npy")
    eventually(lambda: used(mnt) < 2**20, "the space")
    assert os.stat(arena_path / "heap").st_blocks * 512 >= 8 << 20
    mnt.process.send_signal(signal.SIGUSR1)
    eventually(lambda: os.stat(arena_path / "heap").st_blocks * 512 < 2 << 20, "the pages")
    assert read(mnt / "x.npy") == old


def context_switches(pid):
    text = "".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/status"))
    return sum(map(int, re.findall(r"ctxt_switches:\s+(\d+)", text)))


def test_idle_daemon_sleeps(mnt, old, sanitized):
    if sanitized:
        pytest.skip("a sanitizer may run a thread of its own")

    def slept():
        before = context_switches(mnt.pid)
        threading.Event().wait(1.2)
        return context_switches(mnt.pid) == before

    eventually(slept, "a second with no wakeup")


def test_full_filesystem(mount, shm):
    require_namespaces()
    small = shm / "small"
    small.mkdir()
    sh('mount -t tmpfs -o size=8M tmpfs "$1"', small)
    try:
        mnt = mount("--arena", small / "arena", "-o", "size=1G")
        write(mnt / "x.npy", NEW)
        np.save(mnt / "large.npy", np.ones(2**18))
        with fails(errno.ENOSPC), open(small / "filler", "wb") as filler:
            shutil.copyfileobj(open("/dev/zero", "rb"), filler)  # noqa: SIM115
        with fails(errno.ENOSPC):
            np.save(mnt / "x.npy", np.ones(2**17))
        assert refusal(mnt, "x.npy") and read(mnt / "x.npy") == NEW
        os.unlink(mnt / "large.npy")
        np.save(mnt / "x.npy", np.ones(2**17))
        assert np.load(mnt / "x.npy").all()
    finally:
        sh('umount --lazy "$1"', small)
