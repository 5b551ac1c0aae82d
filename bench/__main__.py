"""Benchmark gpusvm and every installed peer on the selected cases, and print the result tables."""

import argparse
import sys
from pathlib import Path

from bench import ratios, table
from bench.cases import CASES, GROUPS, expand_case_names
from bench.implementations import IMPLEMENTATIONS, SUBJECT, UNRANKED_BASELINE, uses_gpu
from bench.results import Run, describe_environment
from bench.runner import run_trial
from bench.tasks import Settings

MIN_PEER_TIMEOUT_SECONDS = 5
"""Lower bound for --stop-slower: a short fit is cheap to finish, and gives a score and a prediction time."""


def main(argv: list[str] | None = None) -> int:
    """Return 1 if gpusvm failed or timed out on any case."""
    arguments = _build_parser().parse_args(argv)
    device = arguments.device if uses_gpu(arguments.device) else "cpu"
    settings = Settings(
        arguments.data, device, arguments.max_rows, arguments.repeat_seconds, arguments.certify
    )
    run = Run(describe_environment(device))
    if arguments.append and arguments.out.exists():
        run.results = Run.read(arguments.out).results

    available = [name for name in arguments.implementations if IMPLEMENTATIONS[name].is_available(device)]
    if missing := [name for name in arguments.implementations if name not in available]:
        print(
            f"Skipping implementations that are not installed or require a GPU: {', '.join(missing)}",
            file=sys.stderr,
        )
    skipped = set().union(*arguments.skip)
    has_failed = False
    for case in expand_case_names(arguments.cases):
        for name in available:
            if (name, case) in skipped or not IMPLEMENTATIONS[name].supports_case(case, CASES[case]):
                continue
            fit_timeout = arguments.timeout
            if arguments.stop_slower:
                fit_timeout = _compute_fit_timeout(run, case, name, arguments.timeout)
            result = run_trial(case, name, settings, arguments.timeout, fit_timeout)
            has_failed |= name == SUBJECT and bool(result.error or result.timed_out_stage)
            run.add_result(result)
            run.write(arguments.out)
            cells = table.format_row(result).items()
            print(
                "; ".join(f"{column} {cell}" for column, cell in cells if cell), file=sys.stderr, flush=True
            )
    print(table.format_markdown(run))
    return int(has_failed)


def _compute_fit_timeout(run: Run, case: str, implementation: str, timeout: float) -> float:
    """Limit a peer's fit to the fastest peer's time so far, beyond which it cannot affect the fit ratio."""
    others = [result for result in run.get_results(case) if result.implementation != implementation]
    fastest = ratios.find_fastest_peer(others, "fit")
    if fastest is None or implementation in (SUBJECT, UNRANKED_BASELINE):
        return timeout
    return min(max(fastest.seconds, MIN_PEER_TIMEOUT_SECONDS), timeout)


def _parse_directory(text: str) -> Path:
    if not Path(text).is_dir():  # a misspelt directory would otherwise start downloads
        raise argparse.ArgumentTypeError(f"{text!r} is not a directory")
    return Path(text)


def _parse_skipped_trials(text: str) -> set[tuple[str, str]]:
    implementation, _, names = text.partition(":")
    cases = expand_case_names(names.split(","))
    if implementation not in IMPLEMENTATIONS or not CASES.keys() >= set(cases):
        raise argparse.ArgumentTypeError(f"{text!r} is not IMPLEMENTATION:CASE,CASE,... with known names")
    return {(implementation, case) for case in cases}


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description=__doc__,
        epilog="groups and their cases:\n"
        + "\n".join(f"  {group}: {' '.join(cases)}" for group, cases in GROUPS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add(
        "--data",
        type=_parse_directory,
        metavar="DIRECTORY",
        help="missing data sets are downloaded to bench/data",
    )
    add(
        "--cases",
        nargs="+",
        default=["public"],
        choices=["all", *GROUPS, *CASES],
        metavar="NAME",
        help="cases, groups or all (default: public)",
    )
    add(
        "--implementations",
        nargs="+",
        default=list(IMPLEMENTATIONS),
        choices=IMPLEMENTATIONS,
        metavar="NAME",
        help=f"in the order to run them (default: {' '.join(IMPLEMENTATIONS)})",
    )
    add("--device", default="auto", choices=["auto", "cpu", "cuda"], help="cpu also excludes the GPU peers")
    add("--out", type=Path, default=Path(__file__).parent / "results" / "latest.json", metavar="FILE.json")
    add("--append", action="store_true", help="keep the results in --out of trials that are not rerun")
    add(
        "--limit",
        dest="timeout",
        type=float,
        default=600,
        metavar="SECONDS",
        help="timeout of one fit or prediction (default: 600)",
    )
    add("--stop-slower", action="store_true", help="stop a peer's fit once it is slower than another peer's")
    add(
        "--skip",
        nargs="+",
        default=[],
        type=_parse_skipped_trials,
        metavar="IMPLEMENTATION:CASES",
        help="exclude an implementation from some cases or groups, as in scikit-learn:mnist,growth",
    )
    add(
        "--repeat-seconds",
        type=float,
        default=Settings.repeat_seconds,
        metavar="SECONDS",
        help="repeat a measurement until it has taken this long in total (default: %(default)s)",
    )
    add("--no-certify", dest="certify", action="store_false", help="do not compute float64 KKT gaps")
    add("--max-rows", type=int, metavar="N", help="train on about N rows, to check the harness quickly")
    return parser


if __name__ == "__main__":
    sys.exit(main())
