"""The decision boundary of a classifier or an outlier detector with two features."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from sklearn.base import is_classifier, is_outlier_detector
from sklearn.inspection import DecisionBoundaryDisplay
from sklearn.utils import check_consistent_length, column_or_1d

from gpusvm.plot.common import (
    LINE_COLOUR,
    attach_column_names,
    check_points,
    draw_support_vectors,
    fill_plot_docstring,
    get_or_create_axes,
    unwrap_estimators,
)
from gpusvm.utils.arrays import Floats, convert_to_host

PADDING = 0.1  # on each side, as a fraction of the data's range
REGION_OPACITY = 0.15


@fill_plot_docstring
def decision_boundary(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    support_vectors: bool = True,
    resolution: int = 300,
    ax: Axes | None = None,
) -> Axes:
    """Draw the predicted regions of a model with two features, and the rows of `X`.

    A binary classifier also gets its boundary and margins, and an outlier detector its boundary.

    Parameters
    ----------
    model : estimator
        A fitted classifier or outlier detector, which may be in a pipeline or a search.
    X : {array-like, sparse matrix, data frame} of shape (n_samples, 2)
        The rows to draw. They also determine the limits of the axes.
    y : array-like of shape (n_samples,), default=None
        The labels that colour the rows. If None, the model's predictions are used.
    $support_vectors
    resolution : int, default=300
        The number of points along each axis at which the model is evaluated.
    $ax

    $returns

    Examples
    --------
    >>> from gpusvm import SVC, plot
    >>> X, y = [[0, 0], [1, 1], [0, 1], [1, 0]], ["even", "even", "odd", "odd"]
    >>> ax = plot.decision_boundary(SVC().fit(X, y), X, y, resolution=50)
    >>> ax.get_legend_handles_labels()[1]
    ['even', 'odd', 'support vectors']
    """
    estimator = unwrap_estimators(model)[-1]
    if not (is_classifier(estimator) or is_outlier_detector(estimator)):
        raise TypeError(
            f"decision_boundary takes a classifier or an outlier detector; got {type(estimator).__name__}."
        )
    points = check_points(X, 2)
    labels = model.predict(attach_column_names(X, points)) if y is None else column_or_1d(convert_to_host(y))
    check_consistent_length(points, labels)
    names = {-1: "outliers", 1: "inliers"}
    if is_classifier(estimator):
        names = {label: str(label) for label in estimator.classes_.tolist()}
    if unknown := set(labels.tolist()) - set(names):
        raise ValueError(f"y has the label {unknown.pop()!r}, but the model predicts only {list(names)}.")

    ax = get_or_create_axes(ax)
    colours = _get_colours(len(names))
    corners = attach_column_names(X, _compute_corners(points))
    draw_response = partial(
        DecisionBoundaryDisplay.from_estimator, model, corners, grid_resolution=resolution, eps=0, ax=ax
    )
    if len(names) == 2:
        levels, styles = ([-1, 0, 1], ["--", "-", "--"]) if is_classifier(estimator) else ([0], ["-"])
        lines = draw_response(response_method="decision_function", plot_method="contour", levels=levels)
        lines.surface_.set(cmap=ListedColormap([LINE_COLOUR]), linestyle=styles, linewidth=1)
        region_levels = [-np.inf, 0, np.inf]
        ax.contourf(lines.xx0, lines.xx1, lines.response, region_levels, colors=colours, alpha=REGION_OPACITY)
    else:
        regions = draw_response(response_method="predict", plot_method="pcolormesh", rasterized=True).surface_
        regions.set(cmap=ListedColormap(colours), clim=(-0.5, len(names) - 0.5), alpha=REGION_OPACITY)
    for (label, name), colour in zip(names.items(), colours, strict=True):
        x0, x1 = points[labels == label].T
        ax.scatter(x0, x1, s=12, color=colour, label=name, zorder=3)
    if support_vectors:
        draw_support_vectors(ax, model, X, points)
    return ax


def _compute_corners(points: Floats) -> Floats:
    """Return the corners of a padded bounding box. scikit-learn pads by 1, regardless of feature scale."""
    low, high = points.min(axis=0), points.max(axis=0)
    padding = np.where(high > low, PADDING * (high - low), 1)
    return np.array([low - padding, high + padding])


def _get_colours(count: int) -> list[Any]:
    palette = colormaps["tab10"] if count <= 10 else colormaps["turbo"].resampled(count)
    return [palette(index) for index in range(count)]
