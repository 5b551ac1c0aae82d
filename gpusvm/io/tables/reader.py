"""Reading CSV, TSV and Parquet files into data frames of numeric and text columns."""

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpusvm.io.streams import COMPRESSORS, FilePath
from gpusvm.io.tables.schema import Layout, find_column, match_layout
from gpusvm.utils.tokens import BLANK_TOKENS

if TYPE_CHECKING:
    from pandas import DataFrame

PARQUET_SUFFIXES = (".parquet", ".pq")
TEXT_SUFFIXES = (".csv", ".tsv", ".tab")


def is_table(path: FilePath) -> bool:
    """Whether the suffix of `path`, ignoring compression, is that of a table format."""
    name = Path(path)
    name = name.with_suffix("") if name.suffix.lower() in COMPRESSORS else name
    return name.suffix.lower() in PARQUET_SUFFIXES + TEXT_SUFFIXES


def read_table(
    path: FilePath,
    *,
    target: str | None = None,
    header: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
    categorical: Collection[str] = (),
    missing: Collection[str] = (),
    layout: Layout | None = None,
) -> "DataFrame":
    """Read a CSV, TSV or Parquet file into a data frame. Requires `gpusvm[tables]`.

    An ambiguous file raises a `ValueError` that names the option to set. `target` and `categorical` identify
    a column by name, or by position as a string: "1" is the first and "-1" the last.

    Parameters
    ----------
    path : str or path-like
        Parquet if it ends in .parquet or .pq. Otherwise delimited text, plain or compressed (.gz, .bz2, .xz).
    target : str, default=None
        The label column. In it, codes such as `007` and words such as `true` stay text.
    header : bool, default=None
        Whether the first row holds the column names; detected if None. The default names are "1", "2", ...
    separator : str, default=None
        The character between cells; detected if None.
    decimal : {".", ","}, default=None
        The decimal mark; detected if None.
    encoding : str, default="utf-8-sig"
        The text encoding. The default is UTF-8 with an optional byte-order mark.
    categorical : collection of str, default=()
        Columns to keep as text, even if they hold numbers or dates.
    missing : collection of str, default=()
        Tokens for a missing value, in addition to the default ones.
    layout : Layout, default=None
        The schema of a training table: columns, types, decimal marks, date orders and missing-value tokens.
        The target column may be absent, other columns are dropped from delimited text, and a row of empty
        cells before the last sample is a sample.

    Returns
    -------
    table : pandas.DataFrame of shape (n_samples, n_columns)
        Columns of float64 or text, with NaN for missing values. The index holds line numbers, or for Parquet
        row numbers, from 1.

    Examples
    --------
    >>> from pathlib import Path
    >>> from gpusvm.io import read_table
    >>> _ = Path("plants.csv").write_text("height;soil\\n1,5;clay\\n?;sand\\n")
    >>> read_table("plants.csv").to_dict("list")
    {'height': [1.5, nan], 'soil': ['clay', 'sand']}
    """
    options = target, header, separator, decimal, encoding, categorical, missing, layout
    return read_table_and_layout(path, *options, is_test_file=layout is not None)[0]


def read_table_and_layout(
    path: FilePath,
    target: str | None,
    header: bool | None,
    separator: str | None,
    decimal: str | None,
    encoding: str,
    categorical: Collection[str],
    missing: Collection[str],
    layout: Layout | None = None,
    is_test_file: bool = False,
) -> tuple["DataFrame", Layout]:
    """Return the result of `read_table`, and `layout` or else the inferred one.

    With `is_test_file`, rows of empty cells are samples, and the model converts any serial dates.
    """
    try:
        from gpusvm.io.tables.text import read_text_table
    except ImportError as error:
        raise ImportError("Tables need pandas and pyarrow: install gpusvm[tables].") from error

    if layout:
        missing = [*missing, *layout.missing]
    if Path(path).suffix.lower() in PARQUET_SUFFIXES:
        return _read_parquet(path, target, categorical, missing, layout)
    return read_text_table(
        path, target, header, separator, decimal, encoding, categorical, missing, layout, is_test_file
    )


def _read_parquet(
    path: FilePath,
    target: str | None,
    categorical: Collection[str],
    missing: Collection[str],
    layout: Layout | None,
) -> tuple["DataFrame", Layout]:
    import pandas

    from gpusvm.io.tables.cells import mask_missing_numbers

    with open(path, "rb") as file:
        try:
            table = pandas.read_parquet(file)
        except (ValueError, OSError) as error:
            raise ValueError(f"{path} is not a readable Parquet file: {error}") from error
    if index_names := [name for name in table.index.names if name is not None and name not in table]:
        table = table.reset_index(index_names)
    table.index = pandas.RangeIndex(1, len(table) + 1, name="row")
    table.columns = match_layout(list(map(str, table)), layout, path)
    categorical_names = {find_column(table, key, path) for key in categorical}
    text_names = categorical_names | ({*layout.text, *layout.verbatim_names} if layout else set())
    if not layout and target:
        target = find_column(table, target, path)
        if pandas.api.types.is_bool_dtype(table[target]):
            text_names.add(target)
    for name in table:
        column = table[name]
        if name not in text_names and pandas.api.types.infer_dtype(column) in ("decimal", "boolean"):
            column = column.astype("Float64")
        if name not in text_names and pandas.api.types.is_numeric_dtype(column):
            table[name] = mask_missing_numbers(column.astype(float), missing)
        else:
            column = column.astype(object).map(_convert_to_text, na_action="ignore")
            table[name] = column.mask(column.isin([*BLANK_TOKENS, *missing]))
    text = [name for name, dtype in table.dtypes.items() if dtype.kind != "f"]
    return table, layout or Layout(list(table), target, text, sorted(categorical_names), list(missing))


def _convert_to_text(value: Any) -> str:
    """Format `value` as in a CSV file. Drop `.0`, since an integer column with missing values is float."""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value).strip()
