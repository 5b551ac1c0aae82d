"""Tokens that several layers recognise. This module has no slow imports, so `--help` can use it."""

import re

DEVICE_PATTERN = re.compile(r"auto|cpu|cuda(?::(?P<number>\d+))?")

BLANK_TOKENS = frozenset({"", "?"})
"""Missing values in a column of any type."""
MISSING_NUMBER_TOKENS = frozenset(
    {"na", "n/a", "n.a.", "nan", "null", "none", "missing", "-", "--", "–", "—", ".", r"\n"}
    | {"#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#null!"}
)
"""Missing values in numeric columns only, in lower case. They can be valid categories: NA is Namibia."""
BOOLEAN_TOKENS = {"true": 1.0, "false": 0.0}
