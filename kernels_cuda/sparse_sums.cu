// Kernel sums of sparse rows. Each chunk of up to 128 terms is scattered into a dense panel, features by
// terms, which has rows only for the features that occur in it and so stays in L2. A warp then processes one
// accumulator, and reads one contiguous panel row for each feature in common.
#include "kernel_function.cuh"
#include "sums.cuh"

// An entry of a panel's hash table. Panel rows are assigned in arbitrary order, which affects no result.
struct alignas(8) TableEntry {
  int feature;
  int panel_row;
};
constexpr int NO_FEATURE = -1;

// Storage for the panels of a pass, one after another.
template <typename T>
struct Panels {
  TableEntry* tables;
  int* table_bits;
  T* values;
  Index max_table_size;
  Index max_rows;
};

// The panel of chunk blockIdx.y of a job.
template <typename T>
struct Panel {
  TableEntry* table;
  int* table_bits;
  T* values;
  Range terms;

  __device__ Panel(const Panels<T>& panels, const Terms& all_terms, const Pass& pass, int job) {
    const Index index = (Index)job * gridDim.y + blockIdx.y;
    const Index start = blockIdx.y * pass.chunk_size;
    const Range range = get_term_range(all_terms, pass, job);
    table = panels.tables + index * panels.max_table_size;
    table_bits = panels.table_bits + index;
    values = panels.values + index * panels.max_rows * pass.chunk_size;
    terms = {range.first + start, clamp_count(range.count - start, pass.chunk_size)};
  }
};

__device__ __forceinline__ unsigned hash_feature(int feature, int bits) {
  return feature * (unsigned)HASH_MULTIPLIER >> (32 - bits);
}

// Returns the panel row of `feature`, or -1 if it is absent.
__device__ __forceinline__ int find_panel_row(const TableEntry* table, int bits, int feature) {
  for (unsigned slot = hash_feature(feature, bits);; slot = (slot + 1) & ((1u << bits) - 1)) {
    const TableEntry entry = table[slot];
    if (entry.feature == feature || entry.feature == NO_FEATURE) return entry.panel_row;
  }
}

// One block per panel, and one warp per term.
template <typename T>
__global__ void __launch_bounds__(1024)
    scatter_panels(Points<T> B, Terms terms, Pass pass, Panels<T> panels) {
  __shared__ Range nonzeros[PANEL_TERMS];
  __shared__ int row_count;
  const Panel<T> panel(panels, terms, pass, blockIdx.x);
  if (!panel.terms.count) return;
  int length = 0;
  if (threadIdx.x < panel.terms.count) {
    const int row = terms.rows[panel.terms.first + threadIdx.x];
    length = B.indptr[row + 1] - B.indptr[row];
    nonzeros[threadIdx.x] = {B.indptr[row], length};
  }
  const int max_rows = fmin(block_reduce(length, Sum()), (double)panels.max_rows);
  int bits = 1;
  while (1 << bits < 2 * max_rows) bits++;  // at most half full
  for (int slot = threadIdx.x; slot < 1 << bits; slot += blockDim.x) panel.table[slot] = {NO_FEATURE, -1};
  if (threadIdx.x == 0) row_count = 0, *panel.table_bits = bits;
  __syncthreads();

  auto for_each_nonzero = [&](auto visit) {
    for (int term = threadIdx.x / WARP; term < panel.terms.count; term += blockDim.x / WARP)
      for (int i = threadIdx.x % WARP; i < nonzeros[term].count; i += WARP)
        visit(term, nonzeros[term].first + i);
  };
  for_each_nonzero([&](int, Index offset) {
    const int feature = B.indices[offset];
    for (unsigned slot = hash_feature(feature, bits);; slot = (slot + 1) & ((1u << bits) - 1)) {
      const int previous = atomicCAS(&panel.table[slot].feature, NO_FEATURE, feature);
      if (previous == NO_FEATURE) panel.table[slot].panel_row = atomicAdd(&row_count, 1);
      if (previous == NO_FEATURE || previous == feature) break;
    }
  });
  __syncthreads();
  const Index quad_count = row_count * pass.chunk_size / 4;
  for (Index quad = threadIdx.x; quad < quad_count; quad += blockDim.x)
    reinterpret_cast<Quad<T>*>(panel.values)[quad] = {};
  __syncthreads();
  for_each_nonzero([&](int term, Index offset) {
    panel.values[find_panel_row(panel.table, bits, B.indices[offset]) * pass.chunk_size + term] =
        B.values[offset];
  });
}

template <typename T>
struct alignas(2 * sizeof(T)) SharedFeature {
  T value;
  int panel_row;
};

// Warp-wide. Sums the metric between `row` of A and this lane's four terms, whose panel column is `quads`.
template <int METRIC, typename T>
__device__ __forceinline__ void accumulate_panel_metric(const Points<T>& A, int row, const TableEntry* table,
                                                        int bits, const Quad<T>* quads, int quads_per_row,
                                                        T (&sums)[4]) {
  constexpr int BATCH = 4;
  __shared__ SharedFeature<T> per_warp[SPARSE_WARPS][WARP + BATCH];
  SharedFeature<T>* shared_features = per_warp[threadIdx.x / WARP];
  const int lane = threadIdx.x % WARP;
  const Index end = A.indptr[row + 1];
  for (Index start = A.indptr[row]; start < end; start += WARP) {
    const T value = start + lane < end ? A.values[start + lane] : 0;
    const int panel_row = start + lane < end ? find_panel_row(table, bits, A.indices[start + lane]) : -1;
    const unsigned ballot = __ballot_sync(ALL_LANES, panel_row >= 0);
    const int count = __popc(ballot);
    if (panel_row >= 0) shared_features[count_lower_lanes(ballot)] = {value, panel_row};
    if (lane < BATCH) shared_features[count + lane] = {0, 0};  // a zero adds nothing under either metric
    __syncwarp();
#pragma unroll 1
    for (int first = 0; first < count; first += BATCH) {
#pragma unroll
      for (int i = first; i < first + BATCH; i++) {
        const SharedFeature<T> feature = shared_features[i];
        const Quad<T> z = quads[(Index)feature.panel_row * quads_per_row];
#pragma unroll
        for (int j = 0; j < 4; j++) sums[j] = accumulate_metric<METRIC>(sums[j], feature.value, z.at[j]);
      }
    }
    __syncwarp();
  }
}

// gridDim.y is the panel count. Blocks start in blockIdx.x order, so few panels are in use at a time.
template <typename T, int METRIC>
__global__ void __launch_bounds__(SPARSE_WARPS * WARP, sizeof(T) == 4 ? 3 : 2)
    accumulate_sparse(Points<T> A, Accumulators accumulators, Points<T> B, Terms terms, Cache<T> cache,
                      Pass pass, Panels<T> panels) {
  const AccumulatorBlock block =
      get_accumulator_block(accumulators, pass.first_job, pass.accumulators_per_block);
  const Panel<T> panel(panels, terms, pass, block.job);
  if (!block.count || !panel.terms.count) return;
  const int lane = threadIdx.x % WARP;
  const int bits = *panel.table_bits;
  const int quads_per_row = pass.chunk_size / 4;
  const Quad<T>* quads = reinterpret_cast<const Quad<T>*>(panel.values) + min(lane, quads_per_row - 1);
  __shared__ Quad<T> biases[WARP];
  __shared__ Quad<T> weights[WARP];
  __shared__ Quad<int> slots[WARP];
  if (const int index = threadIdx.x; index < PANEL_TERMS) {
    const bool is_valid = index < panel.terms.count;
    const Index term = panel.terms.first + index;
    biases[index / 4].at[index % 4] = is_valid ? B.bias[terms.rows[term]] : 0;
    weights[index / 4].at[index % 4] = is_valid ? get_weight<T>(terms, term) : 0;
    slots[index / 4].at[index % 4] = is_valid && cache.slot_count ? terms.slots[term] : -1;
  }
  __syncthreads();
  for (Index accumulator = block.first + threadIdx.x / WARP; accumulator < block.first + block.count;
       accumulator += SPARSE_WARPS) {
    const int row = accumulators.rows[accumulator];
    const int column = accumulators.columns[accumulator];
    T values[4] = {};
    T sum = 0;
    accumulate_panel_metric<METRIC>(A, row, panel.table, bits, quads, quads_per_row, values);
    const Quad<T> bias = biases[lane];
    const Quad<T> weight = weights[lane];
    const Quad<int> slot = slots[lane];
#pragma unroll
    for (int j = 0; j < 4; j++) values[j] = fma(values[j], T(A.scale), A.bias[row] + bias.at[j]);
    apply_function(A, values);
#pragma unroll
    for (int j = 0; j < 4; j++) {
      // A padding term's value may be infinite.
      if (weight.at[j] != 0) sum = fma(values[j], weight.at[j], sum);
      if (slot.at[j] >= 0) cache.values[slot.at[j] * cache.stride + column] = values[j];
    }
    sum = warp_reduce(sum, Sum());
    if (lane == 0) store_sum(accumulators, pass, accumulator, sum);
  }
  if (threadIdx.x == 0) count_entries(pass.entry_count, (Index)block.count * panel.terms.count);
}
