"""ε- and ν-support vector regression. The columns of a two-dimensional target are solved as one batch."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import column_or_1d

from gpusvm.estimators._docs import fill_estimator_docstring
from gpusvm.estimators.base import SvmEstimator
from gpusvm.estimators.kernel_estimator import FRACTION, NON_NEGATIVE, POSITIVE, POSITIVE_OR_INFINITE
from gpusvm.formulations import Formulation, formulate_epsilon_svr, formulate_nu_svr
from gpusvm.formulations.training_sets import TrainingSets
from gpusvm.kernels import Kernel
from gpusvm.training import SvmSpec, TrainingTask
from gpusvm.utils.arrays import Array, Floats, Matrix, convert_to_host, move_to_device_of, to_host
from gpusvm.utils.validation import check_targets


def check_regression_targets(y: Any, row_count: int) -> Floats:
    """Validate y. As in scikit-learn's SVMs, a single column is flattened with a warning."""
    y = check_targets(y, row_count)
    return column_or_1d(y, warn=True) if y.shape[1:] == (1,) else y


@fill_estimator_docstring
class Regressor(MultiOutputMixin, RegressorMixin, SvmEstimator):
    """Base class of the SVM regressors, for defining a new one.

    A subclass declares its parameters as dataclass fields and implements `_formulate(sets)`, which returns
    the dual problems of the target columns. See docs/extending.md.

    Parameters
    ----------
    $svm_parameters

    Attributes
    ----------
    $regressor_attributes

    Examples
    --------
    Least absolute deviation regression, which is ε-SVR with ε = 0:

    >>> from dataclasses import dataclass
    >>> from gpusvm.estimators.regressors import Regressor
    >>> from gpusvm.formulations import formulate_epsilon_svr
    >>> @dataclass(kw_only=True, eq=False, repr=False)
    ... class MedianSVR(Regressor):
    ...     C: float = 1.0
    ...
    ...     def _formulate(self, sets):
    ...         return formulate_epsilon_svr(sets, self.C, 0.0, self.tol)
    >>> MedianSVR(C=10, kernel="linear").fit([[0], [1], [2]], [1, 3, 5]).predict([[3]]).round(1)
    array([7.])
    """

    @fill_estimator_docstring
    def predict(self, X: Any) -> Array:
        """Predict the targets.

        Parameters
        ----------
        $test_X

        Returns
        -------
        y_pred : ndarray of shape (n_samples,) or (n_samples, n_outputs)
            Two-dimensional if `y` had several columns in `fit`.
        """
        X = self._read_input(X)
        values = self._map_blocks(X, self._compute_values)
        return move_to_device_of(values.ravel() if self._flat_target else values, X)

    @fill_estimator_docstring
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the coefficient of determination R² of `predict`.

        Parameters
        ----------
        $test_X
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            True targets.
        $sample_weight

        Returns
        -------
        score : float
            R², averaged over the outputs.
        """
        return r2_score(
            convert_to_host(y), to_host(self.predict(X)), sample_weight=convert_to_host(sample_weight)
        )

    def _check_targets(self, y: Any, weights: Floats) -> tuple[Floats, Floats]:
        y = check_regression_targets(y, len(weights))
        self._flat_target = y.ndim == 1
        return y.reshape(len(y), -1), weights

    def _create_task(self, kernel: Kernel, X: Matrix, targets: np.ndarray, weights: Floats) -> TrainingTask:
        return TrainingTask(SvmSpec("regressor", self._formulate), targets, weights)


@fill_estimator_docstring
@dataclass(kw_only=True, eq=False, repr=False)
class SVR(Regressor):
    """ε-support vector regression, a replacement for `sklearn.svm.SVR`.

    `y` may have a column for each output; all are solved in one batch. See docs/estimators.md.

    Parameters
    ----------
    C : float, default=1.0
        Penalty on errors larger than `epsilon`; must be positive. `inf` keeps every target inside the tube,
        and raises `ValueError` if that is infeasible.
    epsilon : float, default=0.1
        Half-width of the tube inside which errors have no penalty.
    $svm_parameters

    Attributes
    ----------
    $regressor_attributes

    Examples
    --------
    >>> from gpusvm import SVR
    >>> model = SVR(kernel="linear", C=10, epsilon=0.1).fit([[0], [1], [2]], [1, 3, 5])
    >>> model.predict([[1], [3]]).round(1)
    array([3. , 6.8])
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = SvmEstimator._parameter_constraints | {
        "C": [POSITIVE_OR_INFINITE],
        "epsilon": [NON_NEGATIVE],
    }

    C: float = 1.0
    epsilon: float = 0.1

    def _formulate(self, sets: TrainingSets) -> Formulation:
        return formulate_epsilon_svr(sets, self.C, self.epsilon, self.tol)


@fill_estimator_docstring
@dataclass(kw_only=True, eq=False, repr=False)
class NuSVR(Regressor):
    """ν-support vector regression, a replacement for `sklearn.svm.NuSVR`.

    It is `SVR` with the parameter `nu` instead of `epsilon`. See docs/estimators.md.

    Parameters
    ----------
    nu : float in (0, 1], default=0.5
        An upper bound on the weighted fraction of samples outside the tube, and a lower bound on that of
        support vectors.
    C : float, default=1.0
        Penalty on errors outside the tube; must be positive and finite.
    $svm_parameters

    Attributes
    ----------
    $regressor_attributes

    Examples
    --------
    >>> from gpusvm import NuSVR
    >>> NuSVR(kernel="linear", C=10).fit([[0], [1], [2]], [1, 3, 5]).predict([[3]]).round(1)
    array([7.])
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = SvmEstimator._parameter_constraints | {
        "nu": [FRACTION],
        "C": [POSITIVE],
    }

    nu: float = 0.5
    C: float = 1.0

    def _formulate(self, sets: TrainingSets) -> Formulation:
        return formulate_nu_svr(sets, self.C, self.nu, self.tol)
