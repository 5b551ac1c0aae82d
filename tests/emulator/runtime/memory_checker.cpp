// Checks every load and store of a kernel for bounds, lifetime, alignment, initialisation and races.
//
// g++'s sanitizers put a call before each access; this file implements those hooks instead of libtsan and
// libubsan. Two accesses race unless a barrier lies between them, whatever order the fibers ran in.
#include <link.h>
#include <stdlib.h>

#include <algorithm>
#include <map>
#include <memory>
#include <vector>

#include "runtime.h"

namespace emulator {
namespace {

enum Kind { load, store, atomic };
constexpr const char* kind_names[] = {"load", "store", "atomic"};

// The accesses of one kind to one address that no barrier is yet known to separate from each other.
struct Accesses {
  static constexpr int several_warps = -1, several_blocks = -2;

  uint64_t latest;
  unsigned lanes;
  int warp;

  bool happened_before_now(bool shared) const {
    if (latest < (shared ? timeline.block_start : timeline.launch_start)) return true;
    if (latest < timeline.block_start || warp == several_blocks) return false;
    if (latest < timeline.block_barrier) return true;
    if (warp != current_thread / warp_size) return false;
    unsigned other_lanes = lanes & ~(1u << current_thread % warp_size);
    if (other_lanes && latest >= timeline.warp_barrier[current_thread]) return false;
    for (; other_lanes; other_lanes &= other_lanes - 1)
      if (latest >= timeline.warp_barrier[warp * warp_size + __builtin_ctz(other_lanes)]) return false;
    return true;
  }

  void add_current_thread(bool shared) {
    int current_warp = current_thread / warp_size;
    unsigned current_lane = 1u << current_thread % warp_size;
    if (happened_before_now(shared)) {
      lanes = current_lane;
      warp = current_warp;
    } else if (latest < timeline.block_start || warp == several_blocks) {
      warp = several_blocks;
    } else if (warp != current_warp) {
      warp = several_warps;
    } else {
      lanes |= current_lane;
    }
    latest = timeline.now;
  }

  const char* describe_accessor() const {
    if (latest < timeline.block_start || warp == several_blocks) return "another block";
    return warp == current_thread / warp_size ? "another lane" : "another warp";
  }
};

struct History {
  Accesses of_kind[3];
};

// A device allocation or a __shared__ variable, with one History for each granule of it.
struct Region : Span {
  bool shared = false;
  bool freed = false;
  int device = 0;
  int granule_bits = 0;
  std::unique_ptr<History[], void (*)(void*)> histories{nullptr, free};

  // Granules are as wide as the narrowest access so far, so that neighbouring elements never share one.
  void fit_granules_to(size_t offset, size_t width) {
    int bits = __builtin_ctzll(offset | width | 16);
    if (histories && bits >= granule_bits) return;
    size_t count = (size >> bits) + 1;
    auto* refined = static_cast<History*>(calloc(count, sizeof(History)));  // pages are touched on demand
    if (!refined) fail(nullptr, "no host memory to check %zu bytes: set checked=False", size);
    if (histories)
      for (size_t i = 0; i < count; ++i) refined[i] = histories[i >> (granule_bits - bits)];
    histories.reset(refined);
    granule_bits = bits;
  }
};

std::map<const char*, Region> allocations;
std::vector<Region> shared_variables;
Region* region_cache[1024];  // direct-mapped by address

Region* find_allocation_at_or_before(const char* address) {
  auto after = allocations.upper_bound(address);
  return after == allocations.begin() ? nullptr : &std::prev(after)->second;
}

Region* find_region(const char* address) {
  Region*& cached = region_cache[(uintptr_t(address) >> 8) % std::size(region_cache)];
  if (cached && cached->contains(address)) return cached;
  for (Region& variable : shared_variables)
    if (variable.contains(address)) return cached = &variable;
  Region* allocation = find_allocation_at_or_before(address);
  return allocation && allocation->contains(address) ? cached = allocation : nullptr;
}

// Constant tables are stored in the kernel's own library.
bool is_kernel_constant(const void* address) {
  Dl_info owner, kernel;
  return dladdr(address, &owner) && dladdr((void*)launch->run_thread, &kernel) &&
         owner.dli_fbase == kernel.dli_fbase;
}

[[noreturn]] void fail_out_of_bounds(const char* address, size_t width, Kind kind, const void* site) {
  auto fail_if_near = [&](const Region* region, ptrdiff_t max_distance) {
    ptrdiff_t offset = region ? address - region->start : 0;
    if (region && offset >= -max_distance && offset < ptrdiff_t(region->size) + max_distance)
      fail(site, "out-of-bounds %s of %zu bytes at offset %td of %zu bytes of %s memory", kind_names[kind],
           width, offset, region->size, region->shared ? "shared" : "global");
  };
  for (const Region& variable : shared_variables) fail_if_near(&variable, 128);
  fail_if_near(find_allocation_at_or_before(address + 2048), 2048);
  fail(site, "out-of-bounds %s of %zu bytes at %p, far from any device memory", kind_names[kind], width,
       address);
}

void check_history(History& history, bool shared, Kind kind, const void* site) {
  auto& [loads, stores, atomics] = history.of_kind;
  if (shared && kind != store && stores.latest < timeline.block_start)
    fail(site, "%s of uninitialised shared memory", kind_names[kind]);
  for (Kind earlier : {load, store, atomic}) {
    const Accesses& accesses = history.of_kind[earlier];
    if ((earlier != kind || kind == store) && !accesses.happened_before_now(shared))
      fail(site, "race in %s memory: %s with no barrier since the %s by %s", shared ? "shared" : "global",
           kind_names[kind], kind_names[earlier], accesses.describe_accessor());
  }
  history.of_kind[kind].add_current_thread(shared);
}

void check_access(const void* pointer, size_t width, Kind kind, const void* site) {
  if (!launch || current_stack.contains(pointer)) return;
  auto* address = static_cast<const char*>(pointer);
  Region* region = find_region(address);
  if (!region && kind == load && is_kernel_constant(address)) return;
  if (!region || !region->contains(address + width - 1)) fail_out_of_bounds(address, width, kind, site);
  if (region->freed)
    fail(site, "use after free: %s in an allocation of %zu bytes", kind_names[kind], region->size);
  if (region->device != launch->device)
    fail(site, "%s on device %d of memory on device %d", kind_names[kind], launch->device, region->device);

  size_t offset = address - region->start;
  region->fit_granules_to(offset, width);
  for (size_t i = offset >> region->granule_bits; i < (offset + width) >> region->granule_bits; ++i)
    check_history(region->histories[i], region->shared, kind, site);
}

}  // namespace

void begin_checking() {
  std::fill(std::begin(region_cache), std::end(region_cache), nullptr);
  shared_variables.clear();
  for (int i = 0; i < launch->shared_variable_count; ++i)
    shared_variables.push_back({launch->shared_variables[i], true, false, launch->device});
}

void check_atomic(const void* address, size_t size) {
  if (!launch->checked) return;
  if (uintptr_t(address) % size) fail(CALL_SITE, "misaligned atomic at %p", address);
  check_access(address, size, atomic, CALL_SITE);
}

extern "C" {

// ---- The registry of device allocations, kept by memory.py

void add_allocation(char* start, size_t size, int device) {
  allocations.insert_or_assign(start, Region{{start, size}, false, false, device});
}

void mark_freed(char* start) {
  Region& region = allocations.at(start);
  region.freed = true;
  region.histories.reset();
}

void remove_allocation(char* start) { allocations.erase(start); }

char* find_allocation_start(char* address) {
  Region* region = find_allocation_at_or_before(address);
  return region && region->contains(address) ? region->start : nullptr;
}

// ---- The calls that g++ inserts

#define ACCESS_HOOKS(width)                                                          \
  void __tsan_read##width(void* address) { check_access(address, width, load, CALL_SITE); } \
  void __tsan_write##width(void* address) { check_access(address, width, store, CALL_SITE); }

ACCESS_HOOKS(1)
ACCESS_HOOKS(2)
ACCESS_HOOKS(4)
ACCESS_HOOKS(8)
ACCESS_HOOKS(16)

void __tsan_read_range(void* address, size_t width) { check_access(address, width, load, CALL_SITE); }
void __tsan_write_range(void* address, size_t width) { check_access(address, width, store, CALL_SITE); }
void __tsan_init() {}

void __ubsan_handle_out_of_bounds(void*, uintptr_t index) {
  fail(CALL_SITE, "out-of-bounds array index %d", int(index));
}
void __ubsan_handle_type_mismatch_v1(void*, void* address) {
  fail(CALL_SITE, "misaligned access at %p", address);
}
void __ubsan_handle_divrem_overflow(void*, void*, void*) { fail(CALL_SITE, "integer division by zero"); }

}  // extern "C"
}  // namespace emulator
