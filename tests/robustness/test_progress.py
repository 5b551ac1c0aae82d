"""The progress bar, the history and scikit-learn's callbacks."""

import pickle
import threading
from inspect import signature

import numpy as np
import pytest
from sklearn.callback import FitCallback
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gpusvm
from gpusvm import SVC, SVR, GridSearchCV, KernelRidge, NuSVC
from gpusvm.estimators import monitor
from gpusvm.solver import ProgressSnapshot
from tests.estimators.svm_types import make_data


class Recorder(FitCallback):
    def __init__(self, requests_stop=False):
        self.requests_stop = requests_stop
        self.events = []

    def setup(self, estimator, context):
        self.events.append("setup")

    def teardown(self, estimator, context):
        self.events.append("teardown")

    def on_fit_task_begin(self, estimator, context):
        self.events.append(f"begin {context.task_name}")

    def on_fit_task_end(self, estimator, context):
        self.events.append(f"end {context.task_name}")
        return self.requests_stop


@pytest.mark.parametrize(("svm_type", "problem_count"), [(SVC, 3), (NuSVC, 3), (KernelRidge, 1)])
def test_verbose_shows_the_device_the_gap_and_the_finished_count(svm_type, problem_count, device, capsys):
    X, y, _ = make_data(SVC, 18)
    svm_type(device=device).fit(X, y)
    assert capsys.readouterr() == ("", "")
    model = svm_type(verbose=True, device=device).fit(X, y)
    out, err = capsys.readouterr()
    last_frame = err.split("\r")[-1]
    assert last_frame.startswith(f"{svm_type.__name__} on {model.report_.device}: 100%")
    assert f"for tol {model.tol:g}, {problem_count}/{problem_count} problems" in last_frame
    assert repr(model.report_) in out


def test_a_notebook_shows_the_bar_and_no_warning(tmp_path):
    nbclient = pytest.importorskip("nbclient")
    nbformat = pytest.importorskip("nbformat")
    source = "import gpusvm; gpusvm.SVC(verbose=True, device='cpu').fit([[0], [1]], [0, 1]);"
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)])
    cell_output = str(nbclient.execute(notebook, cwd=str(tmp_path), timeout=300).cells[0].outputs)
    assert "SVC on cpu" in cell_output
    assert "Warning" not in cell_output


def test_search_shows_one_bar_and_leaks_no_thread(capsys):
    threads = set(threading.enumerate())
    GridSearchCV(SVC(max_time=1e6), {"C": [1, 9]}, verbose=1).fit(*make_data(SVC)[:2])
    assert "2/2" in capsys.readouterr().err
    assert set(threading.enumerate()) <= threads


def test_history_ends_with_the_final_gap():
    report = SVC(device="cpu").fit(*make_data(SVC, 2500, classes=2)[:2]).report_
    seconds, gaps = report.history.T
    assert len(seconds) > 3
    assert (np.diff([0, *seconds, report.seconds]) >= 0).all()
    assert gaps[0] > 1
    assert gaps[-1] == report.kkt_gap


def test_long_history_is_downsampled_uniformly():
    fit_monitor = monitor.Monitor(SVC(tol=1))
    for rounds in range(5000):
        fit_monitor(ProgressSnapshot(rounds, 1, 0, 1, rounds))
    gaps = fit_monitor.finish(0, 1, 1)[:-1, 1]
    assert monitor.MAX_HISTORY_ROWS / 2 <= len(gaps) <= monitor.MAX_HISTORY_ROWS
    assert np.ptp(np.diff(gaps)) == 0


@pytest.mark.parametrize("model", [SVR(), KernelRidge(kernel="rbf", cache_size=0.1)], ids=repr)
def test_callbacks_receive_fit_and_round_events(model):
    model.set_callbacks(recorder := Recorder()).fit(*make_data(SVR, 600)[:2])
    rounds = (len(recorder.events) - 4) // 2
    assert rounds > 0
    assert recorder.events == [
        "setup",
        "begin fit",
        *["begin rounds", "end rounds"] * rounds,
        "end fit",
        "teardown",
    ]


def test_callback_can_stop_the_fit():
    model = SVC(device="cpu").set_callbacks(Recorder(requests_stop=True))
    with pytest.warns(ConvergenceWarning, match="a callback"):
        assert model.fit(*make_data(SVC, 2500, classes=2)[:2]).fit_status_ == 1


def test_callbacks_are_torn_down_after_an_error():
    model = SVC().set_callbacks(recorder := Recorder())
    with pytest.raises(ValueError, match="NaN"):
        model.fit([[0], [np.nan]], [0, 1])
    assert recorder.events[-1] == "teardown"


def test_scoring_monitor_scores_an_estimator_in_a_pipeline():
    from sklearn.callback import ScoringMonitor

    X, y, _ = make_data(SVC)
    has_scoring_train = "scoring_train" in signature(ScoringMonitor).parameters  # in scikit-learn 1.10
    scores = ScoringMonitor(**{"scoring_train" if has_scoring_train else "scoring": "accuracy"})
    pipeline = make_pipeline(StandardScaler(), SVC().set_callbacks(scores)).fit(X, y)
    rows = scores.get_logs().train_scores if has_scoring_train else scores.get_logs().data
    assert [row["accuracy"] for row in rows] == [pipeline.score(X, y)]


def test_search_calls_estimator_callbacks_for_every_fit():
    recorder = Recorder()
    GridSearchCV(SVC().set_callbacks(recorder), {"C": [1, 9]}, cv=2).fit(*make_data(SVC)[:2])
    assert recorder.events.count("end fit") == 2 * 2 + 1


def test_a_model_with_callbacks_can_be_saved(tmp_path):
    X, y, _ = make_data(SVC)
    model = SVC().set_callbacks(Recorder()).fit(X, y)
    gpusvm.save(model, tmp_path / "model")
    for copy in (gpusvm.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert copy.report_ == model.report_
        assert (copy.report_.history == model.report_.history).all()
