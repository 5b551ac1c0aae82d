"""Small kernels for testing the emulator itself."""

from pathlib import Path

import numpy as np


def load_sample_kernel(filename: str, expression: str, *options: str):
    import cupy

    code = (Path(__file__).parent / filename).read_text()
    return cupy.RawModule(code=code, options=options, name_expressions=[expression]).get_function(expression)


def make_affine_fields(coefficient_type: type) -> list[tuple]:
    """The fields of `Affine<T>` in features.cu."""
    span = np.dtype([("values", np.uintp), ("size", np.int32)], align=True)
    return [("in", span), ("out", np.uintp), ("coefficients", coefficient_type, 2), ("negate", np.bool_)]


def pack_affine_arguments(source, target, fields: list[tuple] | None = None) -> np.ndarray:
    """The argument that makes `affine` compute -(2 source + 1)."""
    dtype = np.dtype(fields or make_affine_fields(target.dtype), align=True)
    record = np.array([((source.data.ptr, source.size), target.data.ptr, (2, 1), True)], dtype)
    return record.view(f"V{record.itemsize}")
