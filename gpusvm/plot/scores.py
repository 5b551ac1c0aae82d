"""The cross-validated scores of a search, over two of its parameters."""

import math
from numbers import Real
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import QuadMesh
from matplotlib.colors import Normalize
from matplotlib.patches import Rectangle
from sklearn.utils.validation import check_is_fitted

from gpusvm.automl.base import count_coarse_candidates
from gpusvm.plot.common import LINE_COLOUR, fill_plot_docstring, get_or_create_axes
from gpusvm.utils.arrays import Floats

MAX_TICKS = 12
CLIPPED_FRACTION = 0.3
"""This fraction of the scores, the worst, gets the darkest colour, so the scale resolves the others."""


@fill_plot_docstring
def search_scores(
    search: Any, x: str = "C", y: str | None = "gamma", *, metric: str | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the mean test scores of a search as a heat map or a curve, with a star on the best.

    Each cell shows the best score over any other parameters. It is blank if its fits failed or it is not in
    the grid.

    Parameters
    ----------
    search : estimator
        A fitted `GridSearchCV`, `AutoSVC` or `AutoSVR`.
    x : str, default="C"
        The parameter on the horizontal axis. A pipeline's step names may be omitted: "C" matches "svc__C".
    y : str or None, default="gamma"
        The parameter on the vertical axis. If None, the scores are drawn as a curve over `x`.
    metric : str, default=None
        The name of the scorer, if the search has several. If None, the one that `refit` names is used.
    $ax

    $returns

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from gpusvm import SVC, GridSearchCV, plot
    >>> X, y = make_moons(40, random_state=0)
    >>> search = GridSearchCV(SVC(), {"C": [1, 10], "gamma": [0.1, 1]}, cv=2).fit(X, y)
    >>> ax = plot.search_scores(search)
    >>> ax.get_xlabel(), ax.get_ylabel()
    ('C', 'gamma')
    """
    check_is_fitted(search, "cv_results_")
    results = search.cv_results_
    if metric is None:
        metric = "score" if "mean_test_score" in results else search.refit
    scores = np.asarray(_get_result_column(results, "mean_test_", str(metric)), float)
    columns = {name: _get_result_column(results, "param_", name) for name in (x, y) if name is not None}
    # The automatic estimators list a coarse grid and then a fine one, which is drawn over it.
    coarse_count = count_coarse_candidates(search)
    return draw_scores(
        get_or_create_axes(ax), columns, scores, f"mean test {metric}", coarse_count=coarse_count
    )


def draw_scores(
    ax: Axes,
    columns: dict[str, Any],
    scores: Floats,
    score_label: str,
    *,
    best: int | None = None,
    lower_is_better: bool = False,
    coarse_count: int = 0,
) -> Axes:
    """Draw `scores` over one or two parameters. `best` is the index to star; by default, the highest."""
    positions = np.column_stack([_compute_positions(column) for column in columns.values()])
    is_shown = np.isfinite(positions).all(axis=1)
    if not np.isfinite(scores[is_shown]).any():
        raise ValueError(f"No candidate with the parameters {list(columns)} has a finite score.")
    is_coarse = np.arange(len(scores)) < (coarse_count or len(scores))
    is_shown_coarse = is_shown & is_coarse
    if best is None:
        best = int(np.nanargmax(np.where(is_shown, scores, np.nan)))

    if len(columns) == 1:
        ax.plot(*_tabulate_best_scores(positions[is_shown], scores[is_shown]), marker="o")
        ax.set_ylabel(score_label)
        best_position = positions[best, 0], scores[best]
    else:
        quantile = 1 - CLIPPED_FRACTION if lower_is_better else CLIPPED_FRACTION
        clip_score = float(np.quantile(scores[is_shown_coarse & np.isfinite(scores)], quantile))
        norm = Normalize(float(min(clip_score, scores[best])), float(max(clip_score, scores[best])))
        mesh = _draw_cells(ax, positions[is_shown_coarse], scores[is_shown_coarse], norm)
        if lower_is_better:
            mesh.set_cmap(mesh.get_cmap().reversed())
        ax.figure.colorbar(mesh, ax=ax, label=score_label, extend="max" if lower_is_better else "min")
        if not is_coarse.all():
            fine_mesh = _draw_cells(ax, positions[~is_coarse], scores[~is_coarse], norm)
            box = fine_mesh.get_datalim(ax.transData)
            ax.add_patch(
                Rectangle((box.x0, box.y0), box.width, box.height, fill=False, edgecolor=LINE_COLOUR)
            )
        best_position = positions[best, 0], positions[best, 1]
    ax.plot(*best_position, "*", markersize=14, color="crimson", markeredgecolor="white", label="best")
    for index, (name, column) in enumerate(columns.items()):
        values = dict(zip(positions[is_shown_coarse, index], column[is_shown_coarse], strict=True))
        _label_axis(ax.yaxis if index else ax.xaxis, name, values)
    return ax


def _get_result_column(results: dict[str, Any], prefix: str, name: str) -> Any:
    """Return `results[prefix + name]`. `name` may omit the step names of a pipeline."""
    names = [key.removeprefix(prefix) for key in results if key.startswith(prefix)]
    matches = (
        [name] if name in names else [full_name for full_name in names if full_name.endswith(f"__{name}")]
    )
    if len(matches) != 1:
        raise ValueError(f"{name!r} must name exactly one of the search's {names}.")
    return results[prefix + matches[0]]


def _compute_positions(column: Any) -> Floats:
    """Return each value's axis position: its log2 if the values are unevenly spaced, otherwise its rank."""
    is_tried = ~np.ma.getmaskarray(column)
    positions = np.full(len(column), np.nan)
    values = column[is_tried].tolist()
    if not all(isinstance(value, Real) for value in values):
        names = list(dict.fromkeys(map(str, values)))
        positions[is_tried] = [names.index(str(value)) for value in values]
        return positions
    distinct, ranks = np.unique(values, return_inverse=True)
    is_positive_finite = distinct[0] > 0 and distinct[-1] < np.inf
    is_uneven = is_positive_finite and not np.allclose(np.diff(distinct / distinct[-1], 2), 0)
    positions[is_tried] = np.log2(values) if is_uneven else ranks
    return positions


def _tabulate_best_scores(positions: Floats, scores: Floats) -> tuple[Floats, ...]:
    """Return the distinct positions on each axis, and then the table of the best score at each."""
    ticks, cell_indices = zip(
        *(np.unique(axis_positions, return_inverse=True) for axis_positions in positions.T), strict=True
    )
    table = np.full([len(axis_ticks) for axis_ticks in ticks], np.nan)
    np.fmax.at(table, cell_indices, scores)
    return *ticks, table


def _draw_cells(ax: Axes, positions: Floats, scores: Floats, norm: Normalize) -> QuadMesh:
    x_positions, y_positions, table = _tabulate_best_scores(positions, scores)
    return ax.pcolormesh(_compute_edges(x_positions), _compute_edges(y_positions), table.T, norm=norm)


def _compute_edges(centres: Floats) -> Floats:
    """Return the cell edges. Unlike matplotlib's, they give a single row or column a non-zero width."""
    steps = np.diff(centres) if len(centres) > 1 else np.ones(1)
    padded = np.concatenate([centres[:1] - steps[0], centres, centres[-1:] + steps[-1]])
    return (padded[:-1] + padded[1:]) / 2


def _label_axis(axis: Axis, name: str, values: dict[float, Any]) -> None:
    """Label `axis` with `name` and ticks. `values` maps each position to its parameter value."""
    stride = math.ceil(len(values) / MAX_TICKS)
    values = {position: values[position] for position in sorted(values)[::stride]}
    if len(values) > 2 and all(value == 2.0 ** round(position) for position, value in values.items()):
        tick_labels = [f"$2^{{{round(position)}}}$" for position in values]
    else:
        tick_labels = [
            f"{value:.3g}" if isinstance(value, float) else str(value) for value in values.values()
        ]
    axis.set_ticks(list(values), tick_labels)
    axis.set_label_text(name)
