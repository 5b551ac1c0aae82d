"""Device selection, and the fallback to the CPU when no GPU is usable."""

import multiprocessing
import pickle
import sys
import warnings

import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpusvm import SVC, GridSearchCV, backends
from gpusvm.backends import choose_backend, discovery
from tests.backends.examples import make_blobs

LARGE_WORK = 1e12


@pytest.fixture
def installed_driver(monkeypatch):
    """Report an installed NVIDIA driver, and reset the warn-once state."""
    monkeypatch.setattr(discovery, "is_driver_installed", lambda: True)
    discovery.warn_if_gpu_is_unusable.cache_clear()
    yield
    discovery.warn_if_gpu_is_unusable.cache_clear()


def record_auto_devices():
    """Return the devices that "auto" selects for two large jobs, and the warning messages."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        names = {choose_backend("auto", LARGE_WORK).name for _ in range(2)}
    return names, [str(warning.message) for warning in caught]


def test_auto_does_not_initialise_cuda_for_a_small_problem(emulated):
    X, y = make_blobs()
    model = SVC().fit(X, y)
    model.predict(X)
    assert (model.report_.device, emulated.initialized_pid) == ("cpu", None)


def test_auto_selects_the_gpu_for_a_large_problem(emulated, monkeypatch):
    assert record_auto_devices() == ({"cuda:0"}, [])
    X, y = make_blobs()
    monkeypatch.setattr(backends, "MIN_GPU_WORK", len(X) * X.size)
    assert SVC().fit(X, y).report_.device == "cuda:0"
    assert SVC().fit(X[1:], y[1:]).report_.device == "cpu"


def test_without_cupy_auto_warns_once_and_cuda_raises_with_install_hint(installed_driver, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    names, (warning,) = record_auto_devices()
    assert names == {"cpu"} and "[cuda12] or [cuda13]" in warning
    with pytest.raises(RuntimeError, match=r"needs a GPU.*\[cuda12\] or \[cuda13\]"):
        SVC(device="cuda").fit(*make_blobs())


def test_auto_does_not_warn_without_a_driver(installed_driver, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr(discovery, "is_driver_installed", lambda: False)
    assert record_auto_devices() == ({"cpu"}, [])


def test_without_visible_gpus_auto_does_not_warn_and_cuda_raises(emulated, installed_driver):
    emulated.device_count = 0
    assert record_auto_devices() == ({"cpu"}, [])
    with pytest.raises(RuntimeError, match="no CUDA-capable device"):
        SVC(device="cuda").fit(*make_blobs())


def test_auto_skips_a_gpu_older_than_turing(emulated, installed_driver):
    emulated.compute_capability = 70
    names, (warning,) = record_auto_devices()
    assert names == {"cpu"} and "7.0" in warning


@pytest.mark.parametrize(
    ("component", "name"),
    [("nvrtc", "NVRTC"), ("cudart", "the CUDA headers"), ("cublas", "cuBLAS"), ("cusolver", "cuSOLVER")],
)
def test_message_names_the_missing_toolkit_component(
    component, name, emulated, installed_driver, monkeypatch
):
    emulated.missing_components = {component}
    monkeypatch.setattr(backends, "MIN_GPU_WORK", 0)
    X, y = make_blobs(class_count=3)
    hint = rf'cannot find {name}\. Run: pip install "cupy-cuda13x\[ctk\]"'
    with pytest.warns(RuntimeWarning, match=hint) as caught:
        models = [SVC().fit(X, y) for _ in range(2)]
    assert len(caught) == 1
    assert_array_equal(models[1].dual_coef_, SVC(device="cpu").fit(X, y).dual_coef_)
    with pytest.raises(RuntimeError, match=hint):
        SVC(device="cuda").fit(X, y)


@pytest.mark.parametrize("unsupported", [0, 1])
def test_unsupported_gpu_is_never_selected(unsupported, emulated, installed_driver):
    emulated.device_count = 2
    emulated.compute_capabilities = {unsupported: 61}
    X, y = make_blobs()
    usable = f"cuda:{1 - unsupported}"
    assert record_auto_devices() == ({usable}, [])
    assert SVC(device="cuda").fit(X, y).report_.device == usable
    with pytest.raises(RuntimeError, match=rf"cuda:{unsupported} has compute capability 6\.1.*{usable}"):
        SVC(device=f"cuda:{unsupported}").fit(X, y)


def test_search_uses_only_supported_gpus(emulated):
    emulated.device_count = 3
    emulated.compute_capabilities = {1: 61}
    emulated.checked = False
    search = GridSearchCV(SVC(device="cuda"), {"gamma": [0.1, 0.3, 1]}, cv=2, n_jobs=3, error_score="raise")
    assert search.fit(*make_blobs()).best_score_ > 0.5
    assert 1 not in emulated.pools


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_falls_back_to_the_cpu(emulated, installed_driver):
    X, y = make_blobs()
    model = SVC(device="cuda").fit(X, y)
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send((*record_auto_devices(), model.predict(X))))
    child.start()
    sender.close()
    names, (warning,), labels = receiver.recv()
    child.join()
    assert names == {"cpu"} and "fork" in warning
    assert_array_equal(labels, model.predict(X))


def test_a_model_trained_on_a_gpu_predicts_on_the_cpu(emulated):
    X, y = make_blobs(class_count=3)
    model = SVC(device="cuda").fit(X, y)
    expected = model.decision_function(X)
    emulated.reset_counters()
    emulated.device_count = 0
    for estimator in (model, pickle.loads(pickle.dumps(model))):
        assert_allclose(estimator.decision_function(X), expected, atol=1e-10)
    assert emulated.counters.launches == 0
