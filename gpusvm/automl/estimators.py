"""`AutoSVC` and `AutoSVR`: the final estimator and the parameter grids of each."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.compose import TransformedTargetRegressor
from sklearn.preprocessing import StandardScaler
from sklearn.utils.metaestimators import available_if

from gpusvm.automl._docs import fill_auto_docstring
from gpusvm.automl.base import AUTO_CONSTRAINTS, AutoEstimator
from gpusvm.automl.outliers import clip_targets
from gpusvm.estimators.classifiers import CLASSIFIER_CONSTRAINTS, SVC, has_probabilities
from gpusvm.estimators.regressors import SVR, check_regression_targets
from gpusvm.estimators.stages import FitStages
from gpusvm.utils.arrays import Floats, Integers


def _list_powers_of_two(min_exponent: int, max_exponent: int) -> list[float]:
    """From 2**min_exponent to 2**max_exponent inclusive, in steps of a factor of 4."""
    return [2.0**exponent for exponent in range(min_exponent, max_exponent + 1, 2)]


@fill_auto_docstring
@dataclass(kw_only=True, eq=False, repr=False)
class AutoSVC(ClassifierMixin, AutoEstimator):
    """An RBF `SVC` that preprocesses a raw table and tunes `C` and `gamma` by cross-validation.

    It encodes categories, imputes and scales numbers, searches a coarse grid and then a fine one, and fits
    the best candidate on all rows. See docs/model-selection.md.

    Parameters
    ----------
    $parameters
    $class_weight
    probability : bool, default=False
        Whether to enable `predict_proba`, as in `SVC`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    $attributes

    Examples
    --------
    >>> from gpusvm import AutoSVC
    >>> X = [[size, colour] for size in range(6) for colour in ("red", "blue")]
    >>> model = AutoSVC(cv=2).fit(X, ["stop", "go"] * 6)
    >>> [column.kind for column in model.columns_]
    ['number', 'category']
    >>> model.predict([[2, "blue"]]).tolist()
    ['go']
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = AUTO_CONSTRAINTS | CLASSIFIER_CONSTRAINTS
    _coarse_grid: ClassVar = [{"C": _list_powers_of_two(-5, 15), "gamma": _list_powers_of_two(-15, 3)}]
    _extra_gamma_grid: ClassVar = {"C": [2.0, 32.0]}

    class_weight: dict[Any, float] | str | None = None
    probability: bool = False

    @fill_auto_docstring
    def decision_function(self, X: Any) -> Floats:
        """Evaluate the decision function of the tuned `SVC`.

        Parameters
        ----------
        $table

        Returns
        -------
        values : ndarray of shape (n_samples,) or (n_samples, n_classes)
            With two classes, one value per sample, positive for `classes_[1]`. Otherwise, a score per class.
        """
        return self._call_pipeline("decision_function", X)

    @available_if(has_probabilities)
    @fill_auto_docstring
    def predict_proba(self, X: Any) -> Floats:
        """Compute calibrated class probabilities. Requires a fit with `probability=True`.

        Parameters
        ----------
        $table

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            Columns are in the order of `classes_`.
        """
        return self._call_pipeline("predict_proba", X)

    @property
    def classes_(self) -> np.ndarray:
        return self.pipeline_.classes_

    def _check_targets(self, y: Any, weights: Floats) -> tuple[np.ndarray, Integers, float]:
        classifier = self._create_estimator(0)  # raise once here rather than in every candidate
        labels, final_weights = FitStages(classifier).check_targets(y, weights)
        return classifier.classes_[labels], labels, float(final_weights.sum() / weights.sum())

    def _create_estimator(self, seed: int) -> SVC:
        return SVC(
            class_weight=self.class_weight,
            probability=self.probability,
            random_state=seed,
            device=self.device,
        )


@fill_auto_docstring
@dataclass(kw_only=True, eq=False, repr=False)
class AutoSVR(MultiOutputMixin, RegressorMixin, AutoEstimator):
    """An RBF `SVR` that preprocesses a raw table and tunes `C`, `gamma` and `epsilon` by cross-validation.

    The procedure is that of `AutoSVC`. Targets are scaled to unit variance, to which `C` and `epsilon`
    refer, and predictions are scaled back. Extreme outliers among them are clipped first. See
    docs/model-selection.md.

    Parameters
    ----------
    $parameters

    Attributes
    ----------
    $attributes

    Examples
    --------
    >>> import numpy as np
    >>> from gpusvm import AutoSVR
    >>> X = np.linspace(0, 3, 20)[:, None]
    >>> y = 1000 * np.sin(X[:, 0])
    >>> model = AutoSVR(cv=2).fit(X, y)
    >>> sorted(model.best_params_)
    ['C', 'epsilon', 'gamma']
    >>> model.score(X, y) > 0.99
    True
    """

    # With a large C, a narrow kernel overfits, and takes longer than all other candidates together.
    _coarse_grid: ClassVar = [
        {"C": [C for C in _list_powers_of_two(-3, 9) if C * gamma <= 64], "gamma": [gamma], "epsilon": [0.1]}
        for gamma in _list_powers_of_two(-13, 3)
    ]
    _extra_gamma_grid: ClassVar = {"C": [2.0], "epsilon": [0.1]}
    _fine_grid: ClassVar = {"epsilon": [0.01, 0.1, 0.3]}

    def _check_targets(self, y: Any, weights: Floats) -> tuple[np.ndarray, Integers, float]:
        y = check_regression_targets(y, len(weights))
        # An outlier would determine the targets' variance, and so `epsilon` and the score.
        return clip_targets(y, weights > 0), np.zeros(len(weights), int), 1.0

    def _create_estimator(self, seed: int) -> TransformedTargetRegressor:
        return TransformedTargetRegressor(
            SVR(device=self.device), transformer=StandardScaler(), check_inverse=False
        )
