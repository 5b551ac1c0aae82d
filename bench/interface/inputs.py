"""The `Job` record, and the seeded data that jobs run on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import make_classification
from sklearn.preprocessing import scale

from gpusvm import SVC

Action = Callable[[], Any]
SIZES = {"small": (400, 12), "large": (15_000, 60)}


@dataclass(frozen=True)
class Job:
    name: str
    action: Action
    peers: Mapping[str, Action] = field(default_factory=dict)


class Inputs:
    """Rows with three-class labels and regression targets. Jobs write their files to `directory`."""

    def __init__(self, row_count: int, feature_count: int, seed: int, directory: Path, device: str) -> None:
        self.directory = directory
        self.device = device
        self.rng = np.random.default_rng(seed)
        X, self.y = make_classification(
            row_count,
            feature_count,
            n_informative=feature_count // 2,
            n_classes=3,
            flip_y=0.03,
            random_state=seed,
        )
        self.X = scale(X)
        self.y_regression = scale(np.sin(self.X[:, 0]) + self.X[:, 1] + self.rng.normal(0, 0.3, row_count))

    @cached_property
    def model(self) -> SVC:
        return SVC(device=self.device).fit(self.X, self.y)

    def slice_rows(self, fraction: float) -> slice:
        """Select the first `fraction` of the rows, for a job that is too slow on the whole large input."""
        return slice(max(SIZES["small"][0], int(fraction * len(self.X))))
