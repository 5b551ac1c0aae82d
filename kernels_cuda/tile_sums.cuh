// Weighted kernel sums for 64 accumulators by one block, with the kernel values kept in registers. Terms in
// nearby leaves are queued in shared memory and processed 64 at a time; the others are skipped.
#pragma once
#include "sums.cuh"
#include "tile.cuh"

// Block-wide. Flags each leaf that is near the leaf of any of `rows`. Rows of one leaf are mostly adjacent.
template <typename T>
__device__ __forceinline__ void mark_near_leaves(const Points<T>& A, const int* rows, int count,
                                                 Byte* is_near) {
  __shared__ int distinct_leaves[TILE_THREADS];
  for (int leaf = threadIdx.x; leaf < A.leaf_count; leaf += TILE_THREADS) is_near[leaf] = 0;
  for (int first = 0; first < count && A.leaf_count; first += TILE_THREADS) {
    const int index = first + threadIdx.x;
    const int row_leaf = index < count ? A.leaf[rows[index]] : -1;
    const bool is_new = index < count && (index == 0 || row_leaf != A.leaf[rows[index - 1]]);
    int distinct_count;
    const int rank = block_scan(is_new, distinct_count);
    if (is_new) distinct_leaves[rank] = row_leaf;
    __syncthreads();
    for (int leaf = threadIdx.x; leaf < A.leaf_count; leaf += TILE_THREADS) {
      Byte is_leaf_near = is_near[leaf];
      for (int i = 0; i < distinct_count; i++)
        is_leaf_near |= A.is_near[distinct_leaves[i] * A.leaf_count + leaf];
      is_near[leaf] = is_leaf_near;
    }
  }
  __syncthreads();
}

// Thread t < count returns the sum for `rows[t]` over every `chunk_stride`-th chunk of `range` from
// `first_chunk`.
template <int FORM, typename T>
__device__ __forceinline__ double sum_terms(const Points<T>& A, const int* rows, const int* columns,
                                            int count, const Byte* is_near, const Points<T>& B,
                                            const Terms& terms, Range range, int first_chunk,
                                            int chunk_stride, const Cache<T>& cache,
                                            unsigned long long* entry_count) {
  // A ring buffer that holds a partial tile plus one new term per thread.
  constexpr int QUEUE_SIZE = 4 * TILE;
  __shared__ int accumulator_rows[TILE];
  __shared__ int queued_rows[QUEUE_SIZE];
  __shared__ int queued_slots[QUEUE_SIZE];
  __shared__ T queued_weights[QUEUE_SIZE];
  __shared__ double partial_sums[TILE / THREAD_ROWS][TILE];
  const int thread = threadIdx.x;
  if (thread < TILE) accumulator_rows[thread] = rows[min(thread, count - 1)];

  double sums[THREAD_COLUMNS] = {};
  int chunk = first_chunk;
  int head = 0;
  int tail = 0;
  while (chunk * TILE < range.count || head < tail) {
    for (; chunk * TILE < range.count && tail - head < TILE; chunk += TILE_THREADS / TILE * chunk_stride) {
      const int index = (chunk + thread / TILE * chunk_stride) * TILE + thread % TILE;
      bool is_needed = index < range.count;
      const int row = is_needed ? terms.rows[range.first + index] : 0;
      const int slot = is_needed ? terms.slots[range.first + index] : -1;
      const T weight = is_needed ? get_weight<T>(terms, range.first + index) : 0;
      if (is_needed && A.leaf_count) is_needed = is_near[B.leaf[row]];
      int added_count;
      const int position = (tail + block_scan(is_needed, added_count)) % QUEUE_SIZE;
      if (is_needed)
        queued_rows[position] = row, queued_slots[position] = slot, queued_weights[position] = weight;
      tail += added_count;
    }
    if (head == tail) break;
    const int start = head % QUEUE_SIZE;
    const int tile_terms = min(tail - head, TILE);
    if (thread >= tile_terms && thread < TILE)
      queued_rows[start + thread] = 0, queued_slots[start + thread] = -1, queued_weights[start + thread] = 0;
    __syncthreads();
    T values[THREAD_ROWS][THREAD_COLUMNS];
    T products[THREAD_COLUMNS] = {};
    compute_tile<FORM>(B, queued_rows + start, A, accumulator_rows, values);
#pragma unroll
    for (int i = 0; i < THREAD_ROWS; i++) {
      const T weight = queued_weights[start + get_tile_row() + i];
#pragma unroll
      for (int j = 0; j < THREAD_COLUMNS; j++) products[j] = fma(values[i][j], weight, products[j]);
    }
#pragma unroll
    for (int j = 0; j < THREAD_COLUMNS; j++) {
      sums[j] += products[j];
      if (!cache.slot_count || get_tile_column() + j >= count) continue;
      T* cached_values = cache.values + columns[get_tile_column() + j];
#pragma unroll
      for (int i = 0; i < THREAD_ROWS; i++) {
        const int slot = queued_slots[start + get_tile_row() + i];
        if (slot >= 0) cached_values[slot * cache.stride] = values[i][j];
      }
    }
    head += tile_terms;
  }
  if (thread == 0) count_entries(entry_count, (Index)tail * count);

#pragma unroll
  for (int j = 0; j < THREAD_COLUMNS; j++)
    partial_sums[get_tile_row() / THREAD_ROWS][get_tile_column() + j] = sums[j];
  __syncthreads();
  double sum = 0;
  if (thread < count)
    for (int part = 0; part < TILE / THREAD_ROWS; part++) sum += partial_sums[part][thread];
  __syncthreads();
  return sum;
}
