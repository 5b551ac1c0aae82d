"""The compile cache: an unwritable, corrupt or foreign file only causes a recompilation."""

import errno
from pathlib import Path
from typing import Any

import numba
import pytest
from numba.core.caching import IndexDataCacheFile

from gpusvm.utils import jit


@pytest.fixture(autouse=True)
def cache_directory(monkeypatch, tmp_path) -> Path:
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path


def create_dispatcher() -> Any:
    """Return a function with nothing compiled in memory, as in a new process."""

    def triple_value(value):
        return 3 * value

    return jit.compile_cached(triple_value)


def is_loaded_from_cache(value: float = 2) -> bool:
    dispatcher = create_dispatcher()
    assert dispatcher(value) == 3 * value
    return bool(dispatcher.stats.cache_hits)


def raise_disk_full(*_: Any) -> None:
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize("method", ["_save_index", "_save_data"])
def test_failed_write_is_ignored(monkeypatch, method) -> None:
    monkeypatch.setattr(IndexDataCacheFile, method, raise_disk_full)
    assert not is_loaded_from_cache()


@pytest.mark.parametrize(
    ("pattern", "corrupt_bytes"),
    [
        ("*.nbi", lambda content: content[:-20]),
        ("*.nbc", lambda content: content[:-20]),
        ("*.nbc", lambda content: content[:1000] + bytes(500) + content[1500:]),
    ],
)
def test_corrupt_file_is_replaced(cache_directory, pattern, corrupt_bytes) -> None:
    assert not is_loaded_from_cache()
    (path,) = cache_directory.rglob(pattern)
    path.write_bytes(corrupt_bytes(path.read_bytes()))
    assert not is_loaded_from_cache()
    assert is_loaded_from_cache()


def test_data_file_of_another_key_is_not_loaded(cache_directory, monkeypatch) -> None:
    assert not is_loaded_from_cache(2)
    next(cache_directory.rglob("*.nbi")).unlink()
    with monkeypatch.context() as patch:  # the new index then refers to the integer version's file
        patch.setattr(IndexDataCacheFile, "_save_data", raise_disk_full)
        assert not is_loaded_from_cache(0.5)
    assert not is_loaded_from_cache(0.5)


def test_cache_key_includes_the_register_width(monkeypatch) -> None:
    assert not is_loaded_from_cache()
    monkeypatch.setattr(jit, "REGISTER_BYTES", 2 * jit.REGISTER_BYTES)
    assert not is_loaded_from_cache()


@pytest.mark.parametrize(("features", "expected"), [(None, 64), ("", 16), ("+sse2,+avx", 32)])
def test_register_width_follows_the_compilation_target(monkeypatch, features, expected) -> None:
    monkeypatch.setattr(jit, "get_host_cpu_features", lambda: "+avx,+avx512f")
    monkeypatch.setattr(numba.config, "CPU_FEATURES", features)
    assert jit._get_register_bytes() == expected
