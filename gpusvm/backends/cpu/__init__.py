"""The CPU backend: Numba-compiled loops run on a thread pool."""
