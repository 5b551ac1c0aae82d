import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics.pairwise import rbf_kernel

from gpusvm import SVC, NuSVC
from tests.estimators.svm_types import (
    TIGHT_TOL,
    assert_same_outputs,
    compute_outputs,
    each_classifier,
    each_svm_type,
    make_data,
)


@each_svm_type
@pytest.mark.parametrize("kernel", ["rbf", "precomputed"])
def test_zero_weights_exclude_rows(svm_type, kernel, device):
    X, y, _ = make_data(svm_type, 25)
    kept_rows = np.flatnonzero(np.arange(25) % 5 != 1)
    X[1] = 1e6  # a zero-weight row must not affect gamma="scale" either
    X_kept = X[kept_rows]
    if kernel == "precomputed":
        X = rbf_kernel(X)
        X_kept = X[np.ix_(kept_rows, kept_rows)]
    parameters = {"kernel": kernel, "tol": 1e-8, "device": device}
    weighted = svm_type(**parameters).fit(X, y, np.isin(np.arange(25), kept_rows))
    subset_model = svm_type(**parameters).fit(X_kept, y[kept_rows])
    assert_array_equal(weighted.support_, kept_rows[subset_model.support_])
    assert_allclose(compute_outputs(weighted, X[kept_rows]), compute_outputs(subset_model, X_kept), atol=1e-6)


@each_svm_type
def test_integer_weights_are_repeated_rows(svm_type):
    X, y, X_new = make_data(svm_type)
    counts = np.random.default_rng(1).integers(0, 4, len(X))
    parameters = {"tol": TIGHT_TOL} | (
        {"class_weight": "balanced"} if hasattr(svm_type, "class_weight") else {}
    )
    weighted = svm_type(**parameters).fit(X, y, counts)
    repeated = svm_type(**parameters).fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert weighted.gamma_ == pytest.approx(repeated.gamma_, rel=1e-12)
    assert_same_outputs(weighted, repeated, X_new)


@each_classifier
@pytest.mark.parametrize("zero_weight_classes", [[0], [2], [3], [0, 1]])
@pytest.mark.parametrize("uses_class_weight", [False, True])
def test_zero_weight_class_is_kept_but_never_predicted(svm_type, zero_weight_classes, uses_class_weight):
    X, y, _ = make_data(svm_type, 60, classes=4)
    is_kept = ~np.isin(y, zero_weight_classes)
    parameters = {"tol": TIGHT_TOL, "probability": True, "random_state": 0}
    if uses_class_weight:
        model = svm_type(**parameters, class_weight=dict.fromkeys(zero_weight_classes, 0)).fit(X, y)
    else:
        model = svm_type(**parameters, class_weight="balanced").fit(X, y, is_kept)
    subset_model = svm_type(**parameters).fit(X[is_kept], y[is_kept])
    assert_array_equal(model.classes_, range(4))
    assert not model.n_support_[zero_weight_classes].any()
    assert_array_equal(model.predict(X), subset_model.predict(X))
    assert_array_equal(model.to_sklearn().predict(X), subset_model.predict(X))
    assert not np.isin(model.decision_function(X).argmax(axis=1), zero_weight_classes).any()
    assert not model.predict_proba(X)[:, zero_weight_classes].any()
    assert_allclose(
        np.delete(model.predict_proba(X), zero_weight_classes, axis=1),
        subset_model.predict_proba(X),
        atol=1e-6,
    )


@each_classifier
def test_class_weights_are_row_weights(svm_type):
    X, y, X_new = make_data(svm_type, 60)
    weights = np.array([0.7, 1.0, 1.9])
    parameters = {"tol": TIGHT_TOL, "probability": True, "random_state": 0}
    by_class = svm_type(**parameters, class_weight=dict(enumerate(weights))).fit(X, y)
    by_row = svm_type(**parameters).fit(X, y, weights[y])
    assert_array_equal(by_class.class_weight_, weights)
    assert_same_outputs(by_class, by_row, X_new)
    # Only sample_weight changes the class frequencies that the probabilities follow.
    for model, row_weights in ((by_class, np.ones(len(y))), (by_row, weights[y])):
        expected = np.bincount(y, row_weights) / row_weights.sum()
        assert_allclose(np.average(model.predict_proba(X), axis=0, weights=row_weights), expected, atol=0.04)


@each_svm_type
@pytest.mark.parametrize(
    ("weight", "message"), [(np.nan, "NaN"), (np.inf, "infinity"), (-0.5, "negative weight, -0.5")]
)
def test_invalid_sample_weights_raise(svm_type, weight, message):
    X, y, _ = make_data(svm_type)
    with pytest.raises(ValueError, match=f"sample_weight.*{message}"):
        svm_type().fit(X, y, np.r_[weight, np.ones(len(X) - 1)])


@each_classifier
def test_invalid_class_weights_raise(svm_type):
    X, y, _ = make_data(svm_type)
    for weight, message in (-1, "negative"), (np.nan, "NaN"):
        with pytest.raises(ValueError, match=f"class_weight.*{message}"):
            svm_type(class_weight={0: weight}).fit(X, y)
    with pytest.raises(ValueError, match="belong to the same class"):
        svm_type(class_weight={0: 0}).fit(X, y, y < 2)


@pytest.mark.parametrize(
    "names",
    [
        np.array(["pear", "apple", "fig"]),
        np.array(["pear", "apple", "fig"], object),
        np.array([True, False]),
        np.array([7, -3, 100], np.int8),
        np.array([2.0, -1.0]),
    ],
)
def test_labels_keep_their_values_and_dtype(names):
    X, y, X_new = make_data(SVC, classes=len(names))
    codes = names.argsort().argsort()
    model, coded = SVC().fit(X, names[y]), SVC().fit(X, codes[y])
    assert_array_equal(model.dual_coef_, coded.dual_coef_)
    assert_array_equal(model.predict(X_new), np.sort(names)[coded.predict(X_new)], strict=True)


def test_infeasible_nu_gives_the_largest_feasible_before_any_kernel_work():
    X, y = np.random.default_rng(0).normal(size=(30, 2)), np.repeat([0, 1, 2], [4, 10, 16])
    with pytest.raises(ValueError, match=r"largest feasible nu is 0\.4;"):
        NuSVC(nu=0.41, kernel=lambda a, b: pytest.fail("the kernel was called")).fit(X, y)
    assert NuSVC(nu=0.4, probability=True).fit(X, y).report_.converged


@pytest.mark.parametrize(("n_samples", "n_classes"), [(1500, 1500), (30000, 3000)])
def test_too_many_classes_raise_with_the_class_count(n_samples, n_classes):
    with pytest.raises(ValueError, match=f"{n_classes:,} classes.*class pairs.*use SVR"):
        SVC().fit(np.ones((n_samples, 1)), np.arange(n_samples) % n_classes)
