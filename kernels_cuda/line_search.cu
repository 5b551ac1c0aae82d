// The line search that combines the working sets of a split problem: a box QP over their step lengths.
#include "tile_sums.cuh"

// Computes the QP's coefficients. A block pairs working set blockIdx.x with every gridDim.y-th working set of
// the same problem, up to and including itself.
template <typename T, int FORM>
__global__ void __launch_bounds__(TILE_THREADS, 2)
    build_line_search_qp(Round<T> round, unsigned long long* entry_count) {
  __shared__ Byte is_near[MAX_LEAVES];
  __shared__ bool has_interaction[MAX_SPLIT_WORKING_SETS];
  const WorkingSets& working_sets = round.working_sets;
  const Terms& deltas = round.computed;
  const Points<T>& points = round.points;
  const Index set_index = blockIdx.x;
  const Index first = working_sets.first_set[working_sets.problem[set_index]];
  const Index stride = working_sets.max_split_count + 1;
  const int index = set_index - first;
  if (blockIdx.y > index || working_sets.first_set[working_sets.problem[set_index] + 1] == first + 1) return;
  const Range set_terms = {deltas.starts[set_index], (int)deltas.counts[set_index]};
  auto store_curvature = [&](int other, double curvature) {
    working_sets.line_search_qp[set_index * stride + other] =
        working_sets.line_search_qp[(first + other) * stride + index] = curvature;
  };

  // With a decaying kernel, most pairs are too distant to need a tile. One warp checks each pair.
  mark_near_leaves(points, deltas.rows + set_terms.first, set_terms.count, is_near);
  for (int other = blockIdx.y + threadIdx.x / WARP * gridDim.y; other <= index;
       other += TILE_THREADS / WARP * gridDim.y) {
    const int* rows = deltas.rows + deltas.starts[first + other];
    bool is_pair_near = false;
    for (int term = threadIdx.x % WARP; term < deltas.counts[first + other]; term += WARP)
      is_pair_near |= !points.leaf_count || is_near[points.leaf[rows[term]]];
    is_pair_near = __any_sync(ALL_LANES, is_pair_near) || other == index;
    if (threadIdx.x % WARP) continue;
    has_interaction[other] = is_pair_near;
    if (!is_pair_near) store_curvature(other, 0);
  }
  __syncthreads();

  for (int other = blockIdx.y; other <= index; other += gridDim.y) {
    if (!has_interaction[other]) continue;
    const Range other_terms = {deltas.starts[first + other], (int)deltas.counts[first + other]};
    double curvature = 0;
    double slope = 0;
    for (int offset = 0; offset < set_terms.count; offset += TILE) {
      const int count = min(set_terms.count - offset, TILE);
      const Index start = set_terms.first + offset;
      const double sum = sum_terms<FORM>(points, deltas.rows + start, nullptr, count, is_near, points, deltas,
                                         other_terms, 0, 1, Cache<T>{}, entry_count);
      if (threadIdx.x >= count) continue;
      const double delta = deltas.weights[start + threadIdx.x];
      curvature += delta * sum;
      if (other == index)
        slope += delta * round.variables.gradient[working_sets.term_variables[start + threadIdx.x]];
    }
    curvature = block_reduce(curvature, Sum());
    if (threadIdx.x == 0) store_curvature(other, curvature);
    if (other != index) continue;
    slope = block_reduce(slope, Sum());
    if (threadIdx.x == 0)
      working_sets.line_search_qp[set_index * stride + working_sets.max_split_count] = slope;
  }
}
