"""The stages of `SvmEstimator.fit`, which a search also runs, with one solver for many estimators."""

from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpusvm.backends import estimate_pass_work
from gpusvm.backends.protocol import Backend
from gpusvm.estimators.monitor import check_interrupt
from gpusvm.kernels import Kernel
from gpusvm.kernels.inputs import InputTransformer, resolve_kernel
from gpusvm.model import Model, Predictor
from gpusvm.operators import create_operator
from gpusvm.solver import SmoSolver, Solver
from gpusvm.solver.progress import ProgressCallback
from gpusvm.training import FitResult, TrainingTask
from gpusvm.utils.arrays import Floats, Matrix
from gpusvm.utils.validation import check_finite, check_gram


@dataclass(frozen=True)
class FitStages:
    """In the order of a fit. Each stage sets the fitted attributes that it determines."""

    estimator: Any
    """An `SvmEstimator`."""

    def read_training_input(self, X: Any) -> Any:
        """The training matrix, not yet checked to be finite; for a callable kernel, the samples."""
        return self.estimator._read_training_input(X)

    @property
    def transformer(self) -> InputTransformer:
        return self.estimator._input_transformer

    @property
    def takes_kernel_values(self) -> bool:
        """Whether the rows that reach the solver are kernel values rather than features."""
        return self.transformer.function is not None or self.estimator.kernel == "precomputed"

    def read_samples(self, X: Any) -> Any:
        """New samples, in the form of `read_training_input`."""
        return self.transformer.read_samples(X, self.estimator._check_rows)

    def check_targets(self, y: Any, weights: Floats) -> tuple[np.ndarray, Floats]:
        """The targets as a `TrainingTask` takes them, and each row's final weight."""
        return self.estimator._check_targets(y, weights)

    def estimate_work(self, X: Matrix) -> float:
        return estimate_pass_work(X, self.takes_kernel_values)

    def resolve_kernel(self, X: Matrix, weights: Floats) -> Kernel:
        """The solver's kernel for these rows, after the checks that read all of them."""
        estimator = self.estimator
        if estimator.kernel == "precomputed":
            check_gram(X)
        elif isinstance(estimator.kernel, str):  # the transformer has checked what it computed
            check_finite(X)
        return resolve_kernel(
            estimator.kernel, estimator.gamma, estimator.degree, estimator.coef0, X, weights
        )

    def create_solver(
        self, backend: Backend, kernel: Kernel, X: Matrix, progress_callback: ProgressCallback | None = None
    ) -> Solver:
        estimator = self.estimator
        return SmoSolver(
            create_operator(backend, kernel, X, centre_linear=True),
            cache_size=estimator.cache_size,
            shrinking=estimator.shrinking,
            max_steps=estimator._max_steps,
            progress_callback=progress_callback or check_interrupt,
        )

    def create_task(self, kernel: Kernel, X: Matrix, targets: np.ndarray, weights: Floats) -> TrainingTask:
        estimator = self.estimator
        task = estimator._create_task(kernel, X, targets, weights)
        if not (estimator.warm_start and estimator.__sklearn_is_fitted__()):
            return task
        # A warm start needs the last fit to have had the same shape.
        coefficients = estimator._model.coefficients
        output_count = task.targets.shape[1] if task.classes is None else len(task.classes) - 1
        if (len(coefficients), estimator.shape_fit_[0]) != (output_count, len(weights)):
            return task
        initial_coefficients = np.zeros((output_count, len(weights)))
        initial_coefficients[:, estimator.support_] = coefficients
        return replace(task, initial_coefficients=initial_coefficients)

    def store_result(self, result: FitResult, model: Model, input_shape: tuple[int, ...]) -> None:
        self.estimator._store_result(result, model, input_shape)

    def replace_predictor(self, predictor: Predictor) -> None:
        self.estimator._predictor = predictor

    def copy_without_transformer(self, width: int) -> Any:
        """The fitted estimator, for input that has been through its feature map or callable kernel."""
        estimator = copy(self.estimator)
        vars(estimator).pop("feature_names_in_", None)
        estimator._input_transformer = InputTransformer()
        estimator._predictor = self.estimator._predictor
        estimator.n_features_in_ = width
        return estimator


def can_share_solver(estimator: Any) -> bool:
    """False if a parameter is invalid, or if `max_time` or a callback has to follow this one fit."""
    try:
        estimator._validate_params()
    except ValueError:
        return False
    return estimator.max_time is None and not estimator._has_callbacks
