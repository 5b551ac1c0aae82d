"""Scoring a fitted candidate, and recording its scores, times and error."""

import time
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from functools import cached_property, wraps
from traceback import format_exception
from typing import Any

import numpy as np
import sklearn
from sklearn.base import is_classifier
from sklearn.metrics import accuracy_score

from gpusvm.search.folds import Fold
from gpusvm.search.wrappers import replace_final_step
from gpusvm.utils._sklearn_compat import (
    compute_score,
    get_metric,
    get_named_scorers,
    get_response_method,
    is_accuracy_scorer,
    is_metric_scorer,
)
from gpusvm.utils.arrays import is_on_device, to_host

RESPONSE_METHODS = ("predict", "decision_function", "predict_proba", "predict_log_proba")


@dataclass(frozen=True)
class Outcome:
    """One candidate on one split."""

    candidate: int
    split: int
    record: dict[str, Any]
    """Its scores, times and error, under scikit-learn's keys."""
    warning: str | None = None
    """Why the fit did not converge."""


@dataclass(frozen=True)
class Scoring:
    scorer: Any
    error_score: Any
    return_train_score: bool
    diagnose_fit: Callable[[Any, np.ndarray, np.ndarray], dict[str, float]] | None = None
    """Maps a fitted estimator, the validation targets and its predictions to the record's "diagnostics"."""

    @cached_property
    def _scorers(self) -> list[Any]:
        named_scorers = get_named_scorers(self.scorer)
        return [self.scorer] if named_scorers is None else list(named_scorers.values())

    @cached_property
    def uses_only_predictions(self) -> bool:
        """False for a user's callable, which may read any attribute of the estimator, or the raw rows."""
        return all(map(is_metric_scorer, self._scorers))

    @cached_property
    def is_built_in(self) -> bool:
        metrics = [get_metric(scorer) or accuracy_score for scorer in self._scorers]
        module_names = [getattr(metric, "__module__", None) or "" for metric in metrics]
        return self.uses_only_predictions and all(
            module_name.startswith("sklearn.") for module_name in module_names
        )

    @cached_property
    def needs_probabilities(self) -> bool:
        methods = [get_response_method(scorer) for scorer in self._scorers]
        return not self.uses_only_predictions or any("proba" in method for method in methods)

    def compute_record(
        self,
        fold: Fold,
        final_estimator: Any,
        bare_estimator: Any,
        inputs: dict[str, Any],
        fit_seconds: float,
    ) -> dict[str, Any]:
        """Score `final_estimator` on each part of the fold.

        `bare_estimator` gives the same predictions from `inputs`, which holds each part's transformed rows.
        """
        start_time = time.perf_counter()
        record: dict[str, Any] = {"fit_error": None, "fit_time": fit_seconds}
        for name, part in fold.parts.items():
            # The wrappers resolve the names of routed metadata, so they cannot be bypassed.
            is_routed = part.score_params and sklearn.get_config()["enable_metadata_routing"]
            if self.uses_only_predictions and not is_routed:
                estimator = replace_final_step(
                    fold.preprocessor.estimator, bare_estimator, apply_transformers=False
                )
                X = inputs[name]
            else:
                estimator = replace_final_step(fold.preprocessor.estimator, final_estimator)
                X = fold.preprocessor.copy_input(part.X)
            is_plain_accuracy = estimator is bare_estimator and self._is_plain_accuracy(
                bare_estimator, part.y, part.score_params
            )
            predictions = None
            if is_plain_accuracy or self.diagnose_fit:
                with suppress(Exception):  # `compute_score` then raises it again, and applies `error_score`
                    predictions = to_host(bare_estimator.predict(inputs[name]))
            if self.diagnose_fit and predictions is not None and name == "test":
                record["diagnostics"] = self.diagnose_fit(bare_estimator, np.asarray(part.y), predictions)
            if is_plain_accuracy and predictions is not None:
                score = float((predictions == np.asarray(part.y)).mean())
            else:
                estimator = _wrap_with_host_outputs(estimator) if is_on_device(X) else estimator
                score = compute_score(estimator, X, part.y, self.scorer, part.score_params, self.error_score)
            record[f"{name}_scores"] = score
        return record | {"score_time": time.perf_counter() - start_time}

    def record_failure(self, candidate: int, split: int, error: Exception) -> Outcome:
        if self.error_score == "raise":
            raise error
        record = {"fit_error": "".join(format_exception(error)), "fit_time": 0.0, "score_time": 0.0}
        for name in ("test", "train") if self.return_train_score else ("test",):
            named_scorers = get_named_scorers(self.scorer)
            score = (
                self.error_score if named_scorers is None else dict.fromkeys(named_scorers, self.error_score)
            )
            record[f"{name}_scores"] = score
        return Outcome(candidate, split, record)

    def _is_plain_accuracy(self, estimator: Any, y: Any, score_params: dict[str, Any]) -> bool:
        """Whether to skip scikit-learn's accuracy scorer, whose validation costs as much as a small fit."""
        if score_params or not is_classifier(estimator) or np.ndim(y) != 1 or not len(y):
            return False
        return is_accuracy_scorer(self.scorer)


def _wrap_with_host_outputs(estimator: Any) -> Any:
    """Return a copy whose predictions are host arrays, since scikit-learn's metrics reject GPU arrays."""

    def wrap_method(method: Callable[[Any], Any]) -> Callable[[Any], Any]:
        return wraps(method)(lambda X: to_host(method(X)))

    adapted = copy(estimator)
    vars(adapted).update(
        {name: wrap_method(getattr(estimator, name)) for name in RESPONSE_METHODS if hasattr(estimator, name)}
    )
    return adapted
