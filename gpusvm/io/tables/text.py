"""Converting a grid of text cells to a data frame: column names and types."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas

from gpusvm.io.streams import FilePath
from gpusvm.io.tables.cells import TextColumn, map_columns, mask_missing_numbers
from gpusvm.io.tables.dates import DATE_NAME, parse_dates
from gpusvm.io.tables.delimited import read_grid
from gpusvm.io.tables.schema import Layout, find_column, match_layout
from gpusvm.io.tables.structure import split_header
from gpusvm.utils.arrays import Integers
from gpusvm.utils.column_types import convert_serial_date, is_number
from gpusvm.utils.tokens import BOOLEAN_TOKENS


def read_text_table(
    path: FilePath,
    target: str | None,
    header: bool | None,
    separator: str | None,
    decimal: str | None,
    encoding: str,
    categorical: Collection[str],
    missing: Collection[str],
    layout: Layout | None,
    is_test_file: bool,
) -> tuple[pandas.DataFrame, Layout]:
    """Read delimited text. The parameters and the result are those of `read_table_and_layout`."""
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}.")
    # In a file with the only feature, a space is part of a cell.
    default_separator = (layout.separator if layout and len(layout.names) == 2 else None) or " "
    grid, separator, empty_rows = read_grid(path, separator, encoding, default_separator)
    header_cells, header_line, grid = split_header(grid, path, header, target, layout, missing)
    width = int(grid.widths[0])
    names = _parse_header(header_cells, path) if header_cells else _get_default_names(width, path, layout)
    names = match_layout(names, layout, path)
    target = layout.target if layout else target and find_column(names, target, path)
    categorical_names = {find_column(names, key, path) for key in categorical}
    categorical_names |= layout.verbatim_names if layout else set()
    verbatim_names = {*categorical_names, target}

    used_names = set(layout.names if layout else names)
    columns = {
        name: grid.get_column(index, missing) for index, name in enumerate(names) if name in used_names
    }
    is_unnamed = layout is None and header_cells and not header_cells[0] and names[0] not in verbatim_names
    if is_unnamed and _is_index(columns[names[0]]):
        del columns[names[0]]
    map_columns(_cache_cast, columns.values(), len(grid))
    if layout is not None:
        text_names = categorical_names | set(layout.text)
    else:
        text_names = categorical_names | {name for name, column in columns.items() if not column.is_numeric}
        if target and _has_codes(columns[target]):
            text_names.add(target)

    numeric_columns = {name: column for name, column in columns.items() if name not in text_names}
    decimals = _choose_decimals(numeric_columns, decimal, separator if width > 1 else None, layout)
    table = _convert_numbers(numeric_columns, decimals, separator, layout, path, grid.line_numbers)
    date_orders = dict(layout.date_orders) if layout else {}
    for name, column in columns.items():
        if name in text_names:
            dates = {} if name in verbatim_names else _convert_dates(name, column, date_orders, path)
            table[name] = _convert_text(column, dates, layout is None and name not in verbatim_names)
        elif not is_test_file and name not in verbatim_names and DATE_NAME.fullmatch(name):
            table[name] = _convert_serial_dates(table[name])
    frame = pandas.DataFrame(
        {name: table[name] for name in columns}, pandas.Index(grid.line_numbers, name="line"), copy=False
    )
    if is_test_file and empty_rows:
        # Spreadsheets pad a table with empty rows. Only those before the last sample would shift the output.
        lines = [
            line
            for line, count in empty_rows.items()
            if count >= width and header_line < line < frame.index[-1]
        ]
        frame = frame.reindex(frame.index.union(lines).rename("line"))
    return frame, layout or Layout(
        names=list(columns),
        target=target,
        text=[name for name, dtype in frame.dtypes.items() if dtype.kind != "f"],
        categorical=sorted(categorical_names),
        missing=list(missing),
        decimals=decimals,
        date_orders=date_orders,
        separator=separator,
        has_header=header_cells is not None,
    )


def _is_index(column: TextColumn) -> bool:
    """Whether an unnamed first column holds row labels, as pandas and R write them."""
    if (values := column.cast_numbers(".")) is not None:
        return bool((values % 1 == 0).all())
    return not column.is_numeric and len(column.counts) == len(column.cells)


def _cache_cast(column: TextColumn) -> None:
    if column.cast_numbers(".") is None:
        column.cast_numbers(",")


def _parse_header(cells: list[str], path: FilePath) -> list[str]:
    # pandas writes numbered columns after an unnamed index, whose default name "1" would be a duplicate.
    prefix = "unnamed " if "1" in cells else ""
    names = [cell or f"{prefix}{position}" for position, cell in enumerate(cells, 1)]
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(
            f"{path} has several columns named {duplicates[0]!r}. Rename one, or set the header option."
        )
    return names


def _get_default_names(width: int, path: FilePath, layout: Layout | None) -> list[str]:
    if layout is None:
        return [str(position) for position in range(1, width + 1)]
    features = [name for name in layout.names if name != layout.target]
    if width not in (len(layout.names), len(features)):
        raise ValueError(
            f"{path} has {width} columns and no header, but the model has {len(features)} features."
        )
    return layout.names if width == len(layout.names) else features


def _has_codes(column: TextColumn) -> bool:
    """Whether some label, such as `007` or `true`, would not round-trip through float64."""
    return any(
        re.fullmatch(r"0\d+|\d{16,}", token) or token.lower() in BOOLEAN_TOKENS for token in column.counts
    )


def _convert_dates(
    name: str, column: TextColumn, date_orders: dict[str, str], path: FilePath
) -> dict[str, str]:
    """Map each token to ISO 8601, if all are dates. `date_orders` gives and records the field order."""
    mappings = parse_dates(column.counts, date_orders.get(name))
    dates = next(iter(mappings.values()), {})
    if any(mapping != dates for mapping in mappings.values()):
        fields = "the day, the month or the year" if "ymd" in mappings else "the day or the month"
        raise ValueError(
            f"{path}: dates such as {next(iter(dates))!r} in column {name!r} may have {fields} first. "
            "Write them as YYYY-MM-DD, or set the categorical option."
        )
    if len(mappings) == 1:
        [date_orders[name]] = mappings
    return dates


def _convert_serial_dates(values: Any) -> Any:
    """Return ISO 8601 text if each value is a plausible serial date or NaN, and otherwise `values`."""
    dates = {value: convert_serial_date(value) for value in np.unique(values[~np.isnan(values)]).tolist()}
    return pandas.Series(values).map(dates).array if dates and all(dates.values()) else values


def _convert_text(column: TextColumn, dates: dict[str, str], composes_accents: bool) -> Any:
    def convert_token(token: str) -> Any:
        if column.is_blank(token):
            return np.nan
        return dates.get(token) or (unicodedata.normalize("NFC", token) if composes_accents else token)

    return column.map_tokens(convert_token, object)


def _choose_decimals(
    columns: dict[str, TextColumn], decimal: str | None, separator: str | None, layout: Layout | None
) -> dict[str, str]:
    """Return the decimal mark of each column for which the option, `layout` or the cells determine one."""
    if decimal:
        return dict.fromkeys(columns, decimal)
    inferred = {name: mark for name, column in columns.items() if (mark := column.inferred_decimal)}
    # Another separator, or a cell that the stored mark cannot parse, shows that the file has another locale.
    is_same_locale = layout and separator in (None, layout.separator)
    stored = layout.decimals if layout and is_same_locale else {}
    if any(stored.get(name, mark) != mark for name, mark in inferred.items()):
        stored = {}
    marks = set(inferred.values())
    return (dict.fromkeys(columns, *marks) if len(marks) == 1 else inferred) | stored


def _convert_numbers(
    columns: dict[str, TextColumn],
    decimals: dict[str, str],
    separator: str,
    layout: Layout | None,
    path: FilePath,
    line_numbers: Integers,
) -> dict[str, Any]:
    def create_error(name: str, token: str, cause: str) -> ValueError:
        line = line_numbers[columns[name].find_token(token)]
        return ValueError(f"{path}, line {line}: {token[:40]!r} in column {name!r} {cause}")

    result = {}
    for name, column in columns.items():
        mark = decimals.get(name)
        if mark is None:
            # Semicolons suggest a locale in which a point may be a thousands separator.
            may_group_with_points = separator == ";" or (layout and layout.decimals.get(name) == ",")
            ambiguous_pattern = "[.,]" if may_group_with_points else ","
            is_plain = not may_group_with_points and column.cast_numbers(".") is not None
            for token in () if is_plain else column.iter_punctuated_tokens():
                if re.search(ambiguous_pattern, token) and is_number(token):
                    cause = "may have a decimal mark or a thousands separator. Set the decimal option."
                    raise create_error(name, token, cause)
        if (values := column.cast_numbers(mark or ".")) is not None:
            result[name] = values
            continue
        numbers = column.parse_numbers(mark or ".")
        for token, number in numbers.items():
            if number is None:
                cause = "is not a number. Correct it, or set the missing or the categorical option."
                if is_number(token):
                    cause = f"is not a number with the decimal mark {mark!r}, which the other cells use."
                raise create_error(name, token, cause)
        result[name] = column.map_tokens(numbers.get, float)  # None becomes NaN
    return {
        name: mask_missing_numbers(values, columns[name].missing, decimals.get(name, "."))
        for name, values in result.items()
    }
