"""Every name and parameter of the fake CuPy exists in real CuPy. Needs CuPy, but no GPU."""

import importlib
import inspect
import re

import pytest

from tests.emulator import fake_cupy

cupy = pytest.importorskip("cupy")

Parameter = inspect.Parameter
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)

# These need libcublas even to be imported, so only test_fake_cupy.py on hardware covers them.
NEEDS_CUBLAS = {"cupy.cuda.cublas", "cupyx.scipy.linalg"}
NAMES = [
    (module, name)
    for module, contents in fake_cupy.MODULE_CONTENTS.items()
    for name in contents
    if module not in NEEDS_CUBLAS
]
CLASSES = [
    (fake_cupy.array.ndarray, cupy.ndarray),
    (fake_cupy.array.MemoryPointer, cupy.cuda.MemoryPointer),
    (fake_cupy.devices.Device, cupy.cuda.Device),
    (fake_cupy.devices.MemoryPool, cupy.cuda.MemoryPool),
    (fake_cupy.raw.RawModule, cupy.RawModule),
    (fake_cupy.raw.RawKernel, cupy.RawKernel),
]


def get_parameter_names(function) -> tuple[list[str], set[str]] | None:
    """Return the positional and the keyword parameter names, or None for a variadic function."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return parse_docstring_parameters(function)
    if any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters):
        return None
    positional = [p.name for p in parameters if p.kind in POSITIONAL]
    return positional, {p.name for p in parameters if p.kind != p.POSITIONAL_ONLY}


def parse_docstring_parameters(function) -> tuple[list[str], set[str]] | None:
    """Cython writes a signature, including C types, on a docstring's first line."""
    match = re.match(r"[\w.]+\((.*)\)", function.__doc__ or "")
    if not match or re.search(r"\*\w", match[1]):
        return None
    names = [part.partition("=")[0].split()[-1] for part in match[1].split(",") if part]
    return (names[: names.index("*")] if "*" in names else names), set(names)


def find_mismatches(fake, real, *, is_method=False) -> list[str]:
    """Return the parameters of `fake` that `real` lacks or takes at another index."""
    fake_parameters = get_parameter_names(fake)
    real_parameters = get_parameter_names(real)
    if fake_parameters is None or real_parameters is None:
        return []
    fake_positional, fake_keywords = fake_parameters
    real_positional, real_keywords = real_parameters
    if is_method:
        fake_keywords -= {fake_positional.pop(0)}
        real_positional = [name for name in real_positional if name != "self"]
    misplaced = [
        name
        for index, name in enumerate(fake_positional)
        if index >= len(real_positional) or (name in fake_keywords and name != real_positional[index])
    ]
    return sorted({*misplaced, *fake_keywords - real_keywords})


@pytest.mark.parametrize(("module", "name"), NAMES)
def test_name_matches_cupy(module, name):
    fake = fake_cupy.MODULE_CONTENTS[module][name]
    real = getattr(importlib.import_module(module), name)
    if isinstance(fake, int):
        assert fake == real
    elif inspect.isfunction(fake) or fake in (fake_cupy.raw.RawModule, fake_cupy.raw.RawKernel):
        assert find_mismatches(fake, real) == []
    else:
        assert isinstance(fake, type) == isinstance(real, type)


@pytest.mark.parametrize(("fake", "real"), CLASSES, ids=lambda kind: kind.__name__)
def test_members_of_a_class_match_cupy(fake, real):
    public = [name for name in vars(fake) if not name.startswith("_")]
    assert [name for name in public if not hasattr(real, name)] == []
    methods = [name for name in public if inspect.isfunction(getattr(fake, name))]
    mismatches = {
        name: find_mismatches(getattr(fake, name), getattr(real, name), is_method=True) for name in methods
    }
    assert {name: parameters for name, parameters in mismatches.items() if parameters} == {}


def test_mismatched_parameter_is_detected():
    assert find_mismatches(lambda a, axis, *, initial: None, cupy.sum) == ["initial"]
    assert find_mismatches(lambda self, out: None, cupy.ndarray.get, is_method=True) == ["out"]
