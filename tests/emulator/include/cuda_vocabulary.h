// The keywords and intrinsics of CUDA that the kernels use, for g++. Included ahead of every .cu file.
#pragma once
#include <type_traits>

#include "cuda_math.h"
#include "runtime_calls.h"

// ---- Keywords

#define __global__ __attribute__((noipa))
#define __device__
#define __forceinline__ inline
#define __noinline__ inline
// Like __shared__, thread_local implies `static` inside a function. All fibers run on one OS thread, so
// they share these variables.
#define __shared__ thread_local
// Only the alignment attribute can export a template-dependent number; build.py reads it.
#define __launch_bounds__(threads, ...) __attribute__((aligned(emulator::next_power_of_two(threads))))

// Constant from one thread's point of view; the scheduler rewrites them as it switches threads.
extern "C" const uint3 threadIdx, blockIdx, blockDim, gridDim;

#define EMULATOR_UNCHECKED __attribute__((no_sanitize("thread", "alignment"), noinline))

namespace emulator {

constexpr int next_power_of_two(int n) { return n <= 1 ? 1 : 2 * next_power_of_two((n + 1) / 2); }

template <class T>
T shuffle(WarpOp op, unsigned mask, T value, int distance) {
  using Bits = std::conditional_t<sizeof(T) == 4, unsigned, Word>;
  return __builtin_bit_cast(T, Bits(warp_collective(op, mask, __builtin_bit_cast(Bits, value), distance)));
}

}  // namespace emulator

// ---- Barriers. The line number identifies a barrier.

inline void __syncthreads(int line = __builtin_LINE()) { emulator::block_barrier(false, line); }
inline int __syncthreads_or(int vote, int line = __builtin_LINE()) {
  return emulator::block_barrier(vote, line) > 0;
}
inline void __syncwarp(unsigned mask = ~0u) { emulator::warp_collective(emulator::WarpOp::sync, mask, 0); }

// ---- Warp collectives

template <class T>
auto __shfl_up_sync(unsigned mask, T value, int distance) {
  return emulator::shuffle(emulator::WarpOp::shuffle_up, mask, +value, distance);
}

template <class T>
auto __shfl_xor_sync(unsigned mask, T value, int distance) {
  return emulator::shuffle(emulator::WarpOp::shuffle_xor, mask, +value, distance);
}

inline unsigned __ballot_sync(unsigned mask, int vote) {
  return emulator::warp_collective(emulator::WarpOp::ballot, mask, vote != 0);
}
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }

#if __CUDA_ARCH__ >= 800
template <class T, class = std::enable_if_t<std::is_same_v<T, unsigned>>>
T __reduce_max_sync(unsigned mask, T value) {
  return emulator::warp_collective(emulator::WarpOp::reduce_max, mask, value);
}
inline unsigned __reduce_or_sync(unsigned mask, unsigned value) {
  return emulator::warp_collective(emulator::WarpOp::reduce_or, mask, value);
}

// ---- What kernels_cuda/ptx.cuh writes as inline PTX

inline unsigned pack_float16(float first, float second) {
  return emulator::round_to_float16(first) | emulator::round_to_float16(second) << 16;
}

inline void mma_16x8x16(float* c, unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0,
                        unsigned b1) {
  emulator::MmaFragments fragments = {{a0, a1, a2, a3}, {b0, b1}, {c[0], c[1], c[2], c[3]}};
  emulator::warp_collective(emulator::WarpOp::mma, ~0u, (emulator::Word)&fragments);
  for (int i = 0; i < 4; i++) c[i] = fragments.c[i];
}
#endif

// ---- Atomics. Integers only: a floating-point atomic would make sums depend on the schedule.

template <class T, class = std::enable_if_t<std::is_integral_v<T>>>
EMULATOR_UNCHECKED T atomicAdd(T* address, std::common_type_t<T> value) {
  emulator::check_atomic(address, sizeof(T));
  return (*address += value) - value;
}

EMULATOR_UNCHECKED inline int atomicCAS(int* address, int expected, int desired) {
  emulator::check_atomic(address, sizeof(int));
  const int previous = *address;
  if (previous == expected) *address = desired;
  return previous;
}

// ---- Bits

inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
