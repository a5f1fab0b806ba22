// The simulator's runtime: one library for all kernels and both modes. It runs one launch at a time.
//
// Read machine.h for the state, scheduler.h for the order of threads, collectives.h and copies.h for the
// instructions, and checker.h for what checking mode adds.
#include "collectives.h"

EXPORT void* sim_static_shared(unsigned long bytes) {
  if (int64_t(bytes) != launch.static_bytes)
    fail("the text declares %lu bytes of shared memory, and the launch record %lld", bytes,
         static_cast<long long>(launch.static_bytes));
  return shared_memory;
}

EXPORT void* sim_dynamic_shared() { return shared_memory + dynamic_start(); }

// A pointer to elsewhere must not look like a sound offset once it is cut to 32 bits.
EXPORT unsigned long sim_shared_offset(const void* at) {
  return std::clamp<intptr_t>(intptr_t(at) - intptr_t(shared_memory), -(1 << 30), 1 << 30);
}

enum Outcome { kDone, kFailed, kOutOfMemory };

static Outcome run() {
  alignas(64) static char scheduler_stack[256 << 10];
  static std::vector<char> plain_shared;
  if (!stacks.provide(launch.threads)) return kOutOfMemory;
  pointers.resize(launch.parameter_count);
  if (launch.checking) {
    if (!regions.lay_out()) return kOutOfMemory;
    launch_clock.start_launch();
    counter.start_launch();
  } else {
    for (size_t p = 0; p < pointers.size(); ++p) pointers[p] = launch.parameters[p].data;
    plain_shared.resize(shared_bytes() + 1);
    shared_memory = plain_shared.data();
  }
  sim_threads = {unsigned(launch.threads), 1, 1};
  sim_blocks = {unsigned(launch.blocks), 1, 1};
  scheduler.prepare(scheduler_stack, sizeof scheduler_stack, run_grid);
  host.switch_to(scheduler);
  if (*message) return kFailed;
  if (launch.checking) regions.copy_back();
  return kDone;
}

EXPORT int sim_launch(const Launch* wanted, Counts* counts, char* complaint) {
  launch = *wanted;
  message = complaint;
  *message = 0;
  Outcome outcome = run();
  regions.release();
  *counts = counter.counts;
  return outcome;
}
