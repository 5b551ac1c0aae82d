"""Detecting the separator of delimited text, and tokenising it into a grid of cells.

The `csv` module defines the syntax. Arrow is a fast path for the rows on which the two agree, and cannot
replace it: Arrow does not split rows of unequal width, report line numbers, skip spaces before a quotation
mark or reject unpaired quotation marks.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, dropwhile, islice
from typing import Any, Self

import numpy as np
import pyarrow
import pyarrow.compute as arrow
import pyarrow.csv

from gpusvm.io.streams import FilePath, read_as_utf8
from gpusvm.io.tables.cells import TEXT, TextColumn, map_columns
from gpusvm.utils.arrays import Integers
from gpusvm.utils.column_types import is_number

SEPARATORS = "\t;|,"  # in order of preference: a comma may be a decimal mark
SAMPLE_LINES = 100
ASCII_SPACES = " \t\v\f\x1c\x1d\x1e\x1f"
MAX_TITLE_LINES = 10
MAX_CELL_CHARACTERS = 2**31 - 1
BLOCK_CELLS = 2**12  # held as Python strings, which take several times the memory of Arrow strings
Record = tuple[int, int, list[str]]
"""A row's first line number, the line number after its last, and its cells."""


@dataclass(frozen=True)
class Grid:
    """Rows of whitespace-trimmed cells. The four integer arrays have one entry per row."""

    cells: Any
    """The leading rows, as one Arrow string array in row-major order."""
    tail_columns: list[Any]
    """The remaining rows, by column."""
    offsets: Integers
    """Into `cells`, or `~index` for a row of `tail_columns`."""
    widths: Integers
    trimmed_widths: Integers
    """Excluding trailing empty cells."""
    line_numbers: Integers

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(self.cells, self.tail_columns, *(array[rows] for array in self._row_arrays))

    @property
    def _row_arrays(self) -> tuple[Integers, ...]:
        return self.offsets, self.widths, self.trimmed_widths, self.line_numbers

    @property
    def first_row(self) -> list[str]:
        if (offset := self.offsets[0]) < 0:
            return [column[~offset].as_py() for column in self.tail_columns[: self.widths[0]]]
        return self.cells.slice(self.offsets[0], self.widths[0]).to_pylist()

    def get_column(self, index: int, missing: Collection[str] = ()) -> TextColumn:
        head_count = np.count_nonzero(self.offsets >= 0)
        chunks = [self.cells.take(self.offsets[:head_count] + index)]
        if tail_count := len(self) - head_count:
            column = self.tail_columns[index]
            is_prefix = ~self.offsets[-1] == tail_count - 1
            chunks += (column[:tail_count] if is_prefix else column.take(~self.offsets[head_count:])).chunks
        return TextColumn(pyarrow.chunked_array(chunks), missing)

    def append_rows(self, columns: list[Any], first_line: int) -> Self:
        """Return a grid that ends with the non-empty rows of `columns`, which have one row per line."""
        trimmed_widths = np.zeros(len(columns[0]), int)
        for width in range(len(columns), 0, -1):
            trimmed_widths[(trimmed_widths == 0) & arrow.not_equal(columns[width - 1], "").to_numpy()] = width
            if trimmed_widths.all():
                break
        rows = np.flatnonzero(trimmed_widths)
        if len(rows) < len(trimmed_widths):
            columns = [column.take(rows) for column in columns]
        added = (
            ~np.arange(len(rows)),
            np.full_like(rows, len(columns)),
            trimmed_widths[rows],
            first_line + rows,
        )
        return type(self)(self.cells, columns, *map(np.append, self._row_arrays, added))


def read_grid(
    path: FilePath, separator: str | None, encoding: str, default_separator: str
) -> tuple[Grid, str, dict[int, int]]:
    """Return the non-empty rows, the separator, and the cell count of each empty row by line number.

    The separator is detected if `separator` is None, and is `default_separator` if no other occurs.
    """
    field_size_limit = csv.field_size_limit(MAX_CELL_CHARACTERS)
    empty_rows: dict[int, int] = {}
    try:
        text = read_as_utf8(path, encoding)
        sample = list(islice(_iter_lines(io.BytesIO(text)), SAMPLE_LINES))
        if any("\0" in line for line in sample):
            raise UnicodeError
        separator = separator or _detect_separator(sample, default_separator)
        grid = _read_rows(text, separator, path, empty_rows)
    except UnicodeError:
        raise ValueError(
            f"{path} is not {encoding.removesuffix('-sig')} text. Save it as CSV in UTF-8, or set the "
            "encoding option, for example to cp1252 or utf-16."
        ) from None
    except (LookupError, TypeError) as error:
        raise ValueError(f"The encoding or separator is not valid: {error}.") from None
    finally:
        csv.field_size_limit(field_size_limit)
    if not len(grid):
        raise ValueError(f"{path} has no rows of data.")
    return grid, separator, empty_rows


def _iter_lines(stream: io.BytesIO) -> Iterator[str]:
    return map(bytes.decode, stream)


def _read_rows(text: bytes, separator: str, path: FilePath, empty_rows: dict[int, int]) -> Grid:
    """Tokenise the leading rows, which may include titles, with `csv`, and try Arrow on the rest."""
    stream = io.BytesIO(text)
    has_literal_quotes = separator == "\t" and _has_literal_quotes(text)
    records = _iter_records(_iter_lines(stream), separator, has_literal_quotes, path, empty_rows)
    head = list(islice(records, SAMPLE_LINES))
    if not has_literal_quotes and (offset := stream.tell()) < len(text):
        _, next_line, last_cells = head[-1]
        if columns := _tokenise_with_arrow(text, offset, separator, len(last_cells)):
            grid = _build_grid(head).append_rows(columns, next_line)
            if len(grid) < len(head) + len(columns[0]):
                lines = text[offset:].split(b"\n")
                for line in np.setdiff1d(next_line + np.arange(len(columns[0])), grid.line_numbers).tolist():
                    empty_rows[line] = lines[line - next_line].count(separator.encode()) + 1
            return grid
    return _build_grid(chain(head, records))


def _has_literal_quotes(text: bytes) -> bool:
    """Whether tab-separated `text` has one row per line, and quotation marks that do not enclose a cell."""
    if b'"' not in text or _has_valid_quotes(text, "\t", r' *"([^"\n]|"")*"|[^"\t\n ][^\t\n]*'):
        return False
    tab_counts = (line.count(b"\t") for line in io.BytesIO(text) if line.strip())
    return len(set(dropwhile(lambda count: not count, tab_counts))) == 1


def _has_valid_quotes(text: bytes, separator: str, quoted_cell: str) -> bool:
    """Whether each cell with a quotation mark matches the pattern `quoted_cell`."""
    escaped = re.escape(separator)
    cell = rf'({quoted_cell}|[^"\n{escaped}]*)'
    array = pyarrow.array([text], pyarrow.large_binary())
    return arrow.match_substring_regex(array, rf"\A({cell}[\n{escaped}])*{cell}\z")[0].as_py()


def _iter_records(
    lines: Iterable[str], separator: str, has_literal_quotes: bool, path: FilePath, empty_rows: dict[int, int]
) -> Iterator[Record]:
    """Yield the non-empty rows, and add the others to `empty_rows`."""
    if separator == " ":
        lines = map(str.strip, lines)
    quote = None if has_literal_quotes else '"'
    reader = csv.reader(lines, delimiter=separator, quotechar=quote, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line, reader.line_num + 1, cells
            else:
                empty_rows[line] = max(1, len(cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"{path}, line {line}: the quotation marks are unpaired ({error}).") from None


def _build_grid(records: Iterable[Record]) -> Grid:
    blocks = []
    block: list[str] = []
    lines_and_widths: list[int] = []
    for line, _, row in records:
        block += row
        lines_and_widths += line, len(row)
        if len(block) >= BLOCK_CELLS:
            blocks.append(pyarrow.array(block, TEXT))
            block = []
    cells = arrow.utf8_trim_whitespace(pyarrow.concat_arrays([*blocks, pyarrow.array(block, TEXT)]))
    line_numbers, widths = np.array(lines_and_widths, np.int64).reshape(-1, 2).T
    row_ends = widths.cumsum()
    offsets = row_ends - widths
    non_empty_ends = np.flatnonzero(np.append(True, arrow.not_equal(cells, "")))  # 0, then each index + 1
    trimmed_ends = non_empty_ends[non_empty_ends.searchsorted(row_ends, "right") - 1]
    return Grid(cells, [], offsets, widths, trimmed_ends - offsets, line_numbers)


def _tokenise_with_arrow(text: bytes, offset: int, separator: str, width: int) -> list[Any] | None:
    """Return the columns of `text[offset:]`, or None unless each line is a well-formed row of `width`."""

    def contains_any(*substrings: bytes) -> bool:
        return any(text.find(substring, offset - 1) >= 0 for substring in substrings)

    if separator == " " and (text.endswith(b" ") or contains_any(b"  ", b" \n", b"\n ", b"\t")):
        return None
    names = [str(index) for index in range(width)]
    try:
        if contains_any(b'"') and not _has_valid_quotes(text[offset:], separator, r'"([^"\n]|"")*"'):
            return None
        table = pyarrow.csv.read_csv(
            pyarrow.BufferReader(memoryview(text)[offset:]),
            pyarrow.csv.ReadOptions(column_names=names, block_size=max(2**21, 2**13 * width)),
            pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, TEXT), check_utf8=False),
        )
    except ValueError:
        return None
    padding = (space.encode() for space in ASCII_SPACES if space != separator or contains_any(b'"'))
    if text.isascii() and not contains_any(*padding):
        return table.columns
    return map_columns(arrow.utf8_trim_whitespace, table.columns, len(table))


def _detect_separator(lines: list[str], default: str) -> str:
    lines = [line for line in lines if line.strip()]
    text = "".join(lines[min(MAX_TITLE_LINES, len(lines) // 2) :])
    candidates = [separator for separator in SEPARATORS if separator in text]
    if len(candidates) > 1:
        return max(candidates, key=lambda separator: _score_separator(lines, separator))
    if candidates == [","] and "," not in lines[0]:  # under a header, the commas may be within numbers
        rows = [line.split() for line in lines]
        cells = (cell for row in rows[1:] for cell in row if "," in cell)
        if all(is_number(cell) and not cell.endswith(",") for cell in cells):
            if all(len(row) == 1 for row in rows[1:]):
                return "\t"
            if len(set(map(len, rows))) == 1:
                return " "
    return candidates[0] if candidates else default


def _score_separator(lines: list[str], separator: str) -> tuple[int, bool, float]:
    """Return the number of rows of equal width, whether `separator` is a tab, and the fraction of numbers."""
    rows = [next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in lines]
    widths = [len(row) for row in rows]
    width = Counter(reversed(widths)).most_common(1)[0][0]
    if width == 1:
        return 0, False, 0
    # A title may have the same width by chance, so count from the first three consecutive rows.
    start = next((index for index in range(len(rows)) if set(widths[index : index + 3]) == {width}), 0)
    cells = [cell for row in rows[-5:] if len(row) == width for cell in row[:SAMPLE_LINES]]
    number_count = sum(is_number(cell.strip()) for cell in cells)
    return widths[start:].count(width), separator == "\t", number_count / max(1, len(cells))
