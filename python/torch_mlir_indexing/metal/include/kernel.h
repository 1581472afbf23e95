// What a translated shader and the scheduler know of each other.
#pragma once
#include "vectors.h"

namespace emu {
using metal::uint3;

constexpr uint kSimdWidth = 32;

// A binding, the push constants or a threadgroup array.
struct Span {
  char* data;
  ulong unwatched_bytes;  // `bytes`, or 0 to send every access through `watch_access`.
  ulong bytes;
  const char* name;  // Null for a binding.
};

struct Group {
  uint3 position;
  uint3 size;
  uint3 grid;  // In threadgroups.
};

// Its functions are named after the attributes that a kernel's parameters may have.
struct Thread {
  uint3 position;
  uint index;
  const Group* group;
  const Span* bindings;
  const Span* constants;

  uint3 thread_position_in_threadgroup() const { return position; }
  uint3 threadgroup_position_in_grid() const { return group->position; }
  uint3 threadgroups_per_grid() const { return group->grid; }
  uint3 threads_per_threadgroup() const { return group->size; }
  uint3 thread_position_in_grid() const { return group->position * group->size + position; }
  uint thread_index_in_threadgroup() const { return index; }
  uint thread_index_in_simdgroup() const { return index % kSimdWidth; }
  uint simdgroup_index_in_threadgroup() const { return index / kSimdWidth; }
  uint simdgroups_per_threadgroup() const {
    return (group->size.all.x * group->size.all.y * group->size.all.z + kSimdWidth - 1) / kSimdWidth;
  }
  uint threads_per_simdgroup() const { return kSimdWidth; }
  uint thread_execution_width() const { return kSimdWidth; }
};

struct Kernel {
  const char* export_name;
  const char* name;
  void (*run)(const Thread&);
  uint threadgroup_size[3];
  uchar binding_count, constant_count;
  const Span* arrays;  // The names and sizes of its threadgroup arrays.
  uint array_count;
  bool waits;  // Whether it has barriers or SIMD operations.
};

// What the lanes of a SIMD group brought to one operation.
struct Exchange {
  struct alignas(16) Value {
    char bytes[16];
  };
  Value values[kSimdWidth];
  uint active;  // One bit for each lane that took part.
};

// The scheduler's services, to the thread that is running.
Span& group_array(uint array);
uint simd_lane();
void reach_line(uint line);
void wait_for_threadgroup();
const Exchange& exchange(Exchange::Value value);
// Faults if the access is not allowed, and under a seed may run other threads first.
[[gnu::cold]] void watch_access(const Span& span, ulong index, ulong element_bytes);
[[noreturn, gnu::cold]] void fault_in_private_array(ulong index, ulong length);
}  // namespace emu
