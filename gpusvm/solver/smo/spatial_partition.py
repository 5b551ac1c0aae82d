"""A k-d tree over the rows, for kernels that decay with distance.

Variables in spatial order can be split into nearly independent working sets, and kernel sums can skip the
terms whose leaf is provably too distant to matter.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse

from gpusvm.backends.records import MAX_LEAVES, Points
from gpusvm.operators.features import DENSE_LIMIT, FeatureOperator
from gpusvm.operators.points import LOG2_E
from gpusvm.solver.smo.active_set import ActiveSet
from gpusvm.utils.arrays import (
    Array,
    Floats,
    Integers,
    concatenate_ranges,
    get_namespace,
    to_dense,
    to_host,
)
from gpusvm.utils.segments import Segments

MAX_MEDIAN_VALUE = 0.1
"""A kernel with a larger median value decays too slowly for a partition to help."""
NEGLIGIBLE_DECAY = {4: 30, 8: 60}
"""By itemsize: kernel values under 2 ** −this are far below the rounding error of those near 1."""
MIN_NEGLIGIBLE_FRACTION = 0.3
"""The fraction of negligible kernel values from which the decay between leaves is worth computing."""
LEAF_ROWS = 192
SAMPLES_PER_LEAF = 8
ORDER_COUNT = 11
TILE_ROWS = 16


@dataclass
class SpatialPartition:
    leaf: Array
    """The leaf index of each row. Leaves with close indices are close in space."""
    ranks: Array
    """ORDER_COUNT × leaves: each leaf's rank in several different spatial orders."""
    decay: Array | None = None
    """leaves × leaves: no kernel value between two leaves exceeds 2 ** −decay."""

    @cached_property
    def order(self) -> Array:
        """The rows sorted by leaf. Rounds use a copy in this order, for memory locality."""
        return get_namespace(self.leaf).argsort(self.leaf.astype(np.int16), kind="stable")

    @cached_property
    def sorted_index(self) -> Array:
        """The inverse permutation of `order`."""
        xp = get_namespace(self.leaf)
        inverse = xp.empty(len(self.leaf), np.int32)
        inverse[self.order] = xp.arange(len(inverse), dtype=np.int32)
        return inverse

    def build_orders(self, active: ActiveSet) -> Array:
        """`WorkingSets.orders`. A working set conserves its sum of β, so the split must vary by round."""
        xp = get_namespace(self.leaf)
        keys = self.ranks[:, self.leaf[self.order[active.variables.row]]]
        if (problem_count := len(active.segments)) > 1:
            keys = keys + xp.asarray(active.segments.repeat_values(np.arange(problem_count) * MAX_LEAVES))
        return xp.argsort(keys, axis=1, kind="stable").astype(np.int32).ravel()

    def attach_leaves(self, points: Points, rows: Array) -> Points:
        """`points`, which hold these `rows`, with their leaves and the table of nearby leaves."""
        if self.decay is None:
            return points
        is_near = (self.decay < NEGLIGIBLE_DECAY[points.bias.dtype.itemsize]).astype(np.uint8)
        return points._replace(leaf=self.leaf[rows], is_near=is_near.ravel(), leaf_count=len(is_near))


def build_spatial_partition(operator: FeatureOperator) -> SpatialPartition | None:
    """The leaves of a k-d tree over the rows, or None if a sample of the kernel shows no benefit."""
    kernel, X, xp = operator.kernel, operator.X, operator.backend.xp
    if not kernel.stationary or (scipy.sparse.issparse(X) and X.shape[0] * X.shape[1] > DENSE_LIMIT):
        return None
    values = kernel(operator.sample[:128:2], operator.sample[1:128:2])
    if np.median(values) > MAX_MEDIAN_VALUE:
        return None
    X = xp.asarray(to_dense(X))
    target_leaf_count = min(MAX_LEAVES // 2, max(1, len(X) // LEAF_ROWS))
    sampled_rows = np.random.default_rng(0).integers(len(X), size=target_leaf_count * SAMPLES_PER_LEAF)
    leaf, centres = _assign_leaves(X, to_host(X[xp.asarray(sampled_rows)]))
    partition = SpatialPartition(leaf, xp.asarray(_compute_spatial_ranks(centres)))
    if (values < 2.0 ** -NEGLIGIBLE_DECAY[4]).mean() >= MIN_NEGLIGIBLE_FRACTION:
        low, high = _compute_bounding_boxes(X, partition, len(centres))
        distances = _compute_box_distances(low, high, is_squared=kernel.name == "rbf")
        partition.decay = distances * (kernel.gamma * LOG2_E)
    return partition


def _assign_leaves(X: Array, sample: Floats) -> tuple[Array, Floats]:
    """Each row's leaf in a k-d tree over `sample`, and the centre of each leaf.

    Splitting the widest feature at its midpoint finds gaps in the data, such as those of one-hot columns.
    """
    from scipy.spatial import cKDTree  # slow to import, and most fits do not need it

    xp = get_namespace(X)
    tree = cKDTree(sample, SAMPLES_PER_LEAF, balanced_tree=False)
    nodes: list[Any] = [tree.tree]
    splits = []
    for index, node in enumerate(nodes):  # breadth first
        if node.split_dim < 0 or len(nodes) + 2 > 2 * MAX_LEAVES - 1:
            splits.append((0, np.inf, index))  # a leaf is its own left child
        else:
            splits.append((node.split_dim, node.split, len(nodes)))
            nodes += [node.lesser, node.greater]
    feature, threshold, left_child = (xp.asarray(np.array(column)) for column in zip(*splits, strict=True))

    values = X.ravel()
    row_starts = xp.arange(0, X.size, X.shape[1])
    row_nodes = xp.zeros(len(X), np.int64)
    for _ in range(nodes[-1].level):
        row_nodes = left_child[row_nodes] + (values[row_starts + feature[row_nodes]] >= threshold[row_nodes])

    leaf_starts, node_leaves = np.unique([node.start_idx for node in nodes], return_inverse=True)
    leaf_sizes = np.diff(leaf_starts, append=len(sample))
    centres = np.add.reduceat(sample[tree.indices], leaf_starts) / leaf_sizes[:, None]
    return xp.asarray(node_leaves.astype(np.int32))[row_nodes], centres


def _compute_spatial_ranks(centres: Floats) -> Integers:
    """Order the centres in several ways, by recursive bisection along a random axis of high variance."""
    generator = np.random.default_rng(0)
    count, width = centres.shape
    padded_count = 1 << (count - 1).bit_length()
    centres = (centres - centres.mean(axis=0)).astype(np.float32)
    centres /= max(float(abs(centres).max()), 1e-30)
    order = np.tile(np.arange(padded_count) * count // padded_count, (ORDER_COUNT, 1))
    while order.shape[1] > 4:
        points = centres[order]
        points -= points.mean(axis=1, keepdims=True)
        projections = points @ generator.standard_normal((len(order), width, 1), np.float32)
        projections = points @ (points.swapaxes(1, 2) @ projections)  # one power iteration
        order = np.take_along_axis(order, projections[..., 0].argsort(axis=1), axis=1)
        order = order.reshape(2 * len(order), -1)
    ranks = np.empty((ORDER_COUNT, count), np.int16)
    np.put_along_axis(ranks, order.reshape(ORDER_COUNT, -1), np.arange(padded_count), axis=1)
    return ranks


def _compute_bounding_boxes(X: Array, partition: SpatialPartition, leaf_count: int) -> tuple[Array, Array]:
    """The minimum and maximum of each feature in each leaf.

    CuPy has no segmented minimum, so each leaf is padded with its last row to whole tiles. The device reduces
    each tile, and the host reduces the tiles of each leaf.
    """
    xp, order = get_namespace(X), partition.order
    offsets = to_host(xp.searchsorted(partition.leaf[order], xp.arange(leaf_count + 1, dtype=np.int32)))
    leaf_tiles = Segments.from_sizes(np.maximum(1, -(-np.diff(offsets) // TILE_ROWS)))
    padded_sizes = leaf_tiles.sizes * TILE_ROWS
    last_indices = np.maximum(offsets[1:] - 1, 0)
    indices = np.minimum(
        concatenate_ranges(offsets[:-1], padded_sizes), np.repeat(last_indices, padded_sizes)
    )
    tiles = X[order[xp.asarray(indices)]].reshape(-1, TILE_ROWS, X.shape[1])
    low = leaf_tiles.find_minima(to_host(tiles.min(axis=1)))
    high = leaf_tiles.find_maxima(to_host(tiles.max(axis=1)))
    return xp.asarray(low), xp.asarray(high)


def _compute_box_distances(low: Array, high: Array, *, is_squared: bool) -> Array:
    """The squared Euclidean or the Manhattan distance between each two boxes."""
    xp = get_namespace(low)
    distances = xp.empty((len(low), len(low)), np.float64)
    for start in range(0, len(low), 64):
        chunk = slice(start, start + 64)
        gaps = xp.maximum(xp.maximum(low[chunk, None] - high, low - high[chunk, None]), 0)
        distances[chunk] = (gaps * gaps if is_squared else gaps).sum(axis=2)
    return distances
