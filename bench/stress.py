"""Fit seeded random problems and check them with `certify`. Fails on a crash, a hang or false convergence."""

import argparse
import sys
import time
from collections import Counter
from multiprocessing import TimeoutError, get_context

from bench.random_problems import ACCEPTABLE_OUTCOMES, evaluate_problem, generate_problem

GRACE_SECONDS = 60
"""Added to `max_time` for compiling and certifying. A fit that exceeds the sum counts as hung."""


def main(argv: list[str] | None = None) -> int:
    arguments = _build_parser().parse_args(argv)
    outcome_counts: Counter[str] = Counter()
    start = time.perf_counter()
    context = get_context("spawn")
    pool = context.Pool(1)
    try:
        for seed in range(arguments.first, arguments.first + arguments.problems):
            try:
                pending = pool.apply_async(_run_problem, (seed, arguments))
                outcome, details = pending.get(arguments.max_time + GRACE_SECONDS)
            except TimeoutError:
                outcome = "hung or died"
                details = generate_problem(seed, arguments.max_rows).description
                pool.terminate()
                pool = context.Pool(1)
            outcome_counts[outcome] += 1
            if arguments.verbose or outcome not in ACCEPTABLE_OUTCOMES:
                print(f"seed {seed}: {outcome}: {details}", flush=True)
    finally:
        pool.terminate()
    summary = ", ".join(f"{count} {outcome}" for outcome, count in outcome_counts.most_common())
    print(f"{arguments.problems} problems in {time.perf_counter() - start:.0f} s: {summary}")
    return int(not outcome_counts.keys() <= set(ACCEPTABLE_OUTCOMES))


def _run_problem(seed: int, arguments: argparse.Namespace) -> tuple[str, str]:
    problem = generate_problem(seed, arguments.max_rows)
    start = time.perf_counter()
    problem.model.set_params(device=arguments.device, max_time=arguments.max_time)
    outcome, details = evaluate_problem(problem)
    return outcome, f"{problem.description}: {time.perf_counter() - start:.2f} s: {details}"


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m bench.stress",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("--problems", type=int, default=2000, help="number of problems")
    add("--first", type=int, default=0, help="the first problem's seed")
    add("--max-rows", type=int, default=6000, help="upper bound of the log-uniform row count")
    add("--max-time", type=float, default=120, help="each fit's max_time")
    add("--device", default="auto", help="each fit's device")
    add("--verbose", action="store_true", help="also list the fits with an acceptable outcome")
    return parser


if __name__ == "__main__":
    sys.exit(main())
