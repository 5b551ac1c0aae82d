"""Output files are replaced atomically."""

import errno
import os

import pytest

from gpusvm import SVC, io
from gpusvm.io.streams import write_text

X, y = [[0.0], [1.0]], [0, 1]
WRITERS = {
    "data": lambda path: io.write_libsvm(X, y, path),
    "model": lambda path: io.write_libsvm_model(SVC().fit(X, y), path),
    "ranges": lambda path: io.write_ranges(io.Ranges.of(X), path),
    "saved": lambda path: io.save(SVC().fit(X, y), path),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_full_disk_keeps_the_old_file(tmp_path, monkeypatch, writer) -> None:
    def raise_disk_full(_: int) -> None:
        raise OSError(errno.ENOSPC, "No space left on device")

    (path := tmp_path / "file").write_text("old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space") as caught:
        WRITERS[writer](path)
    assert caught.value.filename == str(path)
    assert path.read_text() == "old" and os.listdir(tmp_path) == ["file"]


@pytest.mark.parametrize("name", ["file", "file.gz"])
def test_interrupted_write_keeps_the_old_file(tmp_path, name) -> None:
    (path := tmp_path / name).write_text("old")
    with pytest.raises(KeyboardInterrupt), write_text(path) as file:
        file.write("new" * 10**5)
        assert path.read_text() == "old"  # the content that a crash here would leave
        raise KeyboardInterrupt
    assert path.read_text() == "old" and os.listdir(tmp_path) == [name]


def test_links_and_permissions_are_kept(tmp_path) -> None:
    (private := tmp_path / "private").touch(0o600)
    (link := tmp_path / "link").symlink_to(private)
    with write_text(link) as file:
        file.write("new")
    assert link.is_symlink() and private.read_text() == "new"
    assert private.stat().st_mode & 0o777 == 0o600
