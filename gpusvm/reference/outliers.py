"""The primal and dual programs of the one-class SVM and SVDD."""

import cvxpy as cp
import numpy as np
from numpy.typing import ArrayLike

from gpusvm.reference.docstrings import fill_program_docstring
from gpusvm.reference.program import (
    Optimum,
    build_optimum,
    build_squared_norm,
    get_weights,
    minimise_objective,
)
from gpusvm.utils.arrays import Floats


@fill_program_docstring
def one_class_dual(K: Floats, nu: float = 0.5, sample_weight: ArrayLike | None = None) -> Optimum:
    """Maximise −½ αᵀKα, over 0 ≤ α ≤ w and Σα = νΣw.

    Parameters
    ----------
    $K
    $nu
    $sample_weight

    $dual_returns

    Examples
    --------
    >>> import numpy as np
    >>> from gpusvm.reference import one_class_dual
    >>> X = np.array([[1.0], [3]])
    >>> optimum = one_class_dual(X @ X.T, nu=0.25)
    >>> round(optimum.intercept, 3)
    -0.5
    """
    weights = get_weights(sample_weight, K)
    alpha = cp.Variable(len(K), nonneg=True)
    total = cp.sum(alpha) == nu * weights.sum()
    objective = -minimise_objective(build_squared_norm(alpha, K) / 2, [total, alpha <= weights])
    return build_optimum(K, alpha.value, total.dual_value, objective)


@fill_program_docstring
def one_class_primal(X: Floats, nu: float = 0.5, sample_weight: ArrayLike | None = None) -> Optimum:
    """Minimise ½‖v‖² + νbΣw + Σ w max(0, −(v·x + b)).

    Parameters
    ----------
    $X
    $nu
    $sample_weight

    $primal_returns

    Examples
    --------
    >>> import numpy as np
    >>> from gpusvm.reference import one_class_primal
    >>> X = np.array([[1.0], [3]])
    >>> optimum = one_class_primal(X, nu=0.25)
    >>> round(optimum.intercept, 3)
    -0.5
    """
    weights = get_weights(sample_weight, X)
    normal, intercept = cp.Variable(X.shape[1]), cp.Variable()
    loss = weights @ cp.pos(-(X @ normal + intercept))
    objective = minimise_objective(cp.sum_squares(normal) / 2 + nu * weights.sum() * intercept + loss)
    return build_optimum(X, normal.value, intercept.value, objective)


@fill_program_docstring
def svdd_dual(K: Floats, nu: float = 0.0, sample_weight: ArrayLike | None = None) -> Optimum:
    """Maximise Σ αK(x, x) − αᵀKα, over 0 ≤ α ≤ w / (νΣw) and Σα = 1. `nu=0` is the hard ball.

    The centre is Σ αφ(x), `intercept` is the squared radius, and `values` is the squared radius minus each
    squared distance from the centre.

    Parameters
    ----------
    $K
    $svdd_nu
    $sample_weight

    $dual_returns

    Examples
    --------
    >>> import numpy as np
    >>> from gpusvm.reference import svdd_dual
    >>> X = np.array([[0.0], [10]])
    >>> optimum = svdd_dual(X @ X.T)
    >>> round(optimum.intercept, 3)
    25.0
    """
    weights = get_weights(sample_weight, K)
    alpha = cp.Variable(len(K), nonneg=True)
    total = cp.sum(alpha) == 1
    box = alpha <= weights / (nu * weights.sum()) if nu else cp.multiply(weights == 0, alpha) == 0
    objective = -minimise_objective(build_squared_norm(alpha, K) - np.diag(K) @ alpha, [total, box])
    coefficients = np.asarray(alpha.value)
    squared_radius = float(total.dual_value + coefficients @ K @ coefficients)
    squared_distances = np.diag(K) - 2 * K @ coefficients + coefficients @ K @ coefficients
    return Optimum(coefficients, squared_radius, objective, squared_radius - squared_distances)


@fill_program_docstring
def svdd_primal(X: Floats, nu: float = 0.0, sample_weight: ArrayLike | None = None) -> Optimum:
    """Minimise R² + Σ w max(0, ‖x − c‖² − R²) / (νΣw).

    `coefficients` is the centre c, and `intercept` is R².

    Parameters
    ----------
    $X
    $svdd_nu
    $sample_weight

    $primal_returns

    Examples
    --------
    >>> import numpy as np
    >>> from gpusvm.reference import svdd_primal
    >>> X = np.array([[0.0], [10]])
    >>> optimum = svdd_primal(X)
    >>> round(optimum.intercept, 3)
    25.0
    """
    weights = get_weights(sample_weight, X)
    # The constraints are linear in offset = R² − ‖c‖².
    centre = cp.Variable(X.shape[1])
    offset = cp.Variable()
    squared_radius = offset + cp.sum_squares(centre)
    excess = (X**2).sum(axis=1) - 2 * X @ centre - offset
    if nu:
        objective = minimise_objective(squared_radius + weights @ cp.pos(excess) / (nu * weights.sum()))
    else:
        objective = minimise_objective(squared_radius, [excess[weights > 0] <= 0])
    return Optimum(np.asarray(centre.value), float(squared_radius.value), objective, -excess.value)
