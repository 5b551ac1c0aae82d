"""Seeded random problems over SVM types, kernels, scales, offsets, weights and array formats."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.base import is_classifier
from sklearn.exceptions import ConvergenceWarning

import gpusvm
from gpusvm.kernels import Kernel

SVM_TYPES = ("SVC", "SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "SVDD", "KernelRidge")
KERNELS = ("rbf", "rbf", "rbf", "linear", "linear", "poly", "sigmoid", "laplacian", "cosine", "precomputed")
EXPECTED_ERRORS = (
    "cannot separate",
    "every target within epsilon",
    "nu is infeasible",
    "overflow",
    "same class",
)
"""Substrings of the errors that a random problem can legitimately raise."""
ACCEPTABLE_OUTCOMES = ("optimal", "warned", "refused")


@dataclass(frozen=True)
class Problem:
    model: Any
    X: Any
    y: np.ndarray
    weights: np.ndarray | None
    description: str


def generate_problem(seed: int, max_rows: int) -> Problem:
    rng = np.random.default_rng(seed)
    svm_type = _choose_option(rng, *SVM_TYPES)
    kernel = _choose_option(rng, *KERNELS)
    row_count = int(_sample_log_uniform(rng, 4, max_rows))
    feature_count = _choose_option(rng, 1, 2, 2, 3, 5, 10, 30, 100, 400)
    distribution = _choose_option(
        rng, "normal", "normal", "heavy-tailed", "binary", "repeated", "sparse", "clustered"
    )
    X = _sample_points(rng, distribution, row_count, feature_count)
    y = _sample_targets(rng, svm_type, X)

    scale = _choose_option(rng, 1, 1, 1, 1, 1, 1e-6, 1e-2, 30, "uneven")
    offset = _choose_option(rng, 0, 0, 0, 0, 0, 3, 1e4, 1e8)
    X = X * (10 ** rng.uniform(-3, 2, feature_count) if scale == "uneven" else scale)
    gamma = _choose_option(rng, 0.01, 0.1, 1, 1, 1, 10, 100) / (X.var(axis=0).sum() or 1)
    X += offset
    if kernel == "precomputed":
        X = Kernel("rbf", gamma)(X, X)
    if offset < 1e8 and rng.random() < 0.5:
        X = X.astype(np.float32)
    converters: list[Any] = [np.asarray, np.asarray, np.asfortranarray]
    if kernel != "precomputed":
        converters.append(scipy.sparse.csr_array)
    convert = _choose_option(rng, *converters)

    parameters = _sample_parameters(rng, svm_type) | {"kernel": kernel}
    if kernel in ("rbf", "laplacian") and rng.random() < 0.6:
        parameters["gamma"] = float(f"{gamma:.3g}")
    if kernel in ("poly", "sigmoid"):
        parameters |= {"degree": _choose_option(rng, 1, 2, 3, 5), "coef0": _choose_option(rng, 0, 1, 1, -1)}
    weighting = _choose_option(rng, "no", "no", "no", "integer", "uneven", "tiny")
    description = (
        f"{svm_type}(**{parameters}) on {row_count} × {feature_count} {distribution} rows, "
        f"scale {scale}, offset {offset:g}, {X.dtype} {convert.__name__}, {weighting} weights"
    )
    model = getattr(gpusvm, svm_type)(**parameters)
    return Problem(model, convert(X), y, _sample_weights(rng, weighting, row_count), description)


def evaluate_problem(problem: Problem) -> tuple[str, str]:
    """Fit `problem`, and return the outcome and its details. Only `ACCEPTABLE_OUTCOMES` are correct."""
    model = problem.model
    X = problem.X
    y = problem.y
    weights = problem.weights
    try:
        with warnings.catch_warnings(record=True, action="error") as caught:
            warnings.simplefilter("always", ConvergenceWarning)
            model.fit(X, y, weights)
            values = getattr(model, "decision_function", model.predict)(X)
            gap = gpusvm.certify(model, X, y, weights).kkt_gap
    except Exception as error:
        is_expected = isinstance(error, ValueError) and any(
            message in str(error) for message in EXPECTED_ERRORS
        )
        return "refused" if is_expected else "crashed", repr(error)

    report = model.report_
    tol = model.tol * (abs(y).max() if isinstance(model, gpusvm.KernelRidge) else 1)
    details = f"certified gap {gap:.3g}, reported {report.kkt_gap:.3g}, tol {tol:.3g}, {report.steps} steps"
    if not np.isfinite(values).all():
        return "not finite", details
    if report.converged == bool(caught):
        return "wrong warning", details
    if not report.converged:
        return "warned", f"{details}. {caught[0].message}"
    # The certificate is itself computed in float64, from residuals at the size of the targets.
    max_gap = 1.01 * tol + 2 * np.spacing(float(abs(y).max()))
    return "optimal" if gap <= max_gap else "false convergence", details


def _sample_points(
    rng: np.random.Generator, distribution: str, row_count: int, feature_count: int
) -> np.ndarray:
    X = rng.normal(size=(row_count, feature_count))
    match distribution:
        case "heavy-tailed":
            return rng.standard_t(2, X.shape)
        case "binary":
            return (X > 0.5).astype(float)
        case "repeated":
            return X[rng.integers(max(2, row_count // 5), size=row_count)]
        case "sparse":
            return X * (rng.random(X.shape) < 0.15)
        case "clustered":
            return X + 10 * rng.normal(size=(8, feature_count))[rng.integers(8, size=row_count)]
    return X


def _sample_targets(rng: np.random.Generator, svm_type: str, X: np.ndarray) -> np.ndarray:
    signal = X @ rng.normal(size=X.shape[1])
    signal = (signal - signal.mean()) / (signal.std() or 1)
    signal += _choose_option(rng, 0, 0.1, 0.5, 10) * rng.normal(size=len(X))
    if not is_classifier(getattr(gpusvm, svm_type)()):
        y = np.sin(signal) * _choose_option(rng, 1, 1, 1, 1e-3, 1e3) + _choose_option(rng, 0, 0, 0, 1e6)
        return np.column_stack([y, signal]) if rng.random() < 0.15 else y
    class_count = min(_choose_option(rng, 2, 2, 2, 3, 7), len(X))
    ranks = np.argsort(np.argsort(signal, kind="stable"))
    labels = (class_count * (ranks / len(X)) ** _choose_option(rng, 1, 1, 4)).astype(int)
    labels[ranks.argmax()] = class_count - 1
    return labels


def _sample_parameters(rng: np.random.Generator, svm_type: str) -> dict[str, Any]:
    parameters: dict[str, Any] = {"cache_size": 1} if rng.random() < 0.2 else {}
    if svm_type == "KernelRidge":
        return parameters | {"alpha": _choose_option(rng, 1e-6, 1e-2, 1, 1, 100)}
    parameters["tol"] = _choose_option(rng, 1e-3, 1e-3, 1e-3, 1e-3, 1e-1, 1e-6, 1e-9)
    if rng.random() < 0.1:
        parameters["shrinking"] = False
    if svm_type in ("SVC", "SVR", "NuSVR"):
        hard_margin = [] if svm_type == "NuSVR" else [np.inf]
        parameters["C"] = _choose_option(rng, 1e-6, 0.1, 1, 1, 1, 1, 10, 10, 1e3, *hard_margin)
    if svm_type not in ("SVC", "SVR"):
        max_nu = [] if svm_type == "NuSVC" else [1.0]
        parameters["nu"] = _choose_option(rng, 1e-4, 0.05, 0.2, 0.2, 0.5, 0.5, *max_nu)
    if svm_type == "SVR":
        parameters["epsilon"] = _choose_option(rng, 0, 0.01, 0.1, 0.1, 1)
    if svm_type in ("SVC", "NuSVC") and rng.random() < 0.3:
        parameters |= _choose_option(
            rng, {"class_weight": "balanced"}, {"probability": True, "random_state": 0}
        )
    return parameters


def _sample_weights(rng: np.random.Generator, weighting: str, row_count: int) -> np.ndarray | None:
    match weighting:
        case "integer":
            return np.r_[1.0, rng.integers(4, size=row_count - 1)]
        case "uneven":
            return 10 ** rng.uniform(-6, 1, row_count)
        case "tiny":
            return rng.uniform(0.5, 1.5, row_count) / row_count
    return None


def _choose_option(rng: np.random.Generator, *options: Any) -> Any:
    return options[rng.integers(len(options))]


def _sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return low * (high / low) ** rng.random()
