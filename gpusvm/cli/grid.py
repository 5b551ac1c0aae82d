"""`gpusvm grid`, a replacement for LIBSVM's `grid.py`."""

import os
import re
import warnings
from argparse import Namespace
from collections.abc import Iterable
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from gpusvm.cli import console
from gpusvm.cli.folds import Split
from gpusvm.cli.job import TrainingJob
from gpusvm.estimators.classifiers import Classifier, NuSVC
from gpusvm.io.libsvm.data import iter_data_lines
from gpusvm.io.libsvm.estimators import ESTIMATOR_CLASSES
from gpusvm.io.libsvm.model import encode_labels, order_labels
from gpusvm.io.streams import read_text, write_atomically, write_text
from gpusvm.search.grid import GridSearchCV
from gpusvm.utils.arrays import Floats, Integers

Exponent = float | None
Candidate = tuple[Exponent, Exponent]
"""log2 of C and of gamma; None for one that is not searched."""
MAX_EXPONENT = 1000
NUMBER_PATTERN = r"-?\d+(?:\.\d*)?(?:e[-+]?\d+)?"
RESULT_LINE_PATTERN = re.compile(
    rf"(?:log2c=({NUMBER_PATTERN})\s+)?(?:log2g=({NUMBER_PATTERN})\s+)?rate=({NUMBER_PATTERN})"
)


class _FoldNuSVC(NuSVC):
    """`TrainingJob` checks nu on the whole file. A more imbalanced fold gets its largest feasible nu."""

    def _check_targets(self, y: Any, weights: Floats) -> tuple[Integers, Floats]:
        return Classifier._check_targets(self, y, weights)  # noqa: SLF001


def run(options: Namespace) -> None:
    if options.log2c == options.log2g == [None]:
        raise ValueError("-log2c and -log2g cannot both be null.")
    output_option = options.out or console.get_default_path(options.training_file, ".out")
    output_path = None if output_option == "null" else output_option
    plot_path = _get_plot_path(options)
    # Checkpoints go to a separate file, so that an interrupted search leaves the previous output intact.
    is_regular_file = output_path and (os.path.isfile(output_path) or not os.path.exists(output_path))
    checkpoint_path = f"{output_path}.partial" if is_regular_file else None
    console.check_outputs([output_path, checkpoint_path, plot_path], [options.training_file])
    console.check_device(options.device)
    candidates = list_candidates(options.log2c, options.log2g)
    rates = {} if options.resume is None else _read_rates(options.resume or output_option, candidates[0])
    resumed = list(rates)
    pending = [candidate for candidate in candidates if candidate not in rates]

    job = TrainingJob(options)
    splits = job.create_splits(options.folds)
    failures: dict[Candidate, str] = {}
    with console.show_progress("grid", options.quiet, len(pending)) as advance_progress:
        for log2g in dict.fromkeys(candidate[1] for candidate in pending):
            batch = [candidate for candidate in pending if candidate[1] == log2g]
            rates |= _evaluate_candidates(job, splits, batch, failures)
            _write_rates(rates.items(), checkpoint_path if rates else None)
            advance_progress(len(batch))

    if failures:
        candidate, cause = next(iter(failures.items()))
        if not rates:
            raise ValueError(cause)
        settings = " ".join(f"log2{name}={exponent}" for name, exponent in _list_exponents(candidate))
        warnings.warn(
            f"{len(failures)} candidate(s) failed and are omitted. At {settings}: {cause}", stacklevel=1
        )
    rates = {candidate: rates[candidate] for candidate in resumed + pending if candidate in rates}
    _write_rates(rates.items(), output_path)
    if checkpoint_path:
        Path(checkpoint_path).unlink(missing_ok=True)
    best = _print_results(rates, len(resumed), job.is_regression)
    if plot_path:
        _plot_rates(rates, best, job, plot_path)


def list_candidates(log2c: list[Exponent], log2g: list[Exponent]) -> list[Candidate]:
    """List the candidates in grid.py's order, which determines how it breaks ties.

    Both axes are traversed in bisection order, at the same relative rate. A candidate is listed as soon
    as both its values have been reached.
    """
    c_values = _order_by_bisection(log2c)
    g_values = _order_by_bisection(log2g)

    def get_sort_key(indices: tuple[int, ...]) -> tuple[tuple[float, int], int]:
        i, j = indices
        return max((i / len(c_values), 1), (j / len(g_values), 0)), i + j

    index_pairs = sorted(np.ndindex(len(c_values), len(g_values)), key=get_sort_key)
    return [(c_values[i], g_values[j]) for i, j in index_pairs]


def _order_by_bisection(values: list[Exponent]) -> list[Exponent]:
    """The midpoint, then the two halves interleaved, each ordered recursively."""
    if len(values) < 2:
        return values
    middle = len(values) // 2
    halves = _order_by_bisection(values[:middle]), _order_by_bisection(values[middle + 1 :])
    return [values[middle], *(half[index] for index in range(middle) for half in halves if index < len(half))]


def _evaluate_candidates(
    job: TrainingJob, splits: list[Split], candidates: list[Candidate], failures: dict[Candidate, str]
) -> dict[Candidate, float]:
    """Return the rates. If the batch fails, retry each candidate alone and add its error to `failures`."""
    try:
        return dict(zip(candidates, _cross_validate(job, splits, candidates), strict=True))
    except ValueError as error:
        if len(candidates) == 1:
            failures[candidates[0]] = str(error)
            return {}
    retried_rates = (_evaluate_candidates(job, splits, [candidate], failures) for candidate in candidates)
    return {candidate: rate for rates in retried_rates for candidate, rate in rates.items()}


def _cross_validate(job: TrainingJob, splits: list[Split], candidates: list[Candidate]) -> list[float]:
    """The accuracy (%) or mean squared error over all held-out rows, rounded as svm-train prints it."""
    estimator, y = _create_estimator(job)
    parameters = estimator.get_params()
    grid = [
        {
            name: [2.0**exponent]
            for name, exponent in zip(("C", "gamma"), candidate, strict=True)
            if exponent is not None and name in parameters
        }
        for candidate in candidates
    ]
    folds = [(np.sort(train), np.sort(test)) for train, test in splits]
    scoring = "neg_mean_squared_error" if job.is_regression else "accuracy"
    search = GridSearchCV(estimator, grid, scoring=scoring, cv=folds, refit=False, error_score="raise")
    results = search.fit(job.X, y).cv_results_
    scores = np.array([results[f"split{index}_test_score"] for index in range(len(folds))])
    totals = np.array([len(test) for _, test in folds]) @ scores
    rates = -totals if job.is_regression else 100 * np.round(totals)
    return [float(f"{rate:g}") for rate in rates / len(job.y)]


def _create_estimator(job: TrainingJob) -> tuple[Any, np.ndarray]:
    """Return the estimator and its targets. Labels are encoded in LIBSVM's order, which breaks tied votes."""
    options = job.options
    estimator = _FoldNuSVC() if job.svm_type == "nu_svc" else ESTIMATOR_CLASSES[job.svm_type]()
    y = job.y
    settings = asdict(job.kernel) | {
        "kernel": job.kernel.name,
        "C": options.cost,
        "nu": options.nu,
        "epsilon": options.epsilon,
        "tol": options.tolerance,
        "shrinking": bool(options.shrinking),
        "cache_size": options.cache,
        "device": options.device,
    }
    if job.is_classifier:
        y = encode_labels(job.y, order_labels(job.y))
        settings["class_weight"] = dict(zip(y.tolist(), job.weights.tolist(), strict=True))
    estimator.set_params(**{name: settings[name] for name in estimator.get_params() if name in settings})
    return estimator, y


def _print_results(rates: dict[Candidate, float], resumed_count: int, is_regression: bool) -> Candidate:
    """Print each candidate with the best so far, then print and return the best."""
    best = next(iter(rates))
    sign = -1 if is_regression else 1
    for index, (candidate, rate) in enumerate(rates.items()):
        is_tie = rate == rates[best] and candidate[1] == best[1] and (candidate[0] or 0) < (best[0] or 0)
        if sign * rate > sign * rates[best] or is_tie:
            best = candidate
        settings = "".join(f"{name}={2.0**exponent}, " for name, exponent in _list_exponents(best))
        source = "resumed" if index < resumed_count else "local"
        exponents = [exponent for _, exponent in _list_exponents(candidate)]
        print(f"[{source}]", *exponents, rate, f"(best {settings}rate={rates[best]})")
    print(*(2.0**exponent for _, exponent in _list_exponents(best)), rates[best])
    return best


def _list_exponents(candidate: Candidate) -> list[tuple[str, float]]:
    return [(name, exponent) for name, exponent in zip("cg", candidate, strict=True) if exponent is not None]


def _write_rates(rates: Iterable[tuple[Candidate, float]], path: str | None) -> None:
    if path:
        with write_text(path) as file:
            for candidate, rate in rates:
                print(
                    *(f"log2{name}={exponent}" for name, exponent in _list_exponents(candidate)),
                    f"rate={rate}",
                    file=file,
                )


def _read_rates(path: str, template: Candidate) -> dict[Candidate, float]:
    """Read the checkpoint of `path` if there is one, or else `path`. Lines must have `template`'s axes."""
    path = f"{path}.partial" if os.path.exists(f"{path}.partial") else path
    rates = {}
    with read_text(path) as file:
        for line_number, line in iter_data_lines(file):
            match = RESULT_LINE_PATTERN.fullmatch(line.strip())
            texts = match.groups()[:2] if match else ()
            exponents = [None if text is None else round(float(text), 10) for text in texts]
            is_searched = [exponent is not None and abs(exponent) <= MAX_EXPONENT for exponent in exponents]
            if not match or is_searched != [exponent is not None for exponent in template]:
                expected = " ".join(f"log2{name}=..." for name, _ in _list_exponents(template))
                raise ValueError(f"{path}, line {line_number}: expected `{expected} rate=...`.")
            rates[exponents[0], exponents[1]] = float(match[3])
    return rates


def _plot_rates(rates: dict[Candidate, float], best: Candidate, job: TrainingJob, path: str) -> None:
    from matplotlib.figure import Figure

    from gpusvm.plot.scores import draw_scores

    figure = Figure(figsize=(7, 5.5), layout="constrained")
    values = 2.0 ** np.array(list(rates), float)
    axes = draw_scores(
        figure.subplots(),
        {name: values[:, axis] for axis, name in enumerate(("C", "gamma")) if best[axis] is not None},
        np.array(list(rates.values())),
        "mean squared error" if job.is_regression else "accuracy (%)",
        best=list(rates).index(best),
        lower_is_better=job.is_regression,
    )
    settings = ", ".join(f"log2{name} = {exponent:g}" for name, exponent in _list_exponents(best))
    axes.set_title(f"{Path(job.rows.path).name}\nBest: {rates[best]:g} at {settings}", parse_math=False)
    with write_atomically(path) as file:
        figure.savefig(file, format="png", dpi=120)


def _get_plot_path(options: Namespace) -> str | None:
    if "null" in (options.png, options.gnuplot):
        return None
    if find_spec("matplotlib"):
        return options.png or console.get_default_path(options.training_file, ".png")
    if options.png:
        raise ImportError("-png needs matplotlib: install gpusvm[plot].")
    return None
