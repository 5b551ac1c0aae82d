"""C- and ν-support vector classification, with one-vs-one training."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score
from sklearn.utils import check_random_state, compute_class_weight
from sklearn.utils.metaestimators import available_if

from gpusvm.estimators._docs import fill_estimator_docstring
from gpusvm.estimators.base import SvmEstimator
from gpusvm.estimators.kernel_estimator import FRACTION, POSITIVE_OR_INFINITE
from gpusvm.estimators.validation import check_labels
from gpusvm.formulations import Formulation, formulate_c_svc, formulate_nu_svc
from gpusvm.formulations.training_sets import TrainingSets
from gpusvm.kernels import Kernel
from gpusvm.model import Model
from gpusvm.model.pairs import compute_one_vs_rest_scores, list_class_pairs
from gpusvm.model.probabilities import compute_class_probabilities
from gpusvm.training import FitResult, SvmSpec, TrainingTask
from gpusvm.training.classification import (
    check_class_count,
    check_nu,
    find_weighted_classes,
)
from gpusvm.utils._sklearn_compat import StrOptions
from gpusvm.utils.arrays import Array, Floats, Integers, Matrix, convert_to_host, move_to_device_of, to_host
from gpusvm.utils.validation import check_weights


def has_probabilities(classifier: "Classifier") -> bool:
    if not classifier.probability:
        raise AttributeError("predict_proba is not available when probability=False")
    return True


CLASSIFIER_CONSTRAINTS: dict[str, list[Any]] = {
    "probability": ["boolean"],
    "class_weight": [StrOptions({"balanced"}), dict, None],
}


@fill_estimator_docstring
@dataclass(kw_only=True, eq=False, repr=False)
class Classifier(ClassifierMixin, SvmEstimator):
    """Base class of the SVM classifiers, for defining a new one.

    A subclass declares its parameters as dataclass fields and implements `_formulate(sets)`, which returns
    the dual problems of the class pairs. `sets.targets` is +1 or -1. See docs/extending.md.

    Parameters
    ----------
    $svm_parameters
    $classifier_parameters

    Attributes
    ----------
    $classifier_attributes

    Examples
    --------
    C-SVC with a parameter for the reciprocal of C:

    >>> from dataclasses import dataclass
    >>> from gpusvm.estimators.classifiers import Classifier
    >>> from gpusvm.formulations import formulate_c_svc
    >>> @dataclass(kw_only=True, eq=False, repr=False)
    ... class RegularizedSVC(Classifier):
    ...     alpha: float = 1.0
    ...
    ...     def _formulate(self, sets):
    ...         return formulate_c_svc(sets, 1 / self.alpha, self.tol)
    >>> RegularizedSVC(alpha=0.1).fit([[0], [1], [4], [5]], [0, 0, 1, 1]).predict([[0.5], [4.5]])
    array([0, 1])
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = SvmEstimator._parameter_constraints | {
        **CLASSIFIER_CONSTRAINTS,
        "decision_function_shape": [StrOptions({"ovr", "ovo"})],
        "break_ties": ["boolean"],
        "random_state": ["random_state"],
    }

    probability: bool = False
    class_weight: dict[Any, float] | str | None = None
    decision_function_shape: str = "ovr"
    break_ties: bool = False
    random_state: int | np.random.RandomState | None = None

    @fill_estimator_docstring
    def decision_function(self, X: Any) -> Array:
        """Evaluate the decision function.

        Parameters
        ----------
        $test_X

        Returns
        -------
        values : ndarray of shape (n_samples,), (n_samples, n_classes) or (n_samples, n_pairs)
            With two classes, one value per sample, positive for `classes_[1]`. With more, a score for each
            class if `decision_function_shape="ovr"`, or with "ovo" a value for each class pair, positive
            for its first class.
        """
        X = self._read_input(X)
        n_classes = len(self.classes_)
        if n_classes == 2:
            values = 0.0 - self._map_blocks(X, self._compute_values).ravel()
        elif self.decision_function_shape == "ovo":
            values = self._map_blocks(X, self._compute_values)
        else:
            values = self._map_blocks(X, self._compute_class_scores, n_classes**2)
        return move_to_device_of(values, X)

    @fill_estimator_docstring
    def predict(self, X: Any) -> Array:
        """Predict the class with the most one-vs-one votes.

        Parameters
        ----------
        $test_X

        Returns
        -------
        y_pred : ndarray of shape (n_samples,)
            Class labels. A tie goes to the first tied class in `classes_`, unless `break_ties=True`.
        """
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        X = self._read_input(X)
        if self.break_ties and len(self.classes_) > 2:
            scores = self._map_blocks(X, self._compute_class_scores, len(self.classes_) ** 2)
            class_indices = scores.argmax(axis=1)
        else:
            class_indices = self._map_blocks(
                X, lambda rows: self._predictor.predict_classes(rows, self._prediction_device)
            )
        return move_to_device_of(self.classes_.take(class_indices), X)

    @available_if(has_probabilities)
    @fill_estimator_docstring
    def predict_proba(self, X: Any) -> Array:
        """Compute calibrated class probabilities. Requires a fit with `probability=True`.

        They follow the class frequencies under `sample_weight`, and `class_weight` does not shift them. The
        most probable class can differ from the result of `predict`, especially with `class_weight`.

        Parameters
        ----------
        $test_X

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            Columns are in the order of `classes_`.
        """
        X = self._read_input(X)
        return move_to_device_of(self._compute_probabilities(X), X)

    @available_if(has_probabilities)
    @fill_estimator_docstring
    def predict_log_proba(self, X: Any) -> Array:
        """Compute the natural logarithm of `predict_proba`.

        Parameters
        ----------
        $test_X

        Returns
        -------
        log_probabilities : ndarray of shape (n_samples, n_classes)
            Columns are in the order of `classes_`.
        """
        X = self._read_input(X)
        with np.errstate(divide="ignore"):  # a class with no weight has probability 0
            return move_to_device_of(np.log(self._compute_probabilities(X)), X)

    @fill_estimator_docstring
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the accuracy of `predict`.

        Parameters
        ----------
        $test_X
        y : array-like of shape (n_samples,)
            True class labels.
        $sample_weight

        Returns
        -------
        score : float
            The weighted fraction of correct predictions.
        """
        return accuracy_score(
            convert_to_host(y), to_host(self.predict(X)), sample_weight=convert_to_host(sample_weight)
        )

    def _compute_class_scores(self, X: Matrix) -> Floats:
        return compute_one_vs_rest_scores(self._compute_values(X), len(self.classes_))

    def _compute_probabilities(self, X: Any) -> Floats:
        if not self.probA_.size:
            raise NotFittedError("predict_proba is not available when fitted with probability=False")
        is_trained = self._trained_classes
        is_trained_pair = is_trained[list_class_pairs(len(is_trained))].all(axis=1)

        def couple_pairs(rows: Matrix) -> Floats:
            values = self._compute_values(rows)[:, is_trained_pair]
            probabilities = np.zeros((len(values), len(is_trained)))
            probabilities[:, is_trained] = compute_class_probabilities(
                values, self.probA_[is_trained_pair], self.probB_[is_trained_pair], int(is_trained.sum())
            )
            return probabilities

        return self._map_blocks(X, couple_pairs, 4 * len(is_trained) ** 2)

    def _check_targets(self, y: Any, weights: Floats) -> tuple[Integers, Floats]:
        self.classes_, labels = check_labels(y, len(weights))
        n_classes = len(self.classes_)
        if n_classes < 2:
            raise ValueError(f"The number of classes has to be greater than one; got {n_classes} class")
        check_class_count(n_classes, len(labels), self.probability)
        class_totals = np.bincount(labels, weights)
        self.class_weight_ = np.ones(n_classes)
        if self.class_weight == "balanced":
            mean_total = class_totals.sum() / np.count_nonzero(class_totals)
            np.divide(mean_total, class_totals, out=self.class_weight_, where=class_totals > 0)
        elif self.class_weight is not None:
            self.class_weight_ = compute_class_weight(
                self.class_weight, classes=self.classes_, y=self.classes_
            )
            check_weights(self.class_weight_, "class_weight")
        self._trained_classes = find_weighted_classes(class_totals * self.class_weight_)
        return labels, weights * self.class_weight_[labels]

    def _create_task(self, kernel: Kernel, X: Matrix, targets: np.ndarray, weights: Floats) -> TrainingTask:
        random_state = check_random_state(self.random_state) if self.probability else None
        spec = SvmSpec("classifier", self._formulate, random_state)
        return TrainingTask(spec, targets, weights, self.classes_, class_weights=self.class_weight_)

    def _store_result(self, result: FitResult, model: Model, input_shape: tuple[int, ...]) -> None:
        super()._store_result(result, model, input_shape)
        with np.errstate(divide="ignore"):
            self.margin_ = 1 / np.sqrt(np.maximum(result.squared_norms, 0))
        self.probA_, self.probB_ = result.sigmoids


@fill_estimator_docstring
@dataclass(kw_only=True, eq=False, repr=False)
class SVC(Classifier):
    """C-support vector classification, a replacement for `sklearn.svm.SVC`.

    Multiclass problems are trained one-vs-one, with all class pairs in one batch. See docs/estimators.md.

    Parameters
    ----------
    C : float, default=1.0
        Penalty on margin violations; must be positive. `inf` gives a hard margin, and raises `ValueError`
        if the kernel cannot separate the classes.
    $svm_parameters
    $classifier_parameters

    Attributes
    ----------
    $classifier_attributes

    Examples
    --------
    >>> from gpusvm import SVC
    >>> X = [[-2, -1], [-1, -1], [1, 1], [2, 1]]
    >>> model = SVC(C=10).fit(X, ["a", "a", "b", "b"])
    >>> model.predict([[-0.8, -1], [3, 1]]).tolist()
    ['a', 'b']
    >>> model.report_.converged
    True
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = Classifier._parameter_constraints | {
        "C": [POSITIVE_OR_INFINITE]
    }

    C: float = 1.0

    def _formulate(self, sets: TrainingSets) -> Formulation:
        return formulate_c_svc(sets, self.C, self.tol)


@fill_estimator_docstring
@dataclass(kw_only=True, eq=False, repr=False)
class NuSVC(Classifier):
    """ν-support vector classification, a replacement for `sklearn.svm.NuSVC`.

    It is `SVC` with the parameter `nu` instead of `C`. See docs/estimators.md.

    Parameters
    ----------
    nu : float in (0, 1], default=0.5
        For each class pair, an upper bound on the weighted fraction of margin violations and a lower bound
        on that of support vectors. An infeasible value raises `ValueError` with the largest feasible one.
    $svm_parameters
    $classifier_parameters

    Attributes
    ----------
    $classifier_attributes

    Examples
    --------
    >>> from gpusvm import NuSVC
    >>> X = [[-2, -1], [-1, -1], [1, 1], [2, 1]]
    >>> NuSVC(nu=0.5).fit(X, [0, 0, 1, 1]).predict([[-0.8, -1], [3, 1]])
    array([0, 1])
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = Classifier._parameter_constraints | {
        "nu": [FRACTION]
    }

    nu: float = 0.5

    def _check_targets(self, y: Any, weights: Floats) -> tuple[Integers, Floats]:
        labels, weights = super()._check_targets(y, weights)
        check_nu(self.nu, labels, weights)
        return labels, weights

    def _formulate(self, sets: TrainingSets) -> Formulation:
        return formulate_nu_svc(sets, self.nu, self.tol)
