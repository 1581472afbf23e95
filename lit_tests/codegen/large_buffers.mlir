// RUN: torch-mlir-indexing compile %s --target cpu --emit tmi-pool-large-results -o - | FileCheck %s

// The result and the scratch memory both come from the caching allocator.
// CHECK-LABEL: util.func public @large$queued(
// CHECK-NOT: hal.device.queue.alloca
// CHECK: hal.allocator.allocate
// CHECK-NOT: hal.device.queue.alloca
// CHECK: hal.allocator.allocate
// CHECK-NOT: hal.device.queue.{{alloca|dealloca}}
// CHECK: util.return
func.func @large(%x: tensor<20000000xf32>) -> tensor<20000000xi64> {
  %0:2 = "tmi.sort"(%x) {dim = 0, keep = 20000000} : (tensor<20000000xf32>) -> (tensor<20000000xf32>, tensor<20000000xi64>)
  return %0#1 : tensor<20000000xi64>
}

// The queue pools small buffers itself.
// CHECK-LABEL: util.func public @small$queued(
// CHECK: hal.device.queue.alloca
// CHECK: hal.device.queue.dealloca
func.func @small(%x: tensor<20000xf32>) -> tensor<20000xi64> {
  %0:2 = "tmi.sort"(%x) {dim = 0, keep = 20000} : (tensor<20000xf32>) -> (tensor<20000xf32>, tensor<20000xi64>)
  return %0#1 : tensor<20000xi64>
}
