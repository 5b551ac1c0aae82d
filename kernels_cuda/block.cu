// Copies within stored kernel matrices.
#include "reduce.cuh"
#include "records.cuh"

// Gathers each working set's kernel block from the Gram matrix. blockIdx.x is the working set, and blockIdx.y
// selects GATHERED_ROWS rows of its block.
template <typename T>
__global__ void gather_blocks(Round<T> round, const int* working_set_rows) {
  const Index capacity = round.working_sets.capacity;
  const Index first = blockIdx.x * capacity;
  const int size = round.working_sets.sizes[blockIdx.x];
  const int first_row = blockIdx.y * GATHERED_ROWS;
  if (first_row >= size) return;
  for (int column = threadIdx.x; column < divide_up(size, 4) * 4; column += blockDim.x) {
    const T* cached_values = round.cache.values + working_set_rows[first + column];
    T values[GATHERED_ROWS];
#pragma unroll
    for (int i = 0; i < GATHERED_ROWS; i++)
      values[i] = cached_values[working_set_rows[first + first_row + i] * round.cache.stride];
#pragma unroll
    for (int i = 0; i < GATHERED_ROWS; i++)
      round.blocks[(first + first_row + i) * capacity + column] = values[i];
  }
}

// Copies the lower triangle of a symmetric matrix to the upper one. Each block transposes one tile.
template <typename T>
__global__ void mirror_triangle(T* matrix, Index size) {
  __shared__ T tile[TILE][TILE + 1];
  const Index first_row = (Index)blockIdx.y * TILE;
  const Index first_column = (Index)blockIdx.x * TILE;
  if (first_column > first_row) return;
  const int x = threadIdx.x % TILE;
  const int rows_per_step = blockDim.x / TILE;
#pragma unroll 4
  for (int y = threadIdx.x / TILE; y < TILE; y += rows_per_step)
    if (first_row + y < size && first_column + x < first_row + y)
      tile[y][x] = matrix[(first_row + y) * size + first_column + x];
  __syncthreads();
#pragma unroll 4
  for (int y = threadIdx.x / TILE; y < TILE; y += rows_per_step)
    if (first_row + x < size && first_column + y < first_row + x)
      matrix[(first_column + y) * size + first_row + x] = tile[x][y];
}
