"""Preprocessing steps are fitted once per fold, and never on validation rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import TransformedTargetRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from gpusvm import SVC, SVR, AutoSVR, GridSearchCV
from gpusvm.automl.encoding import Encoder
from tests.search.common import (
    TIGHT_TOL,
    check_search,
    make_class_data,
    make_regression_data,
    score_mean_decision,
)


def test_preprocessing_is_fitted_once_per_training_fold():
    fit_arguments = []

    class Spy(TransformerMixin, BaseEstimator):
        def fit(self, X, y):
            fit_arguments.append((X, y))
            return self

        def transform(self, X):
            return X

    X, y = make_class_data()
    grid = {"svc__C": [1, 2, 4], "svc__gamma": [0.1, 1]}
    GridSearchCV(make_pipeline(Spy(), SVC()), grid, cv=KFold(3), refit=False).fit(X, y)
    for (rows, labels), (train, _) in zip(fit_arguments, KFold(3).split(X), strict=True):
        assert_array_equal(rows, X[train])
        assert_array_equal(labels, y[train])


@pytest.mark.parametrize("steps", [[], [SelectKBest(k=3), StandardScaler()]])
def test_models_are_independent_of_their_validation_rows(steps):
    """This includes gamma="scale", class weights and warm starts."""
    X, y = make_class_data()
    probes = X[:10].copy()
    cv = list(KFold(3).split(X))
    search = GridSearchCV(
        make_pipeline(*steps, SVC(class_weight="balanced", tol=TIGHT_TOL)),
        {"svc__C": [0.5, 4], "svc__gamma": ["scale", 0.2]},
        cv=cv,
        scoring=lambda model, X, y: score_mean_decision(model, probes),
    )
    before = search.fit(X, y).cv_results_
    validation_rows = cv[0][1]
    X[validation_rows] = 5 * X[validation_rows] + 3
    y[validation_rows] = 1
    after = search.fit(X, y).cv_results_
    assert_allclose(after["split0_test_score"], before["split0_test_score"], atol=1e-6)
    assert abs(after["split1_test_score"] - before["split1_test_score"]).min() > 1e-3


def test_automl_preprocessing_is_fitted_on_training_rows_only(monkeypatch):
    X, y = make_regression_data(30)
    row_counts = []
    fit = Encoder.fit
    monkeypatch.setattr(Encoder, "fit", lambda self, X, y=None: row_counts.append(len(X)) or fit(self, X))

    def score(model, rows, targets):
        assert_array_equal(model[0].scaler_.data_max_, X[:20].max(axis=0))
        assert_allclose(model[0].imputer_.statistics_, model[0].scaler_.transform(X[:20]).mean(axis=0))
        assert_allclose(model[1].transformer_.mean_, y[:20].mean())
        return model.score(rows, targets)

    X[20:] *= 2
    AutoSVR(cv=[(np.arange(20), np.arange(20, 30))], scoring=score).fit(X, y)
    assert row_counts == [20, 20, 20, 30]  # the range of gamma, both searches and the final fit


@pytest.mark.parametrize("scoring", ["roc_auc", score_mean_decision])
def test_grid_over_preprocessing_parameters(scoring):
    pipeline = make_pipeline(StandardScaler(copy=False), make_pipeline(SelectKBest(k=3), SVC(tol=TIGHT_TOL)))
    grid = {
        "standardscaler": [StandardScaler(copy=False), "passthrough"],
        "pipeline__selectkbest__k": [2, 4],
        "pipeline__svc__gamma": [0.2],
        "pipeline__svc__C": [0.5, 4],
    }
    check_search(pipeline, grid, *make_class_data(), scoring=scoring, refit=False)


def test_text_folds_with_different_feature_counts():
    random = np.random.default_rng(0)
    texts = [" ".join(f"w{word}" for word in random.zipf(1.3, 8)) for _ in range(45)]
    pipeline = make_pipeline(TfidfVectorizer(), SVC(gamma=1, tol=TIGHT_TOL))
    check_search(pipeline, {"svc__C": [1, 4]}, texts, ["w2 " in text for text in texts], scoring="roc_auc")


def test_training_scores_use_transform_where_fit_transform_differs():
    class CrossFitted(StandardScaler):  # as TargetEncoder is
        def fit_transform(self, X, y=None):
            return super().fit_transform(X) + 0.5

    pipeline = make_pipeline(CrossFitted(), SVR(gamma=0.1, tol=TIGHT_TOL))
    check_search(pipeline, {"svr__C": [1, 9]}, *make_regression_data(), return_train_score=True)


def test_transformed_targets():
    estimator = make_pipeline(MinMaxScaler(), SVR(gamma=0.5, tol=TIGHT_TOL))
    regressor = TransformedTargetRegressor(estimator, transformer=StandardScaler())
    check_search(
        regressor, {"regressor__svr__C": [1, 9]}, *make_regression_data(), scoring="neg_mean_absolute_error"
    )


def test_sample_weight_reaches_the_final_step_with_or_without_prefix():
    X, y = make_class_data()
    weights = np.arange(60) % 4
    pipeline = make_pipeline(StandardScaler(), SVC(tol=TIGHT_TOL))
    grid = {"svc__C": [1, 4]}

    def score(model, X, y, sample_weight=None):
        return score_mean_decision(model, X)

    prefixed_search = check_search(pipeline, grid, X, y, {"svc__sample_weight": weights}, scoring=score)
    unprefixed_search = GridSearchCV(pipeline, grid, cv=3, scoring=score).fit(X, y, sample_weight=weights)
    assert_allclose(unprefixed_search.decision_function(X), prefixed_search.decision_function(X))
    assert_allclose(unprefixed_search.best_score_, prefixed_search.best_score_)
