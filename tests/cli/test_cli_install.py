"""make install, uninstall, dist and deb, and what they install."""

import os
import re
import shutil
import subprocess
import tarfile

import numpy as np
import pytest
from cli_support import SANITIZED, save_safetensors, small_model

from support import BUILD, PROGRAM, ROOT
from support.arrays import assert_same
from support.processes import require_tools, sh
from support.users import require_namespaces

pytestmark = pytest.mark.skipif(SANITIZED, reason="nobody installs a build with a sanitizer")

CLIENT = r"""
#include <npyfs.h>
int main(int argc, char **argv)
{
    npyfs_provider *store;
    npyfs_tensor *tensor;
    if (argc < 2 || npyfs_provider_open(argv[1], NULL, &store) ||
        npyfs_provider_load(store, NULL, "fc.weight", &tensor))
        return 1;
    printf("%d\n", (int)npyfs_tensor_bytes(tensor));
}
"""


def make(*args, folder=ROOT, build=BUILD):
    # The flags of a make that runs the tests are not meant for this one.
    environment = {key: value for key, value in os.environ.items() if not key.startswith("MAKE")}
    command = ["make", "--silent", "-C", folder, f"BUILD={os.path.relpath(build, folder)}", *args]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def files_in(folder):
    found = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return {str(path.relative_to(folder)) for path in found}


def assert_mounts_a_model(mount, program, folder):
    tensors = small_model(folder / "model.safetensors")
    mnt = mount(folder / "model.safetensors", program=program, cwd=folder)
    assert os.path.samefile(f"/proc/{mnt.pid}/exe", program)
    assert_same(np.load(mnt / "fc.weight.npy"), tensors["fc.weight"])


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("prefix")
    make("install", f"PREFIX={prefix}", "LDCONFIG=true")
    return prefix


def test_a_staged_install_is_whole_and_uninstalls(tmp_path):
    stage = tmp_path / "a stage"
    make("install", f"DESTDIR={stage}", "PREFIX=/opt/n")
    installed = files_in(stage / "opt/n")
    assert len(installed) == len(files_in(stage))
    assert installed >= {
        "bin/npyfs",
        "sbin/mount.fuse.npyfs",
        "include/npyfs.h",
        "share/bash-completion/completions/npyfs",
        "share/doc/npyfs/NOTICE",
        "share/zsh/site-functions/_npyfs",
        *(f"share/man/man{section}/npyfs.{section}" for section in "157"),
    }
    for name in installed:
        path = stage / "opt/n" / name
        assert path.exists() and not (path.is_symlink() and os.readlink(path).startswith("/"))
    assert "prefix=/opt/n\n" in (stage / "opt/n/lib/pkgconfig/npyfs.pc").read_text()

    make("install", f"DESTDIR={stage}", "PREFIX=/opt/n")
    (stage / "opt/n/bin/other").touch()
    make("uninstall", f"DESTDIR={stage}", "PREFIX=/opt/n")
    assert files_in(stage) == {"opt/n/bin/other"} and not list(stage.rglob("*npyfs*"))


def test_every_function_has_a_page(prefix):
    exported = sh('nm -D --defined-only "$1"', prefix / "lib/libnpyfs.so").stdout
    functions = set(re.findall(r" T (npyfs_\w+)", exported))
    assert len(functions) > 40
    assert functions <= {page.stem for page in (prefix / "share/man/man3").iterdir()}


@pytest.mark.parametrize(
    "link",
    [
        '$(pkg-config --libs npyfs) -Wl,-rpath,"$1/lib"',
        "$(pkg-config --static --libs npyfs | sed s/-lnpyfs/-l:libnpyfs.a/)",
    ],
    ids=["shared", "static"],
)
def test_a_program_builds_with_pkg_config(prefix, tmp_path, link):
    small_model(tmp_path / "m")
    (tmp_path / "client.c").write_text(CLIENT)
    script = f"""export PKG_CONFIG_PATH=$1/lib/pkgconfig
        cc $(pkg-config --cflags npyfs) client.c {link} && ./a.out m"""
    assert sh(script, prefix, cwd=tmp_path).stdout == "128\n"


def test_mount_finds_the_helper_and_reads_fstab(prefix, mount, tmp_path):
    require_namespaces()
    tensors = small_model(tmp_path / "ls")
    (tmp_path / "fstab").write_text(
        f"{tmp_path}/ls {tmp_path}/model fuse.npyfs ro,noauto,nofail,user,_netdev,noatime 0 0\n"
        f"none {tmp_path}/scratch fuse.npyfs defaults,size=1M,allow_other 0 0\n"
    )
    script = """
        set -e
        cp "$(command -v umount)" .
        mkdir model scratch sbin
        ln -s "$1/sbin/mount.fuse.npyfs" sbin/
        mount --bind sbin /sbin
        trap './umount -q model scratch' EXIT
        mount --fake -T fstab "$PWD/model"
        [ -z "$(ls model)" ]
        mount -nsv -T fstab "$PWD/model" > /dev/null
        mount -T fstab "$PWD/scratch"
        cp model/fc.bias.npy scratch/x.npy
        cp scratch/x.npy .
        findmnt -no FSTYPE scratch
    """
    done = sh('unshare --mount sh -c "$@"', script, "sh", prefix, cwd=tmp_path)
    assert done.stdout == "fuse.npyfs\n"
    assert_same(np.load(tmp_path / "x.npy"), tensors["fc.bias"])


def test_the_tarball_builds_and_mounts_a_model(mount, tmp_path):
    pytest.importorskip("numpy", minversion="2", reason="one of the two runs builds it")
    make("dist", build=tmp_path)
    (tarball,) = tmp_path.glob("npyfs-*.tar.gz")
    with tarfile.open(tarball) as archive:
        assert not [
            name for name in archive.getnames() if re.search(r"/(build|\.git|__pycache__)/", name)
        ]
    sh('tar -xf "$1"', tarball, cwd=tmp_path)
    source = tmp_path / tarball.name.removesuffix(".tar.gz")
    settings = ["CFLAGS=-O0", f"PREFIX={tmp_path}/prefix", "LDCONFIG=true"]
    make("-j2", "install", *settings, folder=source, build=source / "build")
    shutil.rmtree(source)
    assert_mounts_a_model(mount, tmp_path / "prefix/bin/npyfs", tmp_path)


def test_the_debian_package_mounts_a_model(mount, tmp_path, build_lock):
    if not shutil.which("dpkg-shlibdeps"):
        pytest.skip("dpkg-dev is not installed")
    make("deb")
    package = max(BUILD.glob("npyfs_*.deb"), key=os.path.getmtime)
    depends = sh('dpkg-deb --field "$1" Depends', package).stdout
    for name in ("libc6", "libfuse3", "libjansson", "libsqlite3", "zlib1g", "fuse3"):
        assert re.search(f"(^|, ){name}", depends)
    assert {line.split()[1] for line in sh('dpkg-deb -c "$1"', package).stdout.splitlines()} == {
        "root/root"
    }

    root = tmp_path / "root"
    sh(
        'dpkg-deb --raw-extract "$1" "$2" && cd "$2" && md5sum --quiet -c DEBIAN/md5sums',
        package,
        root,
    )
    assert all((root / name).exists() for name in files_in(root))
    assert (root / "usr/share/man/man3/npyfs_arena_put.3.gz").is_symlink()
    assert_mounts_a_model(mount, root / "usr/bin/npyfs", tmp_path)


BASH = """
    . "$1"; shift
    COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
    _npyfs "$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
    printf '%s\\n' "${COMPREPLY[@]}"
"""

# zsh completes only at a prompt, so this types into one and has it print the line.
ZSH = r"""
    zmodload zsh/zpty
    zpty shell zsh -f -i
    zpty -w shell "fpath=(${1:h} \$fpath); autoload compinit; compinit -u -D"
    zpty -w shell 'say() { print -r "<""<$BUFFER>"">" }; zle -N say; bindkey "^T" say; echo RE""ADY'
    zpty -r shell line '*READY*'
    zpty -w -n shell "$2"$'\t\x14'
    zpty -r shell line '*<<*>>*'
    print -r -- ${${line##*<<}%%>>*}
    zpty -d shell
"""


@pytest.mark.parametrize("shell", ["bash", "zsh"])
@pytest.mark.parametrize(
    ("typed", "completed"),
    [
        ("exp", "export"),
        ("ls --j", "--json"),
        ("export m --app", "--append"),
        ("-o ro,nos", "ro,nosync"),
        ("show --json m fc.w", "fc.weight"),
        ("export m out.npz fc.w", "fc.weight"),
        ("import arena m odd", r"odd\ \$\(name\)"),
    ],
)
def test_completion(prefix, tmp_path, shell, typed, completed):
    require_tools(shell)
    save_safetensors(
        tmp_path / "m", dict.fromkeys(["fc.weight", "fc.bias", "odd $(name)"], np.ones(1))
    )
    if shell == "bash":
        args = [BASH, prefix / "share/bash-completion/completions/npyfs", PROGRAM, *typed.split()]
        assert sh(*args, cwd=tmp_path).stdout == completed + "\n"
    else:
        args = [ZSH, prefix / "share/zsh/site-functions/_npyfs", f"{PROGRAM} {typed}"]
        line = sh(*args, shell="zsh", cwd=tmp_path, timeout=60).stdout
        assert line.rstrip("\n ,").endswith(f" {completed}")
