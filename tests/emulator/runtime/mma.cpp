// mma.m16n8k16 from float16 to float32. It matches results recorded on an H200 bit for bit.
// The 16 exact products and the accumulator are aligned to the largest exponent among them (a product's is
// the sum of its operands'), truncated to 25 fractional bits and added. The sum is truncated to float32.
#include <algorithm>
#include <cmath>

#include "runtime.h"

namespace emulator {
namespace {

constexpr int depth = 16;
constexpr int exponent_of_zero = -500;

struct Operand {
  float value[depth];
  int exponent[depth];

  // Two adjacent k from one register.
  void set_pair(int k, unsigned bits) {
    for (int i = k; i < k + 2; ++i, bits >>= 16) {
      const int field = bits >> 10 & 31;
      const int significand = (bits & 1023) | (field ? 1024 : 0);
      const float magnitude = field == 31 ? NAN : significand * (0x1p-25f * (1 << std::max(field, 1)));
      value[i] = bits & 0x8000 ? -magnitude : magnitude;
      exponent[i] = significand ? std::max(field, 1) - 15 : exponent_of_zero;
    }
  }
};

double get_power_of_two(int exponent) { return __builtin_bit_cast(double, uint64_t(1023 + exponent) << 52); }

float multiply_accumulate(const Operand& row, const Operand& column, float accumulator) {
  int max_exponent = std::max(int(__builtin_bit_cast(unsigned, accumulator) >> 23 & 255) - 127, -126);
  for (int k = 0; k < depth; ++k)
    max_exponent = std::max(max_exponent, row.exponent[k] + column.exponent[k]);
  const double scale = get_power_of_two(25 - max_exponent);
  int64_t total = 0;
  float float_sum = accumulator;
  for (int k = 0; k < depth; ++k) {
    const float product = row.value[k] * column.value[k];  // exact
    float_sum += product;
    total += int64_t(product * scale);
  }
  if (!std::isfinite(float_sum)) return float_sum;
  const double sum = (total + int64_t(accumulator * scale)) * get_power_of_two(max_exponent - 25);
  return __builtin_bit_cast(double, __builtin_bit_cast(uint64_t, sum) >> 29 << 29);
}

}  // namespace

unsigned round_to_float16(float value) { return __builtin_bit_cast(uint16_t, _Float16(value)); }

void multiply_fragments(MmaFragments* const* lane_fragments) {
  Operand rows[16], columns[8];
  for (int lane = 0; lane < warp_size; ++lane) {
    const int group = lane / 4;
    const int k = lane % 4 * 2;
    for (int i = 0; i < 4; ++i) rows[group + i % 2 * 8].set_pair(k + i / 2 * 8, lane_fragments[lane]->a[i]);
    for (int i = 0; i < 2; ++i) columns[group].set_pair(k + i * 8, lane_fragments[lane]->b[i]);
  }
  for (int lane = 0; lane < warp_size; ++lane)
    for (int i = 0; i < 4; ++i) {
      float& accumulator = lane_fragments[lane]->c[i];
      const Operand& row = rows[lane / 4 + i / 2 * 8];
      const Operand& column = columns[lane % 4 * 2 + i % 2];
      accumulator = multiply_accumulate(row, column, accumulator);
    }
}

// For the fake cuBLAS: `result[m][n]` from row-major float16 `left[m][k]` and `right[n][k]`, as a
// sequence of mma operations. `length` is k, a multiple of 16.
extern "C" void multiply_float16(const unsigned* left, const unsigned* right, float* result, int m, int n,
                                 int length) {
  std::fill_n(result, size_t(m) * n, 0.0f);
  auto* columns = new Operand[n];
  for (int first = 0; first < length; first += depth) {
    auto load = [&](Operand& operand, const unsigned* matrix, size_t row) {
      for (int k = 0; k < depth; k += 2) operand.set_pair(k, matrix[(row * length + first + k) / 2]);
    };
    for (int j = 0; j < n; ++j) load(columns[j], right, j);
    for (size_t i = 0; i < size_t(m); ++i) {
      Operand row;
      load(row, left, i);
      for (int j = 0; j < n; ++j)
        result[i * n + j] = multiply_accumulate(row, columns[j], result[i * n + j]);
    }
  }
  delete[] columns;
}

}  // namespace emulator
