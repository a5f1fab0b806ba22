// Gathers the accesses of a warp's lanes into requests, and counts what those cost.
#pragma once
#include <unordered_map>

#include "regions.h"

class Counter {
 public:
  Counts counts;

  void start_launch() { *this = Counter{}; }
  void start_block() { std::fill(std::begin(since_mma_), std::end(since_mma_), SharedCost{}); }

  void note(Region& region, uintptr_t address, unsigned bytes, bool written, uintptr_t site) {
    bool shared = region.is_shared();
    if (!shared) note_global(region, address - uintptr_t(region.origin), bytes, written);
    unsigned lane = current->index % kLanes;
    uint64_t key = mixed(current->iteration, 2 * site + shared);
    Request* request = &find(key, bytes, shared);
    if (request->last_lane == lane) request = &find(mixed(key, ++request->repeats), bytes, shared);
    else request->repeats = 0;
    accesses_.push_back({address, lane, request->last_access});
    request->last_access = accesses_.size();
    request->last_lane = lane;
  }

  // All lanes of the warp have come to the same place, so its requests are complete.
  void converge(unsigned warp) {
    for (const Request& request : requests_) {
      if (request.shared) count_shared(request, warp);
      else count_global(request);
      numbers_.erase(request.key);
    }
    requests_.clear();
    accesses_.clear();
  }

  void note_mma(unsigned warp) {
    counts.mmas += 1;
    counts.main_loop_requests += since_mma_[warp].requests;
    counts.main_loop_conflicts += since_mma_[warp].conflicts;
    since_mma_[warp] = {};
  }

 private:
  struct Access { uintptr_t address; unsigned lane, earlier; };  // a list, linked by positions plus 1
  struct Request {
    uint64_t key;
    unsigned bytes;
    bool shared, in_main_loop;
    unsigned last_lane, last_access;
    unsigned repeats;  // how often that lane has come here again, as in a `while` loop
  };
  struct SharedCost { int64_t requests, conflicts; };

  // A lane mostly follows the path of the one before it.
  Request& find(uint64_t key, unsigned bytes, bool shared) {
    if (++latest_ >= requests_.size()) latest_ = 0;
    if (latest_ < requests_.size() && requests_[latest_].key == key) return requests_[latest_];
    auto [entry, is_new] = numbers_.try_emplace(key, requests_.size());
    if (is_new) requests_.push_back({key, bytes, shared, current->in_main_loop, kLanes, 0, 0});
    return requests_[latest_ = entry->second];
  }

  void note_global(Region& region, size_t offset, unsigned bytes, bool written) {
    counts.moved_bytes += bytes;
    if (bytes == 16) counts.wide_bytes += bytes;
    Region::Sector& sector = region.sectors[written][offset / 32];
    if (sector.block != sim_block.x + 1) {
      sector = {sim_block.x + 1, 0};
      counts.block_sectors += 1;
    }
    if (uint32_t fresh = ((1u << bytes) - 1) << offset % 32 & ~sector.bytes) {
      counts.block_used_bytes += __builtin_popcount(fresh);
      sector.bytes |= fresh;
    }
  }

  // The accesses are aligned and equally wide, so two of them are the same or do not overlap.
  void count_global(const Request& request) {
    uintptr_t addresses[kLanes], *end = addresses + kLanes, *first = end;
    for (unsigned k = request.last_access; k; k = accesses_[k - 1].earlier) *--first = accesses_[k - 1].address;
    std::sort(first, end);
    counts.global_requests += 1;
    for (uintptr_t* at = first; at != end; ++at) {
      if (at == first || at[0] != at[-1]) counts.used_bytes += request.bytes;
      if (at == first || at[0] / 32 != at[-1] / 32) counts.sectors += 1;
    }
  }

  // Lanes are served in groups that ask for 128 bytes at most. A group takes as many wavefronts as it has
  // different words in one bank. The first word of a wide access stands for the others.
  void count_shared(const Request& request, unsigned warp) {
    unsigned group_lanes = std::min(kLanes, 128 / request.bytes), conflicts = 0;
    for (unsigned k = request.last_access; k;) {
      uintptr_t words[32][kLanes];
      unsigned char depths[32] = {}, wavefronts = 0;
      unsigned first_lane = accesses_[k - 1].lane & -group_lanes;
      for (; k && accesses_[k - 1].lane >= first_lane; k = accesses_[k - 1].earlier) {
        uintptr_t word = accesses_[k - 1].address / 4, *bank = words[word % 32];
        unsigned char& depth = depths[word % 32];
        if (std::find(bank, bank + depth, word) == bank + depth) bank[depth++] = word;
        wavefronts = std::max(wavefronts, depth);
      }
      conflicts += wavefronts - 1;
    }
    counts.shared_requests += 1;
    counts.bank_conflicts += conflicts;
    if (request.in_main_loop) {
      since_mma_[warp].requests += 1;
      since_mma_[warp].conflicts += conflicts;
    }
  }

  std::vector<Access> accesses_;
  std::vector<Request> requests_;
  std::unordered_map<uint64_t, size_t> numbers_;
  size_t latest_;
  SharedCost since_mma_[Stacks::kMost / kLanes];  // these are in the main loop if another mma follows
};

inline Counter counter;
