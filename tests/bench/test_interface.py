"""`bench.interface` runs, and covers every public name."""

import gpusvm
from bench.interface import __main__
from bench.interface.inputs import Inputs

NOT_TIMED = {"Report", "load_with_notes", "FeatureMap", "WeisfeilerLehman"}  # the last is in `bench.cases`


def test_every_public_name_has_a_job(tmp_path):
    inputs = Inputs(60, 8, 0, tmp_path, "cpu")
    job_names = " ".join(
        job.name for group in __main__.GROUPS.values() for job in group.generate_jobs(inputs)
    )
    names = {name for module in (gpusvm, gpusvm.io, gpusvm.kernels, gpusvm.plot) for name in module.__all__}
    assert {name for name in names if name not in job_names} == NOT_TIMED


def test_table_reports_time_and_ratio(capsys):
    options = "--sizes small --groups estimators analysis files --repeat-seconds 0 --device cpu --jobs"
    __main__.main([*options.split(), "^SVC|certify|read_table"])
    rows = [line.split("|")[1:-1] for line in capsys.readouterr().out.splitlines()[2:]]
    assert len(rows) == 5
    assert all(float(milliseconds) > 0 and float(ratio) >= 0 for _, milliseconds, _, ratio in rows)
