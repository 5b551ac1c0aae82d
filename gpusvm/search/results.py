"""Collecting the outcomes of a search, with a progress bar."""

import warnings
from contextlib import AbstractContextManager
from numbers import Real
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpusvm.estimators.monitor import create_progress_bar
from gpusvm.search.scoring import Outcome

MAX_LISTED_CANDIDATES = 3


class ResultCollector(AbstractContextManager["ResultCollector"]):
    """With several metrics, the progress bar shows the best score of `metric`."""

    def __init__(self, settings: list[dict[str, Any]], split_count: int, metric: Any, verbose: bool) -> None:
        self.settings = settings
        self.metric = metric
        self.records: list[dict[int, dict[str, Any]]] = [{} for _ in settings]
        self.split_count = split_count
        self.best_score = -np.inf
        self.convergence_warnings: dict[int, str] = {}
        self.progress_bar = (
            create_progress_bar(total=len(settings), unit="candidate", desc="search") if verbose else None
        )

    def __exit__(self, *_: object) -> None:
        if self.progress_bar is not None:
            self.progress_bar.close()

    def add_outcome(self, outcome: Outcome) -> None:
        records = self.records[outcome.candidate]
        records[outcome.split] = outcome.record
        if outcome.warning is not None:
            self.convergence_warnings[outcome.candidate] = outcome.warning
        if self.progress_bar is None or len(records) < self.split_count:
            return
        score = np.mean([self._get_displayed_score(record["test_scores"]) for record in records.values()])
        if score > self.best_score:
            self.best_score = float(score)
            description = f"best {score:.4g} at {self._format_candidate(outcome.candidate)}"
            self.progress_bar.set_postfix_str(description, refresh=False)
        self.progress_bar.update()

    def list_records(self) -> list[dict[str, Any]]:
        """Every record, by candidate and then by split."""
        keys = ("fit_error", "fit_time", "score_time", "test_scores", "train_scores", "diagnostics")
        records = [by_split[split] for by_split in self.records for split in range(self.split_count)]
        return [{key: record[key] for key in keys if key in record} for record in records]

    def warn_if_unconverged(self) -> None:
        if not (indices := sorted(self.convergence_warnings)):
            return
        names = "; ".join(map(self._format_candidate, indices[:MAX_LISTED_CANDIDATES]))
        if len(indices) > MAX_LISTED_CANDIDATES:
            names += "; …"
        warnings.warn(
            f"{len(indices)} of {len(self.settings)} candidates did not converge on at least one fold, and "
            f"were scored at their last iterate: {names}. {self.convergence_warnings[indices[0]]}",
            ConvergenceWarning,
            stacklevel=4,
        )

    def _get_displayed_score(self, scores: Any) -> float:
        if not isinstance(scores, dict):
            return scores
        return scores[self.metric] if self.metric in scores else next(iter(scores.values()))

    def _format_candidate(self, candidate: int) -> str:
        return ", ".join(
            f"{name.rpartition('__')[2]}={f'{value:.4g}' if isinstance(value, Real) else value}"
            for name, value in self.settings[candidate].items()
        )
