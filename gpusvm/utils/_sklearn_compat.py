"""The private names of scikit-learn that gpusvm uses. No other module imports them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.metrics import accuracy_score
from sklearn.metrics._scorer import _BaseScorer, _MultimetricScorer, _PassthroughScorer
from sklearn.model_selection._validation import _fit_and_score as fit_and_score
from sklearn.model_selection._validation import _insert_error_scores as insert_error_scores
from sklearn.model_selection._validation import _score as compute_score
from sklearn.model_selection._validation import _warn_or_raise_about_fit_failures as report_fit_failures
from sklearn.utils import _safe_indexing as safe_indexing
from sklearn.utils._param_validation import Interval, StrOptions, validate_parameter_constraints
from sklearn.utils.metaestimators import _safe_split as safe_split
from sklearn.utils.validation import _check_method_params as check_method_params

__all__ = [
    "Interval",
    "StrOptions",
    "check_method_params",
    "compute_score",
    "fit_and_score",
    "insert_error_scores",
    "report_fit_failures",
    "safe_indexing",
    "safe_split",
    "validate_parameter_constraints",
]


def get_named_scorers(scorer: Any) -> dict[str, Any] | None:
    """The scorers of a multi-metric scorer by name, or None for a single scorer."""
    return scorer._scorers if isinstance(scorer, _MultimetricScorer) else None


def is_metric_scorer(scorer: Any) -> bool:
    """Whether it only applies a metric to predictions, unlike a user's callable."""
    return isinstance(scorer, _BaseScorer | _PassthroughScorer)


def get_metric(scorer: Any) -> Callable[..., Any] | None:
    return getattr(scorer, "_score_func", None)


def get_response_method(scorer: Any) -> str:
    """The estimator's method that the scorer prefers."""
    return np.ravel(getattr(scorer, "_response_method", "score"))[0]


def is_accuracy_scorer(scorer: Any) -> bool:
    """Whether it gives the plain accuracy of a classifier."""
    if isinstance(scorer, _PassthroughScorer):
        return True
    return get_metric(scorer) is accuracy_score and scorer._sign == 1 and not scorer._kwargs
