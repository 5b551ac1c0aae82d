"""`gpusvm auto`, the replacement for `easy.py`."""

import warnings
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from gpusvm.automl.estimators import AutoSVC, AutoSVR
from gpusvm.cli import console
from gpusvm.cli.raw_files import get_table_options, predict_raw_file
from gpusvm.io.archive.container import save
from gpusvm.io.libsvm.data import read_rows
from gpusvm.io.tables.reader import is_table, read_table_and_layout
from gpusvm.utils.arrays import densify_if_full
from gpusvm.utils.column_types import find_respellings

MAX_INFERRED_CLASSES = 20
MAX_PLAUSIBLE_CLASSES = 200
TASK_HINT = "Specify --task classify or --task regress."


def run(options: Namespace) -> None:
    model_path = options.model or console.get_default_path(options.training_file, ".model")
    output_path = options.test_file and (
        options.output or console.get_default_path(options.test_file, ".predict")
    )
    console.check_outputs([model_path, output_path], [options.training_file, options.test_file])
    console.check_device(options.device)
    if options.test_file and not Path(options.test_file).is_fifo():  # closing a pipe would end its writer
        open(options.test_file, "rb").close()  # report an unreadable file before the search
    is_tabular = options.target is not None or is_table(options.training_file)
    with console.show_progress("reading", options.quiet):
        X, y, is_regression, notes = _read_table(options) if is_tabular else _read_libsvm(options)

    model = _create_estimator(options, is_regression, notes)
    with console.show_progress("searching and training", options.quiet):
        model.fit(X, y)
    save(model, model_path, notes=notes)
    if not options.quiet:
        print(model.summary())
        rate = model.best_score_ * (1 if is_regression or options.scoring else 100)
        print(f"Best c={model.best_params_['C']}, g={model.best_params_['gamma']} CV rate={rate:g}")
        print(f"Output model: {model_path}")
    if output_path:
        predict_raw_file(model, notes, output_path, options)
        if not options.quiet:
            print(f"Output prediction: {output_path}")


def _create_estimator(options: Namespace, is_regression: bool, notes: dict[str, Any]) -> Any:
    params = {"cv": options.folds, "scoring": options.scoring, "device": options.device}
    params["categorical"] = notes.get("categorical")
    if not is_regression:
        class_weight = "balanced" if options.balanced else None
        return AutoSVC(**params, class_weight=class_weight, probability=bool(options.probability))
    if options.balanced or options.probability:
        raise ValueError("--balanced and -b 1 apply to classification only, but the task is regression.")
    return AutoSVR(**params)


def _read_libsvm(options: Namespace) -> tuple[Any, np.ndarray, bool, dict[str, Any]]:
    if options.categorical:
        raise ValueError("--categorical is for tables, which also need --target.")
    rows = read_rows(options.training_file)
    is_regression = options.task == "regress"
    y = rows.y if is_regression else rows.get_class_labels("For regression, use --task regress.")
    if options.task is None and len(np.unique(y)) > max(MAX_PLAUSIBLE_CLASSES, len(y) / 5):
        raise ValueError(f"{rows.path} has {len(np.unique(y)):,} distinct labels. {TASK_HINT}")
    # The training file determines the index base, which the model's notes store for later files.
    zero_based = bool((rows.X.indices == 0).any())
    return densify_if_full(rows.get_features(zero_based)), y, is_regression, {"zero_based": zero_based}


def _read_table(options: Namespace) -> tuple[Any, np.ndarray, bool, dict[str, Any]]:
    path = options.training_file
    table, layout = read_table_and_layout(
        path, options.target, categorical=options.categorical, **get_table_options(options)
    )
    if not (target := layout.target):
        raise ValueError(
            f"Name the column of labels with --target. {path} has {', '.join(map(repr, table))}."
        )
    text_names = layout.text
    labels = table.pop(target)
    if len(unlabelled := labels.index[labels.isna()]):
        location = f"{path}, {labels.index.name} {unlabelled[0]}"
        raise ValueError(
            f"{location}: {target!r} is missing ({len(unlabelled)} row(s) in total). Fill or remove them."
        )
    categorical = [name for name in layout.categorical if name != target]
    if target in text_names and target not in layout.categorical:
        labels = _merge_respelled_labels(labels, target)
    y = labels.to_numpy(str if target in text_names else float)
    is_regression = _is_regression(y, options.task, target)
    if not is_regression and target not in text_names:
        y = y.astype(np.int64)
    notes = {"table": asdict(layout), "categorical": categorical}
    return table, y, is_regression, notes


def _merge_respelled_labels(labels: Any, target: str) -> Any:
    if not (respellings := find_respellings(labels.value_counts().to_dict())):
        return labels
    variant, label = next(iter(respellings.items()))
    warnings.warn(
        f"{len(respellings)} label(s) are merged with another spelling, such as {variant!r} with {label!r}. "
        f"To keep them distinct, add --categorical {target}.",
        stacklevel=1,
    )
    return labels.replace(respellings)


def _is_regression(y: np.ndarray, task: str | None, target: str) -> bool:
    distinct_count = len(np.unique(y))
    if y.dtype.kind == "U":
        if task == "regress":
            raise ValueError(
                f"--task regress needs numbers, but {target!r} holds text such as {y[0].item()!r}."
            )
        return False
    is_integral = ((y % 1 == 0) & (abs(y) < 2**53)).all()
    if task == "classify" and not is_integral:
        raise ValueError(
            f"{target!r} has non-integer values. To use them as classes, add --categorical {target}."
        )
    if task is not None:
        return task == "regress"
    if is_integral and distinct_count <= MAX_INFERRED_CLASSES:
        return False
    max_classes = MAX_PLAUSIBLE_CLASSES if is_integral else min(MAX_INFERRED_CLASSES, len(y) / 2)
    if distinct_count > max_classes:
        return True
    raise ValueError(
        f"{target!r} has {distinct_count} distinct values, so the task is ambiguous. {TASK_HINT}"
    )
