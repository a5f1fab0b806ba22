// Runs a grid: block after block, and between barriers warp after warp. The lanes of a warp take turns, each
// up to its next collective. A thread that ends without having waited hands its stack to the next one, so a
// kernel with no collective is a plain loop.
#pragma once
#include "copies.h"

inline const Collective kBarrier = {"__syncthreads", nullptr};

inline void enter(Thread* thread) {
  current = thread;
  sim_thread.x = thread->index;
}

inline Thread* next_lane() {
  unsigned index = current->index + 1;
  return index % kLanes && index < launch.threads ? current + 1 : nullptr;
}

inline void run_threads();

inline void resume(Fibre& from, Thread* thread) {
  if (thread->state == Thread::kFresh) stacks.prepare(thread->fibre, thread->index, run_threads);
  enter(thread);
  from.switch_to(thread->fibre);
}

inline void pass_on() {
  if (Thread* next = next_lane()) resume(current->fibre, next);
  else current->fibre.switch_to(scheduler);
}

inline void run_threads() {
  for (;;) {
    current->state = Thread::kStarted;
    launch.entry(pointers.data());
    if (!current->copies.empty()) land_copies(~0u);
    current->state = Thread::kEnded;
    current->waits_at = nullptr;
    current->site = 0;
    Thread* next = next_lane();
    if (!next || next->state != Thread::kFresh) break;
    enter(next);
  }
  pass_on();
}

// Returns when all threads that take part have come, and the collective has been carried out.
inline void join(const Collective& collective, void* operands, uintptr_t site) {
  current->waits_at = &collective;
  current->operands = operands;
  current->site = launch.checking ? mixed(current->iteration, site) : 0;  // an optimiser may duplicate a call
  pass_on();
}

inline void check_together(Thread& one, Thread& other) {
  if (one.waits_at == other.waits_at && one.site == other.site) return;
  Thread &waiting = one.waits_at ? one : other, &absent = one.waits_at ? other : one;
  current = &waiting;
  if (!absent.waits_at) fail("divergent %s: thread %u has ended", waiting.waits_at->name, absent.index);
  fail("divergent %s: thread %u waits at %s%s", waiting.waits_at->name, absent.index,
       absent.waits_at == waiting.waits_at ? "another " : "", absent.waits_at->name);
}

// Up to the next barrier, or to the end.
inline void run_warp(unsigned warp) {
  Thread* lanes = threads + warp * kLanes;
  unsigned count = std::min<unsigned>(kLanes, launch.threads - warp * kLanes);
  for (;;) {
    resume(scheduler, lanes);
    for (unsigned k = 1; k < count; ++k) check_together(lanes[0], lanes[k]);
    if (launch.checking) counter.converge(warp);
    const Collective* collective = lanes->waits_at;
    if (!collective || collective == &kBarrier) return;
    if (count < kLanes) fail("%s in a warp of only %u threads", collective->name, count);
    collective->finish(lanes);
  }
}

inline void run_block() {
  memset(shared_memory, 0xFF, shared_bytes());
  for (unsigned k = 0; k < launch.threads; ++k) {
    Thread& thread = threads[k];
    thread.index = k;
    thread.state = Thread::kFresh;
    thread.iteration = thread.committed_groups = thread.in_main_loop = 0;
    thread.copies.clear();
  }
  if (launch.checking) {
    launch_clock.start_block();
    counter.start_block();
  }
  unsigned warps = (launch.threads + kLanes - 1) / kLanes;
  for (;;) {
    for (unsigned k = 0; k < warps; ++k) run_warp(sim_block.x % 2 ? warps - 1 - k : k);
    for (unsigned k = 1; k < warps; ++k) check_together(threads[0], threads[k * kLanes]);
    if (!threads[0].waits_at) return;
    launch_clock.barrier();
    counter.counts.barriers += 1;
  }
}

// The odd blocks downwards, then the even ones: some run before both neighbours, and some after both.
inline void run_grid() {
  for (int64_t parity : {1, 0}) {
    for (int64_t block = launch.blocks - 1; block >= 0; --block) {
      if (block % 2 != parity) continue;
      sim_block.x = block;
      run_block();
    }
  }
  scheduler.switch_to(host);
}
