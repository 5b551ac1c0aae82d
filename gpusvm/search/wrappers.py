"""The pipelines and target transformers that wrap an estimator, fitted separately from it."""

from copy import copy, deepcopy
from dataclasses import dataclass
from typing import Any, Self

from sklearn.base import BaseEstimator, clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import get_routing_for_object


def get_final_step(estimator: Any) -> tuple[str, Any]:
    """The innermost estimator, with the prefix of its parameters. Wrappers are matched by exact type."""
    if type(estimator) is Pipeline and estimator.steps:
        name, inner = estimator.steps[-1]
    elif type(estimator) is TransformedTargetRegressor:
        name, inner = "regressor", estimator.regressor
    else:
        return "", estimator
    prefix, final = get_final_step(inner)
    return f"{name}__{prefix}", final


def replace_final_step(estimator: Any, final: Any, *, apply_transformers: bool = True) -> Any:
    """Copy the wrappers around `final`. Without `apply_transformers`, it takes transformed features."""
    if type(estimator) is Pipeline:
        *earlier_steps, (name, last_step) = estimator.steps
        inner = replace_final_step(last_step, final, apply_transformers=apply_transformers)
        if not apply_transformers:
            return inner
        estimator = copy(estimator)
        estimator.steps = [*earlier_steps, (name, inner)]
        return estimator
    if type(estimator) is TransformedTargetRegressor:
        attribute_name = "regressor_" if hasattr(estimator, "regressor_") else "regressor"
        estimator = copy(estimator)
        setattr(
            estimator,
            attribute_name,
            replace_final_step(
                getattr(estimator, attribute_name), final, apply_transformers=apply_transformers
            ),
        )
        return estimator
    return final


def get_weight_parameter(estimator: Any) -> str:
    """The name under which `fit` takes sample weights for the final step."""
    if type(estimator) is Pipeline:
        name, last_step = estimator.steps[-1]
        return f"{name}__{get_weight_parameter(last_step)}"
    if type(estimator) is TransformedTargetRegressor:
        return get_weight_parameter(estimator.regressor)
    return "sample_weight"


class FitRecorder(BaseEstimator):
    """A placeholder for the final step, which records the arguments that the wrappers pass to `fit`."""

    def __init__(self, final_estimator: Any) -> None:
        self.final_estimator = final_estimator

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        self.fit_arguments_ = X, y, params
        return self

    def predict(self, X: Any) -> Any:
        """Required by the wrappers' parameter validation."""
        return self.final_estimator.predict(X)

    def get_metadata_routing(self) -> Any:
        return get_routing_for_object(self.final_estimator)

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.final_estimator)


@dataclass(frozen=True)
class FoldPreprocessor:
    """The preprocessing steps fitted on one fold's training rows, and their output on those rows."""

    estimator: Any
    transformers: list[Any]
    X: Any
    y: Any
    fit_params: dict[str, Any]

    @classmethod
    def fit(cls, estimator: Any, X: Any, y: Any, fit_params: dict[str, Any]) -> Self:
        fitted = replace_final_step(clone(estimator), FitRecorder(get_final_step(estimator)[1]))
        fitted.fit(X, y, **fit_params)
        inner = fitted
        transformers = []
        while not isinstance(inner, FitRecorder):
            if isinstance(inner, Pipeline):
                transformers += [step for _, step in inner.steps[:-1] if step not in (None, "passthrough")]
                inner = inner.steps[-1][1]
            else:
                inner = inner.regressor_
        return cls(fitted, transformers, *inner.fit_arguments_)

    def copy_input(self, X: Any) -> Any:
        """X, copied if a step might change it in place."""
        return deepcopy(X) if self.transformers else X

    def transform(self, X: Any) -> Any:
        for transformer in self.transformers:
            X = transformer.transform(X)
        return X
