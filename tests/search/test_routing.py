"""Default metadata requests."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context

from gpusvm import SVR, GridSearchCV, KernelRidge
from tests.search.common import make_regression_data


@pytest.mark.parametrize("estimator", [SVR(), KernelRidge(kernel="rbf")])
def test_routed_weights_need_no_request(estimator):
    X, y = make_regression_data()
    weights = 1.0 + np.arange(len(y)) % 3
    search = GridSearchCV(estimator, {"gamma": [0.5]}, cv=2)
    expected = search.fit(X, y, sample_weight=weights).best_score_
    with config_context(enable_metadata_routing=True):
        assert_allclose(search.fit(X, y, sample_weight=weights).best_score_, expected)
