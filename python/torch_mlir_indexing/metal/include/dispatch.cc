// One dispatch: lays out its memory, feeds its threadgroups to the scheduler, and serves the calls
// that shaders make. Built once, and linked into every program's library.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "library.h"
#include "scheduler.h"

namespace emu {
// Address space for the stacks and arrays of 2,048 threads. A dispatch touches little of it.
constexpr ulong kArenaBytes = 1ul << 30;

// Element `i` of a shuffle of [0, count). It takes no memory, since a grid may be huge.
inline ulong permuted(ulong i, ulong count, ulong seed) {
  uint bits = 64 - __builtin_clzl(count | 2);
  do {  // Each round is one-to-one on numbers of so many bits; repeat until one lands in range.
    Random keys = {seed};
    for (int round = 0; round < 3; round++) {
      ulong key = keys.next();
      i = (i * (key | 1) + (key >> 32)) & ~0ul >> (64 - bits);
      i ^= i >> bits / 2;
    }
  } while (i >= count);
  return i;
}

// Two host threads may run the same library at once; a fiber never changes host thread.
static thread_local struct Grid* grid;

struct Grid : Scheduler {
  const DispatchState& state;
  char* arena;  // The start of what is still free. It is all zeros.
  ulong group_count = ulong(state.count_x) * state.count_y * state.count_z;
  bool uses_fibers = kernel.waits || session.shuffled;
  Span bindings[16];
  Span constants = {(char*)state.constants, 4ul * state.constant_count, 4ul * state.constant_count,
                    "the constants"};

  void run() {
    for (uint i = 0; i < state.binding_count; i++)
      bindings[i] = span(state.bindings[i], state.binding_bytes[i], nullptr);
    switch_stacks(&host_stack, take_stack([] { grid->drive(); }));
  }

  [[noreturn]] void drive() {
    uint resident = resident_groups();
    ready = take<Fiber*>(resident * group_threads);
    Threadgroup* groups = take<Threadgroup>(resident);
    for (uint i = 0; i < resident; i++) lay_out(groups[i]);
    ulong key = random.next();
    for (ulong n = 0; n < group_count;) {
      for (uint slot = 0; slot < resident && n < group_count; slot++, n++)
        enter(groups[slot], session.shuffled ? permuted(n, group_count, key) : group_count - 1 - n);
      if (uses_fibers)
        run_next(&driver_stack);
      else
        for (uint i = group_threads; i--;) kernel.run(*(current = &groups->fibers[i]));
    }
    leave();
  }

  // A fiber plays the same thread in one threadgroup after another.
  [[noreturn]] void work() {
    for (;;) {
      kernel.run(*current);
      stop(State::kDone);
    }
  }

  // Under a seed several groups run at once, so that races between groups show too.
  uint resident_groups() const {
    if (!session.shuffled) return 1;
    uint groups = group_threads > 512 ? 2 : group_threads < 32 ? 32 : 1024 / group_threads;
    return groups < group_count ? groups : group_count;
  }

  // Memory that some element type might find misaligned is watched too.
  Span span(void* data, ulong bytes, const char* name) const {
    bool watched = session.shuffled || reinterpret_cast<ulong>(data) % 16;
    return {static_cast<char*>(data), watched ? 0 : bytes, bytes, name};
  }

  template <class T> T* take(ulong count) {
    T* taken = reinterpret_cast<T*>(arena);
    arena += (count * sizeof(T) + 63) / 64 * 64;
    return taken;
  }

  void* take_stack(void (*start)()) {
    return new_stack(take<char>(kStackBytes) + kStackBytes, start);
  }

  void lay_out(Threadgroup& group) {
    auto [x, y, z] = kernel.threadgroup_size;
    group.size = uint3(x, y, z);
    group.grid = uint3(state.count_x, state.count_y, state.count_z);
    group.arrays = take<Span>(kernel.array_count);
    for (uint i = 0; i < kernel.array_count; i++) {
      const Span& array = kernel.arrays[i];
      group.arrays[i] = span(take<char>(array.bytes), array.bytes, array.name);
    }
    group.fibers = take<Fiber>(group_threads);
    SimdGroup* simds = take<SimdGroup>(group_threads / kSimdWidth + 1);
    for (uint i = 0; i < group_threads; i++) {
      Fiber& fiber = group.fibers[i];
      fiber = {{uint3(i % x, i / x % y, i / x / y), i, &group, bindings, &constants}};
      fiber.simd = &simds[i / kSimdWidth];
      if (!fiber.simd->size++) fiber.simd->fibers = &fiber;
      if (uses_fibers) fiber.stack = take_stack([] { grid->work(); });
    }
  }

  void enter(Threadgroup& group, ulong n) {
    ulong row = n / state.count_x;
    group.position = uint3(n % state.count_x, row % state.count_y, row / state.count_y);
    for (uint i = 0; i < kernel.array_count; i++)
      memset(group.arrays[i].data, 0x41 + random.below(0xbf), group.arrays[i].bytes);
    // Restless threads lose updates; the others run far ahead, as past a missing barrier.
    if (session.shuffled)
      for (uint i = 0; i < group_threads; i++) group.fibers[i].restless = random.below(4);
    if (uses_fibers) start(group);
  }
};

// Null outside `emulating()`, as under iree-run-module.
inline Session* current_session() {
  // Kept once found, since getenv is not safe against another thread's setenv.
  static thread_local long key = -1;
  if (key < 0) {
    const char* slot = getenv("TMI_EMULATOR_SLOT");
    long process, found;
    if (!slot || sscanf(slot, "%ld:%ld", &process, &found) != 2 || process != getpid())
      return nullptr;
    key = found;
  }
  return static_cast<Session*>(pthread_getspecific(pthread_key_t(key)));
}

int dispatch(const Kernel& kernel, const DispatchState& state) {
  Session alone = {};
  Session& session = *(current_session() ?: &alone);
  int kind = MAP_PRIVATE | MAP_ANON | MAP_NORESERVE;
  void* arena = mmap(nullptr, kArenaBytes, PROT_READ | PROT_WRITE, kind, -1, 0);
  if (arena == MAP_FAILED) {
    snprintf(session.fault, sizeof session.fault, "kernel %.600s: no memory for its threads",
             kernel.name);
  } else {
#ifdef MADV_NOHUGEPAGE
    madvise(arena, kArenaBytes, MADV_NOHUGEPAGE);
#endif
    Grid running = {{kernel, session}, state, static_cast<char*>(arena)};
    grid = &running;
    running.run();
    session.seed = running.random.next();  // A kernel that runs twice in a call meets two orders.
    munmap(arena, kArenaBytes);
  }
  if (alone.fault[0]) fprintf(stderr, "%s\n", alone.fault);
  return session.fault[0] != 0;
}

Span& group_array(uint array) { return grid->current->threadgroup().arrays[array]; }

uint simd_lane() { return grid->current->index % kSimdWidth; }

void reach_line(uint line) { grid->current->line = line; }

void wait_for_threadgroup() { grid->stop(State::kAtBarrier); }

// The result holds until this lane next stops: no other exchange can happen while it runs.
const Exchange& exchange(Exchange::Value value) {
  Fiber& self = *grid->current;
  self.brought = value;
  grid->stop(State::kAtSimd);
  return self.simd->exchange;
}

void watch_access(const Span& span, ulong index, ulong element_bytes) {
  // Element sizes are powers of two.
  bool outside = index >= span.bytes >> __builtin_ctzl(element_bytes);
  if (outside || reinterpret_cast<ulong>(span.data) & (element_bytes - 1) & 15) {
    char binding[32];
    if (!span.name) snprintf(binding, sizeof binding, "binding %d", int(&span - grid->bindings));
    grid->fault("accessed %lu bytes at offset %lu (element %lu) of %s, %s its %lu bytes",
                element_bytes, index * element_bytes, index, span.name ?: binding,
                outside ? "outside" : "misaligned within", span.bytes);
  }
  if (grid->current->restless) grid->give_way();
}

void fault_in_private_array(ulong index, ulong length) {
  grid->fault("accessed element %lu of a private array of %lu", index, length);
}
}  // namespace emu
