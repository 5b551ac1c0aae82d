"""Command behaviour that has no LIBSVM reference: errors, interrupts, devices and limits."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from gpusvm.backends.discovery import Gpus
from gpusvm.cli import grid, info
from gpusvm.io import read_libsvm, read_libsvm_model
from tests.cli.conftest import write_data

COMMAND = [sys.executable, "-m", "gpusvm"]
SMALL_GRID = "grid -log2c 0,2,2 -log2g -3,1,2"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "COMMAND"),
        ("trian train", "invalid choice"),
        ("train", "training_file"),
        ("train -z 1 train", "unrecognized"),
        ("train -c -1 train", "-c: '-1' is not a number above 0"),
        ("train -g 0,5 train", "-g: '0,5' is not a number"),
        ("train -s 5 train", "invalid choice"),
        ("train -v 1 train", "from 2 up"),
        ("train -s 1 -n 1.5 train", "-n must be above 0 and at most 1"),
        ("train -s 4 -c inf train", "-c must be finite"),
        ("train -w7 -2 train", "negative weight"),
        ("train -t 0 -c inf train", "cannot separate classes 7 and "),
        ("train -t 4 train", "train, line 1: a row of a precomputed kernel"),
        ("train --device gpu train", "cuda:N"),
        ("train --device cuda:99 train", "cuda:99"),
        ("train absent", "absent: No such file"),
        ("train train nowhere/model", "nowhere/model: No such file"),
        ("train train .", "Is a directory"),
        ("train train ./train", "both an output"),
        ("predict test train.model train.model", "both an output"),
        ("predict -b 1 test train.model out", "does not support probability"),
        ("predict train.model test out", "test, line 1: a LIBSVM model has no header key"),
        ("scale -l 1 -u 0 train", "must be below"),
        ("scale -s a -r b train", "together"),
        ("scale -r test train", "not a range file"),
        ("grid -log2c 1,5,-1 train", "does not reach"),
        ("grid -log2c null -log2g null train", "both be null"),
        ("grid -resume train", "train.out: No such file"),
        ("grid -resume test train", "test, line 1: expected `log2c=... log2g=... rate=...`"),
        ("auto train absent", "absent: No such file"),
        ("auto --scoring best train", "'scoring' parameter"),
    ],
)
def test_usage_error_prints_one_line_and_changes_no_file(gpusvm, line, cause) -> None:
    write_data()
    gpusvm("train train")
    assert cause in gpusvm.assert_fails(line)


@pytest.mark.parametrize("command", ["train", "grid", "auto"])
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "data has no rows"),
        ("1 1:1\n\n-1 1:nan\n", "data, line 3: feature 1 is nan"),
        ("# note\n1 1:1\n1.5 1:2\n", "data, line 3: the class label 1.5"),
        ("1 1:1\n-1 1:2 2:", "data, line 2: '2:' is not `index:value`"),
    ],
)
def test_invalid_data_keeps_the_existing_model(gpusvm, command, text, cause) -> None:
    Path("data").write_text(text)
    Path("data.model").write_text("old")
    assert cause in gpusvm.assert_fails(f"{command} data")


@pytest.mark.parametrize("options", ["", "-v 3"])
def test_infeasible_nu_is_rejected(gpusvm, options) -> None:
    write_data(labels=(1, 1, 1, 2))
    assert "the largest feasible nu is 0.5" in gpusvm.assert_fails(f"train -s 1 -n 0.6 {options} train")


def test_nu_that_is_infeasible_only_in_a_fold_is_cross_validated(gpusvm) -> None:
    write_data(labels=(1, 1, 1, 2))
    output = gpusvm("train -s 1 -n 0.499 -g 0.5 -v 7 train")
    rate = gpusvm("grid -s 1 -n 0.499 -log2c null -log2g -1,-1,1 -v 7 -png null train").split()[-1]
    assert output == f"Cross Validation Accuracy = {float(rate):g}%\n"
    assert float(rate) > 75


def test_typographic_dashes_are_read_as_hyphens(gpusvm) -> None:
    write_data()
    gpusvm("train -q -t 1 -r -0.5 -w-3 2 --device cpu train expected")
    en_dash, em_dash, minus = "\N{EN DASH}", "\N{EM DASH}", "\N{MINUS SIGN}"
    options = f"{en_dash}t 1 {minus}r {minus}0.5 {en_dash}w{en_dash}3 2 {em_dash}device=cpu"
    assert gpusvm(f"train {options} train a{en_dash}b {en_dash}q") == ""
    assert Path(f"a{en_dash}b").read_text() == Path("expected").read_text()


def test_model_is_written_to_the_current_directory_at_full_precision(gpusvm) -> None:
    Path("sets").mkdir()
    Path("sets/close").write_text("1 1:1000000001\n-1 1:1000000003\n")
    assert gpusvm("train -q sets/close") == gpusvm.stderr == ""
    assert sorted(read_libsvm_model("close.model").support_vectors_.data) == [1_000_000_001, 1_000_000_003]
    assert gpusvm("predict sets/close close.model out") == "Accuracy = 100% (2/2) (classification)\n"


def test_one_class_probabilities_are_deciles_about_the_boundary(gpusvm) -> None:
    write_data(2)
    gpusvm("train -s 2 -n 0.25 -b 1 train")
    gpusvm("predict -b 1 train train.model out")

    assert Path("out").read_text().startswith("label normal outlier\n")
    labels, normal, outlier = np.loadtxt("out", skiprows=1).T
    values = read_libsvm_model("train.model").decision_function(read_libsvm("train")[0])
    assert set(normal) == {0.001, *np.arange(1, 10) / 10, 0.999}
    assert (np.diff(normal[values.argsort()]) >= 0).all()
    assert normal[labels < 0].max() <= 0.5 <= normal[labels > 0].min()
    np.testing.assert_allclose(normal + outlier, 1)
    assert "each side" in gpusvm.assert_fails("train -s 2 -n 0.01 -b 1 train")


def test_interrupted_grid_keeps_the_previous_output_and_resumes(gpusvm, monkeypatch) -> None:
    write_data()
    full_output = gpusvm(f"{SMALL_GRID} -png map.png train")
    assert Path("map.png").read_bytes().startswith(b"\x89PNG")
    expected = sorted(Path("train.out").read_text().splitlines())
    Path("train.out").write_text("old")

    cross_validate = grid._cross_validate
    batches = []

    def interrupt_second_batch(job, splits, candidates):
        batches.append(candidates)
        if len(batches) == 2:
            raise KeyboardInterrupt
        return cross_validate(job, splits, candidates)

    monkeypatch.setattr(grid, "_cross_validate", interrupt_second_batch)
    gpusvm(f"{SMALL_GRID} -png null train", status=130)
    assert Path("train.out").read_text() == "old"

    resumed = gpusvm(f"{SMALL_GRID} -png null -resume train")
    assert resumed.count("[resumed]") == 2 and batches[0] not in batches[1:]
    assert resumed.split()[-1] == full_output.split()[-1]
    assert sorted(Path("train.out").read_text().splitlines()) == expected
    assert not Path("train.out.partial").exists()


def test_grid_continues_after_a_failing_candidate(gpusvm) -> None:
    write_data()
    line = "grid -t 1 -d 200 -log2c 0,1,1 -png null train -log2g"
    assert "overflow" in gpusvm.assert_fails(f"{line} 9,9,1")
    assert gpusvm(f"{line} -9,9,18").count("[local]") == 2
    assert "2 candidate(s) failed" in gpusvm.stderr


def test_regression_grid_selects_the_minimum_error(gpusvm) -> None:
    write_data(3)
    *candidates, last_line = gpusvm("grid -s 3 -log2c -4,4,4 -log2g null -out null train").splitlines()
    cost, error = last_line.split()
    assert float(error) == min(float(line.split()[2]) for line in candidates)
    cross_validation_error = gpusvm(f"train -s 3 -v 5 -c {cost} train").split()[6]
    assert float(error) == pytest.approx(float(cross_validation_error), rel=0.01)
    assert sorted(os.listdir()) == ["test", "train", "train.png"]


def test_every_device_gives_the_same_output(gpusvm, device) -> None:
    write_data()
    gpusvm("train --device cpu -e 1e-5 train cpu.model")
    gpusvm(f"train --device {device} -e 1e-5 train")
    expected = gpusvm("predict --device cpu test cpu.model expected")
    assert gpusvm(f"predict --device {device} test train.model out") == expected
    assert Path("out").read_text() == Path("expected").read_text()
    line = "grid -log2c 0,2,2 -log2g null -v 2 -png null -e 1e-5 train --device"
    assert gpusvm(f"{line} {device}") == gpusvm(f"{line} cpu")


def test_info_checks_a_device(gpusvm, device) -> None:
    lines = gpusvm(f"info --device {device}").splitlines()[1:]
    assert lines and all(line.startswith(device) and "self-check passed" in line for line in lines)


def test_info_reports_a_failed_check_and_an_unusable_gpu(gpusvm, monkeypatch) -> None:
    monkeypatch.setattr(info, "find_gpus", lambda: Gpus([], {}, "there is no driver."))
    monkeypatch.setattr("gpusvm.SVC.decision_function", lambda self, X: np.zeros(len(X)))
    report = gpusvm("info", status=1)
    assert "self-check FAILED" in report and "cuda: not usable: there is no driver." in report


def test_info_names_a_missing_toolkit_component(gpusvm, emulated) -> None:
    emulated.missing_components = {"nvrtc"}
    assert 'not usable: CuPy cannot find NVRTC. Run: pip install "cupy-cuda13x[ctk]"' in gpusvm("info")


def test_info_reports_both_unsupported_and_usable_gpus(gpusvm, emulated) -> None:
    emulated.device_count = 2
    emulated.compute_capabilities = {0: 61}
    emulated.checked = False
    report = gpusvm("info")
    assert "not usable: cuda:0 has compute capability 6.1" in report and "cuda:1: Emulated GPU" in report


def test_progress_is_shown_on_a_terminal_only(gpusvm, monkeypatch) -> None:
    write_data()
    gpusvm("train train")
    assert gpusvm.stderr == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "training" not in gpusvm("train train") and "training" in gpusvm.stderr
    gpusvm("train -q train")
    assert gpusvm.stderr == ""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc and /dev")
def test_memory_is_independent_of_the_largest_index(gpusvm) -> None:
    Path("wide").write_text("1 1:1\n-1 2000000000:1\n")
    script = """
import resource, psutil, gpusvm.cli.train, gpusvm.cli.auto, gpusvm.backends.cpu.backend
from gpusvm.cli import main
main("train -q train".split())
limit = psutil.Process().memory_info().vms + 2**30
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
for line in "train -q -g 1 wide", "predict wide wide.model out", "scale -s range wide", "auto wide":
    print(main(line.split()))
"""
    write_data()
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=300)
    expected = (
        "0\nAccuracy = 100% (2/2) (classification)\n0\n1 1:1 2000000000:-1 \n-1 1:-1 2000000000:1 \n0\n1\n"
    )
    assert result.stdout == expected
    assert "wide, line 2: index 2000000000 is beyond the limit" in result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc and /dev")
def test_pipes_and_devices(gpusvm) -> None:
    write_data()
    gpusvm("train train")
    accuracy = gpusvm("predict test train.model out")
    assert gpusvm("predict test train.model /dev/null") == accuracy
    assert "No space left" in gpusvm.assert_fails("predict test train.model /dev/full")

    Path("log").write_text("earlier\n")
    with open("log", "a") as log:
        line = [*COMMAND, "predict", "/dev/stdin", "train.model", "/dev/stdout"]
        subprocess.run(line, input=Path("test").read_bytes(), stdout=log, check=True)
    assert Path("log").read_text() == "earlier\n" + Path("out").read_text() + accuracy


def test_help_does_not_import_scipy_or_numba() -> None:
    result = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "train", "--help"], capture_output=True, text=True
    )
    assert result.returncode == 0 and "-wLABEL" in result.stdout
    assert "scipy" not in result.stderr and "numba" not in result.stderr


def test_scale_train_and_predict_do_not_import_scikit_learn(gpusvm) -> None:
    write_data()
    lines = "scale train", "train -v 3 train", "train -b 1 train", "predict -b 1 test train.model out"
    script = f"""
import sys
from gpusvm.cli import main
assert [main(line.split()) for line in {lines}] == [0, 0, 0, 0]
assert "sklearn" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
