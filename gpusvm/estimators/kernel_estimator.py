"""The base class of the SVMs and kernel ridge: parameter validation, callbacks and the fitted state."""

import warnings
from abc import ABCMeta, abstractmethod
from contextlib import closing
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.callback import CallbackSupportMixin, with_callbacks
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import AutoRequestMixin

from gpusvm.backends.discovery import find_gpus
from gpusvm.estimators._docs import fill_estimator_docstring
from gpusvm.estimators.monitor import Monitor
from gpusvm.estimators.report import Report
from gpusvm.estimators.validation import restore_on_failure
from gpusvm.model import LazyPredictor, Model, Predictor
from gpusvm.utils._sklearn_compat import Interval
from gpusvm.utils.tokens import DEVICE_PATTERN
from gpusvm.utils.versioning import CACHED_ATTRIBUTES, Versioned

POSITIVE = Interval(Real, 0, None, closed="neither")
POSITIVE_OR_INFINITE = Interval(Real, 0, None, closed="right")
NON_NEGATIVE = Interval(Real, 0, None, closed="left")
FRACTION = Interval(Real, 0, 1, closed="right")
SCALAR_TYPES = {bool, int, float, str, type(None)}
MAX_VALIDATED_PARAMETERS = 1024
_validated_parameters: set[tuple] = set()


class KernelEstimator(Versioned, AutoRequestMixin, CallbackSupportMixin, BaseEstimator, metaclass=ABCMeta):
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "coef0": [Interval(Real, None, None, closed="neither")],
        "tol": [POSITIVE],
        "cache_size": [POSITIVE, None],
        "verbose": ["verbose"],
        "max_iter": [Interval(Integral, -1, None, closed="left")],
        "max_time": [POSITIVE_OR_INFINITE, None],
        "device": [str],
    }

    kernel: Any
    verbose: bool | int
    max_iter: int
    device: str
    report_: Report
    n_features_in_: int
    feature_names_in_: np.ndarray

    @abstractmethod
    def _fit(self, X: Any, y: Any, sample_weight: Any, monitor: Monitor) -> str | None:
        """Set the fitted attributes. Return a warning message if the fit did not converge."""

    # A type parameter rather than `Self`, which jedi resolves to this class instead of the subclass.
    @fill_estimator_docstring
    def fit[Estimator: KernelEstimator](
        self: Estimator, X: Any, y: Any, sample_weight: Any = None
    ) -> Estimator:
        """Fit the model to the training data.

        If the fit fails or is interrupted, the estimator keeps its previous state.

        Parameters
        ----------
        $training_X
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            Class labels or regression targets. Only regressors accept several outputs.
        $sample_weight

        Returns
        -------
        self : object
            The fitted estimator.
        """
        with restore_on_failure(self):
            self._validate_params()
            for name in ("n_features_in_", "feature_names_in_", *CACHED_ATTRIBUTES):
                self.__dict__.pop(name, None)
            if self._has_callbacks:
                warning_message = with_callbacks(KernelEstimator._fit_with_callbacks)(
                    self, X, y, sample_weight
                )
            else:
                warning_message = self._fit_with_monitor(X, y, sample_weight)
            if self.verbose:
                print(self.report_)
            if warning_message is not None:
                warnings.warn(warning_message, ConvergenceWarning, stacklevel=2)
        return self

    def _fit_with_callbacks(self, X: Any, y: Any, sample_weight: Any) -> str | None:
        context = self._init_callback_context(max_subtasks=None)
        metadata = None if sample_weight is None else {"sample_weight": sample_weight}
        callback_arguments = {"estimator": self, "X": X, "y": y, "metadata": metadata}
        context.call_on_fit_task_begin(**callback_arguments)
        warning_message = self._fit_with_monitor(X, y, sample_weight, context)
        context.call_on_fit_task_end(**callback_arguments, reconstruction_attributes={})
        return warning_message

    def _fit_with_monitor(self, X: Any, y: Any, sample_weight: Any, context: Any = None) -> str | None:
        with closing(Monitor(self, context)) as monitor:
            return self._fit(X, y, sample_weight, monitor)

    def _validate_params(self) -> None:
        """Cache the scalar parameter sets that passed, because validation takes a fifth of a tiny fit."""
        values = [getattr(self, name, self) for name in self._parameter_constraints]
        key = type(self), *map(type, values), *values
        is_cacheable = all(type(value) in SCALAR_TYPES for value in values)
        if is_cacheable and key in _validated_parameters:
            return
        super()._validate_params()
        if is_cacheable and len(_validated_parameters) < MAX_VALIDATED_PARAMETERS:
            _validated_parameters.add(key)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_model" in state:
            self._store_model(self._model)

    def _store_model(self, model: Model) -> None:
        self._model: Model = model
        self._predictor: Predictor = LazyPredictor(model)

    @property
    def _has_callbacks(self) -> bool:
        return bool(self.__dict__.get("_skl_callbacks"))

    @property
    def _max_steps(self) -> int | None:
        return None if self.max_iter == -1 else self.max_iter

    @property
    def _prediction_device(self) -> str:
        """`device`, or "auto" if that GPU is unavailable, so that a GPU-trained model runs on any host."""
        match = self.device.startswith("cuda") and DEVICE_PATTERN.fullmatch(self.device)
        if not match:
            return self.device
        usable_gpus = find_gpus().usable
        is_available = int(match["number"]) in usable_gpus if match["number"] else bool(usable_gpus)
        return self.device if is_available else "auto"

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in self.__dict__

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = True
        return tags
