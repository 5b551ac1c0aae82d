// The definition of a kernel value: a metric over the features, then a function of its sum.
#pragma once
#include "records.cuh"

template <int METRIC, typename T>
__device__ __forceinline__ T accumulate_metric(T sum, T x, T z) {
  if constexpr (METRIC == PRODUCT) return fma(x, z, sum);
  else if constexpr (METRIC == DIFFERENCE) return fma(x - z, x - z, sum);
  else return sum + fmax(fmax(fmin(x, z), -fmax(x, z)), T(0));
}

__device__ __forceinline__ float compute_exp2(float t) { return exp2f(t); }
__device__ __forceinline__ float compute_tanh(float t) {
  return 1 - __fdividef(2, exp2f(fmin(t, 100.0f)) + 1);
}
// Not inlined: 32 copies per tile would dominate its compile time.
__device__ __noinline__ double compute_exp2(double t) { return exp2(t); }
__device__ __noinline__ double compute_tanh(double t) { return 1 - 2 / (exp2(fmin(t, 100.0)) + 1); }

// Converts scaled and biased sums to kernel values. The branch is outside the unrolled loops.
template <typename T, int N>
__device__ __forceinline__ void apply_function(const Points<T>& points, T (&t)[N]) {
  const int function = points.function;
  if (function == EXPONENTIAL) {
#pragma unroll
    for (int i = 0; i < N; i++) t[i] = compute_exp2(t[i]);
  } else if (function == SIGMOID) {
#pragma unroll
    for (int i = 0; i < N; i++) t[i] = compute_tanh(t[i]);
  } else if (function == POWER) {
    T base[N];
#pragma unroll
    for (int i = 0; i < N; i++) base[i] = t[i], t[i] = 1;
#pragma unroll 1
    for (int k = 0; k < (int)points.degree; k++) {
#pragma unroll
      for (int i = 0; i < N; i++) t[i] *= base[i];
    }
  }
}
