"""Writes that would succeed and then not be what the file reads as."""

import errno

import numpy as np

from support.files import fails, write


def test_a_models_own_text_file_does_not_feed(mount, tmp_path):
    model = tmp_path / "model"
    model.mkdir()
    np.savez(model / "weights.npz", w=np.zeros(2))
    (model / "config.json").write_text("{}")
    (model / "labels.txt").write_text("1\n2\n")
    mnt = mount("-o", f"overlay={tmp_path / 'edits'}", model)
    with fails(errno.EROFS):
        write(mnt / "labels.txt", b"3\n4\n")
    assert (mnt / "labels.txt").read_text() == "1\n2\n" and not (mnt / "labels.npy").exists()

    write(mnt / "labels.csv", b"3\n4\n")
    assert np.load(mnt / "labels.npy").tolist() == [3, 4]
