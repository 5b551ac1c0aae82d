"""From a raw table to a tuned model."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import PredefinedSplit
from sklearn.utils.estimator_checks import estimator_checks_generator

from gpusvm import SVC, AutoSVC, AutoSVR, GridSearchCV
from gpusvm.automl.subsample import subsample_rows
from tests.estimators.test_estimator_checks import get_check_name
from tests.search.common import make_class_data, make_regression_data

# Repeated rows fall into other folds than weighted ones, and a search's `fit` does not list its keywords.
EXCLUDED_CHECKS = ("sample_weight_equivalence", "one_label_sample_weights", "array_api")
CHECKS = [
    pytest.param(estimator, check, id=f"{type(estimator).__name__}-{get_check_name(check)}")
    for prototype in (
        AutoSVC(cv=2),
        AutoSVR(cv=2),
        GridSearchCV(SVC(), {"C": [0.5, 1]}, cv=2, error_score="raise"),
    )
    for estimator, check in estimator_checks_generator(prototype)
    if not any(part in get_check_name(check) for part in EXCLUDED_CHECKS)
]


def make_raw_table(row_count, seed):
    """Columns of very different scales, a category that inverts the label, and missing values."""
    rng = np.random.default_rng(seed)
    income, rate = rng.uniform(-1, 1, (2, row_count))
    region = rng.choice(["north", "south"], row_count)
    y = np.where((income + rate > 0) == (region == "north"), "yes", "no")
    noise = np.where(rng.random(row_count) < 0.1, "?", rng.integers(9, size=row_count).astype(str))
    return pd.DataFrame({"income": 1e5 * income, "rate": rate / 1e3, "region": region, "visits": noise}), y


def test_blocked_encoding_does_not_change_results(monkeypatch):
    X, y = make_raw_table(60, 0)
    X_new, _ = make_raw_table(50, 1)
    model = AutoSVC(cv=2).fit(X, y)
    expected = model.decision_function(X_new)
    monkeypatch.setattr("gpusvm.automl.base.MAX_ENCODED_VALUES", 35)
    assert_allclose(model.decision_function(X_new), expected)


def test_a_raw_table_becomes_a_tuned_model(capsys):
    X, y = make_raw_table(150, 0)
    X_new, expected = make_raw_table(300, 1)
    model = AutoSVC(cv=3, verbose=True).fit(X, y)
    assert model.score(X_new, expected) > 0.9
    scores = model.cv_results_["mean_test_score"]
    C = model.cv_results_["param_C"]
    assert model.best_score_ == scores.max()
    assert_allclose(np.unique(C[110:]) / C[scores[:110].argmax()], 2 ** np.linspace(-1, 1, 5))
    assert model.pipeline_[-1].shape_fit_ == (150, 5)
    output = capsys.readouterr().out
    assert "region  2 categories, one-hot" in output
    assert f"{(X['visits'] == '?').sum()} missing are imputed with the mean" in output
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X_new), model.predict(X_new))


@pytest.mark.usefixtures("small_grids")
class TestWithSmallGrids:
    def test_every_form_of_a_table_gives_one_model(self):
        X, y = make_raw_table(60, 0)
        expected = AutoSVC().fit(X, y).decision_function(X)
        for form in (X.to_numpy(), X.to_numpy().tolist(), X.to_numpy().astype(str), X.convert_dtypes()):
            assert_allclose(AutoSVC().fit(form, y).decision_function(form), expected, atol=1e-6)

    def test_sparse_input_trains_a_sparse_model(self):
        X, y = make_class_data()
        model = AutoSVC().fit(scipy.sparse.csc_array(X), y)
        assert scipy.sparse.issparse(model.pipeline_[-1].support_vectors_)
        assert model.score(X, y) > 0.8
        assert "5 sparse columns" in model.summary()

    def test_regression_does_not_depend_on_the_targets_units(self):
        X, y = make_regression_data(100)
        unscaled = AutoSVR().fit(X, y)
        shifted = AutoSVR().fit(X, 1e6 + 1e4 * y)
        assert unscaled.score(X, y) > 0.8
        assert_allclose((shifted.predict(X) - 1e6) / 1e4, unscaled.predict(X), atol=0.05)

    def test_parameters_are_passed_to_the_estimator_and_the_search(self):
        X, y = make_class_data()
        model = AutoSVC(class_weight={0: 3}, probability=True, scoring="neg_log_loss").fit(X, y)
        assert model.best_score_ < 0
        assert_array_equal(model.pipeline_[-1].class_weight_, [3, 1])
        assert_allclose(model.predict_proba(X).sum(axis=1), 1)

    @pytest.mark.parametrize("fold_source", ["groups", "splitter"])
    def test_custom_folds_are_preserved_in_a_subsample(self, fold_source):
        X, y = make_regression_data(90)
        X[:, 0] = groups = np.arange(90) % 3
        validation_groups = []

        def record_and_score(model, rows, targets):
            validation_groups.append(tuple(np.unique(rows[:, 0])))
            return model.score(rows, targets)

        cv, params = (3, {"groups": groups}) if fold_source == "groups" else (PredefinedSplit(groups), {})
        model = AutoSVR(cv=cv, scoring=record_and_score, search_rows=30).fit(X, y, **params)
        assert set(validation_groups) == {(0,), (1,), (2,)}
        assert model.n_search_rows_ == 30
        assert model.pipeline_[-1].regressor_.shape_fit_[0] == 90

    def test_zero_weight_rows_have_no_effect(self):
        X, y = make_class_data()
        X[50:] *= 100
        weighted = AutoSVC().fit(X, y, sample_weight=np.arange(60) < 50)
        assert_allclose(weighted.decision_function(X), AutoSVC().fit(X[:50], y[:50]).decision_function(X))

    def test_on_each_backend(self, device):
        X, y = make_raw_table(24, 0)
        model = AutoSVC(cv=2, device=device).fit(X, y)
        expected = AutoSVC(cv=2, device="cpu").fit(X, y)
        assert model.pipeline_[-1].report_.device.startswith(device)
        assert_allclose(model.decision_function(X), expected.decision_function(X), atol=0.01)

    def test_single_row_class_gives_finite_scores(self):
        X, y = make_class_data()[0], np.arange(60) == 7
        model = AutoSVC(class_weight={True: 30}).fit(X, y)
        assert np.isfinite(model.cv_results_["mean_test_score"]).all()
        assert model.classes_.tolist() == [False, True]

    def test_single_class_raises_before_the_search(self):
        with pytest.raises(ValueError, match=r"^The number of classes has to be greater than one"):
            AutoSVC().fit(make_class_data()[0], np.zeros(60))

    @pytest.mark.parametrize(("estimator", "check"), CHECKS)
    @pytest.mark.filterwarnings("ignore")
    def test_scikit_learns_checks(self, estimator, check):
        check(estimator)


def test_a_subsample_keeps_rare_classes_at_their_true_weight():
    labels = np.repeat([0, 1, 2], [100_000, 300, 7])
    rows, weights = subsample_rows(labels, np.ones(len(labels)), 1000, np.random.RandomState(0))
    assert np.bincount(labels[rows]).tolist() == [997, 50, 7]
    assert_allclose(np.bincount(labels[rows], weights) / 1000, np.bincount(labels) / len(labels), rtol=0.01)
