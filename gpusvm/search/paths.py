"""Candidates that share a kernel, solved in one batch and warm-started along C."""

import time
from collections import defaultdict
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import is_outlier_detector

from gpusvm.backends import choose_backend
from gpusvm.backends.protocol import Backend
from gpusvm.estimators.stages import FitStages
from gpusvm.kernels import Kernel
from gpusvm.search.cached_predictions import CachedPredictor, PredictionRequest, fill_prediction_caches
from gpusvm.search.candidates import Candidate, group_by
from gpusvm.search.layout import FoldData, Layout, build_layouts
from gpusvm.search.scoring import Outcome, Scoring
from gpusvm.solver import Solver
from gpusvm.training import FitResult, TrainingTask, train_batch
from gpusvm.training.warm_start import PathPosition, SolvedBatch
from gpusvm.utils.arrays import Floats

MAX_UNCONVERGED_STEPS = 10**7
"""A fit that has not converged after this many steps would only take longer at a larger C."""
STORED_READS_PER_ENTRY = 8
"""About how many stored kernel values of wide rows can be read in the time that one takes to compute."""


@dataclass(frozen=True)
class FoldFit:
    """One candidate on one fold, with an estimator of its own."""

    candidate: Candidate
    stages: FitStages
    targets: np.ndarray
    weights: Floats

    @property
    def estimator(self) -> Any:
        return self.stages.estimator

    @property
    def C(self) -> float:
        return getattr(self.estimator, "C", 1.0)


@dataclass(eq=False)
class Path:
    """The pending fits of one fold that differ only in C, or in nu, from the most regularised."""

    fold_data: FoldData
    fits: list[FoldFit]
    solved_batch: SolvedBatch | None = None
    solved_C: float = 1.0

    def create_task(self, fit: FoldFit, kernel: Kernel, layout: Layout) -> TrainingTask:
        task = fit.stages.create_task(kernel, self.fold_data.X, fit.targets, fit.weights)
        position = PathPosition(self.solved_batch, max(fit.C / self.solved_C, 1.0))
        return replace(task, rows=layout.fold_rows[self.fold_data].train, path_position=position)


class PathSolver:
    """Fits and scores candidates that have the same kernel parameters, on some folds of the data X."""

    def __init__(self, X: Any, scoring: Scoring, device: str) -> None:
        self._X = X
        self._scoring = scoring
        self._device = device

    def evaluate_candidates(self, candidates: list[Candidate], folds: list[FoldData]) -> Iterator[Outcome]:
        # The kernel may still differ between folds, since gamma="scale" depends on the data.
        paths_by_kernel: dict[Kernel, list[Path]] = defaultdict(list)
        for path_candidates in group_by(candidates, Candidate.get_path_key):
            path_candidates.sort(key=Candidate.get_path_position)
            for fold_data in folds:
                fits = []
                kernel = None
                for candidate in path_candidates:
                    try:
                        fit = self._prepare_fit(candidate, fold_data)
                        kernel = kernel or fit.stages.resolve_kernel(fold_data.X, fit.weights)
                        fits.append(fit)
                    except Exception as error:
                        yield self._scoring.record_failure(candidate.index, fold_data.fold.split.index, error)
                if kernel is not None:
                    paths_by_kernel[kernel].append(Path(fold_data, fits))
        for kernel, paths in paths_by_kernel.items():
            for layout in build_layouts(list(dict.fromkeys(path.fold_data for path in paths)), self._X):
                layout_paths = [path for path in paths if path.fold_data in layout.fold_rows]
                stages = layout_paths[0].fits[0].stages
                work = sum(len(path.fits) * stages.estimate_work(path.fold_data.X) for path in layout_paths)
                with choose_backend(self._device, work, layout.X) as backend:
                    yield from self._solve_paths(backend, kernel, layout, layout_paths)

    def _prepare_fit(self, candidate: Candidate, fold_data: FoldData) -> FoldFit:
        estimator = copy(fold_data.stages.estimator)
        vars(estimator).update(candidate.parameters, device=self._device, warm_start=False)
        if hasattr(estimator, "probability") and not self._scoring.needs_probabilities:
            estimator.probability = False
        stages = FitStages(estimator)
        return FoldFit(
            candidate, stages, *stages.check_targets(fold_data.fold.preprocessor.y, fold_data.weights)
        )

    def _solve_paths(
        self, backend: Backend, kernel: Kernel, layout: Layout, paths: list[Path]
    ) -> Iterator[Outcome]:
        """The solver is local to this call, so that its memory is free before the backend exits."""
        try:
            solver = paths[0].fits[0].stages.create_solver(backend, kernel, layout.X)
        except Exception as error:
            for path in paths:
                yield from self._abandon_path(path, error)
            return
        while paths := [path for path in paths if path.fits]:
            fit_count = _count_fits_per_step(backend, paths)
            step = [(path, fit) for path in paths for fit in path.fits[:fit_count]]
            for path in paths:
                del path.fits[:fit_count]
            yield from self._take_step(solver, kernel, layout, step)

    def _take_step(
        self, solver: Solver, kernel: Kernel, layout: Layout, step: list[tuple[Path, FoldFit]]
    ) -> Iterator[Outcome]:
        start_time = time.perf_counter()
        results = train_batch(solver, [path.create_task(fit, kernel, layout) for path, fit in step])
        requests = []
        for (path, fit), result in zip(step, results, strict=True):
            if isinstance(result, FitResult):
                requests += _store_result(fit, result, kernel, path.fold_data, layout)
        fill_prediction_caches(solver, requests)
        # The time of the batch is divided among its fits by their SMO steps.
        steps = np.array(
            [1 + (result.steps.sum() if isinstance(result, FitResult) else 0) for result in results]
        )
        durations = (time.perf_counter() - start_time) * steps / steps.sum()
        for (path, fit), result, seconds in zip(step, results, durations, strict=True):
            if isinstance(result, FitResult):
                yield self._score_fit(path.fold_data, fit, result, seconds)
                yield from self._advance_path(path, fit, result)
            else:
                yield self._scoring.record_failure(
                    fit.candidate.index, path.fold_data.fold.split.index, result
                )

    def _score_fit(self, fold_data: FoldData, fit: FoldFit, result: FitResult, seconds: float) -> Outcome:
        estimator = fit.estimator
        bare_estimator = fit.stages.copy_without_transformer(fold_data.X.shape[1])
        record = self._scoring.compute_record(
            fold_data.fold, estimator, bare_estimator, fold_data.inputs, seconds
        )
        warning = (
            result.describe_nonconvergence(estimator.tol, estimator.max_iter)
            if estimator.fit_status_
            else None
        )
        return Outcome(fit.candidate.index, fold_data.fold.split.index, record, warning)

    def _advance_path(self, path: Path, fit: FoldFit, result: FitResult) -> Iterator[Outcome]:
        estimator = fit.estimator
        if estimator.max_iter != -1:  # a warm start would score a better model than the refit will be
            return
        if not estimator.fit_status_:
            path.solved_batch, path.solved_C = result.solved_batch, fit.C
        elif hasattr(estimator, "C") and result.steps[~result.converged].max() >= MAX_UNCONVERGED_STEPS:
            error = RuntimeError(f"Not tried, since a smaller C did not converge. {result.hint}")
            yield from self._abandon_path(path, error)

    def _abandon_path(self, path: Path, error: Exception) -> Iterator[Outcome]:
        while path.fits:
            yield self._scoring.record_failure(
                path.fits.pop().candidate.index, path.fold_data.fold.split.index, error
            )


def _count_fits_per_step(backend: Backend, paths: list[Path]) -> int:
    """How many fits of each path to solve at once: one, unless that would leave much of the device idle."""
    class_counts = [len(getattr(path.fits[0].estimator, "classes_", range(2))) for path in paths]
    problem_count = sum(count * (count - 1) // 2 for count in class_counts)
    return max(1, backend.traits.parallel_problem_count // problem_count)


def _store_result(
    fit: FoldFit, result: FitResult, kernel: Kernel, fold_data: FoldData, layout: Layout
) -> list[PredictionRequest]:
    """Make the fit's estimator a fitted one, and list the values that the solver should compute for it."""
    model = result.build_model(kernel, fold_data.X, is_temporary=True)
    fit.stages.store_result(result, model, fold_data.input_shape)
    # The solver sums each output separately, which pays only where its kernel values are likely stored.
    # A linear model has its weights, and an outlier detector needs exact values near its boundary.
    outputs_per_vector = np.count_nonzero(model.coefficients) / max(model.coefficients.shape[1], 1)
    max_outputs = 1 if fold_data.is_narrow else STORED_READS_PER_ENTRY
    if outputs_per_vector > max_outputs or kernel.name == "linear" or is_outlier_detector(fit.estimator):
        return []
    predictor = CachedPredictor(model)
    fit.stages.replace_predictor(predictor)
    fold_rows = layout.fold_rows[fold_data]
    support = fold_rows.train[result.support]
    return [
        PredictionRequest(predictor, support, fold_data.inputs[name], rows)
        for name, rows in fold_rows.parts.items()
    ]
