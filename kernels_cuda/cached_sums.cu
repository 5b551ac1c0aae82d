// Kernel sums from cached rows. Each lane has one accumulator, so a warp reads a contiguous part of a row.
// The warps of a block take runs of 32 terms round-robin, and sum each run in type `Partial`.
#include "sums.cuh"

template <typename T, typename Partial>
__global__ void __launch_bounds__(STORED_SUM_WARPS * WARP)
    accumulate_cached_rows(Accumulators accumulators, Terms terms, Cache<T> cache) {
  constexpr int BATCH = 16;  // loads in flight
  const AccumulatorBlock block = get_accumulator_block(accumulators, 0, WARP);
  const int count = terms.counts[block.job];
  const int lane = threadIdx.x % WARP;
  if (!block.count || !count) return;
  const Index first = terms.starts[block.job];
  const T* cached_values = cache.values + accumulators.columns[block.first + min(lane, block.count - 1)];
  __shared__ Index row_offsets[STORED_SUM_WARPS][WARP];
  __shared__ Partial weights[STORED_SUM_WARPS][WARP];
  const int warp = threadIdx.x / WARP;
  double sum = 0;
  for (int run = warp * WARP; run < count; run += STORED_SUM_WARPS * WARP) {
    const Index term = first + min(run + lane, count - 1);
    row_offsets[warp][lane] = terms.slots[term] * cache.stride;
    weights[warp][lane] = run + lane < count ? terms.weights[term] : 0;
    __syncwarp();
    Partial partial = 0;
    for (int start = 0; start < min(WARP, count - run); start += BATCH) {
#pragma unroll
      for (int i = start; i < start + BATCH; i++)
        partial = fma(weights[warp][i], Partial(cached_values[row_offsets[warp][i]]), partial);
    }
    sum += partial;
    __syncwarp();
  }
  add_warp_sums(sum, accumulators.sums + block.first, block.count);
}
