"""Transfers between the host and the GPU."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpusvm import SVC, SVDD, SVR, GridSearchCV, KernelRidge, OneClassSVM
from tests.backends.examples import make_blobs, make_wide_blobs


class ForeignTensor:
    """A third-party array that exposes only DLPack."""

    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


@pytest.mark.parametrize("wrap", [lambda rows: rows, ForeignTensor], ids=["cupy", "dlpack"])
def test_device_input_is_not_copied_to_the_host(wrap, emulated, cupy):
    """Only a sample, the support vectors and a few values per row may be transferred."""
    emulated.checked = False
    X, y = make_wide_blobs()
    rows = wrap(cupy.asarray(X))
    emulated.reset_counters()
    model = SVC(cache_size=1).fit(rows, y)
    labels = model.predict(rows)
    counters = emulated.counters
    support_bytes = X[model.support_].nbytes
    assert max(counters.bytes_to_host, counters.bytes_to_device) - support_bytes < X.nbytes / 3
    assert_array_equal(labels.get(), y)


def test_large_uploads_allocate_no_pinned_copy(emulated):
    emulated.checked = False
    X, y = make_wide_blobs()
    SVC(device="cuda", cache_size=1).fit(X, y).predict(X)
    assert emulated.counters.largest_pinned_bytes < X.nbytes / 4 < emulated.counters.bytes_to_device


@pytest.mark.parametrize(
    ("make_estimator", "grid", "scoring"),
    [
        (SVC, {"C": [1, 4], "gamma": [0.002]}, None),
        (SVC, {"C": [1]}, "roc_auc"),
        (SVR, {"epsilon": [0.4]}, "neg_mean_squared_error"),
    ],
)
def test_a_search_keeps_device_rows_on_the_device(make_estimator, grid, scoring, emulated, cupy, monkeypatch):
    monkeypatch.setattr("gpusvm.kernels.rows.SAMPLE_VALUES", 0)
    emulated.checked = False
    X, y = make_blobs(1200, 256, distance=30, dtype=np.float32)
    rows = cupy.asarray(X)
    emulated.reset_counters()
    search = GridSearchCV(make_estimator(), grid, scoring=scoring, cv=2, refit=False, error_score="raise")
    actual = search.fit(rows, y).cv_results_["mean_test_score"]
    assert max(emulated.counters.bytes_to_host, emulated.counters.bytes_to_device) < X.nbytes / 3
    expected = search.set_params(estimator__device="cpu").fit(X, y).cv_results_["mean_test_score"]
    assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("estimator", "grid", "options"),
    [
        (SVC(kernel="linear"), {"C": [0.1, 1]}, {}),
        (SVC(probability=True, random_state=0), {"C": [1]}, {"scoring": "neg_log_loss"}),
        (SVC(), {"C": [1]}, {"scoring": lambda model, X, y: np.mean(model.predict(X) == y)}),
        (SVC(), {"gamma": [0.1, 1]}, {"n_jobs": 2, "return_train_score": True}),
        (OneClassSVM(), {"nu": [0.2]}, {"scoring": "accuracy"}),
        (SVDD(), {"nu": [0.2]}, {"scoring": "accuracy"}),
        (KernelRidge(kernel="rbf"), {"alpha": [0.1, 1]}, {}),
    ],
)
def test_search_scores_match_for_host_and_second_gpu_input(estimator, grid, options, emulated, cupy):
    emulated.checked = False
    emulated.device_count = 2
    X, y = make_blobs(60, class_count=3)
    with cupy.cuda.Device(1):
        rows = cupy.asarray(X)
    search = GridSearchCV(estimator.set_params(tol=1e-7), grid, cv=2, error_score="raise", **options)
    actual, expected = (search.fit(data, y).cv_results_["mean_test_score"] for data in (rows, X))
    assert_allclose(actual, expected, atol=1e-5)
