"""Classifying the columns of an in-memory table as numeric, categorical or unused.

Only each column's type is stored. Statistics of the values are learned per fold, by `Encoder`.
"""

import math
import re
from dataclasses import dataclass
from numbers import Real
from types import NoneType
from typing import Any

import numpy as np

from gpusvm.utils.arrays import Floats
from gpusvm.utils.column_types import (
    ISO_DATE,
    MAX_CATEGORY_CODES,
    convert_serial_date,
    find_respellings,
    is_numeric_column,
    normalise_spelling,
    parse_literal,
)
from gpusvm.utils.tokens import BLANK_TOKENS

NUMBER, CATEGORY, UNUSED = "number", "category", "unused"
NUMERIC_DTYPE_KINDS = "biufMm"
NULL_TOKENS = BLANK_TOKENS | {"nan", "NaN", "NaT", "<NA>"}
"""Includes the string forms of NumPy's and pandas' missing values."""
IDENTIFIER_NAME = re.compile(
    r"(?i:(.*[ _.-])?(id|uuid|key)|index|unnamed: 0|row[ _]?(number|no)?)|.*[a-z]I[dD]"
)


@dataclass(frozen=True)
class Column:
    """The inferred type of one column of the training table."""

    name: str
    kind: str
    """"number", "category" or "unused"."""
    note: str = ""
    """Why the column is unused, or how its values are converted."""
    missing: int = 0
    """The number of missing values."""
    labels: tuple[str, ...] = ()
    """The categories, where "" is a missing value. In a numeric column, the words treated as missing."""
    is_doubtful: bool = False
    """Whether `fit` names the column in a warning."""
    is_date: bool | None = None
    """Whether a numeric column holds dates. None in state version 1, whose input is not checked."""
    matches_respellings: bool = False
    """Whether an unseen category matches a label in another spelling. False in state version 1."""

    def convert_values(self, values: np.ndarray) -> Floats:
        """Return numbers with NaN where missing, or indices into `labels` with −1 for an unseen category."""
        is_numeric = values.dtype.kind in NUMERIC_DTYPE_KINDS
        is_same_type = self.is_date in (None, values.dtype.kind == "M")
        if self.kind == NUMBER and is_numeric and is_same_type:
            numbers = _convert_to_float(values)
        else:
            tokens, indices = _factorise_values(values)
            if self.kind == CATEGORY:
                return np.array(self._find_codes(tokens), float)[indices]
            numbers = np.array([self._parse_token(token) for token in tokens])[indices]
        if np.isinf(numbers).any():
            raise ValueError(f"Column {self.name!r} contains infinity. Use NaN for a missing value.")
        return numbers

    def _find_codes(self, tokens: list[str]) -> list[int]:
        codes = {label: code for code, label in enumerate(self.labels)}
        if self.matches_respellings and (unseen := set(tokens) - codes.keys()):
            codes_by_key: dict[str, int] = {}
            for label, code in codes.items():
                key = _normalise_category(label)
                codes_by_key[key] = -1 if key in codes_by_key else code
            codes |= {token: codes_by_key.get(_normalise_category(token), -1) for token in unseen}
        return [codes.get(token, -1) for token in tokens]

    def _parse_token(self, token: str) -> float:
        number = math.nan if token in self.labels else parse_literal(token)
        if number is not None and not math.isnan(number) and self.is_date not in (None, _is_date(token)):
            date = convert_serial_date(number) if self.is_date else None
            number = parse_literal(date) if date else None
        if number is None:
            training_type = "held dates" if self.is_date else "was numeric"
            raise ValueError(f"Column {self.name!r} {training_type} in training, but now contains {token!r}.")
        return number


def infer_column_type(name: str, values: np.ndarray, is_category: bool) -> Column:
    """Classify a training column. `is_category` is set by `categorical` or by the column's dtype."""
    if not is_category and values.dtype.kind in NUMERIC_DTYPE_KINDS:
        note = "times, in seconds" if values.dtype.kind in "Mm" else ""
        return _describe_numeric_column(name, _convert_to_float(values), note, values.dtype.kind == "M")
    tokens, indices = _factorise_values(values)
    counts = dict(zip(tokens, np.bincount(indices).tolist(), strict=True))
    if not is_category:
        parsed = {token: parse_literal(token) for token in tokens}
        words = tuple(token for token, number in parsed.items() if number is None)
        present = {
            token: counts[token]
            for token, number in parsed.items()
            if number is None or not math.isnan(number)
        }
        if is_numeric_column(present, words, imputes_words=True):
            numbers = np.array(list(parsed.values()), float)[indices]  # None becomes NaN
            note = f"words such as {words[0]!r} are treated as missing" if words else ""
            return _describe_numeric_column(
                name, numbers, note, any(map(_is_date, present.keys() - words)), words
            )
        for variant, token in find_respellings(counts).items():
            counts[token] += counts.pop(variant)
        tokens = list(counts)
    missing_count = counts.get("", 0)
    if len(tokens) == 1:
        return Column(name, UNUSED, "empty" if missing_count else "constant", missing_count)
    singleton_count = list(counts.values()).count(1)
    if not is_category and singleton_count > max(MAX_CATEGORY_CODES, (len(values) - missing_count) / 2):
        is_text = np.mean([len(token.split()) for token in tokens]) >= 4
        return Column(name, UNUSED, "free text" if is_text else "identifier", missing_count, is_doubtful=True)
    return Column(name, CATEGORY, "", missing_count, tuple(tokens), matches_respellings=True)


def _describe_numeric_column(
    name: str, numbers: Floats, note: str, is_date: bool, words: tuple[str, ...] = ()
) -> Column:
    present = numbers[~np.isnan(numbers)]
    missing_count = len(numbers) - len(present)
    if not len(present) or present.min() == present.max():
        return Column(name, UNUSED, "constant" if len(present) else "empty", missing_count)
    # Unique integers can be measurements, so the name must also be that of an identifier.
    is_candidate = IDENTIFIER_NAME.fullmatch(name) and (present == present.round()).all()
    if is_candidate and len(np.unique(present)) > len(present) / 2:
        return Column(name, UNUSED, "identifier", missing_count, is_doubtful=True)
    return Column(name, NUMBER, note, missing_count, words, is_doubtful=bool(words), is_date=is_date)


def _is_date(token: str) -> bool:
    return bool(ISO_DATE.match(token))


def _normalise_category(token: str) -> str:
    """Also ignore a zero fraction, which an integer code gains in a column with missing values."""
    return re.sub(r"^(-?\d+)[.,]0$", r"\1", normalise_spelling(token))


def _convert_to_float(values: np.ndarray) -> Floats:
    if values.dtype.kind == "M":
        values = values - np.datetime64(0, "s")
    return values / np.timedelta64(1, "s") if values.dtype.kind == "m" else values.astype(float)


def _factorise_values(values: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Return the sorted distinct tokens of a column, and each row's index into them."""
    cells = list(values) if values.dtype.kind in "Mm" else values.tolist()
    # Other types may be unhashable, or compare equal across types, as 1 and True do.
    if not set(map(type, cells)) <= {str, float, NoneType}:
        cells = list(map(_normalise_value, cells))
    cell_tokens = {cell: _normalise_value(cell) for cell in set(cells)}
    tokens = sorted(set(cell_tokens.values()))
    token_indices = {token: index for index, token in enumerate(tokens)}
    cell_indices = {cell: token_indices[token] for cell, token in cell_tokens.items()}
    return tokens, np.fromiter(map(cell_indices.__getitem__, cells), np.intp, len(cells))


def _normalise_value(value: Any) -> str:
    """Return a token that does not depend on the column's dtype: 1, 1.0 and " 1" all give "1"."""
    if not isinstance(value, str):
        if value is None:
            return ""
        if isinstance(value, bytes):
            value = value.decode(errors="replace")
        elif isinstance(value, Real) and not isinstance(value, bool) and float(value).is_integer():
            value = int(value)  # type: ignore[call-overload]
    token = str(value).strip()
    return "" if token in NULL_TOKENS else token
