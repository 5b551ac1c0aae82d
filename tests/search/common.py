"""Small datasets, and the comparison with scikit-learn's search."""

import numpy as np
from numpy.testing import assert_allclose
from sklearn import model_selection
from sklearn.datasets import make_classification, make_friedman1

from gpusvm import GridSearchCV

TIGHT_TOL = 1e-8


def make_class_data(class_count=2, row_count=60):
    return make_classification(
        row_count,
        5,
        n_informative=3,
        n_classes=class_count,
        n_clusters_per_class=1,
        flip_y=0.15,
        random_state=0,
    )


def make_regression_data(row_count=60):
    return make_friedman1(row_count, 5, noise=1, random_state=0)


def score_mean_decision(estimator, X, y=None):
    """A score that is sensitive to any change in the model, unlike accuracy."""
    return np.tanh(estimator.decision_function(X)).mean()


def assert_same_results(actual, expected, atol=1e-5):
    assert list(actual.cv_results_) == list(expected.cv_results_)
    for key, values in expected.cv_results_.items():
        if key.startswith(("split", "mean_t", "std_t")):
            assert_allclose(actual.cv_results_[key], values, atol=atol, err_msg=key)


def check_search(estimator, grid, X, y, fit_params=None, **options):
    """Assert that the batched search matches scikit-learn's unbatched one, and return it."""
    options = {"cv": 3, "error_score": "raise"} | options
    actual, expected = (
        search_class(estimator, grid, **options).fit(X, y, **(fit_params or {}))
        for search_class in (GridSearchCV, model_selection.GridSearchCV)
    )
    assert_same_results(actual, expected)
    return actual
