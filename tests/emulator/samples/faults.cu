// Kernels that are correct until a test injects a fault with -DFAULT=<name>.

enum Fault {
  none,
  no_barrier_after_store,
  no_barrier_before_reuse,
  shuffle_for_syncwarp,
  counter_not_zeroed,
  plain_increment_in_shared,
  blocks_share_an_output,
  reads_another_blocks_output,
  load_past_the_end,
  store_past_the_end,
  load_before_the_start,
  shared_index_past_the_end,
  shared_pointer_past_the_end,
  local_index_past_the_end,
  early_return,
  barrier_in_each_branch,
  shuffle_in_a_branch,
  lane_outside_mask,
  misaligned_shared_vector,
  division_by_zero,
};

constexpr int block_size = 64;

__device__ float get_next_in_ring(const float* ring, int thread) {
  return ring[FAULT == shared_pointer_past_the_end ? thread + 1 : (thread + 1) % block_size];
}

// Rotates each block's values left by two positions, and counts the positive ones in each block.
__global__ void __launch_bounds__(block_size) rotate(const float* in, float* out, int* positives, int n) {
  __shared__ float ring[block_size];
  __shared__ int count;
  int thread = threadIdx.x, i = blockIdx.x * block_size + thread;
  if (FAULT == early_return && i >= n) return;

  bool should_load = FAULT == load_past_the_end ? i <= n : i < n;
  float value = should_load ? in[FAULT == load_before_the_start ? i - 1 : i] : 0;
  if (thread == 0 && FAULT != counter_not_zeroed) count = 0;

  for (int step = 0; step < 2; ++step) {
    ring[FAULT == shared_index_past_the_end ? thread + 1 : thread] = value;
    if (FAULT == barrier_in_each_branch && thread % 2)
      __syncthreads();
    else if (FAULT != no_barrier_after_store || step == 0)
      __syncthreads();
    value = get_next_in_ring(ring, thread);
    if (FAULT != no_barrier_before_reuse) __syncthreads();
  }

  if (FAULT == plain_increment_in_shared) count += value > 0;
  else atomicAdd(&count, value > 0);
  __syncthreads();

  if (thread == 0) positives[FAULT == blocks_share_an_output ? 0 : blockIdx.x] = count;
  if (FAULT == reads_another_blocks_output && blockIdx.x > 0) value += positives[0];
  if (FAULT == store_past_the_end ? i <= n : i < n) out[i] = value;
}

// One warp sums 32 groups of four values.
__global__ void sum_quads(const float* in, float* out, int divisor) {
#if defined(UNALIGNED)
  __shared__ float staged[128];
#else
  alignas(16) __shared__ float staged[128];
#endif
  int lane = threadIdx.x;
  for (int i = lane; i < 128; i += 32) staged[i] = in[i];
  if (FAULT == shuffle_for_syncwarp) __shfl_xor_sync(~0u, 0, 1);
  else __syncwarp(FAULT == lane_outside_mask ? ~1u : ~0u);

  const float* start = FAULT == misaligned_shared_vector ? staged + 1 : staged;
  struct alignas(16) Quad {
    float x, y, z, w;
  } quad = reinterpret_cast<const Quad*>(start)[lane];
  float parts[4] = {quad.x, quad.y, quad.z, quad.w}, sum = 0;
  for (int k = 0; k < (FAULT == local_index_past_the_end ? 4 + divisor : 4); ++k) sum += parts[k];

  if (FAULT != shuffle_in_a_branch || lane < 16)
    for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
  if (lane == 0) out[int(sum) / (FAULT == division_by_zero ? divisor - 1 : divisor) == -1] = sum;
}
