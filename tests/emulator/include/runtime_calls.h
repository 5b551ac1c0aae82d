// The interface between compiled kernels and the emulator's runtime.
#pragma once
#include <stddef.h>

struct uint3 {
  unsigned x, y, z;
};

namespace emulator {

using Word = unsigned long long;

enum class WarpOp { sync, shuffle_up, shuffle_xor, ballot, reduce_max, reduce_or, mma };

// Waits for the whole block. Returns the number of threads whose `vote` is true.
int block_barrier(bool vote, int line);

// Waits for the lanes in `mask`. Returns this lane's result.
Word warp_collective(WarpOp op, unsigned mask, Word value, int distance = 0);

// One lane's operands of mma.m16n8k16, as float16 pairs, and its accumulators.
struct MmaFragments {
  unsigned a[4], b[2];
  float c[4];
};

// The bits of the nearest float16.
unsigned round_to_float16(float value);

// Checks and records an atomic access, which the caller then performs uninstrumented.
void check_atomic(const void* address, size_t size);

}  // namespace emulator
