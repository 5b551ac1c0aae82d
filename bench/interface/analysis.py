"""Kernel matrices, certificates, error bounds and conversion to and from scikit-learn."""

from collections.abc import Iterator
from copy import deepcopy

import numpy as np
from sklearn.metrics.pairwise import pairwise_kernels

import gpusvm
from bench.interface.inputs import Inputs, Job
from gpusvm.kernels import Kernel


def generate_jobs(inputs: Inputs) -> Iterator[Job]:
    X = inputs.X
    y = inputs.y
    model = inputs.model
    device = inputs.device
    rows = X[inputs.slice_rows(0.4)]
    gamma = model.gamma_

    def compute_sklearn_kernel(rows: np.ndarray = rows) -> np.ndarray:
        return pairwise_kernels(rows, metric="rbf", gamma=gamma)

    peers = {"pairwise_kernels": compute_sklearn_kernel}
    yield Job("kernel_matrix", lambda: gpusvm.kernel_matrix(rows, gamma=gamma, device=device), peers)
    yield Job("Kernel", lambda: Kernel("rbf", gamma)(rows, rows), peers)
    yield Job(
        "check_mercer",
        lambda: gpusvm.check_mercer("rbf", X, gamma=gamma),
        {"eigvalsh": lambda: np.linalg.eigvalsh(compute_sklearn_kernel(X[:1000]))},
    )
    sklearn_model = model.to_sklearn()
    yield Job(
        "certify",
        lambda: gpusvm.certify(model, X, y),
        {"decision_function": lambda: sklearn_model.decision_function(X)},
    )
    labels = y[: len(rows)]
    hard_margin_model = gpusvm.SVC(C=np.inf, device=device).fit(rows, labels)
    yield Job("error_bounds", lambda: gpusvm.error_bounds(hard_margin_model, rows, labels, device=device))
    yield Job("to_sklearn", model.to_sklearn, {"deepcopy": lambda: deepcopy(sklearn_model)})
    yield Job(
        "from_sklearn",
        lambda: gpusvm.from_sklearn(sklearn_model),
        {"deepcopy": lambda: deepcopy(sklearn_model)},
    )
