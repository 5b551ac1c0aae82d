"""scikit-learn's grid search, with the candidates of gpusvm's estimators solved in batches."""

import time
from typing import Any, Self

import numpy as np
import sklearn
from sklearn import model_selection
from sklearn.base import clone, is_classifier
from sklearn.utils import indexable

from gpusvm.estimators.validation import restore_on_failure
from gpusvm.kernels.callables import count_samples
from gpusvm.search.batches import Search
from gpusvm.search.candidates import BATCHED_TYPES, Candidate
from gpusvm.search.folds import Dataset, Split
from gpusvm.search.results import ResultCollector
from gpusvm.search.scoring import Scoring
from gpusvm.search.workers import Workers
from gpusvm.search.wrappers import get_weight_parameter
from gpusvm.utils._sklearn_compat import (
    check_method_params,
    get_named_scorers,
    insert_error_scores,
    report_fit_failures,
)
from gpusvm.utils.arrays import adopt_device_array, convert_to_host, is_on_device, to_host
from gpusvm.utils.versioning import Versioned


class GridSearchCV(Versioned, model_selection.GridSearchCV):
    """Exhaustive cross-validated search over a parameter grid.

    A subclass of `sklearn.model_selection.GridSearchCV`, with the same parameters and attributes. Folds,
    values of C and class pairs are solved together over one kernel, and preprocessing steps are fitted
    once per fold. See docs/model-selection.md.

    Parameters
    ----------
    estimator : estimator
        A gpusvm estimator, alone or as the final step of a `Pipeline` or `TransformedTargetRegressor`.
        Any other estimator is fitted once per candidate and split, as in scikit-learn.
    param_grid : dict or list of dict
        Maps parameter names to lists of values. Each combination is a candidate. A list of dicts is the
        union of their grids.
    scoring : str, callable, list, tuple or dict, default=None
        A scorer's name, a callable `scorer(estimator, X, y)`, or a collection of several metrics. Higher
        is better. None uses `estimator.score`.
    n_jobs : int, default=None
        The number of workers. One already uses every core, or one GPU. More are threads, each with its
        own GPU if there are any; -1 starts one per GPU. Under `joblib.parallel_config` they are
        processes, or the workers of a Dask cluster.
    refit : bool, str or callable, default=True
        Whether to fit the best candidate on all the data, which `predict` and `score` require. With
        several metrics, the name of the one that selects it. A callable takes `cv_results_` and returns
        the index of the candidate.
    cv : int, splitter or iterable of (train, test), default=None
        The number of folds, a scikit-learn splitter, or pairs of row indices. None is 5 folds. A number
        of folds is stratified for a classifier, and does not shuffle.
    verbose : int, default=0
        If nonzero, show a progress bar with the best candidate so far.
    pre_dispatch : int or str, default="2*n_jobs"
        The maximum number of tasks that joblib queues at once for worker processes.
    error_score : float or "raise", default=np.nan
        The score of a fit that raises an exception; the search then emits one `FitFailedWarning`.
        "raise" propagates the exception.
    return_train_score : bool, default=False
        Whether to score the training rows of each split too.

    Attributes
    ----------
    cv_results_ : dict
        Columns of length n_candidates: `params`, `param_<name>`, `split<k>_test_score`,
        `mean_test_score`, `std_test_score`, `rank_test_score`, and the mean and standard deviation of
        `fit_time` and `score_time`. With several metrics, each one's name replaces `score`. A fit time
        is the candidate's fraction of its batch's time, and excludes preprocessing.
    best_estimator_ : estimator
        The best candidate, fitted on all the data. Requires `refit`.
    best_index_ : int
        The best candidate's index in `cv_results_`. With several metrics, requires `refit`.
    best_params_ : dict
        The parameters of candidate `best_index_`.
    best_score_ : float
        The mean validation score of candidate `best_index_`. Not set if `refit` is a callable.
    scorer_ : callable or dict
        The scorer, or a dict of scorers by metric name.
    multimetric_ : bool
        Whether several metrics were computed.
    n_splits_ : int
        The number of splits.
    refit_time_ : float
        The seconds spent fitting `best_estimator_`. Requires `refit`.
    classes_ : ndarray of shape (n_classes,)
        The class labels of `best_estimator_`, if it is a classifier.
    n_features_in_ : int
        The number of features of `best_estimator_`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The column names of X, if `best_estimator_` recorded them.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from gpusvm import SVC, GridSearchCV
    >>> X, y = load_iris(return_X_y=True)
    >>> search = GridSearchCV(SVC(), {"C": [0.01, 10], "gamma": [0.1]}, cv=3).fit(X, y)
    >>> search.best_params_
    {'C': 10, 'gamma': 0.1}
    >>> search.predict(X[[0, 50, 100]])
    array([0, 1, 2])
    """

    _diagnose_fit: Any = None
    """A subclass's `Scoring.diagnose_fit`. `_diagnostics` then lists its results by candidate and split."""

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Score every candidate on every split, and refit the best.

        If an exception is raised, the search keeps its previous fitted state.

        Parameters
        ----------
        X : array-like, sparse matrix or CuPy array of shape (n_samples, n_features)
            The samples, in any form that `estimator` accepts. For a precomputed kernel, the shape is
            (n_samples, n_samples).
        y : array-like of shape (n_samples,) or (n_samples, n_outputs), default=None
            The labels or targets. None for an outlier detector.
        **params : dict
            `groups` is passed to the splitter, `sample_weight` to the final step and the scorer, and
            the rest to `estimator.fit`. With metadata routing enabled, the requests decide instead.

        Returns
        -------
        self : GridSearchCV
            The fitted search.

        Examples
        --------
        >>> from sklearn.model_selection import GroupKFold
        >>> from gpusvm import SVC, GridSearchCV
        >>> search = GridSearchCV(SVC(kernel="linear"), {"C": [1, 10]}, cv=GroupKFold(2))
        >>> search.fit([[-2], [2], [-1], [1]], [0, 1, 0, 1], groups=[0, 0, 1, 1]).best_score_.item()
        1.0
        """
        self._validate_params()
        candidates = [
            Candidate.from_settings(index, self.estimator, settings)
            for index, settings in enumerate(model_selection.ParameterGrid(self.param_grid))
        ]
        has_batched_type = any(type(candidate.final_estimator) in BATCHED_TYPES for candidate in candidates)
        with restore_on_failure(self):
            # scikit-learn's callbacks require one `fit` call per candidate and split.
            if getattr(self, "_skl_callbacks", None) or not has_batched_type:
                return super().fit(X, y, **params)
            self._run_search_in_batches(candidates, X, y, params)
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "cv_results_" in state and "scorer_" not in state:  # an archive cannot store functions
            scorer, _ = self._get_scorers()
            self.scorer_ = get_named_scorers(scorer) or scorer

    def _run_search_in_batches(
        self, candidates: list[Candidate], X: Any, y: Any, params: dict[str, Any]
    ) -> None:
        scorer, metric = self._get_scorers()
        scoring = Scoring(scorer, self.error_score, self.return_train_score, self._diagnose_fit)
        workers = Workers(
            self.n_jobs, self.pre_dispatch, getattr(candidates[0].final_estimator, "device", "cpu")
        )
        X = adopt_device_array(X)
        stays_on_device = (
            is_on_device(X)
            and scoring.uses_only_predictions
            and workers.has_shared_memory
            and all(candidate.accepts_device_rows for candidate in candidates)
        )
        rows, targets = indexable(X if stays_on_device else to_host(X), convert_to_host(y))
        params = check_method_params(rows, {name: convert_to_host(value) for name, value in params.items()})
        routed = self._get_routed_params_for_fit(params)
        splits = self._create_splits(rows, targets, routed.splitter.split)
        data = Dataset(rows, targets, dict(routed.estimator.fit), dict(routed.scorer.score))
        settings = [candidate.settings for candidate in candidates]
        with ResultCollector(settings, len(splits), self.refit, bool(self.verbose)) as collector:
            Search(data, scoring, workers, collector.add_outcome).evaluate_candidates(candidates, splits)
        records = collector.list_records()
        if self._diagnose_fit:
            self._diagnostics = [record.pop("diagnostics", {}) for record in records]
        report_fit_failures(records, self.error_score)
        collector.warn_if_unconverged()
        if callable(self.scoring):
            insert_error_scores(records, self.error_score)
        self.n_splits_ = len(splits)
        self.cv_results_ = self._format_results(settings, len(splits), records)
        self.scorer_ = get_named_scorers(scorer) or scorer
        self._select_best_candidate(records[0]["test_scores"], metric)
        if self.refit:
            self._refit_best(X if is_on_device(X) else rows, targets, data.fit_params)

    def _create_splits(self, X: Any, y: Any, split_params: dict[str, Any]) -> list[Split]:
        splitter = model_selection.check_cv(self.cv, y, classifier=is_classifier(self.estimator))
        if is_on_device(X):  # scikit-learn's splitters read only its shape
            is_built_in = type(splitter).__module__.startswith("sklearn.")
            X = np.broadcast_to(0.0, X.shape) if is_built_in else to_host(X)
        row_indices = np.arange(count_samples(X))  # a split may be given as masks or lists
        splits = [
            Split(index, row_indices[train], row_indices[test])
            for index, (train, test) in enumerate(splitter.split(X, y, **split_params))
        ]
        if not splits:
            raise ValueError("No fits were performed, because cv yielded no splits.")
        return splits

    def _select_best_candidate(self, scores: Any, metric: Any) -> None:
        """`scores` is any one fit's result, which shows whether a callable scorer returns several metrics."""
        self.multimetric_ = isinstance(scores, dict)
        if callable(self.scoring) and self.multimetric_:
            self._check_refit_for_multimetric(scores)
            metric = self.refit
        if self.refit or not self.multimetric_:
            self.best_index_ = self._select_best_index(self.refit, metric, self.cv_results_)
            self.best_params_ = self.cv_results_["params"][self.best_index_]
            if not callable(self.refit):
                self.best_score_ = self.cv_results_[f"mean_test_{metric}"][self.best_index_]

    def _refit_best(self, X: Any, y: Any, fit_params: dict[str, Any]) -> None:
        start_time = time.perf_counter()
        self.best_estimator_ = clone(self.estimator).set_params(**clone(self.best_params_, safe=False))
        self.best_estimator_.fit(X, y, **fit_params)
        self.refit_time_ = time.perf_counter() - start_time
        if hasattr(self.best_estimator_, "feature_names_in_"):
            self.feature_names_in_ = self.best_estimator_.feature_names_in_

    def _get_routed_params_for_fit(self, params: dict[str, Any]) -> Any:
        """Route a plain `sample_weight`, which a pipeline rejects, to the final step and the scorer."""
        routed = super()._get_routed_params_for_fit(params)
        fit_params = routed.estimator.fit
        if "sample_weight" in fit_params and not sklearn.get_config()["enable_metadata_routing"]:
            fit_params[get_weight_parameter(self.estimator)] = fit_params.pop("sample_weight")
        return routed
