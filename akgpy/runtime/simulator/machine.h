// The state of the one launch that is running, and how it fails.
#pragma once
#include <cstdarg>
#include <cstdio>
#include <vector>

#include "calls.h"
#include "fibres.h"

#define EXPORT extern "C" __attribute__((visibility("default")))
#define SITE uintptr_t(__builtin_return_address(0))

constexpr unsigned kLanes = 32;
constexpr size_t kMessageBytes = 1024;

// These three have their twins in native.py and counts.py.
struct Parameter {
  const char* name;
  char* data;
  int64_t offset, bytes, written;
};

struct Counts {
  int64_t global_requests, used_bytes, sectors, block_used_bytes, block_sectors, moved_bytes, wide_bytes;
  int64_t shared_requests, bank_conflicts, main_loop_requests, main_loop_conflicts, barriers, mmas;
};

struct Launch {
  void (*entry)(char* const* pointers);
  const Parameter* parameters;
  int64_t parameter_count, blocks, threads, static_bytes, dynamic_bytes, checking;
};

struct Thread;

// Something that all lanes of a warp do together. `finish` gets the first of them once all have come.
struct Collective {
  const char* name;
  void (*finish)(Thread* lanes);
};

struct AsyncCopy {
  char* to;
  const char* from;
  unsigned bytes, read_bytes, group;
};

struct Thread {
  enum State { kFresh, kStarted, kEnded };
  Fibre fibre;
  unsigned index;
  State state;
  const Collective* waits_at;
  void* operands;  // of that collective
  uintptr_t site;  // and where the kernel calls it
  uint64_t iteration;  // a hash of the counters of all loops that it is in; only when checking
  bool in_main_loop;  // it has run a cp.async or an ldmatrix
  unsigned committed_groups;
  std::vector<AsyncCopy> copies;  // in flight, the oldest first
};

extern "C" {
__attribute__((visibility("default"))) SimIndex sim_thread, sim_block, sim_threads, sim_blocks;
}

inline Launch launch;
inline std::vector<char*> pointers;  // as the kernel gets them
inline char* shared_memory;
inline Stacks stacks;
inline Thread threads[Stacks::kMost];
inline Thread* current;
inline Fibre host, scheduler;
inline char* message;

inline int64_t dynamic_start() { return (launch.static_bytes + 15) & -16; }
inline int64_t shared_bytes() {
  return launch.dynamic_bytes ? dynamic_start() + launch.dynamic_bytes : launch.static_bytes;
}

inline uint64_t mixed(uint64_t a, uint64_t b) {
  uint64_t product = (a ^ (a >> 29)) * 0x9E3779B97F4A7C15;
  return (product ^ (product >> 32)) * 0xD6E8FEB86659FD93 + b;
}

// Ends the launch. The fibres are abandoned, so nothing on their stacks may own memory.
[[noreturn]] __attribute__((format(printf, 1, 2), cold)) inline void fail(const char* format, ...) {
  int used = snprintf(message, kMessageBytes, "block %u, thread %u: ", sim_block.x, current->index);
  va_list values;
  va_start(values, format);
  vsnprintf(message + used, kMessageBytes - used, format, values);
  va_end(values);
  static Fibre abandoned;
  abandoned.switch_to(host);
  __builtin_unreachable();
}
