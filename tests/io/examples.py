"""A small fitted estimator of each kind. `python -m tests.io.examples` saves those that have no file yet.

The files in the `version_*` directories are never rewritten: they represent models that users have saved.
"""

from pathlib import Path
from typing import Any

import networkx
import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gpusvm
from gpusvm.kernels import Spectrum, WeisfeilerLehman
from gpusvm.utils.versioning import STATE_VERSION

DATA_DIRECTORY = Path(__file__).parent
CURRENT_VERSION_DIRECTORY = DATA_DIRECTORY / f"version_{STATE_VERSION}"
X = np.cos(np.arange(72.0).reshape(24, 3) ** 2)
VALUES = X[:, 0] - X[:, 1] ** 2
NAMES = np.array(["ash", "=birch", "cèdre"])[X.argmax(axis=1)]
SIGNS = np.where(X[:, 0] > 0, 1, -1)
TABLE = pd.DataFrame({"size": np.where(X[:, 1] > 0.9, np.nan, X[:, 0]), "tree": NAMES, "depth": X[:, 2]})
WORDS = ["".join("acgt"[int(2 + 1.9 * value)] for value in [*row, *row[::-1]]) for row in X]
GRAPHS = [networkx.cycle_graph(n) if n % 2 else networkx.star_graph(n) for n in range(3, 9)]

EXAMPLES: dict[str, tuple[Any, Any, Any]] = {
    "svc": (gpusvm.SVC(probability=True, class_weight={"ash": 2}, random_state=0), X, NAMES),
    "nu-svc-sparse": (gpusvm.NuSVC(kernel="poly"), scipy.sparse.csr_array(X * (X > 0), dtype="f"), SIGNS),
    "svc-precomputed": (gpusvm.SVC(kernel="precomputed"), X @ X.T, SIGNS > 0),
    "svc-strings": (gpusvm.SVC(kernel=Spectrum(2)), WORDS, NAMES.astype(object)),
    "svr": (gpusvm.SVR(), pd.DataFrame(X, columns=[*"abc"]), np.c_[VALUES, SIGNS]),
    "nu-svr": (gpusvm.NuSVR(kernel="linear"), X, VALUES),
    "one-class": (gpusvm.OneClassSVM(kernel="laplacian", nu=0.3), X, None),
    "svdd": (gpusvm.SVDD(kernel="linear", nu=0.3), X, None),
    "kernel-ridge": (gpusvm.KernelRidge(kernel="rbf"), X, VALUES),
    "kernel-ridge-chi2": (gpusvm.KernelRidge(kernel="chi2"), abs(X), VALUES),
    "kernel-ridge-graphs": (gpusvm.KernelRidge(kernel=WeisfeilerLehman(1)), GRAPHS, np.arange(6.0)),
    "grid-search": (
        gpusvm.GridSearchCV(
            make_pipeline(StandardScaler(), gpusvm.SVC()), {"svc__C": [1, np.inf]}, cv=StratifiedKFold(2)
        ),
        X,
        SIGNS,
    ),
    "auto-svc": (gpusvm.AutoSVC(probability=True, cv=2), TABLE, np.where(SIGNS > 0, "up", "down")),
    "auto-svr": (gpusvm.AutoSVR(impute="neighbours", scaling="standard", cv=2), TABLE, VALUES),
}
CALLABLE_EXAMPLES: dict[str, tuple[Any, Any, Any]] = {
    "svc-callable": (gpusvm.SVC(kernel=rbf_kernel), X, NAMES),
    "kernel-ridge-pairwise": (gpusvm.KernelRidge(kernel=np.dot), X, VALUES),
}
"""These hold functions, so they can only be pickled."""


def compute_outputs(model: Any, name: str) -> dict[str, list[Any]]:
    """The output of each prediction method on the rows of example `name`."""
    methods = (
        method for method in ("predict", "decision_function", "predict_proba") if hasattr(model, method)
    )
    rows = (EXAMPLES | CALLABLE_EXAMPLES)[name][1]
    return {method: getattr(model, method)(rows).tolist() for method in methods}


if __name__ == "__main__":
    CURRENT_VERSION_DIRECTORY.mkdir(exist_ok=True)
    for name, (estimator, rows, targets) in EXAMPLES.items():
        if not (path := CURRENT_VERSION_DIRECTORY / f"{name}.model").exists():
            estimator.fit(rows, targets)
            gpusvm.save(estimator, path, notes=compute_outputs(estimator, name))
