// Kernel sums of wide float32 rows: the steps before and after one float16 cuBLAS product of triple depth.
#include "float16_split.cuh"
#include "kernel_function.cuh"
#include "sums.cuh"

// A row's inputs to the epilogue. `position` is a term's cache slot or an accumulator's column.
struct alignas(16) RowRecord {
  float bias;
  float unit;
  float weight;
  int position;
};

struct alignas(8) HalfQuad {
  unsigned pairs[2];
};

// One warp per element of `rows`. It writes three parts of `part_width` values: the low halves in part
// `low_part`, and the high halves in the other two.
__global__ void split_to_float16(Points<float> points, const int* rows, const int* positions,
                                 const double* weights, Index count, Index low_part, Index part_width,
                                 HalfQuad* operand, RowRecord* records) {
  const Index index = ((Index)blockIdx.x * blockDim.x + threadIdx.x) / WARP;
  if (index >= count) return;
  const int row = rows[index];
  const int lane = threadIdx.x % WARP;
  float max_abs = 0;
#pragma unroll 4
  for (int feature = 4 * lane; feature < points.width; feature += 4 * WARP)
    max_abs = update_max_abs(max_abs, load_features(points, row, feature));
  const RowScale scale(warp_reduce(max_abs, Max()));
  if (lane == 0)
    records[index] = {points.bias[row], scale.unit, weights ? float(weights[index]) : 0, positions[index]};
  for (int feature = 4 * lane; feature < part_width; feature += 4 * WARP) {
    const SplitQuad split = split_features(load_features(points, row, feature), scale);
    const HalfQuad high = {{split.high[0], split.high[1]}};
    const HalfQuad low = {{split.low[0], split.low[1]}};
#pragma unroll
    for (int part = 0; part < 3; part++)
      operand[((3 * index + part) * part_width + feature) / 4] = part == low_part ? low : high;
  }
}

// Converts `products` (terms by accumulators) to kernel values, caches them, and sums them as
// `accumulate_cached_rows` does. If `sums` is null, the terms are also split over blockIdx.y.
__global__ void __launch_bounds__(STORED_SUM_WARPS * WARP)
    apply_kernel_epilogue(Points<float> points, const float* __restrict__ products, Index leading_dimension,
                          const RowRecord* __restrict__ accumulators, Index accumulator_count,
                          const RowRecord* __restrict__ terms, Index term_count, Cache<float> cache,
                          double* sums) {
  constexpr int BATCH = 8;        // terms whose loads are in flight
  constexpr int RUN = 2 * BATCH;  // terms summed in float32
  const Index first = (Index)blockIdx.x * WARP;
  const int count = clamp_count(accumulator_count - first, WARP);
  const int lane = threadIdx.x % WARP;
  const int last_term = term_count - 1;
  const Index index = first + min(lane, count - 1);
  const RowRecord accumulator = accumulators[index];
  const float scale = accumulator.unit * float(points.scale);
  const bool should_store = cache.slot_count && lane < count;
  double sum = 0;
  for (int run = (blockIdx.y * STORED_SUM_WARPS + threadIdx.x / WARP) * RUN; run <= last_term;
       run += gridDim.y * STORED_SUM_WARPS * RUN) {
    float partial = 0;
#pragma unroll 1
    for (int start = run; start < run + RUN; start += BATCH) {
      RowRecord records[BATCH];
      float values[BATCH];
#pragma unroll
      for (int i = 0; i < BATCH; i++) {
        const int term = min(start + i, last_term);
        records[i] = terms[term];
        values[i] = fma(products[term * leading_dimension + index] * records[i].unit, scale,
                        accumulator.bias + records[i].bias);
      }
      apply_function(points, values);
#pragma unroll
      for (int i = 0; i < BATCH; i++) {
        if (start + i > last_term) continue;
        partial = fma(values[i], records[i].weight, partial);
        if (should_store && records[i].position >= 0)
          cache.values[records[i].position * cache.stride + accumulator.position] = values[i];
      }
    }
    sum += partial;
  }
  if (sums) add_warp_sums(sum, sums + first, count);
}
