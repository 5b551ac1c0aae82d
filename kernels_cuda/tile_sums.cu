// Kernel sums by plain multiply-adds, for float64, metrics other than PRODUCT, and GPUs without tensor cores.
#include "tile_sums.cuh"

template <typename T, int FORM>
__global__ void __launch_bounds__(TILE_THREADS, RESIDENT_TILES<T>)
    accumulate_tiles(Points<T> A, Accumulators accumulators, Points<T> B, Terms terms, Cache<T> cache,
                     Pass pass) {
  __shared__ Byte is_near[MAX_LEAVES];
  const AccumulatorBlock block = get_accumulator_block(accumulators, pass.first_job, TILE);
  const Range range = get_term_range(terms, pass, block.job);
  if (!block.count || blockIdx.y * TILE >= range.count) return;
  const int* rows = accumulators.rows + block.first;
  mark_near_leaves(A, rows, block.count, is_near);
  const double sum = sum_terms<FORM>(A, rows, accumulators.columns + block.first, block.count, is_near, B,
                                     terms, range, blockIdx.y, gridDim.y, cache, pass.entry_count);
  if (threadIdx.x < block.count) store_sum(accumulators, pass, block.first + threadIdx.x, sum);
}
