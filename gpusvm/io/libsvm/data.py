"""LIBSVM's data format: a label, then `index:value` for each feature that is not zero."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import scipy.sparse

from gpusvm.io.libsvm.row_reader import LineSyntaxError, scan_rows
from gpusvm.io.libsvm.row_writer import write_rows
from gpusvm.io.streams import FilePath, read_text, write_text
from gpusvm.utils.arrays import Floats, Integers, Matrix, compute_offsets, convert_to_host, to_sparse
from gpusvm.utils.validation import MAX_FEATURES, MAX_INDEX, check_matrix, check_targets

CHUNK_CHARACTERS = 1 << 20
"""Characters that one thread scans at a time."""


@dataclass(frozen=True)
class Rows:
    """The rows of a file. A feature's column in `X` is its file index, so no index base is assumed."""

    X: scipy.sparse.csr_array
    leading_values: Floats
    """The numbers before each row's entries: its label, or a support vector's coefficients."""
    path: FilePath
    line_numbers: Integers

    @property
    def y(self) -> Floats:
        return self.leading_values.reshape(-1)

    def create_error(self, row: Any, cause: str) -> ValueError:
        return ValueError(f"{self.path}, line {self.line_numbers[row]}: {cause}")

    def find_row(self, entry: Any) -> int:
        """Return the row that contains `X.data[entry]`."""
        return int(self.X.indptr.searchsorted(entry, "right")) - 1

    def get_class_labels(self, hint: str) -> Integers:
        invalid = np.flatnonzero((self.y != np.round(self.y)) | (abs(self.y) > MAX_INDEX))
        if len(invalid):
            label = self.y[invalid[0]]
            raise self.create_error(
                invalid[0], f"the class label {label:.15g} is not a 32-bit integer. {hint}"
            )
        return self.y.astype(np.int64)

    def get_features(self, zero_based: bool, n_features: int | None = None) -> scipy.sparse.csr_array:
        """Return the matrix whose first column is file index 0 if `zero_based`, and otherwise index 1."""
        columns = self.X.indices - (not zero_based)
        if columns.min(initial=0) < 0:
            raise self.create_error(
                self.find_row(columns.argmin()), "index 0 is used, but the zero-based option is not set."
            )
        width = int(columns.max(initial=0)) + 1
        if width > (n_features or MAX_FEATURES):
            limit = f"the {n_features} features expected" if n_features else f"the limit of {MAX_FEATURES:,}"
            raise self.create_error(
                self.find_row(columns.argmax()), f"index {self.X.indices.max()} is beyond {limit}."
            )
        shape = len(self.line_numbers), n_features or width
        return scipy.sparse.csr_array((self.X.data, columns, self.X.indptr), shape)

    def get_kernel_matrix(self, min_width: int = 0) -> Floats:
        """Return the dense rows of a precomputed kernel. Column 0 holds the serial numbers."""
        width = max(self.X.shape[1], min_width)
        counts = np.diff(self.X.indptr)
        if len(short_rows := np.flatnonzero(counts < width)):
            raise self.create_error(
                short_rows[0],
                f"a row of a precomputed kernel needs 0:serial_number and every index from 1 to {width - 1}, "
                f"zeros included, but this has {counts[short_rows[0]]} of those {width} entries.",
            )
        return self.X.data.reshape(len(self.y), width)


def read_libsvm(
    path: FilePath, *, n_features: int | None = None, zero_based: bool = False
) -> tuple[scipy.sparse.csr_array, Floats]:
    """Read the features and labels of a LIBSVM data file.

    Parameters
    ----------
    path : str or path-like
        The file, plain or compressed (.gz, .bz2, .xz).
    n_features : int, default=None
        The number of columns of `X`; by default, that of the largest index. For a test file, pass the number
        of columns of the training data.
    zero_based : bool, default=False
        Whether the first column is index 0. The base is never inferred: if False, index 0 is an error.

    Returns
    -------
    X : scipy.sparse.csr_array of shape (n_samples, n_features)
        The features, as float64.
    y : ndarray of shape (n_samples,)
        The labels, as float64.

    Examples
    --------
    >>> from pathlib import Path
    >>> from gpusvm.io import read_libsvm
    >>> _ = Path("train").write_text("1 1:0.5 3:2\\n-1 2:4\\n")
    >>> X, y = read_libsvm("train")
    >>> X.toarray().tolist(), y.tolist()
    ([[0.5, 0.0, 2.0], [0.0, 4.0, 0.0]], [1.0, -1.0])
    """
    rows = read_rows(path)
    return rows.get_features(zero_based, n_features), rows.y


def write_libsvm(X: Any, y: Any, path: FilePath, *, zero_based: bool = False) -> None:
    """Write a LIBSVM data file, with enough digits for every float64 to round-trip.

    Parameters
    ----------
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The features, on the host or a GPU.
    y : array-like of shape (n_samples,)
        The numeric labels.
    path : str or path-like
        The output file, which is replaced atomically. It is compressed if it ends in .gz, .bz2 or .xz.
    zero_based : bool, default=False
        Whether the first column is written as index 0 instead of index 1.

    Returns
    -------
    None

    Examples
    --------
    >>> from pathlib import Path
    >>> from gpusvm.io import write_libsvm
    >>> write_libsvm([[0.5, 0, 2]], [1], "train")
    >>> Path("train").read_text().split()
    ['1', '1:0.5', '3:2']
    """
    X = check_matrix(convert_to_host(X))
    labels = check_targets(y, X.shape[0]).reshape(X.shape[0], -1)
    if labels.shape[1] > 1:
        raise ValueError(f"A LIBSVM file has one label per row, but y has {labels.shape[1]} columns.")
    with write_text(path) as file:
        write_rows(file, labels, convert_to_indexed(X, zero_based))


def convert_to_indexed(X: Matrix, zero_based: bool) -> scipy.sparse.csr_array:
    """Shift each column of `X` to its file index. This is the inverse of `Rows.get_features`."""
    X = to_sparse(X)
    shift = not zero_based
    if X.shape[1] + shift - 1 > MAX_INDEX:
        raise ValueError(f"There are {X.shape[1]:,} features, but LIBSVM's largest index is {MAX_INDEX:,}.")
    return scipy.sparse.csr_array((X.data, X.indices + shift, X.indptr), (X.shape[0], X.shape[1] + shift))


def read_rows(path: FilePath) -> Rows:
    with read_text(path) as file:
        rows = parse_rows(iter_chunks(file, 1), path, 1, diagnose_line)
    if not len(rows.y):
        raise ValueError(f"{path} has no rows of data.")
    if not (is_finite := np.isfinite(rows.y)).all():
        row = is_finite.argmin()
        raise rows.create_error(row, f"the label is {rows.y[row]}, not a finite number.")
    return rows


def iter_chunks(file: IO[str], line_number: int) -> Iterator[tuple[str, int]]:
    """Yield chunks of complete lines with their first line numbers. `file` is positioned at `line_number`."""
    while text := file.read(CHUNK_CHARACTERS) + file.readline():
        yield text, line_number
        line_number += text.count("\n")


def iter_data_lines(file: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Yield the line number and text of each line that is neither blank nor a comment."""
    return ((line_number, line) for line_number, line in enumerate(file, 1) if line.lstrip()[:1] not in "#")


def parse_rows(
    chunks: Iterable[tuple[str, int]], path: FilePath, leading_count: int, diagnose: Callable[[str], str]
) -> Rows:
    """Parse `chunks` in parallel. `diagnose` returns the error message for an invalid line."""
    try:
        with ThreadPoolExecutor(os.cpu_count(), "gpusvm") as pool:
            parts = list(pool.map(lambda chunk: scan_rows(chunk[0], chunk[1], leading_count), chunks))
    except LineSyntaxError as error:
        raise ValueError(f"{path}, line {error.line_number}: {diagnose(error.text)}") from None
    parts = parts or [scan_rows("", 1, leading_count)]
    leading_values, values, indices, entry_counts, line_numbers = map(
        np.concatenate, zip(*parts, strict=True)
    )
    shape = len(line_numbers), int(indices.max(initial=0)) + 1
    indptr = compute_offsets(entry_counts).astype(np.int32 if len(values) <= MAX_INDEX else np.int64)
    X = scipy.sparse.csr_array((values, indices, indptr), shape)
    rows = Rows(X, leading_values.reshape(len(line_numbers), leading_count), path, line_numbers)
    if not (is_finite := np.isfinite(values)).all():
        entry = is_finite.argmin()
        raise rows.create_error(
            rows.find_row(entry), f"feature {indices[entry]} is {values[entry]}, not a finite number."
        )
    return rows


def diagnose_line(line: str) -> str:
    """Return the reason why `line` is not valid LIBSVM data."""
    if "\0" in line:
        return "this is not UTF-8 text. A compressed file's name must end in .gz, .bz2 or .xz."
    label, *entries = line.partition("#")[0].split() or [line]
    if re.search(r"[,;]\s*\d+:", line):
        return "the features are separated by commas or semicolons, instead of spaces or tabs."
    if ":" not in line and (len(re.findall("[,;]", line)) > 1 or (len(entries) > 1 and is_float(label))):
        return "this is a title or a row of a table, not LIBSVM data. For tables, see `gpusvm auto`."
    if not is_float(label):
        if re.fullmatch(r"[+-]?\d+(,\d+)+", label):
            return (
                f"the label {_quote_token(label)} has a decimal comma, or is several labels. Use one number."
            )
        if ":" in label and label[0].isdigit():
            return "the label is missing. In a test file, any number can be the placeholder."
        return f"the label {_quote_token(label)} is not a number. If this line is a title, put # before it."
    if entries and entries[0].startswith("qid:"):
        del entries[0]
    previous_index = -1
    for entry in entries:
        index, _, value = entry.partition(":")
        if not value:
            return f"{_quote_token(entry)} is not `index:value`. The line may be truncated."
        if not re.fullmatch(r"\+?[0-9]{1,10}", index) or int(index) > MAX_INDEX:
            return f"the index {_quote_token(index)} is not an integer from 0 to {MAX_INDEX:,}."
        if not is_float(value):
            has_comma = is_float(value.replace(",", "."))
            return f"{_quote_token(entry)} has " + (
                "a decimal comma. Use points." if has_comma else "no number."
            )
        if int(index) <= previous_index:
            return f"index {index} follows index {previous_index}, but indices must ascend."
        previous_index = int(index)
    if space := re.search(r"[^\S \t]", line):
        return f"{space[0]!r} is used as a separator. Use spaces or tabs."
    return "this is not a label followed by `index:value` for each feature."


def is_float(text: str) -> bool:
    try:
        float(text.encode())
    except ValueError:
        return False
    return True


def _quote_token(text: str) -> str:
    return repr(text if len(text) <= 40 else f"{text[:37]}...")
