"""The curve of a regressor with one feature, and the ε-tube within which residuals have no loss."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from sklearn.base import is_regressor
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import check_consistent_length

from gpusvm.plot.common import (
    LINE_COLOUR,
    attach_column_names,
    check_points,
    draw_support_vectors,
    fill_plot_docstring,
    get_or_create_axes,
    is_training_data,
    unwrap_estimators,
)
from gpusvm.utils.arrays import Floats, convert_to_host


@fill_plot_docstring
def regression_tube(
    model: Any, X: Any, y: Any, *, support_vectors: bool = True, resolution: int = 500, ax: Axes | None = None
) -> Axes:
    """Draw the rows, the predicted curve and the ε-tube of a regressor. `KernelRidge` has no tube.

    Parameters
    ----------
    model : estimator
        A fitted regressor with one feature and one output, which may be in a pipeline, a search or a
        `TransformedTargetRegressor`.
    X : {array-like, sparse matrix, data frame} of shape (n_samples, 1)
        The rows to draw. For `NuSVR`, `X` and `y` must be the training data, from which ε is computed.
    y : array-like of shape (n_samples,)
        The targets.
    $support_vectors
    resolution : int, default=500
        The number of points at which the model is evaluated.
    $ax

    $returns

    Examples
    --------
    >>> from gpusvm import SVR, plot
    >>> X, y = [[0], [1], [2], [3]], [0, 1, 1, 0]
    >>> ax = plot.regression_tube(SVR(epsilon=0.2).fit(X, y), X, y)
    >>> ax.get_legend_handles_labels()[1]
    ['prediction', 'support vectors', 'ε-tube']
    """
    *wrappers, estimator = unwrap_estimators(model)
    if not is_regressor(estimator):
        raise TypeError(f"regression_tube takes a regressor; got {type(estimator).__name__}.")
    points = check_points(X, 1)
    targets = np.asarray(convert_to_host(y), float)
    check_consistent_length(points, targets)
    if targets.size != len(points):
        raise ValueError(f"regression_tube draws one output, but y has the shape {targets.shape}.")
    targets = targets.reshape(-1, 1)

    def predict_targets(rows: Floats) -> Floats:
        return model.predict(attach_column_names(X, rows)).reshape(-1, 1)

    ax = get_or_create_axes(ax)
    grid = np.linspace(points.min(), points.max(), resolution)
    curve = predict_targets(grid[:, None])
    ax.scatter(points, targets, s=12, color="C0", zorder=3)
    ax.plot(grid, curve, color=LINE_COLOUR, label="prediction", zorder=4)
    ax.set(xlabel=X.columns[0] if hasattr(X, "columns") else None, ylabel=getattr(y, "name", None))
    if not hasattr(estimator, "support_"):
        return ax

    if support_vectors:
        draw_support_vectors(ax, model, X, np.hstack([points, targets]))
    # ε is in the units of the transformed targets.
    transformers = (wrapper.transformer_ for wrapper in wrappers if hasattr(wrapper, "regressor_"))
    transformer = next(transformers, FunctionTransformer())
    epsilon = getattr(estimator, "epsilon", None)
    if epsilon is None:
        if not is_training_data(model, X, points):
            raise ValueError("NuSVR's tube is computed from its training data. Pass that data as X and y.")
        residuals = transformer.transform(targets) - transformer.transform(predict_targets(points))
        epsilon = min(
            abs(residuals[estimator.support_, 0]), default=0
        )  # no support vector is inside the tube
    transformed_curve = transformer.transform(curve)
    low = transformer.inverse_transform(transformed_curve - epsilon)[:, 0]
    high = transformer.inverse_transform(transformed_curve + epsilon)[:, 0]
    ax.fill_between(grid, low, high, color="C1", alpha=0.3, linewidth=0, label="ε-tube")
    return ax
