"""Batches in threads, processes and a Dask cluster, each worker with its own GPU."""

import os
import threading

import joblib
import numpy as np
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gpusvm import SVC, GridSearchCV
from gpusvm.search import workers
from tests.search.common import TIGHT_TOL, assert_same_results, make_class_data, score_mean_decision

GRID = {"C": [0.5, 4], "gamma": [0.05, 0.1, 0.2, 0.4, 0.8, 1.6]}


def run_search(n_jobs=None, scoring=score_mean_decision, convert_X=np.asarray):
    X, y = make_class_data()
    grid_search = GridSearchCV(SVC(tol=TIGHT_TOL, device="cpu"), GRID, cv=3, scoring=scoring, n_jobs=n_jobs)
    return grid_search.set_params(error_score="raise", refit=False).fit(convert_X(X), y)


def get_process_id(model, X, y):
    return os.getpid()


@pytest.fixture(scope="module")
def cluster():
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(**options, scheduler_kwargs=scheduler) as local,
        local.get_client() as client,
    ):
        yield client


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_parallel_backends_match_the_serial_result(backend):
    with joblib.parallel_config(backend):
        parallel = run_search(2)
    assert_same_results(parallel, run_search(1))


def test_only_built_in_scorers_run_in_threads_by_default(monkeypatch):
    thread_counts = []
    run = workers._run_in_threads
    monkeypatch.setattr(workers, "count_usable_cores", lambda: 8)
    monkeypatch.setattr(
        workers, "_run_in_threads", lambda *arguments: thread_counts.append(arguments[-1]) or run(*arguments)
    )
    run_search(scoring=score_mean_decision)
    assert thread_counts == []
    assert_same_results(run_search(scoring="roc_auc"), run_search(1, scoring="roc_auc"))
    assert thread_counts == [workers.BATCHES_PER_CORE]


def test_dask_cluster_matches_the_serial_result(cluster):
    pipeline = GridSearchCV(make_pipeline(StandardScaler(), SVC(tol=TIGHT_TOL)), {"svc__gamma": [0.1, 1]})
    with joblib.parallel_config("dask"):
        remote = run_search()
        process_ids = run_search(scoring=get_process_id).cv_results_["split0_test_score"]
        pipeline_score = pipeline.fit(*make_class_data()).best_score_
    assert_same_results(remote, run_search(1))
    assert pipeline_score == pipeline.fit(*make_class_data()).best_score_
    assert set(process_ids) <= set(cluster.run(os.getpid).values())


def test_data_is_sent_to_a_dask_cluster_once(cluster):
    pickled_copies = []

    class PickleCountingList(list):
        def __reduce__(self):
            pickled_copies.append(self)
            return np.array, (list(self),)

    with joblib.parallel_config("dask"):
        run_search(convert_X=PickleCountingList)
    assert len(pickled_copies) == 1


def test_dask_workers_use_distinct_gpus(cluster):
    def get_device_with_two_gpus():
        from unittest import mock

        with mock.patch.object(workers, "_list_gpus", return_value=[0, 1]):
            return workers.get_worker_device("auto")

    tasks = [
        cluster.submit(get_device_with_two_gpus, workers=[address], pure=False)
        for address in cluster.nthreads()
    ]
    assert sorted(cluster.gather(tasks)) == ["cuda:0", "cuda:1"]


def test_workers_with_rotated_visible_devices_use_distinct_gpus(monkeypatch):
    monkeypatch.setattr(workers, "_list_gpus", lambda device: [0, 1, 2])
    assigned_gpus = set()
    for rank, visible in enumerate(["0,1,2", "2,0,1", "1,2,0"]):
        monkeypatch.setattr(workers, "_get_worker_rank", lambda rank=rank: rank)
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        assigned_gpus.add(visible.split(",")[int(workers.get_worker_device("cuda")[-1])])
    assert assigned_gpus == {"0", "1", "2"}
    assert workers.get_worker_device("cuda:1") == "cuda:1"


def test_threads_use_distinct_gpus(emulated):
    emulated.device_count = 2
    barrier = threading.Barrier(2, timeout=300)

    def get_gpu_index(model, X, y):
        barrier.wait()
        return int(model.device[-1])

    grid_search = GridSearchCV(SVC(device="cuda"), {"gamma": [0.1, 1]}, scoring=get_gpu_index, n_jobs=4)
    grid_search.set_params(cv=2, refit=False, error_score="raise").fit(*make_class_data(row_count=20))
    assert sorted(grid_search.cv_results_["mean_test_score"]) == [0, 1]
    assert set(emulated.pools) == {0, 1}
