// The calls from a compiled kernel into the runtime. Both sides include this file.
#pragma once

struct SimIndex { unsigned x, y, z; };

extern "C" {
void* sim_static_shared(unsigned long bytes);
void* sim_dynamic_shared();
unsigned long sim_shared_offset(const void* at);

void sim_syncthreads();
void sim_syncwarp(unsigned mask);
unsigned long long sim_shuffle(unsigned mask, unsigned long long value, unsigned from_lane);
unsigned sim_ballot(unsigned mask, bool vote);

float sim_from_f16(unsigned short x);
unsigned short sim_to_f16(float x);
unsigned short sim_to_bf16(float x);

void sim_copy(unsigned to, unsigned long long from, unsigned bytes, unsigned read_bytes);
void sim_commit();
void sim_wait(unsigned pending);
void sim_ldmatrix(unsigned* d, unsigned row, int matrices, bool transposed);
void sim_mma(float* d, const unsigned* a, const unsigned* b, const float* c, bool bfloat);
}

// Lives as long as a loop does, so that the runtime knows which iteration a thread is in.
class __attribute__((visibility("default"))) SimLoop {
 public:
  SimLoop();
  ~SimLoop();
  bool next();  // always false

 private:
  unsigned long long outer_, iteration_;
};
