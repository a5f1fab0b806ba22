// Who has touched each byte, and whether a barrier has come since.
//
// One clock ticks at the start of a block, at a barrier and at __syncwarp. Blocks run one after another, and
// so do warps between barriers, so three readings of it tell whether an earlier access is ordered before now.
#pragma once
#include <algorithm>

#include "machine.h"

struct Stamp {
  uint64_t time : 52;  // 0 if there has been no access
  uint64_t thread : 11;
  uint64_t in_flight : 1;  // a cp.async that has not been waited for
};

class Clock {
 public:
  void start_launch() { blocks_.clear(); }
  void start_block() {
    block_start_ = barrier_ = ++now_;
    blocks_.push_back({now_, sim_block.x});
  }
  void barrier() { barrier_ = ++now_; }
  void syncwarp(unsigned warp) { syncwarps_[warp] = ++now_; }

  Stamp stamp(bool in_flight = false) const { return {now_, current->index, in_flight}; }
  bool is_of_this_block(Stamp access) const { return access.time >= block_start_; }

  // Each block has its own shared memory, so there the accesses of other blocks do not matter.
  bool is_ordered(Stamp access, bool shared) const {
    if (!is_of_this_block(access)) return shared || access.time == 0;
    unsigned warp = current->index / kLanes;
    return access.time < barrier_ || access.thread == current->index ||
           (access.thread / kLanes == warp && access.time < syncwarps_[warp]);
  }

  unsigned block_of(Stamp access) const {
    auto is_earlier = [&](const Block& block) { return block.start <= access.time; };
    return std::partition_point(blocks_.begin(), blocks_.end(), is_earlier)[-1].index;
  }

 private:
  struct Block { uint64_t start; unsigned index; };
  uint64_t now_ = 0, block_start_ = 0, barrier_ = 0, syncwarps_[Stacks::kMost / kLanes] = {};
  std::vector<Block> blocks_;
};

inline Clock launch_clock;

// Two reads by different threads are enough: whoever writes next is not both of them. A read that is not
// ordered before now is never dropped for a later one, which could only be ordered sooner.
struct Cell {
  Stamp write, reads[2];

  void note_read(bool shared) {
    if (launch_clock.is_ordered(reads[0], shared)) reads[0] = launch_clock.stamp();
    else if (launch_clock.is_ordered(reads[1], shared)) reads[1] = launch_clock.stamp();
  }
};

// A cell stands for as many bytes as the narrowest access so far.
class Shadow {
 public:
  void cover(size_t bytes) { cells_.assign((bytes + 15) / 16, Cell{}); }

  template <class Visit> void each(size_t offset, unsigned bytes, Visit visit) {
    if (bytes & ((1u << shift_) - 1)) refine(__builtin_ctz(bytes));
    for (size_t k = offset >> shift_; k < (offset + bytes) >> shift_; ++k) visit(cells_[k], k << shift_);
  }

 private:
  __attribute__((noinline)) void refine(unsigned shift) {
    std::vector<Cell> finer(cells_.size() << (shift_ - shift));
    for (size_t k = 0; k < finer.size(); ++k) finer[k] = cells_[k >> (shift_ - shift)];
    cells_.swap(finer);
    shift_ = shift;
  }

  std::vector<Cell> cells_;
  unsigned shift_ = 4;
};
