"""Static analysis sees the public names, although they are imported lazily."""

import inspect
from pathlib import Path

import pytest

import gpusvm

jedi = pytest.importorskip("jedi")


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("gpusvm.", set(gpusvm.__all__)),
        ("gpusvm.SVC(", {f"{name}=" for name in inspect.signature(gpusvm.SVC).parameters}),
        ("gpusvm.SVC().fit(X, y).", {"classes_", "dual_coef_", "margin_", "n_features_in_", "predict_proba"}),
        ("gpusvm.SVDD().fit(X).", {"offset_", "radius_"}),
        ("gpusvm.io.", {"read_libsvm"}),
        ("gpusvm.kernels.", {"Spectrum"}),
        ("gpusvm.plot.", {"decision_boundary"}),
    ],
)
def test_jedi_completes_lazily_imported_names(source, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(jedi.settings, "cache_directory", str(tmp_path))
    project = jedi.Project(Path(gpusvm.__file__).parents[1])
    completions = jedi.Script(f"import gpusvm\n{source}", project=project).complete()
    assert expected <= {completion.name for completion in completions}
