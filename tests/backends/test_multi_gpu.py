"""Device placement on a host with several GPUs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpusvm import SVC, kernel_matrix
from tests.backends.examples import for_each_estimator, make_blobs


@for_each_estimator
def test_only_the_requested_device_index_is_used(make_estimator, emulated, cupy):
    emulated.device_count = 2
    X, y = make_blobs(class_count=3)
    model = make_estimator("cuda:1").fit(X, y)
    assert_allclose(model.predict(X), make_estimator("cpu").fit(X, y).predict(X), atol=1e-6)
    assert (model.report_.device, cupy.cuda.runtime.getDevice()) == ("cuda:1", 0)
    assert emulated.pools[0].used + emulated.pools[0].cached == 0


def test_cuda_selects_the_current_device(emulated, cupy):
    emulated.device_count = 2
    with cupy.cuda.Device(1):
        assert SVC(device="cuda").fit(*make_blobs()).report_.device == "cuda:1"


def test_current_device_is_restored_after_an_error(emulated, cupy):
    emulated.device_count = 2
    X, y = make_blobs()
    with pytest.raises(ValueError, match="NaN"):
        SVC(device="cuda:1").fit(X * np.nan, y)
    assert cupy.cuda.runtime.getDevice() == 0
    with pytest.raises(ValueError, match="sees 2 GPU"):
        SVC(device="cuda:2").fit(X, y)


@for_each_estimator
@pytest.mark.parametrize(
    ("device", "expected_device"), [("auto", "cuda:1"), ("cuda:0", "cuda:0"), ("cpu", "cpu")]
)
def test_results_return_to_the_device_of_the_input(make_estimator, device, expected_device, emulated, cupy):
    emulated.device_count = 2
    X, y = make_blobs(300, class_count=3, distance=8)
    with cupy.cuda.Device(1):
        rows = cupy.asarray(X)
    model = make_estimator(device).fit(rows, y)
    predictions = model.predict(rows)
    assert (model.report_.device, predictions.device.id, cupy.cuda.runtime.getDevice()) == (
        expected_device,
        1,
        0,
    )
    assert_allclose(predictions.get(), make_estimator("cpu").fit(X, y).predict(X), atol=1e-5)


def test_kernel_matrix_accepts_inputs_on_two_devices(emulated, cupy):
    emulated.device_count = 2
    X, _ = make_blobs(300)
    with cupy.cuda.Device(1):
        rows = cupy.asarray(X[:5])
    matrix = kernel_matrix(rows, cupy.asarray(X))
    assert matrix.device.id == 1
    assert_allclose(matrix.get(), kernel_matrix(X[:5], X, device="cpu"), atol=1e-12)
