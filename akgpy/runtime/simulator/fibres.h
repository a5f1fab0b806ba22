// Stacks, and the switch from one to another.
#pragma once
#include <sys/mman.h>

#include <cstddef>
#include <cstdint>

#if defined(__x86_64__) && !defined(SIM_UCONTEXT)
extern "C" void sim_switch(void** from, void* to);
asm(R"(
  .pushsection .text
  .hidden sim_switch
  .globl sim_switch
sim_switch:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");

class Fibre {
 public:
  void prepare(char* stack, size_t bytes, void (*body)()) {
    void** top = reinterpret_cast<void**>(stack + bytes);
    top[-1] = nullptr;  // where `body` would return to
    top[-2] = reinterpret_cast<void*>(body);
    saved_ = top - 8;
  }
  void switch_to(Fibre& other) { sim_switch(&saved_, other.saved_); }

 private:
  void* saved_;
};
#else
#include <ucontext.h>

class Fibre {
 public:
  void prepare(char* stack, size_t bytes, void (*body)()) {
    getcontext(&saved_);
    saved_.uc_stack.ss_sp = stack;
    saved_.uc_stack.ss_size = bytes;
    saved_.uc_link = nullptr;
    makecontext(&saved_, body, 0);
  }
  void switch_to(Fibre& other) { swapcontext(&saved_, &other.saved_); }

 private:
  ucontext_t saved_;
};
#endif

// Addresses that nothing else will get, and that cannot be touched until they are opened.
inline char* reserve(size_t bytes) {
  void* at = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return at == MAP_FAILED ? nullptr : static_cast<char*>(at);
}

inline bool open_pages(char* at, size_t bytes) { return mprotect(at, bytes, PROT_READ | PROT_WRITE) == 0; }

class Stacks {
 public:
  static constexpr unsigned kMost = 1024;

  bool provide(unsigned count) {
    if (!start_ && !(start_ = reserve(kMost * kStride))) return false;
    for (; opened_ < count; ++opened_)
      if (!open_pages(bottom(opened_), kStride - kGuard)) return false;
    return true;
  }

  // The tops are staggered, or they would all compete for the same sets of the cache.
  void prepare(Fibre& fibre, unsigned k, void (*body)()) {
    fibre.prepare(bottom(k), kStride - kGuard - k % 64 * 448, body);
  }

  bool contain(uintptr_t address) const { return address - uintptr_t(start_) < kMost * kStride; }

 private:
  static constexpr size_t kGuard = 64 << 10, kStride = 704 << 10;  // a GPU allows 512 KiB of locals
  char* bottom(unsigned k) const { return start_ + k * kStride + kGuard; }
  char* start_ = nullptr;
  unsigned opened_ = 0;
};
