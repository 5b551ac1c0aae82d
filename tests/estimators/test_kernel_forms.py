"""Kernels given as matrices, functions and feature maps."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import cosine_similarity, laplacian_kernel, polynomial_kernel, rbf_kernel
from sklearn.model_selection import cross_val_score

from gpusvm import SVC, SVDD
from gpusvm.kernels import Spectrum, callables
from gpusvm.utils import validation
from tests.estimators.svm_types import (
    TIGHT_TOL,
    assert_same_outputs,
    compute_outputs,
    each_svm_type,
    make_data,
)

WORDS = ["abba", "abab", "aabb", "baba", "abbb", "aaab", "cdcd", "ccdd", "dcca", "cddc", "dccc", "bddd"]
LABELS = np.repeat([0, 1], 6)


def count_shared_bigrams(left, right):
    def list_bigrams(word):
        return [word[i : i + 2] for i in range(len(word) - 1)]

    return [[sum(p == q for p in list_bigrams(a) for q in list_bigrams(b)) for b in right] for a in left]


@each_svm_type
def test_precomputed_kernel_matches_named_kernel(svm_type, device):
    X, y, X_new = make_data(svm_type, 20)
    named_model = svm_type(gamma="auto", tol=TIGHT_TOL, device="cpu").fit(X, y)
    precomputed = svm_type(kernel="precomputed", tol=1e-8, device=device).fit(rbf_kernel(X), y)
    assert_allclose(
        compute_outputs(precomputed, rbf_kernel(X_new, X)), compute_outputs(named_model, X_new), atol=1e-6
    )


@each_svm_type
@pytest.mark.parametrize(
    ("name", "function"),
    [("poly", polynomial_kernel), ("laplacian", laplacian_kernel), ("cosine", cosine_similarity)],
)
def test_blocked_callable_matches_named_kernel(svm_type, name, function, monkeypatch):
    monkeypatch.setattr(callables, "MAX_BLOCK_ENTRIES", 130)
    monkeypatch.setattr(callables, "DIAGONAL_BLOCK_ROWS", 4)
    X, y, X_new = make_data(svm_type)
    named_model = svm_type(kernel=name, gamma="auto", coef0=1, tol=TIGHT_TOL).fit(X, y)
    callable_model = svm_type(kernel=function, tol=TIGHT_TOL).fit(pd.DataFrame(X, index=range(100, 130)), y)
    assert_same_outputs(named_model, pickle.loads(pickle.dumps(callable_model)), X_new, atol=1e-5)


@each_svm_type
@pytest.mark.parametrize("container", [list, np.array, pd.Series])
def test_feature_map_matches_equivalent_callable(svm_type, container):
    spectrum = Spectrum(2)
    feature_map_model = svm_type(kernel=spectrum, tol=TIGHT_TOL).fit(container(WORDS), LABELS)
    callable_model = svm_type(kernel=count_shared_bigrams, tol=TIGHT_TOL).fit(container(WORDS), LABELS)
    assert_same_outputs(feature_map_model, callable_model, container(["abcd", "xyab", "dd", ""]))
    assert not hasattr(spectrum, "vectorizer_")


def test_strings_and_matrices_cross_validate():
    gram = np.array(count_shared_bigrams(WORDS, WORDS))
    for kernel, X in (Spectrum(2), WORDS), (count_shared_bigrams, WORDS), ("precomputed", gram):
        assert cross_val_score(SVC(kernel=kernel), X, LABELS, cv=3, error_score="raise").mean() > 0.8


@pytest.mark.parametrize("entry", [(0, 1), (29, 2), (28, 29)])
def test_asymmetric_kernel_is_rejected(entry, device, monkeypatch):
    monkeypatch.setattr(validation, "SYMMETRY_TILE", 2)
    X, y, _ = make_data(SVC)
    gram = rbf_kernel(X)
    gram[entry] += 0.01
    with pytest.raises(ValueError, match="precomputed kernel is not symmetric"):
        SVC(kernel="precomputed", device=device).fit(gram, y)
    with pytest.raises(ValueError, match="kernel function is not symmetric"):
        SVC(kernel=lambda a, b: gram, device=device).fit(X, y)


def test_invalid_kernel_functions_and_samples_raise():
    X, y, _ = make_data(SVC)
    with pytest.raises(ValueError, match=r"\(30, 30\), not \(1,\)"):
        SVC(kernel=lambda a, b: (a * b).sum()).fit(X, y)
    with pytest.raises(ValueError, match="kernel matrix contains NaN"):
        SVC(kernel=lambda a, b: a @ b.T * np.nan).fit(X, y)
    with pytest.raises(TypeError, match="sequence of samples; got a single str"):
        SVC(kernel=count_shared_bigrams).fit(WORDS, LABELS).predict("abba")


def test_svdd_predict_rejects_precomputed_kernel_with_varying_diagonal():
    gram = polynomial_kernel(make_data(SVDD)[0])
    svdd = SVDD(kernel="precomputed").fit(gram)
    assert svdd.radius_ > 0
    with pytest.raises(ValueError, match=r"needs K\(x, x\)"):
        svdd.predict(gram)
