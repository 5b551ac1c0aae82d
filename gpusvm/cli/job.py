"""`svm-train`'s options and training file, and the models trained from them."""

import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import scipy.sparse

from gpusvm.backends import choose_backend, estimate_pass_work
from gpusvm.cli.folds import Split, create_libsvm_splits
from gpusvm.formulations import (
    Formulation,
    formulate_c_svc,
    formulate_epsilon_svr,
    formulate_nu_svc,
    formulate_nu_svr,
    formulate_one_class,
)
from gpusvm.formulations.training_sets import TrainingSets
from gpusvm.io.libsvm.data import Rows, read_rows
from gpusvm.io.libsvm.model import (
    CLASSIFIERS,
    KERNELS,
    REGRESSORS,
    SVM_TYPES,
    LibsvmModel,
    encode_labels,
    order_labels,
)
from gpusvm.kernels import Kernel
from gpusvm.model import Model
from gpusvm.operators import create_operator
from gpusvm.solver import SmoSolver
from gpusvm.training import FitResult, SvmSpec, TrainingTask, train_batch
from gpusvm.training.classification import (
    check_class_count,
    check_nu,
    find_weighted_classes,
)
from gpusvm.utils.arrays import Floats, Integers, Matrix, densify_if_full
from gpusvm.utils.sparse_columns import find_used_columns, select_columns
from gpusvm.utils.validation import check_gram, check_weights

MAX_BATCH_VALUES = 1 << 26
"""The limit on the training values of one batch of folds, so that the progress bar advances."""


class TrainingJob:
    """The parsed options and training data of one command.

    `X` has only the features that the file uses, and `columns` has their indices in the file. In
    `indexed_X`, a column's index is its index in the file.
    """

    def __init__(self, options: Namespace) -> None:
        self.options = options
        self.svm_type = SVM_TYPES[options.svm_type]
        self.is_classifier = self.svm_type in CLASSIFIERS
        self.is_regression = self.svm_type in REGRESSORS
        self.formulate = _create_formulator(self.svm_type, options)
        self.rows = rows = read_rows(options.training_file)
        self.y: np.ndarray = (
            rows.get_class_labels("For regression, use -s 3 or -s 4.") if self.is_classifier else rows.y
        )
        self.weights = self._compute_weights()
        if self.svm_type == "nu_svc":  # a fold that is more imbalanced gets its largest feasible nu
            check_nu(options.nu, np.unique(self.y, return_inverse=True)[1], self.weights)
        name = list(KERNELS.values())[options.kernel_type]
        gamma = options.gamma or 1 / max(rows.X.shape[1] - 1, 1)
        self.kernel = Kernel(name, gamma, options.degree, options.coef0)
        if name == "precomputed":
            self.indexed_X: Matrix = rows.get_kernel_matrix()
            self.columns = _parse_serial_numbers(rows, self.indexed_X)
            self.X = self.indexed_X.take(self.columns, axis=1)
            check_gram(self.X)
        else:
            self.indexed_X = rows.X
            self.columns = find_used_columns(rows.X)
            self.X = densify_if_full(select_columns(rows.X, self.columns))

    def create_splits(self, fold_count: int) -> list[Split]:
        return create_libsvm_splits(len(self.y), fold_count, self.y if self.is_classifier else None)

    def fit_subsets(self, subsets: list[Integers]) -> Iterator[tuple[LibsvmModel, FitResult | None]]:
        """Yield the model and result of each subset of the rows. With only one class, the result is None."""
        options = self.options
        batch_size = max(1, MAX_BATCH_VALUES // max(self.X.size, 1))
        work = len(subsets) * estimate_pass_work(self.X, self.kernel.is_precomputed)
        with choose_backend(options.device, work) as backend:
            operator = create_operator(backend, self.kernel, self.X, centre_linear=True)
            solver = SmoSolver(operator, cache_size=options.cache, shrinking=bool(options.shrinking))
            for start in range(0, len(subsets), batch_size):
                batch = subsets[start : start + batch_size]
                tasks = [self._create_task(subset) for subset in batch]
                results = iter(train_batch(solver, [task for task in tasks if task is not None]))
                for subset, task in zip(batch, tasks, strict=True):
                    if task is None:
                        yield self._build_constant_model(subset), None
                    else:
                        yield self._build_model(task, next(results))

    def predict_held_out(self, splits: list[Split], advance_progress: Callable[[], object]) -> Floats:
        predictions = np.empty(len(self.y))
        fits = self.fit_subsets([train for train, _ in splits])
        for (model, _), (_, test) in zip(fits, splits, strict=True):
            X = self.indexed_X[test]
            if model.calibration:
                predictions[test] = model.predict_with_probabilities(X, self.options.device)[0]
            else:
                predictions[test] = model.predict(X, self.options.device)
            advance_progress()
        return predictions

    def _create_task(self, subset: Integers) -> TrainingTask | None:
        """None if a classifier's rows have only one class."""
        rows = np.sort(subset)
        y = self.y[rows]
        weights = self.weights[rows]
        if not self.is_classifier:
            spec = SvmSpec("regressor" if self.is_regression else "outlier_detector", self.formulate)
            return TrainingTask(spec, y[:, None], weights, rows=rows)
        if len(classes := order_labels(self.y[subset])) == 1:
            return None
        labels = encode_labels(y, classes)
        check_class_count(len(classes), len(labels), self.options.probability)
        find_weighted_classes(np.bincount(labels, weights))
        random_state = np.random.RandomState(0) if self.options.probability else None
        spec = SvmSpec("classifier", self.formulate, random_state)
        class_weights = np.empty(len(classes))
        class_weights[labels] = weights  # -w is the only source of weights
        return TrainingTask(spec, labels, weights, classes, rows, class_weights=class_weights)

    def _build_model(
        self, task: TrainingTask, result: FitResult | Exception
    ) -> tuple[LibsvmModel, FitResult]:
        if isinstance(result, Exception):
            raise result
        if not result.converged.all():
            warnings.warn(result.describe_nonconvergence(self.options.tolerance), stacklevel=1)
        result = replace(result, support=task.get_solver_rows(result.support))
        vectors = (
            self.columns[result.support]
            if self.kernel.is_precomputed
            else self._take_support_vectors(result.support)
        )
        model = Model(self.kernel, vectors, result.coefficients, result.intercepts, result.class_sizes)
        if not self.is_classifier:
            return LibsvmModel(self.svm_type, model), result
        return LibsvmModel(
            self.svm_type, model, task.classes, self._build_calibration(result.sigmoids)
        ), result

    def _take_support_vectors(self, support: Integers) -> scipy.sparse.csr_array:
        vectors = self.indexed_X[support]
        vectors.eliminate_zeros()
        return vectors

    def _build_constant_model(self, subset: Integers) -> LibsvmModel:
        vectors = np.empty(0, int) if self.kernel.is_precomputed else self.indexed_X[:0]
        model = Model(self.kernel, vectors, np.empty((0, 0)), np.empty(0), np.zeros(1, int))
        return LibsvmModel(
            self.svm_type, model, self.y[subset[:1]], self._build_calibration(np.empty((2, 0)))
        )

    def _build_calibration(self, sigmoids: Floats) -> dict[str, Floats]:
        return {"probA": sigmoids[0], "probB": sigmoids[1]} if self.options.probability else {}

    def _compute_weights(self) -> Floats:
        """The weight of each row, from the `-w` option of its class."""
        weights = np.ones(len(self.y))
        if self.options.weights and self.svm_type != "c_svc":
            warnings.warn("-w has no effect: as in LIBSVM, only C-SVC (-s 0) takes weights.", stacklevel=1)
            return weights
        for label, weight in self.options.weights:
            if label not in self.y:
                warnings.warn(f"class label {label:g} specified in weight is not found", stacklevel=1)
            weights[self.y == label] *= weight
        check_weights(weights, "-w")
        return weights


def _create_formulator(svm_type: str, options: Namespace) -> Callable[[TrainingSets], Formulation]:
    C = options.cost
    nu = options.nu
    tol = options.tolerance
    if svm_type in ("nu_svc", "one_class", "nu_svr") and not 0 < nu <= 1:
        raise ValueError(f"-n must be above 0 and at most 1, not {nu:g}.")
    if svm_type == "nu_svr" and np.isinf(C):
        raise ValueError("-c must be finite for nu-SVR.")
    return {
        "c_svc": partial(formulate_c_svc, C=C, tol=tol),
        "nu_svc": partial(formulate_nu_svc, nu=nu, tol=tol),
        "one_class": partial(formulate_one_class, nu=nu, tol=tol),
        "epsilon_svr": partial(formulate_epsilon_svr, C=C, epsilon=options.epsilon, tol=tol),
        "nu_svr": partial(formulate_nu_svr, C=C, nu=nu, tol=tol),
    }[svm_type]


def _parse_serial_numbers(rows: Rows, kernel_matrix: Floats) -> Integers:
    serials = kernel_matrix[:, 0]
    max_serial = kernel_matrix.shape[1] - 1
    invalid_rows = np.flatnonzero((serials < 1) | (serials > max_serial) | (serials % 1 > 0))
    if len(invalid_rows):
        cause = f"the serial number 0:{serials[invalid_rows[0]]:g} is not an integer from 1 to {max_serial}."
        raise rows.create_error(invalid_rows[0], cause)
    return serials.astype(np.int64)
