// Deterministic reduction over the blocks among which a job's terms were split.
#include "sums.cuh"

__global__ void reduce_partial_sums(Accumulators accumulators, Terms terms, Pass pass, Index split_count) {
  const AccumulatorBlock block = get_accumulator_block(accumulators, pass.first_job, blockDim.x);
  if (threadIdx.x >= block.count) return;
  // Blocks that had no chunk wrote nothing.
  const int written_count =
      min((int)split_count, divide_up(get_term_range(terms, pass, block.job).count, pass.chunk_size));
  const Index accumulator = block.first + threadIdx.x;
  double sum = 0;
#pragma unroll 8
  for (int split = 0; split < written_count; split++)
    sum += pass.partial_sums[split * pass.accumulator_count + accumulator];
  accumulators.sums[accumulator] += sum;
}
