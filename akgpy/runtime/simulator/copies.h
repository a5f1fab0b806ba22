// cp.async. A copy spoils its destination at once and lands at its wait, which is the worst that a GPU may do.
#pragma once
#include "checker.h"

// The instructions that take an offset into shared memory are checked in both modes.
inline char* shared_at(const char* instruction, unsigned offset, unsigned bytes) {
  if (int64_t(offset) + bytes > shared_bytes() || offset % bytes)
    fail("%s %s of %u bytes at byte %d of shared memory (%lld bytes)",
         offset % bytes ? "misaligned" : "out-of-bounds", instruction, bytes, int(offset),
         static_cast<long long>(shared_bytes()));
  return shared_memory + offset;
}

inline void check_source(const AsyncCopy& copy, uintptr_t site) {
  uintptr_t address = uintptr_t(copy.from);
  Region* region = regions.around(address);
  if (!region || region->is_shared()) fail("cp.async from %p, which is far from every parameter", copy.from);
  if (address % copy.bytes) fail_access("misaligned", *region, address, copy.bytes, kRead);
  for (unsigned piece = 16, done = 0; piece; piece /= 2) {
    if (!(copy.read_bytes & piece)) continue;
    check_access(copy.from + done, piece, kRead, mixed(site, piece));
    done += piece;
  }
}

inline void land_copies(unsigned groups_before) {
  auto& copies = current->copies;
  auto copy = copies.begin();
  for (; copy != copies.end() && copy->group < groups_before; ++copy) {
    memset(copy->to, 0, copy->bytes);
    if (copy->read_bytes) memcpy(copy->to, copy->from, copy->read_bytes);
    if (launch.checking) note_landing(*copy);
  }
  copies.erase(copies.begin(), copy);
}

EXPORT void sim_copy(unsigned to, unsigned long long from, unsigned bytes, unsigned read_bytes) {
  if ((bytes != 4 && bytes != 8 && bytes != 16) || read_bytes > bytes)
    fail("cp.async cannot copy %u bytes from a source of %u", bytes, read_bytes);
  AsyncCopy copy = {shared_at("cp.async", to, bytes), reinterpret_cast<const char*>(from), bytes, read_bytes,
                    current->committed_groups};
  current->in_main_loop = true;
  if (launch.checking) {
    if (read_bytes) check_source(copy, SITE);
    check_access(copy.to, bytes, kStartCopy, SITE);
  }
  memset(copy.to, 0xFF, bytes);
  current->copies.push_back(copy);
}

EXPORT void sim_commit() { ++current->committed_groups; }

EXPORT void sim_wait(unsigned pending) {
  if (current->committed_groups > pending) land_copies(current->committed_groups - pending);
}
