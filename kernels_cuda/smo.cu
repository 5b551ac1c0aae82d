// Second-order SMO (Fan, Chen and Lin, 2005), with one block per working set and four variables per thread.
//
// The kernel is latency-bound, mostly by loads of kernel rows. So each step's first variable, the pivot, is
// chosen one step early, from the gradient before that step: both arg-maxes then share one barrier, and both
// rows are loaded together. That takes up to 20% more steps, each about half as long. While the rows are
// loading, the first thread of an extra warp clips the step. Only that thread accesses the coefficients, so
// no other thread needs float64.
#include "records.cuh"
#include "reduce.cuh"

constexpr int THREAD_VARIABLES = 4;
constexpr int MAX_SIZE = 1024;
constexpr int MAX_WARPS = MAX_SIZE / THREAD_VARIABLES / WARP;
constexpr unsigned INDEX_MASK = MAX_SIZE - 1;
constexpr unsigned SIGN_BIT = 0x80000000u;

// Packs the high bits of `value` above `index`, so that keys order as values do. A key whose value bits are
// all zero means no candidate.
__device__ __forceinline__ unsigned make_key(float value, int index) {
  const unsigned bits = __float_as_uint(value);
  return ((bits ^ (unsigned((int)bits >> 31) | SIGN_BIT)) & ~INDEX_MASK) | index;
}

// A block-wide arg-max buffer: each warp's largest key and its value. The keys of absent warps stay 0.
template <typename T>
struct WarpMaxima {
  Quad<unsigned> keys[MAX_WARPS / 4];
  T values[MAX_WARPS];

  __device__ void publish(unsigned key, T value) {
    const int warp = threadIdx.x / WARP;
    if (key == warp_max(key)) keys[warp / 4].at[warp % 4] = key, values[warp] = value;
  }
  __device__ unsigned get_key() const {
    const Quad<unsigned> a = keys[0], b = keys[1];
    return max(max(max(a.at[0], a.at[1]), max(a.at[2], a.at[3])),
               max(max(b.at[0], b.at[1]), max(b.at[2], b.at[3])));
  }
  __device__ T get_value(int index) const { return values[index / (THREAD_VARIABLES * WARP)]; }
};

template <typename T>
struct alignas(2 * sizeof(T)) Step {
  T length;
  int reached_bounds;  // bit 0: i is at its upper bound; bit 1: j is at its lower bound
};

// The float64 coefficients, and their distances to the bounds in the type and the scale of a step.
template <typename T>
struct Coefficients {
  static constexpr bool IS_ROUNDED = sizeof(T) < sizeof(double);
  double beta[MAX_SIZE];
  double lower[MAX_SIZE];
  double upper[MAX_SIZE];
  T rounded_slack[2][IS_ROUNDED ? MAX_SIZE : 1];

  __device__ void set_beta(int i, double value, double inverse_target) {
    beta[i] = value;
    if constexpr (IS_ROUNDED)
      rounded_slack[0][i] = (upper[i] - value) * inverse_target,
      rounded_slack[1][i] = (value - lower[i]) * inverse_target;
  }

  __device__ Step<T> clip_step(int i, int j, T length, double inverse_target) const {
    T up_slack;
    T low_slack;
    if constexpr (IS_ROUNDED) up_slack = rounded_slack[0][i], low_slack = rounded_slack[1][j];
    else up_slack = (upper[i] - beta[i]) * inverse_target, low_slack = (beta[j] - lower[j]) * inverse_target;
    length = fmin(length, fmin(up_slack, low_slack));
    return {length, (length >= up_slack) | (length >= low_slack) << 1};
  }

  // A clipped step is recomputed in float64, to preserve the coefficients' sum and meet the bound exactly.
  __device__ void apply_step(int i, int j, Step<T> step, double inverse_target, double target_gap) {
    const double beta_i = beta[i];
    const double beta_j = beta[j];
    const double up_slack = upper[i] - beta_i;
    const double low_slack = beta_j - lower[j];
    const double length =
        fmin(step.reached_bounds ? get_infinity() : step.length * target_gap, fmin(up_slack, low_slack));
    const double snap_distance = length + BOUND_TOLERANCE * (length + fabs(beta_i) + fabs(beta_j));
    set_beta(i, snap_distance >= up_slack ? upper[i] : beta_i + length, inverse_target);
    set_beta(j, snap_distance >= low_slack ? lower[j] : beta_j - length, inverse_target);
  }
};

__device__ __forceinline__ float divide_fast(float a, float b) { return __fdividef(a, b); }
__device__ __forceinline__ double divide_fast(double a, double b) { return a / b; }

// The curvature along a pair, bounded below by the rounding error of its kernel values.
template <typename T>
__device__ __forceinline__ T compute_curvature(T diagonal_sum, T off_diagonal) {
  constexpr T ROUNDING = sizeof(T) == 4 ? 0x1p-22 : 0x1p-51;
  return fmax(diagonal_sum - 2 * off_diagonal, fma(ROUNDING, fabs(diagonal_sum), T(1e-20)));
}

// Writes the nonzero deltas as terms, in order, and assigns cache slots until none are left.
template <typename T>
__device__ __forceinline__ void write_deltas(const Round<T>& round,
                                             const int (&variable_indices)[THREAD_VARIABLES],
                                             const double* beta) {
  const Variables& variables = round.variables;
  double* status = round.working_sets.status + (Index)blockIdx.x * STATUS_COLUMNS;
  const int used_slots = status[USED_SLOTS];
  const int slot_count = min(round.cache.slot_count, (Index)1 << 30);
  constexpr int CACHED_UNIT = 1 << 16;  // both lists are counted in one scan
  double deltas[THREAD_VARIABLES];
  int packed_count = 0;
  int total;
#pragma unroll
  for (int e = 0; e < THREAD_VARIABLES; e++) {
    deltas[e] = variable_indices[e] < 0
        ? 0
        : beta[threadIdx.x * THREAD_VARIABLES + e] - variables.beta[variable_indices[e]];
    if (deltas[e] != 0) packed_count += variables.slot[variable_indices[e]] >= 0 ? CACHED_UNIT : 1;
  }
  int preceding_count = block_scan(packed_count, total);
#pragma unroll
  for (int e = 0; e < THREAD_VARIABLES; e++) {
    if (deltas[e] == 0) continue;
    const int v = variable_indices[e];
    const bool is_cached = variables.slot[v] >= 0;
    const int rank = is_cached ? preceding_count / CACHED_UNIT : preceding_count % CACHED_UNIT;
    const Index term = round.computed.starts[blockIdx.x] + rank;
    preceding_count += is_cached ? CACHED_UNIT : 1;
    variables.beta[v] = beta[threadIdx.x * THREAD_VARIABLES + e];
    if (!is_cached) {
      if (used_slots + rank < slot_count) variables.slot[v] = used_slots + rank;
      round.working_sets.term_variables[term] = v;
    }
    (is_cached ? round.cached.rows : round.computed.rows)[term] = variables.row[v];
    (is_cached ? round.cached.slots : round.computed.slots)[term] = variables.slot[v];
    (is_cached ? round.cached.weights : round.computed.weights)[term] = deltas[e];
  }
  if (threadIdx.x) return;
  round.computed.counts[blockIdx.x] = total % CACHED_UNIT,
  round.cached.counts[blockIdx.x] = total / CACHED_UNIT;
  status[USED_SLOTS] = max(used_slots, min(used_slots + total % CACHED_UNIT, slot_count));
}

template <typename T>
__global__ void __launch_bounds__(MAX_SIZE / THREAD_VARIABLES + WARP, sizeof(T) == 4 ? 3 : 2)
    solve_subproblem(Round<T> round) {
  __shared__ Coefficients<T> coefficients;
  __shared__ Quad<T> diagonals[MAX_SIZE / THREAD_VARIABLES];
  __shared__ WarpMaxima<T> pivots;
  __shared__ WarpMaxima<T> partners;
  __shared__ Step<T> shared_step;
  const Variables& variables = round.variables;
  const int capacity = round.working_sets.capacity;
  const int size = round.working_sets.sizes[blockIdx.x];
  const int first = threadIdx.x * THREAD_VARIABLES;
  const bool is_worker = first < capacity;
  const bool holds_coefficients = first == capacity;
  double* status = round.working_sets.status + (Index)blockIdx.x * STATUS_COLUMNS;
  if (!size) {
    if (!first) status[LAST_STEPS] = round.computed.counts[blockIdx.x] = round.cached.counts[blockIdx.x] = 0;
    return;
  }
  const T* block = round.blocks + (Index)blockIdx.x * capacity * capacity;
  const T* columns = block + (first < size ? first : 0);
  auto load_row = [&](int i) { return *reinterpret_cast<const Quad<T>*>(columns + i * capacity); };

  // Gradients are centred on the gap's midpoint, since float is most precise near 0. They and the steps are
  // in units of `target_gap`. Bit THREAD_VARIABLES * group + e of `up_set` and `low_set` says whether
  // variable e is in I_up and in I_low.
  const double target_gap = status[TARGET_GAP];
  const double inverse_target = 1 / target_gap;
  Quad<T> gradient = {};
  Quad<T> diagonal = {};
  int variable_indices[THREAD_VARIABLES];
  unsigned up_set = 0;
  unsigned low_set = 0;
#pragma unroll
  for (int e = 0; e < THREAD_VARIABLES; e++) {
    const int i = first + e;
    const int v = variable_indices[e] =
        i < size ? round.working_sets.variable_indices[(Index)blockIdx.x * capacity + i] : -1;
    if (v < 0) continue;
    const int group = variables.group[v];
    const double beta = variables.beta[v];
    const double lower = variables.lower[v];
    const double upper = variables.upper[v];
    coefficients.lower[i] = lower, coefficients.upper[i] = upper;
    coefficients.set_beta(i, beta, inverse_target);
    gradient.at[e] = (variables.gradient[v] - status[GAP_MIDPOINT + group]) * inverse_target;
    diagonal.at[e] = block[i * capacity + i];
    up_set |= (beta < upper) << (THREAD_VARIABLES * group + e);
    low_set |= (beta > lower) << (THREAD_VARIABLES * group + e);
  }
  if (is_worker) diagonals[threadIdx.x] = diagonal;
  if (!first) pivots = {}, partners = {};
  __syncthreads();

  // An iteration that finds no violating partner takes no step, so the next pivot is up to date. The working
  // set has converged when that has held for a pivot of each group. The first iteration has no pivot.
  const int group_count = round.working_sets.group_count;
  const int step_budget = status[STEP_BUDGET];
  int steps = 0;
  int idle_iterations = 0;
  int i = 0;
  unsigned bit_i = 0;
  Quad<T> row_i = {};
  T gradient_i = get_infinity();
  T diagonal_i = 0;
  T origin = 0;  // keys have few value bits, so they are relative to a recent pivot
  for (int shift = 0; steps < step_budget && idle_iterations <= group_count;) {
    const int next_shift = (group_count - 1) * THREAD_VARIABLES - shift;
    bool is_violated = false;
    if (is_worker) {
      const unsigned may_be_partner = low_set >> shift;
      const unsigned may_be_pivot = (up_set & ~bit_i) >> next_shift;
      unsigned partner_key = first;
      unsigned pivot_key = first;
      T length = 0;
      T pivot_gradient = 0;
#pragma unroll
      for (int e = 0; e < THREAD_VARIABLES; e++) {
        const unsigned key = make_key(origin - gradient.at[e], first + e);
        if (may_be_pivot >> e & 1 && key > pivot_key) pivot_key = key, pivot_gradient = gradient.at[e];
        const T slope = gradient.at[e] - gradient_i;
        const T newton_step = divide_fast(slope, compute_curvature(diagonal.at[e] + diagonal_i, row_i.at[e]));
        const unsigned gain = (__float_as_uint(slope * newton_step) & ~INDEX_MASK) | SIGN_BIT | (first + e);
        // The threshold excludes duplicate rows, whose gradients differ only by rounding error.
        const bool is_partner = may_be_partner >> e & 1 && slope > T(0.1);
        if (is_partner && gain > partner_key) partner_key = gain, length = newton_step;
        is_violated |= is_partner && slope > 1;
      }
      pivots.publish(pivot_key, pivot_gradient);
      partners.publish(partner_key, length);
    }
    is_violated = __syncthreads_or(is_violated);
    const unsigned pivot_key = pivots.get_key();
    const bool has_pivot = pivot_key > INDEX_MASK;
    const int next_i = has_pivot ? pivot_key & INDEX_MASK : 0;
    const int j = is_violated ? partners.get_key() & INDEX_MASK : next_i;
    Quad<T> row_j = {};
    Quad<T> next_row = {};
    T kernel_i_next = 0;
    T kernel_j_next = 0;
    Step<T> step = {};
    if (is_worker) {
      row_j = load_row(j), next_row = load_row(next_i);
      kernel_i_next = block[i * capacity + next_i], kernel_j_next = block[j * capacity + next_i];
      gradient_i = has_pivot ? pivots.get_value(next_i) : T(get_infinity());
      diagonal_i = diagonals[next_i / THREAD_VARIABLES].at[next_i % THREAD_VARIABLES];
    } else if (holds_coefficients) {
      if (is_violated) step = coefficients.clip_step(i, j, partners.get_value(j), inverse_target);
      shared_step = step;
    }
    __syncthreads();
    if (is_worker) {
      step = shared_step;
      if (is_violated) {
        const unsigned bit_j = (j / THREAD_VARIABLES == threadIdx.x) << (shift + j % THREAD_VARIABLES);
        up_set = (up_set | bit_j) & ~(step.reached_bounds & 1 ? bit_i : 0);
        low_set = (low_set | bit_i) & ~(step.reached_bounds & 2 ? bit_j : 0);
      }
      bit_i =
          (has_pivot && next_i / THREAD_VARIABLES == threadIdx.x) << (next_shift + next_i % THREAD_VARIABLES);
#pragma unroll
      for (int e = 0; e < THREAD_VARIABLES; e++)
        gradient.at[e] = fma(row_i.at[e] - row_j.at[e], step.length, gradient.at[e]);
      gradient_i = fma(kernel_i_next - kernel_j_next, step.length, gradient_i);
      if (group_count == 1 && has_pivot) origin = gradient_i;
      row_i = next_row;
    } else if (holds_coefficients && is_violated) {
      coefficients.apply_step(i, j, step, inverse_target, target_gap);
    }
    steps += is_violated, idle_iterations = is_violated ? 0 : idle_iterations + 1;
    i = next_i, shift = next_shift;
  }
  if (holds_coefficients) status[LAST_STEPS] = steps, status[STEPS] += steps;
  __syncthreads();
  write_deltas(round, variable_indices, coefficients.beta);
}
