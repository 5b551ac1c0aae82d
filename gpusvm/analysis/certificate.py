"""How far a fitted model is from optimal, recomputed in float64 with none of the solver's code.

docs/optimality.md defines both gaps for each SVM type.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpusvm.analysis.constraints import SoftConstraints
from gpusvm.analysis.docstrings import fill_parameters
from gpusvm.analysis.fitted_attributes import FittedAttributes, FittedPairs
from gpusvm.analysis.reference_values import compute_squared_distances
from gpusvm.utils.arrays import Floats


@dataclass(frozen=True)
class Certificate:
    """The distance of a fitted model from its optimum, as returned by `certify`.

    Both gaps are in the units of the model's `dual_coef_`, and are infinite if that is infeasible.

    Attributes
    ----------
    kkt_gap : float
        The worst violation of the optimality conditions, in units of the decision value, over all class
        pairs or outputs. The model's `tol` bounds it.
    duality_gap : float
        The absolute difference of the primal and dual objectives, summed over the class pairs or outputs.
    """

    kkt_gap: float
    duality_gap: float


INFEASIBLE = Certificate(np.inf, np.inf)


@fill_parameters
def certify(
    model: Any, X: Any, y: Any = None, sample_weight: Any = None, *, device: str = "cpu"
) -> Certificate:
    """Measure the optimality of a fitted estimator, from its public attributes alone.

    This costs one float64 prediction of the training samples, and never stores the kernel matrix.

    Parameters
    ----------
    model : SVC, NuSVC, SVR, NuSVR, OneClassSVM, SVDD or KernelRidge
        Fitted by gpusvm, scikit-learn, scikit-learn-intelex or cuML.
    $training_samples
    y : array-like of shape (n_samples,) or (n_samples, n_outputs), default=None
        The labels or targets that were passed to `fit`. `OneClassSVM` and `SVDD` ignore it.
    $sample_weight
    device : str, default="cpu"
        Where to compute the float64 kernel sums: "auto", "cpu", "cuda" or "cuda:N".

    Returns
    -------
    Certificate
        The KKT gap and the duality gap.

    Examples
    --------
    >>> from gpusvm import SVC, certify
    >>> X, y = [[0, 0], [0, 1], [2, 0], [2, 2]], [0, 0, 1, 1]
    >>> model = SVC(tol=1e-6).fit(X, y)
    >>> certify(model, X, y).kkt_gap <= 1e-6
    True
    """
    attributes = FittedAttributes(model, X, sample_weight, device)
    if not (np.isfinite(attributes.coefficients).all() and np.isfinite(attributes.intercepts).all()):
        return INFEASIBLE
    return _CERTIFIERS[attributes.svm_type](attributes, y)


def _certify_svc(attributes: FittedAttributes, y: Any) -> Certificate:
    C = attributes.model.C
    pairs = FittedPairs(attributes, y)
    constraints = _build_pair_constraints(attributes, pairs, _compute_upper_bounds(pairs.weights, C))
    if not constraints.is_feasible():
        return INFEASIBLE
    gaps = constraints.compute_duality_gaps() if np.isfinite(C) else _compute_hard_margin_gaps(constraints)
    return _combine_gaps(constraints.compute_kkt_gaps(), gaps)


def _compute_hard_margin_gaps(constraints: SoftConstraints) -> Floats:
    """The duality gaps, with the hyperplane scaled up until every row has a margin of at least 1."""
    violations = constraints.find_maxima(-constraints.slacks, constraints.upper_bounds > 0)
    min_margins = 1 - np.maximum(violations, 0)
    if (min_margins <= 0).any():
        return np.array([np.inf])
    squared_norms = constraints.sum_values(constraints.multipliers * (constraints.slacks + 1))
    scaling_costs = squared_norms * (min_margins**-2 - 1) / 2
    return constraints.sum_values(constraints.multipliers * constraints.slacks) + scaling_costs


def _certify_nu_svc(attributes: FittedAttributes, y: Any) -> Certificate:
    pairs = FittedPairs(attributes, y)
    alpha_sums = np.bincount(pairs.pair_indices.ravel(), pairs.multipliers.ravel())
    weight_sums = np.bincount(pairs.pair_indices.ravel(), pairs.weights.ravel())
    is_trained = weight_sums > 0
    if (alpha_sums[is_trained] <= 0).any():
        return INFEASIBLE
    # Scaling the margin to 1 also scaled the upper bounds, by the factor C in Σα = CνΣw.
    C = np.divide(
        alpha_sums, attributes.model.nu * weight_sums, out=np.zeros(len(alpha_sums)), where=is_trained
    )
    constraints = _build_pair_constraints(attributes, pairs, C[pairs.pair_indices] * pairs.weights)
    if not constraints.is_feasible():
        return INFEASIBLE
    return _combine_gaps(constraints.compute_kkt_gaps_by_sign(), constraints.compute_duality_gaps())


def _certify_svr(attributes: FittedAttributes, y: Any) -> Certificate:
    residuals = attributes.read_targets(y) - attributes.compute_values()
    constraints = _build_tube_constraints(attributes, residuals, attributes.model.epsilon)
    if not constraints.is_feasible():
        return INFEASIBLE
    if np.isfinite(attributes.model.C):
        duality_gaps = constraints.compute_duality_gaps()
    else:  # no scaling makes a hard tube feasible, so only the KKT gap measures a target outside it
        duality_gaps = constraints.sum_values(constraints.multipliers * constraints.slacks)
    return _combine_gaps(constraints.compute_kkt_gaps(), duality_gaps)


def _certify_nu_svr(attributes: FittedAttributes, y: Any) -> Certificate:
    nu, weights = attributes.model.nu, attributes.weights
    residuals = attributes.read_targets(y) - attributes.compute_values()
    # The model does not store ε, so use the best one for the fitted function.
    epsilon = np.quantile(abs(residuals), 1 - nu, axis=0, weights=weights, method="inverted_cdf") * (nu < 1)
    constraints = _build_tube_constraints(attributes, residuals, epsilon)
    max_sum = attributes.model.C * nu * weights.sum()
    sum_slacks = max_sum - constraints.sum_values(constraints.multipliers)
    sum_tolerance = constraints.sum_tolerance * max_sum
    # A coefficient is the difference of two multipliers, and has the rounding error of their magnitude.
    if not constraints.is_feasible(atol=1e-13 * max_sum) or (sum_slacks < -sum_tolerance).any():
        return INFEASIBLE
    # Any slack in the sum is in both multipliers of some row. That couples the two signs, so ε must be 0.
    zero_epsilon_gaps = _build_tube_constraints(attributes, residuals, 0.0).compute_kkt_gaps() / 2
    zero_epsilon_gaps = np.where(sum_slacks > sum_tolerance, zero_epsilon_gaps, 0)
    kkt_gaps = np.maximum(constraints.compute_kkt_gaps_by_sign(), zero_epsilon_gaps)
    return _combine_gaps(kkt_gaps, constraints.compute_duality_gaps() + epsilon * sum_slacks)


def _certify_one_class(attributes: FittedAttributes, y: Any) -> Certificate:
    multipliers = attributes.scatter_to_rows(attributes.coefficients)[:, 0]
    slacks = attributes.compute_values()[:, 0]
    constraints = SoftConstraints(attributes, multipliers, attributes.weights, slacks, 1.0, 0)
    if not constraints.is_feasible(attributes.model.nu * attributes.weights.sum()):
        return INFEASIBLE
    return _combine_gaps(constraints.compute_kkt_gaps(), constraints.compute_duality_gaps())


def _certify_svdd(attributes: FittedAttributes, y: Any) -> Certificate:
    nu, weights = attributes.model.nu, attributes.weights
    multipliers = attributes.scatter_to_rows(attributes.coefficients)[:, 0]
    squared_distances = compute_squared_distances(
        attributes.fitted_kernel, attributes.support, attributes.coefficients[0], attributes.device
    )
    slacks = attributes.model.radius_**2 - squared_distances
    upper_bounds = _compute_upper_bounds(weights, 1 / (nu * weights.sum()) if nu else np.inf)
    constraints = SoftConstraints(attributes, multipliers, upper_bounds, slacks, 1.0, 0)
    if not constraints.is_feasible(1.0):
        return INFEASIBLE
    if nu:
        duality_gaps = constraints.compute_duality_gaps()
    else:  # the primal of a hard ball is evaluated with the radius increased to contain every row
        duality_gaps = multipliers @ slacks - min(slacks[weights > 0].min(), 0)
    return _combine_gaps(constraints.compute_kkt_gaps(), duality_gaps)


def _certify_kernel_ridge(attributes: FittedAttributes, y: Any) -> Certificate:
    has_weight = attributes.weights > 0
    coefficients = attributes.coefficients.T
    if coefficients[~has_weight].any():
        return INFEASIBLE
    weights = attributes.weights[has_weight, None]
    errors = (attributes.read_targets(y) - attributes.compute_values())[has_weight]
    residuals = errors - np.asarray(attributes.model.alpha, float) * coefficients[has_weight] / weights
    return _combine_gaps(abs(residuals), weights * residuals**2)


def _build_pair_constraints(
    attributes: FittedAttributes, pairs: FittedPairs, upper_bounds: Floats
) -> SoftConstraints:
    slacks = pairs.margins - 1
    return SoftConstraints(
        attributes, pairs.multipliers, upper_bounds, slacks, pairs.signs, pairs.pair_indices
    )


def _build_tube_constraints(
    attributes: FittedAttributes, residuals: Floats, epsilon: float | Floats
) -> SoftConstraints:
    """Two for each row and output: the target is neither above the tube nor below it."""
    signs = np.array([1.0, -1.0])[:, None, None]
    multipliers = np.maximum(signs * attributes.scatter_to_rows(attributes.coefficients), 0)
    upper_bounds = _compute_upper_bounds(attributes.weights[:, None], attributes.model.C)
    slacks = epsilon - signs * residuals
    return SoftConstraints(
        attributes, multipliers, upper_bounds, slacks, signs, np.arange(residuals.shape[1])
    )


def _compute_upper_bounds(weights: Floats, C: float) -> Floats:
    """`C * weights`, which is 0 for a weight of 0 even if C is infinite."""
    return np.multiply(C, weights, out=np.zeros(weights.shape), where=weights > 0)


def _combine_gaps(kkt_gaps: Floats, duality_gaps: Floats) -> Certificate:
    return Certificate(float(kkt_gaps.max()), float(abs(duality_gaps).sum()))


_CERTIFIERS = {
    "SVC": _certify_svc,
    "NuSVC": _certify_nu_svc,
    "SVR": _certify_svr,
    "NuSVR": _certify_nu_svr,
    "OneClassSVM": _certify_one_class,
    "SVDD": _certify_svdd,
    "KernelRidge": _certify_kernel_ridge,
}
