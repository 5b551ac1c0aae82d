"""The primal and dual programs of C-SVC and ν-SVC."""

from dataclasses import replace
from typing import Any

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
def svc_dual(K: Floats, y: ArrayLike, C: float = 1.0, sample_weight: ArrayLike | None = None) -> Optimum:
    """Maximise Σα − ½ βᵀKβ with β = yα, over 0 ≤ α ≤ Cw and Σβ = 0. `C=inf` is the hard margin.

    Parameters
    ----------
    $K
    $labels
    $C
    $sample_weight

    $dual_returns

    Examples
    --------
    >>> import numpy as np
    >>> from gpusvm.reference import svc_dual
    >>> X = np.array([[0.0], [2]])
    >>> optimum = svc_dual(X @ X.T, [0, 1])
    >>> optimum.values.round(3)
    array([-1.,  1.])
    """
    signs = _encode_labels(y)
    weights = get_weights(sample_weight, K)
    alpha = cp.Variable(len(K), nonneg=True)
    beta = cp.multiply(signs, alpha)
    balance = cp.sum(beta) == 0
    box = alpha <= C * weights if np.isfinite(C) else cp.multiply(weights == 0, alpha) == 0
    objective = -minimise_objective(build_squared_norm(beta, K) / 2 - cp.sum(alpha), [balance, box])
    return build_optimum(K, beta.value, balance.dual_value, objective)


@fill_program_docstring
def svc_primal(X: Floats, y: ArrayLike, C: float = 1.0, sample_weight: ArrayLike | None = None) -> Optimum:
    """Minimise ½‖v‖² + C Σ w max(0, 1 − y(v·x + b)). `C=inf` is the hard margin.

    Parameters
    ----------
    $X
    $labels
    $C
    $sample_weight

    $primal_returns

    Examples
    --------
    >>> import numpy as np
    >>> from gpusvm.reference import svc_primal
    >>> X = np.array([[0.0], [2]])
    >>> optimum = svc_primal(X, [0, 1])
    >>> optimum.values.round(3)
    array([-1.,  1.])
    """
    weights = get_weights(sample_weight, X)
    normal, intercept = cp.Variable(X.shape[1]), cp.Variable()
    margins = cp.multiply(_encode_labels(y), X @ normal + intercept)
    if np.isfinite(C):
        objective = minimise_objective(cp.sum_squares(normal) / 2 + C * weights @ cp.pos(1 - margins))
    else:
        objective = minimise_objective(cp.sum_squares(normal) / 2, [margins[weights > 0] >= 1])
    return build_optimum(X, normal.value, intercept.value, objective)


@fill_program_docstring
def nu_svc_dual(K: Floats, y: ArrayLike, nu: float = 0.5, sample_weight: ArrayLike | None = None) -> Optimum:
    """Maximise −½ βᵀKβ with β = yα, over 0 ≤ α ≤ w, Σβ = 0 and Σα = νΣw; then scale to a margin of 1.

    Parameters
    ----------
    $K
    $labels
    $nu
    $sample_weight

    $dual_returns

    Examples
    --------
    >>> import numpy as np
    >>> from gpusvm.reference import nu_svc_dual
    >>> X = np.array([[0.0], [2]])
    >>> optimum = nu_svc_dual(X @ X.T, [0, 1])
    >>> optimum.values.round(3)
    array([-1.,  1.])
    """
    signs = _encode_labels(y)
    weights = get_weights(sample_weight, K)
    alpha = cp.Variable(len(K), nonneg=True)
    beta = cp.multiply(signs, alpha)
    balance = cp.sum(beta) == 0
    total = cp.sum(alpha) == nu * weights.sum()
    objective = -minimise_objective(build_squared_norm(beta, K) / 2, [balance, total, alpha <= weights])
    optimum = build_optimum(K, beta.value, balance.dual_value, objective)
    return _scale_to_unit_margin(optimum, -total.dual_value)


@fill_program_docstring
def nu_svc_primal(
    X: Floats, y: ArrayLike, nu: float = 0.5, sample_weight: ArrayLike | None = None
) -> Optimum:
    """Minimise ½‖v‖² − νρΣw + Σ w max(0, ρ − y(v·x + b)); then scale to a margin ρ of 1.

    Parameters
    ----------
    $X
    $labels
    $nu
    $sample_weight

    $primal_returns

    Examples
    --------
    >>> import numpy as np
    >>> from gpusvm.reference import nu_svc_primal
    >>> X = np.array([[0.0], [2]])
    >>> optimum = nu_svc_primal(X, [0, 1])
    >>> optimum.values.round(3)
    array([-1.,  1.])
    """
    weights = get_weights(sample_weight, X)
    normal, intercept = cp.Variable(X.shape[1]), cp.Variable()
    margin = cp.Variable()
    loss = weights @ cp.pos(margin - cp.multiply(_encode_labels(y), X @ normal + intercept))
    objective = minimise_objective(cp.sum_squares(normal) / 2 - nu * weights.sum() * margin + loss)
    return _scale_to_unit_margin(build_optimum(X, normal.value, intercept.value, objective), margin.value)


def _scale_to_unit_margin(optimum: Optimum, margin: Any) -> Optimum:
    if margin < 1e-9:
        raise ValueError("The margin is zero: nu is too small for classes that overlap this much.")
    return replace(
        optimum,
        coefficients=optimum.coefficients / margin,
        intercept=float(optimum.intercept / margin),
        objective=float(optimum.objective / margin**2),
        values=optimum.values / margin,
    )


def _encode_labels(y: ArrayLike) -> Floats:
    classes, codes = np.unique(np.asarray(y), return_inverse=True)
    if len(classes) != 2:
        raise ValueError(f"The reference takes two classes; got {len(classes)}.")
    return 2.0 * codes - 1
