// The tensor-core instructions of sm_80 and newer, as inline PTX, so that no CUDA header is needed.
#pragma once
#ifdef __CUDACC_RTC__  // the emulator has its own definitions

// Rounds two floats to float16 and packs them, `first` in the low bits.
__device__ __forceinline__ unsigned pack_float16(float first, float second) {
  unsigned packed;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(packed) : "f"(second), "f"(first));
  return packed;
}

// Warp-wide c += A · B for float16 A (16 x 16) and B (16 x 8), with truncating sums. With g = lane / 4 and t
// = lane % 4, a lane holds k = 2t, 2t + 1 in a0, a1, b0 and k = 2t + 8, 2t + 9 in a2, a3, b1; row g in a0, a2
// and row g + 8 in a1, a3; column g in b0, b1; and in c, columns 2t, 2t + 1 of row g, then of row g + 8.
__device__ __forceinline__ void mma_16x8x16(float* c, unsigned a0, unsigned a1, unsigned a2, unsigned a3,
                                            unsigned b0, unsigned b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}

#endif
