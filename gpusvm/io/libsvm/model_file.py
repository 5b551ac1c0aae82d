"""LIBSVM's model files: a header of `key values` lines, then a line for each support vector."""

import warnings
from collections.abc import Collection, Iterator
from functools import partial

import numpy as np
import scipy.sparse

from gpusvm.io.libsvm.data import Rows, diagnose_line, is_float, iter_chunks, iter_data_lines, parse_rows
from gpusvm.io.libsvm.model import CLASSIFIERS, DENSITY_MARK_COUNT, KERNELS, SVM_TYPES, LibsvmModel
from gpusvm.io.libsvm.row_writer import write_rows
from gpusvm.io.streams import FilePath, read_text, write_text
from gpusvm.kernels import Kernel
from gpusvm.model import Model
from gpusvm.utils.arrays import Floats, Integers
from gpusvm.utils.validation import MAX_INDEX

KERNEL_KEYS = {"poly": ("degree", "gamma", "coef0"), "rbf": ("gamma",), "sigmoid": ("gamma", "coef0")}
PROBABILITY_KEYS = ("probA", "probB", "prob_density_marks")
KEYS = ("svm_type", "kernel_type", "nr_class", "total_sv", "rho", "label", "nr_sv")
Lines = Iterator[tuple[int, str]]


def read_model(path: FilePath) -> LibsvmModel:
    return read_model_and_rows(path)[0]


def read_model_and_rows(path: FilePath) -> tuple[LibsvmModel, Rows]:
    """Also return the support vectors' rows, whose line numbers locate later errors."""
    with read_text(path) as file:
        header = _Header(iter_data_lines(file), path)
        svm_type = header.parse_choice("svm_type", SVM_TYPES)
        kernel = _read_kernel(header)
        class_count = int(header.parse_integers("nr_class", minimum=1)[0])
        if svm_type not in CLASSIFIERS and class_count != 2:
            raise header.create_error("nr_class", f"must be 2 for {svm_type}")
        intercepts = 0.0 - _read_rho(header, svm_type, class_count * (class_count - 1) // 2)
        chunks = _check_final_newline(iter_chunks(file, header.last_line + 1), path)
        rows = parse_rows(chunks, path, class_count - 1, partial(_diagnose_support_vector, class_count - 1))

    if (declared_count := header.parse_integers("total_sv")[0]) != len(rows.line_numbers):
        raise header.create_error(
            "total_sv", f"is {declared_count}, but the file has {len(rows.line_numbers)} support vectors"
        )
    if not (is_finite := np.isfinite(rows.leading_values).all(axis=1)).all():
        raise rows.create_error(is_finite.argmin(), "a coefficient is not a finite number.")
    vectors = _parse_serial_numbers(rows) if kernel.is_precomputed else rows.X
    labels, class_sizes = (
        _read_classes(header, class_count, declared_count) if svm_type in CLASSIFIERS else (None, None)
    )
    model = Model(kernel, vectors, np.ascontiguousarray(rows.leading_values.T), intercepts, class_sizes)
    return LibsvmModel(svm_type, model, labels, _read_calibration(header, svm_type, len(intercepts))), rows


def write_model(libsvm_model: LibsvmModel, path: FilePath) -> None:
    model = libsvm_model.model
    kernel = model.kernel
    vectors = model.support_vectors
    vector_count = model.coefficients.shape[1]
    if kernel.is_precomputed:
        vectors = scipy.sparse.csr_array(
            (vectors, np.zeros(vector_count, int), np.arange(vector_count + 1)), (vector_count, 1)
        )
    header = {
        "svm_type": libsvm_model.svm_type,
        "kernel_type": next(libsvm_name for libsvm_name, name in KERNELS.items() if name == kernel.name),
        **{key: getattr(kernel, key) for key in KERNEL_KEYS.get(kernel.name, ())},
        "nr_class": len(model.coefficients) + 1,
        "total_sv": vector_count,
        "rho": 0.0 - model.intercepts,
        "label": libsvm_model.labels,
        **libsvm_model.calibration,
        "nr_sv": model.class_sizes,
    }
    with write_text(path) as file:
        for key, values in header.items():
            if values is not None:
                tokens = (str(value).removesuffix(".0") for value in np.atleast_1d(values).tolist())
                file.write(" ".join([key, *tokens]) + "\n")
        file.write("SV\n")
        write_rows(file, model.coefficients.T, vectors)


class _Header:
    """The parsed header. Declared sizes are compared with the file's contents, and never allocated."""

    def __init__(self, lines: Lines, path: FilePath) -> None:
        self.path = path
        self.entries: dict[str, tuple[int, list[str]]] = {}
        for line_number, line in lines:
            key, *tokens = line.split()
            if key == "SV" and not tokens:
                self.last_line = line_number
                return
            if key not in (*KEYS, *KERNEL_KEYS["poly"], *PROBABILITY_KEYS):
                raise ValueError(
                    f"{path}, line {line_number}: a LIBSVM model has no header key {key[:30]!r}."
                )
            if key in self.entries:
                raise ValueError(f"{path}, line {line_number}: {key} is given twice.")
            self.entries[key] = line_number, tokens
        raise ValueError(f"{path} is not a complete LIBSVM model: it ends before the line `SV`.")

    def create_error(self, key: str, cause: str) -> ValueError:
        return ValueError(f"{self.path}, line {self.entries[key][0]}: {key} {cause}.")

    def get_tokens(self, key: str, count: int) -> list[str]:
        if key not in self.entries:
            raise ValueError(f"{self.path}: the model's header has no {key}.")
        if len(tokens := self.entries[key][1]) != count:
            raise self.create_error(key, f"has {len(tokens)} values, expected {count}")
        return tokens

    def parse_choice(self, key: str, choices: Collection[str]) -> str:
        if (token := self.get_tokens(key, 1)[0]) not in choices:
            raise self.create_error(key, f"must be one of {', '.join(choices)}")
        return token

    def parse_floats(self, key: str, count: int = 1, minimum: float = -np.inf) -> Floats:
        tokens = self.get_tokens(key, count)
        try:
            numbers = np.array(tokens, float)
        except ValueError as error:
            raise self.create_error(key, f"must be numeric, with decimal points: {error}") from None
        if not np.isfinite(numbers).all():
            raise self.create_error(key, "must be finite")
        if (numbers < minimum).any():
            raise self.create_error(key, f"must be at least {minimum}")
        return numbers

    def parse_integers(self, key: str, count: int = 1, minimum: float = -np.inf) -> Integers:
        numbers = self.parse_floats(key, count, minimum)
        if (numbers % 1).any() or (abs(numbers) > MAX_INDEX).any():
            raise self.create_error(key, "must contain 32-bit integers")
        return numbers.astype(np.int64)


def _read_kernel(header: _Header) -> Kernel:
    name = KERNELS[header.parse_choice("kernel_type", KERNELS)]
    keys = KERNEL_KEYS.get(name, ())
    return Kernel(
        name,
        float(header.parse_floats("gamma", minimum=0)[0]) if "gamma" in keys else Kernel.gamma,
        int(header.parse_integers("degree", minimum=0)[0]) if "degree" in keys else Kernel.degree,
        float(header.parse_floats("coef0")[0]) if "coef0" in keys else Kernel.coef0,
    )


def _read_rho(header: _Header, svm_type: str, pair_count: int) -> Floats:
    """With nu = 1, svm-train writes an infinite rho for a one-class model: every row is an outlier."""
    tokens = [token.lower().lstrip("+") for token in header.get_tokens("rho", pair_count)]
    if svm_type == "one_class" and tokens == ["inf"]:
        return np.array([np.inf])
    if any(token.lstrip("-").startswith(("inf", "nan")) for token in tokens):
        raise header.create_error(
            "rho", "must be finite. If nu put every coefficient at its bound, retrain with a smaller nu (-n)"
        )
    return header.parse_floats("rho", pair_count)


def _read_classes(header: _Header, class_count: int, vector_count: int) -> tuple[Integers, Integers]:
    labels = header.parse_integers("label", class_count)
    class_sizes = header.parse_integers("nr_sv", class_count, minimum=0)
    if len(set(labels)) < class_count:
        raise header.create_error("label", "names a class twice")
    if class_sizes.sum() != vector_count:
        raise header.create_error(
            "nr_sv", f"adds up to {class_sizes.sum()}, but the file has {vector_count} support vectors"
        )
    return labels, class_sizes


def _read_calibration(header: _Header, svm_type: str, pair_count: int) -> dict[str, Floats]:
    counts = {"prob_density_marks": DENSITY_MARK_COUNT} if svm_type == "one_class" else {"probA": pair_count}
    if svm_type in CLASSIFIERS:
        counts["probB"] = pair_count
    if counts.keys().isdisjoint(header.entries):
        return {}
    return {key: header.parse_floats(key, count) for key, count in counts.items()}


def _check_final_newline(chunks: Iterator[tuple[str, int]], path: FilePath) -> Iterator[tuple[str, int]]:
    """Accept a last line without a newline if it ends in a complete `index:value` pair.

    svm-train ends every line with a space. If only the last line lacks it, its last value may be truncated.
    """
    for text, line_number in chunks:
        if not (text[-1].isspace() or text.rpartition("\n")[2].lstrip().startswith("#")):
            last_line = line_number + text.count("\n")
            message = f"{path}, line {last_line}: the last line has no newline. The file may be truncated."
            _, separator, value = text.rsplit(maxsplit=1)[-1].partition(":")
            if not (separator and is_float(value)):
                raise ValueError(message)
            if text.rpartition("\n")[0].endswith(" "):
                warnings.warn(message, stacklevel=1)
        yield text, line_number


def _diagnose_support_vector(coefficient_count: int, line: str) -> str:
    tokens = line.split()
    if len(tokens) < coefficient_count or not all(map(is_float, tokens[:coefficient_count])):
        return f"a support vector of this model must start with {coefficient_count} coefficient(s)."
    return diagnose_line(" ".join(["0", *tokens[coefficient_count:]]))


def _parse_serial_numbers(rows: Rows) -> Integers:
    if len(invalid_rows := np.flatnonzero(np.diff(rows.X.indptr) != 1)) == 0:
        serials = rows.X.data
        invalid_rows = np.flatnonzero(
            (rows.X.indices != 0) | (serials < 1) | (serials > MAX_INDEX) | (serials % 1 > 0)
        )
    if len(invalid_rows):
        raise rows.create_error(
            invalid_rows[0], "a precomputed kernel's support vector must be `0:serial_number`, from 1."
        )
    return rows.X.data.astype(np.int64)
