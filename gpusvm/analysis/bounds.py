"""Bounds on a classifier's leave-one-out error that need no refitting. See docs/optimality.md."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpusvm.analysis.docstrings import fill_parameters
from gpusvm.analysis.fitted_attributes import FittedAttributes, FittedPairs
from gpusvm.analysis.reference_values import compute_squared_distances
from gpusvm.estimators.outliers import SVDD
from gpusvm.utils.arrays import Booleans, to_dense

BALL_TOLERANCE = 1e-7
"""As a fraction of the squared diameter."""


@dataclass(frozen=True)
class ErrorBounds:
    """Upper bounds on a classifier's leave-one-out error rate, as returned by `error_bounds`.

    Attributes
    ----------
    leave_one_out : float
        The number of support vectors divided by n, the number of rows with a positive weight.
    radius_margin : float or None
        D² / (M² n), which may exceed 1. This, `diameter` and `margin` are None except for `SVC(C=inf)`.
    diameter : float or None
        D, the diameter of the smallest ball in feature space that contains the rows.
    margin : float or None
        M = 1 / ‖w‖. With several class pairs, ‖w‖² is the sum over them.
    """

    leave_one_out: float
    radius_margin: float | None = None
    diameter: float | None = None
    margin: float | None = None


@fill_parameters
def error_bounds(
    model: Any, X: Any, y: Any, sample_weight: Any = None, *, device: str = "auto"
) -> ErrorBounds:
    """Bound the leave-one-out error of a fitted classifier, without refitting it.

    The bounds assume an optimal fit, a positive semi-definite kernel, and parameters that were not tuned on
    these rows. Each row with a positive weight counts once.

    Parameters
    ----------
    model : SVC or NuSVC
        A fitted classifier. For `NuSVC`, the bound is that of the `SVC` with the same solution.
    $training_samples
    y : array-like of shape (n_samples,)
        The labels that were passed to `fit`.
    $sample_weight
    device : str, default="auto"
        Where to compute the kernel sums and the enclosing ball: "auto", "cpu", "cuda" or "cuda:N".

    Returns
    -------
    ErrorBounds
        The support-vector bound and, for `SVC(C=inf)`, the radius-margin bound.

    Examples
    --------
    >>> from gpusvm import SVC, error_bounds
    >>> X, y = [[-3, -4], [-1, 0], [1, 0], [2, 1], [3, 4]], [0, 0, 1, 1, 1]
    >>> model = SVC(C=float("inf"), kernel="linear").fit(X, y)
    >>> bounds = error_bounds(model, X, y)
    >>> bounds.leave_one_out, round(bounds.diameter, 2), round(bounds.margin, 2)
    (0.4, 10.0, 1.0)
    """
    attributes = FittedAttributes(model, X, sample_weight, device)
    if attributes.svm_type not in ("SVC", "NuSVC"):
        raise TypeError(f"error_bounds takes a classifier, SVC or NuSVC; got a {attributes.svm_type}.")
    pairs = FittedPairs(attributes, y)
    has_weight = pairs.weights.max(axis=1) > 0
    row_count = int(has_weight.sum())
    leave_one_out = len(attributes.support) / row_count
    if attributes.svm_type != "SVC" or np.isfinite(model.C):
        return ErrorBounds(leave_one_out)
    squared_norm = float((pairs.multipliers * pairs.margins).sum())  # the intercepts cancel, as Σβ = 0
    diameter = _compute_diameter(attributes, has_weight)
    return ErrorBounds(leave_one_out, diameter**2 * squared_norm / row_count, diameter, squared_norm**-0.5)


def _compute_diameter(attributes: FittedAttributes, has_weight: Booleans) -> float:
    """The diameter of a ball that contains every weighted row, even though its centre is approximate."""
    fitted, device = attributes.fitted_kernel, attributes.device
    # The distance from any row to the farthest row is within a factor of two of the diameter.
    squared_distances = compute_squared_distances(fitted, attributes.support[:1], np.ones(1), device)
    ball = SVDD(
        nu=0,
        kernel=fitted.kernel.name,
        gamma=fitted.kernel.gamma,
        degree=fitted.kernel.degree,
        coef0=fitted.kernel.coef0,
        tol=BALL_TOLERANCE * float(squared_distances[has_weight].max()),
        device=device,
    ).fit(fitted.transformer.build_training_matrix(fitted.training_samples), sample_weight=has_weight)
    squared_distances = compute_squared_distances(fitted, ball.support_, to_dense(ball.dual_coef_)[0], device)
    return 2 * float(squared_distances[has_weight].max()) ** 0.5
