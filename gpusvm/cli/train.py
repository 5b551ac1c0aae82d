"""`gpusvm train`, a replacement for `svm-train`."""

import warnings
from argparse import Namespace
from dataclasses import replace

import numpy as np

from gpusvm.cli import console
from gpusvm.cli.job import TrainingJob
from gpusvm.cli.training_log import format_training_log
from gpusvm.io.libsvm.model import DENSITY_MARK_COUNT, LibsvmModel
from gpusvm.io.libsvm.model_file import write_model
from gpusvm.utils.arrays import Floats

NOISE_FOLD_COUNT = 5
OUTLIER_DEVIATIONS = 5


def run(options: Namespace) -> None:
    path = options.model_file or console.get_default_path(options.training_file, ".model")
    console.check_outputs([None if options.folds else path], [options.training_file])
    console.check_device(options.device)
    with console.show_progress("reading", options.quiet):
        job = TrainingJob(options)
    if options.folds:
        _cross_validate(job, options.folds)
        return

    with console.show_progress("training", options.quiet):
        ((model, result),) = job.fit_subsets([np.arange(len(job.y))])
    if result is None:
        warnings.warn("training data in only one class. The model always predicts it.", stacklevel=1)
    if options.probability and model.labels is None:
        calibration = _estimate_noise_scale(job) if job.is_regression else _compute_density_marks(job, model)
        model = replace(model, calibration=calibration)
    write_model(model, path)
    if not options.quiet:
        print("\n".join(format_training_log(job, model, result)))


def _cross_validate(job: TrainingJob, fold_count: int) -> None:
    if fold_count > len(job.y):
        warnings.warn(
            f"-v {fold_count} exceeds the {len(job.y)} rows. Using leave-one-out cross-validation.",
            stacklevel=1,
        )
    predictions = _predict_held_out(job, fold_count)
    if job.is_regression:
        for name, value in console.compute_regression_metrics(predictions, job.rows.y).items():
            print(f"Cross Validation {name} = {value:g}")
    else:
        print(f"Cross Validation Accuracy = {100 * (predictions == job.rows.y).sum() / len(job.y):g}%")


def _predict_held_out(job: TrainingJob, fold_count: int) -> Floats:
    splits = job.create_splits(fold_count)
    with console.show_progress("folds", job.options.quiet, len(splits)) as advance_progress:
        return job.predict_held_out(splits, advance_progress)


def _estimate_noise_scale(job: TrainingJob) -> dict[str, Floats]:
    """The scale of a Laplace distribution of the held-out errors, excluding outliers (Lin and Weng)."""
    errors = abs(job.y - _predict_held_out(job, NOISE_FOLD_COUNT))
    deviation = np.sqrt(2) * errors.mean()
    return {"probA": errors[errors <= OUTLIER_DEVIATIONS * deviation].mean(keepdims=True)}


def _compute_density_marks(job: TrainingJob, model: LibsvmModel) -> dict[str, Floats]:
    """The midpoints between the quintiles of the training values on each side of 0 (Que and Lin)."""
    values = np.sort(model.compute_values(job.indexed_X, job.options.device))
    marks_per_side = DENSITY_MARK_COUNT // 2
    outside, inside = np.split(values, [values.searchsorted(0)])
    if min(len(outside), len(inside)) < marks_per_side:
        raise ValueError(
            f"-b 1 needs {marks_per_side} training rows on each side of the boundary. Change -n, or omit -b."
        )
    ranks = np.arange(marks_per_side)
    negative_edges = outside[ranks * len(outside) // marks_per_side]
    positive_edges = inside[(ranks + 1) * len(inside) // marks_per_side - 1]
    edges = np.r_[negative_edges, 0, positive_edges]
    return {"prob_density_marks": (edges[:-1] + edges[1:]) / 2}
