"""Kernels on strings and graphs, as sparse feature maps that train with the linear kernel."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from hashlib import blake2b
from numbers import Integral
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator
from sklearn.feature_extraction import DictVectorizer
from sklearn.preprocessing import normalize
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from gpusvm.utils.arrays import Integers, Matrix
from gpusvm.utils.versioning import Versioned


class FeatureMap(Versioned, BaseEstimator, ABC):
    """Base class of kernels defined by explicit features: K(a, b) is the inner product of their rows.

    Pass an instance as the `kernel` of an estimator. The estimator clones it, calls `fit_transform` on the
    training objects and `transform` on new ones, and stores it as `feature_map_`. A subclass implements
    those two methods, and declares its parameters as any scikit-learn estimator does.

    Examples
    --------
    >>> from sklearn.feature_extraction.text import TfidfVectorizer
    >>> from gpusvm import SVC
    >>> from gpusvm.kernels import FeatureMap
    >>> class Words(FeatureMap):
    ...     def fit_transform(self, objects, y=None):
    ...         self.vectorizer_ = TfidfVectorizer()
    ...         return self.vectorizer_.fit_transform(objects)
    ...
    ...     def transform(self, objects):
    ...         return self.vectorizer_.transform(objects)
    >>> SVC(kernel=Words()).fit(["good film", "bad film"], [1, 0]).predict(["good book"])
    array([1])
    """

    @abstractmethod
    def fit_transform(self, objects: Iterable[Any], y: object = None) -> Matrix:
        """Learn the features from `objects`, and map them to rows.

        Parameters
        ----------
        objects : iterable of length n_samples
            The training objects.
        y : None, default=None
            Ignored.

        Returns
        -------
        X : CSR matrix of shape (n_samples, n_features)
        """

    @abstractmethod
    def transform(self, objects: Iterable[Any]) -> Matrix:
        """Map `objects` to rows over the learned features.

        Parameters
        ----------
        objects : iterable of length n_samples
            Objects of the same type as in `fit`.

        Returns
        -------
        X : CSR matrix of shape (n_samples, n_features)
        """

    def fit(self, objects: Iterable[Any], y: object = None) -> Self:
        """Learn the features from `objects`.

        Parameters
        ----------
        objects : iterable of length n_samples
            The training objects.
        y : None, default=None
            Ignored.

        Returns
        -------
        self : object
            The fitted feature map.
        """
        self.fit_transform(objects)
        return self


@dataclass(frozen=True)
class _Substructures:
    """The occurrences of substructures in a sequence of objects, concatenated in the order of the objects."""

    names: list[str]
    """The distinct substructures."""
    name_indices: Integers
    """For each occurrence, its index in `names`."""
    sizes: Integers
    """The number of occurrences in each object."""


class _SubstructureCounts(FeatureMap):
    """Counts the substructures of each object, with a column for each one that occurred in training.

    A last column holds the norm of an object's other counts. It is zero in training, so it does not change
    the kernel with a training object, and it keeps K(x, x) exact for normalisation and for distances.
    """

    normalize: bool

    @abstractmethod
    def _extract_substructures(self, objects: Iterable[Any]) -> _Substructures: ...

    def fit_transform(self, objects: Iterable[Any], y: object = None) -> Matrix:
        substructures = self._extract_substructures(self._check_objects(objects))
        if not substructures.names:
            raise ValueError(f"{self!r} found no features: all objects are empty or too small.")
        self.vectorizer_ = DictVectorizer().fit([dict.fromkeys(substructures.names, 1)])
        return self._build_rows(substructures)

    def transform(self, objects: Iterable[Any]) -> Matrix:
        check_is_fitted(self)
        return self._build_rows(self._extract_substructures(self._check_objects(objects)))

    def _check_objects(self, objects: Any) -> Iterable[Any]:
        if isinstance(objects, str | bytes) or hasattr(objects, "nodes") or getattr(objects, "ndim", 1) != 1:
            raise ValueError(
                f"{self!r} takes a one-dimensional sequence with an object for each sample, such as a list; "
                f"got a single {type(objects).__name__}."
            )
        return objects

    def _build_rows(self, substructures: _Substructures) -> Matrix:
        vocabulary = self.vectorizer_.vocabulary_
        known_count = len(vocabulary)
        # Each unseen substructure is first counted in a temporary column, after the known ones.
        names = enumerate(substructures.names, known_count)
        columns = np.array([vocabulary.get(name, temporary_column) for temporary_column, name in names], int)
        indptr = np.append(0, substructures.sizes.cumsum())
        indices = columns[substructures.name_indices]
        shape = (len(substructures.sizes), known_count + len(columns) + 1)
        # `csr_matrix`, unlike `csr_array`, downcasts the indices. Converting to CSC sorts in linear time.
        occurrences = scipy.sparse.csr_matrix((np.ones(indptr[-1]), indices, indptr), shape)
        counts = scipy.sparse.csc_array(occurrences.tocsc())
        counts.sum_duplicates()
        unseen_norms = np.sqrt(counts[:, known_count:].power(2).sum(axis=1))
        last_column = scipy.sparse.csc_array(unseen_norms[:, None])
        rows = scipy.sparse.hstack([counts[:, :known_count], last_column], format="csc").tocsr()
        return normalize(rows, copy=False) if self.normalize else rows


class Spectrum(_SubstructureCounts):
    """The spectrum kernel on strings: the number of pairs of equal substrings of length `k`.

    Samples are `str` or `bytes`.

    Parameters
    ----------
    k : int, default=3
        Length of the substrings. Case and white space are significant.
    normalize : bool, default=False
        Whether to divide by √(K(a, a) K(b, b)), which removes the effect of string length.

    Attributes
    ----------
    vectorizer_ : DictVectorizer
        Its `vocabulary_` maps each training substring to a column. `transform` appends one more column, with
        the norm of the counts of unseen substrings.

    Examples
    --------
    >>> from gpusvm import SVC
    >>> from gpusvm.kernels import Spectrum
    >>> model = SVC(kernel=Spectrum(2)).fit(["abab", "baba", "cdcd", "dcdc"], [0, 0, 1, 1])
    >>> model.predict(["aaba", "ccdd"])
    array([0, 1])
    """

    def __init__(self, k: int = 3, *, normalize: bool = False) -> None:
        self.k = k
        self.normalize = normalize

    def fit_transform(self, objects: Iterable[Any], y: object = None) -> Matrix:
        check_scalar(self.k, "k", Integral, min_val=1)
        return super().fit_transform(objects)

    def _extract_substructures(self, objects: Iterable[Any]) -> _Substructures:
        texts = [item.decode("latin-1") if isinstance(item, bytes) else item for item in objects]
        for text in texts:
            if not isinstance(text, str):
                raise TypeError(f"Spectrum takes strings; got a sample of type {type(text).__name__}.")
        joined = "".join(texts)
        lengths = np.array([len(text) for text in texts], int)
        sizes = np.maximum(lengths - self.k + 1, 0)
        skipped = lengths - sizes
        starts = np.arange(sizes.sum()) + np.repeat(skipped.cumsum() - skipped, sizes)
        code_points = np.frombuffer(joined.encode("utf-32-le", "surrogatepass"), "<u4")
        name_indices = _encode_substrings(code_points, starts, self.k)
        example_starts = np.empty(name_indices.max(initial=-1) + 1, int)
        example_starts[name_indices] = starts
        names = [joined[start : start + self.k] for start in example_starts.tolist()]
        return _Substructures(names, name_indices, sizes)


def _encode_substrings(code_points: Integers, starts: Integers, length: int) -> Integers:
    """Consecutive integer codes from 0, which are equal where the substrings at `starts` are equal."""
    digits, base = _compute_dense_ranks(code_points)
    keys: Integers = np.zeros(len(starts), np.int64)
    key_bound = 1
    for offset in range(length if len(starts) else 0):
        if key_bound * base >= 2**63:
            keys, key_bound = _compute_dense_ranks(keys)
        keys = keys * base + digits[offset:][starts]
        key_bound *= base
    return _compute_dense_ranks(keys)[0]


def _compute_dense_ranks(keys: Integers) -> tuple[Integers, int]:
    """Return each key's index among the sorted distinct keys, and their count. Small keys skip the sort."""
    if keys.max(initial=0) < 4 * len(keys):
        is_used = np.bincount(keys) > 0
        return (is_used.cumsum() - 1)[keys], int(is_used.sum())
    distinct, ranks = np.unique(keys, return_inverse=True)
    return ranks, len(distinct)


class WeisfeilerLehman(_SubstructureCounts):
    """The Weisfeiler-Lehman subtree kernel on simple undirected networkx graphs.

    Each round relabels every node with a hash of its label and its neighbours' labels. The kernel is the
    number of pairs of nodes with equal labels, summed over the initial labels and those of every round.

    Parameters
    ----------
    rounds : int, default=3
        Number of relabelling rounds. With 0, only the initial labels are compared.
    node_label : str or None, default="label"
        The node attribute that holds a discrete label, compared as text. All nodes have the same initial
        label with None, or with "label" in a graph where no node has that attribute.
    edge_label : str or None, default=None
        The edge attribute that holds a discrete label. None ignores edge attributes.
    normalize : bool, default=False
        Whether to divide by √(K(a, a) K(b, b)), which removes the effect of graph size.

    Attributes
    ----------
    vectorizer_ : DictVectorizer
        Its `vocabulary_` maps each training label to a column. `transform` appends one more column, with the
        norm of the counts of unseen labels.

    Examples
    --------
    >>> import networkx as nx
    >>> from gpusvm import SVC
    >>> from gpusvm.kernels import WeisfeilerLehman
    >>> model = SVC(kernel=WeisfeilerLehman(2)).fit([nx.cycle_graph(5), nx.star_graph(4)], [0, 1])
    >>> model.predict([nx.cycle_graph(6), nx.star_graph(4)])
    array([0, 1])
    """

    def __init__(
        self,
        rounds: int = 3,
        *,
        node_label: str | None = "label",
        edge_label: str | None = None,
        normalize: bool = False,
    ) -> None:
        self.rounds = rounds
        self.node_label = node_label
        self.edge_label = edge_label
        self.normalize = normalize

    def fit_transform(self, objects: Iterable[Any], y: object = None) -> Matrix:
        check_scalar(self.rounds, "rounds", Integral, min_val=0)
        return super().fit_transform(objects)

    def _extract_substructures(self, objects: Iterable[Any]) -> _Substructures:
        # networkx hashes every node separately. Here the disjoint union of the graphs is relabelled, and each
        # distinct neighbourhood is hashed once. The hash identifies a label across calls.
        labels, adjacency_lists, node_counts = self._merge_graphs(objects)
        names: list[str] = []
        name_indices = np.empty((len(labels), self.rounds + 1), int)
        hash_label = cache(lambda text: blake2b(text.encode(), digest_size=16).hexdigest())
        for depth in range(self.rounds + 1):
            if depth:
                labels = [
                    hash_label(label + "".join(sorted([prefix + labels[node] for prefix, node in edges])))
                    for label, edges in zip(labels, adjacency_lists, strict=True)
                ]
            index_by_label = {label: index for index, label in enumerate(dict.fromkeys(labels), len(names))}
            name_indices[:, depth] = [index_by_label[label] for label in labels]
            names += [f"{depth}:{label if depth else hash_label(label)}" for label in index_by_label]
        return _Substructures(names, name_indices.ravel(), np.array(node_counts, int) * (self.rounds + 1))

    def _merge_graphs(
        self, graphs: Iterable[Any]
    ) -> tuple[list[str], list[list[tuple[str, int]]], list[int]]:
        """Return the node labels, each node's (edge label, neighbour index) pairs, and the node counts."""
        import networkx

        labels: list[str] = []
        adjacency_lists = []
        node_counts = []
        for graph in graphs:
            if not isinstance(graph, networkx.Graph) or graph.is_multigraph() or graph.is_directed():
                raise TypeError(
                    "WeisfeilerLehman takes simple undirected graphs, as made by networkx.Graph(graph); "
                    f"got a sample of type {type(graph).__name__}."
                )
            nodes = graph.nodes(data=True)
            node_attribute = self.node_label
            if node_attribute == "label" and not any("label" in data for _, data in nodes):
                node_attribute = None
            index_by_node = {node: index for index, node in enumerate(graph, len(labels))}
            labels += [_get_quoted_label("node", node, data, node_attribute) for node, data in nodes]
            adjacency = dict(graph.adjacency())
            adjacency_lists += [
                [
                    (_get_quoted_label("edge", (a, b), data, self.edge_label), index_by_node[b])
                    for b, data in adjacency[a].items()
                ]
                for a in index_by_node
            ]
            node_counts.append(len(index_by_node))
        return labels, adjacency_lists, node_counts


def _get_quoted_label(element_type: str, element: Any, data: dict[str, Any], attribute: str | None) -> str:
    """Labels are concatenated, so without quotes 1 and 12 would be indistinguishable from 11 and 2."""
    if attribute is None:
        return "''"
    if attribute not in data:
        raise ValueError(f"The {element_type} {element!r} of a graph has no attribute {attribute!r}.")
    return ascii(str(data[attribute]))
