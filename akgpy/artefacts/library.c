/* What a native library has in the place of TVM's runtime and of Program. native.py writes the two headers. */
#define _GNU_SOURCE
#include <cpuid.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EMBED(name, file)                                                                      \
  __asm__(".pushsection .rodata\n.balign 64\n" #name ":\n.incbin \"" file "\"\n.popsection"); \
  extern const char name[] __attribute__((visibility("hidden")));

#include "public.h"

#include "program.h"

enum { SPINS = 2000, PAGE = 4096, LARGEST_NUMBER = 16, TENSOR_POINTER = 7 };

/* TVM's calling convention. The code reads only the first field of a tensor, which is its address. */
typedef struct {
  int32_t kind, unused;
  union { void *pointer; int64_t number; };
} Value;
typedef struct { void *unused; int32_t tasks; } Team;
typedef int Task(int number, Team *team, void *closure);
typedef int Entry(void *unused, Value *arguments, int32_t count, Value *result);
extern Entry __tvm_ffi_main, __tvm_ffi_setup;

/* The code calls this only if its arguments are of the wrong number or kind. */
void TVMFFIErrorSetRaisedFromCStrParts(void) {}

/* The instructions that LLVM may choose by itself, with where cpuid reports them and the state that they need. */
enum { A, B, C, D, AVX = 0x6, AVX512 = 0xe6, APX = 0x80000 };
#define MORE 0x80000001u
static const struct { const char *name; unsigned leaf, subleaf, word, bit, state; } instructions[] = {
  {"sse3", 1, 0, C, 0}, {"ssse3", 1, 0, C, 9}, {"sse4.1", 1, 0, C, 19}, {"sse4.2", 1, 0, C, 20},
  {"pclmul", 1, 0, C, 1}, {"movbe", 1, 0, C, 22}, {"popcnt", 1, 0, C, 23},
  {"avx", 1, 0, C, 28, AVX}, {"fma", 1, 0, C, 12, AVX}, {"f16c", 1, 0, C, 29, AVX}, {"avx2", 7, 0, B, 5, AVX},
  {"bmi", 7, 0, B, 3}, {"bmi2", 7, 0, B, 8}, {"adx", 7, 0, B, 19}, {"gfni", 7, 0, C, 8},
  {"avx512f", 7, 0, B, 16, AVX512}, {"avx512dq", 7, 0, B, 17, AVX512}, {"avx512ifma", 7, 0, B, 21, AVX512},
  {"avx512cd", 7, 0, B, 28, AVX512}, {"avx512bw", 7, 0, B, 30, AVX512}, {"avx512vl", 7, 0, B, 31, AVX512},
  {"avx512vbmi", 7, 0, C, 1, AVX512}, {"avx512vbmi2", 7, 0, C, 6, AVX512}, {"avx512vnni", 7, 0, C, 11, AVX512},
  {"avx512bitalg", 7, 0, C, 12, AVX512}, {"avx512vpopcntdq", 7, 0, C, 14, AVX512},
  {"avx512fp16", 7, 0, D, 23, AVX512}, {"avx512bf16", 7, 1, A, 5, AVX512}, {"avx10.2", 7, 1, D, 19, AVX512},
  {"avxvnni", 7, 1, A, 4, AVX}, {"avxifma", 7, 1, A, 23, AVX}, {"avxvnniint8", 7, 1, D, 4, AVX},
  {"avxneconvert", 7, 1, D, 5, AVX}, {"avxvnniint16", 7, 1, D, 10, AVX}, {"egpr", 7, 1, D, 21, APX},
  {"sahf", MORE, 0, C, 0}, {"lzcnt", MORE, 0, C, 5}, {"sse4a", MORE, 0, C, 6}, {"prfchw", MORE, 0, C, 8},
  {"xop", MORE, 0, C, 11, AVX}, {"fma4", MORE, 0, C, 16, AVX}, {"tbm", MORE, 0, C, 21},
};

static const char *what_is_missing(void) {
  static _Thread_local char message[128];
  unsigned words[4], state = 0;
  if (__get_cpuid(1, words + A, words + B, words + C, words + D) && words[C] & bit_OSXSAVE)
    __asm__("xgetbv" : "=a"(state) : "c"(0) : "edx");
  for (size_t k = 0; k < sizeof instructions / sizeof *instructions; k++) {
    char word[32];
    __auto_type own = instructions[k];
    snprintf(word, sizeof word, " %s ", own.name);
    int is_there = __get_cpuid_count(own.leaf, own.subleaf, words + A, words + B, words + C, words + D) &&
                   words[own.word] >> own.bit & 1 && (state & own.state) == own.state;
    if (strstr(FEATURES, word) && !is_there) {
      snprintf(message, sizeof message, "it is built for %s, and this processor lacks %s", PROCESSOR, own.name);
      return message;
    }
  }
  return NULL;
}

static const struct { int argument, compared_bytes; } constants[] = {CONSTANTS {0}};
static const struct { const char *before, *after; } checks[] = {CHECKS {0}};

typedef struct NAMED(program) Program;
struct NAMED(program) {
  void *kept, *arena;
  int is_prepared;
  struct { void *address; char value[LARGEST_NUMBER]; } seen[CONSTANT_COUNT + 1];
  char message[1024];

  Team team; /* the caller, and the workers */
  pthread_t workers[CORES];
  pthread_mutex_t lock;
  pthread_cond_t changed;
  atomic_uint hired, started, finished; /* workers, launches, and workers that are through with the latest */
  Task *task;                           /* NULL ends the workers */
  void *closure;
};

static _Thread_local Program *running;

static void wait_until(Program *program, atomic_uint *counter, unsigned value) {
  for (int k = 0; k < SPINS; k++) {
    if (*counter == value) return;
    __builtin_ia32_pause();
  }
  pthread_mutex_lock(&program->lock);
  while (*counter != value) pthread_cond_wait(&program->changed, &program->lock);
  pthread_mutex_unlock(&program->lock);
}

static void count_up(Program *program, atomic_uint *counter) {
  pthread_mutex_lock(&program->lock);
  ++*counter;
  pthread_cond_broadcast(&program->changed);
  pthread_mutex_unlock(&program->lock);
}

static void *work(void *given) {
  Program *program = given;
  int number = ++program->hired;
  for (unsigned next = 1;; next++) {
    wait_until(program, &program->started, next);
    if (!program->task) return NULL;
    program->task(number, &program->team, program->closure);
    count_up(program, &program->finished);
  }
}

static int launch(Task *task, void *closure, int tasks) {
  Program *program = running;
  program->task = task, program->closure = closure, program->finished = 0;
  count_up(program, &program->started);
  task(0, &program->team, closure);
  wait_until(program, &program->finished, program->team.tasks - 1);
  return 0;
}

int (*__TVMBackendParallelLaunch)(Task *, void *, int) = launch;

const char *NAMED(open)(Program **opened) {
  const char *missing = what_is_missing();
  Program *program = *opened = missing ? NULL : calloc(1, sizeof *program);
  if (!program) return missing ? missing : "there is not enough memory";
  pthread_mutex_init(&program->lock, NULL);
  pthread_cond_init(&program->changed, NULL);
  program->team.tasks = 1;
  if (posix_memalign(&program->kept, PAGE, KEPT_BYTES) || posix_memalign(&program->arena, PAGE, ARENA_BYTES)) {
    NAMED(close)(program);
    *opened = NULL;
    return "there is not enough memory";
  }
  /* Fewer threads than were planned only take more tasks each. */
  cpu_set_t allowed;
  int cores = sched_getaffinity(0, sizeof allowed, &allowed) ? CORES : CPU_COUNT(&allowed);
  for (int k = 1; k < CORES && k < cores && !pthread_create(program->workers + k, NULL, work, program); k++)
    program->team.tasks++;
  return NULL;
}

void NAMED(close)(Program *program) {
  if (!program) return;
  program->task = NULL;
  count_up(program, &program->started);
  for (int k = 1; k < program->team.tasks; k++) pthread_join(program->workers[k], NULL);
  pthread_cond_destroy(&program->changed);
  pthread_mutex_destroy(&program->lock);
  free(program->kept);
  free(program->arena);
  free(program);
}

static int64_t call(Entry *entry, void **addresses) {
  Value arguments[ARGUMENT_COUNT + 2], result = {0};
  int count = ARGUMENT_COUNT + (KEPT_BYTES > 0) + (ARENA_BYTES > 0);
  for (int k = 0; k < count; k++) arguments[k] = (Value){TENSOR_POINTER, .pointer = addresses + k};
  if (entry(NULL, arguments, count, &result)) abort();
  return result.number;
}

RUN {
  void *addresses[] = {ARGUMENTS KEPT_BYTES ? program->kept : program->arena, program->arena};
  running = program;
#if KEPT_BYTES
  for (int k = 0; k < CONSTANT_COUNT; k++) { /* single numbers are compared by value */
    void *address = addresses[constants[k].argument];
    int nbytes = constants[k].compared_bytes;
    if (nbytes ? memcmp(address, program->seen[k].value, nbytes) : address != program->seen[k].address)
      program->is_prepared = 0;
    program->seen[k].address = address;
    if (nbytes) memcpy(program->seen[k].value, address, nbytes);
  }
  if (!program->is_prepared) call(__tvm_ffi_setup, addresses);
  program->is_prepared = 1;
#endif
  int64_t failed = call(__tvm_ffi_main, addresses);
  if (!failed) return NULL;
  __auto_type check = checks[failed - 1];
  if (!check.after) return check.before;
  long long witness = *(int64_t *)program->arena;
  snprintf(program->message, sizeof program->message, "%s%lld%s", check.before, witness, check.after);
  return program->message;
}
