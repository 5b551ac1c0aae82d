"""The artists of each plot match the model's outputs."""

import importlib
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn.svm
from matplotlib.figure import Figure
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import make_blobs, make_moons
from sklearn.exceptions import FitFailedWarning, NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gpusvm import SVC, SVDD, SVR, AutoSVC, GridSearchCV, KernelRidge, NuSVC, NuSVR, OneClassSVM, plot

X, y = make_moons(60, noise=0.15, random_state=0)
x = np.linspace(0, 6, 50)[:, None]
sine_targets = np.sin(x[:, 0]) + np.random.default_rng(0).normal(0, 0.2, 50)


@pytest.fixture
def ax():
    figure = Figure(figsize=(3, 3), dpi=60)
    yield figure.subplots()
    figure.draw_without_rendering()  # an invalid colour or label fails only here


def find_artist(ax, label):
    return next(artist for artist in ax.get_children() if artist.get_label() == label)


def get_tick_labels(axis):
    return [label.get_text() for label in axis.get_ticklabels()]


@pytest.mark.parametrize(
    ("model", "levels"),
    [
        (SVC(C=5), [-1, 0, 1]),
        (NuSVC(nu=0.3), [-1, 0, 1]),
        (sklearn.svm.SVC(C=5), [-1, 0, 1]),
        (OneClassSVM(nu=0.2), [0]),
        (SVDD(nu=0.2), [0]),
    ],
)
def test_contours_match_decision_values_and_markers_match_support_vectors(model, levels, ax):
    assert plot.decision_boundary(model.fit(X, y), X, resolution=80, ax=ax) is ax
    lines = ax.collections[0]
    assert list(lines.levels) == levels
    for level, line in zip(levels, lines.get_paths(), strict=True):
        np.testing.assert_allclose(model.decision_function(line.vertices), level, atol=0.02)
    np.testing.assert_array_equal(find_artist(ax, "support vectors").get_offsets(), model.support_vectors_)


@pytest.mark.parametrize("class_count", [3, 12])
def test_a_region_has_the_colour_of_its_class(class_count, ax):
    X, y = make_blobs(8 * class_count, centers=class_count, cluster_std=0.2, random_state=1)
    y = np.array(list("lkjihgfedcba"))[y]
    model = SVC(gamma=0.5).fit(X, y)
    regions = plot.decision_boundary(model, X, y, resolution=20, ax=ax).collections[0]
    corners = regions.get_coordinates()
    predicted = model.predict(((corners[1:, 1:] + corners[:-1, :-1]) / 2).reshape(-1, 2))
    expected = [find_artist(ax, label).get_facecolor()[0, :3] for label in predicted]
    np.testing.assert_allclose(regions.to_rgba(regions.get_array()).reshape(-1, 4)[:, :3], expected)


@pytest.mark.filterwarnings("error")
def test_a_searched_pipeline_is_drawn_in_the_units_and_names_of_its_table(ax):
    table = pd.DataFrame(X * [1e-3, 1e3], columns=["small", "large"])
    search = GridSearchCV(make_pipeline(StandardScaler(), SVC()), {"svc__C": [1, 10]}).fit(table, y)
    plot.decision_boundary(search, table, y, resolution=20, ax=ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("small", "large")
    assert np.ptp(ax.get_xlim()) == pytest.approx(1.2 * np.ptp(table["small"]))
    markers = find_artist(ax, "support vectors").get_offsets()
    np.testing.assert_array_equal(markers, table.iloc[search.best_estimator_[-1].support_])


def test_sparse_and_device_rows_are_drawn(device, ax):
    convert_rows = scipy.sparse.csr_array if device == "cpu" else importlib.import_module("cupy").asarray
    plot.decision_boundary(SVC(device="cpu").fit(X, y), convert_rows(X), y, resolution=5, ax=ax)
    np.testing.assert_array_equal(find_artist(ax, "1").get_offsets(), X[y == 1])


def compute_half_widths(ax, model):
    grid, edge = find_artist(ax, "ε-tube").get_paths()[0].vertices.T
    return abs(edge - model.predict(grid[:, None]))


def test_the_tube_is_epsilon_wide_in_the_units_of_the_targets(ax):
    model = TransformedTargetRegressor(SVR(epsilon=0.3), transformer=StandardScaler()).fit(
        x, 100 * sine_targets
    )
    plot.regression_tube(model, x, 100 * sine_targets, ax=ax)
    np.testing.assert_allclose(compute_half_widths(ax, model), 0.3 * np.std(100 * sine_targets))


def test_nu_svr_tube_width_is_the_equivalent_svr_epsilon(ax):
    model = NuSVR(nu=0.4, tol=1e-9).fit(x, sine_targets)
    epsilon = compute_half_widths(plot.regression_tube(model, x, sine_targets, ax=ax), model).mean()
    equivalent = SVR(epsilon=epsilon, tol=1e-9).fit(x, sine_targets)
    np.testing.assert_allclose(equivalent.predict(x), model.predict(x), atol=1e-6)


def test_kernel_ridge_has_only_a_curve(ax):
    model = KernelRidge(kernel="rbf").fit(x, sine_targets)
    grid, curve = plot.regression_tube(model, x, sine_targets, ax=ax).lines[0].get_data()
    np.testing.assert_allclose(curve, model.predict(grid[:, None]))
    assert ax.get_legend_handles_labels()[1] == ["prediction"]


def test_a_cell_has_its_best_score_over_the_other_parameters(ax):
    grid = {"svc__C": [0.25, 1, 4], "svc__gamma": ["scale", 10], "svc__kernel": ["rbf", "poly"]}
    search = GridSearchCV(make_pipeline(SVC()), grid, cv=2).fit(X, y)
    plot.search_scores(search, ax=ax)
    expected = search.cv_results_["mean_test_score"].reshape(3, 2, 2).max(axis=2).T
    np.testing.assert_array_equal(ax.collections[0].get_array(), expected)
    assert (get_tick_labels(ax.xaxis), get_tick_labels(ax.yaxis)) == (
        ["$2^{-2}$", "$2^{0}$", "$2^{2}$"],
        ["scale", "10"],
    )
    assert 2 ** find_artist(ax, "best").get_xdata()[0] == search.best_params_["svc__C"]


@pytest.mark.filterwarnings("ignore:One or more of the test scores")
def test_failed_and_untried_cells_are_blank(ax):
    grid = [{"nu": [0.2, 1], "gamma": [1]}, {"nu": [0.2], "gamma": [2]}, {"gamma": [3]}]
    with pytest.warns(FitFailedWarning):
        search = GridSearchCV(NuSVC(), grid, cv=2).fit(X, np.arange(60) < 20)
    mesh = plot.search_scores(search, "nu", ax=ax).collections[0]
    assert mesh.get_array().mask.tolist() == [[False, True], [False, True]]


def test_one_parameter_gives_a_curve_of_the_chosen_metric(ax):
    grid = {"degree": [1, 2, 3]}
    search = GridSearchCV(SVC(kernel="poly"), grid, scoring=["f1", "recall"], refit="f1", cv=2).fit(X, y)
    for metric, expected_metric in ((None, "f1"), ("recall", "recall")):
        curve = plot.search_scores(search, "degree", None, metric=metric, ax=ax).lines[-2]
        np.testing.assert_array_equal(curve.get_ydata(), search.cv_results_[f"mean_test_{expected_metric}"])
    assert (list(ax.get_xticks()), get_tick_labels(ax.xaxis)) == ([0, 1, 2], ["1", "2", "3"])


def test_the_fine_grid_lies_over_the_coarse_one(ax):
    model = AutoSVC(cv=2).fit(X, y)
    coarse, fine = (mesh.get_array() for mesh in plot.search_scores(model, ax=ax).collections)
    assert (coarse.shape, fine.shape) == ((10, 11), (5, 5))
    assert coarse.count() + fine.count() == len(model.cv_results_["mean_test_score"])
    assert fine.max() == model.best_score_


def test_the_kernel_matrix_is_in_class_order(ax):
    K = np.array([[9, 1, 5], [1, 8, 2], [5, 2, 7]])
    image = plot.kernel_matrix(K, ["b", "a", "b"], ax=ax).images[0]
    assert image.get_array().tolist() == [[8, 1, 2], [1, 9, 5], [2, 5, 7]]
    assert image.get_clim() == (1, 5)
    assert (list(ax.get_xticks()), get_tick_labels(ax.xaxis)) == ([0, 1.5], ["a", "b"])


def test_convergence_draws_each_history_and_one_tolerance_line(ax):
    for model in (SVC().fit(X, y), NuSVC().fit(X, y)):
        line = find_artist(plot.convergence(model, ax=ax), str(model))
        assert np.isfinite(line.get_xydata()).all()
        np.testing.assert_allclose(line.get_xydata()[-1], model.report_.history[-1], atol=1e-15)
        assert ax.get_xlim()[1] >= line.get_xdata()[-1]
    assert ax.get_legend_handles_labels()[1] == ["SVC()", "tol = 0.001", "NuSVC()"]


def test_each_call_without_axes_has_a_new_figure():
    plt.switch_backend("agg")
    first, second = (plot.kernel_matrix(np.eye(2), [0, 1]).figure for _ in range(2))
    plt.close("all")
    assert first is not second


@pytest.mark.parametrize(
    ("draw", "error", "message"),
    [
        (lambda: plot.decision_boundary(SVC(), X), NotFittedError, "not fitted"),
        (lambda: plot.decision_boundary(SVR().fit(X, y), X), TypeError, "got SVR"),
        (lambda: plot.decision_boundary(SVC().fit(X[:, :1], y), X[:, :1]), ValueError, "X has 1"),
        (lambda: plot.decision_boundary(SVC().fit(X, y), X, y + 1), ValueError, "the label 2"),
        (lambda: plot.regression_tube(SVC().fit(X, y), X, y), TypeError, "got SVC"),
        (lambda: plot.regression_tube(SVR().fit(x, x * [1, 2]), x, x * [1, 2]), ValueError, "one output"),
        (lambda: plot.search_scores(GridSearchCV(SVC(), {"C": [1]}).fit(X, y)), ValueError, "'gamma' must"),
        (lambda: plot.kernel_matrix(X, y), ValueError, "square"),
        (lambda: plot.convergence(sklearn.svm.SVC().fit(X, y)), ValueError, "no report_"),
    ],
)
def test_invalid_arguments_raise_descriptive_errors(draw, error, message):
    with pytest.raises(error, match=message):
        draw()


def test_non_training_rows_require_support_vectors_false(ax):
    model = SVC().fit(X, y)
    with pytest.raises(ValueError, match="support_vectors=False"):
        plot.decision_boundary(model, X[:9], resolution=5, ax=ax)
    ax.clear()
    plot.decision_boundary(model, X[:9], support_vectors=False, resolution=5, ax=ax)
    assert ax.get_legend_handles_labels()[1] == ["0", "1"]


def test_import_error_names_matplotlib(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ModuleNotFoundError, match="pip install matplotlib"):
        importlib.reload(plot)


def test_large_kernel_matrix_is_subsampled_in_class_order(monkeypatch):
    monkeypatch.setattr("gpusvm.plot.matrix.MAX_DRAWN_ROWS", 10)
    y = np.arange(100) % 2
    image = plot.kernel_matrix(1.0 * np.equal.outer(y, y), y).images[0]
    np.testing.assert_array_equal(image.get_array(), np.kron(np.eye(2), np.ones((5, 5))))
    assert list(image.get_extent()) == [-0.5, 99.5, 99.5, -0.5]


@pytest.mark.parametrize(
    "model",
    [SVC(), sklearn.svm.SVC(), make_pipeline(StandardScaler(), SVC()), SVC(kernel=lambda A, B: A @ B.T)],
)
def test_support_vectors_are_not_marked_on_other_rows_of_the_same_count(model, ax):
    plot.decision_boundary(model.fit(X, y), X, resolution=5, ax=ax)
    with pytest.raises(ValueError, match="X is not the 60 rows of the training data"):
        plot.decision_boundary(model, X[::-1], resolution=5, ax=ax)


@pytest.mark.parametrize("support_vectors", [True, False])
def test_nu_svr_tube_is_not_computed_from_other_rows_of_the_same_count(support_vectors, ax):
    model = NuSVR().fit(x, sine_targets)
    with pytest.raises(ValueError, match="training data"):
        plot.regression_tube(model, x + 0.05, sine_targets, support_vectors=support_vectors, ax=ax)
