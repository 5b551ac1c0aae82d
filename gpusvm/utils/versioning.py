"""The versioned state that pickles and `gpusvm.save` both carry."""

from typing import Any

from gpusvm.utils.migrations import migrate_attributes

STATE_VERSION = 2
"""Increment it when a stored name changes or changes its meaning, and add to `migrations.py`."""
CACHED_ATTRIBUTES = ("support_vectors_", "_predictor")
"""Derived from the fitted model, and never stored."""


class Versioned:
    """A mixin that precedes `BaseEstimator`, which would tie the state to a version of scikit-learn."""

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in self.__dict__.items() if name not in CACHED_ATTRIBUTES}
        return state | {"_state_version": STATE_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop("_state_version")
        check_version(version, f"This {type(self).__name__}")
        self.__dict__.update(migrate_attributes(state, version))


def check_version(version: int, subject: str) -> None:
    if version > STATE_VERSION:
        raise ValueError(
            f"{subject} was saved in state version {version}, but this gpusvm reads up to version "
            f"{STATE_VERSION}. Upgrade gpusvm."
        )
