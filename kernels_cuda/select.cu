// Working set selection without sorting: a histogram of the violations gives a cutoff bin, whose ties are
// sampled evenly. Each working set has `blocks_per_set` blocks. In an exchange round, a problem's first
// working set has all of the problem's blocks.
//
// `reduce_gradient_extrema` finds each block's extreme gradients, and `bin_variables` fills the histograms.
// It also writes a working set that has only one block; `select_working_set` writes the others.
#include "select_cutoffs.cuh"

// Updates a working set's subsampling level from the step count of its last round.
__device__ __forceinline__ void adjust_subsampling(const WorkingSets& working_sets, int working_set,
                                                   int size) {
  double* status = working_sets.status + (Index)working_set * STATUS_COLUMNS;
  const int level = status[SUBSAMPLING_LEVEL];
  const double steps = status[LAST_STEPS];
  if (working_sets.max_split_count == 1 && steps > 0 && steps < LOW_STEP_RATIO * working_sets.capacity &&
      size >> level >= 4 * working_sets.capacity)
    status[SUBSAMPLING_LEVEL] = level + 1;
  else if (steps > HIGH_STEP_RATIO * working_sets.capacity && level) status[SUBSAMPLING_LEVEL] = level - 1;
}

// The minima are negated, so all EXTREMA_COLUMNS are maxima: −low and high of each group, then max |β|.
__global__ void __launch_bounds__(SELECTION_THREADS)
    reduce_gradient_extrema(Variables variables, WorkingSets working_sets, Selection selection) {
  const Partition partition(working_sets, selection, nullptr, false);
  double extrema[EXTREMA_COLUMNS] = {-get_infinity(), -get_infinity(), -get_infinity(), -get_infinity(), 0};
#pragma unroll 4
  for (int i = threadIdx.x; i < partition.size; i += blockDim.x) {
    const int v = partition[i];
    const double beta = variables.beta[v];
    const double gradient = variables.gradient[v];
    const double up_value = beta < variables.upper[v] ? -gradient : -get_infinity();
    const double low_value = beta > variables.lower[v] ? gradient : -get_infinity();
    if (variables.group[v]) extrema[2] = fmax(extrema[2], up_value), extrema[3] = fmax(extrema[3], low_value);
    else extrema[0] = fmax(extrema[0], up_value), extrema[1] = fmax(extrema[1], low_value);
    extrema[4] = fmax(extrema[4], fabs(beta));
  }
  __shared__ double per_warp[EXTREMA_COLUMNS][WARP];
#pragma unroll
  for (int column = 0; column < EXTREMA_COLUMNS; column++) {
    const double extremum = warp_reduce(extrema[column], Max());
    if (threadIdx.x % WARP == 0) per_warp[column][threadIdx.x / WARP] = extremum;
  }
  __syncthreads();
#pragma unroll 1
  for (int column = threadIdx.x / WARP; column < EXTREMA_COLUMNS; column += blockDim.x / WARP) {
    const int warp = min(threadIdx.x % WARP, blockDim.x / WARP - 1);
    const double extremum = warp_reduce(per_warp[column][warp], Max());
    if (threadIdx.x % WARP == 0) selection.extrema[(Index)blockIdx.x * EXTREMA_COLUMNS + column] = extremum;
  }
  if (partition.part) return;
  if (threadIdx.x == 0) adjust_subsampling(working_sets, partition.working_set, partition.total_size);
  for (int bin_index = threadIdx.x; bin_index < NO_BIN && selection.histograms; bin_index += blockDim.x)
    selection.histograms[(Index)partition.working_set * NO_BIN + bin_index] = 0;
}

struct RoundPlan {
  double low[2];
  double high[2];
  double gap;
  bool is_finished;
  unsigned max_hash;  // the largest hash that subsampling keeps
};

// Warp-wide. Reduces the problem's gap over its blocks. A working set's first block also writes its status.
__device__ __forceinline__ RoundPlan make_plan(const WorkingSets& working_sets, const Selection& selection) {
  const int blocks_per_set = selection.blocks_per_set;
  const int working_set = blockIdx.x / blocks_per_set;
  const int problem = working_sets.problem[working_set];
  const int first = working_sets.first_set[problem];
  const int end = working_sets.first_set[problem + 1];
  double* status = working_sets.status + (Index)working_set * STATUS_COLUMNS;
  RoundPlan plan = {{get_infinity(), get_infinity()}, {-get_infinity(), -get_infinity()}};
  plan.max_hash = 0xffffffffu >> (int)status[SUBSAMPLING_LEVEL];
  double max_abs_beta = 0;
  double steps = 0;
#pragma unroll 3
  for (int block = first * blocks_per_set + threadIdx.x; block < end * blocks_per_set; block += WARP) {
    const double* extrema = selection.extrema + (Index)block * EXTREMA_COLUMNS;
#pragma unroll
    for (int g = 0; g < 2; g++)
      plan.low[g] = fmin(plan.low[g], -extrema[2 * g]), plan.high[g] = fmax(plan.high[g], extrema[2 * g + 1]);
    max_abs_beta = fmax(max_abs_beta, extrema[4]);
    if (block % blocks_per_set == 0)
      steps += working_sets.status[(Index)(block / blocks_per_set) * STATUS_COLUMNS + STEPS];
  }
  max_abs_beta = warp_reduce(max_abs_beta, Max()), steps = warp_reduce(steps, Sum());
#pragma unroll
  for (int g = 0; g < 2; g++) {
    // If a group's I_up or I_low is empty, use its finite threshold for both, so that its gap is 0.
    const double low = warp_reduce(plan.low[g], Min());
    const double high = warp_reduce(plan.high[g], Max());
    plan.low[g] = low == get_infinity() ? high : low, plan.high[g] = high == -get_infinity() ? low : high;
  }
  if (working_sets.group_count == 1) plan.low[1] = plan.low[0], plan.high[1] = plan.high[0];
  const double midpoints[2] = {(plan.low[0] + plan.high[0]) / 2, (plan.low[1] + plan.high[1]) / 2};
  const double tolerance = fmax(
      working_sets.tolerance[problem] * (working_sets.is_relative ? (midpoints[0] - midpoints[1]) / 2 : 1),
      working_sets.resolution * max_abs_beta + 1e-15 * fmax(fabs(midpoints[0]), fabs(midpoints[1])));
  const bool is_full_problem =
      working_sets.offsets[problem + 1] - working_sets.offsets[problem] <= working_sets.capacity;
  const double step_budget = fmin(
      ceil((working_sets.step_limit[problem] - steps) / (end - first)),
      double(working_sets.capacity *
             (is_full_problem ? FULL_PROBLEM_STEPS_PER_VARIABLE : STEPS_PER_VARIABLE)));
  plan.gap = fmax(plan.high[0] - plan.low[0], plan.high[1] - plan.low[1]);
  plan.is_finished = !(plan.gap > tolerance && step_budget > 0);
  if (threadIdx.x == 0 && blockIdx.x % blocks_per_set == 0) {
    status[GAP] = plan.gap, status[TOLERANCE] = tolerance,
    status[STEP_BUDGET] = plan.is_finished ? 0 : step_budget;
    status[TARGET_GAP] = fmax(
        0.9 * tolerance,
        plan.gap * (is_full_problem ? FULL_PROBLEM_GAP_REDUCTION : working_sets.gap_reduction));
    status[GAP_MIDPOINT] = midpoints[0], status[GAP_MIDPOINT + 1] = midpoints[1];
  }
  return plan;
}

// Block-wide. Writes this block's histogram to global memory, for the other blocks of its working set.
__device__ __forceinline__ void publish_histogram(const int* histogram, const Selection& selection,
                                                  int working_set) {
  __shared__ int cumulative[NO_BIN];
#pragma unroll 1
  for (int category = threadIdx.x / WARP; category < CATEGORY_COUNT; category += blockDim.x / WARP) {
    const int count = sum_lane_bins(histogram, category);
    const int first = category * BIN_COUNT + threadIdx.x % WARP * LANE_BINS;
    int running_count = warp_scan(count) - count;
    for (int bin_index = first; bin_index < first + LANE_BINS; bin_index++)
      cumulative[bin_index] = running_count += histogram[bin_index];
  }
  __syncthreads();
  for (int bin_index = threadIdx.x; bin_index < NO_BIN; bin_index += blockDim.x) {
    selection.cumulative_counts[(Index)blockIdx.x * NO_BIN + bin_index] = cumulative[bin_index];
    if (histogram[bin_index])
      atomicAdd(&selection.histograms[(Index)working_set * NO_BIN + bin_index], histogram[bin_index]);
  }
}

__global__ void __launch_bounds__(SELECTION_THREADS)
    bin_variables(Variables variables, WorkingSets working_sets, Selection selection, Index round_index) {
  __shared__ RoundPlan plan;
  __shared__ Cutoff cutoffs[CATEGORY_COUNT];
  __shared__ int histogram[NO_BIN];
  __shared__ int candidate_count;
  __shared__ int preceding_counts[CATEGORY_COUNT + 1];
  const Partition partition = get_partition(working_sets, selection, round_index);
  if (threadIdx.x < WARP) {
    const RoundPlan warp_plan = make_plan(working_sets, selection);
    if (threadIdx.x == 0) plan = warp_plan, candidate_count = 0;
    if (threadIdx.x <= CATEGORY_COUNT) preceding_counts[threadIdx.x] = 0;
  }
  for (int bin_index = threadIdx.x; bin_index < NO_BIN; bin_index += blockDim.x) histogram[bin_index] = 0;
  __syncthreads();
  const int block_set = blockIdx.x / (int)selection.blocks_per_set;
  if (threadIdx.x == 0 && blockIdx.x % (int)selection.blocks_per_set == 0)
    working_sets.status[(Index)block_set * STATUS_COLUMNS + CANDIDATE_COUNT] =
        working_sets.sizes[block_set] = 0;
  if (plan.is_finished) {
    for (int i = threadIdx.x; i < partition.size; i += blockDim.x)
      working_sets.is_candidate[partition[i]] = false;
    return;
  }

  const bool selects_all = partition.total_size <= working_sets.capacity;
  const double scale = BIN_COUNT / (HISTOGRAM_RANGE * plan.gap);
  const unsigned salt = round_index * round_index % 65521 * 4099;
  int thread_candidates = 0;
#pragma unroll 2
  for (int i = threadIdx.x; i < partition.size; i += blockDim.x) {
    const int v = partition[i];
    const int group = variables.group[v];
    const int working_set_age = variables.working_set_age[v];
    const double beta = variables.beta[v];
    const double gradient = variables.gradient[v];
    const bool is_in_up_set = beta < variables.upper[v];
    const bool is_in_low_set = beta > variables.lower[v];
    const double low = plan.low[group], high = plan.high[group];
    const bool is_low_side = is_in_low_set && (!is_in_up_set || 2 * gradient > low + high);
    const double distance = is_low_side ? high - gradient : gradient - low;
    const int rank = fmin(distance * scale, (double)BIN_COUNT);
    const bool is_skipped = (v + salt) * (unsigned)HASH_MULTIPLIER > plan.max_hash && distance > 0;
    int bin_index = rank < BIN_COUNT && !is_skipped ? (2 * group + is_low_side) * BIN_COUNT + rank : NO_BIN;
    if (is_in_up_set && is_in_low_set && working_set_age) bin_index = RETAINED * BIN_COUNT + working_set_age;
    if (selects_all) bin_index = 0;
    if (bin_index != NO_BIN) atomicAdd(&histogram[bin_index], 1);
    working_sets.bin_indices[partition.first + i] = bin_index;
    thread_candidates += working_sets.is_candidate[v] = distance <= fmax(high - low, 0.0);
  }
  thread_candidates = warp_reduce(thread_candidates, Sum());
  if (threadIdx.x % WARP == 0) atomicAdd(&candidate_count, thread_candidates);
  __syncthreads();
  if (partition.part_count > 1) {
    if (threadIdx.x == 0) selection.candidate_counts[blockIdx.x] = candidate_count;
    publish_histogram(histogram, selection, partition.working_set);
    return;
  }
  if (threadIdx.x == 0)
    working_sets.status[(Index)block_set * STATUS_COLUMNS + CANDIDATE_COUNT] = candidate_count;
  find_cutoffs(histogram, working_sets.capacity, cutoffs);
  write_working_set(variables, working_sets, selection, partition, cutoffs, preceding_counts);
}

__global__ void __launch_bounds__(SELECTION_THREADS)
    select_working_set(Variables variables, WorkingSets working_sets, Selection selection,
                       Index round_index) {
  __shared__ Cutoff cutoffs[CATEGORY_COUNT];
  __shared__ int histogram[NO_BIN];
  __shared__ int preceding_counts[CATEGORY_COUNT + 1];
  const Partition partition = get_partition(working_sets, selection, round_index);
  double* status = working_sets.status + (Index)partition.working_set * STATUS_COLUMNS;
  if (partition.part_count == 1 || !status[STEP_BUDGET]) return;
  for (int bin_index = threadIdx.x; bin_index < NO_BIN; bin_index += blockDim.x)
    histogram[bin_index] = selection.histograms[(Index)partition.working_set * NO_BIN + bin_index];
  if (threadIdx.x <= CATEGORY_COUNT) preceding_counts[threadIdx.x] = 0;
  __syncthreads();
  find_cutoffs(histogram, working_sets.capacity, cutoffs);

  const Index first_block = blockIdx.x - partition.part;
#pragma unroll 1
  for (int item = threadIdx.x; item < partition.part * CATEGORY_COUNT; item += blockDim.x) {
    const int category = item % CATEGORY_COUNT;
    const int cutoff = cutoffs[category].bin_index;
    if (cutoff < 0) continue;
    const int* cumulative = selection.cumulative_counts + (first_block + item / CATEGORY_COUNT) * NO_BIN;
    const int lower_count = cutoff % BIN_COUNT ? cumulative[cutoff - 1] : 0;
    const int tie_count = cumulative[cutoff] - lower_count;
    if (lower_count) atomicAdd(&preceding_counts[CATEGORY_COUNT], lower_count);
    if (tie_count) atomicAdd(&preceding_counts[category], tie_count);
  }
  if (partition.part == 0 && threadIdx.x < WARP) {
    int candidate_count = 0;
#pragma unroll 1
    for (int part = threadIdx.x; part < partition.part_count; part += WARP)
      candidate_count += selection.candidate_counts[first_block + part];
    candidate_count = warp_reduce(candidate_count, Sum());
    if (threadIdx.x == 0) status[CANDIDATE_COUNT] = candidate_count;
  }
  // The barrier in this call completes `preceding_counts`.
  write_working_set(variables, working_sets, selection, partition, cutoffs, preceding_counts);
}
