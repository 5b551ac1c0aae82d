"""The points of a grid, and which of them can share work."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from numbers import Number
from typing import Any, Self

import numpy as np
from sklearn.base import clone

from gpusvm.estimators.classifiers import SVC, NuSVC
from gpusvm.estimators.kernel_ridge import KernelRidge
from gpusvm.estimators.outliers import SVDD, OneClassSVM
from gpusvm.estimators.regressors import SVR, NuSVR
from gpusvm.estimators.stages import can_share_solver
from gpusvm.search.wrappers import get_final_step

BATCHED_TYPES = (SVC, NuSVC, SVR, NuSVR, OneClassSVM, SVDD, KernelRidge)
"""Matched by exact type, since a subclass may override `fit`."""
PROBLEM_PARAMETERS = ("C", "nu", "alpha", "epsilon", "class_weight", "break_ties", "decision_function_shape")
"""Candidates that differ only in these share a solver."""


@dataclass(frozen=True)
class Candidate:
    index: int
    estimator: Any
    settings: dict[str, Any]
    """The original objects of `param_grid`. Keys compare them by identity, and `estimator` holds clones."""

    @classmethod
    def from_settings(cls, index: int, estimator: Any, settings: dict[str, Any]) -> Self:
        return cls(index, clone(estimator).set_params(**clone(settings, safe=False)), settings)

    @cached_property
    def final_estimator(self) -> Any:
        return get_final_step(self.estimator)[1]

    @cached_property
    def parameters(self) -> dict[str, Any]:
        return self.final_estimator.get_params(deep=False)

    @property
    def is_batched(self) -> bool:
        """If False, each split is an ordinary `fit`, which also reports invalid parameters."""
        estimator = self.final_estimator
        if type(estimator) not in BATCHED_TYPES or not can_share_solver(estimator):
            return False
        # Linear SVDD is solved on separate rows, and with a callable kernel it needs the samples to predict.
        if type(estimator) is SVDD:
            return isinstance(estimator.kernel, str) and estimator.kernel != "linear"
        return True

    @property
    def accepts_device_rows(self) -> bool:
        """Whether its folds can stay on a GPU: no preprocessing step or callable kernel reads them."""
        final_estimator = self.final_estimator
        if self.estimator is not final_estimator or not self.is_batched or final_estimator.device == "cpu":
            return False
        return isinstance(final_estimator.kernel, str) and final_estimator.kernel != "precomputed"

    def get_preprocessor_key(self) -> Hashable:
        """Equal for candidates that have the same preprocessing steps."""
        prefix = get_final_step(self.estimator)[0]
        return prefix, self._build_key(lambda name: not f"{name}__".startswith(prefix))

    def get_solver_key(self) -> Hashable:
        return type(self.final_estimator).__name__, self._build_key_without(PROBLEM_PARAMETERS)

    def get_path_key(self) -> Hashable:
        # A hard margin is a different formulation, so a soft-margin solution cannot warm-start it.
        return self.get_path_position() == np.inf, self._build_key_without([self._path_parameter])

    def get_path_position(self) -> float:
        value = self.parameters[self._path_parameter]
        return -value if self._path_parameter == "nu" else value

    @property
    def _path_parameter(self) -> str:
        return "C" if "C" in self.parameters else "nu"

    def _build_key_without(self, parameters: Iterable[str]) -> Hashable:
        prefix = get_final_step(self.estimator)[0]
        names = {prefix + name for name in parameters}
        return self._build_key(lambda name: name not in names)

    def _build_key(self, is_included: Callable[[str], bool]) -> Hashable:
        return frozenset(
            (name, type(value), value if isinstance(value, str | Number) else id(value))
            for name, value in self.settings.items()
            if is_included(name)
        )


def group_by[Item](items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())
