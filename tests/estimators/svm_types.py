"""Small seeded data sets for each SVM type, and uniform access to a model's real-valued outputs."""

import numpy as np
import pytest
from sklearn.base import is_classifier, is_regressor

from gpusvm import SVC, SVDD, SVR, NuSVC, NuSVR, OneClassSVM

TIGHT_TOL = 1e-9
CLASSIFIERS = [SVC, NuSVC]
REGRESSORS = [SVR, NuSVR]
DETECTORS = [OneClassSVM, SVDD]
SKLEARN_SVM_TYPES = [*CLASSIFIERS, *REGRESSORS, OneClassSVM]

SVM_TYPES = [*SKLEARN_SVM_TYPES, SVDD]

each_svm_type = pytest.mark.parametrize("svm_type", SVM_TYPES)
each_sklearn_svm_type = pytest.mark.parametrize("svm_type", SKLEARN_SVM_TYPES)
each_classifier = pytest.mark.parametrize("svm_type", CLASSIFIERS)


def make_data(svm_type, n=30, *, classes=3, features=4, seed=0):
    """Return X, y and X_new, where y is overlapping classes or a noisy curve."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(n) % classes
    X = rng.normal(size=(n, features)) + 1.5 * np.eye(features)[labels % features] + 0.5
    y = np.sin(X[:, 0]) + 0.2 * rng.normal(size=n) if is_regressor(svm_type()) else labels
    return X, y, rng.normal(size=(9, features)) + 0.5


def compute_outputs(model, X):
    if is_regressor(model):
        return model.predict(X)
    if is_classifier(model):
        original_shape = model.decision_function_shape
        model.decision_function_shape = "ovo"
        values = model.decision_function(X)
        model.decision_function_shape = original_shape
        return values
    return model.decision_function(X)


def assert_same_outputs(actual_model, expected_model, X, atol=1e-6):
    np.testing.assert_allclose(
        compute_outputs(actual_model, X), compute_outputs(expected_model, X), rtol=0, atol=atol
    )
