// Runs a grid one block at a time, each CUDA thread as a fiber that yields only at a barrier or a
// warp collective. A block in which no thread is runnable has diverged, and is reported.
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "runtime.h"

extern "C" {
uint3 threadIdx, blockIdx, blockDim, gridDim;
}

namespace emulator {
namespace {

constexpr size_t stack_size = 128 << 10;
constexpr size_t guard_size = 64 << 10;  // a whole page on every platform

using ResumePoint = void* [5];  // the buffer of __builtin_setjmp

struct Fiber {
  ResumePoint resume_point;
  Span stack;
  uint3 index;
  bool started;
};

struct Barrier {
  int arrived, votes, line;
  const void* site;
};

Fiber fibers[max_threads];
ResumePoint host;
int ready[max_threads], ready_count;  // a stack, so that each warp runs as far ahead as it can
int thread_count, unfinished_count;
Barrier barrier;
int votes_at_last_barrier;

[[noreturn]] __attribute__((noinline)) void jump_to(ResumePoint point) { __builtin_longjmp(point, 1); }

// A fiber runs the same thread index in every block, which avoids creating a context per block.
void fiber_main() {
  for (;;) {
    launch->run_thread(launch->arguments);
    --unfinished_count;
    suspend_thread();
  }
}

Span allocate_stack(int thread) {
  void* mapping =
      mmap(nullptr, guard_size + stack_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) fail(nullptr, "no host memory for a thread's stack");
  mprotect(mapping, guard_size, PROT_NONE);
  size_t stagger = thread % 61 * 64;  // keeps the stack tops in different cache sets
  return {static_cast<char*>(mapping) + guard_size, stack_size - stagger};
}

__attribute__((noinline)) void start_fiber(Fiber& fiber) {
  static ucontext_t context;
  if (!fiber.stack.start) fiber.stack = allocate_stack(current_thread);
  current_stack = fiber.stack;
  fiber.started = true;
  getcontext(&context);
  context.uc_stack.ss_sp = fiber.stack.start;
  context.uc_stack.ss_size = fiber.stack.size;
  makecontext(&context, fiber_main, 0);
  setcontext(&context);
}

[[noreturn]] void run_next_thread() {
  if (ready_count == 0) {
    if (unfinished_count == 0) jump_to(host);
    fail_if_warp_is_waiting();
    fail(barrier.site, "divergent barrier: %d of %d threads reached it", barrier.arrived, thread_count);
  }
  current_thread = ready[--ready_count];
  Fiber& fiber = fibers[current_thread];
  threadIdx = fiber.index;
  current_stack = fiber.stack;
  if (!fiber.started) start_fiber(fiber);
  jump_to(fiber.resume_point);
}

void release_block() {
  for (int i = 0; i < thread_count; ++i) ready[i] = launch->reversed ? i : thread_count - 1 - i;
  ready_count = thread_count;
  votes_at_last_barrier = barrier.votes;
  barrier = {};
  timeline.block_barrier = ++timeline.now;
}

uint3 unravel_index(uint64_t index, uint3 extent) {
  return {unsigned(index % extent.x), unsigned(index / extent.x % extent.y),
          unsigned(index / extent.x / extent.y)};
}

__attribute__((noinline)) void run_block() {
  for (int i = 0; i < launch->shared_variable_count; ++i)
    memset(launch->shared_variables[i].start, 0xff, launch->shared_variables[i].size);  // NaN
  unfinished_count = thread_count;
  release_block();
  timeline.block_start = timeline.now;
  if (__builtin_setjmp(host) == 0) run_next_thread();
}

}  // namespace

void fail(const void* site, const char* format, ...) {
  char message[300];
  va_list values;
  va_start(values, format);
  vsnprintf(message, sizeof message, format, values);
  va_end(values);
  snprintf(launch->fault, sizeof launch->fault, "%s, in thread %d of block (%u, %u, %u)", message,
           current_thread, blockIdx.x, blockIdx.y, blockIdx.z);
  launch->fault_site = site;
  for (Fiber& fiber : fibers) fiber.started = false;  // they are suspended mid-kernel and must restart
  reset_warps();
  jump_to(host);
}

void wake_lanes(int warp, unsigned lanes) {
  while (lanes) {
    int lane = launch->reversed ? __builtin_ctz(lanes) : 31 - __builtin_clz(lanes);
    ready[ready_count++] = warp * warp_size + lane;
    lanes ^= 1u << lane;
  }
}

__attribute__((noinline)) void suspend_thread() {
  if (__builtin_setjmp(fibers[current_thread].resume_point) == 0) run_next_thread();
}

int block_barrier(bool vote, int line) {
  if (barrier.arrived && line != barrier.line)
    fail(CALL_SITE, "divergent barrier: threads wait at lines %d and %d", barrier.line, line);
  barrier = {barrier.arrived + 1, barrier.votes + vote, line, CALL_SITE};
  if (barrier.arrived == thread_count) release_block();
  suspend_thread();
  return votes_at_last_barrier;
}

// Runs the whole grid, or stops at the first fault and describes it in `request->fault`.
extern "C" void run_grid(Launch* request) {
  launch = request;
  gridDim = request->grid;
  blockDim = request->block;
  thread_count = blockDim.x * blockDim.y * blockDim.z;
  for (int thread = 0; thread < thread_count; ++thread)
    fibers[thread].index = unravel_index(thread, blockDim);
  timeline.launch_start = ++timeline.now;
  if (request->checked) begin_checking();

  uint64_t block_count = uint64_t(gridDim.x) * gridDim.y * gridDim.z;
  for (uint64_t i = 0; i < block_count && !request->fault[0]; ++i) {
    blockIdx = unravel_index(request->reversed ? block_count - 1 - i : i, gridDim);
    run_block();
  }
  launch = nullptr;
}

}  // namespace emulator
