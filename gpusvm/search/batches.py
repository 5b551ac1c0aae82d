"""Dividing a search into batches, and the tasks that workers run on them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from sklearn.base import clone

from gpusvm.estimators.base import SvmEstimator
from gpusvm.estimators.kernel_ridge import KernelRidge
from gpusvm.kernels.callables import count_samples
from gpusvm.search.candidates import Candidate, group_by
from gpusvm.search.folds import Dataset, Fold, Folds, Split, estimate_bytes
from gpusvm.search.layout import FoldData
from gpusvm.search.paths import PathSolver
from gpusvm.search.ridges import solve_ridges
from gpusvm.search.scoring import Outcome, Scoring
from gpusvm.search.workers import Task, Workers, get_worker_device
from gpusvm.search.wrappers import get_final_step
from gpusvm.utils._sklearn_compat import fit_and_score

MAX_FOLD_BYTES = 1 << 30
MAX_FOLDS = 128
"""Each fold is a copy of the data, so a sub-batch of folds stays within both limits."""
MAX_OVERLAP_ROWS = 20_000
"""With more rows, one batch keeps every core busy."""


@dataclass(frozen=True)
class CandidateGroup:
    """Candidates that have the same preprocessing steps, with a subset of the splits."""

    candidates: list[Candidate]
    splits: list[Split]

    @property
    def estimator(self) -> Any:
        return self.candidates[0].estimator

    @property
    def is_wrapped(self) -> bool:
        return self.estimator is not self.candidates[0].final_estimator


@dataclass(frozen=True)
class Search:
    data: Dataset
    scoring: Scoring
    workers: Workers
    on_outcome: Callable[[Outcome], None]

    def evaluate_candidates(self, candidates: list[Candidate], splits: list[Split]) -> None:
        batched = [candidate for candidate in candidates if candidate.is_batched]
        for groups in self._plan_sub_batches(batched, splits):
            tasks: list[Task] = [
                (_solve_batch, (self.data, folds, batch, self.scoring))
                for group, folds in zip(groups, self._fit_preprocessors(groups), strict=True)
                for batch in group_by(group.candidates, Candidate.get_solver_key)
            ]
            self.workers.run_tasks(tasks, self.on_outcome, can_overlap=self._can_overlap(batched))
        batched_indices = {candidate.index for candidate in batched}
        unbatched_tasks: list[Task] = [
            (_fit_unbatched, (self.data, candidate, split, self.scoring))
            for candidate in candidates
            if candidate.index not in batched_indices
            for split in splits
        ]
        self.workers.run_tasks(unbatched_tasks, self.on_outcome)

    def _can_overlap(self, candidates: list[Candidate]) -> bool:
        """Whether batches may run concurrently by default. User code may not be thread-safe."""
        return (
            self.scoring.is_built_in
            and all(isinstance(candidate.final_estimator.kernel, str) for candidate in candidates)
            and count_samples(self.data.X) <= MAX_OVERLAP_ROWS
        )

    def _plan_sub_batches(
        self, candidates: list[Candidate], splits: list[Split]
    ) -> list[list[CandidateGroup]]:
        """Partition the work so that the folds of each sub-batch fit in memory together."""
        fold_bytes = max(estimate_bytes(self.data.X), 1)
        max_fold_count = max(1, min(MAX_FOLD_BYTES // fold_bytes, MAX_FOLDS))
        groups = [
            CandidateGroup(group_candidates, splits[start : start + max_fold_count])
            for group_candidates in group_by(candidates, Candidate.get_preprocessor_key)
            for start in range(0, len(splits), max_fold_count)
        ]
        sub_batch_size = max(1, max_fold_count // len(splits))
        return [groups[start : start + sub_batch_size] for start in range(0, len(groups), sub_batch_size)]

    def _fit_preprocessors(self, groups: list[CandidateGroup]) -> list[Folds]:
        folds_by_group: list[list[Fold]] = [[] for _ in groups]

        def collect_result(result: Outcome | tuple[int, Fold]) -> None:
            if isinstance(result, Outcome):
                self.on_outcome(result)
            else:
                group_index, fold = result
                folds_by_group[group_index].append(fold)

        tasks: list[Task] = [
            (_fit_preprocessor, (self.data, group_index, group.candidates, split, self.scoring))
            for group_index, group in enumerate(groups)
            if group.is_wrapped
            for split in group.splits
        ]
        self.workers.run_tasks(tasks, collect_result)
        for folds in folds_by_group:
            folds.sort(key=lambda fold: fold.split.index)
        return [
            Folds(group.estimator, group.splits, folds if group.is_wrapped else None)
            for group, folds in zip(groups, folds_by_group, strict=True)
        ]


def _fit_preprocessor(
    data: Dataset, group_index: int, candidates: list[Candidate], split: Split, scoring: Scoring
) -> Iterator[Outcome | tuple[int, Fold]]:
    try:
        yield group_index, Fold.from_split(data, candidates[0].estimator, split, scoring.return_train_score)
    except Exception as error:
        yield from (scoring.record_failure(candidate.index, split.index, error) for candidate in candidates)


def _solve_batch(
    data: Dataset, folds: Folds, candidates: list[Candidate], scoring: Scoring
) -> Iterator[Outcome]:
    estimator = candidates[0].final_estimator
    fitted_folds = folds.fitted
    if fitted_folds is None:
        fitted_folds = [
            Fold.from_split(data, estimator, split, scoring.return_train_score) for split in folds.splits
        ]
    device = get_worker_device(estimator.device)
    if isinstance(estimator, KernelRidge):
        for fold in fitted_folds:
            yield from solve_ridges(candidates, fold, scoring, device)
        return
    fold_data = []
    for fold in fitted_folds:
        try:
            fold_data.append(FoldData.from_fold(fold, estimator))
        except Exception as error:
            for candidate in candidates:
                yield scoring.record_failure(candidate.index, fold.split.index, error)
    yield from PathSolver(data.X, scoring, device).evaluate_candidates(candidates, fold_data)


def _fit_unbatched(data: Dataset, candidate: Candidate, split: Split, scoring: Scoring) -> Iterator[Outcome]:
    estimator = clone(candidate.estimator)
    final_estimator = get_final_step(estimator)[1]
    if isinstance(final_estimator, SvmEstimator | KernelRidge):
        final_estimator.device = get_worker_device(final_estimator.device)
    record = fit_and_score(
        estimator,
        data.X,
        data.y,
        scorer=scoring.scorer,
        train=split.train,
        test=split.test,
        verbose=0,
        parameters=None,
        fit_params=data.fit_params,
        score_params=data.score_params,
        return_train_score=scoring.return_train_score,
        return_times=True,
        error_score=scoring.error_score,
    )
    yield Outcome(candidate.index, split.index, record)
