"""Shared by the reference programs: the result type, explicit features and the call to cvxpy."""

from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike

from gpusvm.reference.docstrings import fill_program_docstring
from gpusvm.utils.arrays import Floats


@dataclass(frozen=True)
class Optimum:
    """The solution of a reference program.

    The decision function is `K(x, X) @ coefficients + intercept` for a dual, and
    `x @ coefficients + intercept` for a primal. For SVDD, see `svdd_dual`.

    Parameters
    ----------
    coefficients : ndarray of shape (n_samples,) or (n_features,)
        One per training row for a dual, and one per feature for a primal.
    intercept : float
        The constant term of the decision function.
    objective : float
        The optimal value, which is equal for a primal and its dual.
    values : ndarray of shape (n_samples,)
        The decision values, or the predictions, on the training rows.

    Attributes
    ----------
    coefficients, intercept, objective, values
        The parameters, read-only.

    Examples
    --------
    >>> import numpy as np
    >>> from gpusvm.reference import svc_primal
    >>> optimum = svc_primal(np.array([[0.0], [2]]), [0, 1])
    >>> optimum.coefficients.round(3), round(optimum.intercept, 3), round(optimum.objective, 3)
    (array([1.]), -1.0, 0.5)
    """

    coefficients: Floats
    intercept: float
    objective: float
    values: Floats


@fill_program_docstring
def features(K: ArrayLike) -> Floats:
    """Factorise a kernel matrix into explicit features.

    Parameters
    ----------
    $K

    Returns
    -------
    X : ndarray of shape (n_samples, rank)
        Features for which `X @ X.T` equals `K`, up to rounding.

    Examples
    --------
    >>> from gpusvm.reference import features
    >>> X = features([[2, 1], [1, 2]])
    >>> (X @ X.T).round(3).tolist()
    [[2.0, 1.0], [1.0, 2.0]]
    """
    eigenvalues, eigenvectors = scipy.linalg.eigh(np.asarray(K, float))
    rounding_error = len(eigenvalues) * np.finfo(float).eps * np.abs(eigenvalues).max()
    if eigenvalues[0] < -1e-6 * eigenvalues[-1]:
        raise ValueError(
            f"The kernel matrix has the eigenvalue {eigenvalues[0]:.3g}, so the program is not convex."
        )
    is_kept = eigenvalues >= min(rounding_error, eigenvalues[-1])
    return eigenvectors[:, is_kept] * np.sqrt(eigenvalues[is_kept])


def minimise_objective(objective: Any, constraints: list[Any] | None = None) -> float:
    problem = cp.Problem(cp.Minimize(objective), constraints)
    # Coefficients converge as the square root of the objective, so the defaults would leave four digits.
    problem.solve(cp.CLARABEL, tol_gap_abs=1e-12, tol_gap_rel=1e-12, tol_feas=1e-12)
    if problem.status not in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):
        raise ValueError(f"The program is {problem.status}: the classes are inseparable, or nu is too large.")
    return float(objective.value)


def build_squared_norm(coefficients: Any, K: Floats) -> Any:
    """Return βᵀKβ in a form that stays convex when rounding makes an eigenvalue of K negative."""
    return cp.sum_squares(features(K).T @ coefficients)


def build_optimum(rows: Floats, coefficients: Any, intercept: Any, objective: float) -> Optimum:
    return Optimum(coefficients, float(intercept), float(objective), rows @ coefficients + intercept)


def get_weights(sample_weight: ArrayLike | None, rows: Floats) -> Floats:
    return np.ones(len(rows)) if sample_weight is None else np.asarray(sample_weight, float)
