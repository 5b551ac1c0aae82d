"""The stored schema of a training table, and looking up and matching column names."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

from gpusvm.io.streams import FilePath
from gpusvm.utils.column_types import normalise_spelling


@dataclass(frozen=True)
class Layout:
    """The columns of a training table. They give a later table the same types, regardless of its values."""

    names: list[str]
    target: str | None
    text: list[str]
    """The names of the text columns. All others are numeric."""
    categorical: list[str] = field(default_factory=list)
    """The text columns that are never converted to dates."""
    missing: list[str] = field(default_factory=list)
    """Additional tokens for a missing value."""
    decimals: dict[str, str] = field(default_factory=dict)
    """The decimal mark of each numeric column, where the file or an option determined it."""
    date_orders: dict[str, str] = field(default_factory=dict)
    """The field order, such as "dmy", of each column of dates that were not in ISO 8601."""
    unused: list[str] = field(default_factory=list)
    """The columns that a later table may omit. They are read as text."""
    separator: str | None = None
    has_header: bool = False

    @property
    def verbatim_names(self) -> set[str]:
        """The text columns whose cells are not converted."""
        return {*self.categorical, *self.unused}


def find_column(names: Collection[str], key: str, path: FilePath) -> str:
    """Return the name that matches `key` exactly, case-insensitively, or as a position from 1 or −1."""
    if key in names:
        return key
    names = list(names)
    if len(matches := [name for name in names if name.casefold() == key.casefold()]) == 1:
        return matches[0]
    if re.fullmatch(r"-?[1-9]\d*", key) and abs(position := int(key)) <= len(names):
        return names[position - 1 if position > 0 else position]
    hint = " Set the separator option." if len(names) == 1 else ""
    raise ValueError(f"{path} has no column {key!r}. Its columns are {_format_names(names)}.{hint}")


def match_layout(names: list[str], layout: Layout | None, path: FilePath) -> list[str]:
    """Return `names` in the spelling of `layout`. Raise `ValueError` if a feature column is absent."""
    if layout is None:
        return names
    expected_names = set(layout.names)
    unmatched = {normalise_spelling(name): name for name in sorted(expected_names.difference(names))}
    names = [
        name if name in expected_names else unmatched.pop(normalise_spelling(name), name) for name in names
    ]
    if absent := sorted(expected_names - {*names, *layout.unused, layout.target}):
        raise ValueError(
            f"{path} lacks the model's columns {_format_names(absent)}. It has {_format_names(names)}."
        )
    return names


def _format_names(names: list[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names[:12]) + (", ..." if len(names) > 12 else "")
