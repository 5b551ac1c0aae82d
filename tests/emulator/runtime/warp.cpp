// Warp collectives. Each lane stores its operand and waits; the last to arrive computes every result.
#include <algorithm>

#include "runtime.h"

namespace emulator {
namespace {

struct Lane {
  WarpOp op;
  unsigned mask;
  int distance;
  Word value, result;
  const void* site;
};

struct Warp {
  unsigned waiting;
  Lane lanes[warp_size];
};

Warp warps[max_threads / warp_size];

template <class Visit>
void for_each_lane(unsigned mask, Visit visit) {
  for (; mask; mask &= mask - 1) visit(__builtin_ctz(mask));
}

// In a shuffle up, a lane whose index is below `distance` keeps its own value.
int get_shuffle_source(const Lane& request, int lane) {
  if (request.op == WarpOp::shuffle_xor) return (lane ^ request.distance) % warp_size;
  return lane >= request.distance ? lane - request.distance : lane;
}

template <class Combine>
void reduce_lanes(Lane* lanes, unsigned mask, Combine combine) {
  int64_t total = 0;
  for_each_lane(mask, [&](int lane) { total = combine(total, int64_t(lanes[lane].value), lane); });
  for_each_lane(mask, [&](int lane) { lanes[lane].result = total; });
}

void complete_collective(int warp, WarpOp op, unsigned mask) {
  Lane* lanes = warps[warp].lanes;
  switch (op) {
    case WarpOp::sync:  // the only collective that orders memory accesses
      ++timeline.now;
      return for_each_lane(mask, [&](int lane) {
        timeline.warp_barrier[warp * warp_size + lane] = timeline.now;
      });
    case WarpOp::ballot:
      return reduce_lanes(lanes, mask, [](int64_t bits, int64_t vote, int lane) {
        return bits | vote << lane;
      });
    case WarpOp::reduce_max:
      return reduce_lanes(lanes, mask, [](int64_t a, int64_t b, int) { return std::max(a, b); });
    case WarpOp::reduce_or:
      return reduce_lanes(lanes, mask, [](int64_t a, int64_t b, int) { return a | b; });
    case WarpOp::mma: {
      MmaFragments* fragments[warp_size];
      for_each_lane(mask, [&](int lane) {
        fragments[lane] = reinterpret_cast<MmaFragments*>(lanes[lane].value);
      });
      return multiply_fragments(fragments);
    }
    default:
      return for_each_lane(mask, [&](int lane) {
        int source = get_shuffle_source(lanes[lane], lane);
        lanes[lane].result = mask >> source & 1 ? lanes[source].value : ~Word(0);  // undefined: NaN
      });
  }
}

}  // namespace

Word warp_collective(WarpOp op, unsigned mask, Word value, int distance) {
  int warp_index = current_thread / warp_size;
  int lane = current_thread % warp_size;
  Warp& warp = warps[warp_index];
  if (!(mask >> lane & 1)) fail(CALL_SITE, "lane %d is missing from its own mask %08x", lane, mask);
  warp.lanes[lane] = {op, mask, distance, value, 0, CALL_SITE};
  warp.waiting |= 1u << lane;

  if ((warp.waiting & mask) == mask) {
    // A lane may still be waiting in an earlier collective with another mask, and join this one later.
    bool have_all_arrived = true;
    for_each_lane(mask, [&](int other) {
      have_all_arrived &= warp.lanes[other].op == op && warp.lanes[other].mask == mask;
    });
    if (have_all_arrived) {
      complete_collective(warp_index, op, mask);
      warp.waiting &= ~mask;
      wake_lanes(warp_index, mask);
    }
  }
  suspend_thread();
  return warp.lanes[lane].result;
}

void reset_warps() {
  for (Warp& warp : warps) warp.waiting = 0;
}

void fail_if_warp_is_waiting() {
  for (const Warp& warp : warps) {
    if (!warp.waiting) continue;
    const Lane& first = warp.lanes[__builtin_ctz(warp.waiting)];
    fail(first.site, "divergent warp: not every lane of mask %08x reached this collective", first.mask);
  }
}

}  // namespace emulator
