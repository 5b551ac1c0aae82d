"""From a raw table to a tuned RBF SVM: the procedure of Hsu, Chang and Lin's Practical Guide."""

import warnings
from abc import ABCMeta, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.metrics import get_scorer_names
from sklearn.model_selection import ParameterGrid
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, check_random_state
from sklearn.utils.metadata_routing import AutoRequestMixin
from sklearn.utils.validation import check_is_fitted

from gpusvm.automl._docs import fill_auto_docstring
from gpusvm.automl.columns import Column
from gpusvm.automl.encoding import IMPUTATIONS, SCALINGS, UNSEEN, Encoder
from gpusvm.automl.selection import ClassifierSearch, list_extra_gammas
from gpusvm.automl.subsample import create_splits, subsample_rows
from gpusvm.automl.summary import format_summary
from gpusvm.automl.table import TableReader
from gpusvm.estimators.validation import restore_on_failure
from gpusvm.search.grid import GridSearchCV
from gpusvm.search.wrappers import get_final_step, get_weight_parameter
from gpusvm.utils._sklearn_compat import Interval, StrOptions
from gpusvm.utils.arrays import Floats, Integers, Matrix, convert_to_host
from gpusvm.utils.validation import check_sample_weight
from gpusvm.utils.versioning import Versioned

FINE_STEPS = 2.0 ** np.arange(-1, 1.5, 0.5)
"""Factors of the best coarse candidate, reaching halfway to its neighbours on a logarithmic scale."""
MAX_ENCODED_VALUES = 1 << 21
AUTO_CONSTRAINTS: dict[str, list[Any]] = {
    "scaling": [StrOptions(set(SCALINGS))],
    "impute": [StrOptions(set(IMPUTATIONS))],
    "unseen": [StrOptions(set(UNSEEN))],
    "categorical": ["array-like", None],
    "scoring": [StrOptions(set(get_scorer_names())), callable, None],
    "cv": ["cv_object"],
    "search_rows": [Interval(Integral, 10, None, closed="left"), None],
    "n_jobs": [Integral, None],
    "random_state": ["random_state"],
    "verbose": ["verbose"],
    "device": [str],
}


@dataclass(kw_only=True, eq=False, repr=False)
class AutoEstimator(Versioned, AutoRequestMixin, BaseEstimator, metaclass=ABCMeta):
    """A subclass validates its targets, creates the final estimator, and defines the parameter grids."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = AUTO_CONSTRAINTS
    _coarse_grid: ClassVar[list[dict[str, list[float]]]]
    _extra_gamma_grid: ClassVar[dict[str, list[float]]]
    """The other parameters of the coarse candidates from `list_extra_gammas`."""
    _fine_grid: ClassVar[dict[str, list[float]]] = {}

    scaling: str = "symmetric"
    impute: str = "mean"
    unseen: str = "most_frequent"
    categorical: Sequence[str | int] | None = None
    scoring: Any = None
    cv: Any = 5
    search_rows: int | None = 4000
    n_jobs: int | None = None
    random_state: int | np.random.RandomState | None = 0
    verbose: bool | int = False
    device: str = "auto"

    @abstractmethod
    def _check_targets(self, y: Any, weights: Floats) -> tuple[np.ndarray, Integers, float]:
        """Return the validated targets, each row's stratum for subsampling, and the mean class weight."""

    @abstractmethod
    def _create_estimator(self, seed: int) -> BaseEstimator: ...

    # A type parameter rather than `Self`, which jedi resolves to this class instead of the subclass.
    @fill_auto_docstring
    def fit[Estimator: AutoEstimator](
        self: Estimator, X: Any, y: Any, sample_weight: Any = None, groups: Any = None
    ) -> Estimator:
        """Infer the column types, search a coarse grid and then a fine one, and refit on all rows.

        If the fit fails or is interrupted, the estimator keeps its previous state.

        Parameters
        ----------
        $table
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            Class labels or regression targets. Only `AutoSVR` accepts several outputs.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights, used in training and scoring. They are rescaled to a mean of 1.
        groups : array-like of shape (n_samples,), default=None
            Group labels for the splitter `cv`.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        with restore_on_failure(self):
            self._fit(X, y, sample_weight, groups)
        return self

    @fill_auto_docstring
    def predict(self, X: Any) -> np.ndarray:
        """Predict class labels or regression targets.

        Parameters
        ----------
        $table

        Returns
        -------
        y_pred : ndarray of shape (n_samples,) or (n_samples, n_outputs)
            Class labels, or targets in the units of `y`.
        """
        return self._call_pipeline("predict", X)

    def summary(self) -> str:
        """Describe the preprocessing and the result of the search.

        Returns
        -------
        summary : str
            One line for each column, and a last line with the best parameters and their score.
        """
        check_is_fitted(self)
        return format_summary(self)

    @property
    def reader_(self) -> TableReader:
        return self.pipeline_["reader"]

    @property
    def columns_(self) -> list[Column]:
        return self.reader_.columns_

    @property
    def n_features_in_(self) -> int:
        return self.reader_.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        return self.reader_.feature_names_in_

    def _fit(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> None:
        self._validate_params()
        random_state = check_random_state(self.random_state)
        reader = TableReader(self.categorical).fit(X)
        table = reader.transform(X)
        weights = check_sample_weight(sample_weight, table.shape[0])
        # Weights multiply C, so their scale would shift the grid. The first division prevents overflow.
        weights = weights / weights.max()
        weights /= weights[weights > 0].mean()
        y, strata, mean_class_weight = self._check_targets(y, weights)
        seed = int(random_state.randint(2**31))
        encoder = Encoder(reader.category_indices, self.scaling, self.impute, self.unseen, seed)
        pipeline = Pipeline([("encoder", encoder), ("machine", self._create_estimator(seed))])

        rows, sample_weights = subsample_rows(strata, weights, self.search_rows or len(y), random_state)
        splits = create_splits(rows, self.cv, table, y, convert_to_host(groups), is_classifier(self), seed)
        if not splits:
            raise ValueError("No fits were performed, because cv yielded no splits.")
        self.n_search_rows_ = len(rows)
        search_table = table[rows]
        fold_features = clone(encoder).fit_transform(search_table[splits[0][0]])
        grid = self._create_coarse_grid(fold_features, mean_class_weight)
        self._search_grids(pipeline, grid, search_table, y[rows], sample_weights, splits)

        rows = np.flatnonzero(weights)
        pipeline.set_params(**_prefix_parameters(pipeline, self.best_params_))
        with config_context(enable_metadata_routing=False):
            pipeline.fit(table[rows], y[rows], **{get_weight_parameter(pipeline): weights[rows]})
        self.pipeline_ = Pipeline([("reader", reader), *pipeline.steps])
        if is_classifier(self) and len(labels := np.unique(pipeline.predict(search_table))) == 1:
            warnings.warn(
                f"The model predicts the single class {labels.tolist()[0]!r} for all {self.n_search_rows_:,} "
                f"search rows: no candidate that separates the classes scored as well with "
                f'scoring={self.scoring!r}. If the classes are imbalanced, set class_weight="balanced" and '
                'scoring="balanced_accuracy".',
                stacklevel=3,
            )
        if self.verbose:
            print(self.summary())

    def _create_coarse_grid(self, features: Matrix, mean_class_weight: float) -> list[dict[str, list[float]]]:
        grid = self._coarse_grid
        if gammas := list_extra_gammas(features, min(min(subgrid["gamma"]) for subgrid in grid)):
            grid = [*grid, self._extra_gamma_grid | {"gamma": gammas}]
        # Class weights multiply C too. A power of two keeps the grid's values exact.
        scale = 2.0 ** -round(np.log2(mean_class_weight))
        return [subgrid | {"C": [scale * C for C in subgrid["C"]]} for subgrid in grid]

    def _search_grids(
        self,
        pipeline: Pipeline,
        grid: list[dict[str, list[float]]],
        X: Matrix,
        y: np.ndarray,
        weights: Floats,
        splits: list[Any],
    ) -> None:
        params = {} if (weights == 1).all() else {"sample_weight": weights}
        search_class = ClassifierSearch if is_classifier(self) else GridSearchCV
        stage_results = []
        for _ in ("coarse", "fine"):
            search = search_class(
                pipeline,
                [_prefix_parameters(pipeline, subgrid) for subgrid in grid],
                scoring=self.scoring,
                cv=splits,
                n_jobs=self.n_jobs,
                refit=False,
                verbose=int(self.verbose),
            )
            with config_context(enable_metadata_routing=False):
                results = search.fit(X, y, **params).cv_results_
            if not np.isfinite(search.best_score_):
                raise ValueError(f"No candidate has a finite score. Check scoring={self.scoring!r} and cv.")
            best_params = {
                name.rpartition("__")[2]: float(value) for name, value in search.best_params_.items()
            }
            fine_grid = {name: (best_params[name] * FINE_STEPS).tolist() for name in ("C", "gamma")}
            grid = [fine_grid | self._fine_grid]
            stage_results.append(results)
        self.best_params_ = best_params
        self.best_score_ = float(search.best_score_)
        prefix = get_final_step(pipeline)[0]
        result_keys = {f"param_{name}": f"param_{prefix}{name}" for name in best_params}
        result_keys |= {name: name for name in ("mean_test_score", "std_test_score")}
        self.cv_results_ = {
            name: np.concatenate([np.array(stage[key], float) for stage in stage_results])
            for name, key in result_keys.items()
        }

    def _call_pipeline(self, method: str, X: Any) -> np.ndarray:
        check_is_fitted(self)
        table = self.reader_.transform(X)
        pipeline_method = getattr(self.pipeline_[1:], method)
        # Dense one-hot encoding can widen a row many times, so encode in blocks to bound memory.
        block_rows = max(1, MAX_ENCODED_VALUES // self.pipeline_[-1].n_features_in_)
        if not self.pipeline_["encoder"].has_dense_one_hot or len(table) <= block_rows:
            return pipeline_method(table)
        starts = range(0, len(table), block_rows)
        return np.concatenate([pipeline_method(table[start : start + block_rows]) for start in starts])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.input_tags.sparse = self.impute == "mean"
        return tags


def count_coarse_candidates(search: Any) -> int:
    """The number of leading rows of `search.cv_results_` from a coarse grid; 0 for other search types."""
    if not isinstance(search, AutoEstimator):
        return 0
    fine_count = len(FINE_STEPS) ** 2 * len(ParameterGrid(search._fine_grid))  # noqa: SLF001
    return len(search.cv_results_["mean_test_score"]) - fine_count


def _prefix_parameters(pipeline: Pipeline, parameters: dict[str, Any]) -> dict[str, Any]:
    """Prefix each name so that `pipeline.set_params` passes it to the final estimator."""
    prefix = get_final_step(pipeline)[0]
    return {prefix + name: value for name, value in parameters.items()}
