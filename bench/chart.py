"""Plot a results file: `python -m bench.chart FILE.json IMAGE.svg` (or .png)."""

import argparse
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from bench import ratios
from bench.cases import GROUPS
from bench.implementations import IMPLEMENTATIONS, SUBJECT, UNRANKED_BASELINE
from bench.results import Run
from bench.table import STAGES, describe_hardware, group_cases

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#D55E00", "#009E73", "#CC79A7", "#E69F00", "#0072B2", "#777777", "#56B4E9")
STYLES: dict[str, dict[str, Any]] = {
    name: {"color": colour, "marker": marker, "markersize": 8 if name == SUBJECT else 6}
    for name, colour, marker in zip(IMPLEMENTATIONS, COLOURS, "oP^vDsX", strict=True)
}


def plot_times(run: Run, cases: list[str]) -> Figure:
    """Each implementation's seconds on each case, with gpusvm's ratio to its fastest peer."""
    figure = Figure(figsize=(9, 1.7 + 0.32 * len(cases)), layout="constrained")
    panels = figure.subplots(1, len(STAGES), sharey=True)
    for panel, stage in zip(panels, STAGES, strict=True):
        case_ratios = []
        for y_position, case in enumerate(cases):
            for result in run.get_results(case):
                if result.implementation != UNRANKED_BASELINE and (
                    timing := ratios.get_timing(result, stage)
                ):
                    style = STYLES[result.implementation] | {
                        "linestyle": "none",
                        "label": result.implementation,
                    }
                    if timing.is_lower_bound:
                        style |= {"markerfacecolor": "none", "label": f"{result.implementation}, stopped"}
                    panel.plot(timing.seconds, y_position, **style)
            if ratio := ratios.compute_ratio(run.get_results(case), stage):
                panel.text(1.02, y_position, str(ratio), transform=panel.get_yaxis_transform(), va="center")
                case_ratios.append(ratio)
        title_suffix = (
            f": {ratios.compute_mean_ratio(case_ratios)} as fast, in geometric mean" if case_ratios else ""
        )
        panel.set_title(f"{stage.capitalize()}{title_suffix}", loc="left", fontsize=10)
        panel.set(xscale="log", xlabel="seconds")
        panel.set_yticks(range(len(cases)), cases)
        panel.set_ylim(len(cases) - 0.5, -0.5)
        _set_decimal_ticks(panel.xaxis)
    return _decorate_figure(figure, run, panels)


def plot_growth(run: Run, cases: list[str]) -> Figure:
    """Fit time and peak memory against the number of rows."""
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    time_panel, memory_panel = panels = figure.subplots(1, 2)
    fits = [result for case in cases for result in run.get_results(case) if result.fit_seconds is not None]
    for name in dict.fromkeys(result.implementation for result in fits):
        results = [result for result in fits if result.implementation == name]
        row_counts = [result.row_count for result in results]
        total_bytes = [(result.host_peak_bytes or 0) + (result.device_added_bytes or 0) for result in results]
        time_panel.loglog(row_counts, [result.fit_seconds for result in results], label=name, **STYLES[name])
        memory_panel.semilogx(row_counts, [size / 2**30 for size in total_bytes], **STYLES[name])
    time_panel.set(ylabel="fit, seconds")
    memory_panel.set(ylabel="peak memory, host and device, GiB", ylim=(0, None))
    _set_decimal_ticks(time_panel.yaxis)
    tick_row_counts = sorted({result.row_count for result in fits if result.row_count})
    for panel in panels:
        panel.set_xlabel("rows of covtype")
        panel.set_xticks(tick_row_counts, [f"{size:,}" for size in tick_row_counts])
        panel.xaxis.set_minor_locator(NullLocator())
    return _decorate_figure(figure, run, panels)


def _set_decimal_ticks(axis: Any) -> None:
    lower, upper = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1,) if upper > 100 * lower else (1, 2, 5)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_locator(NullLocator())


def _decorate_figure(figure: Figure, run: Run, panels: list[Axes]) -> Figure:
    for panel in panels:
        panel.grid(color="#E5E5E5")
        panel.spines[["top", "right"]].set_visible(False)
    lines = {str(line.get_label()): line for panel in panels for line in panel.get_legend_handles_labels()[0]}
    figure.legend(lines.values(), lines.keys(), loc="outside lower center", ncols=5, frameon=False)
    figure.suptitle(describe_hardware(run), fontsize=10, color="#555555")
    return figure


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.chart", description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("image", type=Path)
    parser.add_argument(
        "--groups", nargs="+", default=["public"], choices=sorted(GROUPS.keys() - {"serving"})
    )
    arguments = parser.parse_args(argv)
    run = Run.read(arguments.results)
    cases = [case for group in arguments.groups for case in group_cases(run).get(group, [])]
    if not cases:
        parser.error(f"{arguments.results} has no results in {' or '.join(arguments.groups)}")
    plot = plot_growth if arguments.groups == ["growth"] else plot_times
    # Text stays text and ids are fixed, so that an SVG is small and reproducible.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "gpusvm"}):
        plot(run, cases).savefig(arguments.image, dpi=150, metadata={"Date": None})


if __name__ == "__main__":
    main()
