// Switching stacks with no system call: swapcontext makes one each time, for the signal mask.
#pragma once
#include "scalars.h"

namespace emu {
// Reserved, not touched. The extra 320 bytes keep the stacks' tops in different cache sets.
constexpr ulong kStackBytes = 256 * 1024 + 320;

// Saves the callee-saved registers on this stack and its pointer in `*from`, then resumes `to`.
[[gnu::naked, gnu::noinline]] static void switch_stacks(void** from, void* to) {
#if defined(__x86_64__)
  asm("push %rbp\n push %rbx\n push %r12\n push %r13\n push %r14\n push %r15\n"
      "mov %rsp, (%rdi)\n"
      "mov %rsi, %rsp\n"
      "pop %r15\n pop %r14\n pop %r13\n pop %r12\n pop %rbx\n pop %rbp\n"
      "ret");
#elif defined(__aarch64__)
  asm("sub sp, sp, #160\n"
      "stp x29, x30, [sp, #0]\n stp x19, x20, [sp, #16]\n stp x21, x22, [sp, #32]\n"
      "stp x23, x24, [sp, #48]\n stp x25, x26, [sp, #64]\n stp x27, x28, [sp, #80]\n"
      "stp d8, d9, [sp, #96]\n stp d10, d11, [sp, #112]\n stp d12, d13, [sp, #128]\n"
      "stp d14, d15, [sp, #144]\n"
      "mov x9, sp\n str x9, [x0]\n"
      "mov sp, x1\n"
      "ldp x29, x30, [sp, #0]\n ldp x19, x20, [sp, #16]\n ldp x21, x22, [sp, #32]\n"
      "ldp x23, x24, [sp, #48]\n ldp x25, x26, [sp, #64]\n ldp x27, x28, [sp, #80]\n"
      "ldp d8, d9, [sp, #96]\n ldp d10, d11, [sp, #112]\n ldp d12, d13, [sp, #128]\n"
      "ldp d14, d15, [sp, #144]\n"
      "add sp, sp, #160\n"
      "ret");
#else
#error "the Metal emulator runs on x86-64 and arm64"
#endif
}

// Prepares a stack that ends at `top`, so that switching to the result calls `start`.
inline void* new_stack(char* top, void (*start)()) {
#if defined(__x86_64__)
  // Six registers, the return address, and the slot that a call to `start` would have pushed.
  constexpr int kWords = 8, kReturnAddress = 6;
#else
  constexpr int kWords = 20, kReturnAddress = 1;
#endif
  void** frame = reinterpret_cast<void**>(top) - kWords;
  frame[kReturnAddress] = reinterpret_cast<void*>(start);
  return frame;
}
}  // namespace emu
