"""Loading the pickles and archives of earlier state versions, whose classes and fields have other names."""

import sys
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

MOVED_CLASSES = {
    "gpusvm.bounds.ErrorBounds": "gpusvm.analysis.bounds.ErrorBounds",
    "gpusvm.certify.Certificate": "gpusvm.analysis.certificate.Certificate",
    "gpusvm.estimators.bound_kernel.BoundKernel": "gpusvm.kernels.fitted.FittedKernel",
    "gpusvm.estimators.kernel_inputs.CallableKernel": "gpusvm.kernels.callables.CallableKernel",
    "gpusvm.estimators.pairwise_kernels.NamedKernel": "gpusvm.kernels.ridge_kernels.NamedKernel",
    "gpusvm.estimators.pairwise_kernels._PairByPair": "gpusvm.kernels.ridge_kernels.PairwiseKernel",
    "gpusvm.estimators.reader.Reader": "gpusvm.kernels.inputs.InputTransformer",
    "gpusvm.io.layout.Layout": "gpusvm.io.tables.schema.Layout",
    "gpusvm.io.ranges.Ranges": "gpusvm.io.libsvm.ranges.Ranges",
    "gpusvm.pairwise.MercerReport": "gpusvm.analysis.kernel_matrices.MercerReport",
    "gpusvm.search.auto.AutoSVC": "gpusvm.automl.estimators.AutoSVC",
    "gpusvm.search.auto.AutoSVR": "gpusvm.automl.estimators.AutoSVR",
    "gpusvm.search.columns.Column": "gpusvm.automl.columns.Column",
    "gpusvm.search.encoding.Encoder": "gpusvm.automl.encoding.Encoder",
    "gpusvm.search.table.TableReader": "gpusvm.automl.table.TableReader",
}
"""From the qualified name in state version 1 to the current one."""
RENAMED_CLASSES = {old.rpartition(".")[2]: new.rpartition(".")[2] for old, new in MOVED_CLASSES.items()}
"""An archive stores class names without their modules."""
RENAMED_ATTRIBUTES = {"_reader": "_input_transformer", "_bound": "_fitted_kernel"}
"""Of estimators, from state version 1."""
RENAMED_FIELDS = {"reader": "transformer", "training": "training_samples"}
"""Of the dataclasses within an estimator. They store no version, so a former name is never reused."""


def migrate_attributes(state: dict[str, Any], version: int) -> dict[str, Any]:
    """The state of an estimator of this state `version`, under the current names."""
    if version != 1:
        return state
    state = _rename_keys(state, RENAMED_ATTRIBUTES)
    if "reader_" in state:  # `AutoSVC` and `AutoSVR` stored it outside their pipeline
        pipeline = state["pipeline_"]
        state["pipeline_"] = type(pipeline)([("reader", state.pop("reader_")), *pipeline.steps])
    return state


def migrate_fields(state: dict[str, Any]) -> dict[str, Any]:
    """The fields of a stored dataclass, under the current names."""
    return _rename_keys(state, RENAMED_FIELDS)


def register_moved_modules() -> None:
    """Put a lazy alias of each former module in `sys.modules`.

    An import loads the parent package first, so `pickle` finds the alias in a new process too.
    """
    for module_name in {name.rpartition(".")[0] for name in MOVED_CLASSES}:
        alias = sys.modules[module_name] = ModuleType(module_name)
        vars(alias)["__getattr__"] = partial(_import_moved_class, module_name)


def _rename_keys(state: dict[str, Any], new_names: dict[str, str]) -> dict[str, Any]:
    return {new_names.get(name, name): value for name, value in state.items()}


def _import_moved_class(old_module: str, old_name: str) -> Any:
    if (qualified_name := MOVED_CLASSES.get(f"{old_module}.{old_name}")) is None:
        raise AttributeError(f"module {old_module!r} has no attribute {old_name!r}")
    module_name, _, name = qualified_name.rpartition(".")
    return getattr(import_module(module_name), name)
