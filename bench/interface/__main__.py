"""Time every public function and command against its fastest peer, on a small and a large input."""

import argparse
import re
import sys
import tempfile
from pathlib import Path

from bench.interface import analysis, commands, estimators, files, plots
from bench.interface.inputs import SIZES, Action, Inputs, Job
from bench.table import Row, format_pipe_table
from bench.tasks import time_call

GROUPS = {
    module.__name__.rpartition(".")[2]: module for module in (estimators, analysis, files, plots, commands)
}


def measure_seconds(action: Action, repeat_seconds: float) -> float:
    """Warm up once, repeat `action` for `repeat_seconds` in total, and return its shortest duration."""
    action()
    durations: list[float] = []
    while not durations or sum(durations) < repeat_seconds:
        durations.append(time_call(action)[1])
    return min(durations)


def measure_job(job: Job, size: str, repeat_seconds: float) -> Row:
    seconds = measure_seconds(job.action, repeat_seconds)
    row: Row = {f"{size}, ms": _format_milliseconds(seconds)}
    if job.peers:
        peer_seconds, peer = min(
            (measure_seconds(action, repeat_seconds), name) for name, action in job.peers.items()
        )
        ratio = peer_seconds / seconds
        row |= {f"{size} peer": peer, f"{size} ratio": format(ratio, ".1f" if ratio > 0.5 else ".2f")}
    return row


def _format_milliseconds(seconds: float) -> str:
    return format(1000 * seconds, ".3g" if seconds < 0.1 else ",.0f")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.interface", description=__doc__)
    add = parser.add_argument
    add("--groups", nargs="+", default=list(GROUPS), choices=GROUPS)
    add("--jobs", default="", metavar="PATTERN", help="run only the jobs whose names match")
    add("--sizes", nargs="+", default=list(SIZES), choices=SIZES)
    add("--seed", type=int, default=0, help="of the data; only the default was used for tuning")
    add("--repeat-seconds", type=float, default=0.5)
    add("--device", default="auto")
    arguments = parser.parse_args(argv)
    rows: dict[str, Row] = {}
    for size in arguments.sizes:
        with tempfile.TemporaryDirectory() as directory:
            inputs = Inputs(*SIZES[size], arguments.seed, Path(directory), arguments.device)
            for job in (job for group in arguments.groups for job in GROUPS[group].generate_jobs(inputs)):
                if re.search(arguments.jobs, job.name):
                    cells = measure_job(job, size, arguments.repeat_seconds)
                    rows.setdefault(job.name, {"case": job.name}).update(cells)
                    print(job.name, *cells.values(), sep="\t", file=sys.stderr)
    print(format_pipe_table(list(rows.values())))


if __name__ == "__main__":
    main()
