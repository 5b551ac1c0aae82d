"""Speed-up of gpusvm over its fastest peer."""

from dataclasses import dataclass
from statistics import geometric_mean
from typing import Literal

from bench.implementations import SUBJECT, UNRANKED_BASELINE
from bench.results import Result

Stage = Literal["fit", "predict"]


@dataclass(frozen=True)
class Timing:
    implementation: str
    seconds: float
    is_lower_bound: bool = False
    """True if the implementation timed out after `seconds`."""


@dataclass(frozen=True)
class Ratio:
    value: float
    is_lower_bound: bool

    def __str__(self) -> str:
        prefix = "> " if self.is_lower_bound else ""
        decimals = 1 if self.value >= 1 else 2
        return f"{prefix}{self.value:.{decimals}f}×"


def get_timing(result: Result, stage: Stage) -> Timing | None:
    seconds = result.fit_seconds if stage == "fit" else result.predict_seconds
    if seconds is not None:
        return Timing(result.implementation, seconds)
    timed_out_stage = "fit" if result.timed_out_stage == "process" else result.timed_out_stage
    if timed_out_stage == stage and result.timeout is not None:
        return Timing(result.implementation, result.timeout, is_lower_bound=True)
    return None


def get_subject_timing(results: list[Result], stage: Stage) -> Timing | None:
    return next((get_timing(result, stage) for result in results if result.implementation == SUBJECT), None)


def find_fastest_peer(results: list[Result], stage: Stage) -> Timing | None:
    """A peer that timed out counts at its timeout, since it might have finished just after."""
    peers = [
        get_timing(result, stage)
        for result in results
        if result.implementation not in (SUBJECT, UNRANKED_BASELINE)
    ]
    return min(filter(None, peers), key=lambda peer: (peer.seconds, peer.is_lower_bound), default=None)


def compute_ratio(results: list[Result], stage: Stage) -> Ratio | None:
    """Return the fastest peer's time over gpusvm's, or None if gpusvm timed out or either is missing."""
    subject = get_subject_timing(results, stage)
    peer = find_fastest_peer(results, stage)
    if subject is None or peer is None or subject.is_lower_bound:
        return None
    return Ratio(peer.seconds / subject.seconds, peer.is_lower_bound)


def compute_max_score_difference(results: list[Result]) -> float | None:
    """Return the largest difference between gpusvm's and scikit-learn's score for a search candidate."""
    scores = {result.implementation: result.candidate_scores for result in results}
    actual = scores.get(SUBJECT)
    expected = scores.get("scikit-learn")
    return max(abs(a - b) for a, b in zip(actual, expected, strict=True)) if actual and expected else None


def compute_mean_ratio(ratios: list[Ratio]) -> Ratio:
    return Ratio(
        geometric_mean(ratio.value for ratio in ratios), any(ratio.is_lower_bound for ratio in ratios)
    )
