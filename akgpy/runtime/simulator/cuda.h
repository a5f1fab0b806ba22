// CUDA's built-ins, as a kernel sees them. No standard header is included, since those take long to compile.
#include "calls.h"

#define __global__ __attribute__((visibility("hidden")))
#define __device__
#define __host__
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(...)
#define __restrict__  // other threads write through the same pointers
#define __align__(n) __attribute__((aligned(n)))
#define alignas(n) __align__(n)
#define SIM static __forceinline__

// Each is constant for as long as one thread runs.
extern const SimIndex threadIdx __asm__("sim_thread"), blockIdx __asm__("sim_block");
extern const SimIndex blockDim __asm__("sim_threads"), gridDim __asm__("sim_blocks");

template <class To, class From> SIM To sim_bits(From x) {
  static_assert(sizeof(To) == sizeof(From), "the sizes of a register and its value differ");
  union { From from; To to; } both = {x};
  return both.to;
}

// Vectors. Their alignment makes the instrumentation report each access whole. Without checking it would
// only turn a misaligned access into a crash.
#ifdef SIM_CHECKING
#define SIM_ALIGNED(bytes) __align__(bytes < 16 ? bytes : 16)
#else
#define SIM_ALIGNED(bytes)
#endif
#define SIM_VECTORS(name, T)                                 \
  struct SIM_ALIGNED(2 * sizeof(T)) name##2 { T x, y; };     \
  struct SIM_ALIGNED(4 * sizeof(T)) name##4 { T x, y, z, w; }; \
  SIM name##2 make_##name##2(T x, T y) { return {x, y}; }    \
  SIM name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
SIM_VECTORS(char, signed char)
SIM_VECTORS(uchar, unsigned char)
SIM_VECTORS(short, short)
SIM_VECTORS(ushort, unsigned short)
SIM_VECTORS(int, int)
SIM_VECTORS(uint, unsigned)
SIM_VECTORS(longlong, long long)
SIM_VECTORS(ulonglong, unsigned long long)
SIM_VECTORS(float, float)
SIM_VECTORS(double, double)

// Memory, barriers and warps.
template <class T> SIM T __ldg(const T* at) { return *at; }
SIM unsigned long __cvta_generic_to_shared(const void* at) { return sim_shared_offset(at); }
SIM void __syncthreads() { sim_syncthreads(); }
SIM void __syncwarp(unsigned mask = ~0u) { sim_syncwarp(mask); }
SIM unsigned __activemask() { return ~0u; }
SIM unsigned __ballot_sync(unsigned mask, int vote) { return sim_ballot(mask, vote); }
SIM int __any_sync(unsigned mask, int vote) { return sim_ballot(mask, vote) != 0; }
SIM int __all_sync(unsigned mask, int vote) { return sim_ballot(mask, vote) == ~0u; }

// `width` cuts a warp into segments. `source` is the lane to read; `first` is that of the reader's segment.
#define SIM_SHUFFLE(name, source)                                                      \
  template <class T> SIM auto name(unsigned mask, T value, int n, int width = 32) {    \
    int lane = threadIdx.x % 32, first = lane & -width;                                \
    union { unsigned long long bits; decltype(+value) promoted; } both = {0};          \
    both.promoted = value;                                                             \
    both.bits = sim_shuffle(mask, both.bits, source);                                  \
    return both.promoted;                                                              \
  }
SIM_SHUFFLE(__shfl_sync, first + (n & (width - 1)))
SIM_SHUFFLE(__shfl_xor_sync, (lane ^ (n & 31)) < first + width ? lane ^ (n & 31) : lane)
SIM_SHUFFLE(__shfl_down_sync, lane + (n & 31) < first + width ? lane + (n & 31) : lane)
SIM_SHUFFLE(__shfl_up_sync, lane - (n & 31) >= first ? lane - (n & 31) : lane)

// Bits and integers.
SIM unsigned __float_as_uint(float x) { return sim_bits<unsigned>(x); }
SIM int __float_as_int(float x) { return sim_bits<int>(x); }
SIM float __uint_as_float(unsigned x) { return sim_bits<float>(x); }
SIM float __int_as_float(int x) { return sim_bits<float>(x); }
SIM long long __double_as_longlong(double x) { return sim_bits<long long>(x); }
SIM double __longlong_as_double(long long x) { return sim_bits<double>(x); }
SIM int __ffs(int x) { return __builtin_ffs(x); }
SIM int __ffsll(long long x) { return __builtin_ffsll(x); }
SIM int __popc(unsigned x) { return __builtin_popcount(x); }
SIM int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
SIM int __clz(int x) { return x ? __builtin_clz(x) : 32; }
SIM int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
SIM unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
SIM int abs(int x) { return x < 0 ? -x : x; }
SIM long long abs(long long x) { return x < 0 ? -x : x; }
SIM long long llabs(long long x) { return abs(x); }

// The C library's functions, each as `namef` and as `name` for both precisions.
#define SIM_MATH(name, parameters, ...)                                        \
  SIM float name##f parameters(float) { return __builtin_##name##f(__VA_ARGS__); } \
  SIM float name parameters(float) { return __builtin_##name##f(__VA_ARGS__); }    \
  SIM double name parameters(double) { return __builtin_##name(__VA_ARGS__); }
#define SIM_X(T) (T x)
#define SIM_XY(T) (T x, T y)
#define SIM_XYZ(T) (T x, T y, T z)
#define SIM_UNARY(name) SIM_MATH(name, SIM_X, x)
#define SIM_BINARY(name) SIM_MATH(name, SIM_XY, x, y)
SIM_UNARY(fabs) SIM_UNARY(sqrt) SIM_UNARY(cbrt) SIM_UNARY(erf) SIM_UNARY(erfc) SIM_UNARY(lgamma)
SIM_UNARY(floor) SIM_UNARY(ceil) SIM_UNARY(trunc) SIM_UNARY(rint) SIM_UNARY(nearbyint) SIM_UNARY(round)
SIM_UNARY(exp) SIM_UNARY(exp2) SIM_UNARY(exp10) SIM_UNARY(expm1)
SIM_UNARY(log) SIM_UNARY(log2) SIM_UNARY(log10) SIM_UNARY(log1p)
SIM_UNARY(sin) SIM_UNARY(cos) SIM_UNARY(tan) SIM_UNARY(asin) SIM_UNARY(acos) SIM_UNARY(atan)
SIM_UNARY(sinh) SIM_UNARY(cosh) SIM_UNARY(tanh) SIM_UNARY(asinh) SIM_UNARY(acosh) SIM_UNARY(atanh)
SIM_BINARY(fmod) SIM_BINARY(remainder) SIM_BINARY(copysign) SIM_BINARY(nextafter)
SIM_BINARY(pow) SIM_BINARY(atan2) SIM_BINARY(hypot)
SIM_MATH(fma, SIM_XYZ, x, y, z)
SIM float rsqrtf(float x) { return 1 / sqrt((double)x); }
SIM double rsqrt(double x) { return 1 / sqrt(x); }
template <class T> SIM bool isnan(T x) { return x != x; }
template <class T> SIM bool isinf(T x) { return __builtin_isinf(x); }
template <class T> SIM bool isfinite(T x) { return __builtin_isfinite(x); }
template <class T> SIM bool signbit(T x) { return __builtin_signbit(x); }

// Operations that round to nearest and are never contracted. Here none is.
#define SIM_ROUNDED(name, parameters, value)                     \
  SIM float __f##name##_rn parameters(float) { return value; }   \
  SIM double __d##name##_rn parameters(double) { return value; }
SIM_ROUNDED(add, SIM_XY, x + y)
SIM_ROUNDED(sub, SIM_XY, x - y)
SIM_ROUNDED(mul, SIM_XY, x * y)
SIM_ROUNDED(div, SIM_XY, x / y)
SIM_ROUNDED(rcp, SIM_X, 1 / x)
SIM_ROUNDED(sqrt, SIM_X, sqrt(x))
SIM float __fmaf_rn(float x, float y, float z) { return fma(x, y, z); }
SIM double __fma_rn(double x, double y, double z) { return fma(x, y, z); }

// Of floats, a NaN loses, and -0 is less than +0.
#define SIM_EXTREME(name, before, sign)                                                                  \
  template <class T> SIM T sim_##name(T x, T y) {                                                        \
    return x before y || y != y || (x == y && signbit(x) == sign) ? x : y;                               \
  }                                                                                                      \
  SIM float f##name##f(float x, float y) { return sim_##name(x, y); }                                    \
  SIM float f##name(float x, float y) { return sim_##name(x, y); }                                       \
  SIM double f##name(double x, double y) { return sim_##name(x, y); }                                    \
  template <class X, class Y> SIM auto name(X x, Y y) {                                                  \
    decltype(x + y) a = x, b = y;                                                                        \
    if constexpr (decltype(a)(0.5) != 0) return sim_##name(a, b); else return a before b ? a : b;        \
  }
SIM_EXTREME(min, <, true)
SIM_EXTREME(max, >, false)

// For the statements that stand in for PTX.
SIM float sim_nan() { return __uint_as_float(0x7FFFFFFF); }
SIM float sim_flushed(float x) { return fabsf(x) < 0x1p-126f ? copysignf(0, x) : x; }

// Lanes run one after another. Their accesses belong to one request if they come from the same instruction
// in the same iteration of every loop around it.
#ifdef SIM_CHECKING
#define for(...) if (SimLoop sim_loop; false) {} else for (__VA_ARGS__) if (sim_loop.next()) {} else
#endif
