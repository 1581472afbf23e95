// Runs the threads of a few threadgroups as fibers, which wait for each other as Metal's do.
#pragma once
#include <stdarg.h>
#include <stdio.h>

#include "fiber.h"
#include "kernel.h"

namespace emu {
// The calling thread's settings, and where its fault goes. The other half is session.py.
struct Session {
  ulong seed;
  bool shuffled;
  char fault[1024];
};

// The choices that a seed makes; the same on every machine.
struct Random {
  ulong state;

  // A linear congruential step, folded so that the low bits are as good as the high ones.
  ulong next() {
    state = state * 6364136223846793005ul + 1442695040888963407ul;
    ulong mixed = (state ^ state >> 32) * 0x9e3779b97f4a7c15ul;
    return mixed ^ mixed >> 32;
  }
  uint below(uint bound) { return (next() >> 32) * bound >> 32; }
};

enum class State : uchar { kRunning, kAtSimd, kAtBarrier, kDone };

struct Threadgroup : Group {
  struct Fiber* fibers;
  Span* arrays;
  uint running;  // Threads that are neither done nor at a barrier.
};

struct SimdGroup {
  Fiber* fibers;
  uint size;
  uint running;
  uint waiting;  // One bit for each lane at a SIMD operation.
  Exchange exchange;
};

struct Fiber : Thread {
  void* stack;
  SimdGroup* simd;
  uint line;  // Of the shader, where it last waited.
  State state;
  bool restless;  // Whether it gives way to another thread before each access.
  Exchange::Value brought;

  Threadgroup& threadgroup() const { return *static_cast<Threadgroup*>(const_cast<Group*>(group)); }
};

struct Scheduler {
  const Kernel& kernel;
  Session& session;
  Random random = {session.seed};
  uint group_threads =
      kernel.threadgroup_size[0] * kernel.threadgroup_size[1] * kernel.threadgroup_size[2];
  Fiber** ready = nullptr;
  uint ready_count = 0;
  Fiber* current = nullptr;
  void* driver_stack = nullptr;  // Hands out threadgroups; resumed when no thread is ready.
  void* host_stack = nullptr;    // IREE's; resumed at the end, or at a fault.

  void make_ready(Fiber& fiber) {
    fiber.state = State::kRunning;
    ready[ready_count++] = &fiber;
  }

  // With no seed the last thread goes first, which no shader should count on.
  void run_next(void** from) {
    if (!ready_count) return switch_stacks(from, driver_stack);
    Fiber*& chosen = ready[session.shuffled ? random.below(ready_count) : ready_count - 1];
    current = chosen;
    chosen = ready[--ready_count];
    if (from != &current->stack) switch_stacks(from, current->stack);
  }

  void give_way() {
    make_ready(*current);
    run_next(&current->stack);
  }

  // Stops the current thread, and wakes those that were waiting only for it.
  void stop(State state) {
    Fiber& self = *current;
    SimdGroup& simd = *self.simd;
    self.state = state;
    if (state == State::kAtSimd) simd.waiting |= 1u << self.index % kSimdWidth;
    if (!--simd.running && simd.waiting) release(simd);
    if (state != State::kAtSimd && !--self.threadgroup().running) release(self.threadgroup());
    run_next(&self.stack);
  }

  // Lanes in different branches meet again further down, so the earliest line goes first.
  void release(SimdGroup& simd) {
    uint line = ~0u;
    for (uint lanes = simd.waiting; lanes; lanes &= lanes - 1) {
      uint at = simd.fibers[__builtin_ctz(lanes)].line;
      if (at < line) line = at;
    }
    simd.exchange.active = 0;
    for (uint lanes = simd.waiting; lanes; lanes &= lanes - 1) {
      uint lane = __builtin_ctz(lanes);
      if (simd.fibers[lane].line != line) continue;
      simd.exchange.values[lane] = simd.fibers[lane].brought;
      simd.exchange.active |= 1u << lane;
      simd.running++;
      make_ready(simd.fibers[lane]);
    }
    simd.waiting &= ~simd.exchange.active;
  }

  void release(Threadgroup& group) {
    Fiber *begin = group.fibers, *end = begin + group_threads, *first = begin;
    while (first != end && first->state == State::kDone) first++;
    if (first == end) return;
    for (Fiber* fiber = begin; fiber != end; fiber++) {
      if (fiber->state == State::kDone || fiber->line != first->line) {
        current = fiber;
        fault("missed the barrier on line %u, where thread %u waits", first->line, first->index);
      }
    }
    start(group);
  }

  void start(Threadgroup& group) {
    group.running = group_threads;
    for (uint i = 0; i < group_threads; i++) {
      group.fibers[i].simd->running = group.fibers[i].simd->size;
      make_ready(group.fibers[i]);
    }
  }

  // Abandons the dispatch. No fiber owns anything, so none needs unwinding.
  [[noreturn, gnu::format(printf, 2, 3)]] void fault(const char* format, ...) {
    char what[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);
    auto group = current->group->position.all;
    snprintf(session.fault, sizeof session.fault,
             "kernel %.600s: thread %u of threadgroup (%u, %u, %u) %s", kernel.name, current->index,
             group.x, group.y, group.z, what);
    leave();
  }

  [[noreturn]] void leave() {
    void* abandoned;
    switch_stacks(&abandoned, host_stack);
    __builtin_unreachable();
  }
};
}  // namespace emu
