"""Formatting sparse rows as LIBSVM text, several times faster than Python or C's `printf`."""

import math
from typing import IO

import numpy as np
import scipy.sparse

from gpusvm.io.libsvm.decimals import EXACT_POWERS, MINUS, round_to_digits, write_decimal
from gpusvm.utils.arrays import Floats, Integers
from gpusvm.utils.jit import compile_cached

ROUND_TRIP = 0
"""A precision of 15 significant digits if they parse back to the same float64, and otherwise 17."""
BLOCK_NUMBERS = 2**16  # numbers formatted at once
MAX_ENTRY_BYTES = 48
COLON, SPACE, NEWLINE, PERCENT, LETTER_S = b": \n%s"


def write_rows(
    file: IO[str],
    leading_values: Floats,
    X: scipy.sparse.csr_array,
    leading_digits: int = ROUND_TRIP,
    digits: int = ROUND_TRIP,
) -> None:
    """Write one line per row: its `leading_values` and then its entries, formatted as by `%.{digits}g`."""
    block_rows = max(1, BLOCK_NUMBERS * len(leading_values) // max(leading_values.size + X.nnz, 1))
    for start in range(0, len(leading_values), block_rows):
        indptr = X.indptr[start : start + block_rows + 1].astype(np.int64)
        entries = slice(indptr[0], indptr[-1])
        block = np.array(leading_values[start : start + block_rows], float, order="C")
        indices = X.indices[entries].astype(np.int64)
        values = X.data[entries].astype(float)
        text = np.empty(MAX_ENTRY_BYTES * (block.size + len(values)) + len(block), np.uint8)
        length, deferred = _format_template(
            block, indptr - indptr[0], indices, values, leading_digits, digits, text
        )
        tokens = (
            f"{number:.{precision}g}" if precision else repr(number).removesuffix(".0")
            for number, precision in deferred
        )
        file.write(text[:length].tobytes().decode("ascii") % tuple(tokens))


@compile_cached
def _format_template(
    leading_values: Floats,
    indptr: Integers,
    indices: Integers,
    values: Floats,
    leading_digits: int,
    digits: int,
    text: np.ndarray,
) -> tuple[int, list[tuple[float, int]]]:
    """Fill `text`, and return its length and the deferred numbers with their precisions.

    Numbers in exponent notation are rare, so they are written as `%s` for Python to format.
    """
    offset = np.int64(0)
    deferred = []
    for row in range(len(leading_values)):
        for entry in range(indptr[row] - leading_values.shape[1], indptr[row + 1]):
            if entry < indptr[row]:
                number = leading_values[row, entry - indptr[row]]
                precision = leading_digits
            else:
                number = values[entry]
                precision = digits
                offset = write_decimal(text, offset, indices[entry], np.int64(0))
                text[offset] = COLON
                offset += 1
            significand, decimals = round_to_digits(abs(number), precision or 15)
            if (
                precision == ROUND_TRIP
                and decimals >= 0
                and significand / EXACT_POWERS[decimals] != abs(number)
            ):
                significand, decimals = round_to_digits(abs(number), np.int64(17))
            if decimals < 0:
                deferred.append((number, precision))
                text[offset], text[offset + 1] = PERCENT, LETTER_S
                offset += 2
            else:
                text[offset] = MINUS  # overwritten unless the number is negative
                offset += math.copysign(1, number) < 0
                offset = write_decimal(text, offset, significand, decimals)
            text[offset] = SPACE
            offset += 1
        text[offset] = NEWLINE
        offset += 1
    return int(offset), deferred
