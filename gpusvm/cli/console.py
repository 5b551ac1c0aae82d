"""Shared by the commands: up-front checks, progress bars and LIBSVM's output formats."""

import os
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from gpusvm.backends import choose_backend
from gpusvm.io.streams import check_writable
from gpusvm.utils.arrays import Floats

REFRESH_SECONDS = 0.5


def get_default_path(source: str, suffix: str) -> str:
    """LIBSVM's tools write to the current directory, regardless of the input's directory."""
    return Path(source).name + suffix


def check_outputs(outputs: Iterable[str | None], inputs: Iterable[str | None]) -> None:
    """Raise if an output is not writable, or would overwrite an input or another output."""
    used_paths = {Path(path).resolve() for path in inputs if path}
    for output in outputs:
        if output is None:
            continue
        check_writable(output)
        if Path(output).resolve() in used_paths and (os.path.isfile(output) or not os.path.exists(output)):
            raise ValueError(f"{output} is both an output and another file of this command. Rename it.")
        used_paths.add(Path(output).resolve())


def check_device(device: str) -> None:
    if device.startswith("cuda"):
        try:
            choose_backend(device, 0)
        except RuntimeError as error:
            raise ValueError(str(error)) from None


def is_progress_visible(quiet: bool) -> bool:
    return not quiet and sys.stderr.isatty()


@contextmanager
def show_progress(stage: str, quiet: bool, total: int | None = None) -> Iterator[Any]:
    """On a terminal, show a bar of `total` steps, or the elapsed time. Yield its update function."""
    if not is_progress_visible(quiet):
        yield lambda steps=1: None
        return
    from tqdm import tqdm

    finished = threading.Event()
    with tqdm(desc=stage, total=total, leave=False, bar_format=None if total else "{desc} {elapsed}") as bar:

        def refresh_bar() -> None:
            while not finished.wait(REFRESH_SECONDS):
                bar.refresh()

        refresh_thread = threading.Thread(target=refresh_bar, daemon=True)
        refresh_thread.start()
        try:
            yield bar.update
        finally:
            finished.set()
            refresh_thread.join()


def compute_regression_metrics(predictions: Floats, targets: Floats) -> dict[str, float]:
    centred_predictions = predictions - predictions.mean()
    centred_targets = targets - targets.mean()
    with np.errstate(all="ignore"):
        covariance = centred_predictions @ centred_targets
        variance_product = (centred_predictions @ centred_predictions) * (centred_targets @ centred_targets)
        return {
            "Mean squared error": float(np.mean((predictions - targets) ** 2)),
            "Squared correlation coefficient": float(covariance**2 / variance_product),
        }


def print_score(predictions: np.ndarray, targets: np.ndarray, is_regression: bool) -> None:
    if is_regression:
        for name, value in compute_regression_metrics(predictions, targets).items():
            print(f"{name} = {value:g} (regression)")
    else:
        correct = int((predictions == targets).sum())
        total = len(targets)
        print(f"Accuracy = {correct / total * 100:g}% ({correct}/{total}) (classification)")


def format_laplace_message(sigma: float, padding: str = "") -> str:
    """svm-train has a space before the number, and svm-predict has none."""
    return (
        "Prob. model for test data: target value = predicted value + z,\n"
        f"z: Laplace distribution e^(-|z|/sigma)/(2sigma),sigma={padding}{sigma:g}"
    )


def format_probability_lines(
    header: Iterable[Any], labels: Iterable[str], probabilities: Floats
) -> Iterator[str]:
    yield " ".join(map(str, header)) + "\n"
    template = "%s" + " %g" * probabilities.shape[1] + "\n"
    yield from (template % (label, *row) for label, row in zip(labels, probabilities.tolist(), strict=True))
