"""The primal and dual programs of ε-SVR, ν-SVR and kernel ridge regression."""

import cvxpy as cp
import numpy as np
import scipy.linalg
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
def svr_dual(
    K: Floats, y: Floats, C: float = 1.0, epsilon: float = 0.1, sample_weight: ArrayLike | None = None
) -> Optimum:
    """Maximise yᵀβ − ε‖β‖₁ − ½ βᵀKβ, over |β| ≤ Cw and Σβ = 0.

    Parameters
    ----------
    $K
    $targets
    $C
    $epsilon
    $sample_weight

    $dual_returns

    Examples
    --------
    >>> import numpy as np
    >>> from gpusvm.reference import svr_dual
    >>> X = np.array([[0.0], [2]])
    >>> optimum = svr_dual(X @ X.T, np.array([1.0, 3]), epsilon=0.5)
    >>> optimum.values.round(3)
    array([1.5, 2.5])
    """
    beta = cp.Variable(len(K))
    balance = cp.sum(beta) == 0
    box = cp.abs(beta) <= C * get_weights(sample_weight, K)
    objective = -minimise_objective(
        build_squared_norm(beta, K) / 2 - y @ beta + epsilon * cp.norm1(beta), [balance, box]
    )
    return build_optimum(K, beta.value, balance.dual_value, objective)


@fill_program_docstring
def svr_primal(
    X: Floats, y: Floats, C: float = 1.0, epsilon: float = 0.1, sample_weight: ArrayLike | None = None
) -> Optimum:
    """Minimise ½‖v‖² + C Σ w max(0, |v·x + b − y| − ε).

    Parameters
    ----------
    $X
    $targets
    $C
    $epsilon
    $sample_weight

    $primal_returns

    Examples
    --------
    >>> import numpy as np
    >>> from gpusvm.reference import svr_primal
    >>> X = np.array([[0.0], [2]])
    >>> optimum = svr_primal(X, np.array([1.0, 3]), epsilon=0.5)
    >>> optimum.values.round(3)
    array([1.5, 2.5])
    """
    normal, intercept = cp.Variable(X.shape[1]), cp.Variable()
    loss = get_weights(sample_weight, X) @ cp.pos(cp.abs(X @ normal + intercept - y) - epsilon)
    objective = minimise_objective(cp.sum_squares(normal) / 2 + C * loss)
    return build_optimum(X, normal.value, intercept.value, objective)


@fill_program_docstring
def nu_svr_dual(
    K: Floats, y: Floats, C: float = 1.0, nu: float = 0.5, sample_weight: ArrayLike | None = None
) -> Optimum:
    """Maximise yᵀβ − ½ βᵀKβ, over |β| ≤ Cw, Σβ = 0 and ‖β‖₁ ≤ CνΣw.

    Parameters
    ----------
    $K
    $targets
    $C
    $nu
    $sample_weight

    $dual_returns

    Examples
    --------
    >>> import numpy as np
    >>> from gpusvm.reference import nu_svr_dual
    >>> X = np.array([[0.0], [2]])
    >>> optimum = nu_svr_dual(X @ X.T, np.array([1.0, 3]), C=10)
    >>> optimum.values.round(3)
    array([1., 3.])
    """
    weights = get_weights(sample_weight, K)
    beta = cp.Variable(len(K))
    balance = cp.sum(beta) == 0
    bounds = [cp.abs(beta) <= C * weights, cp.norm1(beta) <= C * nu * weights.sum()]
    objective = -minimise_objective(build_squared_norm(beta, K) / 2 - y @ beta, [balance, *bounds])
    return build_optimum(K, beta.value, balance.dual_value, objective)


@fill_program_docstring
def nu_svr_primal(
    X: Floats, y: Floats, C: float = 1.0, nu: float = 0.5, sample_weight: ArrayLike | None = None
) -> Optimum:
    """Minimise ½‖v‖² + C (νεΣw + Σ w max(0, |v·x + b − y| − ε)), over ε ≥ 0 too.

    Parameters
    ----------
    $X
    $targets
    $C
    $nu
    $sample_weight

    $primal_returns

    Examples
    --------
    >>> import numpy as np
    >>> from gpusvm.reference import nu_svr_primal
    >>> X = np.array([[0.0], [2]])
    >>> optimum = nu_svr_primal(X, np.array([1.0, 3]), C=10)
    >>> optimum.values.round(3)
    array([1., 3.])
    """
    weights = get_weights(sample_weight, X)
    normal, intercept = cp.Variable(X.shape[1]), cp.Variable()
    epsilon = cp.Variable(nonneg=True)
    loss = weights @ cp.pos(cp.abs(X @ normal + intercept - y) - epsilon)
    objective = minimise_objective(cp.sum_squares(normal) / 2 + C * (nu * weights.sum() * epsilon + loss))
    return build_optimum(X, normal.value, intercept.value, objective)


@fill_program_docstring
def kernel_ridge_dual(
    K: Floats, y: Floats, alpha: float = 1.0, sample_weight: ArrayLike | None = None
) -> Optimum:
    """Solve (WK + αI)β = Wy, with the weights on the diagonal of W.

    Parameters
    ----------
    $K
    $targets
    $alpha
    $sample_weight

    $dual_returns

    Examples
    --------
    >>> import numpy as np
    >>> from gpusvm.reference import kernel_ridge_dual
    >>> X = np.array([[0.0], [2]])
    >>> optimum = kernel_ridge_dual(X @ X.T, np.array([0.0, 5]))
    >>> optimum.values.round(3)
    array([0., 4.])
    """
    weights = get_weights(sample_weight, K)
    beta = scipy.linalg.solve(weights[:, None] * K + alpha * np.eye(len(K)), weights * y)
    return build_optimum(K, beta, 0.0, alpha * beta @ y)


@fill_program_docstring
def kernel_ridge_primal(
    X: Floats, y: Floats, alpha: float = 1.0, sample_weight: ArrayLike | None = None
) -> Optimum:
    """Minimise Σ w (v·x − y)² + α‖v‖².

    Parameters
    ----------
    $X
    $targets
    $alpha
    $sample_weight

    $primal_returns

    Examples
    --------
    >>> import numpy as np
    >>> from gpusvm.reference import kernel_ridge_primal
    >>> X = np.array([[0.0], [2]])
    >>> optimum = kernel_ridge_primal(X, np.array([0.0, 5]))
    >>> optimum.values.round(3)
    array([0., 4.])
    """
    normal = cp.Variable(X.shape[1])
    objective = minimise_objective(
        get_weights(sample_weight, X) @ cp.square(X @ normal - y) + alpha * cp.sum_squares(normal)
    )
    return build_optimum(X, normal.value, 0.0, objective)
