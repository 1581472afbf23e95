// RUN: iree-compile %s --iree-hal-target-device=vulkan --iree-vulkan-target=ampere --compile-to=executable-targets -o %t
// RUN: FileCheck %s --check-prefix=STOCK < %t
// RUN: torch-mlir-opt %t --tmi-declare-writable --tmi-note-features | FileCheck %s --check-prefix=SHADER
// RUN: iree-compile %t --compile-from=executable-targets --compile-to=hal \
// RUN:   | torch-mlir-opt --tmi-note-queue-order --tmi-wait-where-needed | FileCheck %s --check-prefix=QUEUE

// The module lists the optional features that its shader uses, and no buffer stays read-only.
// STOCK: non_writable
// SHADER: tmi.found.device_features = "{{.*}}shader_float16
// SHADER-NOT: non_writable

// An allocation on the queue breaks the order of calls, and the host waits for it.
// QUEUE: tmi.found.is_in_order = "false"
// QUEUE: hal.device.queue.alloca
// QUEUE: hal.fence.await
// QUEUE: hal.device.queue.execute
func.func @main(%x: tensor<64xf16>) -> tensor<64xf16> {
  %0 = arith.addf %x, %x : tensor<64xf16>
  return %0 : tensor<64xf16>
}
