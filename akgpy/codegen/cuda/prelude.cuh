// What akgpy's kernels need beyond CUDA's built-ins. No header is included. A half float is held as its bits.
typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef long long int64_t;
typedef unsigned long long uint64_t;
#define AKG static __device__ __forceinline__

AKG float akg_from_float16(ushort x) { float y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y; }
AKG ushort akg_to_float16(float x) { ushort y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }
AKG float akg_exp2(float x) { float y; asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x)); return y; }

#if __CUDA_ARCH__ >= 800
AKG ushort akg_to_bfloat16(float x) { ushort y; asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }
AKG float akg_max(float a, float b) { float y; asm("max.NaN.f32 %0, %1, %2;" : "=f"(y) : "f"(a), "f"(b)); return y; }
AKG float akg_min(float a, float b) { float y; asm("min.NaN.f32 %0, %1, %2;" : "=f"(y) : "f"(a), "f"(b)); return y; }

AKG uint akg_shared(const void* at) { return (uint)__cvta_generic_to_shared(at); }

// Starts a copy from global to shared memory. Unless `valid`, it reads nothing and writes zeros.
template <int bytes> AKG void akg_copy(void* to, const void* from, bool valid) {
  if (bytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 : : "r"(akg_shared(to)), "l"(from), "r"(valid ? 16 : 0) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;"
                 : : "r"(akg_shared(to)), "l"(from), "n"(bytes), "r"(valid ? bytes : 0) : "memory");
  }
}
AKG void akg_commit() { asm volatile("cp.async.commit_group;" : : : "memory"); }
template <int pending> AKG void akg_wait() { asm volatile("cp.async.wait_group %0;" : : "n"(pending) : "memory"); }

// Lane 8i + r gives the address of row r of the 8 x 8 matrix i.
AKG void akg_matrices_4(uint* to, const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(akg_shared(row)) : "memory");
}
AKG void akg_matrices_4_transposed(uint* to, const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(akg_shared(row)) : "memory");
}
AKG void akg_matrices_2(uint* to, const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
               : "=r"(to[0]), "=r"(to[1]) : "r"(akg_shared(row)) : "memory");
}
AKG void akg_matrices_2_transposed(uint* to, const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
               : "=r"(to[0]), "=r"(to[1]) : "r"(akg_shared(row)) : "memory");
}

AKG void akg_mma_float16(float* c, const uint* a, const uint* b) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}
AKG void akg_mma_bfloat16(float* c, const uint* a, const uint* b) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}
#else
AKG ushort akg_to_bfloat16(float x) {
  uint bits = __float_as_uint(x);
  return x == x ? (bits + 0x7FFF + (bits >> 16 & 1)) >> 16 : 0x7FFF;
}
AKG float akg_max(float a, float b) { return a > b || a != a ? a : b; }
AKG float akg_min(float a, float b) { return a < b || a != a ? a : b; }
template <int bytes> AKG void akg_copy(void* to, const void* from, bool valid) {
  for (int k = 0; k < bytes / 4; ++k) ((uint*)to)[k] = valid ? ((const uint*)from)[k] : 0;
}
AKG void akg_commit() {}
template <int pending> AKG void akg_wait() {}
#endif
