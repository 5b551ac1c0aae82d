"""Separating the samples of a grid from its titles, header, units, totals and footer."""

import math
import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pyarrow.compute as arrow

from gpusvm.io.streams import FilePath
from gpusvm.io.tables.cells import TextColumn
from gpusvm.io.tables.delimited import MAX_TITLE_LINES, SAMPLE_LINES, Grid
from gpusvm.io.tables.schema import Layout
from gpusvm.utils.arrays import Integers
from gpusvm.utils.column_types import NUMBER_PATTERNS, is_number, normalise_spelling, parse_number

SAMPLE_COLUMNS = 50
TOTAL_LABEL = re.compile(r"((grand |sub-?)?totals?|sum):?", re.IGNORECASE)
FOOTER = re.compile(r"```|# .*|\(\d+ rows?( affected)?\)|(source|notes?): .*", re.IGNORECASE)
UNIT = re.compile(
    r"[\[(].*[\])]|[%‰$€£¥₹°]|°.|[^\W\d]+[/·][^\W\d]+[23]?|[kcmµμnd]?([mgls]|m[23²³])|"
    r"usd|eur|gbp|mmhg|[hk]?pa|k?wh?|k?hz|lbs?|ft|min|sec|(year|month|day|hour|minute|second|unit)s|"
    r"(kilo|centi|milli)?(met(er|re)|lit(er|re)|gram)s?|(dollar|euro|pound|mile|degree)s|percent|celsius",
    re.IGNORECASE,
)


def split_header(
    grid: Grid,
    path: FilePath,
    header: bool | None,
    target: str | None,
    layout: Layout | None,
    missing: Collection[str],
) -> tuple[list[str] | None, int, Grid]:
    """Return the header's cells and line number (None and 0 without one), and the rectangular samples."""
    names = layout.names if layout else [] if target is None else [target]
    known_names = {normalise_spelling(name) for name in names if not is_number(name)}
    if header is not False:
        grid = grid[_find_header_index(grid, known_names) :]
    grid = _trim_grid(grid, path, layout)
    if header is not False and _has_group_row(grid, known_names, missing):
        grid = grid[1:]
    if header is None:
        header = _has_header(grid[:SAMPLE_LINES], known_names, layout, missing)
    cells, line = (grid.first_row, int(grid.line_numbers[0])) if header else (None, 0)
    if cells:
        grid = grid[1:]
        if len(cells) > 1 and not all(map(is_number, filter(None, cells))):
            grid = _drop_copies(grid, cells)
        if _has_units_row(grid, missing):
            grid = _drop_copies(grid, grid.first_row)
    if not len(grid):
        raise ValueError(f"{path} has no rows of data.")
    return cells, line, _drop_totals_row(grid, path, missing)


def _find_header_index(grid: Grid, known_names: set[str]) -> int:
    """Return the index of the first leading row that has most of `known_names`, or 0."""
    for index in range(min(MAX_TITLE_LINES, len(grid)) if known_names else 0):
        match_count = len(known_names.intersection(map(normalise_spelling, grid[index:].first_row)))
        if 2 * match_count > len(known_names):
            return index
    return 0


def _trim_grid(grid: Grid, path: FilePath, layout: Layout | None) -> Grid:
    """Drop titles, footers and trailing empty columns. Raise `ValueError` for a row of another width."""
    width = _find_modal_width(grid.widths)
    first_column = grid.get_column(0)
    while len(grid) > 1 and grid.widths[-1] < width and FOOTER.fullmatch(grid[-1:].first_row[0]):
        grid = grid[:-1]
    for _ in range(min(MAX_TITLE_LINES, len(grid) - 1)):
        cells = grid.first_row
        may_be_sample = layout is not None and len(cells) == width and not cells[0].startswith("sep=")
        if may_be_sample or not _is_title(cells, width) or first_column.count_token(cells[0]) > 1:
            break
        grid = grid[1:]
    expected_widths = (len(layout.names), len(layout.names) - 1) if layout else ()
    min_width = grid.trimmed_widths.max()
    while width not in expected_widths and width > min_width:
        width -= 1
    if len(ragged := grid[(grid.widths < width) | (grid.trimmed_widths > width)]):
        raise ValueError(
            f"{path}, line {ragged.line_numbers[0]}: this row has {ragged.widths[0]} cells, but most have "
            f"{width}. Check for a truncated row, or a separator in an unquoted cell."
        )
    return replace(grid, widths=np.full(len(grid), width))


def _find_modal_width(widths: Integers) -> int:
    """Return the most frequent width. A tie goes to the last to occur, since titles come first."""
    reversed_widths = widths[::-1]
    return int(reversed_widths[np.bincount(widths)[reversed_widths].argmax()])


def _is_title(cells: list[str], width: int) -> bool:
    if not cells[0] or is_number(cells[0]):
        return False
    non_empty_count = sum(map(bool, cells))
    is_short = len(cells) < width - 1 and non_empty_count <= max(2, width / 2)
    is_single_cell = non_empty_count == 1 and (len(cells) < width or width > 2)
    return is_short or is_single_cell or cells[0].startswith("sep=")


def _pair_with_columns(grid: Grid, missing: Collection[str]) -> list[tuple[str, TextColumn]]:
    """Pair the first and last cells of the first row with a sample of the cells below them."""
    sample = grid[1:SAMPLE_LINES]
    cells = list(enumerate(grid.first_row))
    del cells[SAMPLE_COLUMNS:-SAMPLE_COLUMNS]
    return [(cell, sample.get_column(index, missing)) for index, cell in cells]


def _has_numbers(column: TextColumn) -> bool:
    return column.cast_numbers(".") is not None or (bool(column.counts) and column.is_numeric)


def _is_word(cell: str, column: TextColumn) -> bool:
    return not (is_number(cell) or column.is_missing_number(cell))


def _has_group_row(grid: Grid, known_names: set[str], missing: Collection[str]) -> bool:
    """Whether the first row names groups of columns, with empty or repeated cells, above the header."""
    groups = grid.first_row
    if len(grid) < 3 or (all(groups[1:]) and len(set(groups)) == len(groups)) or any(map(is_number, groups)):
        return False
    names = grid[1:].first_row
    if known_names.intersection(map(normalise_spelling, groups)) or len(set(names)) < len(names):
        return False
    pairs = _pair_with_columns(grid[1:], missing)
    is_header = all(_is_word(cell, column) and cell not in column.counts for cell, column in pairs)
    return is_header and any(_has_numbers(column) for _, column in pairs)


def _has_header(sample: Grid, known_names: set[str], layout: Layout | None, missing: Collection[str]) -> bool:
    cells = sample.first_row
    if known_names.intersection(map(normalise_spelling, cells)):
        return True
    if layout and layout.has_header and {*layout.names} - {layout.target} <= {*cells}:
        return True
    # pandas numbers its columns from 0, after an optional index and before any columns added by name.
    numbers = [cell for cell in cells if is_number(cell)]
    is_numbered = numbers == [str(index) for index in range(len(numbers))]
    if is_numbered and len(cells) > 2 and cells in (numbers, ["", *numbers]):
        return True
    if len(sample) == 1:
        return layout is None and not numbers
    pairs = _pair_with_columns(sample, missing)
    if is_numbered and len(numbers) > 1 and layout is None:
        is_name = [cell not in column.counts for cell, column in pairs if _is_word(cell, column)]
        is_real = (not all(map(str.isdigit, column.counts)) for cell, column in pairs if is_number(cell))
        if is_name and all(is_name) and (len(numbers) > 2 or not cells[0] or all(is_real)):
            return True
    distinct_pairs = _pair_with_columns(_drop_copies(sample, cells, start=1), missing)
    numeric_pairs = [(cell, column) for cell, column in distinct_pairs if _has_numbers(column)]
    if not numeric_pairs:
        return layout is None and not any(cell in column.counts for cell, column in pairs)
    word_count = sum(_is_word(cell, column) for cell, column in numeric_pairs)
    number_count = sum(is_number(cell) for cell, _ in numeric_pairs)
    # One word among many numbers is more likely a data error than a header, and is reported as one.
    return word_count > 0 and 2 * word_count >= number_count


def _drop_copies(grid: Grid, cells: list[str], start: int = 0) -> Grid:
    """Drop the rows from index `start` that equal `cells`, such as the headers of concatenated files."""
    is_copy = np.arange(len(grid)) >= start
    for index, cell in reversed(list(enumerate(cells))):
        if not is_copy.any():
            return grid
        column = grid.get_column(index).cells
        is_copy &= arrow.equal(column if index else arrow.utf8_ltrim(column, "\ufeff"), cell).to_numpy()
    return grid[~is_copy]


def _has_units_row(grid: Grid, missing: Collection[str]) -> bool:
    """Whether the first row has no value of any column, and has units above the numeric columns."""
    if len(grid) < 2 or any(is_number(cell) and not UNIT.fullmatch(cell) for cell in grid.first_row):
        return False
    pairs = _pair_with_columns(_drop_copies(grid[:SAMPLE_LINES], grid.first_row, start=1), missing)
    words = [(cell, column) for cell, column in pairs if _is_word(cell, column)]
    other_words = [cell for cell, _ in words if not UNIT.fullmatch(cell)]
    if any(cell in column.counts for cell, column in words) or re.search(r"\d\d", " ".join(other_words)):
        return False
    units = {cell for cell, column in words if _has_numbers(column)}
    if other_words and len("".join(units)) == 1:  # more likely a sample with a size such as M
        return False
    return len(units) > 2 or any(map(UNIT.fullmatch, units))


def _drop_totals_row(grid: Grid, path: FilePath, missing: Collection[str]) -> Grid:
    """Drop a last row labelled as totals. Raise `ValueError` unless two column sums confirm the label."""
    labels = grid.get_column(0)
    label = labels.cells[-1].as_py()
    if len(grid) < 2 or not TOTAL_LABEL.fullmatch(label) or labels.count_token(label) > 1:
        return grid
    sum_count = 0
    for index in range(1, grid.widths[0]):
        column = grid.get_column(index, missing)
        sum_count += any(_ends_with_sum(column, decimal) for decimal in NUMBER_PATTERNS)
        if sum_count == 2:
            return grid[:-1]
    raise ValueError(
        f"{path}, line {grid.line_numbers[-1]}: this is a row of totals, not a sample. Remove it."
    )


def _ends_with_sum(column: TextColumn, decimal: str) -> bool:
    if not (total := parse_number(column.cells[-1].as_py(), decimal)):
        return False
    numbers = column.parse_numbers(decimal)
    column_sum = sum((numbers[token] or 0) * count for token, count in column.counts.items())
    return math.isclose(column_sum - total, total, rel_tol=1e-3)  # the cells may be rounded for display
