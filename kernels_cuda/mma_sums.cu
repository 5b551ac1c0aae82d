// Kernel sums of float32 rows of up to 16 * K_STEPS features on tensor cores, without shared memory or
// barriers. `pack_terms` splits the terms into float16 once and lays them out as mma fragments. In
// `accumulate_mma` a warp keeps the rows of 32 accumulators in registers and streams the terms in groups of
// 8. An mma's features may be in any order common to both operands, so a lane's fragment is four adjacent
// features.
#include "float16_split.cuh"
#include "kernel_function.cuh"
#include "sums.cuh"

constexpr int GROUP_SIZE = 8;
constexpr int GROUP_COUNT = TILE / GROUP_SIZE;  // a chunk is TILE terms
constexpr int LANE_ROWS = WARP / GROUP_SIZE;  // a lane holds every eighth of the warp's rows

// The two terms of a group whose kernel values a lane receives.
struct TermPair {
  Quad<float> bias_and_weight;
  alignas(8) float unit[2];
  alignas(8) int slot[2];
};

template <int K_STEPS>
struct PackedChunk {
  SplitQuad fragments[GROUP_COUNT][K_STEPS][WARP];
  TermPair pairs[GROUP_COUNT][GROUP_SIZE / 2];
  Byte near_groups[MAX_LEAVES];  // per accumulator leaf: one bit per group with a term near it
};

// Four adjacent lanes load one row's fragments. Returns the row's `RowScale::unit`.
template <int K_STEPS>
__device__ __forceinline__ float load_fragments(const Points<float>& points, int row,
                                                SplitQuad (&fragments)[K_STEPS]) {
  Quad<float> values[K_STEPS];
  float max_abs = 0;
#pragma unroll
  for (int step = 0; step < K_STEPS; step++) {
    values[step] = load_features(points, row, 16 * step + threadIdx.x % 4 * 4);
    max_abs = update_max_abs(max_abs, values[step]);
  }
  const RowScale scale(warp_reduce<4>(max_abs, Max()));
#pragma unroll
  for (int step = 0; step < K_STEPS; step++) fragments[step] = split_features(values[step], scale);
  return scale.unit;
}

// A block packs every gridDim.y-th chunk of job blockIdx.x, one warp per group. Padding terms have weight 0.
template <int K_STEPS>
__global__ void __launch_bounds__(GROUP_COUNT * WARP)
    pack_terms(Points<float> B, Terms terms, Pass pass, PackedChunk<K_STEPS>* chunks) {
  __shared__ int term_leaves[TILE];
  const Range range = get_term_range(terms, pass, blockIdx.x);
  const int group = threadIdx.x / WARP;
  const int lane = threadIdx.x % WARP;
  const int term_in_group = lane / 4;
  for (int first = blockIdx.y * TILE; first < range.count; first += gridDim.y * TILE) {
    PackedChunk<K_STEPS>& chunk = chunks[(Index)blockIdx.x * divide_up(pass.term_count, TILE) + first / TILE];
    const int index = first + group * GROUP_SIZE + term_in_group;
    const Index term = range.first + min(index, range.count - 1);
    const int row = terms.rows[term];
    SplitQuad fragments[K_STEPS];
    const float unit = load_fragments(B, row, fragments);
#pragma unroll
    for (int step = 0; step < K_STEPS; step++) chunk.fragments[group][step][lane] = fragments[step];
    if (lane % 4 == 0) {
      TermPair& pair = chunk.pairs[group][term_in_group / 2];
      pair.bias_and_weight.at[term_in_group % 2] = B.bias[row];
      pair.bias_and_weight.at[2 + term_in_group % 2] =
          index < range.count ? get_weight<float>(terms, term) : 0;
      pair.unit[term_in_group % 2] = unit;
      pair.slot[term_in_group % 2] = index < range.count ? terms.slots[term] : -1;
      if (B.leaf_count) term_leaves[group * GROUP_SIZE + term_in_group] = B.leaf[row];
    }
    if (!B.leaf_count) continue;
    __syncthreads();
    for (int leaf = threadIdx.x; leaf < B.leaf_count; leaf += blockDim.x) {
      unsigned near_groups = 0;
#pragma unroll 32
      for (int i = 0; i < TILE; i++)
        near_groups |= B.is_near[term_leaves[i] * (int)B.leaf_count + leaf] << i / GROUP_SIZE;
      chunk.near_groups[leaf] = near_groups;
    }
    __syncthreads();
  }
}

// The dot products of the warp's scaled rows with one group: `products[2 * r + c]` for row r and term c.
template <int K_STEPS>
__device__ __forceinline__ void multiply_group(const SplitQuad (&a)[LANE_ROWS][K_STEPS],
                                               const SplitQuad (&b)[K_STEPS],
                                               float (&products)[2 * LANE_ROWS]) {
  auto multiply = [&](int r, const unsigned* upper, const unsigned* lower, const unsigned* terms) {
    mma_16x8x16(products + 2 * r, upper[0], lower[0], upper[1], lower[1], terms[0], terms[1]);
  };
#pragma unroll
  for (int step = 0; step < K_STEPS; step++) {
#pragma unroll
    for (int r = 0; r < LANE_ROWS; r += 2) {
      multiply(r, a[r][step].low, a[r + 1][step].low, b[step].high);
      multiply(r, a[r][step].high, a[r + 1][step].high, b[step].low);
    }
  }
#pragma unroll
  for (int step = 0; step < K_STEPS; step++) {
#pragma unroll
    for (int r = 0; r < LANE_ROWS; r += 2) multiply(r, a[r][step].high, a[r + 1][step].high, b[step].high);
  }
}

template <int K_STEPS>
__global__ void __launch_bounds__(MMA_THREADS, K_STEPS <= 2 ? 4 : K_STEPS <= 4 ? 3 : 2)
    accumulate_mma(Points<float> A, Accumulators accumulators,
                   const PackedChunk<K_STEPS>* __restrict__ chunks, Terms terms, Cache<float> cache,
                   Pass pass) {
  const AccumulatorBlock block = get_accumulator_block(accumulators, pass.first_job, MMA_THREADS);
  const int term_count = get_term_range(terms, pass, block.job).count;
  const int lane = threadIdx.x % WARP;
  const Index first = block.first + threadIdx.x - lane;
  const int count = min(block.count - (int)threadIdx.x + lane, WARP);
  if (count <= 0 || blockIdx.y * TILE >= term_count) return;

  SplitQuad a[LANE_ROWS][K_STEPS];
  float scale[LANE_ROWS];
  float bias[LANE_ROWS];
#pragma unroll
  for (int r = 0; r < LANE_ROWS; r++) {
    const int row = accumulators.rows[first + min(r * GROUP_SIZE + lane / 4, count - 1)];
    scale[r] = load_fragments(A, row, a[r]) * float(A.scale);
    bias[r] = A.bias[row];
  }
  const int leaf = A.leaf_count ? A.leaf[accumulators.rows[first + min(lane, count - 1)]] : -1;
  const bool should_store = cache.slot_count;

  chunks += (Index)block.job * divide_up(pass.term_count, TILE);
  double sums[LANE_ROWS] = {};
  int computed_terms = 0;
  for (int start = blockIdx.y * TILE; start < term_count; start += gridDim.y * TILE) {
    const PackedChunk<K_STEPS>& chunk = chunks[start / TILE];
    const int chunk_terms = min(term_count - start, TILE);
    unsigned pending = (1u << divide_up(chunk_terms, GROUP_SIZE)) - 1;
    if (leaf >= 0) pending &= __reduce_or_sync(ALL_LANES, (unsigned)chunk.near_groups[leaf]);
    if (!pending) continue;
    computed_terms += min(__popc(pending) * GROUP_SIZE, chunk_terms);
    float partial[LANE_ROWS] = {};
    for (; pending; pending &= pending - 1) {
      const int group = __ffs(pending) - 1;
      SplitQuad b[K_STEPS];
#pragma unroll
      for (int step = 0; step < K_STEPS; step++) b[step] = chunk.fragments[group][step][lane];
      const TermPair pair = chunk.pairs[group][lane % 4];
      float values[2 * LANE_ROWS] = {};
      multiply_group(a, b, values);
#pragma unroll
      for (int i = 0; i < 2 * LANE_ROWS; i++)
        values[i] =
            fma(values[i] * pair.unit[i % 2], scale[i / 2], bias[i / 2] + pair.bias_and_weight.at[i % 2]);
      apply_function(A, values);
#pragma unroll
      for (int i = 0; i < 2 * LANE_ROWS; i++)
        partial[i / 2] = fma(values[i], pair.bias_and_weight.at[2 + i % 2], partial[i / 2]);
      if (!should_store) continue;
#pragma unroll
      for (int r = 0; r < LANE_ROWS; r++) {
        if (r * GROUP_SIZE + lane / 4 >= count) continue;
        float* cached_values = cache.values + accumulators.columns[first + r * GROUP_SIZE + lane / 4];
#pragma unroll
        for (int c = 0; c < 2; c++)
          if (pair.slot[c] >= 0) cached_values[pair.slot[c] * cache.stride] = values[2 * r + c];
      }
    }
#pragma unroll
    for (int r = 0; r < LANE_ROWS; r++) sums[r] += partial[r];
  }
  if (lane == 0) count_entries(pass.entry_count, (Index)computed_terms * count);
#pragma unroll
  for (int r = 0; r < LANE_ROWS; r++) {
    const double sum = warp_reduce<4>(sums[r], Sum());
    if (lane % 4 == r && r * GROUP_SIZE + lane / 4 < count)
      store_sum(accumulators, pass, first + r * GROUP_SIZE + lane / 4, sum);
  }
}
