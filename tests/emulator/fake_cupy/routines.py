"""Array functions, methods and operators: NumPy does the arithmetic, under CuPy's rules.

To add a function, add a line to FUNCTIONS or a name to UFUNCS.
"""

import inspect
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from .array import count_operation, ndarray, store_result, unwrap_operand
from .devices import count_read_back

Parameter = inspect.Parameter


def wrap_routine(
    compute: Callable, parameters: str, *, array_count: int = 1, reads_back: bool = False, order: str = "C"
):
    """Wrap `compute` as a device function of `parameters`, of which those after `*` are keyword-only.

    The first `array_count` arguments must be device arrays. Set `reads_back` if the host must read device
    data to learn the shape of the result.
    """
    positional, _, keyword_only = parameters.partition("*")
    signature = inspect.Signature(
        [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=None) for name in positional.split()]
        + [Parameter(name, Parameter.KEYWORD_ONLY, default=None) for name in keyword_only.split()]
    )

    def function(*arguments: Any, **keywords: Any) -> Any:
        bound = signature.bind(*arguments, **keywords).arguments
        for name in positional.split()[:array_count]:
            _require_device_arrays(bound.get(name))
        if reads_back:
            count_read_back(8)
        return _run_operation(compute, arguments, keywords, bound.get("out"), order)

    function.__signature__ = signature
    return function


def wrap_view_routine(compute: Callable, parameters: str) -> Callable:
    """Wrap a function that returns a view of its first argument, and so launches nothing."""

    def function(a: ndarray, *arguments: Any, **keywords: Any) -> ndarray:
        _require_device_arrays(a)
        return a._wrap_view_or_copy(compute(a._values, *arguments, **keywords), compute.__name__)

    function.__signature__ = wrap_routine(compute, parameters).__signature__
    return function


def wrap_ufunc(compute: np.ufunc) -> Callable:
    def function(*inputs: Any, out: ndarray | None = None, dtype: Any = None, casting: str = "same_kind"):
        if len(inputs) > compute.nin:
            *inputs, out = inputs
        _reject_sequences(inputs)
        return _run_operation(compute, inputs, {"out": out, "dtype": dtype, "casting": casting}, out)

    return function


def _run_operation(
    compute: Callable, arguments: Any, keywords: dict, out: ndarray | None = None, order: str = "C"
):
    count_operation(compute.__name__.strip("_"))
    with np.errstate(all="ignore"):  # a GPU raises no floating-point flags
        result = compute(
            *map(unwrap_operand, arguments), **{key: unwrap_operand(value) for key, value in keywords.items()}
        )
    if out is not None:
        return out
    return None if result is None else store_result(np.asarray(result), order)


def _require_device_arrays(value: Any) -> None:
    for part in value if isinstance(value, list | tuple) else [value]:
        if not isinstance(part, ndarray):
            raise TypeError(f"Unsupported type {type(part)}: expected a cupy.ndarray")


def _reject_sequences(values: Any) -> None:
    for value in values:
        if isinstance(value, list | tuple | range):
            raise TypeError(f"Unsupported type {type(value)}")


# ---- Functions whose meaning differs from NumPy's


def _argsort(a: np.ndarray, axis: int | None = -1, kind: str | None = None) -> np.ndarray:
    if kind not in (None, "stable"):
        raise ValueError("kind can only be None or 'stable'")
    return np.argsort(a, axis, kind="stable")


def ndim(a: Any) -> int:
    return len(shape(a))


def shape(a: Any) -> tuple[int, ...]:
    return a.shape if isinstance(a, ndarray) else np.shape(a)


# ---- The functions

UFUNCS = [
    *("exp", "isfinite", "isnan", "maximum", "minimum", "tanh"),
    # An operator calls these when its left operand is a NumPy scalar.
    *("add", "subtract", "multiply", "divide", "power"),
]

FUNCTIONS = {
    **{name: wrap_ufunc(getattr(np, name)) for name in UFUNCS},
    "all": wrap_routine(np.all, "a axis out keepdims"),
    "any": wrap_routine(np.any, "a axis out keepdims"),
    "argmax": wrap_routine(np.argmax, "a axis * out keepdims"),
    "argsort": wrap_routine(_argsort, "a axis kind"),
    "concatenate": wrap_routine(np.concatenate, "tup axis out * dtype"),
    "copyto": wrap_routine(np.copyto, "dst src casting where"),
    "diagonal": wrap_view_routine(np.diagonal, "a offset axis1 axis2"),
    "flatnonzero": wrap_routine(np.flatnonzero, "a", reads_back=True),
    "max": wrap_routine(np.max, "a axis out keepdims"),
    "mean": wrap_routine(np.mean, "a axis dtype out keepdims"),
    "min": wrap_routine(np.min, "a axis out keepdims"),
    "ndim": ndim,
    "searchsorted": wrap_routine(np.searchsorted, "a v side", array_count=2),
    "shape": shape,
    "stack": wrap_routine(np.stack, "tup axis"),
    "sum": wrap_routine(np.sum, "a axis dtype out keepdims"),
    "where": wrap_routine(np.where, "condition x y"),
}

METHODS = ["all", "any", "argmax", "diagonal", "max", "mean", "min", "sum"]


# ---- The operators


def _wrap_operator(compute: Callable, *, reflected: bool = False, in_place: bool = False) -> Callable:
    def method(self: ndarray, *other: Any) -> ndarray:
        _reject_sequences(other)
        return _run_operation(
            compute, (*other, self) if reflected else (self, *other), {}, self if in_place else None
        )

    return method


def _add_methods_and_operators() -> None:
    for name in METHODS:
        setattr(ndarray, name, FUNCTIONS[name])
    arithmetic = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
    bitwise = ("and", "or", "xor", "lshift", "rshift")
    for name in ("neg", "pos", "abs", "invert", "lt", "le", "eq", "ne", "ge", "gt", "matmul"):
        setattr(ndarray, f"__{name}__", _wrap_operator(getattr(operator, f"__{name}__")))
    for name in arithmetic + bitwise:
        binary = getattr(operator, f"__{name}__")
        in_place = getattr(operator, f"__i{name}__")
        setattr(ndarray, f"__{name}__", _wrap_operator(binary))
        setattr(ndarray, f"__r{name}__", _wrap_operator(binary, reflected=True))
        setattr(ndarray, f"__i{name}__", _wrap_operator(in_place, in_place=True))


_add_methods_and_operators()
