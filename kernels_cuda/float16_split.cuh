// Float32 operands for tensor cores. A float is the sum of two float16 values, high and low, to 22 bits, so
// x·z is x_low·z_high + x_high·z_low + x_high·z_high. The large product is added last, so that truncation in
// the accumulator does not discard the small ones. Each row is first scaled by a power of two into the range
// of float16.
#pragma once
#include "ptx.cuh"
#include "records.cuh"

// A row is `unit` times its scaled values, the largest of which is in [2^14, 2^15).
struct RowScale {
  float unit;
  float inverse;

  __device__ explicit RowScale(float max_abs) {
    const unsigned exponent = (__float_as_uint(fmax(max_abs, 0x1p-100f)) & 0x7f800000u) - (14u << 23);
    unit = __uint_as_float(exponent), inverse = __uint_as_float((254u << 23) - exponent);
  }
};

// Four adjacent features, two to a word.
struct alignas(16) SplitQuad {
  unsigned high[2], low[2];
};

// Returns zeros past the end of the row.
__device__ __forceinline__ Quad<float> load_features(const Points<float>& points, Index row, int first) {
  if (first >= points.width) return {};
  return *reinterpret_cast<const Quad<float>*>(points.values + row * points.width + first);
}

__device__ __forceinline__ float update_max_abs(float max_abs, const Quad<float>& values) {
#pragma unroll
  for (int i = 0; i < 4; i++) max_abs = fmax(max_abs, fabs(values.at[i]));
  return max_abs;
}

__device__ __forceinline__ SplitQuad split_features(const Quad<float>& values, const RowScale& scale) {
  float high[4], low[4];
#pragma unroll
  for (int i = 0; i < 4; i++) {
    const float scaled = values.at[i] * scale.inverse;
    high[i] = __uint_as_float((__float_as_uint(scaled) + 0x1000) & 0xffffe000u);  // rounded to 11 bits
    low[i] = scaled - high[i];
  }
  return {{pack_float16(high[0], high[1]), pack_float16(high[2], high[3])},
          {pack_float16(low[0], low[1]), pack_float16(low[2], low[3])}};
}
