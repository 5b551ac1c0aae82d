"""Data sets and estimators that the device tests share."""

import numpy as np
import pytest

from gpusvm import SVC, KernelRidge

ESTIMATOR_FACTORIES = {
    "SVC": lambda device: SVC(tol=1e-8, device=device),
    "linear SVC": lambda device: SVC(kernel="linear", tol=1e-8, device=device),
    "KernelRidge": lambda device: KernelRidge(kernel="rbf", device=device),
}
for_each_estimator = pytest.mark.parametrize(
    "make_estimator", ESTIMATOR_FACTORIES.values(), ids=ESTIMATOR_FACTORIES
)


def make_blobs(row_count=40, width=4, class_count=2, distance=2.0, dtype=np.float64):
    y = np.arange(row_count) % class_count
    X = np.random.default_rng(0).normal(size=(row_count, width))
    X[np.arange(row_count), y] += distance
    return X.astype(dtype), y


def make_wide_blobs():
    """Return well-separated rows that are wide enough to cache and too many for one working set."""
    return make_blobs(1600, 192, distance=30, dtype=np.float32)
