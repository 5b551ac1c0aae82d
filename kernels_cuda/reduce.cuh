// Reductions and scans over a warp or a block. Their order is fixed, so results are bitwise reproducible.
#pragma once

constexpr unsigned ALL_LANES = 0xffffffffu;

struct Sum {
  template <typename V>
  __device__ V operator()(V a, V b) const { return a + b; }
};
struct Min {
  template <typename V>
  __device__ V operator()(V a, V b) const { return b < a ? b : a; }
};
struct Max {
  template <typename V>
  __device__ V operator()(V a, V b) const { return b > a ? b : a; }
};

__device__ __forceinline__ double get_infinity() { return __longlong_as_double(0x7ff0000000000000LL); }

// All-reduce over each WIDTH adjacent lanes.
template <int WIDTH = WARP, typename V, typename Combine>
__device__ __forceinline__ V warp_reduce(V value, Combine combine) {
#pragma unroll
  for (int distance = WIDTH / 2; distance; distance /= 2)
    value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
  return value;
}

__device__ __forceinline__ unsigned warp_max(unsigned key) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(ALL_LANES, key);
#else
  return warp_reduce(key, Max());
#endif
}

// Inclusive prefix sum over the warp.
__device__ __forceinline__ int warp_scan(int value) {
#pragma unroll
  for (int distance = 1; distance < WARP; distance *= 2) {
    const int preceding = __shfl_up_sync(ALL_LANES, value, distance);
    if (threadIdx.x % WARP >= distance) value += preceding;
  }
  return value;
}

// The number of lanes below this one whose bit is set in `ballot`.
__device__ __forceinline__ int count_lower_lanes(unsigned ballot) {
  return __popc(ballot & ((1u << threadIdx.x % WARP) - 1));
}

// All-reduce over the block.
template <typename Combine>
__device__ __forceinline__ double block_reduce(double value, Combine combine) {
  __shared__ double per_warp[WARP];
  value = warp_reduce(value, combine);
  if (threadIdx.x % WARP == 0) per_warp[threadIdx.x / WARP] = value;
  __syncthreads();
  value = per_warp[0];
#pragma unroll 1
  for (int warp = 1; warp < blockDim.x / WARP; warp++) value = combine(value, per_warp[warp]);
  __syncthreads();
  return value;
}

// Exclusive prefix sum over the block. `total` receives the sum over all threads.
__device__ __forceinline__ int block_scan(int value, int& total) {
  __shared__ int per_warp[WARP];
  const int inclusive = warp_scan(value);
  if (threadIdx.x % WARP == WARP - 1) per_warp[threadIdx.x / WARP] = inclusive;
  __syncthreads();
  int exclusive = inclusive - value;
  total = 0;
#pragma unroll 4
  for (int warp = 0; warp < blockDim.x / WARP; warp++) {
    total += per_warp[warp];
    if (warp < threadIdx.x / WARP) exclusive += per_warp[warp];
  }
  __syncthreads();
  return exclusive;
}
