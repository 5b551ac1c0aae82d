"""The `gpusvm` command. Each subcommand is a module with a `run`, imported on demand."""

import gc
import logging
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NoReturn

from gpusvm.cli.arguments import parse_arguments

INTERRUPTED, BROKEN_PIPE = 130, 141  # 128 + the signal number, as in a shell
USER_ERRORS = (ValueError, OSError, ImportError, MemoryError)


def start() -> NoReturn:
    """The process's entry point."""
    # Garbage collection of scikit-learn's and Numba's objects, during import and at exit, takes a third
    # of a short run.
    gc.set_threshold(200_000)
    status = main(sys.argv[1:])
    gc.freeze()
    try:
        sys.stdout.flush()
    except OSError:  # `main` has reported the error, and Python would flush again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(status)


def main(argv: Sequence[str]) -> int:
    """Run a `gpusvm` command in this process.

    Results are written to standard output. Warnings and errors are written to standard error, one line each.

    Parameters
    ----------
    argv : sequence of str
        The arguments after the program name. The first is the command: "train", "predict", "scale",
        "grid", "auto" or "info".

    Returns
    -------
    status : int
        The exit status: 0 on success, 1 on an error, 130 after Ctrl-C and 141 after a broken pipe.

    Raises
    ------
    SystemExit
        After printing the text of `--help`.

    Examples
    --------
    >>> from gpusvm.cli import main
    >>> from gpusvm.io import write_libsvm
    >>> write_libsvm([[1], [2], [4], [5]], [-1, -1, 1, 1], "data")
    >>> main(["train", "-q", "data", "data.model"])
    0
    >>> main(["predict", "data", "data.model", "predictions"])
    Accuracy = 100% (4/4) (classification)
    0
    """
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            options = parse_arguments(argv)
            logging.getLogger("gpusvm").disabled = getattr(options, "quiet", False)
            status = import_module(f"gpusvm.cli.{options.command}").run(options)
            sys.stdout.flush()
            return status or 0
    except KeyboardInterrupt:
        print("gpusvm: interrupted", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:
        return BROKEN_PIPE
    except USER_ERRORS as error:
        print(f"gpusvm: {_collapse_whitespace(_format_error(error))}", file=sys.stderr)
        return 1


def _format_error(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return f"Out of memory. {error}" if isinstance(error, MemoryError) else str(error)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"WARNING: {_collapse_whitespace(str(message))}", file=sys.stderr)


def _collapse_whitespace(text: str) -> str:
    return " ".join(text.split())
