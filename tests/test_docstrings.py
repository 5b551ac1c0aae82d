"""Every public name has a numpydoc docstring that matches its signature and has a working example."""

import doctest
import inspect
import re
from importlib import import_module

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from sklearn.base import BaseEstimator

from gpusvm import SVC, AutoSVC, AutoSVR, GridSearchCV
from gpusvm.kernels import Spectrum, WeisfeilerLehman
from tests.test_public_names import QUALIFIED_NAMES

PUBLIC_OBJECTS = {
    f"{module}.{name}": getattr(import_module(module), name) for module, name in QUALIFIED_NAMES
}
ESTIMATOR_CLASSES = {
    name: value
    for name, value in PUBLIC_OBJECTS.items()
    if inspect.isclass(value) and issubclass(value, BaseEstimator)
}
CONCRETE_CLASSES = {name: value for name, value in ESTIMATOR_CLASSES.items() if not inspect.isabstract(value)}
PUBLIC_METHODS = {
    f"{class_name}.{name}": method
    for class_name, estimator_class in ESTIMATOR_CLASSES.items()
    for name, method in inspect.getmembers(estimator_class, inspect.isfunction)
    # scikit-learn documents its own methods, including the `set_*_request` ones that it generates.
    if not name.startswith("_") and method.__module__.startswith("gpusvm.")
}
SECTION_HEADING = re.compile(r"^(\w[\w ]*)\n-{3,}$", re.MULTILINE)
PLACEHOLDER = re.compile(r"\$\{?[A-Za-z_]")


def parametrize_by_name(argument, objects):
    return pytest.mark.parametrize(argument, objects.values(), ids=list(objects))


def parse_sections(documented):
    _, *parts = SECTION_HEADING.split(inspect.getdoc(documented) or "")
    return dict(zip(parts[::2], parts[1::2], strict=True))


def list_entry_names(documented, section):
    """The names in the unindented `name : type` and `name, other_name : type` lines of a section."""
    lines = parse_sections(documented).get(section, "").splitlines()
    entries = [line.partition(" :")[0] for line in lines if line and not line.startswith(" ")]
    return [name.strip().lstrip("*") for entry in entries for name in entry.split(",")]


def assert_parameters_match_signature(documented):
    expected = [name for name in inspect.signature(documented).parameters if name != "self"]
    assert sorted(list_entry_names(documented, "Parameters")) == sorted(expected)


def fit_variants(estimator_class):
    """Fitted instances that together define every fitted attribute, including the conditional ones."""
    texts = ["abab", "baba", "cdcd", "dcdc"]
    if estimator_class is Spectrum:
        return [Spectrum().fit(texts)]
    if estimator_class is WeisfeilerLehman:
        return [WeisfeilerLehman().fit([pytest.importorskip("networkx").path_graph(3)])]
    X = pytest.importorskip("pandas").DataFrame({"a": np.arange(8.0), "b": np.arange(8.0) % 2})
    y = np.arange(8) % 2
    if estimator_class is GridSearchCV:
        return [GridSearchCV(SVC(), {"C": [1]}, cv=2).fit(X, y)]
    if estimator_class in (AutoSVC, AutoSVR):
        return [estimator_class(cv=2).fit(X, y)]
    return [
        estimator_class(kernel="linear").fit(X, y),
        estimator_class(kernel=Spectrum()).fit(texts, [0, 0, 1, 1]),
    ]


@parametrize_by_name("documented", PUBLIC_OBJECTS)
def test_parameters_section_matches_signature(documented):
    assert_parameters_match_signature(documented)


@parametrize_by_name("documented", PUBLIC_OBJECTS)
def test_placeholders_are_filled(documented):
    assert not PLACEHOLDER.search(inspect.getdoc(documented))


@parametrize_by_name("method", PUBLIC_METHODS)
def test_method_documents_parameters_and_return_value(method):
    assert_parameters_match_signature(method)
    assert list_entry_names(method, "Returns")
    assert not PLACEHOLDER.search(inspect.getdoc(method))


@parametrize_by_name("estimator_class", CONCRETE_CLASSES)
def test_attributes_section_lists_every_fitted_attribute(estimator_class):
    fitted_attributes = {
        name
        for estimator in fit_variants(estimator_class)
        for name in dir(estimator)
        if name.endswith("_") and not name.startswith("_") and hasattr(estimator, name)
    }
    assert fitted_attributes
    assert fitted_attributes <= set(list_entry_names(estimator_class, "Attributes"))


@parametrize_by_name("documented", PUBLIC_OBJECTS)
def test_example_runs(documented, tmp_path, monkeypatch):
    source = parse_sections(documented).get("Examples", "")
    example = doctest.DocTestParser().get_doctest(
        source, {"__name__": "__main__"}, documented.__name__, None, 0
    )
    assert example.examples, "The docstring has no Examples section with a `>>>` line."
    monkeypatch.chdir(tmp_path)
    matplotlib.use("Agg")
    failure_messages = []
    try:
        result = doctest.DocTestRunner(verbose=False).run(example, out=failure_messages.append)
    finally:
        pyplot.close("all")
    assert not result.failed, "".join(failure_messages)
