// RUN: torch-mlir-opt %s --tmi-to-iree-input | FileCheck %s

// A constant that is stored in a global is hidden, so that the global keeps its initial value.
// CHECK: %[[HIDDEN:.*]] = util.optimization_barrier %{{.*}} : tensor<4xf32>
// CHECK-NEXT: util.global.store %[[HIDDEN]]
util.global private mutable @total = dense<1.0> : tensor<4xf32>
func.func @reset() -> tensor<4xf32> {
  %old = util.global.load @total : tensor<4xf32>
  %zero = arith.constant dense<0.0> : tensor<4xf32>
  util.global.store %zero, @total : tensor<4xf32>
  return %old : tensor<4xf32>
}
