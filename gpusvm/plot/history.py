"""The KKT gap of a fit against time."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from gpusvm.plot.common import LINE_COLOUR, fill_plot_docstring, get_or_create_axes, unwrap_estimators


@fill_plot_docstring
def convergence(model: Any, *, label: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw the KKT gap in a fit's `report_.history` against time, and its `tol`.

    To compare fits, call it again with the same axes.

    Parameters
    ----------
    model : estimator
        A model fitted by gpusvm, which may be in a pipeline or a search.
    label : str, default=None
        The legend label of the curve. If None, the estimator's `repr` is used.
    $ax

    $returns

    Examples
    --------
    >>> from gpusvm import SVC, plot
    >>> ax = plot.convergence(SVC().fit([[0], [1]], [0, 1]))
    >>> ax.get_legend_handles_labels()[1]
    ['SVC()', 'tol = 0.001']
    """
    estimator = unwrap_estimators(model)[-1]
    if not hasattr(estimator, "report_"):
        raise ValueError(f"This {type(estimator).__name__} has no report_: it was not fitted by gpusvm.")
    seconds, gaps = estimator.report_.history.T
    is_finite = np.isfinite(gaps)  # the gap of a ν-SVM is undefined until its margin is positive

    ax = get_or_create_axes(ax)
    # A logarithmic axis cannot show a gap of exactly zero.
    gaps = np.where(gaps > 0, gaps, np.finfo(float).eps)
    label = label or str(estimator)
    ax.semilogy(seconds[is_finite], gaps[is_finite], marker="o", markevery=[-1], label=label)
    tolerance_label = f"tol = {estimator.tol:g}"
    if tolerance_label not in [line.get_label() for line in ax.lines]:
        ax.axhline(estimator.tol, color=LINE_COLOUR, linestyle=":", linewidth=1, label=tolerance_label)
    ax.set(xlabel="seconds", ylabel="KKT gap")
    ax.set_xlim(left=0, auto=True)
    return ax
