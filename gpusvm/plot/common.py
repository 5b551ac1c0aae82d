"""Shared by the plots: axes, input validation, nested estimators and support vector markers."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from sklearn.pipeline import Pipeline
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from gpusvm.estimators.conversion import get_support_samples
from gpusvm.utils.arrays import Floats, convert_to_host, to_dense
from gpusvm.utils.docstrings import fill_docstring

LINE_COLOUR = "0.15"

fill_plot_docstring = fill_docstring(
    ax="""
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. If None, a new figure is created.
    """,
    support_vectors="""
    support_vectors : bool, default=True
        Whether to circle the support vectors. They are found by row index, so a `ValueError` is raised
        unless `X` is the training data.
    """,
    returns="""
    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes that contain the plot.
    """,
)


def get_or_create_axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot  # selects a GUI backend, which a caller that passes `ax` does not need

    return pyplot.subplots(layout="constrained")[1]


def unwrap_estimators(model: Any) -> list[Any]:
    """Return a fitted `model` and the estimators nested in its searches and pipelines, outermost first."""
    check_is_fitted(model)
    if isinstance(model, Pipeline):
        return [model, *unwrap_estimators(model[-1])]
    for name in ("best_estimator_", "pipeline_", "regressor_"):
        if hasattr(model, name):
            return [model, *unwrap_estimators(getattr(model, name))]
    return [model]


def check_points(X: Any, feature_count: int) -> Floats:
    """Return X as a dense host array, which must have `feature_count` columns."""
    points = check_array(convert_to_host(X), accept_sparse=True, dtype=np.float64, input_name="X")
    if points.shape[1] != feature_count:
        raise ValueError(
            f"This plot needs a model of {feature_count} feature(s), but X has {points.shape[1]}."
        )
    return to_dense(points)


def attach_column_names(X: Any, points: Floats) -> Any:
    """Return `points` as a data frame if X is one, since the model then expects X's column names."""
    return type(X)(dict(zip(X.columns, points.T, strict=True))) if hasattr(X, "columns") else points


def is_training_data(model: Any, X: Any, points: Floats) -> bool:
    """Whether `points`, the rows of X, have the training row count and the support vectors at `support_`."""
    *wrappers, estimator = unwrap_estimators(model)
    if len(points) != estimator.shape_fit_[0]:
        return False
    if estimator.kernel == "precomputed" or not len(estimator.support_):
        return True
    rows = attach_column_names(X, points)
    for wrapper in wrappers:
        if isinstance(wrapper, Pipeline) and len(wrapper) > 1:
            rows = wrapper[:-1].transform(rows)
    actual = np.asarray(to_dense(convert_to_host(rows)), float)[estimator.support_]
    expected = to_dense(get_support_samples(estimator))
    # A transformer's `transform` and `fit_transform` differ by rounding error, possibly in float32.
    return np.allclose(actual, expected, rtol=1e-6, atol=1e-4 * np.ptp(actual, axis=0).max())


def draw_support_vectors(ax: Axes, model: Any, X: Any, points: Floats) -> None:
    """Circle the support vectors among `points`, whose first columns are the features of X."""
    estimator = unwrap_estimators(model)[-1]
    if not is_training_data(model, X, points[:, : np.shape(X)[1]]):
        raise ValueError(
            f"Support vectors are found by row index, but X is not the {estimator.shape_fit_[0]} rows of the "
            "training data in their order. To draw other rows, pass support_vectors=False."
        )
    x, y = points[estimator.support_].T
    ax.scatter(x, y, s=55, facecolor="none", edgecolor=LINE_COLOUR, lw=0.7, label="support vectors", zorder=3)
