"""A kernel matrix sorted by class, in which a suitable kernel shows diagonal blocks."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from sklearn.utils import column_or_1d

from gpusvm.plot.common import fill_plot_docstring, get_or_create_axes
from gpusvm.utils.arrays import compute_offsets, convert_to_host

MAX_DRAWN_ROWS = 1000
"""A larger matrix is subsampled at even intervals, since the image has no more pixels than this."""


@fill_plot_docstring
def kernel_matrix(K: Any, y: Any, *, ax: Axes | None = None) -> Axes:
    """Draw a kernel matrix with its rows and columns sorted by class.

    The colour scale spans the off-diagonal values, since the diagonal ones are often far larger.

    Parameters
    ----------
    K : array-like of shape (n_samples, n_samples)
        The matrix, such as `gpusvm.kernel_matrix(X)`. At most 1,000 evenly spaced rows are drawn.
    y : array-like of shape (n_samples,)
        The class labels.
    $ax

    $returns

    Examples
    --------
    >>> from gpusvm import kernel_matrix, plot
    >>> ax = plot.kernel_matrix(kernel_matrix([[5], [0], [6]]), ["b", "a", "b"])
    >>> [label.get_text() for label in ax.get_xticklabels()]
    ['a', 'b']
    """
    K = np.asarray(convert_to_host(K))
    y = column_or_1d(convert_to_host(y))
    if K.shape != (len(y), len(y)) or len(y) < 2:
        raise ValueError(f"K must be square, with a row for each of two or more labels; got {K.shape}.")
    ranks = np.linspace(0, len(y) - 1, min(len(y), MAX_DRAWN_ROWS)).round().astype(int)
    rows = np.argsort(y, kind="stable")[ranks]
    K = K[np.ix_(rows, rows)]
    classes, class_sizes = np.unique(y, return_counts=True)
    edges = compute_offsets(class_sizes) - 0.5
    low, high = np.quantile(K[~np.eye(len(K), dtype=bool)], (0, 0.995))

    ax = get_or_create_axes(ax)
    image = ax.imshow(K, vmin=low, vmax=high, extent=tuple(edges[[0, -1, -1, 0]]))
    ax.figure.colorbar(image, ax=ax, label="K(x, z)", extend="max")
    for draw_lines in (ax.hlines, ax.vlines):
        draw_lines(edges[1:-1], edges[0], edges[-1], colors="white", linewidth=0.6)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_ticks(edges[:-1] + class_sizes / 2, [str(label) for label in classes])
    ax.tick_params(length=0)
    return ax
