"""Print a results file as Markdown tables: `python -m bench.table FILE.json`."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from tabulate import tabulate

from bench import ratios
from bench.cases import CASES, GROUPS
from bench.results import Result, Run

Row = dict[str, str | None]
STAGES: tuple[ratios.Stage, ...] = ("fit", "predict")


def format_markdown(run: Run, *, details: bool = True) -> str:
    sections = [describe_hardware(run), _format_versions(run)]
    for group, cases in group_cases(run).items():
        results = [result for case in cases for result in run.get_results(case)]
        tables = [format_pipe_table(list(_build_summary_rows(run, cases)))] if group != "serving" else []
        if details or group == "serving":
            tables.append(format_pipe_table([format_row(result) for result in results]))
        sections += [f"### {group}", *tables]
    return "\n\n".join(sections)


def group_cases(run: Run) -> dict[str, list[str]]:
    """Return the cases in `run` by group, omitting a group whose cases all appear in earlier groups."""
    groups = {}
    shown: set[str] = set()
    for group, cases in GROUPS.items():
        present = [case for case in cases if run.get_results(case)]
        if not shown.issuperset(present):
            groups[group] = present
            shown.update(present)
    return groups


def describe_hardware(run: Run) -> str:
    environment = run.environment
    host = f"{environment['processor']}, {environment['cores']} cores"
    gpus = environment["gpus"] if environment["device"] != "cpu" else []
    return "; ".join([*gpus, f"{host}, {environment['memory_bytes'] / 2**30:.0f} GiB"])


def format_row(result: Result) -> Row:
    report = result.report
    score_column = "score" if CASES[result.case].has_test_set else "training score"
    support_entry_count = (result.row_count or 0) * (result.support_vector_count or 0)
    entry_ratio = _divide_optional(report.get("kernel_entries"), support_entry_count)
    cells: Row = {
        "case": result.case,
        "implementation": result.implementation,
        "rows": _format_optional(result.row_count, ","),
        **{f"{stage} s": _format_seconds(ratios.get_timing(result, stage)) for stage in STAGES},
        "plain fits": _format_optional(_divide_optional(result.fit_seconds, result.plain_fit_seconds), ".1f"),
        "host MB": _format_megabytes(result.host_peak_bytes),
        "of which fit": _format_megabytes(result.host_added_bytes),
        "device MB": _format_megabytes(result.device_added_bytes),
        score_column: _format_optional(result.score, ".4f"),
        "KKT gap": _format_optional(result.kkt_gap, ".2e"),
        "SVs": _format_optional(result.support_vector_count, ","),
        "rounds": _format_optional(report.get("rounds"), ","),
        "steps": _format_optional(report.get("steps"), ","),
        "serial steps": _format_optional(report.get("serial_steps"), ","),
        "entries / (n × SVs)": _format_optional(entry_ratio, ".2f"),
        "first call µs": _format_microseconds(result.first_call_seconds),
    }
    for batch_size, latency in result.latencies.items():
        cells[f"batch of {batch_size}, µs median / p99"] = " / ".join(
            f"{1e6 * seconds:,.0f}" for seconds in latency.values()
        )
    return cells | {"note": _format_note(result)}


def _build_summary_rows(run: Run, cases: list[str]) -> Iterator[Row]:
    case_results = {case: run.get_results(case) for case in cases}
    for case, results in case_results.items():
        cells: Row = {"case": case}
        for stage in STAGES:
            peer = ratios.find_fastest_peer(results, stage)
            peer_cell = f"{_format_seconds(peer)} ({peer.implementation})" if peer else None
            cells |= {
                f"gpusvm {stage} s": _format_seconds(ratios.get_subject_timing(results, stage)),
                f"fastest peer {stage} s": peer_cell,
                f"{stage} ratio": _format_optional(ratios.compute_ratio(results, stage), ""),
            }
        score_difference = ratios.compute_max_score_difference(results)
        yield cells | {"max score difference": _format_optional(score_difference, ".4f")}
    means: Row = {}
    for stage in STAGES:
        case_ratios = [
            ratio for results in case_results.values() if (ratio := ratios.compute_ratio(results, stage))
        ]
        if len(case_ratios) > 1:
            coverage = f" ({len(case_ratios)} of {len(cases)} cases)" if len(case_ratios) < len(cases) else ""
            means[f"{stage} ratio"] = f"{ratios.compute_mean_ratio(case_ratios)}{coverage}"
    if means:
        yield {"case": "geometric mean"} | means


def format_pipe_table(rows: list[Row]) -> str:
    """Format `rows` as a Markdown table, omitting the columns that are empty in every row."""
    columns = sorted(
        {column for cells in rows for column, cell in cells.items() if cell is not None},
        key=lambda column: max(list(cells).index(column) for cells in rows if column in cells),
    )
    body = [[cells.get(column) for column in columns] for cells in rows]
    alignments = ["left" if column in ("case", "implementation", "note") else "right" for column in columns]
    return tabulate(body, columns, tablefmt="pipe", colalign=alignments, disable_numparse=True)


def _format_versions(run: Run) -> str:
    versions = {"Python": run.environment["python"]} | run.environment["libraries"]
    listed = ", ".join(f"{name} {version}" for name, version in versions.items())
    return f"{listed}; device={run.environment['device']}; commit {run.environment['commit'] or 'unknown'}"


def _format_note(result: Result) -> str | None:
    if result.timed_out_stage is not None:
        return f"timed out in {result.timed_out_stage}"
    if result.report.get("converged") is False:
        return "not converged"
    return result.error and result.error[:80]


def _format_seconds(timing: ratios.Timing | None) -> str | None:
    if timing is None:
        return None
    prefix = "> " if timing.is_lower_bound else ""
    return prefix + format(timing.seconds, ".3g" if timing.seconds < 100 else ".0f")


def _format_megabytes(byte_count: int | None) -> str | None:
    return _format_optional(_divide_optional(byte_count, 2**20), ",.0f")


def _format_microseconds(seconds: float | None) -> str | None:
    return _format_optional(_divide_optional(seconds, 1e-6), ",.0f")


def _divide_optional(numerator: float | None, denominator: float | None) -> float | None:
    return numerator / denominator if numerator is not None and denominator else None


def _format_optional(value: object, specification: str) -> str | None:
    return None if value is None else format(value, specification)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.table", description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--summary", action="store_true", help="only gpusvm and its fastest peer")
    arguments = parser.parse_args()
    print(format_markdown(Run.read(arguments.results), details=not arguments.summary))


if __name__ == "__main__":
    main()
