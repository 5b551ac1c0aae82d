"""Docstring text that several public names share."""

import inspect
from collections.abc import Callable
from string import Template
from textwrap import dedent
from typing import TypeVar

# Not a PEP 695 parameter: jedi cannot resolve one in a returned callable, and would lose the signature.
Documented = TypeVar("Documented")


def fill_docstring(**sections: str) -> Callable[[Documented], Documented]:
    """Return a decorator that replaces each `$name` in a docstring with `sections[name]`."""
    texts = {name: dedent(text).strip() for name, text in sections.items()}

    def decorate(documented: Documented) -> Documented:
        if documented.__doc__:  # None under `python -OO`
            documented.__doc__ = Template(inspect.cleandoc(documented.__doc__)).substitute(texts)
        return documented

    return decorate
