// The scratch memory of working set selection, and the division of the variables among its blocks.
#pragma once
#include "records.cuh"

// Scratch memory. `Selection` in backends/cuda/selection.py explains the fields.
struct Selection {
  double* extrema;
  int* histograms;
  int* cumulative_counts;
  int* candidate_counts;
  int* working_set_rows;
  Index blocks_per_set;
  Index variable_count;
};

// The variables that this block scans: a range of `order`, or of the natural order if that is null.
struct Partition {
  const int* order;
  int working_set;
  int part;  // this block's index among the `part_count` blocks that select `working_set`
  int part_count;
  int first;
  int size;
  int total_size;  // over those blocks

  __device__ Partition(const WorkingSets& working_sets, const Selection& selection, const int* order,
                       bool is_exchange)
      : order(is_exchange ? nullptr : order) {
    const int blocks_per_set = selection.blocks_per_set;
    const int problem = working_sets.problem[blockIdx.x / blocks_per_set];
    const int first_set = working_sets.first_set[problem];
    const int block_count = (working_sets.first_set[problem + 1] - first_set) * blocks_per_set;
    const Index start = working_sets.offsets[problem];
    const Index length = working_sets.offsets[problem + 1] - start;
    auto get_start = [&](int block) {
      return int(start + length * (block - first_set * blocks_per_set) / block_count);
    };
    working_set = is_exchange ? first_set : blockIdx.x / blocks_per_set;
    part = blockIdx.x - working_set * blocks_per_set, part_count = is_exchange ? block_count : blocks_per_set;
    first = get_start(blockIdx.x), size = get_start(blockIdx.x + 1) - first;
    total_size =
        get_start(working_set * blocks_per_set + part_count) - get_start(working_set * blocks_per_set);
  }
  __device__ int operator[](int i) const { return order ? order[first + i] : first + i; }
};

__device__ __forceinline__ Partition get_partition(const WorkingSets& working_sets,
                                                   const Selection& selection, int round_index) {
  const int order_count = working_sets.order_count;
  const int* order =
      order_count ? working_sets.orders + round_index % order_count * selection.variable_count : nullptr;
  return Partition(working_sets, selection, order, round_index % EXCHANGE_PERIOD == 1);
}
