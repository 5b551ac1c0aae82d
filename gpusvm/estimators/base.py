"""The base class of the SVM estimators: from input data to a training task, and then to fitted attributes."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from gpusvm.backends import choose_backend
from gpusvm.backends.protocol import Backend
from gpusvm.estimators.kernel_estimator import NON_NEGATIVE, KernelEstimator
from gpusvm.estimators.monitor import Monitor
from gpusvm.estimators.report import Report
from gpusvm.estimators.sklearn_export import to_sklearn
from gpusvm.estimators.stages import FitStages
from gpusvm.estimators.validation import check_features
from gpusvm.formulations import Formulation
from gpusvm.formulations.training_sets import TrainingSets
from gpusvm.kernels import FeatureMap, Kernel
from gpusvm.kernels.callables import count_samples
from gpusvm.kernels.inputs import BUILT_IN_KERNELS, InputTransformer
from gpusvm.model import Model
from gpusvm.model.predictor import MAX_BLOCK_VALUES
from gpusvm.solver.progress import Progress
from gpusvm.training import FitResult, TrainingTask, train_batch
from gpusvm.utils._sklearn_compat import Interval, StrOptions
from gpusvm.utils.arrays import Array, Floats, Integers, Matrix, to_host, use_device_of
from gpusvm.utils.validation import check_sample_weight

KERNEL_CONSTRAINTS: dict[str, list[Any]] = {
    "kernel": [StrOptions(set(BUILT_IN_KERNELS)), FeatureMap, callable],
    "degree": [Interval(Integral, 0, None, closed="left")],
    "gamma": [StrOptions({"scale", "auto"}), NON_NEGATIVE],
    "coef0": KernelEstimator._parameter_constraints["coef0"],
}


@dataclass(kw_only=True, eq=False, repr=False)
class SvmEstimator(KernelEstimator):
    """A subclass validates its targets, formulates its dual, and describes a fit as a `TrainingTask`."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **KernelEstimator._parameter_constraints,
        **KERNEL_CONSTRAINTS,
        "shrinking": ["boolean"],
        "warm_start": ["boolean"],
    }

    kernel: Any = "rbf"
    degree: int = 3
    gamma: float | str = "scale"
    coef0: float = 0.0
    tol: float = 1e-3
    shrinking: bool = True
    cache_size: float | None = None
    verbose: bool | int = False
    max_iter: int = -1
    max_time: float | None = None
    warm_start: bool = False
    device: str = "auto"

    @abstractmethod
    def _check_targets(self, y: Any, weights: Floats) -> tuple[np.ndarray, Floats]:
        """Return the `TrainingTask` targets and final sample weights. Runs before any kernel evaluation."""

    @abstractmethod
    def _formulate(self, sets: TrainingSets) -> Formulation:
        """Return the dual problems of `sets`, which has one training set per class pair or output."""

    @abstractmethod
    def _create_task(
        self, kernel: Kernel, X: Matrix, targets: np.ndarray, weights: Floats
    ) -> TrainingTask: ...

    def _fit(self, X: Any, y: Any, sample_weight: Any, monitor: Monitor) -> str | None:
        stages = FitStages(self)
        samples = stages.read_training_input(X)
        sample_count = count_samples(samples)
        input_shape = getattr(samples, "shape", (sample_count,))
        targets, weights = self._check_targets(y, check_sample_weight(sample_weight, sample_count))
        X = stages.transformer.build_training_matrix(samples)

        with choose_backend(self.device, stages.estimate_work(X), X) as backend:
            kernel, result, progress = self._train(backend, X, targets, weights, monitor)
            kernel_entries = backend.kernel_entries

        stages.store_result(result, result.build_model(kernel, X), input_shape)
        kkt_gap = float(result.kkt_gap.max())
        self.report_ = Report(
            device=backend.name,
            converged=not self.fit_status_,
            kkt_gap=kkt_gap,
            duality_gap=float(abs(result.duality_gap).sum()),
            rounds=progress.rounds,
            steps=int(result.steps.sum()),
            serial_steps=progress.serial_steps,
            kernel_entries=kernel_entries,
            history=monitor.finish(kkt_gap, int(result.converged.sum()), len(result.converged)),
            seconds=monitor.elapsed_seconds,
        )
        if not self.fit_status_:
            return None
        return result.describe_nonconvergence(self.tol, self.max_iter, monitor.stopped_by)

    def _train(
        self, backend: Backend, X: Matrix, targets: np.ndarray, weights: Floats, monitor: Monitor
    ) -> tuple[Kernel, FitResult, Progress]:
        """The solver is local to this call, so that its memory is free before the backend exits."""
        stages = FitStages(self)
        X = backend.make_resident(X)  # a GPU needs the rows anyway, and validates them faster than the host
        kernel = stages.resolve_kernel(X, weights)
        X = self._prepare_solver_rows(kernel, X)
        monitor.start(backend.name)
        solver = stages.create_solver(backend, kernel, X, monitor)
        (result,) = train_batch(solver, [stages.create_task(kernel, X, targets, weights)])
        if isinstance(result, Exception):
            raise result
        return kernel, result, solver.progress

    def _prepare_solver_rows(self, kernel: Kernel, X: Matrix) -> Matrix:
        return X

    def _store_result(self, result: FitResult, model: Model, input_shape: tuple[int, ...]) -> None:
        self._set_model(model, result.support)
        self.n_iter_ = (
            int(result.steps.max()) if result.class_sizes is None else result.steps.astype(np.int32)
        )
        self.fit_status_ = int(not result.converged.all())
        self.shape_fit_ = input_shape

    def _read_training_input(self, X: Any) -> Any:
        check_rows = partial(self._check_rows, reset=True, finite=False)
        self._input_transformer, samples = InputTransformer.fit(self.kernel, X, check_rows)
        return samples

    def _check_rows(self, X: Any, reset: bool = False, finite: bool = True) -> Matrix:
        if self.kernel == "precomputed" and scipy.sparse.issparse(X):
            raise TypeError("Sparse precomputed kernels are not supported.")
        return check_features(self, X, reset=reset, finite=finite)

    def _set_model(self, model: Model, support: Integers) -> None:
        """Set the attributes that describe a model, whether it was trained here or converted."""
        self._store_model(model)
        self.__dict__.pop("_libsvm_header", None)  # it describes the previous model
        self.support_ = support.astype(np.int32)
        self.gamma_ = model.kernel.gamma
        support_counts = [len(support)] if model.class_sizes is None else model.class_sizes
        self.n_support_ = np.array(support_counts, np.int32)
        # LIBSVM's values are positive for the first of two classes, and scikit-learn's for the second.
        is_binary = len(support_counts) == 2
        coefficients = -model.coefficients if is_binary else model.coefficients
        is_sparse = scipy.sparse.issparse(model.support_vectors)
        self.dual_coef_ = type(model.support_vectors)(coefficients) if is_sparse else coefficients
        self.intercept_ = 0.0 - model.intercepts if is_binary else model.intercepts

    def _read_input(self, X: Any) -> Any:
        """Validate X and convert it to the model's input. For a callable kernel, return the samples."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self._input_transformer.read_samples(X, self._check_rows)

    def _map_blocks(self, X: Any, function: Callable[[Matrix], Array], values_per_row: int = 1) -> np.ndarray:
        """Apply `function` to the result of `_read_input` in bounded-memory blocks; return a host array."""
        with use_device_of(X):
            blocks = self._input_transformer.iterate_blocks(X, MAX_BLOCK_VALUES // values_per_row)
            results = [to_host(function(block)) for block in blocks]
        return results[0] if len(results) == 1 else np.concatenate(results)

    def _compute_values(self, X: Matrix) -> Floats:
        return to_host(self._predictor.compute_values(X, self._prediction_device))

    @property
    def feature_map_(self) -> FeatureMap:
        """The fitted clone of `kernel`, if that is a feature map."""
        if self._input_transformer.feature_map is None:
            raise AttributeError("feature_map_ is only available when the kernel is a feature map")
        return self._input_transformer.feature_map

    @cached_property
    def support_vectors_(self) -> Matrix:
        """The support vectors in float64, built on first use; empty for a precomputed or callable kernel."""
        if self._model.kernel.is_precomputed:
            return np.empty((0, 0))
        return self._model.support_vectors.astype(np.float64, copy=False)

    @property
    def coef_(self) -> Matrix:
        """The weights of the features, for the linear kernel or a feature map. Read-only."""
        if self._model.kernel.name != "linear":
            raise AttributeError("coef_ is only available when using a linear kernel")
        weights = self._model.weights * (-1.0 if len(self.n_support_) == 2 else 1.0)
        if scipy.sparse.issparse(weights):
            weights = type(self._model.support_vectors)(weights)  # a matrix or an array, like `dual_coef_`
        values = weights.data if scipy.sparse.issparse(weights) else weights
        values.flags.writeable = False
        return weights

    @property
    def _gamma(self) -> float:
        """scikit-learn's name for `gamma_`, which tools built on its models read."""
        return self.gamma_

    def to_sklearn(self) -> BaseEstimator:
        """Convert the fitted model to the `sklearn.svm` estimator of the same name.

        Returns
        -------
        estimator : sklearn.svm.SVC, NuSVC, SVR, NuSVR or OneClassSVM
            A fitted estimator with the same parameters and its own copies of the model's arrays.

        Raises
        ------
        TypeError
            If scikit-learn has no such estimator, as for `SVDD`.
        ValueError
            For the "laplacian" and "cosine" kernels, a feature map, or more than one regression output.
        """
        return to_sklearn(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.kernel != "precomputed"
        return tags
