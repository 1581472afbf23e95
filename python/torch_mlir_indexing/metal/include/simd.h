// Barriers and SIMD-group functions. IREE's Metal target has no ballots, broadcasts or votes.
#pragma once
#include "functions.h"
#include "kernel.h"

namespace emu {
// Metal's SIMD functions take neither bool nor 64-bit integers.
template <class T> constexpr bool kFitsLane = sizeof(T) <= 4 && !__is_same(T, bool);
template <class T, int N> constexpr bool kFitsLane<metal::vec<T, N>> = kFitsLane<T>;
template <class T>
concept LaneValue = kFitsLane<T>;

template <class T> const Exchange& share(T value) {
  Exchange::Value raw = {};
  __builtin_memcpy(&raw, &value, sizeof value);
  return exchange(raw);
}

// A lane that took no part has an undefined value.
template <class T> T read_lane(const Exchange& shared, uint lane) {
  T value;
  if (lane < kSimdWidth && shared.active >> lane & 1)
    __builtin_memcpy(&value, &shared.values[lane], sizeof value);
  else
    __builtin_memset(&value, 0x7b, sizeof value);
  return value;
}

// Combines the active lanes among `lanes`, lowest first; `empty` if there are none.
template <class T> T fold(T value, uint lanes, T empty, auto combine) {
  const Exchange& shared = share(value);
  lanes &= shared.active;
  if (!lanes) return empty;
  T total = read_lane<T>(shared, __builtin_ctz(lanes));
  while (lanes &= lanes - 1) total = combine(total, read_lane<T>(shared, __builtin_ctz(lanes)));
  return total;
}
}  // namespace emu

namespace metal {
namespace mem_flags {
enum { mem_none, mem_device, mem_threadgroup, mem_texture = 4 };
}
inline void threadgroup_barrier(int) { emu::wait_for_threadgroup(); }
inline void simdgroup_barrier(int) { emu::exchange({}); }

template <emu::LaneValue T> T simd_shuffle(T value, ushort lane) {
  return emu::read_lane<T>(emu::share(value), lane);
}
template <emu::LaneValue T> T simd_shuffle_xor(T value, ushort mask) {
  return simd_shuffle(value, emu::simd_lane() ^ mask);
}
// These two do not wrap round: the lanes at the end keep their own values.
template <emu::LaneValue T> T simd_shuffle_up(T value, ushort delta) {
  uint lane = emu::simd_lane();
  return simd_shuffle(value, lane >= delta ? lane - delta : lane);
}
template <emu::LaneValue T> T simd_shuffle_down(T value, ushort delta) {
  uint lane = emu::simd_lane();
  return simd_shuffle(value, lane + delta < emu::kSimdWidth ? lane + delta : lane);
}

#define EMU_FOLD(f, lanes, empty, combined)                                         \
  template <emu::LaneValue T> T f(T value) {                                        \
    return emu::fold(value, lanes, T(empty), [](T a, T b) { return T(combined); }); \
  }
EMU_FOLD(simd_sum, ~0u, 0, a + b)
EMU_FOLD(simd_product, ~0u, 1, a* b)
EMU_FOLD(simd_min, ~0u, 0, min(a, b))
EMU_FOLD(simd_max, ~0u, 0, max(a, b))
EMU_FOLD(simd_and, ~0u, 0, a& b)
EMU_FOLD(simd_or, ~0u, 0, a | b)
EMU_FOLD(simd_xor, ~0u, 0, a ^ b)
EMU_FOLD(simd_prefix_exclusive_sum, (1u << emu::simd_lane()) - 1, 0, a + b)
EMU_FOLD(simd_prefix_inclusive_sum, (2u << emu::simd_lane()) - 1, 0, a + b)
EMU_FOLD(simd_prefix_exclusive_product, (1u << emu::simd_lane()) - 1, 1, a* b)
EMU_FOLD(simd_prefix_inclusive_product, (2u << emu::simd_lane()) - 1, 1, a* b)

inline bool simd_is_first() { return __builtin_ctz(emu::exchange({}).active) == emu::simd_lane(); }
}  // namespace metal
