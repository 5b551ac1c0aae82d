"""Parsing LIBSVM text into sparse rows. The compiled scanner defers unusual numbers to Python's `float`."""

import math
import re
from typing import NamedTuple

import numpy as np

from gpusvm.io.libsvm.decimals import PLUS, parse_decimal, parse_integer
from gpusvm.utils.arrays import Floats, Integers
from gpusvm.utils.jit import compile_entry_point, compile_inner

TAB, NEWLINE, RETURN, SPACE, HASH, COLON = b"\t\n\r #:"
QID_PREFIX = np.frombuffer(b"qid:", np.uint8)


class ScannedRows(NamedTuple):
    leading_values: Floats
    """The numbers before each row's entries, in row-major order."""
    values: Floats
    indices: Integers
    entry_counts: Integers
    line_numbers: Integers


class LineSyntaxError(ValueError):
    def __init__(self, line_number: int, text: str) -> None:
        self.line_number = line_number
        self.text = text


def scan_rows(text: str, first_line: int, leading_count: int) -> ScannedRows:
    """Parse complete lines of `leading_count` numbers and then entries. Skip blank lines and comments."""
    if not text.isascii():
        text = re.sub(r"(?m)^[^\S\n]+(?=#|$)", "", text)  # a blank line may contain Unicode whitespace
    raw = text.encode() + b"\n"
    capacity = len(raw) // 2  # each number takes at least a digit and a delimiter
    numbers = np.empty(2 * capacity)
    indices = np.empty(capacity, np.int32)
    entry_counts = np.empty(capacity, np.int32)
    line_numbers = np.empty(capacity, np.int64)
    deferred = np.empty((capacity, 3), np.int64)
    row_count, entry_count, deferred_count, error_offset = _scan_bytes(
        np.frombuffer(raw, np.uint8),
        first_line,
        leading_count,
        numbers,
        indices,
        entry_counts,
        line_numbers,
        deferred,
    )
    for slot, start, stop in deferred[:deferred_count].tolist():
        try:
            numbers[slot] = float(raw[start:stop])
        except ValueError:
            error_offset = start
            break
    if error_offset >= 0:
        line = raw[raw.rfind(b"\n", 0, error_offset) + 1 : raw.find(b"\n", error_offset)]
        raise LineSyntaxError(first_line + raw.count(b"\n", 0, error_offset), line.decode())
    views = (
        numbers[capacity : capacity + row_count * leading_count],
        numbers[:entry_count],
        indices[:entry_count],
        entry_counts[:row_count],
        line_numbers[:row_count],
    )
    return ScannedRows._make(view.copy() for view in views)


@compile_entry_point
def _scan_bytes(
    text: np.ndarray,
    line_number: int,
    leading_count: int,
    numbers: Floats,
    indices: Integers,
    entry_counts: Integers,
    line_numbers: Integers,
    deferred: Integers,
) -> tuple[int, int, int, int]:
    """Return the counts of rows, entries and deferred numbers, and the offset of a syntax error or −1.

    Entry values fill the first half of `numbers`, and leading values the second. A row of `deferred` holds a
    slot in `numbers` and the start and stop offsets of its token.
    """
    offset = len(text[:0])  # with a literal 0, Numba would compile each callee twice
    row_count = entry_count = deferred_count = row_tokens = row_entries = offset
    previous_index = -1
    while offset < len(text):
        byte = text[offset]
        start = offset
        if byte == HASH:
            while text[offset] != NEWLINE:
                offset += 1
        elif byte == NEWLINE:
            if 0 < row_tokens < leading_count:
                return row_count, entry_count, deferred_count, offset
            if row_tokens:
                entry_counts[row_count] = row_entries
                line_numbers[row_count] = line_number
                row_count += 1
            offset += 1
            line_number += 1
            row_tokens = row_entries = 0
            previous_index = -1
        elif _is_delimiter(byte):
            offset += 1
        elif row_tokens == leading_count and _is_qid(text, offset):
            offset = _find_token_end(text, offset)
            row_tokens += 1
        else:
            slot = len(numbers) // 2 + row_count * leading_count + row_tokens
            if row_tokens >= leading_count:
                index, offset = parse_integer(text, offset + (byte == PLUS))
                if index <= previous_index or text[offset] != COLON:
                    return row_count, entry_count, deferred_count, start
                indices[entry_count] = previous_index = index
                slot = entry_count
                start = offset + 1
                entry_count += 1
                row_entries += 1
            numbers[slot], offset = parse_decimal(text, start)
            if math.isnan(numbers[slot]) or not _is_delimiter(text[offset]):
                offset = _find_token_end(text, offset)
                deferred[deferred_count, 0] = slot
                deferred[deferred_count, 1] = start
                deferred[deferred_count, 2] = offset
                deferred_count += 1
            row_tokens += 1
    return row_count, entry_count, deferred_count, -1


@compile_inner
def _is_delimiter(byte: int) -> bool:
    return byte in (SPACE, HASH) or TAB <= byte <= RETURN


@compile_inner
def _find_token_end(text: np.ndarray, offset: int) -> int:
    while not _is_delimiter(text[offset]):
        offset += 1
    return offset


@compile_inner
def _is_qid(text: np.ndarray, offset: int) -> bool:
    matched = 0
    while matched < len(QID_PREFIX) and text[offset + matched] == QID_PREFIX[matched]:
        matched += 1
    return matched == len(QID_PREFIX)
