"""Numba compilation, cached on disk where possible."""

import hashlib
import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.codegen import get_host_cpu_features
from numba.core.serialize import dumps


def _get_register_bytes() -> int:
    """Return the SIMD register width of Numba's target. A generic target has no features, on any host."""
    configured = numba.config.CPU_FEATURES  # type: ignore[attr-defined]
    features = (get_host_cpu_features() if configured is None else configured).split(",")
    return 64 if "+avx512f" in features else 32 if "+avx" in features else 16


REGISTER_BYTES = _get_register_bytes()


def compile_cached(function: Callable | None = None, **options: Any) -> Any:
    """`numba.njit` for a function that Python calls. It releases the GIL, and is cached if possible."""
    if function is None:
        return partial(compile_cached, **options)
    directory = Path(function.__code__.co_filename).parent
    function.__qualname__ += f"_{_hash_sources(directory)}_{REGISTER_BYTES}"  # part of its cache file names
    options |= {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    dispatcher: Any = numba.njit(**options)(function)
    if dispatcher is not function:  # `njit` returns the function itself if the JIT is disabled
        with suppress(RuntimeError):  # no cache directory is writable
            dispatcher._cache = _OptionalCache(function)  # noqa: SLF001
    return dispatcher


# For code that allocates nothing. It omits reference counting, which causes contention between threads.
compile_entry_point: Any = partial(compile_cached, _nrt=False)
compile_inner: Any = partial(
    numba.njit, _nrt=False, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True
)
"""For functions that only compiled code calls."""


class _OptionalCache(FunctionCache):
    """Numba's disk cache, in which a failed write or an invalid file only causes a recompilation."""

    def __init__(self, function: Callable) -> None:
        super().__init__(function)
        self._cache_file = _VerifiedCacheFile(
            self.cache_path, self._impl.filename_base, self._impl.locator.get_source_stamp()
        )

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):
            super().save_overload(sig, data)


class _VerifiedCacheFile(IndexDataCacheFile):
    """Stores each entry with its key and a checksum.

    Numba writes the index before the data file, without a lock. After a failed or concurrent write, the
    index can therefore refer to machine code for another signature or CPU.
    """

    def save(self, key: Any, data: Any) -> None:
        payload = dumps((key, data))
        super().save(key, (zlib.crc32(payload), payload))

    def load(self, key: Any) -> Any:
        with suppress(Exception):  # unpickling corrupt bytes can raise any exception
            if (entry := super().load(key)) and entry[0] == zlib.crc32(entry[1]):
                stored_key, data = pickle.loads(entry[1])
                return data if stored_key == key else None
        return None

    def _load_index(self) -> dict[Any, str]:
        with suppress(Exception):
            return super()._load_index()
        return {}


@cache
def _hash_sources(directory: Path) -> str:
    """Numba invalidates its cache when a function's file changes, but not when an imported one does."""
    backends = Path(__file__).parents[1] / "backends"
    sources = [backends / "records.py", backends / "constants.py", *sorted(directory.glob("*.py"))]
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()[:12]
