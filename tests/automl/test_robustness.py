"""Inputs on which a plain min-max scaling and grid search give a useless model."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.pipeline import make_pipeline

from gpusvm import AutoSVC, AutoSVR
from gpusvm.automl.base import count_coarse_candidates
from gpusvm.automl.encoding import Encoder
from gpusvm.automl.outliers import clip_targets
from gpusvm.automl.selection import list_extra_gammas


def make_blobs(class_sizes, shift, seed=3):
    y = np.repeat(np.arange(len(class_sizes)), class_sizes)
    return np.random.default_rng(seed).normal(size=(len(y), 3)) + shift * y[:, None], y


def make_disc(row_count=300):
    X = np.random.default_rng(4).uniform(-1, 1, (row_count, 2))
    return X, (X**2).sum(axis=1) < 0.6


@pytest.mark.parametrize("class_sizes", [(81, 80), (61, 60, 60)])
def test_refit_after_a_balanced_subsample_is_not_constant(class_sizes):
    X, y = make_blobs(class_sizes, 5)
    assert AutoSVC(cv=2, search_rows=60).fit(X, y).score(X, y) > 0.95


@pytest.mark.parametrize("scoring", ["roc_auc", "average_precision"])
def test_ranking_metric_selects_a_usable_intercept(scoring):
    X, y = make_blobs((48, 12), 3)
    assert AutoSVC(cv=2, scoring=scoring).fit(X, y).score(X, y) > 0.95


def test_balanced_classes_give_decision_values_that_reach_the_margin():
    X, y = make_blobs((20, 20), 5)
    model = AutoSVC(cv=2, probability=True).fit(X, y)
    assert np.ptp(model.decision_function(X)) > 1.5
    assert_array_equal(model.predict_proba(X).argmax(axis=1), y)


def test_larger_gamma_is_searched_when_rows_are_close():
    X = np.random.default_rng(5).random((900, 1))
    y = np.sin(150 * X[:, 0])
    model = AutoSVR(cv=2).fit(X[:400], y[:400])
    assert model.score(X[400:], y[400:]) > 0.9
    assert count_coarse_candidates(model) == len(model.cv_results_["param_C"]) - 75


def test_smaller_gamma_is_searched_when_rows_are_distant():
    X = np.random.default_rng(5).normal(size=(20, 20_000))
    assert list_extra_gammas(X, 2.0**-15) == [2.0**-21, 2.0**-19, 2.0**-17]


@pytest.mark.usefixtures("small_grids")
class TestWithSmallGrids:
    def test_constant_model_warns(self):
        X, y = make_blobs((95, 5), 0)
        with pytest.warns(UserWarning, match="predicts the single class 0"):
            AutoSVC(cv=2).fit(X[:, :1].round(), y)

    @pytest.mark.parametrize("outliers", [[-9999], [1e300], [1e5, -1e7, 1e9]])
    @pytest.mark.parametrize("convert_X", [np.asarray, scipy.sparse.csr_array])
    def test_outlier_cells_do_not_determine_the_scale(self, outliers, convert_X):
        X, y = make_disc()
        X[: len(outliers), 1] = outliers
        model = AutoSVC(cv=2).fit(convert_X(X[:150]), y[:150])
        assert model.score(convert_X(X[150:]), y[150:]) > 0.85
        assert "Outliers are clipped in 1 column(s)" in model.summary()

    def test_outlier_target_does_not_determine_the_scale(self):
        X, _ = make_disc()
        y = X.sum(axis=1)
        y[0] = 1e8
        assert AutoSVR(cv=2).fit(X[:150], y[:150]).score(X[150:], y[150:]) > 0.95

    @pytest.mark.parametrize("scale", [1e-12, 1e307])
    def test_scale_of_sample_weights_has_no_effect(self, scale):
        X, y = make_disc(80)
        weights = 1.0 + np.arange(80) % 2
        actual, expected = (AutoSVC(cv=2).fit(X, y, factor * weights) for factor in (scale, 1))
        assert_allclose(actual.decision_function(X), expected.decision_function(X), atol=1e-6)

    def test_scale_of_class_weights_has_no_effect(self):
        X, y = make_disc(80)
        actual = AutoSVC(cv=2, class_weight={False: 2.0**-30, True: 2.0**-30}).fit(X, y)
        assert_allclose(actual.decision_function(X), AutoSVC(cv=2).fit(X, y).decision_function(X), atol=0.01)

    def test_routed_weights_need_no_request(self):
        X, y = make_disc(80)
        weights = 1.0 + 4 * y
        with config_context(enable_metadata_routing=True):
            actual = make_pipeline(AutoSVC(cv=2)).fit(X, y, sample_weight=weights)
        assert_allclose(actual.decision_function(X), AutoSVC(cv=2).fit(X, y, weights).decision_function(X))

    def test_pipeline_accepts_the_raw_table(self):
        X = pd.DataFrame({"unit": "kg", "size": np.arange(40.0), "colour": ["red", "blue"] * 20})
        model = AutoSVC(cv=2).fit(X, X["colour"] == "red")
        assert_array_equal(model.pipeline_.decision_function(X), model.decision_function(X))

    def test_every_repeated_category_has_a_sparse_feature(self):
        codes = np.arange(1800) % 600
        X = np.column_stack([codes, np.sin(np.arange(1800))])
        model = AutoSVC(cv=2, categorical=[0], search_rows=100).fit(X, codes % 2)
        assert model.pipeline_[:-1].transform(X).nnz <= X.size
        assert model.pipeline_[-1].n_features_in_ == 601
        assert model.score(X, codes % 2) > 0.95


def test_indicator_column_is_clipped_only_if_it_has_an_outlier():
    X = np.zeros((50, 3))
    X[:2] = 1
    X[0, 1], X[:, 2] = 1e6, np.nan
    assert_allclose(Encoder().fit(X).clip_limits_, [[1], [-np.inf], [1.5]])


def test_zero_is_no_outlier_in_a_sparse_column():
    X = np.zeros((50, 3))
    X[:3] = [[0.50, 0.50, 0.5], [0.51, 0.51, 0.6], [0.0, 0.90, 1e6]]
    assert_allclose(Encoder().fit(scipy.sparse.csr_array(X)).clip_limits_, [[2], [-np.inf], [0.9]])


def test_frequent_extreme_targets_are_not_clipped():
    y = np.tile([1.0, 2, 1000], 30)
    assert_array_equal(clip_targets(y, np.ones(90, bool)), y)
