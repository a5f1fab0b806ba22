// Where memory lies when checking. Each parameter is copied to a place far from all others, so that an access
// beyond its end cannot pass for an access to its neighbour. Parameters that overlap stay together.
#pragma once
#include <cstring>
#include <numeric>

#include "races.h"

struct Region {
  struct Sector { uint32_t block, bytes; };  // the last block that touched it, plus 1, and a mask
  std::vector<unsigned> parameters;  // none in shared memory
  char* origin = nullptr;  // a multiple of 256, a little before the first parameter
  size_t bytes = 0;  // from there on
  bool written = false;
  Shadow shadow;  // only if it is written
  std::vector<Sector> sectors[2];  // read and written

  bool is_shared() const { return parameters.empty(); }
};

class Regions {
 public:
  // Sets `pointers` and `shared_memory`.
  bool lay_out() {
    std::vector<size_t> places = group();
    size_t largest = 0;
    for (const Region& region : regions_) largest = std::max(largest, region.bytes);
    for (shift_ = 28; size_t(1) << shift_ < 4 * largest;) ++shift_;
    if (!(start_ = reserve(regions_.size() << shift_))) return false;
    for (size_t k = 0; k < regions_.size(); ++k) {
      Region& region = regions_[k];
      region.origin = start_ + ((2 * k + 1) << (shift_ - 1));
      if (!open_pages(region.origin, region.bytes + 1)) return false;
      if (region.written) region.shadow.cover(region.bytes);
      for (auto& sectors : region.sectors) sectors.resize(region.bytes / 32 + 1);
      for (unsigned p : region.parameters) {
        pointers[p] = region.origin + places[p];
        memcpy(pointers[p], launch.parameters[p].data, launch.parameters[p].bytes);
      }
    }
    shared_memory = regions_[0].origin;
    return true;
  }

  void copy_back() const {
    for (int64_t p = 0; p < launch.parameter_count; ++p) {
      const Parameter& parameter = launch.parameters[p];
      if (parameter.written) memcpy(parameter.data, pointers[p], parameter.bytes);
    }
  }

  void release() {
    if (start_) munmap(start_, regions_.size() << shift_);
    start_ = nullptr;
    regions_.clear();
  }

  Region* around(uintptr_t address) {
    size_t k = (address - uintptr_t(start_)) >> shift_;
    return k < regions_.size() ? &regions_[k] : nullptr;
  }

 private:
  // Returns each parameter's distance from the origin of its region. Arguments count as aligned to 256 bytes,
  // as CUDA allocates them.
  std::vector<size_t> group() {
    regions_.emplace_back();
    regions_[0].bytes = shared_bytes();
    regions_[0].written = true;
    std::vector<size_t> order(launch.parameter_count), places(order.size());
    std::iota(order.begin(), order.end(), 0);
    auto address = [](size_t p) { return uintptr_t(launch.parameters[p].data); };
    std::sort(order.begin(), order.end(), [&](size_t p, size_t q) { return address(p) < address(q); });
    uintptr_t origin = 0;
    for (size_t p : order) {
      const Parameter& parameter = launch.parameters[p];
      if (regions_.size() == 1 || address(p) >= origin + regions_.back().bytes) {
        regions_.emplace_back();
        origin = address(p) - parameter.offset % 256;
      }
      Region& region = regions_.back();
      places[p] = address(p) - origin;
      region.parameters.push_back(p);
      region.bytes = std::max(region.bytes, places[p] + parameter.bytes);
      region.written |= parameter.written;
    }
    return places;
  }

  std::vector<Region> regions_;
  char* start_ = nullptr;
  unsigned shift_ = 0;
};

inline Regions regions;
