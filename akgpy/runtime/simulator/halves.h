// Conversions of float16 and bfloat16, rounding to nearest even. A NaN comes out as PTX's canonical one.
#pragma once
#include <cmath>
#include <cstring>

#include "machine.h"

inline float float_of(uint32_t bits) { float x; memcpy(&x, &bits, 4); return x; }
inline uint32_t bits_of(float x) { uint32_t bits; memcpy(&bits, &x, 4); return bits; }

inline float from_bf16(uint16_t x) { return float_of(uint32_t(x) << 16); }

inline float from_f16(uint16_t x) {
  uint32_t sign = uint32_t(x & 0x8000) << 16, size = x & 0x7FFF;
  if (size > 0x7C00) return float_of(0x7FFFFFFF);
  if (size == 0x7C00) return float_of(sign | 0x7F800000);
  return float_of(sign | (size < 0x400 ? bits_of(size * 0x1p-24f) : (size << 13) + (112u << 23)));
}

// Drops the lowest bits.
inline uint32_t rounded(uint32_t bits, unsigned count) {
  return (bits + (1u << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

EXPORT float sim_from_f16(unsigned short x) { return from_f16(x); }

EXPORT unsigned short sim_to_f16(float x) {
  if (x != x) return 0x7FFF;
  uint32_t sign = bits_of(x) >> 16 & 0x8000;
  float size = std::fabs(x);
  if (size >= 65520) return sign | 0x7C00;
  if (size < 0x1p-14f) return sign | (bits_of(size + 0.5f) - bits_of(0.5f));  // floats near 0.5 are 2^-24 apart
  return sign | rounded(bits_of(size) - (112u << 23), 13);
}

EXPORT unsigned short sim_to_bf16(float x) { return x != x ? 0x7FFF : rounded(bits_of(x), 16); }
