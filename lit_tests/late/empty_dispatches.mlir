// RUN: iree-compile %s --iree-hal-target-device=vulkan --compile-to=hal \
// RUN:   | torch-mlir-opt --tmi-guard-empty-dispatches | FileCheck %s

// With a dynamic size, a buffer has at least 4 bytes, and an empty grid is not launched.
// CHECK: arith.maxsi
// CHECK-NEXT: hal.device.queue.alloca
// CHECK: scf.if
// CHECK-NEXT: hal.command_buffer.dispatch
func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
  %0 = arith.addf %x, %x : tensor<?xf32>
  return %0 : tensor<?xf32>
}
