"""Other users and private mount namespaces. The functions that change a process are for peers."""

import ctypes
import os
import stat
import subprocess

from .mounts import require

NOBODY = 65534
CLONE_NEWNS = 0x20000


def require_root():
    require(os.geteuid() == 0, "needs root")


def require_namespaces():
    require_root()
    made = subprocess.run(["unshare", "--mount", "true"], check=False, capture_output=True)
    require(made.returncode == 0, "cannot make a mount namespace")


def enter_private_namespace():
    """Mounts that this process makes from now on are its own, and go away with it."""
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNS) != 0:
        raise OSError(ctypes.get_errno(), "unshare")
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)


def cover_with_tmpfs(folder):
    """In a private namespace, puts an empty filesystem over a folder."""
    subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", folder], check=True)


def use_own_fuse_device(folder, mode):
    """In a private namespace, binds a device node with this mode over /dev/fuse."""
    os.mkdir(folder)
    cover_with_tmpfs(folder)
    os.mknod(folder / "fuse", stat.S_IFCHR, os.stat("/dev/fuse").st_rdev)
    os.chmod(folder / "fuse", mode)
    subprocess.run(["mount", "--bind", folder / "fuse", "/dev/fuse"], check=True)


def become_nobody():
    os.chdir("/")
    os.setgroups([])
    os.setgid(NOBODY)
    os.setuid(NOBODY)
