// One mma for each block, on fragments as given. The test puts kernels_cuda/ptx.cuh before this.
extern "C" __global__ void multiply_fragments(const unsigned (*a)[4], const unsigned (*b)[2], float (*c)[4]) {
  const int i = blockIdx.x * 32 + threadIdx.x;
  mma_16x8x16(c[i], a[i][0], a[i][1], a[i][2], a[i][3], b[i][0], b[i][1]);
}
