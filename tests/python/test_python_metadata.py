"""An arena's metadata: merged by key, part of a commit, and carried by snapshots and import."""

import json
import os

import numpy as np
import pytest

import npyfs
from support.processes import Peer


def test_keys_are_merged_and_last(arena):
    assert arena.metadata == {}
    arena.set_metadata({"a": {"x": 1}, "b": "é\0", "c": None})
    arena.set_metadata({"a": {"y": np.float32(0.5)}, "d": np.arange(2)})
    expected = {"a": {"y": 0.5}, "b": "é\0", "c": None, "d": [0, 1]}
    assert arena.metadata == npyfs.open(arena.path).metadata == expected
    assert list(arena) == []
    arena.clear()
    assert arena.metadata == expected


def test_it_changes_with_its_transaction_or_not_at_all(arena):
    arena.set_metadata({"old": 1, "kept": 2})
    before = arena.version()
    with arena.transaction() as changes:
        changes.set_metadata({"step": 1, "brief": True})
        changes["x"] = np.arange(3)
        changes.set_metadata({"step": 2})
        changes.remove_metadata("old")
        changes.remove_metadata("brief")
        assert arena.metadata == {"old": 1, "kept": 2}
    assert (arena.metadata, arena.version()) == ({"kept": 2, "step": 2}, before + 1)

    held = arena.share("held", (1,), "int8")
    with pytest.raises(OSError, match="holds"), arena.transaction() as changes:
        changes.set_metadata({"step": 3})
        del changes["held"]
    assert (arena.metadata["step"], held[0]) == (2, 0)


@pytest.mark.parametrize("value", [float("nan"), 2**63, object(), "\udc80"])
def test_what_json_cannot_hold_is_refused(arena, value):
    with pytest.raises((TypeError, ValueError)):
        arena.set_metadata({"fine": 1, "bad": value})
    assert arena.metadata == {}


def test_snapshots_and_freezes_keep_their_own(arena):
    arena.snapshot("none")
    arena.set_metadata({"step": 1})
    arena.snapshot("first")
    frozen = arena.freeze()
    arena.set_metadata({"step": 2})
    assert arena.open_snapshot("none").metadata == {}
    assert arena.open_snapshot("first").metadata == frozen.metadata == {"step": 1}


def set_keys(path, prefix):
    with npyfs.Arena(path) as arena:
        for number in range(100):
            arena.set_metadata({f"{prefix}{number}": number})


def test_rivals_lose_none_of_their_keys(arena):
    peers = [Peer() for _ in "abc"]
    try:
        for peer, prefix in zip(peers, "abc", strict=True):
            peer.start(set_keys, arena.path, prefix)
        for peer in peers:
            peer.result()
    finally:
        for peer in peers:
            peer.kill()
    assert arena.metadata == {f"{prefix}{n}": n for prefix in "abc" for n in range(100)}


def test_import_carries_it(cli, arena, tmp_path):
    tensor = {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]}
    header = json.dumps({"__metadata__": {"format": "pt"}, "w": tensor}).encode()
    (tmp_path / "m.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + b"\7")
    arena.set_metadata({"mine": 1})
    cli("import", arena.path, tmp_path / "m.safetensors")
    listed = json.loads(cli("ls", "--json", arena.path).stdout)
    assert listed["metadata"] == {"mine": 1, "format": "pt"}
    assert [tensor["name"] for tensor in listed["tensors"]] == ["w"]
    cli("check", arena.path)


def test_a_mount_neither_lists_nor_changes_its_file(mount, arena):
    arena.set_metadata({"step": 1})
    mnt = mount("--arena", arena.path)
    assert os.listdir(mnt) == []
    with pytest.raises(OSError, match="Read-only"):
        os.unlink(mnt / "%%npyfs/metadata")
    assert npyfs.open(mnt).metadata == {"step": 1}
