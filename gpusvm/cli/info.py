"""`gpusvm info`: lists the devices, and runs an independently verified fit on each."""

import platform
from argparse import Namespace
from collections.abc import Iterator
from importlib.metadata import version

import joblib
import numpy as np

import gpusvm
from gpusvm.backends.discovery import find_gpus
from gpusvm.cli import console
from gpusvm.utils.memory import get_free_host_memory

CHECK_ROWS = 600
CHECK_TOLERANCE = 1e-3


def run(options: Namespace) -> int:
    """Return 1 if a usable device fails its self-check, and otherwise 0."""
    console.check_device(options.device)
    libraries = ", ".join(f"{name} {version(name)}" for name in ("numpy", "scipy", "scikit-learn", "numba"))
    print(f"gpusvm {gpusvm.__version__}, Python {platform.python_version()}, {libraries}")
    gpus = find_gpus()
    has_failed = False
    for device, description in _describe_devices(gpus.usable):
        if options.device in ("auto", device, device.partition(":")[0]):
            with console.show_progress(f"checking {device}", quiet=False):
                has_passed, details = _run_self_check(device)
            print(f"{device}: {description}; self-check {'passed' if has_passed else 'FAILED'} ({details})")
            has_failed |= not has_passed
    if options.device == "auto":
        for reason in gpus.unsupported.values() if gpus.usable else [gpus.unavailable_reason]:
            print(f"cuda: not usable: {' '.join(reason.split())}")
    return int(has_failed)


def _describe_devices(gpu_indices: list[int]) -> Iterator[tuple[str, str]]:
    yield "cpu", f"{joblib.cpu_count()} cores, {get_free_host_memory() / 2**30:.1f} GiB free"
    for index in gpu_indices:
        import cupy

        with cupy.cuda.Device(index) as device:
            name = cupy.cuda.runtime.getDeviceProperties(index)["name"].decode()
            free_gib = cupy.cuda.runtime.memGetInfo()[0] / 2**30
            capability = int(device.compute_capability) / 10
        yield f"cuda:{index}", f"{name}, compute capability {capability}, {free_gib:.1f} GiB free"


def _run_self_check(device: str) -> tuple[bool, str]:
    """Train and predict on the device, and compare both with float64 on the host."""
    X = np.random.default_rng(0).standard_normal((CHECK_ROWS, 4)).astype(np.float32)
    y = X[:, 0] * X[:, 1] > 0
    try:
        model = gpusvm.SVC(tol=CHECK_TOLERANCE, device=device).fit(X, y)
        values = model.decision_function(X)
    except Exception as error:  # any driver or compiler error is reported as the result
        return False, " ".join(f"{type(error).__name__}: {error}".split())
    gap = gpusvm.certify(model, X, y).kkt_gap
    kernel = gpusvm.kernels.Kernel("rbf", model.gamma_)(X, model.support_vectors_)
    difference = abs(values - kernel @ model.dual_coef_[0] - model.intercept_).max()
    has_passed = gap <= 1.01 * CHECK_TOLERANCE and difference <= CHECK_TOLERANCE
    return has_passed, f"KKT gap {gap:.1e}, prediction error {difference:.1e}"
