// What the lanes of a warp do together. Each leaves its operands on its stack while it waits for the others.
#pragma once
#include "halves.h"
#include "scheduler.h"

template <class Operands> Operands& of(Thread& lane) { return *static_cast<Operands*>(lane.operands); }

inline void check_mask(unsigned mask) {
  if (mask != ~0u) fail("the mask 0x%x leaves out lanes, which the simulator does not support", mask);
}

EXPORT void sim_syncthreads() { join(kBarrier, nullptr, SITE); }

EXPORT void sim_syncwarp(unsigned mask) {
  static const Collective syncwarp = {"__syncwarp", [](Thread* lanes) {
    launch_clock.syncwarp(lanes->index / kLanes);
  }};
  check_mask(mask);
  join(syncwarp, nullptr, SITE);
}

EXPORT unsigned long long sim_shuffle(unsigned mask, unsigned long long value, unsigned from_lane) {
  struct Shuffle { uint64_t given, from_lane, taken; } own = {value, from_lane % kLanes, 0};
  static const Collective shuffle = {"shuffle", [](Thread* lanes) {
    for (unsigned k = 0; k < kLanes; ++k)
      of<Shuffle>(lanes[k]).taken = of<Shuffle>(lanes[of<Shuffle>(lanes[k]).from_lane]).given;
  }};
  check_mask(mask);
  join(shuffle, &own, SITE);
  return own.taken;
}

EXPORT unsigned sim_ballot(unsigned mask, bool vote) {
  static const Collective ballot = {"vote", [](Thread* lanes) {
    unsigned votes = 0;
    for (unsigned k = 0; k < kLanes; ++k) votes |= of<unsigned>(lanes[k]) << k;
    for (unsigned k = 0; k < kLanes; ++k) of<unsigned>(lanes[k]) = votes;
  }};
  unsigned own = vote;
  check_mask(mask);
  join(ballot, &own, SITE);
  return own;
}

// The layouts below are those of the PTX manual, under "Matrix Fragments for mma.m16n8k16 with floating point
// type" and "ldmatrix". Its groupID is lane / 4, and its threadID_in_group is lane % 4.

struct MatrixLoad { unsigned* d; const char* row; int matrices; bool transposed; };

// Lane 8i + r names row r of matrix i. In register i, a lane gets two neighbours from row lane / 4 of matrix i,
// or from that column if it is transposed.
inline void load_matrices(Thread* lanes) {
  const MatrixLoad& first = of<MatrixLoad>(lanes[0]);
  for (int i = 0; i < first.matrices; ++i) {
    uint16_t matrix[8][8];
    for (unsigned r = 0; r < 8; ++r) memcpy(matrix[r], of<MatrixLoad>(lanes[8 * i + r]).row, 16);
    for (unsigned lane = 0; lane < kLanes; ++lane) {
      unsigned line = lane / 4, at = lane % 4 * 2;
      unsigned low = first.transposed ? matrix[at][line] : matrix[line][at];
      unsigned high = first.transposed ? matrix[at + 1][line] : matrix[line][at + 1];
      of<MatrixLoad>(lanes[lane]).d[i] = high << 16 | low;
    }
  }
}

EXPORT void sim_ldmatrix(unsigned* d, unsigned row, int matrices, bool transposed) {
  static const Collective forms[] = {
      {"ldmatrix.x1", load_matrices}, {"ldmatrix.x2", load_matrices}, {"ldmatrix.x4", load_matrices}};
  MatrixLoad own = {d, nullptr, matrices, transposed};
  current->in_main_loop = true;
  if (current->index % kLanes < 8u * matrices) {
    own.row = shared_at("ldmatrix", row, 16);
    if (launch.checking) check_access(own.row, 16, kRead, SITE);
  }
  join(forms[matrices / 2], &own, SITE);
}

struct Product { float* d; const unsigned *a, *b; const float* c; };

// Sums in double precision and rounds once. The manual leaves a device's order and rounding open.
template <float widen(uint16_t)> void multiply(Thread* lanes) {
  double a[16][16], b[16][8], sum[16][8];
  for (unsigned lane = 0; lane < kLanes; ++lane) {
    const Product& own = of<Product>(lanes[lane]);
    unsigned group = lane / 4, pair = lane % 4 * 2;
    auto element = [](const unsigned* registers, unsigned i) { return widen(registers[i / 2] >> i % 2 * 16); };
#pragma GCC unroll 8
    for (unsigned i = 0; i < 8; ++i)
      a[group + (i & 2 ? 8 : 0)][pair + i % 2 + (i & 4 ? 8 : 0)] = element(own.a, i);
#pragma GCC unroll 4
    for (unsigned i = 0; i < 4; ++i) {
      b[pair + i % 2 + (i & 2 ? 8 : 0)][group] = element(own.b, i);
      sum[group + (i & 2 ? 8 : 0)][pair + i % 2] = own.c[i];
    }
  }
  for (unsigned m = 0; m < 16; ++m)
    for (unsigned k = 0; k < 16; ++k)
#pragma GCC unroll 8
      for (unsigned n = 0; n < 8; ++n) sum[m][n] += a[m][k] * b[k][n];
  for (unsigned lane = 0; lane < kLanes; ++lane)
    for (unsigned i = 0; i < 4; ++i)
      of<Product>(lanes[lane]).d[i] = sum[lane / 4 + (i & 2 ? 8 : 0)][lane % 4 * 2 + i % 2];
  if (launch.checking) counter.note_mma(lanes->index / kLanes);
}

EXPORT void sim_mma(float* d, const unsigned* a, const unsigned* b, const float* c, bool bfloat) {
  static const Collective forms[] = {{"mma.f16", multiply<from_f16>}, {"mma.bf16", multiply<from_bf16>}};
  Product own = {d, a, b, c};
  join(forms[bfloat], &own, SITE);
}
