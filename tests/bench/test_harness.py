"""The benchmark harness: data loading, trial subprocesses, timeouts, ratios and tables."""

import bz2
import importlib
import lzma
import shutil
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
import sklearn.svm
from sklearn.datasets import make_blobs

import gpusvm
from bench import chart, datasets, gpu, profile, ratios, table
from bench.__main__ import main
from bench.cases import CASES, GROUPS, expand_case_names
from bench.implementations import IMPLEMENTATIONS
from bench.results import Result, Run, describe_environment
from bench.runner import run_trial
from bench.tasks import Settings

QUICK_SETTINGS = Settings(device="cpu", max_rows=200, repeat_seconds=0)


@pytest.fixture
def download_directory(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    monkeypatch.setattr(datasets, "DOWNLOAD_DIRECTORY", tmp_path / "downloads")
    monkeypatch.setattr(datasets, "URLS", {})
    return datasets.DOWNLOAD_DIRECTORY


@pytest.fixture
def baseline(cuda: str) -> Iterator[ModuleType]:
    """Imported again for each test, because it keeps a reference to the `cupy` that it imported."""
    yield importlib.import_module("bench.baseline")
    del sys.modules["bench.baseline"], sys.modules["bench.baseline_solver"]


@pytest.fixture
def run() -> Run:
    """gpusvm's fit is 2 times as fast as the fastest peer's on a9a, and at least 8 times on sector."""
    results = [
        Result(
            "a9a",
            "gpusvm",
            100,
            1.0,
            predict_seconds=0.1,
            support_vector_count=10,
            report={"kernel_entries": 2500},
        ),
        Result("a9a", "intelex", 100, 2.0, predict_seconds=0.9),
        Result("a9a", "scikit-learn", 100, 6.0, predict_seconds=0.3),
        Result("sector", "gpusvm", 100, 5.0),
        Result("sector", "intelex", error="ValueError: refused"),
        Result("sector", "scikit-learn", timed_out_stage="fit", timeout=40),
        Result("sector", "LinearSVC", 100, 0.1),
    ]
    return Run(describe_environment("cpu"), results)


def test_libsvm_files_are_read_from_directory_or_downloaded(tmp_path: Path, download_directory: Path) -> None:
    (tmp_path / "toy.xz").write_bytes(lzma.compress(b"1 1:0.5 3:2\n-1\n"))
    remote_path = tmp_path / "home.t.bz2"
    remote_path.write_bytes(bz2.compress(b"-1 2:4"))
    datasets.URLS["toy.t"] = remote_path.as_uri()

    X, y, X_test, y_test = datasets.load_libsvm("toy", tmp_path)
    remote_path.unlink()
    sparse = datasets.load_libsvm("toy", tmp_path, sparse=True)

    assert (X.tolist(), y.tolist()) == ([[0.5, 0, 2], [0, 0, 0]], [1, -1])
    assert (X_test.tolist(), y_test.tolist()) == ([[0, 4, 0]], [-1])
    assert (sparse.X.dtype, sparse.X.indices.dtype) == (np.float32, np.int32)
    np.testing.assert_array_equal(sparse.X_test.toarray(), X_test)


def test_modified_file_invalidates_parse_cache(tmp_path: Path, download_directory: Path) -> None:
    (tmp_path / "toy.t").write_text("1 1:1\n")
    for value in (2, 3.5):
        (tmp_path / "toy").write_text(f"1 1:{value}\n")
        assert datasets.load_libsvm("toy", tmp_path).X.tolist() == [[value]]


@pytest.mark.parametrize(
    "text", ["label,sequence\nEI,ACG\nN,TTA\n", "EI,  NAME-1,   ACG\nN,  NAME-2,   TTA\n\n"]
)
def test_splice_is_read_with_or_without_names(tmp_path: Path, download_directory: Path, text: str) -> None:
    (tmp_path / "splice.csv").write_text(text)
    X, y, _, _ = datasets.load_splice(tmp_path)
    assert (X, y.tolist()) == (["ACG", "TTA"], ["EI", "N"])


def test_graphs_are_read_from_a_downloaded_archive(tmp_path: Path, download_directory: Path) -> None:
    tables = {
        "A": "1, 2\n2, 1\n4, 5\n",
        "graph_indicator": "1\n1\n2\n2\n2\n",
        "node_labels": "0\n1\n2\n0\n0\n",
    }
    (tmp_path / "MUTAG").mkdir()
    for name, text in (tables | {"graph_labels": "1\n-1\n"}).items():
        (tmp_path / "MUTAG" / f"MUTAG_{name}.txt").write_text(text)
    archive = shutil.make_archive(str(tmp_path / "home"), "zip", tmp_path, "MUTAG")
    datasets.URLS["MUTAG.tar"] = Path(archive).as_uri()

    graphs, y, _, _ = datasets.load_mutag(None)

    assert y.tolist() == [1, -1]
    assert [list(graph.edges) for graph in graphs] == [[(1, 2)], [(4, 5)]]
    assert dict(graphs[1].nodes(data="label")) == {3: 2, 4: 0, 5: 0}


def test_groups_expand_to_each_case_once() -> None:
    assert expand_case_names(["covtype-50k", "growth", "iris"]) == [*GROUPS["growth"], "iris"]
    assert expand_case_names(["all"]) == list(CASES)


@pytest.mark.parametrize("name", CASES)
def test_every_case_builds_for_gpusvm_and_scikit_learn(name: str) -> None:
    case = CASES[name]
    peers = [] if case.task == "automatic" else [IMPLEMENTATIONS["scikit-learn"]]
    for implementation in (IMPLEMENTATIONS["gpusvm"], *peers):
        assert implementation.supports_case(name, case)
        assert implementation.build_model(case, "cpu").get_params().items() >= case.parameters.items()


def test_main_measures_and_certifies_each_implementation(
    tmp_path: Path, capsys: pytest.CaptureFixture
) -> None:
    output_path = tmp_path / "results.json"
    options = "--device cpu --max-rows 200 --repeat-seconds 0 --implementations gpusvm scikit-learn"
    cases = "--cases noisy-regression iris --skip gpusvm:small scikit-learn:iris"

    assert main([*options.split(), *cases.split(), "--out", str(output_path)]) == 0

    gpusvm_result, sklearn_result = Run.read(output_path).results
    assert (gpusvm_result.implementation, sklearn_result.implementation) == ("gpusvm", "scikit-learn")
    assert gpusvm_result.score == pytest.approx(sklearn_result.score, abs=1e-3)
    assert gpusvm_result.report["converged"]
    for result in (gpusvm_result, sklearn_result):
        assert (result.row_count, result.error) == (200, None)
        assert 0 < result.kkt_gap < 1.1e-3
        assert result.host_peak_bytes > result.host_added_bytes >= 0
    assert str(ratios.compute_ratio([gpusvm_result, sklearn_result], "fit")) in capsys.readouterr().out


def test_search_scores_are_compared_per_candidate() -> None:
    scores = {"gpusvm": 0.75, "intelex": 0, "scikit-learn": 1}
    results = [Result("guide-grid", name, candidate_scores=[0.5, last]) for name, last in scores.items()]
    assert ratios.compute_max_score_difference(results) == 0.25
    assert ratios.compute_max_score_difference(results[:1]) is None


def test_serving_reports_each_batch_size() -> None:
    result = run_trial("serve-digits", "scikit-learn", QUICK_SETTINGS, timeout=600, fit_timeout=600)
    assert list(result.latencies) == ["1", "8", "64"]
    assert all(latency["p99"] >= latency["median"] > 0 for latency in result.latencies.values())


def test_peer_is_stopped_at_fit_timeout() -> None:
    result = run_trial(
        "float64", "scikit-learn", replace(QUICK_SETTINGS, max_rows=None), timeout=600, fit_timeout=0
    )
    assert (result.timed_out_stage, result.fit_seconds, result.error) == ("fit", None, None)
    assert table.format_row(result)["fit s"] == "> 0"


def test_trial_error_is_recorded(tmp_path: Path) -> None:
    (tmp_path / "cadata.npz").write_bytes(b"")
    result = run_trial(
        "cadata", "scikit-learn", replace(QUICK_SETTINGS, data=tmp_path), timeout=600, fit_timeout=600
    )
    assert result.error.startswith("EOFError")


def test_ratios_use_fastest_ranked_peer_per_stage(run: Run) -> None:
    assert ratios.compute_ratio(run.get_results("a9a"), "fit") == ratios.Ratio(2, is_lower_bound=False)
    assert ratios.find_fastest_peer(run.get_results("a9a"), "predict").implementation == "scikit-learn"
    assert ratios.compute_ratio(run.get_results("sector"), "fit") == ratios.Ratio(8, is_lower_bound=True)
    assert ratios.compute_ratio(run.get_results("sector"), "predict") is None


def test_table_shows_bounds_counts_and_failures(run: Run) -> None:
    lines = [
        [cell.strip() for cell in line.split("|") if cell.strip()]
        for line in table.format_markdown(run).splitlines()
    ]
    assert ["sector", "5", "> 40 (scikit-learn)", "> 8.0×"] in lines
    assert ["geometric mean", "> 4.0×"] in lines
    assert ["a9a", "gpusvm", "100", "1", "0.1", "10", "2.50"] in lines
    assert ["sector", "intelex", "ValueError: refused"] in lines


def test_new_result_replaces_previous_result(run: Run, tmp_path: Path) -> None:
    run.add_result(Result("a9a", "gpusvm", fit_seconds=np.float32(0.5)))
    run.write(tmp_path / "results.json")
    assert [result.fit_seconds for result in Run.read(tmp_path / "results.json").get_results("a9a")] == [
        0.5,
        2,
        6,
    ]


def test_charts_contain_ratios_and_row_counts(run: Run, tmp_path: Path) -> None:
    run.results += [Result("covtype-100k", "gpusvm", 100_000, 2), Result("covtype", "gpusvm", 581_012, 9)]
    run.write(tmp_path / "results.json")
    for group, expected in (("public", "&gt; 8.0×"), ("growth", "581,012")):
        chart.main([str(tmp_path / "results.json"), str(tmp_path / "chart.svg"), "--groups", group])
        assert expected in (tmp_path / "chart.svg").read_text("utf-8")


@pytest.mark.parametrize(
    ("script", "timeout", "status"),
    [("pass", 600, "passed"), ("raise SystemExit(3)", 600, "failed"), ("while True: pass", 0, "timed out")],
)
def test_gpu_stage_reports_status(tmp_path: Path, script: str, timeout: float, status: str) -> None:
    assert gpu.run_stage([sys.executable, "-c", script], tmp_path / "stage.log", timeout).status == status


@pytest.mark.parametrize(
    ("svm_type", "class_count", "parameters"),
    [
        ("SVC", 2, {"C": 2, "gamma": 0.3}),
        ("SVC", 3, {"kernel": "poly", "gamma": 0.1, "degree": 3, "coef0": 1, "C": 0.1}),
        ("SVC", 2, {"kernel": "linear", "C": 0.1}),
        ("SVR", 3, {"C": 0.5, "gamma": 0.3, "epsilon": 0.2}),
    ],
)
def test_gpu_baseline_matches_sklearn(
    baseline: ModuleType, monkeypatch: pytest.MonkeyPatch, svm_type: str, class_count: int, parameters: dict
) -> None:
    monkeypatch.setattr(
        sys.modules["bench.baseline_solver"], "WORKING_SET_SIZE", 48
    )  # several rounds, two warps
    X, y = make_blobs(90, 3, centers=class_count, center_box=(-2, 2), random_state=0)

    model = getattr(baseline, svm_type)(**parameters).fit(X, y)

    expected = getattr(sklearn.svm, svm_type)(**parameters, tol=1e-6).fit(X, y)
    assert gpusvm.certify(model, X, y).kkt_gap < 1.1e-3
    np.testing.assert_allclose(model.intercept_, expected.intercept_, atol=5e-3)
    np.testing.assert_allclose(model.predict(X), expected.predict(X), atol=5e-3)


def test_gpu_baseline_converges_with_full_thread_block(baseline: ModuleType) -> None:
    X, y = make_blobs(1100, 2, centers=[(-4, 0), (4, 0)], random_state=0)
    assert gpusvm.certify(baseline.SVC(gamma=0.01).fit(X, y), X, y).kkt_gap < 1.1e-3


def test_gpu_stage_timeouts_total_under_nine_minutes(tmp_path: Path) -> None:
    assert set(gpu.build_commands(None, tmp_path, ["large"])) == set(gpu.STAGE_TIMEOUTS)
    assert sum(gpu.STAGE_TIMEOUTS.values()) < 9 * 60
    assert IMPLEMENTATIONS["cuml"].get_parameters(CASES["narrow-1m"], "cuda")["cache_size"] <= 8000


def test_profile_reports_time_per_kernel(cuda: str) -> None:
    data = CASES["iris"].load(None)
    result = profile.profile_case("iris", data, repeats=0)
    assert result.converged and result.launches["solve_subproblem<double>"] == result.rounds
    assert result.kernel_seconds.keys() == result.launches.keys()
    assert min(result.kernel_seconds.values()) > 0 and "host" in str(result)
