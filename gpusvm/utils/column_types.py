"""Number parsing and column type inference, shared by `read_table` and the automatic estimators."""

import math
import re
import unicodedata
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from gpusvm.utils.tokens import BLANK_TOKENS, BOOLEAN_TOKENS, MISSING_NUMBER_TOKENS

SIGNS = {"": 1, "+": 1, "-": -1, "−": -1, "–": -1, "()": -1}
"""Keyed by the prefix and suffix of the digits, concatenated: accounting formats use `3-` and `(3)`."""
CURRENCY = r"(?:[$€£¥₹]\s?)?"
FULL_WIDTH_TO_ASCII = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
MAX_CATEGORY_CODES = 20
"""Up to this many distinct values can be categories, regardless of the row count."""
SERIAL_EPOCH = datetime(1899, 12, 30)
MIN_SERIAL_DATE, MAX_SERIAL_DATE = 10_000, 80_000
"""The years 1927 to 2119. The range excludes years, YYYYMMDD and POSIX times."""


def _compile_number_pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    integer = (
        rf"[1-9]\d{{0,2}}(?:[{grouping}'’\s]\d{{3}})+|[1-9]\d?(?:[{grouping}]\d\d)+[{grouping}]\d{{3}}|\d+"
    )
    return re.compile(
        rf"{CURRENCY}(?P<prefix>[-+−–(]?){CURRENCY}(?=[{decimal}]?\d)(?P<integer>{integer})?"
        rf"(?:[{decimal}](?P<fraction>\d*))?(?P<exponent>[eE][-+]?\d+)?\s?(?P<unit>[%$€£¥₹]?)(?P<suffix>[-)]?)"
    )


NUMBER_PATTERNS = {".": _compile_number_pattern(".", ","), ",": _compile_number_pattern(",", ".")}
"""Keyed by decimal mark."""


def parse_number(text: str, decimal: str) -> float | None:
    """Return the finite value of text such as `-1.5e3`, `1,234.5`, `$12`, `(3)`, `45%` or `true`, or None."""
    text = text if text.isascii() else text.translate(FULL_WIDTH_TO_ASCII)
    number = _parse_float(text) if decimal == "." else None
    if number is None:
        match = NUMBER_PATTERNS[decimal].fullmatch(text)
        if match is None or (sign := SIGNS.get(match["prefix"] + match["suffix"])) is None:
            return BOOLEAN_TOKENS.get(text.lower())
        integer = re.sub(r"\D", "", match["integer"] or "0")
        magnitude = float(f"{integer}.{match['fraction'] or 0}{match['exponent'] or ''}")
        number = sign * magnitude / (100 if match["unit"] == "%" else 1)
    return number if math.isfinite(number) else None


def parse_literal(text: str) -> float | None:
    """Return the value of a float literal, a boolean or an ISO 8601 date (in POSIX seconds), or None.

    A missing value gives NaN. Locale formats such as `1,234` give None: an estimator has no `decimal` option.
    """
    if is_missing_number(text):
        return math.nan
    if ISO_DATE.match(text):
        with suppress(ValueError):
            time = datetime.fromisoformat(text)
            return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
    return BOOLEAN_TOKENS.get(text.lower(), _parse_float(text))


def convert_serial_date(days: float) -> str | None:
    """Return a spreadsheet's serial date in ISO 8601, or None if `days` is outside the plausible range."""
    if not MIN_SERIAL_DATE <= days <= MAX_SERIAL_DATE:
        return None
    return str(SERIAL_EPOCH + timedelta(seconds=round(days * 86_400))).removesuffix(" 00:00:00")


def normalise_spelling(text: str) -> str:
    """Return a key that ignores letter case, Unicode composition and the length of whitespace."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def find_respellings(counts: Mapping[str, int]) -> dict[str, str]:
    """Map each token of `counts` to its most frequent spelling, if that is another token.

    Letter case is significant in codes of one or two characters, such as the genotypes AA, Aa and aa.
    """
    spellings: dict[str, str] = {}
    respellings = {}
    for token in sorted(counts, key=lambda token: (-counts[token], token)):
        key = normalise_spelling(token)
        if (len(key) > 2 or key in ("no", "ok")) and spellings.setdefault(key, token) != token:
            respellings[token] = spellings[key]
    return respellings


def is_number(text: str) -> bool:
    """Whether `parse_number` accepts `text` with either decimal mark."""
    return any(parse_number(text, decimal) is not None for decimal in NUMBER_PATTERNS)


def is_missing_number(text: str) -> bool:
    return text in BLANK_TOKENS or text.lower() in MISSING_NUMBER_TOKENS


def is_numeric_column(counts: Mapping[str, int], words: Collection[str], *, imputes_words: bool) -> bool:
    """Whether a column is numeric despite `words`, the tokens in `counts` that are not numbers.

    `counts` has the frequency of each token that is not missing. A few numbers and a word, such as 2, 4 and
    "more", are categories. A caller that `imputes_words` discards data, so its thresholds are stricter than
    those of a caller that reports the words as errors.
    """
    if not words:
        return True
    cell_count = sum(counts.values())
    number_cell_count = cell_count - sum(counts[word] for word in words)
    numbers = counts.keys() - words
    if imputes_words:
        return number_cell_count >= 0.9 * cell_count and len(numbers) > MAX_CATEGORY_CODES
    is_measurement = len(numbers) > 10 or not all(map(str.isdigit, numbers))
    return is_measurement and 2 * number_cell_count > cell_count and len(words) <= max(3, len(numbers) / 10)


def _parse_float(text: str) -> float | None:
    try:
        return None if "_" in text else float(text)  # float("1_2") is 12
    except ValueError:
        return None
