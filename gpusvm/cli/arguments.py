"""The options of every command. There are no slow imports here, so help and usage errors are immediate."""

import argparse
import math
import os
import re
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import gpusvm
from gpusvm.utils.tokens import DEVICE_PATTERN

MAX_GRID_STEPS = 1000
DASHES = "\u2010\u2011\u2012\u2013\u2014\u2015\u2212\uff0d"
"""The hyphens, dashes and minus signs that replace "-" in text pasted from a PDF or a word processor."""
_TO_HYPHENS = str.maketrans(dict.fromkeys(DASHES, "-"))


class _Parser(argparse.ArgumentParser):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs, add_help=False, allow_abbrev=False)  # svm-train uses -h for shrinking
        self.add_argument("--help", action="help", help="show this help")

    def restore_hyphens(self, argument: str) -> str:
        """Rewrite an option that has typographic dashes. One dash may also have replaced two hyphens."""
        name, separator, value = argument.partition("=")
        option = name.translate(_TO_HYPHENS)
        if option == name or not re.match(r"--?[A-Za-z]", option) or os.path.exists(argument):
            return argument
        if f"-{option}" in self._option_string_actions:
            option = f"-{option}"
        return option + separator + value

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}. See `{self.prog} --help`.")


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(prog="gpusvm", description="Support vector machines, with LIBSVM's flags and files.")
    parser.add_argument("-h", action="help", help=argparse.SUPPRESS)
    parser.add_argument("--version", action="version", version=f"gpusvm {gpusvm.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    definitions = {
        "train": _add_train_arguments,
        "predict": _add_predict_arguments,
        "scale": _add_scale_arguments,
        "grid": _add_grid_arguments,
        "auto": _add_auto_arguments,
        "info": _add_info_arguments,
    }
    for name, add_arguments in definitions.items():
        command = commands.add_parser(name, help=add_arguments.__doc__, description=add_arguments.__doc__)
        command.set_defaults(command=name)
        add_arguments(command)
    if not argv or argv[0] not in commands.choices:
        return parser.parse_args([parser.restore_hyphens(argument) for argument in argv])
    command = commands.choices[argv[0]]
    arguments = [command.restore_hyphens(argument) for argument in argv[1:]]
    return command.parse_intermixed_args(_normalise_argv(arguments))


def _normalise_argv(argv: Sequence[str]) -> list[str]:
    """Rewrite the LIBSVM argument forms that argparse would misparse."""
    argv = list(argv)
    result = []
    if argv[-2:-1] == ["-resume"] and not argv[-1].startswith("-"):
        argv[-2:] = argv[-1], "-resume"  # the last argument is always the data file
    for argument in argv:
        parts = ["-w", argument[2:]] if re.match(r"-w[-+\d]", argument) else [argument]
        # A leading space stops argparse from parsing a value such as -1e-3 or -5,15,2 as an option.
        result += [f" {part}" if re.match(r"-\.?\d", part) else part for part in parts]
    return result


def _add_train_arguments(parser: _Parser) -> None:
    """Train a model on a LIBSVM data file, as svm-train does."""
    add = parser.add_argument
    add("training_file")
    add("model_file", nargs="?", help="default: the training file's name + .model, in the current directory")
    add("-g", dest="gamma", type=_NOT_NEGATIVE, default=0.0, help="kernel's gamma (default: 1 / features)")
    add("-c", dest="cost", type=_COST, default=1.0, help="C of C-SVC, epsilon-SVR and nu-SVR (default: 1)")
    add("-v", dest="folds", type=_FOLDS, help="cross-validate on this many folds, and write no model")
    _add_svm_options(parser)


def _add_predict_arguments(parser: _Parser) -> None:
    """Apply a model to a file, as svm-predict does. The model may also be from auto or gpusvm.save."""
    add = parser.add_argument
    add("test_file")
    add("model_file")
    add("output_file")
    add("--zero-based", action="store_true", help="for a model from Python: its first column is index 0")
    _add_common_options(parser)
    _add_table_options(parser)


def _add_scale_arguments(parser: _Parser) -> None:
    """Scale each feature of a LIBSVM data file to standard output, as svm-scale does."""
    add = parser.add_argument
    add("data_file")
    add("-l", dest="lower", type=_FINITE, default=-1.0, help="features' lower limit (default: -1)")
    add("-u", dest="upper", type=_FINITE, default=1.0, help="features' upper limit (default: 1)")
    add(
        "-y", dest="target_limits", type=_FINITE, nargs=2, metavar=("LOWER", "UPPER"), help="scale labels too"
    )
    add("-s", dest="save", metavar="FILE", help="save the ranges")
    add("-r", dest="restore", metavar="FILE", help="use saved ranges and their limits")
    add("--device", type=_parse_device, default="auto", help="has no effect here")


def _add_grid_arguments(parser: _Parser) -> None:
    """Cross-validate a grid of C and gamma, as grid.py does."""
    add = parser.add_argument
    add("training_file")
    steps = "BEGIN,END,STEP"
    add("-log2c", type=_parse_exponents, default="-5,15,2", metavar=steps, help="or null (default: -5,15,2)")
    add(
        "-log2g", type=_parse_exponents, default="3,-15,-2", metavar=steps, help="or null (default: 3,-15,-2)"
    )
    add("-v", dest="folds", type=_FOLDS, default=5, help="number of folds (default: 5)")
    add(
        "-out",
        metavar="FILE",
        help="output for each candidate's rate, or null (default: the data file's name + .out)",
    )
    add("-png", metavar="FILE", help="output for the plot, or null (default: the data file's name + .png)")
    add(
        "-resume",
        nargs="?",
        const="",
        metavar="FILE",
        help="reuse the results in FILE (default: the -out file)",
    )
    add("-gnuplot", metavar="null", help="null means no plot; a path has no effect")
    add("-svmtrain", help=argparse.SUPPRESS)
    parser.set_defaults(cost=1.0, gamma=0.0)
    _add_svm_options(parser)


def _add_auto_arguments(parser: _Parser) -> None:
    """Preprocess a LIBSVM file or a table, then tune and train a model, as easy.py does."""
    add = parser.add_argument
    add("training_file")
    add("test_file", nargs="?")
    add("--model", metavar="FILE", help="default: the training file's name + .model")
    add("--output", metavar="FILE", help="for the predictions (default: the test file's name + .predict)")
    add("--task", choices=("classify", "regress"), help="required if the labels are ambiguous")
    add("--scoring", metavar="NAME", help="a scikit-learn scorer to tune for (default: accuracy, or r2)")
    add("--balanced", action="store_true", help="give every class the same total weight")
    add("-v", dest="folds", type=_FOLDS, default=5, help="number of folds (default: 5)")
    _add_common_options(parser)
    add = _add_table_options(parser)
    add(
        "--categorical",
        action="append",
        default=[],
        metavar="COLUMN",
        help="a categorical column (repeatable)",
    )


def _add_info_arguments(parser: _Parser) -> None:
    """List the usable devices, give the reason for any that is not, and check each with a small fit."""
    parser.add_argument(
        "--device", type=_parse_device, default="auto", help="check only this device, and require it"
    )


def _add_svm_options(parser: _Parser) -> None:
    add = parser.add_argument
    svm_types = "0 C-SVC (default), 1 nu-SVC, 2 one-class, 3 epsilon-SVR, 4 nu-SVR"
    kernels = "0 linear, 1 polynomial, 2 RBF (default), 3 sigmoid, 4 precomputed"
    add("-s", dest="svm_type", type=int, choices=range(5), default=0, metavar="TYPE", help=svm_types)
    add("-t", dest="kernel_type", type=int, choices=range(5), default=2, metavar="KERNEL", help=kernels)
    add("-d", dest="degree", type=_DEGREE, default=3, help="polynomial's degree (default: 3)")
    add("-r", dest="coef0", type=_FINITE, default=0.0, help="kernel's constant term (default: 0)")
    add("-n", dest="nu", type=_FINITE, default=0.5, help="nu of nu-SVC, one-class and nu-SVR (default: 0.5)")
    add("-p", dest="epsilon", type=_NOT_NEGATIVE, default=0.1, help="epsilon of epsilon-SVR (default: 0.1)")
    add(
        "-m",
        dest="cache",
        type=_POSITIVE,
        metavar="MB",
        help="cache size (default: a fraction of free memory)",
    )
    add("-e", dest="tolerance", type=_POSITIVE, default=1e-3, help="stopping tolerance (default: 0.001)")
    add("-h", dest="shrinking", type=int, choices=(0, 1), default=1, help="shrinking (default: 1)")
    weights = "written -wLABEL WEIGHT, as in -w-1 5: multiplies C for that class of C-SVC"
    add("-w", dest="weights", type=_FINITE, nargs=2, action="append", default=[], metavar="N", help=weights)
    _add_common_options(parser)


def _add_common_options(parser: _Parser) -> None:
    add = parser.add_argument
    add("-b", dest="probability", type=int, choices=(0, 1), default=0, help="probabilities (default: 0)")
    add("-q", dest="quiet", action="store_true", help="print less, and show no progress")
    add("--device", type=_parse_device, default="auto", help="auto (default), cpu, cuda or cuda:N")


def _add_table_options(parser: _Parser) -> Callable[..., Any]:
    add = parser.add_argument_group("tables (CSV, TSV and Parquet)").add_argument
    add(
        "--target",
        type=str.strip,
        metavar="COLUMN",
        help="the labels: a column name, or a position from 1 (-1 is last)",
    )
    add("--header", action=argparse.BooleanOptionalAction, help="whether the first row holds names")
    add(
        "--separator",
        type=lambda text: text.replace(r"\t", "\t"),
        help=r"cell delimiter, such as ';' or '\t'",
    )
    add("--decimal", choices=(".", ","), metavar="MARK", help="'.' or ','")
    add("--encoding", default="utf-8-sig", help="such as cp1252 or utf-16 (default: UTF-8)")
    add(
        "--missing", type=str.strip, action="append", default=[], metavar="TEXT", help="a missing-value token"
    )
    return add


def _create_number_parser(
    number_type: type, description: str, is_valid: Callable[[float], bool]
) -> Callable[[str], Any]:
    def parse_value(text: str) -> Any:
        try:
            if is_valid(value := float(text.translate(_TO_HYPHENS))):
                return number_type(value)
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"{text.strip()!r} is not {description}")

    return parse_value


_FINITE = _create_number_parser(float, "a number", math.isfinite)
_POSITIVE = _create_number_parser(float, "a number above 0", lambda value: 0 < value < math.inf)
_COST = _create_number_parser(float, "a number above 0", lambda value: value > 0)
_NOT_NEGATIVE = _create_number_parser(float, "a number from 0 up", lambda value: 0 <= value < math.inf)
_DEGREE = _create_number_parser(
    int, "an integer from 0 up", lambda value: 0 <= value < 2**31 and value.is_integer()
)
_FOLDS = _create_number_parser(int, "an integer from 2 up", lambda value: value >= 2 and value.is_integer())
_EXPONENT = _create_number_parser(float, "a number from -1000 to 1000", lambda value: abs(value) <= 1000)


def _parse_exponents(text: str) -> list[float | None]:
    if text == "null":
        return [None]
    if text.count(",") != 2:
        raise argparse.ArgumentTypeError(f"{text.strip()!r} is not BEGIN,END,STEP or null")
    begin, end, step = map(_EXPONENT, text.split(","))
    if step == 0 or not 0 <= (step_count := (end - begin) / step) < MAX_GRID_STEPS:
        raise argparse.ArgumentTypeError(f"{text.strip()!r} does not reach its end in {MAX_GRID_STEPS} steps")
    return [round(begin + step * index, 10) for index in range(int(step_count + 1e-9) + 1)]


def _parse_device(text: str) -> str:
    if not DEVICE_PATTERN.fullmatch(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not auto, cpu, cuda or cuda:N")
    return text
