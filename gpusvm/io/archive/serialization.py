"""Serializing an estimator to JSON and arrays. Deserializing instantiates only allowlisted classes."""

import dataclasses
import inspect
import math
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator

from gpusvm.estimators.integrity import build_validated_csr, check_consistency
from gpusvm.utils.migrations import RENAMED_CLASSES, migrate_fields

_CLASSES_BY_MODULE = {
    "gpusvm": "SVC NuSVC SVR NuSVR OneClassSVM SVDD KernelRidge AutoSVC AutoSVR GridSearchCV Report",
    "gpusvm.kernels.fitted": "FittedKernel",
    "gpusvm.kernels.callables": "CallableKernel",
    "gpusvm.kernels.ridge_kernels": "NamedKernel",
    "gpusvm.kernels.inputs": "InputTransformer",
    "gpusvm.kernels": "Kernel Spectrum WeisfeilerLehman",
    "gpusvm.model": "Model",
    "gpusvm.automl.columns": "Column",
    "gpusvm.automl.encoding": "Encoder",
    "gpusvm.automl.table": "TableReader",
    "sklearn.calibration": "CalibratedClassifierCV _CalibratedClassifier _SigmoidCalibration "
    "_TemperatureScaling",
    "sklearn.compose": "ColumnTransformer TransformedTargetRegressor make_column_selector",
    "sklearn.decomposition": "PCA TruncatedSVD",
    "sklearn.feature_extraction": "DictVectorizer",
    "sklearn.feature_extraction.text": "CountVectorizer HashingVectorizer TfidfTransformer TfidfVectorizer",
    "sklearn.feature_selection": "SelectKBest SelectPercentile VarianceThreshold",
    "sklearn.frozen": "FrozenEstimator",
    "sklearn.impute": "KNNImputer MissingIndicator SimpleImputer",
    "sklearn.isotonic": "IsotonicRegression",
    "sklearn.kernel_approximation": "Nystroem RBFSampler",
    "sklearn.model_selection": "GroupKFold GroupShuffleSplit KFold LeaveOneGroupOut LeaveOneOut "
    "PredefinedSplit RepeatedKFold RepeatedStratifiedKFold ShuffleSplit StratifiedGroupKFold "
    "StratifiedKFold StratifiedShuffleSplit TimeSeriesSplit",
    "sklearn.multiclass": "OneVsOneClassifier OneVsRestClassifier _ConstantPredictor",
    "sklearn.multioutput": "MultiOutputClassifier MultiOutputRegressor",
    "sklearn.pipeline": "FeatureUnion Pipeline",
    "sklearn.preprocessing": "Binarizer FunctionTransformer KBinsDiscretizer MaxAbsScaler MinMaxScaler "
    "Normalizer OneHotEncoder OrdinalEncoder PolynomialFeatures PowerTransformer QuantileTransformer "
    "RobustScaler StandardScaler TargetEncoder",
    "sklearn.preprocessing._label": "LabelBinarizer",
}
CLASS_MODULES = {name: module for module, names in _CLASSES_BY_MODULE.items() for name in names.split()}
"""The module of each allowlisted class. An archive stores only class names, so a class can move."""
_CONSTANTS_BY_MODULE = {
    "builtins": "object str",
    "numpy": "absolute arcsinh cbrt exp expm1 floating integer log log10 log1p log2 number sinh sqrt square",
    "sklearn.feature_selection": "chi2 f_classif f_regression mutual_info_classif mutual_info_regression",
}
CONSTANT_MODULES = {name: module for module, names in _CONSTANTS_BY_MODULE.items() for name in names.split()}
"""The module of each type or side-effect-free function that a parameter may refer to by name."""
COLLECTION_TYPES = {"tuple": tuple, "set": set, "frozenset": frozenset}
TRANSIENT_ATTRIBUTES = ("scorer_", "_skl_callbacks", "_stop_words_id")
"""A search's scorer is rebuilt from `scoring` on load. The others are specific to the training process."""
SPARSE_TYPES = {"csr_array": scipy.sparse.csr_array, "csr_matrix": scipy.sparse.csr_matrix}


def import_class(name: str) -> Any:
    name = RENAMED_CLASSES.get(name, name)
    if name not in CLASS_MODULES:
        raise ValueError(f"class {name!r} is not supported by this version of gpusvm")
    return getattr(import_module(CLASS_MODULES[name]), name)


def _import_constant(name: str) -> Any:
    if name not in CONSTANT_MODULES:
        raise ValueError(f"function or type {name!r} is not supported by this version of gpusvm")
    return getattr(import_module(CONSTANT_MODULES[name]), name)


class Serializer:
    """Encodes a value that has no JSON type as `{kind: content}`, and collects its arrays."""

    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []
        self._array_indices: dict[int, int] = {}

    def serialize(self, value: Any, attribute_path: str) -> Any:
        """`attribute_path` identifies `value` in error messages."""
        is_finite_float = type(value) is float and math.isfinite(value)
        if value is None or type(value) in (bool, int, str) or is_finite_float:
            return value
        if isinstance(value, list | range):
            return [self.serialize(item, attribute_path) for item in value]
        if _is_allowlisted(type(value)):
            state = {
                name: self.serialize(item, f"{attribute_path}.{name}")
                for name, item in _get_state(value).items()
            }
            return {"instance": [type(value).__name__, state]}
        if isinstance(value, np.ndarray) and not (value.dtype.kind in "OT" or np.ma.isMaskedArray(value)):
            if id(value) not in self._array_indices:
                self._array_indices[id(value)] = len(self.arrays)
                self.arrays.append(value)
            return {"array": self._array_indices[id(value)]}
        kind, content = _encode_value(value, attribute_path)
        return {kind: self.serialize(content, attribute_path)}


class Deserializer:
    def __init__(self, read_array: Callable[[int], np.ndarray]) -> None:
        self._read_array = read_array

    def deserialize(self, encoded: Any) -> Any:
        if isinstance(encoded, list):
            return [self.deserialize(item) for item in encoded]
        if not isinstance(encoded, dict):
            return encoded
        ((kind, content),) = encoded.items()
        if kind == "array":
            return self._read_array(content)
        if kind == "instance":
            name, state = content
            return _create_instance(
                import_class(name), {key: self.deserialize(item) for key, item in state.items()}
            )
        return _decode_value(kind, self.deserialize(content))


def _is_allowlisted(cls: type) -> bool:
    return cls.__name__ in CLASS_MODULES and cls is import_class(cls.__name__)


def _get_state(instance: Any) -> dict[str, Any]:
    if isinstance(instance, BaseEstimator):
        state = instance.__getstate__()
        return {name: value for name, value in state.items() if name not in TRANSIENT_ATTRIBUTES}
    if dataclasses.is_dataclass(instance):
        fields = dataclasses.fields(instance)
        return {field.name: getattr(instance, field.name) for field in fields if field.init}
    return vars(instance)


def _create_instance(cls: Any, state: dict[str, Any]) -> Any:
    if hasattr(cls, "__dataclass_fields__") and not issubclass(cls, BaseEstimator):
        instance = cls(**migrate_fields(state))
    else:
        # A parameter added to the class since the file was written takes its default.
        defaults = {
            name: parameter.default
            for name, parameter in inspect.signature(cls).parameters.items()
            if parameter.default is not parameter.empty
        }
        state = defaults | state
        instance = object.__new__(cls)
        if isinstance(instance, BaseEstimator):
            instance.__setstate__(state)
        else:
            vars(instance).update(state)
    check_consistency(instance)
    return instance


def _encode_value(value: Any, attribute_path: str) -> tuple[str, Any]:
    kind = type(value).__name__
    if type(value) is float:
        return "float", repr(value)
    if type(value) is bytes:
        return "bytes", value.hex()
    if type(value) in COLLECTION_TYPES.values():
        return kind, list(value)
    if isinstance(value, dict):
        return "dict", [list(pair) for pair in value.items()]
    if type(value) is slice:
        return "slice", [value.start, value.stop, value.step]
    if isinstance(value, np.generic) and value.dtype.kind in "iuU":  # a vocabulary has one for each term
        return "inline_scalar", [value.dtype.str, value.item()]
    if isinstance(value, np.generic):
        return "scalar", np.array(value)
    if np.ma.isMaskedArray(value):
        return "masked", [np.asarray(value.data), np.ma.getmaskarray(value)]
    if isinstance(value, np.ndarray):
        return "objects", [list(value.shape), value.ravel().tolist()]
    if kind in SPARSE_TYPES:
        return kind, [value.data, value.indices, value.indptr, [int(size) for size in value.shape]]
    if isinstance(value, np.dtype):
        return "dtype", value.str
    if (name := getattr(value, "__name__", "")) in CONSTANT_MODULES and value is _import_constant(name):
        return "constant", name
    if isinstance(value, type) and issubclass(value, np.generic | float | int):
        return "scalar_type", np.dtype(value).str
    if isinstance(value, type) and _is_allowlisted(value):
        return "class", value.__name__
    if isinstance(value, np.random.RandomState):
        return "random_state", value.get_state()
    if (pandas := sys.modules.get("pandas")) and isinstance(value, pandas.Series | pandas.Index):
        return _encode_value(value.to_numpy(object), attribute_path)
    if (networkx := sys.modules.get("networkx")) and type(value) is networkx.Graph:
        return "graph", [list(value.nodes(data=True)), list(value.edges(data=True))]
    raise TypeError(
        f"{attribute_path} cannot be saved: type {kind!r} is not supported by gpusvm.save. "
        "Use pickle for this model, and load it only from a source that you trust."
    )


def _decode_value(kind: str, content: Any) -> Any:
    if kind in SPARSE_TYPES:
        return build_validated_csr(SPARSE_TYPES[kind], *content)
    decoders: dict[str, Callable[[Any], Any]] = {
        **COLLECTION_TYPES,
        "float": float,
        "bytes": bytes.fromhex,
        "dict": dict,
        "scalar": lambda array: array[()],
        "inline_scalar": _decode_inline_scalar,
        "slice": lambda parts: slice(*parts),
        "constant": _import_constant,
        "masked": lambda parts: np.ma.MaskedArray(parts[0], parts[1]),
        "objects": lambda parts: np.fromiter(parts[1], object).reshape(parts[0]),
        "dtype": np.dtype,
        "scalar_type": lambda code: np.dtype(code).type,
        "class": import_class,
        "random_state": _decode_random_state,
        "graph": _decode_graph,
    }
    return decoders[kind](content)


def _decode_inline_scalar(parts: list[Any]) -> np.generic:
    code, value = parts
    if (dtype := np.dtype(code)).kind not in "iuU":
        raise ValueError(f"an inline scalar has dtype {dtype}, expected an integer or a string")
    return dtype.type(value)


def _decode_random_state(state: tuple[Any, ...]) -> np.random.RandomState:
    _, keys, position, *_ = state
    if not 0 <= position <= len(keys) == 624:  # NumPy does not check these bounds
        raise ValueError(f"a random state with {len(keys)} keys and position {position} is invalid")
    generator = np.random.RandomState()
    generator.set_state(state)
    return generator


def _decode_graph(parts: list[Any]) -> Any:
    import networkx

    graph = networkx.Graph()
    graph.update(nodes=parts[0], edges=parts[1])
    return graph
