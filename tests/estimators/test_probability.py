import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.datasets import make_blobs
from sklearn.metrics import log_loss

from gpusvm import SVC
from gpusvm.cli import main
from gpusvm.formulations.training_sets import TrainingSets
from gpusvm.io import read_libsvm_model, write_libsvm
from gpusvm.model.probabilities import compute_class_probabilities
from gpusvm.training import platt
from gpusvm.utils.arrays import compute_offsets
from tests.estimators.svm_types import TIGHT_TOL, assert_same_outputs, each_classifier, make_data


@each_classifier
def test_calibration_is_device_independent_and_does_not_change_the_model(svm_type, device):
    X, y, X_new = make_data(svm_type, 18)
    parameters = {"tol": 1e-6, "probability": True, "random_state": 0}
    model = svm_type(**parameters, device=device).fit(X, y)
    assert_allclose(model.predict_proba(X_new).sum(axis=1), 1)
    expected = svm_type(**parameters, device="cpu").fit(X, y).predict_proba(X_new)
    assert_allclose(model.predict_proba(X_new), expected, atol=1e-4)
    assert_same_outputs(model, svm_type(tol=1e-6, device="cpu").fit(X, y), X_new, atol=1e-4)


@pytest.mark.parametrize("classes", [2, 3])
def test_log_loss_is_close_to_the_bayes_optimum(classes):
    X, y, _ = make_data(SVC, 3200, classes=classes)
    model = SVC(kernel="linear", probability=True, random_state=0).fit(X[:1200], y[:1200])
    odds = np.exp(1.5 * X[1200:, :classes])
    bayes_loss = log_loss(y[1200:], odds / odds.sum(axis=1, keepdims=True))
    assert log_loss(y[1200:], model.predict_proba(X[1200:])) < bayes_loss + 0.015


@pytest.mark.parametrize("seed", range(8))
def test_probabilities_on_noise_are_monotonic_and_not_overconfident(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(100, 10)), np.arange(100) % 2
    model = SVC(C=100, probability=True, random_state=seed).fit(X, y)
    probabilities = model.predict_proba(X)[model.decision_function(X).argsort(), 1]
    assert (np.diff(probabilities) >= 0).all()
    # This model fits its noise perfectly, so any leak into the folds, as from a warm start, would show.
    model.set_params(warm_start=True, tol=0.5).fit(X, y)
    assert model.score(X, y) == 1
    assert model.predict_proba(X).max() < 0.85


def test_random_state_determines_the_folds():
    X, y, _ = make_data(SVC)
    first, repeated, other = (SVC(probability=True, random_state=seed).fit(X, y).probA_ for seed in (0, 0, 1))
    assert_array_equal(first, repeated)
    assert (first != other).any()


def test_weights_shift_the_probabilities():
    X, y = np.zeros((200, 1)), np.arange(200) % 2
    model = SVC(probability=True, random_state=0, tol=TIGHT_TOL).fit(X, y, 1 + 2 * y)
    assert_allclose(model.predict_proba(X[:1]), [[0.25, 0.75]], atol=0.01)


@each_classifier
@pytest.mark.parametrize("y", [[0, 1], [0, 1, 2], [0, 0, 1, 1, 2]])
def test_classes_smaller_than_the_number_of_folds(svm_type, y):
    X = np.arange(len(y))[:, None]
    probabilities = svm_type(probability=True, random_state=0).fit(X, y).predict_proba(X)
    assert (probabilities > 0).all()
    assert_allclose(probabilities.sum(axis=1), 1)


def make_gaussian_classes(class_sizes, shift, seed=0):
    y = np.repeat(np.arange(len(class_sizes)), class_sizes)
    return np.random.default_rng(seed).normal(size=(len(y), 4)) + shift * y[:, None], y


def make_clusters(class_sizes):
    """Separable X and y, then X_test and y_test with five rows of each class."""
    centres = np.random.default_rng(0).normal(size=(len(class_sizes), 20))
    return (
        *make_blobs(class_sizes, centers=centres, cluster_std=0.2, random_state=0),
        *make_blobs([5] * len(class_sizes), centers=centres, cluster_std=0.2, random_state=1),
    )


@each_classifier
@pytest.mark.parametrize(
    ("class_sizes", "class_weight"), [([380, 20], "balanced"), ([300, 70, 30], {1: 4, 2: 12})]
)
def test_class_weights_do_not_shift_the_probabilities(svm_type, class_sizes, class_weight):
    X, y = make_gaussian_classes(class_sizes, 0.5)
    X_test, _ = make_gaussian_classes(class_sizes, 0.5, seed=1)
    model = svm_type(class_weight=class_weight, probability=True, random_state=0).fit(X, y)
    assert_allclose(model.predict_proba(X_test).mean(axis=0), np.bincount(y) / len(y), atol=0.025)


def test_command_line_class_weights_do_not_shift_the_probabilities(tmp_path):
    X, y = make_gaussian_classes([380, 20], 0.5)
    data_path, model_path = tmp_path / "data", tmp_path / "model"
    write_libsvm(X, y, data_path)
    main(["train", "-q", "-b", "1", "-w1", "19", str(data_path), str(model_path)])
    X_test, _ = make_gaussian_classes([380, 20], 0.5, seed=1)
    assert_allclose(read_libsvm_model(model_path).predict_proba(X_test).mean(axis=0), [0.95, 0.05], atol=0.02)


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_probabilities_are_invariant_to_the_scale_of_the_weights(scale):
    X, y = make_gaussian_classes([30, 20, 25], 2)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    parameters = {"tol": TIGHT_TOL, "probability": True, "random_state": 0}
    expected = SVC(**parameters).fit(X, y, weights).predict_proba(X)
    assert_allclose(
        SVC(C=1 / scale, **parameters).fit(X, y, weights * scale).predict_proba(X), expected, atol=1e-5
    )


@pytest.mark.parametrize("class_sizes", [[40, 40], [70, 41], [50, 50, 50]])
def test_large_gamma_gives_the_prior_only_away_from_the_training_rows(class_sizes):
    X, y = make_gaussian_classes(class_sizes, 1)
    model = SVC(gamma=1e6, C=10, probability=True, random_state=0).fit(X, y)
    assert_array_equal(model.predict_proba(X).argmax(axis=1), y)
    assert_allclose(model.predict_proba(X[:1] + 1)[0], np.bincount(y) / len(y), atol=0.05)


@pytest.mark.parametrize("class_sizes", [[1, 1], [1] * 6, [1, 30], [2, 1, 40, 3, 1]])
def test_tiny_classes_are_most_probable_in_their_own_clusters(class_sizes, device):
    X, y, X_test, y_test = make_clusters(class_sizes)
    model = SVC(C=10, probability=True, random_state=0, device=device).fit(X, y)
    assert_array_equal(model.predict_proba(X_test).argmax(axis=1), y_test)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("class_sizes", [[80, 80], [81, 80], [120, 41], [700, 701]])
def test_log_loss_with_small_c_is_close_to_the_bayes_optimum(kernel, class_sizes):
    X, y = make_gaussian_classes(class_sizes, 1)
    X_test, y_test = make_gaussian_classes(np.multiply(class_sizes, 5), 1, seed=1)
    bayes_loss = log_loss(y_test, expit(X_test.sum(axis=1) - 2 + np.log(class_sizes[1] / class_sizes[0])))
    model = SVC(kernel=kernel, C=1e-4, probability=True, random_state=0).fit(X, y)
    assert log_loss(y_test, model.predict_proba(X_test)) < bayes_loss + 0.05


def test_each_fold_keeps_the_total_weight_of_every_class():
    labels = np.repeat(np.arange(4), [1, 2, 7, 3])
    weights = np.random.default_rng(0).uniform(0.1, 9, len(labels)) * (labels < 3)
    folds = platt.assign_folds(labels, weights, np.random.RandomState(0))
    for fold, fold_weights in enumerate(platt.compute_fold_weights(labels, weights, folds)):
        assert not fold_weights[folds == fold].any()
        assert_allclose(np.bincount(labels, fold_weights), np.bincount(labels, weights))


def test_fold_values_are_aligned_with_the_full_model():
    full_values = np.random.default_rng(0).normal(size=50)
    sets = TrainingSets(compute_offsets(np.array([40, 10])), np.arange(50), np.ones(50), np.sign(full_values))
    folds = np.arange(50) % 2
    values = full_values + 1 + 3 * folds
    # The folds of the second set are under MIN_ALIGNMENT_SAMPLES.
    expected = np.concatenate([full_values[:40], values[40:]])
    full_values[::3] = np.nan
    assert_allclose(platt.align_fold_values(sets, folds, values, full_values), expected)


@pytest.mark.parametrize("class_count", [3, 25])
def test_confidence_on_separable_classes_does_not_decrease_with_their_count(class_count):
    X, y, X_test, y_test = make_clusters([12] * class_count)
    probabilities = SVC(probability=True, random_state=0).fit(X, y).predict_proba(X_test)
    assert probabilities[np.arange(len(y_test)), y_test].mean() > 0.9


def test_sigmoids_maximise_the_likelihood():
    rng = np.random.default_rng(0)
    sizes = np.array([40, 7, 300, 50])
    separations = [1, 9, 0.5, -1]
    scales = [1, 1e-6, 1e6, 1]
    signs = np.where(np.arange(sizes.sum()) % 3, 1.0, -1.0)
    weights = rng.uniform(0.5, 2, sizes.sum())
    values = signs * np.repeat(separations, sizes) + rng.normal(size=len(signs))
    sets = TrainingSets(compute_offsets(sizes), np.arange(len(signs)), weights, signs)
    slopes, offsets = platt.fit_sigmoids(sets, values * np.repeat(scales, sizes))

    def compute_loss(sigmoid, rows):
        positive = weights[rows] @ (signs[rows] > 0)
        negative = weights[rows] @ (signs[rows] < 0)
        targets = np.where(signs[rows] > 0, (positive + 1) / (positive + 2), 1 / (negative + 2))
        z = sigmoid[0] * values[rows] + sigmoid[1]
        return weights[rows] @ (np.logaddexp(0, z) - (1 - targets) * z)

    for index, rows in enumerate(np.split(sets.rows, sets.offsets[1:-1])):
        optimum = scipy.optimize.minimize(
            compute_loss, [0, 0], (rows,), bounds=[(None, 0), (None, None)], tol=1e-14
        )
        assert_allclose([slopes[index] * scales[index], offsets[index]], optimum.x, atol=1e-4)


def test_coupling_recovers_consistent_pairwise_probabilities():
    expected = np.random.default_rng(0).dirichlet(np.ones(5), size=20)
    first, second = np.triu_indices(5, 1)
    values = np.log(expected[:, first] / expected[:, second])
    assert_allclose(expit(values), expected[:, first] / (expected[:, first] + expected[:, second]))
    assert_allclose(compute_class_probabilities(values, -np.ones(10), np.zeros(10), 5), expected)
