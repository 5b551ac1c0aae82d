"""Reading and writing the range files of `svm-scale`."""

from typing import IO, Any

import numpy as np

from gpusvm.io.libsvm.data import iter_data_lines
from gpusvm.io.libsvm.ranges import Interval, Ranges
from gpusvm.io.streams import FilePath, read_text, write_text
from gpusvm.utils.validation import MAX_INDEX


def read_ranges(path: FilePath) -> Ranges:
    """Read a range file, as written by `svm-scale -s` or `write_ranges`.

    Parameters
    ----------
    path : str or path-like
        The file, plain or compressed (.gz, .bz2, .xz).

    Returns
    -------
    ranges : Ranges

    Examples
    --------
    >>> from pathlib import Path
    >>> from gpusvm.io import read_ranges
    >>> _ = Path("range").write_text("x\\n0 1\\n1 10 30\\n")
    >>> read_ranges("range").transform([[15]]).toarray().tolist()
    [[0.25]]
    """
    with read_text(path) as file:
        lines = [(number, line.partition("#")[0].split()) for number, line in iter_data_lines(file)]

    def parse_numbers(position: int, fields: str) -> list[float]:
        if position >= len(lines):
            raise ValueError(f"{path} is not a complete range file: it ends before `{fields}`.")
        line_number, tokens = lines[position]
        try:
            values = [float(token) for token in tokens]
        except ValueError:
            values = []
        if len(values) != len(fields.split()) or not np.isfinite(values).all() or values[-2] > values[-1]:
            expected = f"expected `{fields}`: finite numbers with decimal points, the last two in order."
            raise ValueError(f"{path}, line {line_number}: {expected}")
        return values

    def parse_interval(position: int, fields: str = "lower upper") -> Interval:
        low, high = parse_numbers(position, fields)
        return low, high

    start = 3 if lines and lines[0][1] == ["y"] else 0
    targets = (parse_interval(1), parse_interval(2, "minimum maximum")) if start else (None, None)
    if start >= len(lines) or lines[start][1] != ["x"]:
        raise ValueError(
            f"{path} is not a range file: the line `x` must come first, or follow the `y` section."
        )
    limits = parse_interval(start + 1)
    body = range(start + 2, len(lines))
    features = [parse_numbers(position, "index minimum maximum") for position in body]
    indices, minima, maxima = np.reshape(features, (-1, 3)).T
    invalid = np.flatnonzero((np.diff(indices, prepend=-1) <= 0) | (indices % 1 > 0) | (indices > MAX_INDEX))
    if len(invalid):
        line_number = lines[body[invalid[0]]][0]
        raise ValueError(
            f"{path}, line {line_number}: indices must be ascending integers up to {MAX_INDEX:,}."
        )
    is_varying = minima < maxima
    try:
        return Ranges(
            limits, indices[is_varying].astype(np.int64), minima[is_varying], maxima[is_varying], *targets
        )
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def write_ranges(ranges: Ranges, path: FilePath) -> None:
    """Write a range file for `svm-scale -r` or `read_ranges`.

    Parameters
    ----------
    ranges : Ranges
        The scaling to store.
    path : str or path-like
        The output file, which is replaced atomically. It is compressed if it ends in .gz, .bz2 or .xz.

    Returns
    -------
    None

    Examples
    --------
    >>> from pathlib import Path
    >>> from gpusvm.io import Ranges, write_ranges
    >>> write_ranges(Ranges.of([[10], [30]]), "range")
    >>> Path("range").read_text().splitlines()
    ['x', '-1 1', '1 10 30']
    """
    with write_text(path) as file:
        if ranges.target_limits is not None:
            _write_section(file, "y", [ranges.target_limits, ranges.target_range])
        features = zip(ranges.indices, ranges.minima, ranges.maxima, strict=True)
        _write_section(file, "x", [ranges.limits, *features])


def _write_section(file: IO[str], name: str, rows: list[Any]) -> None:
    file.write(f"{name}\n")
    file.writelines(" ".join(f"{number:.17g}" for number in row) + "\n" for row in rows)
