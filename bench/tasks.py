"""The measurements. They run in the implementation's subprocess, and send results to the runner."""

import dataclasses
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import accuracy_score, r2_score
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.utils import _safe_indexing as take_rows

from bench.cases import CASES
from bench.datasets import Dataset
from bench.implementations import IMPLEMENTATIONS, UNRANKED_BASELINE, uses_gpu

BATCH_SIZES = (1, 8, 64)
MAX_REPEATS = 15
MAX_SERVING_CALLS = 2_000
MAX_WARM_UP_CLASSES = 30

_NEW_PROCESS_SCRIPT = """
import numpy
from {module} import {class_name}
data = numpy.load({path!r})
{class_name}(**{parameters!r}).fit(data["X"], data["y"]).predict(data["X"])
"""


@dataclass(frozen=True)
class Settings:
    data: Path | None = None
    device: str = "auto"
    max_rows: int | None = None
    repeat_seconds: float = 2
    """A measurement is repeated until it has taken this long in total."""
    certify: bool = True


class Trial:
    """One implementation on one case. It sends the runner the name of each stage, and `Result`'s fields."""

    def __init__(self, case: str, implementation: str, settings: Settings, connection: Connection) -> None:
        self.case = CASES[case]
        self.implementation = IMPLEMENTATIONS[implementation]
        self.settings = settings
        self.connection = connection
        self.should_certify = settings.certify and implementation != UNRANKED_BASELINE
        self.is_regression = self.case.svm_type in ("SVR", "NuSVR", "KernelRidge")
        data = self.case.load(settings.data)
        if (row_count := settings.max_rows) is not None:
            data = Dataset(
                *self._sample_rows(data.X, data.y, row_count),
                *self._sample_rows(data.X_test, data.y_test, row_count),
            )
        self.data = data

    def run(self) -> None:
        self._send_results(row_count=len(self.data.y))
        tasks = {
            "fit": self._fit_and_predict,
            "cross-validate": self._cross_validate,
            "new-process": self._start_new_process,
            "first-run": self._start_new_process,
            "serve": self._measure_latency,
            "search": self._run_search,
            "automatic": self._run_search,
        }
        tasks[self.case.task]()

    def _fit_and_predict(self) -> None:
        X, y, X_test, y_test = self.data
        self._warm_up()
        model, durations = self._time_repeatedly("fit", lambda: self._build_model().fit(X, y))
        self._send_results(fit_seconds=min(durations), durations=durations)
        if hasattr(model, "support_"):
            self._send_results(support_vector_count=len(model.support_))
        if hasattr(model, "report_"):
            report = dataclasses.asdict(model.report_)
            del report["history"]
            self._send_results(report=report)

        predictions, durations = self._time_repeatedly("predict", lambda: self._predict(model, X_test))
        metric = r2_score if self.is_regression else accuracy_score
        self._send_results(predict_seconds=min(durations), score=metric(y_test, predictions))

        if self.case.parameters.get("probability"):
            _, durations = self._time_repeatedly(
                "plain fit", lambda: self._build_model().set_params(probability=False).fit(X, y)
            )
            self._send_results(plain_fit_seconds=min(durations))
        if self.should_certify:
            self._begin_stage("certify")
            import gpusvm  # only now, so that it cannot disturb a peer's timings

            certificate = gpusvm.certify(model, X, y, device=self.settings.device)
            self._send_results(kkt_gap=float(certificate.kkt_gap), duality_gap=float(certificate.duality_gap))

    def _run_search(self) -> None:
        """Time the whole search with its refit, and score the best model on the test set."""
        X, y, X_test, y_test = self.data
        if self.case.grid is not None:  # the warm-up also starts a peer's worker processes
            self._warm_up(param_grid={name: values[:2] for name, values in self.case.grid.items()})
        else:
            self._warm_up(search_rows=100)
        search, durations = self._time_repeatedly("fit", lambda: self._build_model().fit(X, y))
        self._send_results(
            fit_seconds=min(durations), durations=durations, score=search.score(X_test, y_test)
        )
        if self.case.grid is not None:
            self._send_results(candidate_scores=search.cv_results_["mean_test_score"].tolist())

    def _cross_validate(self) -> None:
        self._warm_up()
        folds = StratifiedKFold(5, shuffle=True, random_state=0)
        scores, durations = self._time_repeatedly(
            "fit",
            lambda: cross_val_score(
                self._build_model(), self.data.X, self.data.y, cv=folds, error_score="raise"
            ),
        )
        self._send_results(fit_seconds=min(durations), durations=durations, score=scores.mean())

    def _start_new_process(self) -> None:
        """A new interpreter imports, fits and predicts; on a first run, its compile caches are empty."""
        module, _, class_name = self.implementation.class_paths[self.case.svm_type].rpartition(".")
        parameters = self.implementation.get_parameters(self.case, self.settings.device)
        with tempfile.TemporaryDirectory() as directory:
            path = str(Path(directory, "data.npz"))
            np.savez(path, X=self.data.X, y=self.data.y)
            script = _NEW_PROCESS_SCRIPT.format(
                module=module, class_name=class_name, path=path, parameters=parameters
            )

            def run_script() -> None:
                environment = dict(os.environ)
                if self.case.task == "first-run":
                    cache_directory = tempfile.mkdtemp(dir=directory)
                    environment |= dict.fromkeys(
                        ("NUMBA_CACHE_DIR", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH"), cache_directory
                    )
                subprocess.run([sys.executable, "-c", script], env=environment, check=True)

            if self.case.task == "new-process":
                run_script()  # fills the compile caches
            _, durations = self._time_repeatedly("process", run_script)
        self._send_results(fit_seconds=min(durations), durations=durations)

    def _measure_latency(self) -> None:
        """There is no warm-up, so that the first call shows any wait for compilation."""
        X, y, X_test, _ = self.data
        model = self._build_model().fit(X, y)
        self._begin_stage("serve")
        self._send_results(first_call_seconds=time_call(model.predict, X_test[:1])[1])
        rng = np.random.default_rng(0)
        latencies = {}
        for size in BATCH_SIZES:
            durations: list[float] = []
            while self._needs_repeat(durations, MAX_SERVING_CALLS):
                durations.append(time_call(model.predict, X_test[rng.integers(len(X_test), size=size)])[1])
            latencies[str(size)] = {"median": np.median(durations), "p99": np.quantile(durations, 0.99)}
        self._send_results(latencies=latencies)

    def _warm_up(self, **parameters: Any) -> None:
        is_on_gpu = uses_gpu(self.settings.device)
        row_count = 300
        if self.implementation.uses_jit:
            row_count = 20_000 if is_on_gpu else 4_000
        X, y = self._sample_rows(self.data.X, self.data.y, row_count, MAX_WARM_UP_CLASSES)
        self._predict(self._build_model().set_params(**parameters).fit(X, y), self.data.X_test[:row_count])
        if is_on_gpu and "cupy" in sys.modules:
            # Otherwise the fit reuses pooled blocks, and its memory use is not measured.
            sys.modules["cupy"].get_default_memory_pool().free_all_blocks()

    def _sample_rows(self, X: Any, y: Any, row_count: int, max_classes: int | None = None) -> tuple[Any, Any]:
        """Select about `row_count` rows, evenly spaced within each class and at least 5 per class."""
        strata = np.zeros(len(y)) if self.is_regression else y
        fraction = min(row_count / len(strata), 1)
        selected = []
        for stratum in np.unique(strata)[:max_classes]:
            indices = np.flatnonzero(strata == stratum)
            count = min(max(round(fraction * len(indices)), 5), len(indices))
            selected.append(indices[np.arange(count) * len(indices) // count])
        sample = np.sort(np.concatenate(selected))
        return take_rows(X, sample), y[sample]

    def _build_model(self) -> Any:
        return self.implementation.build_model(self.case, self.settings.device)

    def _predict(self, model: Any, X: Any) -> Any:
        if self.case.parameters.get("probability"):
            return model.classes_[model.predict_proba(X).argmax(axis=1)]
        return model.predict(X)

    def _time_repeatedly(self, stage: str, action: Callable[[], Any]) -> tuple[Any, list[float]]:
        """Return the last result of `action`, and the duration of each call."""
        durations: list[float] = []
        while self._needs_repeat(durations, MAX_REPEATS):
            self._begin_stage("repeat" if durations else stage)
            result, seconds = time_call(action)
            durations.append(seconds)
        self._begin_stage("cleanup")
        return result, durations

    def _needs_repeat(self, durations: list[float], max_count: int) -> bool:
        return not durations or (len(durations) < max_count and sum(durations) < self.settings.repeat_seconds)

    def _begin_stage(self, stage: str) -> None:
        self.connection.send(stage)
        self.connection.recv()  # the runner has started its timer and sampled the memory

    def _send_results(self, **fields: Any) -> None:
        self.connection.send(fields)


def time_call(action: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    result = action(*arguments)
    return result, time.perf_counter() - start
