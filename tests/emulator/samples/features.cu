// Correct kernels that use CUDA's keywords and intrinsics.
// Their tests also run on hardware, to check the emulator.

template <class T>
struct Span {
  const T* values;
  int size;
};

template <class T>
struct Affine {
  Span<T> in;
  T* out;
  T coefficients[2];
  bool negate;
};

template <class T>
__global__ void affine(const Affine<T> arguments) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= arguments.in.size) return;
  T result = fma(arguments.coefficients[0], arguments.in.values[i], arguments.coefficients[1]);
  arguments.out[i] = arguments.negate ? -result : result;
}

__global__ void scale(float* __restrict__ values, float factor, int n) {
  if (threadIdx.x < n) values[threadIdx.x] *= factor;
}

struct alignas(16) Quad {
  float elements[4];
};

__global__ void copy_quads(const Quad* in, Quad* out) { out[threadIdx.x] = in[threadIdx.x]; }

// Row r of `out` receives the result of collective r in each of 64 threads.
__global__ void run_collectives(const int* in, long long* out) {
  int value = in[threadIdx.x];
  long long* row = out + threadIdx.x;
  auto emit = [&](long long result) { *row = result, row += 64; };
  emit(__shfl_up_sync(~0u, value, 2));
  emit(__shfl_xor_sync(~0u, double(value), 5));
  emit(__ballot_sync(~0u, value > 0));
  emit(__any_sync(~0u, value == 9));
  emit(__syncthreads_or(value == 9) != 0);
#if __CUDA_ARCH__ >= 800
  emit(__reduce_max_sync(~0u, unsigned(value)));
#endif
}

__device__ int sum_block(int value) {
  struct Accumulator {
    int total;
  };
  __shared__ Accumulator accumulator;
  if (threadIdx.x == 0) accumulator.total = 0;
  __syncthreads();
  atomicAdd(&accumulator.total, value);
  __syncthreads();
  return accumulator.total;
}

// Reverses each block's values through shared memory, and adds them all to `total`.
__global__ void reverse_and_sum(int* values, unsigned long long* total) {
  __shared__ int staged[1024];
  int* element = values + (blockIdx.y * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x;
  staged[threadIdx.x] = *element;
  int sum = sum_block(*element);
  *element = staged[blockDim.x - 1 - threadIdx.x];
  if (threadIdx.x == 0) atomicAdd(total, (unsigned long long)sum);
}

__global__ void record_execution_order(int* counter, int* ranks) {
  ranks[blockIdx.x * blockDim.x + threadIdx.x] = atomicAdd(counter, 1);
}

// Each thread writes one byte of a word that thread 0 first clears whole.
__global__ void fill_bytes(unsigned* word) {
  if (threadIdx.x == 0) *word = 0;
  __syncthreads();
  reinterpret_cast<unsigned char*>(word)[threadIdx.x] = threadIdx.x + 1;
}

// The C library has a `select` and an `int64_t` of its own; NVRTC has neither.
using int64_t = long long;

template <class T>
__global__ void select(const T* in, T* out) {
  static constexpr int weights[] = {2, 3, 5, 7};
  int64_t i = threadIdx.x;
  out[i] = weights[i] * fmin(exp2(in[i]), fmax(fabs(in[i]), T(1)));
}

__global__ void get_architecture(int* out) { *out = __CUDA_ARCH__; }
