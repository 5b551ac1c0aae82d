"""Outlier detection: the one-class SVM, and the smallest enclosing ball."""

from abc import abstractmethod
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np
import scipy.sparse
from sklearn.base import OutlierMixin

from gpusvm.estimators._docs import fill_estimator_docstring
from gpusvm.estimators.base import SvmEstimator
from gpusvm.estimators.kernel_estimator import FRACTION
from gpusvm.formulations import Formulation, formulate_enclosing_ball, formulate_one_class
from gpusvm.formulations.training_sets import TrainingSets
from gpusvm.kernels import Kernel
from gpusvm.kernels.rows import compute_squared_norms, find_centre, sample_rows, subtract_row
from gpusvm.model import Model
from gpusvm.training import FitResult, SvmSpec, TrainingTask
from gpusvm.utils._sklearn_compat import Interval
from gpusvm.utils.arrays import Array, Floats, Integers, Matrix, move_to_device_of, to_host

MIN_FLOAT32_RANGE = 1e-3
"""Of the decision values, relative to the sum of the coefficients."""


class OutlierDetector(OutlierMixin, SvmEstimator):
    """A subclass implements `_compute_decision_values` and sets `offset_`."""

    offset_: Floats

    @abstractmethod
    def _compute_decision_values(self, X: Any) -> Floats: ...

    @fill_estimator_docstring
    def fit[Detector: OutlierDetector](
        self: Detector, X: Any, y: Any = None, sample_weight: Any = None
    ) -> Detector:
        """Estimate the region that contains the samples.

        If the fit fails or is interrupted, the estimator keeps its previous state.

        Parameters
        ----------
        $training_X
        y : None, default=None
            Ignored.
        $sample_weight

        Returns
        -------
        self : object
            The fitted estimator.
        """
        super().fit(X, y, sample_weight)
        return self

    @fill_estimator_docstring
    def decision_function(self, X: Any) -> Array:
        """Evaluate the decision function.

        Parameters
        ----------
        $test_X

        Returns
        -------
        values : ndarray of shape (n_samples,)
            Positive inside the region and negative outside it.
        """
        X = self._read_input(X)
        return move_to_device_of(self._compute_decision_values(X), X)

    @fill_estimator_docstring
    def score_samples(self, X: Any) -> Array:
        """Compute `decision_function` plus `offset_`.

        Parameters
        ----------
        $test_X

        Returns
        -------
        scores : ndarray of shape (n_samples,)
            Lower scores are more anomalous.
        """
        X = self._read_input(X)
        return move_to_device_of(self._compute_decision_values(X) + self.offset_, X)

    @fill_estimator_docstring
    def predict(self, X: Any) -> Array:
        """Classify samples as inliers or outliers.

        Parameters
        ----------
        $test_X

        Returns
        -------
        y_pred : ndarray of shape (n_samples,)
            +1 inside the region or on its boundary, and -1 outside it.
        """
        X = self._read_input(X)
        return move_to_device_of(np.where(self._compute_decision_values(X) >= 0, 1, -1), X)

    def _compute_values(self, X: Matrix) -> Floats:
        """Recompute in float64 where float32 cannot resolve the values, as with a small `gamma`."""
        values = super()._compute_values(X)
        if X.dtype == np.float32 and np.ptp(values) < MIN_FLOAT32_RANGE * self._model.coefficients.sum():
            return to_host(self._predictor.compute_values(X, self._prediction_device, exact=True))
        return values

    def _check_targets(self, y: Any, weights: Floats) -> tuple[Floats, Floats]:
        return np.zeros((len(weights), 1)), weights

    def _create_task(self, kernel: Kernel, X: Matrix, targets: np.ndarray, weights: Floats) -> TrainingTask:
        return TrainingTask(SvmSpec("outlier_detector", self._formulate), targets, weights)


@fill_estimator_docstring
@dataclass(kw_only=True, eq=False, repr=False)
class OneClassSVM(OutlierDetector):
    """Outlier detection with the one-class SVM, a replacement for `sklearn.svm.OneClassSVM`.

    Parameters
    ----------
    nu : float in (0, 1], default=0.5
        An upper bound on the weighted fraction of training samples outside the region, and a lower bound on
        that of support vectors.
    $svm_parameters

    Attributes
    ----------
    dual_coef_ : {ndarray, sparse matrix} of shape (1, n_SV)
        Coefficients of the support vectors. Sparse if `support_vectors_` is.
    intercept_ : ndarray of shape (1,)
        Constant term of the decision function, equal to `-offset_`.
    $outlier_attributes

    Examples
    --------
    >>> from gpusvm import OneClassSVM
    >>> model = OneClassSVM(nu=0.1, gamma=0.1).fit([[0], [1], [2], [3]])
    >>> model.predict([[1.5], [10]])
    array([ 1, -1])
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = SvmEstimator._parameter_constraints | {
        "nu": [FRACTION]
    }

    nu: float = 0.5

    def _formulate(self, sets: TrainingSets) -> Formulation:
        return formulate_one_class(sets, self.nu, self.tol)

    def _set_model(self, model: Model, support: Integers) -> None:
        super()._set_model(model, support)
        self.offset_ = -self.intercept_

    def _compute_decision_values(self, X: Any) -> Floats:
        return self._map_blocks(X, self._compute_values).ravel()


@fill_estimator_docstring
@dataclass(kw_only=True, eq=False, repr=False)
class SVDD(OutlierDetector):
    """Support vector data description: the smallest ball in feature space that encloses the samples.

    `decision_function` is `radius_`² minus the squared distance to the centre. If K(x, x) is constant, as
    for the RBF kernel, it finds the same outliers as `OneClassSVM`. With `kernel="precomputed"`, prediction
    requires the diagonal of the training matrix to be constant.

    Parameters
    ----------
    nu : float in [0, 1], default=0.5
        An upper bound on the weighted fraction of training samples outside the ball. 0 gives the hard ball,
        which encloses all of them.
    $svm_parameters

    Attributes
    ----------
    radius_ : float
        Radius of the ball in feature space.
    dual_coef_ : {ndarray, sparse matrix} of shape (1, n_SV)
        The centre as a convex combination of the support vectors. Sparse if `support_vectors_` is.
    intercept_ : ndarray of shape (1,)
        `decision_function` is 2 * (Σ `dual_coef_` * K(x, xᵢ) + `intercept_`) - K(x, x).
    $outlier_attributes

    Examples
    --------
    >>> from gpusvm import SVDD
    >>> model = SVDD(kernel="linear", nu=0).fit([[0, 0], [6, 0], [0, 8]])
    >>> round(model.radius_, 2)
    5.0
    >>> model.predict([[3, 4], [9, 9]])
    array([ 1, -1])
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = SvmEstimator._parameter_constraints | {
        "nu": [Interval(Real, 0, 1, closed="both")]
    }

    nu: float = 0.5

    def _prepare_solver_rows(self, kernel: Kernel, X: Matrix) -> Matrix:
        # The ball is translation-equivariant, and centring avoids cancellation between large squared norms.
        return _centre_rows(X, X)[0] if kernel.name == "linear" else X

    def _formulate(self, sets: TrainingSets) -> Formulation:
        return formulate_enclosing_ball(sets, self.nu, self.tol)

    def _create_task(self, kernel: Kernel, X: Matrix, targets: np.ndarray, weights: Floats) -> TrainingTask:
        diagonal = kernel.compute_diagonal(X)
        weighted_diagonal = diagonal[weights > 0]
        is_constant = np.ptp(weighted_diagonal) <= 1e-6 * abs(weighted_diagonal).max()
        self._constant_diagonal = float(weighted_diagonal.mean()) if is_constant else None
        return super()._create_task(kernel, X, diagonal[:, None], weights)

    def _store_result(self, result: FitResult, model: Model, input_shape: tuple[int, ...]) -> None:
        self.offset_ = -(result.squared_norms + 2 * result.intercepts)
        self.radius_ = float(np.sqrt(max(-self.offset_[0], 0)))
        super()._store_result(result, model, input_shape)

    def _set_model(self, model: Model, support: Integers) -> None:
        if model.kernel.name == "linear":
            vectors = model.support_vectors
            centred, origin = _centre_rows(vectors, vectors)
            self._centre = origin + model.coefficients[0] @ centred
            intercepts = -(self.offset_ + self._centre @ self._centre) / 2  # for uncentred rows
            model = Model(model.kernel, vectors, model.coefficients, intercepts)
        super()._set_model(model, support)

    def _compute_decision_values(self, X: Any) -> Floats:
        if self._model.kernel.name == "linear":
            values_per_row = X.size // X.shape[0] + 1
            return -self.offset_ - self._map_blocks(X, self._compute_squared_distances, values_per_row)
        return 2 * self._map_blocks(X, self._compute_values).ravel() - self._compute_diagonal(X)

    def _compute_squared_distances(self, X: Matrix) -> Array:
        if not scipy.sparse.issparse(X):
            return compute_squared_norms(subtract_row(X, self._centre))
        rows, origin = _centre_rows(X, self._model.support_vectors)
        centre = self._centre - origin
        return compute_squared_norms(rows) - 2 * (rows @ centre) + centre @ centre

    def _compute_diagonal(self, X: Any) -> Floats | float:
        if self._input_transformer.function is not None:
            return self._input_transformer.function.compute_diagonal(X)
        if not self._model.kernel.is_precomputed:
            return self._model.kernel.compute_diagonal(X)
        if self._constant_diagonal is None:
            raise ValueError(
                'SVDD needs K(x, x) for each new sample, but kernel="precomputed" does not provide it and '
                "the training diagonal was not constant. Pass the kernel as a callable, or normalise it."
            )
        return self._constant_diagonal


def _centre_rows(X: Matrix, reference_rows: Matrix) -> tuple[Matrix, Floats | float]:
    """Return X minus the centre of `reference_rows`, and that centre. Sparse rows stay sparse."""
    origin = find_centre(sample_rows(reference_rows))
    return (X, 0.0) if origin is None else (subtract_row(X, origin), origin)
