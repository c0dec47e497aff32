"""A folder as one model.safetensors."""

import os
import subprocess

import numpy as np
from bounds import daemon_of, fill, kib_field
from pairs import MIB, mounted, on_fresh_mount, paired, scratch, seconds, stir_memory

import npyfs


def fill_gib(path):
    with npyfs.Arena(path) as arena:
        arena.update(dict.fromkeys((f"large{i}.weight" for i in range(256)), np.ones(MIB, "f4")))
    return path


def copy(source, target):
    stir_memory(1024 * MIB)
    time = seconds(lambda: subprocess.run(["cp", source, target], check=True))
    target.unlink()
    return time


def model_copy(folder):
    """cp of a 1 GiB model.safetensors out of an arena | cp of that file from tmpfs"""
    with scratch(folder) as path, mounted(fill_gib(path / "arena")) as mount:
        view, file, out = mount / "model.safetensors", path / "file", path / "out"
        subprocess.run(["cp", view, file], check=True)
        return paired(lambda: copy(view, out), lambda: copy(file, out), 10)


def model_stat(folder):
    """The first stat of model.safetensors over 10,000 tensors | 50 ms"""
    with scratch(folder) as path:
        arena = fill(path / "arena", 10_000)
        return [
            (on_fresh_mount(lambda mount: os.stat(mount / "model.safetensors"), arena), 0.05)
            for _ in range(7)
        ]


def model_memory(folder):
    """Private memory with 1 GiB in 10,256 tensors open and read as model.safetensors | 64 MiB"""
    with scratch(folder) as path, mounted(fill(fill_gib(path / "arena"), 10_000)) as mount:
        with open(mount / "model.safetensors", "rb", buffering=0) as file:
            while file.read(MIB):
                pass
            return [(kib_field(daemon_of(mount) / "status", "RssAnon"), 64 * MIB)]


TARGETS = {model_copy: 1.2, model_stat: 1, model_memory: 1}
