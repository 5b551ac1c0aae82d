// Code common to the kernel sums. Each adds Σ weight · K(row, term) to the accumulators of a ragged batch of
// jobs, and caches the kernel values of the terms that have a slot. Job j uses term list j. If `sums` and
// `weights` are null, a launch only caches.
//
// blockIdx.x is a block of one job's accumulators. blockIdx.y takes every gridDim.y-th chunk of that job's
// terms, so that few accumulators still occupy the GPU; `reduce_partial_sums` then adds the partial sums in
// order.
#pragma once
#include "reduce.cuh"
#include "records.cuh"

// The part of the batch that one launch covers. `Pass` in backends/cuda/sums.py explains the fields.
struct Pass {
  Index first_job;
  Index first_term;
  Index term_count;
  Index chunk_size;
  Index accumulators_per_block;
  Index accumulator_count;
  double* partial_sums;
  unsigned long long* entry_count;
};

struct Range {
  Index first;
  int count;
};

struct AccumulatorBlock {
  int job;  // counted from `first_job`
  Index first;
  int count;  // 0 past the end of a job that is shorter than the longest
};

__device__ __forceinline__ int clamp_count(Index count, Index limit) {
  return max(min(count, limit), (Index)0);
}

__device__ __forceinline__ AccumulatorBlock get_accumulator_block(const Accumulators& accumulators,
                                                                  Index first_job, int size) {
  const unsigned blocks_per_job = divide_up(accumulators.max_length, size);
  const unsigned job = blockIdx.x / blocks_per_job;
  const Index first = accumulators.offsets[first_job + job] + (Index)(blockIdx.x % blocks_per_job) * size;
  return {(int)job, first, clamp_count(accumulators.offsets[first_job + job + 1] - first, size)};
}

__device__ __forceinline__ Range get_term_range(const Terms& terms, const Pass& pass, int job) {
  const Index list = pass.first_job + job;
  return {terms.starts[list] + pass.first_term,
          clamp_count(terms.counts[list] - pass.first_term, pass.term_count)};
}

template <typename T>
__device__ __forceinline__ T get_weight(const Terms& terms, Index term) {
  return terms.weights ? T(terms.weights[term]) : T(0);
}

__device__ __forceinline__ void store_sum(const Accumulators& accumulators, const Pass& pass,
                                          Index accumulator, double sum) {
  if (!accumulators.sums) return;
  if (gridDim.y == 1) accumulators.sums[accumulator] += sum;
  else pass.partial_sums[blockIdx.y * pass.accumulator_count + accumulator] = sum;
}

__device__ __forceinline__ void count_entries(unsigned long long* entry_count, Index count) {
  if (count) atomicAdd(entry_count, (unsigned long long)count);
}

// Adds the warps' sums to `sums` in order, where each lane has one accumulator and each warp some terms.
__device__ __forceinline__ void add_warp_sums(double sum, double* sums, int count) {
  __shared__ double per_warp[STORED_SUM_WARPS][WARP];
  per_warp[threadIdx.x / WARP][threadIdx.x % WARP] = sum;
  __syncthreads();
  if (threadIdx.x >= count) return;
  for (int warp = 1; warp < STORED_SUM_WARPS; warp++) sum += per_warp[warp][threadIdx.x];
  sums[threadIdx.x] += sum;
}
