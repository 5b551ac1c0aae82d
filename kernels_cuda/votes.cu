// One-vs-one voting from stored kernel values, support vectors by rows. A thread evaluates all pairs of one
// class (blockIdx.y) for one row. Each pair is therefore summed twice, but threads need no communication.
#include "records.cuh"

template <typename T>
__global__ void count_votes(const T* values, Index row_count, const T* coefficients, const Index* segments,
                            const double* intercepts, const double* errors, int* votes) {
  const Index row = (Index)blockIdx.x * blockDim.x + threadIdx.x;
  const Index class_count = gridDim.y;
  const Index class_index = blockIdx.y;
  if (row >= row_count) return;
  auto sum_class_terms = [&](Index vector_class, Index coefficient_row) {
    const T* weights = coefficients + coefficient_row * segments[class_count];
    T sum = 0;
#pragma unroll 8
    for (Index support_index = segments[vector_class]; support_index < segments[vector_class + 1];
         support_index++)
      sum = fma(values[support_index * row_count + row], weights[support_index], sum);
    return sum;
  };
  int certain_votes = 0;
  int possible_votes = 0;
  for (Index other = 0; other < class_count; other++) {
    if (other == class_index) continue;
    const Index a = min(class_index, other);
    const Index b = max(class_index, other);
    const Index pair = a * (2 * class_count - a - 1) / 2 + b - a - 1;
    const double value = intercepts[pair] + sum_class_terms(a, b - 1) + sum_class_terms(b, a);
    const bool certainly_wins = value > errors[row];
    const bool possibly_wins = value > -errors[row];
    certain_votes += class_index == a ? certainly_wins : !possibly_wins;
    possible_votes += class_index == a ? possibly_wins : !certainly_wins;
  }
  votes[class_index * row_count + row] = certain_votes;
  votes[(class_count + class_index) * row_count + row] = possible_votes;
}
