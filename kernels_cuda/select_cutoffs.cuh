// From a histogram of violations to a working set: each category's cutoff bin, then the variables within it.
#pragma once
#include "reduce.cuh"
#include "select_partition.cuh"

// A bin index is category * BIN_COUNT + rank. Categories 0 to 3 are I_up and I_low of each group, and
// RETAINED holds the free variables of the previous working set.
constexpr int RETAINED = 4;
constexpr int NO_BIN = CATEGORY_COUNT * BIN_COUNT;
constexpr int LANE_BINS = BIN_COUNT / WARP;

// Selects all lower bins of a category, and `quota` of the `tie_count` variables in bin `bin_index`.
struct Cutoff {
  int bin_index;
  int quota;
  int tie_count;
  double inverse_tie_count;  // 64-bit integer division is slow

  // The number selected among the first `tie_rank` ties. Adding 0.5 makes the truncation exact.
  __device__ int count_selected(int tie_rank) const {
    return tie_count ? int((tie_rank * (double)quota + 0.5) * inverse_tie_count) : 0;
  }
};

// Sums this lane's LANE_BINS bins of `category`. A warp covers the whole category.
__device__ __forceinline__ int sum_lane_bins(const int* histogram, int category) {
  int count = 0;
  for (int i = 0; i < LANE_BINS; i++)
    count += histogram[category * BIN_COUNT + threadIdx.x % WARP * LANE_BINS + i];
  return count;
}

// Block-wide. Divides `capacity` among the categories, and finds the cutoff of each.
__device__ __forceinline__ void find_cutoffs(const int* histogram, int capacity, Cutoff* cutoffs) {
  __shared__ int totals[CATEGORY_COUNT];
  __shared__ int quotas[CATEGORY_COUNT];
  const int warp_count = blockDim.x / WARP;
  const int first_bin = threadIdx.x % WARP * LANE_BINS;
#pragma unroll 1
  for (int category = threadIdx.x / WARP; category < CATEGORY_COUNT; category += warp_count) {
    const int total = warp_reduce(sum_lane_bins(histogram, category), Sum());
    if (first_bin == 0) totals[category] = total, quotas[category] = 0, cutoffs[category] = {-1, 0, 0, 0};
  }
  __syncthreads();
  if (threadIdx.x == 0) {
    int remaining =
        capacity - (quotas[RETAINED] = min(totals[RETAINED], int(capacity * MAX_RETAINED_FRACTION)));
#pragma unroll 1
    for (int pass = 0; pass < 4; pass++) {  // unused quota is redistributed to the other categories
      const int max_count = remaining / min(4, 8 >> pass);
      for (int category = 0; category < RETAINED; category++) {
        const int count = min(min(max_count, remaining), totals[category] - quotas[category]);
        quotas[category] += count, remaining -= count;
      }
    }
  }
  __syncthreads();
#pragma unroll 1
  for (int category = threadIdx.x / WARP; category < CATEGORY_COUNT; category += warp_count) {
    const int count = sum_lane_bins(histogram, category);
    int remaining = quotas[category] - (warp_scan(count) - count);
    int bin_index = category * BIN_COUNT + first_bin;
    if (remaining <= 0 || remaining > count) continue;
#pragma unroll 1
    while (remaining > histogram[bin_index]) remaining -= histogram[bin_index++];
    cutoffs[category] = {bin_index, remaining, histogram[bin_index], 1.0 / histogram[bin_index]};
  }
  __syncthreads();
}

// Block-wide. Writes the selected variables to the working set, in order. Each warp counts the selected
// variables in its span of the partition, derives its output offset from the counts of the preceding warps,
// and writes them. `preceding_counts` holds the same counts for the preceding blocks.
__device__ __forceinline__ void write_working_set(const Variables& variables, const WorkingSets& working_sets,
                                                  const Selection& selection, const Partition& partition,
                                                  const Cutoff* cutoffs, const int* preceding_counts) {
  // Per warp: the ties of each category, then the variables below their cutoff bin.
  __shared__ int counts[WARP][CATEGORY_COUNT + 1];
  const int warp = threadIdx.x / WARP;
  const int lane = threadIdx.x % WARP;
  const int warp_span = (partition.size + blockDim.x - 1) / blockDim.x * WARP;
  const int begin = warp * warp_span, end = min(begin + warp_span, partition.size);
  if (lane <= CATEGORY_COUNT) counts[warp][lane] = 0;
  __syncwarp();
#pragma unroll 4
  for (int i = begin + lane; i < end; i += WARP) {
    const int bin_index = working_sets.bin_indices[partition.first + i];
    const int category = bin_index / BIN_COUNT;
    if (category < CATEGORY_COUNT && bin_index <= cutoffs[category].bin_index)
      atomicAdd(&counts[warp][bin_index == cutoffs[category].bin_index ? category : CATEGORY_COUNT], 1);
  }
  __syncthreads();
  int tie_ranks[CATEGORY_COUNT];
  int position =
      preceding_counts[CATEGORY_COUNT] + warp_reduce(lane < warp ? counts[lane][CATEGORY_COUNT] : 0, Sum());
#pragma unroll
  for (int category = 0; category < CATEGORY_COUNT; category++) {
    tie_ranks[category] =
        preceding_counts[category] + warp_reduce(lane < warp ? counts[lane][category] : 0, Sum());
    position += cutoffs[category].count_selected(tie_ranks[category]);
  }
  int next_bin = begin + lane < end ? working_sets.bin_indices[partition.first + begin + lane] : NO_BIN;
  for (int i = begin + lane; i - lane < end; i += WARP) {
    const int bin_index = next_bin;
    const int category = bin_index / BIN_COUNT;
    const int cutoff = category < CATEGORY_COUNT ? cutoffs[category].bin_index : -1;
    next_bin = i + WARP < end ? working_sets.bin_indices[partition.first + i + WARP] : NO_BIN;
    bool is_selected = bin_index < cutoff;
    if (__any_sync(ALL_LANES, bin_index == cutoff)) {
#pragma unroll
      for (int k = 0; k < CATEGORY_COUNT; k++) {
        const bool is_tied = bin_index == cutoff && category == k;
        const unsigned ballot = __ballot_sync(ALL_LANES, is_tied);
        const int rank = tie_ranks[k] + count_lower_lanes(ballot);
        if (is_tied) is_selected = cutoffs[k].count_selected(rank + 1) > cutoffs[k].count_selected(rank);
        tie_ranks[k] += __popc(ballot);
      }
    }
    const unsigned ballot = __ballot_sync(ALL_LANES, is_selected);
    if (is_selected) {
      const Index destination =
          partition.working_set * working_sets.capacity + position + count_lower_lanes(ballot);
      working_sets.variable_indices[destination] = partition[i],
      selection.working_set_rows[destination] = variables.row[partition[i]];
    }
    if (i < end)
      variables.working_set_age[partition[i]] =
          is_selected ? min((int)variables.working_set_age[partition[i]], 254) + 1 : 0;
    position += __popc(ballot);
  }
  if (threadIdx.x == blockDim.x - 1 && partition.part == partition.part_count - 1)
    working_sets.sizes[partition.working_set] = position;
}
