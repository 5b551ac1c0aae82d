// The records of gpusvm/backends/records.py, which documents the fields. Every field is eight bytes, so there
// is no padding. Upper-case constants are macros from records.py, constants.py and programs.py.
#pragma once

using Index = long long;
using Byte = unsigned char;

template <typename T>
struct Points {
  const T* values;
  const Index* indptr;
  const int* indices;
  const T* bias;
  const int* leaf;
  const Byte* is_near;
  Index leaf_count;
  Index width;
  Index max_length;
  Index metric;
  Index function;
  Index degree;
  Index allows_truncation;
  double scale;
};

struct Variables {
  const int* row;
  const int* column;
  int* slot;
  const Byte* group;
  Byte* working_set_age;
  double* beta;
  double* gradient;
  const double* lower;
  const double* upper;
};

struct Terms {
  int* rows;
  int* slots;
  double* weights;
  const Index* starts;
  Index* counts;
  Index max_length;
};

struct Accumulators {
  const int* rows;
  const int* columns;
  double* sums;
  const Index* offsets;
  const Index* lists;
  Index max_length;
};

template <typename T>
struct Cache {
  T* values;
  Index stride;
  Index slot_count;
  Index is_gram_matrix;
  Index is_exact;
};

struct WorkingSets {
  const Index* offsets;
  const Index* first_set;
  const Index* problem;
  const double* tolerance;
  const double* step_limit;
  const int* orders;
  double* extrema;
  double* status;
  unsigned short* bin_indices;
  bool* is_candidate;
  int* variable_indices;
  Index* sizes;
  int* term_variables;
  double* line_search_qp;
  Index capacity;
  Index max_split_count;
  Index order_count;
  Index group_count;
  Index is_relative;
  double gap_reduction;
  double resolution;
};

template <typename T>
struct Round {
  Points<T> points;
  Cache<T> cache;
  Variables variables;
  WorkingSets working_sets;
  T* blocks;
  Terms computed, cached;
  Accumulators accumulators;
};

// Four adjacent elements, loaded or stored by one 16-byte access (two for double).
template <typename T>
struct alignas(16) Quad {
  T at[4];
};

__device__ __forceinline__ int divide_up(int count, int size) { return (count + size - 1) / size; }
