// Judges each access to memory. The compiler's instrumentation for ThreadSanitizer reports them.
#pragma once
#include <dlfcn.h>

#include "counter.h"

enum Use { kRead, kWrite, kStartCopy };

struct Place { char text[256]; };

inline Place place_of(const Region& region, uintptr_t address) {
  Place place;
  const char* name = "shared memory";
  long long offset = address - uintptr_t(region.origin), bytes = region.bytes;
  for (unsigned p : region.parameters) {  // the last that starts before it, or else the first
    if (p != region.parameters[0] && address < uintptr_t(pointers[p])) break;
    name = launch.parameters[p].name;
    offset = address - uintptr_t(pointers[p]);
    bytes = launch.parameters[p].bytes;
  }
  snprintf(place.text, sizeof place.text, "byte %lld of %s (%lld bytes)", offset, name, bytes);
  return place;
}

inline const char* verb(Use use) { return use == kRead ? "read" : "write"; }

[[noreturn]] inline void fail_access(const char* kind, const Region& region, uintptr_t address, unsigned bytes,
                                     Use use) {
  fail("%s %s of %u bytes at %s", kind, verb(use), bytes, place_of(region, address).text);
}

inline void check_bounds(const Region& region, uintptr_t address, unsigned bytes, Use use) {
  auto is_in = [&](const char* start, size_t size) {
    return size >= bytes && address - uintptr_t(start) <= size - bytes;
  };
  bool inside = region.is_shared() && is_in(region.origin, region.bytes), allowed = inside;
  for (unsigned p : region.parameters) {
    if (!is_in(pointers[p], launch.parameters[p].bytes)) continue;
    inside = true;
    allowed |= use == kRead || launch.parameters[p].written;
  }
  if (!inside) fail_access("out-of-bounds", region, address, bytes, use);
  if (!allowed) fail("write to %s, which is read-only", place_of(region, address).text);
}

inline void check_order(Region& region, uintptr_t address, unsigned bytes, Use use) {
  if (!region.written) return;
  bool shared = region.is_shared();
  region.shadow.each(address - uintptr_t(region.origin), bytes, [&](Cell& cell, size_t offset) {
    auto place = [&] { return place_of(region, uintptr_t(region.origin) + offset); };
    auto check = [&](Stamp earlier, const char* did) {
      if (launch_clock.is_ordered(earlier, shared)) return;
      if (launch_clock.is_of_this_block(earlier))
        fail("race: %s of %s, which thread %u %s with no barrier between", verb(use), place().text,
             unsigned(earlier.thread), did);
      fail("race between blocks: %s of %s, which thread %u of block %u %s", verb(use), place().text,
           unsigned(earlier.thread), launch_clock.block_of(earlier), did);
    };
    if (cell.write.in_flight)
      fail("%s of %s before thread %u has waited for its cp.async", verb(use), place().text,
           unsigned(cell.write.thread));
    check(cell.write, "wrote");
    if (use == kRead) {
      if (shared && !launch_clock.is_of_this_block(cell.write)) fail("read of unwritten %s", place().text);
      cell.note_read(shared);
    } else {
      for (Stamp read : cell.reads) check(read, "read");
      cell.write = launch_clock.stamp(use == kStartCopy);
    }
  });
}

// For other threads, the copy happens now.
inline void note_landing(const AsyncCopy& copy) {
  auto land = [](Cell& cell, size_t) { cell.write = launch_clock.stamp(); };
  regions.around(uintptr_t(copy.to))->shadow.each(copy.to - shared_memory, copy.bytes, land);
}

inline bool is_constant_of_kernel(uintptr_t address) {
  Dl_info data, code;
  return dladdr(reinterpret_cast<void*>(address), &data) &&
         dladdr(reinterpret_cast<void*>(launch.entry), &code) && data.dli_fbase == code.dli_fbase;
}

// `bytes` is a power of two, 16 at most.
__attribute__((noinline)) inline void check_access(const void* at, unsigned bytes, Use use, uintptr_t site) {
  uintptr_t address = uintptr_t(at);
  Region* region = regions.around(address);
  if (!region) {
    if (stacks.contain(address)) fail("misaligned %s of %u bytes of a local array", verb(use), bytes);
    if (use == kRead && is_constant_of_kernel(address)) return;
    fail("out-of-bounds %s of %u bytes at %p, far from every parameter", verb(use), bytes, at);
  }
  check_bounds(*region, address, bytes, use);
  if (address & (bytes - 1)) fail_access("misaligned", *region, address, bytes, use);
  check_order(*region, address, bytes, use);
  counter.note(*region, address, bytes, use != kRead, site);
}

inline bool is_sound_local(const void* at, unsigned bytes) {
  return stacks.contain(uintptr_t(at)) && !(uintptr_t(at) & (bytes - 1));
}

// An object of another size, such as a double4, takes several instructions.
inline void check_pieces(const char* at, size_t bytes, Use use, uintptr_t site) {
  if (stacks.contain(uintptr_t(at))) return;
  size_t piece = std::min<size_t>(16, bytes & -bytes);
  for (size_t k = 0; k < bytes; k += piece) check_access(at + k, piece, use, mixed(site, k));
}

#define HOOK(name, bytes, use)                                          \
  EXPORT void __tsan_##name##bytes(void* at) {                          \
    if (!is_sound_local(at, bytes)) check_access(at, bytes, use, SITE); \
  }
#define HOOKS(name, use)                                                                          \
  HOOK(name, 1, use) HOOK(name, 2, use) HOOK(name, 4, use) HOOK(name, 8, use) HOOK(name, 16, use) \
  EXPORT void __tsan_##name##_range(char* at, size_t bytes) { check_pieces(at, bytes, use, SITE); }
HOOKS(read, kRead)
HOOKS(write, kWrite)
EXPORT void __tsan_init() {}
EXPORT void __tsan_func_entry(void*) {}
EXPORT void __tsan_func_exit() {}

// These two come from the instrumentation for UndefinedBehaviorSanitizer.
struct SourceLocation { const char* file; unsigned line, column; };
EXPORT void __ubsan_handle_out_of_bounds(const SourceLocation* at, uintptr_t) {
  fail("out-of-bounds subscript of a local array in line %u", at->line);
}
EXPORT void __ubsan_handle_divrem_overflow(const SourceLocation* at, uintptr_t, uintptr_t) {
  fail("integer division by zero in line %u", at->line);
}

SimLoop::SimLoop() : outer_(current->iteration), iteration_(0) {}
SimLoop::~SimLoop() { current->iteration = outer_; }
bool SimLoop::next() {
  current->iteration = mixed(outer_, ++iteration_);
  return false;
}
