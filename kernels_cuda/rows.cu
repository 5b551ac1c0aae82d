// Centres and casts dense input, and zero-pads each row to `stride`. One warp per row.
#include "reduce.cuh"
#include "records.cuh"

// `norms` receives the sum of |x| to the power `order`, over the rounded values.
template <typename T, typename Input>
__global__ void copy_rows(const Input* X, Index count, Index width, const double* centre, Index order,
                          T* values, Index stride, double* norms) {
  const Index row = ((Index)blockIdx.x * blockDim.x + threadIdx.x) / WARP;
  if (row >= count) return;
  double norm = 0;
  for (Index feature = threadIdx.x % WARP; feature < stride; feature += WARP) {
    const T value = feature < width ? X[row * width + feature] - centre[feature] : 0;
    values[row * stride + feature] = value;
    norm += order == 2 ? (double)value * value : fabs((double)value);
  }
  norm = warp_reduce(norm, Sum());
  if (threadIdx.x % WARP == 0) norms[row] = norm;
}
