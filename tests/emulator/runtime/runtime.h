// State that the scheduler, the warp collectives and the memory checker share.
// Python holds the GIL across every call into the runtime, so nothing here needs a lock.
#pragma once
#include <stdint.h>

#include "../include/runtime_calls.h"

#define CALL_SITE __builtin_return_address(0)

namespace emulator {

constexpr int warp_size = 32;
constexpr int max_threads = 1024;

struct Span {
  char* start;
  size_t size;

  bool contains(const void* address) const { return uintptr_t(address) - uintptr_t(start) < size; }
};

// Mirrored by `_Launch` in launch.py.
struct Launch {
  void (*run_thread)(void* const*);
  void* const* arguments;
  uint3 grid, block;
  const Span* shared_variables;
  int shared_variable_count;
  int device;
  bool checked, reversed;
  const void* fault_site;
  char fault[400];
};

// Time advances at each launch, block and barrier. It never restarts, so old records need no clearing.
struct Timeline {
  uint64_t now = 0;
  uint64_t launch_start, block_start, block_barrier;
  uint64_t warp_barrier[max_threads];
};

inline Launch* launch;
inline Timeline timeline;
inline int current_thread;
inline Span current_stack;

// scheduler.cpp
[[noreturn]] void fail(const void* site, const char* format, ...) __attribute__((format(printf, 2, 3)));
void wake_lanes(int warp, unsigned lanes);
void suspend_thread();

// warp.cpp
void reset_warps();
void fail_if_warp_is_waiting();

// mma.cpp
void multiply_fragments(MmaFragments* const* lane_fragments);

// memory_checker.cpp
void begin_checking();

}  // namespace emulator
