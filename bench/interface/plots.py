"""Each plot, from the fitted model to the rendered image."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from sklearn.inspection import DecisionBoundaryDisplay

import gpusvm
from bench.interface.inputs import Action, Inputs, Job
from gpusvm import plot


def generate_jobs(inputs: Inputs) -> Iterator[Job]:
    subset = inputs.slice_rows(0.4)
    device = inputs.device
    X_2d = inputs.X[subset, :2]
    X_1d = inputs.X[subset, :1]
    y = inputs.y[subset]
    y_regression = inputs.y_regression[subset]
    classifier = gpusvm.SVC(device=device).fit(X_2d, y)
    regressor = gpusvm.SVR(device=device).fit(X_1d, y_regression)
    gram = gpusvm.kernel_matrix(inputs.X[subset], device=device)
    sklearn_classifier = classifier.to_sklearn()
    search = gpusvm.GridSearchCV(gpusvm.SVC(device=device), {"C": [1, 4, 16], "gamma": [0.1, 1]}).fit(X_2d, y)

    def draw_sklearn_boundary(ax: Axes) -> None:
        DecisionBoundaryDisplay.from_estimator(
            sklearn_classifier, X_2d, response_method="predict", grid_resolution=300, ax=ax
        )
        ax.scatter(X_2d[:, 0], X_2d[:, 1], c=y)

    def draw_sorted_matrix(ax: Axes) -> None:
        order = np.argsort(y)
        ax.figure.colorbar(ax.imshow(gram[np.ix_(order, order)]))

    yield Job(
        "plot.decision_boundary",
        _bind_render(lambda ax: plot.decision_boundary(classifier, X_2d, y, ax=ax)),
        {"DecisionBoundaryDisplay": _bind_render(draw_sklearn_boundary)},
    )
    yield Job(
        "plot.regression_tube",
        _bind_render(lambda ax: plot.regression_tube(regressor, X_1d, y_regression, ax=ax)),
    )
    yield Job("plot.search_scores", _bind_render(lambda ax: plot.search_scores(search, ax=ax)))
    yield Job("plot.convergence", _bind_render(lambda ax: plot.convergence(inputs.model, ax=ax)))
    yield Job(
        "plot.kernel_matrix",
        _bind_render(lambda ax: plot.kernel_matrix(gram, y, ax=ax)),
        {"imshow": _bind_render(draw_sorted_matrix)},
    )


def _bind_render(draw: Callable[[Axes], Any]) -> Action:
    def render() -> None:
        figure = Figure()
        draw(figure.subplots())
        FigureCanvasAgg(figure).draw()

    return render
