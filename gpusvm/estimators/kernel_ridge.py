"""Kernel ridge regression: the squared loss, whose optimum is the solution of a linear system."""

from copy import copy
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.metrics.pairwise import PAIRWISE_KERNEL_FUNCTIONS
from sklearn.utils.validation import check_is_fitted

from gpusvm.backends import choose_backend, estimate_pass_work
from gpusvm.estimators._docs import fill_estimator_docstring
from gpusvm.estimators.kernel_estimator import NON_NEGATIVE, KernelEstimator
from gpusvm.estimators.monitor import Monitor
from gpusvm.estimators.report import Report
from gpusvm.estimators.validation import check_features
from gpusvm.kernels import FeatureMap
from gpusvm.kernels.callables import check_sequence, count_samples
from gpusvm.kernels.ridge_kernels import fit_ridge_kernel
from gpusvm.model import Model
from gpusvm.operators import create_operator
from gpusvm.solver.ridge.solver import RidgeSolution, solve_ridge
from gpusvm.training.result import describe_termination
from gpusvm.utils._sklearn_compat import StrOptions
from gpusvm.utils.arrays import Array, Floats, Integers, move_to_device_of, to_host
from gpusvm.utils.validation import check_gram, check_sample_weight, check_targets


@fill_estimator_docstring
@dataclass(eq=False, repr=False)
class KernelRidge(MultiOutputMixin, RegressorMixin, KernelEstimator):
    """Kernel ridge regression, a replacement for `sklearn.kernel_ridge.KernelRidge`.

    It minimises Σ weight * (y - f(x))² + alpha * ‖f‖², with no intercept, by preconditioned conjugate
    gradients, and does not need O(n²) memory. See docs/kernel-ridge.md.

    Parameters
    ----------
    alpha : float or array-like of shape (n_outputs,), default=1
        Regularisation strength; must be non-negative. Outputs with equal `alpha` are solved together.
    kernel : str, callable or FeatureMap, default="linear"
        Any kernel of `SVC` or of scikit-learn's `KernelRidge`. A callable may take two sets of samples and
        return their kernel matrix, or, far more slowly, take two samples and return a number.
    gamma : {"scale", "auto"}, float or None, default=None
        Kernel coefficient. None and "auto" are 1 / n_features, except that "chi2" then uses 1. "scale" is
        as for `SVC`.
    degree : float, default=3
        Degree of the polynomial kernel.
    coef0 : float, default=1
        Constant term of the polynomial and sigmoid kernels.
    kernel_params : dict, default=None
        Keyword arguments for a callable kernel.
    tol : float, default=1e-6
        Limit on the float64 residuals of the linear system, relative to each output's max |y|.
    max_iter : int, default=-1
        Limit on the conjugate-gradient steps for each value of `alpha`, or -1 for no limit.
    $max_time
    cache_size : float, default=None
        Limit on the kernel matrix and its factor, or on the preconditioner, in MB. None uses a fraction of
        the free memory.
    $verbose
    $device

    Attributes
    ----------
    dual_coef_ : ndarray of shape (n_samples,) or (n_samples, n_outputs)
        Coefficients of the training samples, in the shape of `y`. `predict` uses their current values.
    X_fit_ : {ndarray, sparse matrix} of shape (n_samples, n_features), or sequence of length n_samples
        The training samples, on the host.
    n_iter_ : int
        Number of conjugate-gradient steps.
    $fit_attributes

    Examples
    --------
    >>> from gpusvm import KernelRidge
    >>> model = KernelRidge(alpha=1.0).fit([[1], [2], [3]], [2, 4, 6])
    >>> model.predict([[3]]).round(2)
    array([5.6])
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = KernelEstimator._parameter_constraints | {
        "alpha": [NON_NEGATIVE, "array-like"],
        "kernel": [StrOptions({*PAIRWISE_KERNEL_FUNCTIONS, "precomputed"}), FeatureMap, callable],
        "gamma": [NON_NEGATIVE, StrOptions({"scale", "auto"}), None],
        "degree": [NON_NEGATIVE],
        "kernel_params": [dict, None],
    }

    alpha: Any = 1
    _: KW_ONLY
    kernel: Any = "linear"
    gamma: float | str | None = None
    degree: float = 3
    coef0: float = 1
    kernel_params: dict[str, Any] | None = None
    tol: float = 1e-6
    max_iter: int = -1
    max_time: float | None = None
    cache_size: float | None = None
    verbose: bool | int = False
    device: str = "auto"

    @fill_estimator_docstring
    def predict(self, X: Any) -> Array:
        """Predict the targets.

        Parameters
        ----------
        $test_X

        Returns
        -------
        y_pred : ndarray of shape (n_samples,) or (n_samples, n_outputs)
            Two-dimensional if `y` was two-dimensional in `fit`.
        """
        check_is_fitted(self)
        self._synchronise_model()
        samples = self._fitted_kernel.transformer.read_samples(X)
        if self._has_named_kernel:
            check_features(self, X, reset=False, finite=False)
        blocks = self._fitted_kernel.transformer.iterate_blocks(samples, count_samples(samples))
        compute_values = partial(self._predictor.compute_values, device=self._prediction_device, exact=True)
        values = np.concatenate([to_host(compute_values(block)) for block in blocks])
        return move_to_device_of(values.ravel() if np.ndim(self.dual_coef_) == 1 else values, samples)

    def _fit(self, X: Any, y: Any, sample_weight: Any, monitor: Monitor) -> str | None:
        X = check_features(self, X, reset=True, finite=False) if self._has_named_kernel else check_sequence(X)
        y = check_targets(y, count_samples(X))
        targets = y.reshape(len(y), -1)
        weights = check_sample_weight(sample_weight, len(y))
        alphas = check_alphas(self.alpha, targets.shape[1])
        fitted_kernel = fit_ridge_kernel(self, X, weights)
        kernel = fitted_kernel.kernel
        matrix = fitted_kernel.transformer.build_training_matrix(fitted_kernel.training_samples)
        weighted_rows = np.flatnonzero(weights)
        if self.kernel == "precomputed":
            check_gram(matrix)
        rows = kernel.select_samples(matrix, weighted_rows)

        with choose_backend(self.device, estimate_pass_work(rows, kernel.is_precomputed), rows) as backend:
            monitor.start(backend.name)
            solution = solve_ridge(
                create_operator(backend, kernel, rows),
                targets[weighted_rows],
                weights[weighted_rows],
                alphas,
                tol=self.tol,
                max_steps=self._max_steps,
                progress_callback=monitor,
                cache_size=self.cache_size,
            )

        self._fitted_kernel = fitted_kernel.copy_to_host()
        samples = self._fitted_kernel.training_samples
        self.X_fit_ = samples if fitted_kernel.transformer.feature_map is None else X
        self._store_coefficients(weighted_rows, solution.coefficients)
        self.dual_coef_ = np.zeros(y.shape)
        self.dual_coef_.reshape(targets.shape)[weighted_rows] = solution.coefficients
        self.gamma_ = kernel.gamma
        self.n_iter_ = solution.steps
        self.fit_status_ = int(not solution.converged)
        self.report_ = Report(
            device=backend.name,
            converged=solution.converged,
            kkt_gap=float(abs(solution.residuals).max()),
            duality_gap=float((weights[weighted_rows] @ solution.residuals**2).sum()),
            rounds=solution.rounds,
            steps=solution.steps,
            serial_steps=solution.steps,
            kernel_entries=backend.kernel_entries,
            history=monitor.finish(solution.error, solution.converged_count, len(np.unique(alphas))),
            seconds=monitor.elapsed_seconds,
        )
        return self._describe_nonconvergence(solution, monitor.stopped_by) if self.fit_status_ else None

    def _store_coefficients(self, rows: Integers, coefficients: Floats) -> None:
        """Build the model of these training `rows`, from `coefficients` of shape (len(rows), n_outputs)."""
        kernel, samples = self._fitted_kernel.kernel, self._fitted_kernel.training_samples
        # For all rows, `select_samples` returns `samples` itself, so `X_fit_` is stored once.
        vectors = rows if kernel.is_precomputed else kernel.select_samples(samples, rows)
        by_output = np.array(coefficients.T, order="C")
        self._store_model(Model(kernel, vectors, by_output, np.zeros(len(by_output))))

    def _synchronise_model(self) -> None:
        """Rebuild the model if `dual_coef_` was assigned or modified in place."""
        sample_count = count_samples(self.X_fit_)
        if len(self.dual_coef_) != sample_count:
            raise ValueError(f"dual_coef_ must have {sample_count} rows; got {len(self.dual_coef_)}.")
        coefficients = np.asarray(self.dual_coef_, float).reshape(sample_count, -1)
        current, stored = coefficients, self._model.coefficients.T
        if len(stored) < sample_count:  # the model omits the rows of zero weight
            current, stored = current[current.any(axis=1)], stored[stored.any(axis=1)]
        if not np.array_equal(current, stored):
            self._store_coefficients(np.arange(sample_count), coefficients)

    @property
    def _has_named_kernel(self) -> bool:
        return isinstance(self.kernel, str)

    def _describe_nonconvergence(self, solution: RidgeSolution, stopped_by: str | None) -> str:
        gap = f"The KKT gap is {self.report_.kkt_gap:.3g}, for tol={self.tol:g} relative to max |y|."
        if solution.is_singular:
            return f"Singular matrix in solving dual problem. Using least-squares solution instead. {gap}"
        termination = describe_termination(solution.steps, self.max_iter, stopped_by)
        return f"{termination} {gap} Scale the features, or raise alpha, tol or cache_size."


def check_alphas(alpha: Any, target_count: int) -> Floats:
    """Validate `alpha` and broadcast it to shape (target_count,)."""
    alphas = np.atleast_1d(np.asarray(alpha, float))
    if alphas.shape not in ((1,), (target_count,)):
        raise ValueError(
            f"alpha must be a scalar or have one value for each of {target_count} targets; "
            f"got shape {alphas.shape}."
        )
    if not (np.isfinite(alphas).all() and alphas.min() >= 0):
        raise ValueError(f"alpha must be finite and non-negative; got {alpha}.")
    return np.broadcast_to(alphas, target_count)


def select_outputs(estimator: KernelRidge, outputs: Integers) -> KernelRidge:
    """A shallow copy of a fitted estimator whose model has only these outputs."""
    model = estimator._model
    selected = copy(estimator)
    selected._store_model(
        replace(model, coefficients=model.coefficients[outputs], intercepts=model.intercepts[outputs])
    )
    return selected
