// A 64 x 64 tile of kernel values, in the registers of 128 threads: each holds 8 rows of 4 adjacent columns.
// It uses plain multiply-adds, so it supports every metric and precision. FORM is a metric, plus SPARSE for
// CSR rows.
#pragma once
#include "kernel_function.cuh"

constexpr int THREAD_ROWS = 8;
constexpr int THREAD_COLUMNS = 4;
constexpr int DEPTH = 16;  // features staged in shared memory at a time
// Blocks per multiprocessor, as limited by registers.
template <typename T>
constexpr int RESIDENT_TILES = sizeof(T) == 8 ? 2 : 3;

__device__ __forceinline__ int get_tile_row() { return threadIdx.x / (TILE / THREAD_COLUMNS) * THREAD_ROWS; }
__device__ __forceinline__ int get_tile_column() {
  return threadIdx.x % (TILE / THREAD_COLUMNS) * THREAD_COLUMNS;
}

// Dense rows are padded to a multiple of 4 features. The next stage is fetched while this one is multiplied.
template <int METRIC, typename T>
__device__ __forceinline__ void accumulate_dense_metric(const Points<T>& A, const int* rows,
                                                        const Points<T>& B, const int* columns,
                                                        T (&sums)[THREAD_ROWS][THREAD_COLUMNS]) {
  // Transposed. The extra quad avoids bank conflicts.
  __shared__ Quad<T> staged[2][DEPTH][TILE / 4 + 1];
  const int width = A.width;
  const int feature = threadIdx.x % 4 * 4;
  const int tile_index = threadIdx.x / 4;
  const T* sources[4] = {A.values + rows[tile_index] * A.width,
                         A.values + rows[tile_index + TILE / 2] * A.width,
                         B.values + columns[tile_index] * A.width,
                         B.values + columns[tile_index + TILE / 2] * A.width};
  Quad<T> prefetched[4] = {};
  auto fetch_stage = [&](int first) {
    if (first + feature < width) {
#pragma unroll
      for (int s = 0; s < 4; s++)
        prefetched[s] = *reinterpret_cast<const Quad<T>*>(sources[s] + first + feature);
    }
  };
  fetch_stage(0);
  for (int first = 0; first < width; first += DEPTH) {
#pragma unroll
    for (int s = 0; s < 4; s++) {
#pragma unroll
      for (int k = 0; k < 4; k++)
        staged[s / 2][feature + k][tile_index / 4 + s % 2 * TILE / 8].at[tile_index % 4] =
            prefetched[s].at[k];
    }
    __syncthreads();
    fetch_stage(first + DEPTH);
#pragma unroll 1
    for (int group = 0; group < min(DEPTH, width - first); group += 4) {
#pragma unroll
      for (int k = group; k < group + 4; k++) {
        const Quad<T> x[2] = {staged[0][k][get_tile_row() / 4], staged[0][k][get_tile_row() / 4 + 1]};
        const Quad<T> z = staged[1][k][get_tile_column() / 4];
#pragma unroll
        for (int i = 0; i < THREAD_ROWS; i++) {
#pragma unroll
          for (int j = 0; j < THREAD_COLUMNS; j++)
            sums[i][j] = accumulate_metric<METRIC>(sums[i][j], x[i / 4].at[i % 4], z.at[j]);
        }
      }
    }
    __syncthreads();
  }
}

// A squared difference includes the features that only one row has, so the two index lists are merged.
template <typename T>
__device__ __forceinline__ void accumulate_sparse_differences(const Points<T>& A, const int* rows,
                                                              const Points<T>& B, const int* columns,
                                                              T (&sums)[THREAD_ROWS][THREAD_COLUMNS]) {
#pragma unroll
  for (int i = 0; i < THREAD_ROWS; i++) {
    const Index row_start = A.indptr[rows[get_tile_row() + i]];
    const Index row_end = A.indptr[rows[get_tile_row() + i] + 1];
#pragma unroll
    for (int j = 0; j < THREAD_COLUMNS; j++) {
      Index a = row_start, b = B.indptr[columns[get_tile_column() + j]];
      const Index column_end = B.indptr[columns[get_tile_column() + j] + 1];
      while (a < row_end || b < column_end) {
        const bool in_a = a < row_end && (b == column_end || A.indices[a] <= B.indices[b]);
        const bool in_b = b < column_end && (a == row_end || B.indices[b] <= A.indices[a]);
        sums[i][j] =
            accumulate_metric<DIFFERENCE>(sums[i][j], in_a ? A.values[a] : T(0), in_b ? B.values[b] : T(0));
        a += in_a, b += in_b;
      }
    }
  }
}

// `rows` and `columns` each hold TILE valid row indices in shared memory, already synchronised.
template <int FORM, typename T>
__device__ __forceinline__ void compute_tile(const Points<T>& A, const int* rows, const Points<T>& B,
                                             const int* columns, T (&values)[THREAD_ROWS][THREAD_COLUMNS]) {
  T row_bias[THREAD_ROWS];
  T column_bias[THREAD_COLUMNS];
#pragma unroll
  for (int j = 0; j < THREAD_COLUMNS; j++) column_bias[j] = B.bias[columns[get_tile_column() + j]];
#pragma unroll
  for (int i = 0; i < THREAD_ROWS; i++) {
    row_bias[i] = A.bias[rows[get_tile_row() + i]];
#pragma unroll
    for (int j = 0; j < THREAD_COLUMNS; j++) values[i][j] = 0;
  }
  if constexpr (FORM == SPARSE + DIFFERENCE) accumulate_sparse_differences(A, rows, B, columns, values);
  else accumulate_dense_metric<FORM>(A, rows, B, columns, values);
  const T scale = A.scale;
#pragma unroll
  for (int i = 0; i < THREAD_ROWS; i++) {
#pragma unroll
    for (int j = 0; j < THREAD_COLUMNS; j++)
      values[i][j] = fma(values[i][j], scale, row_bias[i] + column_bias[j]);
    apply_function(A, values[i]);
  }
}
