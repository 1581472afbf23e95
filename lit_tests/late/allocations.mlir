// RUN: iree-compile %s --iree-hal-target-device=local --iree-hal-local-target-device-backends=vmvx \
// RUN:   --compile-to=stream -o %t
// RUN: torch-mlir-opt %t --tmi-allocate-on-host | FileCheck %s --check-prefix=HOST
// RUN: iree-compile %t --compile-from=stream --compile-to=hal -o %t.hal
// RUN: torch-mlir-opt %t.hal --tmi-pool-large-results | FileCheck %s --check-prefix=LARGE
// RUN: torch-mlir-opt %t.hal --tmi-pool-large-results --tmi-use-pool | FileCheck %s --check-prefix=POOL

// The result is allocated at once, and not on the queue.
// HOST-NOT: stream.resource.alloca
// HOST: stream.resource.alloc uninitialized

// A buffer whose size may be large comes from the allocator, and its fence is still signalled.
// LARGE-NOT: hal.device.queue.alloca
// LARGE: hal.allocator.allocate
// LARGE-NEXT: hal.device.queue.barrier

// Fences and buffers come from imports, which have a fallback for IREE's own tools.
// POOL: util.call @tmi.fence(
// POOL: util.call @tmi.allocate(
// POOL: util.func private @tmi.allocate({{.*}}vm.fallback = @__allocate_afresh
func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
  %0 = arith.addf %x, %x : tensor<?xf32>
  return %0 : tensor<?xf32>
}
