"""The text of an automatic estimator's `summary()`: column preprocessing and the search result."""

from typing import Any

from gpusvm.automl.columns import CATEGORY, NUMBER, UNUSED, Column
from gpusvm.automl.encoding import IMPUTATIONS, SCALINGS, UNSEEN


def format_summary(model: Any) -> str:
    name_width = max((len(column.name) for column in model.columns_), default=0)
    lines = [f"{column.name:{name_width}}  {_describe_column(model, column)}" for column in model.columns_]
    if not lines:
        scaling = (
            SCALINGS["standard"] if model.scaling == "standard" else "divided by their maximum absolute value"
        )
        lines = [f"{model.n_features_in_:,} sparse columns of numbers, {scaling}"]
    if len(clipped_indices := model.pipeline_["encoder"].clip_limits_[0]):
        names = [column.name for column in model.columns_ if column.kind == NUMBER]
        listed = ", ".join(names[index] for index in clipped_indices) if names else "the sparse matrix"
        lines.append(f"Outliers are clipped in {len(clipped_indices):,} column(s): {listed}")
    best = ", ".join(f"{name}={value:.4g}" for name, value in model.best_params_.items())
    search = f"{len(model.cv_results_['mean_test_score'])} candidates on {model.n_search_rows_:,} rows"
    lines.append(f"Best of {search}: {best}, with a cross-validated score of {model.best_score_:.4g}")
    return "\n".join(lines)


def _describe_column(model: Any, column: Column) -> str:
    if column.kind == UNUSED:
        return f"not used: {column.note}"
    if column.kind == CATEGORY:
        parts = [
            f"{len(column.labels):,} categories, one-hot",
            f"an unseen one becomes {UNSEEN[model.unseen]}",
        ]
        max_categories = model.pipeline_["encoder"].one_hot_.max_categories
        if len(column.labels) > max_categories:
            parts.append(f"the least frequent share the last of {max_categories:,} features")
        imputation = "form a separate category"
    else:
        parts = [f"numbers, {SCALINGS[model.scaling]}"]
        imputation = f"are imputed with {IMPUTATIONS[model.impute]}"
    if column.missing:
        parts.append(f"{column.missing:,} missing {imputation}")
    return "; ".join(filter(None, [*parts, column.note]))
