"""The CUDA backend: the kernels in `kernels_cuda/`, compiled and launched through CuPy."""
