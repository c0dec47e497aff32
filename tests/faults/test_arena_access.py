"""An arena is its owner's, and nothing that another user left in /dev/shm is taken for one."""

import os
import stat
import subprocess

import numpy as np
import pytest

import npyfs
from support.users import NOBODY, require_root

OWNER, TEAM = 65001, 65002


def become(user, groups):
    os.chdir("/")
    os.umask(0)
    os.setgroups(groups)
    os.setgid(user)
    os.setuid(user)


def put(path, value):
    npyfs.Arena(path)["x"] = np.full(100_000, value)


def get(path):
    return int(npyfs.Arena(path)["x"][-1])


@pytest.fixture
def public(shm):
    """A folder like /dev/shm itself."""
    require_root()
    put(shm / "warm-up", 0)  # Imports all that the other users could not read.
    shm.chmod(0o1777)
    return shm


@pytest.fixture
def user(new_peer, public):
    def start(uid, *groups):
        peer = new_peer()
        peer(become, uid, groups)
        return peer

    return start


def test_a_new_arena_is_private_whatever_the_umask(public, user):
    user(OWNER)(put, public / "job", 1)
    assert stat.S_IMODE((public / "job").stat().st_mode) == 0o700
    assert {stat.S_IMODE(file.stat().st_mode) for file in (public / "job").iterdir()} == {0o600}
    with pytest.raises(PermissionError):
        user(NOBODY)(get, public / "job")


def open_to_team(path):
    """As npyfs(5) says."""
    subprocess.run(["chgrp", "-R", str(TEAM), path], check=True)
    subprocess.run(["chmod", "-R", "g+rwX", path], check=True)


def test_its_owner_can_open_it_to_a_group(public, user):
    owner, colleague, stranger = user(OWNER, TEAM), user(NOBODY, TEAM), user(NOBODY)
    owner(put, public / "job", 1)
    owner(open_to_team, public / "job")
    assert colleague(get, public / "job") == 1
    colleague(put, public / "job", 2)
    assert owner(get, public / "job") == 2
    with pytest.raises(PermissionError):
        stranger(get, public / "job")


def save_over_and_beside(mnt):
    for name in "run/x", "run/y", "z":
        np.save(mnt / f"{name}.npy", np.full(3, 2))
    os.rename(mnt / "run/y.npy", mnt / "x.npy")


def test_a_member_of_that_group_can_save_through_a_mount(public, user, mount):
    """The kernel judges by modes and owners alone, whoever runs the daemon."""
    owner = user(OWNER, TEAM)
    owner(fill_run, public / "job")
    (public / "mnt").mkdir()
    owner(open_to_team, public / "job")
    mnt = mount(
        "-o", "allow_other", "--arena", public / "job", at=public / "mnt", extra_groups=[TEAM]
    )
    with pytest.raises(PermissionError):
        user(NOBODY)(save_over_and_beside, mnt.path)
    for member in user(NOBODY, TEAM), owner:
        member(save_over_and_beside, mnt.path)
    assert owner(get, public / "job") == 2


def fill_run(path):
    npyfs.Arena(path)["run/x"] = np.zeros(3)


@pytest.mark.parametrize("victim", [0, OWNER])
@pytest.mark.parametrize("path", ["link", "link/job"])
def test_a_planted_link_is_not_followed(public, user, victim, path):
    target = public / "private"
    user(victim)(os.mkdir, target, 0o700)
    user(NOBODY)(os.symlink, target, public / "link")
    with pytest.raises(PermissionError, match="not followed|denied"):
        user(victim)(put, public / path, 1)
    assert os.listdir(target) == []


@pytest.mark.parametrize("victim", [0, OWNER])
@pytest.mark.parametrize("path", ["folder", "folder/job", "arena", "team"])
def test_a_planted_folder_is_not_adopted(public, user, victim, path):
    planter = user(NOBODY, TEAM)
    planter(os.mkdir, public / "folder", 0o777)
    planter(os.mkdir, public / "team", 0o770)
    planter(open_to_team, public / "team")
    planter(put, public / "arena", 7)
    subprocess.run(["chmod", "-R", "a+rwX", public / "arena"], check=True)

    with pytest.raises(PermissionError, match="belongs to"):
        user(victim, TEAM)(put, public / path, 1)
    assert os.listdir(public / "folder") == os.listdir(public / "team") == []
    assert planter(get, public / "arena") == 7


def test_ones_own_link_is_followed(public, user):
    owner = user(OWNER)
    owner(put, public / "job", 1)
    owner(os.symlink, "job", public / "latest")
    assert owner(get, public / "latest") == 1


@pytest.mark.parametrize("name", ["heap", "leases", "catalog", "npyfs-arena"])
def test_a_link_inside_an_arena_is_not_followed(shm, name):
    put(shm / "job", 1)
    (shm / "job" / name).rename(shm / "elsewhere")
    (shm / "job" / name).symlink_to(shm / "elsewhere")
    with pytest.raises(OSError, match=name):
        get(shm / "job")
