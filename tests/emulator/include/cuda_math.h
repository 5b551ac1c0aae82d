// CUDA's mathematical functions. <math.h> would also bring names that NVRTC leaves free for kernels to
// use, such as `select` and `int64_t`, and macros that NVRTC lacks, such as INFINITY.
#pragma once
#include <type_traits>

#define EMULATOR_UNARY(name)                  \
  extern "C" double name(double) noexcept;    \
  extern "C" float name##f(float) noexcept;   \
  inline float name(float x) { return name##f(x); }

EMULATOR_UNARY(ceil)
EMULATOR_UNARY(exp2)
EMULATOR_UNARY(fabs)

// Inlined, to avoid a C library call in every inner loop. If one operand is NaN, the other is returned.
inline double fmin(double x, double y) { return x < y || y != y ? x : y; }
inline double fmax(double x, double y) { return x > y || y != y ? x : y; }
inline float fmin(float x, float y) { return x < y || y != y ? x : y; }
inline float fmax(float x, float y) { return x > y || y != y ? x : y; }
inline float fmaxf(float x, float y) { return fmax(x, y); }

inline double fma(double x, double y, double z) { return __builtin_fma(x, y, z); }
inline float fma(float x, float y, float z) { return __builtin_fmaf(x, y, z); }

template <class A, class B>
auto min(A a, B b) {
  using T = decltype(a + b);
  if constexpr (std::is_floating_point_v<T>) return fmin(T(a), T(b));
  else return T(a) < T(b) ? T(a) : T(b);
}

template <class A, class B>
auto max(A a, B b) {
  using T = decltype(a + b);
  if constexpr (std::is_floating_point_v<T>) return fmax(T(a), T(b));
  else return T(a) > T(b) ? T(a) : T(b);
}

inline float __fdividef(float numerator, float denominator) {
  bool out_of_range = fabsf(denominator) > 0x1p126f;  // where the hardware's reciprocal underflows
  return out_of_range ? numerator * 0.0f : numerator / denominator;
}
