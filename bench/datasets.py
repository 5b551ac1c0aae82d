"""Public data sets, read from the data directory if present and downloaded otherwise.

a9a and w8a: Platt; Becker and Kohavi. ijcnn1: Prokhorov; Chang and Lin. letter: Slate.
sector: McCallum and Nigam. covtype: Blackard, Dean and Anderson. mnist: LeCun, Cortes and Burges.
cadata: Pace and Barry. splice: Towell, Noordewier and Shavlik. MUTAG: Debnath et al.; Kriege and Mutzel.
svmguide1: Hsu, Chang and Lin. adult: Becker and Kohavi.
"""

import bz2
import lzma
import shutil
import tempfile
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, NamedTuple

import joblib
import numpy as np
import sklearn.datasets
from sklearn.preprocessing import MinMaxScaler, minmax_scale, scale

DOWNLOAD_DIRECTORY = Path(__file__).parent / "data"
LIBSVM_URL = "https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets"
UCI_URL = "https://archive.ics.uci.edu/ml/machine-learning-databases"
URLS = {
    "a9a": f"{LIBSVM_URL}/binary/a9a",
    "a9a.t": f"{LIBSVM_URL}/binary/a9a.t",
    "w8a": f"{LIBSVM_URL}/binary/w8a",
    "w8a.t": f"{LIBSVM_URL}/binary/w8a.t",
    "ijcnn1": f"{LIBSVM_URL}/binary/ijcnn1.bz2",
    "ijcnn1.t": f"{LIBSVM_URL}/binary/ijcnn1.t.bz2",
    "letter.scale": f"{LIBSVM_URL}/multiclass/letter.scale",
    "letter.scale.t": f"{LIBSVM_URL}/multiclass/letter.scale.t",
    "sector.scale": f"{LIBSVM_URL}/multiclass/sector/sector.scale.bz2",
    "sector.scale.t": f"{LIBSVM_URL}/multiclass/sector/sector.t.scale.bz2",
    "svmguide1": f"{LIBSVM_URL}/binary/svmguide1",
    "svmguide1.t": f"{LIBSVM_URL}/binary/svmguide1.t",
    "adult.data": f"{UCI_URL}/adult/adult.data",
    "adult.test": f"{UCI_URL}/adult/adult.test",
    "cadata": f"{LIBSVM_URL}/regression/cadata",
    "svmguide4": f"{LIBSVM_URL}/multiclass/svmguide4",
    "svmguide4.t": f"{LIBSVM_URL}/multiclass/svmguide4.t",
    "splice.csv": f"{UCI_URL}/molecular-biology/splice-junction-gene-sequences/splice.data",
    "MUTAG.tar": "https://www.chrsmrrs.com/graphkerneldatasets/MUTAG.zip",
}
TEST_ROW_COUNT = 10_000
"""Number of rows that a model is scored on, for a data set with no test file."""


class Dataset(NamedTuple):
    X: Any
    y: Any
    X_test: Any
    y_test: Any

    @classmethod
    def without_test_set(cls, X: Any, y: Any) -> "Dataset":
        """Train on every row, and score on the first `TEST_ROW_COUNT` training rows."""
        return cls(X, y, X[:TEST_ROW_COUNT], y[:TEST_ROW_COUNT])


def locate_file(name: str, directory: Path | None) -> Path:
    """Return the path of `name.xz` or `name` in `directory`, or else of a cached download."""
    if directory is not None:
        for path in (Path(directory, f"{name}.xz"), Path(directory, name)):
            if path.exists():
                return path
    path = DOWNLOAD_DIRECTORY / URLS[name].rpartition("/")[2]
    if not path.exists():
        DOWNLOAD_DIRECTORY.mkdir(exist_ok=True)
        partial_path = path.with_name(f"{path.name}.part")
        urllib.request.urlretrieve(URLS[name], partial_path)
        partial_path.replace(path)
    return path


def load_libsvm(name: str, directory: Path | None, *, sparse: bool = False) -> Dataset:
    """Load the LIBSVM-format files `name` and `name.t` as float32."""
    paths = [locate_file(name, directory), locate_file(f"{name}.t", directory)]
    parse = joblib.Memory(DOWNLOAD_DIRECTORY / "parsed", verbose=0).cache(_parse_libsvm)
    X, y, X_test, y_test = parse(paths, [path.stat().st_mtime_ns for path in paths])
    if not sparse:
        return Dataset(X.toarray(), y, X_test.toarray(), y_test)
    return Dataset(convert_indices_to_int32(X), y, convert_indices_to_int32(X_test), y_test)


def convert_indices_to_int32(X: Any) -> Any:
    """LIBSVM rejects the 64-bit indices that scikit-learn's own reader can return."""
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    return X


def load_covtype(directory: Path | None, *, row_count: int | None = None) -> Dataset:
    """Class 2 against the rest, shuffled and scaled to [0, 1]; the first `row_count` rows, or all."""
    X, y = _load_arrays("covtype", directory, ["X", "y"], _download_covtype)
    order = np.random.default_rng(0).permutation(len(y))
    X, y = minmax_scale(X[order].astype(np.float32), copy=False), np.where(y[order] == 2, 1, -1)
    if row_count is None:
        return Dataset.without_test_set(X, y)
    return Dataset(X[:row_count].copy(), y[:row_count], X[-TEST_ROW_COUNT:].copy(), y[-TEST_ROW_COUNT:])


def load_mnist(directory: Path | None) -> Dataset:
    X, y, X_test, y_test = _load_arrays("mnist", directory, Dataset._fields, _download_mnist)
    return Dataset(X / np.float32(255), y, X_test / np.float32(255), y_test)


def load_mnist_parity(directory: Path | None) -> Dataset:
    """Odd digits against even ones."""
    X, y, X_test, y_test = load_mnist(directory)
    return Dataset(X, y % 2, X_test, y_test % 2)


def load_cadata(directory: Path | None) -> Dataset:
    """California housing, with features and prices standardised."""
    X, y = _load_arrays("cadata", directory, ["X", "y"], _download_cadata)
    return Dataset.without_test_set(np.ascontiguousarray(scale(X), np.float32), scale(y.astype(float)))


def load_cadata_sample(directory: Path | None, *, row_count: int) -> Dataset:
    """A random sample, since the set is in geographical order, with the remaining rows as the test set."""
    X, y, *_ = load_cadata(directory)
    train, test = np.split(np.random.default_rng(0).permutation(len(y)), [row_count])
    return Dataset(X[train], y[train], X[test], y[test])


def load_first_rows(
    load: Callable[[Path | None], Dataset], row_count: int, directory: Path | None
) -> Dataset:
    X, y, X_test, y_test = load(directory)
    return Dataset(X[:row_count], y[:row_count], X_test, y_test)


def load_svmguide1(directory: Path | None) -> Dataset:
    """Scaled to [-1, 1] by the training ranges."""
    X, y, X_test, y_test = load_libsvm("svmguide1", directory)
    scaler = MinMaxScaler((-1, 1))
    return Dataset(scaler.fit_transform(X), y, scaler.transform(X_test), y_test)


def load_adult(directory: Path | None) -> Dataset:
    """The census files as strings, with `?` for missing values. Strips the test labels' trailing period."""
    parts = []
    for name in ("adult.data", "adult.test"):
        with _open_binary(locate_file(name, directory)) as file:
            table = np.loadtxt(file.read().decode().splitlines(), str, comments="|", delimiter=",")
        parts += [table[:, :-1], np.char.strip(table[:, -1], " .")]
    return Dataset(*parts)


def load_bundled(name: str, directory: Path | None) -> Dataset:
    """A data set bundled with scikit-learn, standardised."""
    X, y = getattr(sklearn.datasets, f"load_{name}")(return_X_y=True)
    return Dataset.without_test_set(np.ascontiguousarray(scale(X)), y)


def load_splice(directory: Path | None) -> Dataset:
    """DNA strings. The label is the first column and the sequence the last; a header is optional."""
    with _open_binary(locate_file("splice.csv", directory)) as file:
        lines = [line.decode().split(",") for line in file if line.strip() and not line.startswith(b"label")]
    return Dataset.without_test_set(
        [line[-1].strip() for line in lines], np.array([line[0] for line in lines])
    )


def load_mutag(directory: Path | None) -> Dataset:
    """Molecules as networkx graphs, with each atom's element as its `label`."""
    import networkx  # no other set needs it

    with tempfile.TemporaryDirectory() as temporary_directory:
        shutil.unpack_archive(locate_file("MUTAG.tar", directory), temporary_directory)
        bonds, graph_ids, elements, y = (
            np.loadtxt(Path(temporary_directory, "MUTAG", f"MUTAG_{table}.txt"), int, delimiter=",")
            for table in ("A", "graph_indicator", "node_labels", "graph_labels")
        )
    graphs = [networkx.Graph() for _ in y]
    for atom, (graph_id, element) in enumerate(zip(graph_ids, elements.tolist(), strict=True), start=1):
        graphs[graph_id - 1].add_node(atom, label=element)
    for first, second in bonds.tolist():
        graphs[graph_ids[first - 1] - 1].add_edge(first, second)
    return Dataset.without_test_set(graphs, y)


def _open_binary(path: Path) -> IO[bytes]:
    openers: dict[str, Callable[..., IO[bytes]]] = {".xz": lzma.open, ".bz2": bz2.open}
    return openers.get(path.suffix, open)(path, "rb")


def _parse_libsvm(paths: list[Path], modification_times: list[int]) -> list[Any]:
    """`modification_times` only invalidates the cache. Parsing both files together gives equal widths."""
    with _open_binary(paths[0]) as train, _open_binary(paths[1]) as test:
        return sklearn.datasets.load_svmlight_files([train, test], dtype=np.float32)


def _load_arrays(name: str, directory: Path | None, keys: Any, download: Callable[[], Any]) -> Any:
    if directory is None or not Path(directory, f"{name}.npz").exists():
        return download()
    with np.load(Path(directory, f"{name}.npz")) as file:
        return [file[key] for key in keys]


def _download_covtype() -> Any:
    return sklearn.datasets.fetch_covtype(data_home=DOWNLOAD_DIRECTORY, return_X_y=True)


def _download_mnist() -> Any:
    X, y = sklearn.datasets.fetch_openml(
        "mnist_784", version=1, data_home=DOWNLOAD_DIRECTORY, return_X_y=True, as_frame=False
    )
    X, y = np.ascontiguousarray(X, np.uint8), y.astype(np.uint8)
    return X[:60_000], y[:60_000], X[60_000:], y[60_000:]


def _download_cadata() -> Any:
    X, y = sklearn.datasets.load_svmlight_file(locate_file("cadata", None))
    return X.toarray(), y
