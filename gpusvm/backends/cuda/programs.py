"""The CUDA kernels, their files and their template arguments. This module needs no CuPy."""

from itertools import product
from pathlib import Path
from typing import NamedTuple

from gpusvm.backends import constants, records
from gpusvm.backends.records import DIFFERENCE, OVERLAP, PRODUCT

_package = Path(__file__).parents[2]
# Inside the package when it is installed, and beside it in a checkout.
SOURCES = next(path for root in (_package, _package.parent) if (path := root / "kernels_cuda").is_dir())

WARP = 32
TILE = 64
"""The side of a tile of kernel values."""
TILE_THREADS = 128
SPARSE = 4
"""Added to a metric to give the FORM template argument for CSR points."""
MMA_THREADS = 128
MMA_STEPS = (1, 2, 3, 4, 6, 8)
"""The widths, in steps of 16 features, that the tensor-core kernel is compiled for."""
MIN_TENSOR_CORE_CAPABILITY = 80
PANEL_TERMS = 128
SPARSE_WARPS = 8
STORED_SUM_WARPS = 8
GATHERED_ROWS = 8
SELECTION_THREADS = 512
MAX_SPLIT_WORKING_SETS = 256
_MACROS = {name: value for name, value in globals().items() if name.isupper() and isinstance(value, int)}

_FLOATS = ("float", "double")
_FORMS = (PRODUCT, DIFFERENCE, OVERLAP, SPARSE + DIFFERENCE)
KERNELS: dict[str, tuple] = {
    "copy_rows": ("rows.cu", _FLOATS, _FLOATS),
    "reduce_gradient_extrema": ("select.cu",),
    "bin_variables": ("select.cu",),
    "select_working_set": ("select.cu",),
    "gather_blocks": ("block.cu", _FLOATS),
    "mirror_triangle": ("block.cu", _FLOATS),
    "solve_subproblem": ("smo.cu", _FLOATS),
    "build_line_search_qp": ("line_search.cu", _FLOATS, _FORMS[:-1]),
    "solve_line_search_qp": ("step_lengths.cu",),
    "apply_step_lengths": ("step_lengths.cu",),
    "accumulate_tiles": ("tile_sums.cu", _FLOATS, _FORMS),
    "pack_terms": ("mma_sums.cu", MMA_STEPS),
    "accumulate_mma": ("mma_sums.cu", MMA_STEPS),
    "split_to_float16": ("gemm.cu",),
    "apply_kernel_epilogue": ("gemm.cu",),
    "scatter_panels": ("sparse_sums.cu", _FLOATS),
    "accumulate_sparse": ("sparse_sums.cu", _FLOATS, (PRODUCT, OVERLAP)),
    "accumulate_cached_rows": ("cached_sums.cu", _FLOATS, _FLOATS),
    "reduce_partial_sums": ("partial_sums.cu",),
    "count_votes": ("votes.cu", _FLOATS),
}
"""Each kernel's file, then the values of each of its template arguments."""
TENSOR_CORE_FILES = ("mma_sums.cu", "gemm.cu")


class Program(NamedTuple):
    """The kernels of one file, for one set of template arguments. They are compiled together."""

    source: str
    options: tuple[str, ...]
    expressions: tuple[str, ...]


def build_program(file: str, *arguments: object) -> Program:
    values = _MACROS | vars(records) | vars(constants)
    macros = [f"#define {key} {value!r}\n" for key, value in values.items() if key.isupper()]
    expressions = tuple(
        format_expression(name, *arguments)
        for name, (kernel_file, *choices) in KERNELS.items()
        if kernel_file == file and len(choices) == len(arguments)
    )
    return Program("".join(macros) + _inline_headers(file, set()), ("--std=c++17",), expressions)


def format_expression(name: str, *arguments: object) -> str:
    return f"{name}<{', '.join(map(str, arguments))}>".removesuffix("<>")


def list_programs(capability: int) -> list[Program]:
    """Return every program that a GPU of this compute capability may run."""
    keys = dict.fromkeys(
        (file, *arguments)
        for file, *choices in KERNELS.values()
        if capability >= MIN_TENSOR_CORE_CAPABILITY or file not in TENSOR_CORE_FILES
        for arguments in product(*choices)
    )
    return [build_program(*key) for key in keys]


def _inline_headers(file: str, included_files: set[str]) -> str:
    """Return `file` with its includes inlined, since CuPy's kernel cache does not detect header changes."""
    if file in included_files:
        return ""
    included_files.add(file)
    text = f'#line 1 "{file}"\n'
    for next_line_number, line in enumerate((SOURCES / file).read_text().splitlines(), 2):
        if line.startswith('#include "'):
            line = _inline_headers(line.split('"')[1], included_files) + f'#line {next_line_number} "{file}"'
        text += line.removeprefix("#pragma once") + "\n"
    return text
