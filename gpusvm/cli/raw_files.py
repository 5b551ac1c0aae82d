"""Applying a model from `gpusvm auto` or `gpusvm.save` to a table or a LIBSVM file."""

import csv
import re
import warnings
from argparse import Namespace
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.base import is_classifier, is_regressor

from gpusvm.cli import console
from gpusvm.io.libsvm.data import read_rows
from gpusvm.io.streams import write_text
from gpusvm.io.tables.reader import is_table, read_table_and_layout
from gpusvm.io.tables.schema import Layout
from gpusvm.utils.arrays import densify_if_full
from gpusvm.utils.column_types import is_number, normalise_spelling, parse_number

FORMULA_START = re.compile(r'^(?= *[\t\r\n])|(?:^|(?<=[;\t\r\n]))(?=[ "]*[=+@-])')
"""Also matches within a cell, since a spreadsheet may split the file on semicolons or tabs instead."""


def get_table_options(options: Namespace) -> dict[str, Any]:
    return {
        name: getattr(options, name) for name in ("header", "separator", "decimal", "encoding", "missing")
    }


def predict_raw_file(model: Any, notes: Any, output: str, options: Namespace) -> None:
    """Write the predictions for `options.test_file`, and print their score if it has labels."""
    notes = notes if isinstance(notes, dict) else {}
    if not hasattr(model, "n_features_in_"):
        raise ValueError("This model takes strings or graphs, not a feature file. Use it from Python.")
    if options.probability and not hasattr(model, "predict_proba"):
        raise ValueError("This model does not support probability estimates. Train it with -b 1.")
    is_tabular = "table" in notes or options.target is not None or is_table(options.test_file)
    with console.show_progress("predicting", options.quiet):
        X, labels = _read_table(model, notes, options) if is_tabular else _read_libsvm(model, notes, options)
        _set_device(model, options.device)
        predictions = np.asarray(model.predict(X))
        probabilities = model.predict_proba(X) if options.probability else None
    if probabilities is not None:
        predictions = model.classes_[probabilities.argmax(axis=1)]

    with write_text(output) as file:
        if is_tabular or predictions.dtype.kind not in "iuf":
            _write_csv(file, model, predictions, probabilities)
        elif probabilities is None:
            np.savetxt(file, predictions, "%.17g")
        else:
            names, predicted_labels = (
                map(_format_cell, values.tolist()) for values in (model.classes_, predictions)
            )
            file.writelines(
                console.format_probability_lines(["labels", *names], predicted_labels, probabilities)
            )
    if labels is not None and predictions.ndim == 1 and not options.quiet:
        _print_score(model, predictions, labels)


def _read_libsvm(model: Any, notes: dict[str, Any], options: Namespace) -> tuple[Any, np.ndarray]:
    rows = read_rows(options.test_file)
    width = model.n_features_in_
    if model.__sklearn_tags__().input_tags.pairwise:
        return rows.get_kernel_matrix(width + 1)[:, 1:], rows.y
    if "zero_based" not in notes:
        return densify_if_full(rows.get_features(options.zero_based, width)), rows.y
    # As in easy.py, a feature that is absent from the training data has no range, so it is dropped.
    first_index = int(not notes["zero_based"])
    if first_index and (is_index_zero := rows.X.indices == 0).any():
        cause = "index 0 is used, but the training file was one-based. Write both with the same first index."
        raise rows.create_error(rows.find_row(is_index_zero.argmax()), cause)
    if not first_index and rows.X.indices.min(initial=1) and rows.X.indices.max(initial=0) == width:
        warnings.warn(
            f"{rows.path} may be one-based: it has index {width} and no index 0. The training file was "
            f"zero-based, with indices up to {width - 1}.",
            stacklevel=1,
        )
    X = rows.X[:, first_index : first_index + width]
    X = scipy.sparse.csr_array((X.data, X.indices, X.indptr), (len(rows.y), width))
    return densify_if_full(X), rows.y


def _read_table(model: Any, notes: dict[str, Any], options: Namespace) -> tuple[Any, np.ndarray | None]:
    path = options.test_file
    names = list(getattr(model, "feature_names_in_", []))
    columns = getattr(model, "columns_", []) if names else []
    categories = [column for column in columns if column.kind == "category"]
    categorical = [column.name for column in categories]
    unused = [column.name for column in columns if column.kind == "unused"]
    layout = (
        replace(Layout(**notes["table"]), categorical=categorical, unused=unused)
        if "table" in notes
        else None
    )
    table_options = get_table_options(options)
    table_options["missing"] = [*options.missing, *notes.get("missing", [])]
    table_options["categorical"] = [] if layout else categorical
    if layout is None and names:
        # A model saved from Python selects columns by name, and matches categories as text.
        table_options["header"] = options.header is not False
    table, layout = read_table_and_layout(
        path, options.target, layout=layout, is_test_file=True, **table_options
    )
    target = layout.target
    labels = table.pop(target).to_numpy() if target in table else None
    if absent := sorted(set(names).difference(table, unused)):
        raise ValueError(f"{path} lacks the model's column {absent[0]!r}.")
    if not names and table.shape[1] != model.n_features_in_:
        hint = "If a column holds the labels, name it with --target."
        raise ValueError(
            f"{path} has {table.shape[1]} features, but the model has {model.n_features_in_}. {hint}"
        )
    for column in categories:
        values = np.asarray(table[column.name].dropna().unique())
        if unseen := values[column.convert_values(values) < 0].tolist():
            warnings.warn(
                f"{len(unseen)} value(s) of column {column.name!r}, such as {unseen[0]!r}, are not among "
                "its training categories, and are imputed.",
                stacklevel=1,
            )
    return table.reindex(columns=names) if names else table.to_numpy(), labels


def _set_device(model: Any, device: str) -> None:
    """Set `device` on `model` and on every estimator nested in it."""
    if isinstance(model, list | tuple):
        children = list(model)
    else:
        children = list(vars(model).values()) if hasattr(model, "get_params") else []
        if children and "device" in vars(model):
            model.device = device
    for child in children:
        _set_device(child, device)


def _write_csv(file: Any, model: Any, predictions: np.ndarray, probabilities: np.ndarray | None) -> None:
    rows = predictions.reshape(len(predictions), -1)
    names = ["prediction"] if rows.shape[1] == 1 else [f"prediction {n + 1}" for n in range(rows.shape[1])]
    format_cell = cache(_format_cell) if is_classifier(model) else _format_cell
    columns = [map(format_cell, column) for column in rows.T.tolist()]
    if probabilities is not None:
        names += [_format_cell(f"P({label})") for label in model.classes_.tolist()]
        columns += [map(_format_cell, column) for column in probabilities.T.tolist()]
    writer = csv.writer(file)
    writer.writerow(names)
    writer.writerows(zip(*columns, strict=True))


def _format_cell(value: Any) -> str:
    """Format a CSV cell. An apostrophe stops a spreadsheet from evaluating text as a formula."""
    if not isinstance(value, str):
        return str(value).removesuffix(".0")
    return value if is_number(value) else FORMULA_START.sub("'", value)


def _print_score(model: Any, predictions: np.ndarray, labels: np.ndarray) -> None:
    is_known = labels == labels  # a missing label is NaN
    predictions, labels = predictions[is_known], labels[is_known]
    if len(labels) and is_classifier(model):
        labels = _match_classes(labels, model.classes_)
    if len(labels):
        console.print_score(predictions, labels, is_regressor(model))


def _match_classes(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Map each label to the unique class that it matches, ignoring case, number format and a final period."""
    classes_by_key: dict[Any, list[Any]] = {}
    for label in classes.tolist():
        classes_by_key.setdefault(_normalise_label(label), []).append(label)
    label_to_class = {
        label: matches[0]
        for label in set(labels.tolist())
        if len(matches := classes_by_key.get(_normalise_label(label), [])) == 1
    }
    labels = np.array([label_to_class.get(label, label) for label in labels.tolist()], object)
    if unknown_labels := sorted(set(labels) - set(classes.tolist()), key=str):
        warnings.warn(
            f"{len(unknown_labels)} label(s) of the test file, such as {unknown_labels[0]!r}, are not "
            "among the model's classes. Their rows count as misclassified.",
            stacklevel=1,
        )
    return labels


def _normalise_label(label: Any) -> Any:
    text = normalise_spelling(str(label).rstrip("."))
    number = parse_number(text, ".")
    return text if number is None else number
