// Solves the line search QP of line_search.cu, and scales the deltas by the step lengths.
#include "records.cuh"
#include "reduce.cuh"

// Coordinate descent, with one block per problem and one thread per working set.
__global__ void __launch_bounds__(MAX_SPLIT_WORKING_SETS) solve_line_search_qp(WorkingSets working_sets) {
  __shared__ double length_changes[2];
  __shared__ double objective_changes[2];
  const Index first = working_sets.first_set[blockIdx.x];
  const Index stride = working_sets.max_split_count + 1;
  const int count = working_sets.first_set[blockIdx.x + 1] - first;
  const int index = threadIdx.x;
  if (count == 1) return;
  const bool is_valid = index < count;
  const double* qp = working_sets.line_search_qp + first * stride;
  const double steps = is_valid ? working_sets.status[(first + index) * STATUS_COLUMNS + LAST_STEPS] : 0;
  const double overlapped_steps = block_reduce(steps, Sum()) - block_reduce(steps, Max());
  if (index == 0) working_sets.status[first * STATUS_COLUMNS + OVERLAPPED_STEPS] += overlapped_steps;

  const double curvature = is_valid ? qp[index * stride + index] : 0;
  const double inverse_curvature = 1 / curvature;
  double length = 0;
  double slope = is_valid ? qp[index * stride + working_sets.max_split_count] : 0;
  double gain = 0;
  auto get_hessian = [&](int other) { return is_valid && other < count ? qp[other * stride + index] : 0; };
  for (int sweep = 0, buffer = 0; sweep <= LINE_SEARCH_SWEEPS; sweep++) {
    // The last sweep trades part of `gain` for full steps.
    const bool is_last_sweep = sweep == LINE_SEARCH_SWEEPS;
    if (is_last_sweep) gain *= FULL_STEP_LOSS_FRACTION;
    double next_hessian = get_hessian(0);
    for (int other = 0; other < count; other++, buffer ^= 1) {
      const double hessian = next_hessian;
      next_hessian = get_hessian(other + 1);
      if (index == other) {
        const double new_length =
            curvature > 0 && !is_last_sweep ? fmin(fmax(length - slope * inverse_curvature, 0.0), 1.0) : 1.0;
        const double objective_change =
            (new_length - length) * (slope + (new_length - length) * curvature / 2);
        const bool is_accepted = !is_last_sweep || objective_change <= gain;
        length_changes[buffer] = is_accepted ? new_length - length : 0,
        objective_changes[buffer] = is_accepted ? objective_change : 0;
        if (is_accepted) length = new_length;
      }
      __syncthreads();
      slope += hessian * length_changes[buffer], gain -= objective_changes[buffer];
    }
  }
  if (is_valid) working_sets.status[(first + index) * STATUS_COLUMNS + STEP_LENGTH] = length;
}

// One block per working set. Also concatenates each problem's deltas into one list of `merged`. In an
// exchange round a problem has one working set, whose step length is 1.
__global__ void apply_step_lengths(Variables variables, WorkingSets working_sets, Terms deltas, Terms merged,
                                   Index is_exchange) {
  const Index set_index = blockIdx.x;
  const Index problem = working_sets.problem[set_index];
  const Index first = working_sets.first_set[problem];
  const Index end = working_sets.first_set[problem + 1];
  const double length =
      is_exchange || end == first + 1 ? 1 : working_sets.status[set_index * STATUS_COLUMNS + STEP_LENGTH];
  int preceding_count = 0;
  for (Index other = first + threadIdx.x % WARP; other < set_index; other += WARP)
    preceding_count += deltas.counts[other];
  preceding_count = warp_reduce(preceding_count, Sum());
  const int count = deltas.counts[set_index];
  if (threadIdx.x == 0 && set_index == end - 1) merged.counts[problem] = preceding_count + count;
  for (int index = threadIdx.x; index < count; index += blockDim.x) {
    const Index term = deltas.starts[set_index] + index;
    const Index destination = merged.starts[problem] + preceding_count + index;
    merged.rows[destination] = deltas.rows[term];
    merged.slots[destination] = -1;
    merged.weights[destination] = length * deltas.weights[term];
    if (length == 1) continue;
    const int v = working_sets.term_variables[term];
    const double beta = variables.beta[v] - (1 - length) * deltas.weights[term];
    variables.beta[v] = fmin(fmax(beta, variables.lower[v]), variables.upper[v]);
  }
}
