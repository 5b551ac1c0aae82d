"""A column of text cells in Arrow, and its conversion to numbers, dates or categories."""

from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pandas
import pyarrow
import pyarrow.compute as arrow

from gpusvm.utils.column_types import NUMBER_PATTERNS, is_missing_number, is_numeric_column, parse_number
from gpusvm.utils.tokens import BLANK_TOKENS, MISSING_NUMBER_TOKENS

TEXT = pyarrow.large_string()
NULL_TOKENS = [
    *BLANK_TOKENS,
    *(recase(token) for token in MISSING_NUMBER_TOKENS for recase in (str, str.upper, str.title)),
    "NaN",
]
"""The missing values that `cast_numbers` recognises. Its comparison is case-sensitive."""
AMBIGUOUS_NUMBER = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
SAMPLE_CELLS = 100
MIN_PARALLEL_ROWS = 10_000


def mask_missing_numbers(values: Any, missing: Collection[str], decimal: str = ".") -> Any:
    """Replace the values that equal a numeric token of `missing` with NaN, so that -999 matches -999.0."""
    if not missing:
        return values
    markers = [
        parse_number(token, decimal) or parse_number(token, ".")
        for token in missing
        if not token.isalpha()  # parse_number accepts true and false
    ]
    return np.where(np.isin(values, np.array(markers, float)), np.nan, values)


def map_columns(function: Callable[[Any], Any], columns: Collection[Any], row_count: int) -> list[Any]:
    """Apply `function` to each column. Long columns use a thread pool, since Arrow releases the GIL."""
    if row_count < MIN_PARALLEL_ROWS:
        return list(map(function, columns))
    with ThreadPoolExecutor(pyarrow.cpu_count(), "gpusvm") as pool:
        return list(pool.map(function, columns))


@dataclass(frozen=True)
class TextColumn:
    """The whitespace-trimmed cells of a column. `missing` lists additional tokens for a missing value."""

    cells: Any
    """A chunked Arrow string array. Only its distinct tokens become Python objects."""
    missing: Collection[str] = ()
    _casts: dict[str, np.ndarray | None] = field(default_factory=dict, init=False)

    def is_blank(self, token: str) -> bool:
        return token in BLANK_TOKENS or token in self.missing

    def is_missing_number(self, token: str) -> bool:
        return is_missing_number(token) or token in self.missing

    def cast_numbers(self, decimal: str) -> np.ndarray | None:
        """The fast path: return the values if every cell is a float literal or missing, and else None."""
        if decimal not in self._casts:
            self._casts[decimal] = None
            with suppress(ValueError):
                if len(self.cells) > 10 * SAMPLE_CELLS:  # Arrow does not stop at the first error
                    self._cast_cells(self.cells[:SAMPLE_CELLS], decimal)
                values = self._cast_cells(self.cells, decimal)
                if not (np.isinf(values).any() or np.isnan(values).all()):
                    self._casts[decimal] = values
        return self._casts[decimal]

    def _cast_cells(self, cells: Any, decimal: str) -> np.ndarray:
        if decimal == "." and not self.missing:
            with suppress(ValueError):  # a column without missing values needs no search for them
                cells[:SAMPLE_CELLS].cast(pyarrow.float64())
                return cells.cast(pyarrow.float64()).to_numpy()
        is_null = arrow.is_in(cells, pyarrow.array([*NULL_TOKENS, *self.missing], TEXT))
        if arrow.any(is_null).as_py():
            cells = arrow.if_else(is_null, None, cells)
        if decimal == ",":  # a point is then a thousands separator, so the cast must reject it
            cells = arrow.replace_substring(arrow.replace_substring(cells, ".", "_"), ",", ".")
        return cells.cast(pyarrow.float64()).to_numpy()

    @cached_property
    def _dictionary(self) -> tuple[list[str], np.ndarray]:
        """The distinct tokens in order of appearance, and each cell's index into them."""
        encoded = self.cells.dictionary_encode().combine_chunks()
        return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()

    def find_token(self, token: str) -> int:
        """Return the index of the first cell that equals `token`, or −1."""
        return self.cells.index(token).as_py()

    def count_token(self, token: str) -> int:
        return arrow.sum(arrow.equal(self.cells, token)).as_py()

    def map_tokens(self, convert: Callable[[str], Any], dtype: type) -> Any:
        """Return the converted cells as a pandas array, whose type for text depends on the pandas version."""
        tokens, indices = self._dictionary
        return pandas.Series(np.array([convert(token) for token in tokens], dtype)).array.take(indices)

    @cached_property
    def counts(self) -> dict[str, int]:
        """The frequency of each token that is not a missing number."""
        tokens, indices = self._dictionary
        counts = zip(tokens, np.bincount(indices).tolist(), strict=True)
        return {token: count for token, count in counts if not self.is_missing_number(token)}

    @cached_property
    def _point_numbers(self) -> dict[str, float | None]:
        return {token: parse_number(token, ".") for token in self.counts}

    def parse_numbers(self, decimal: str) -> dict[str, float | None]:
        """Return the value of each token in `counts`, or None where it is not a number."""
        if decimal == ".":
            return self._point_numbers
        return {token: parse_number(token, decimal) for token in self.counts}

    @property
    def is_numeric(self) -> bool:
        """Whether the column holds numbers, apart from a few words that are then reported as errors."""
        if any(self.cast_numbers(decimal) is not None for decimal in NUMBER_PATTERNS):
            return True
        if not self.counts:  # without any number, a token such as NA is a category
            return not any(token.isalpha() and token.lower() != "nan" for token in self._dictionary[0])
        unparsed = (token for token, number in self._point_numbers.items() if number is None)
        words = [token for token in unparsed if parse_number(token, ",") is None]
        return is_numeric_column(self.counts, words, imputes_words=False)

    @cached_property
    def inferred_decimal(self) -> str | None:
        """The decimal mark of the first token that is a number with exactly one of the two marks."""
        leading = (token for token in self.cells[:3].to_pylist() if not self.is_blank(token))
        for token in chain(leading, self.iter_punctuated_tokens(skips_ambiguous=True)):
            decimals = [decimal for decimal in NUMBER_PATTERNS if parse_number(token, decimal) is not None]
            if len(decimals) == 1:
                return decimals[0]
        return None

    def iter_punctuated_tokens(self, skips_ambiguous: bool = False) -> Iterator[str]:
        """Yield the tokens that contain a point or a comma. Most callers stop within `SAMPLE_CELLS`."""
        for cells in self.cells[:SAMPLE_CELLS], self.cells[SAMPLE_CELLS:]:
            # Searching the raw bytes is much faster than a regular expression on a column of integers.
            buffers = (bytes(chunk.buffers()[2] or b"") for chunk in cells.chunks)
            if not any(b"." in data or b"," in data for data in buffers):
                continue
            tokens = cells.unique()
            if skips_ambiguous:
                tokens = tokens.filter(arrow.invert(arrow.match_substring_regex(tokens, AMBIGUOUS_NUMBER)))
            tokens = tokens.filter(arrow.match_substring_regex(tokens, "[.,]")).to_pylist()
            yield from (token for token in tokens if not self.is_blank(token))
