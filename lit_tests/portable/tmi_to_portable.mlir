// RUN: torch-mlir-opt %s --tmi-to-portable | FileCheck %s --check-prefixes=CHECK,GUARDED
// RUN: torch-mlir-opt %s --tmi-to-portable=guards=false | FileCheck %s --check-prefixes=CHECK,BARE

// With guards, the scatter writes a private copy. Without, it is given the tensor itself.
// CHECK-LABEL: func.func @scatter(
// CHECK: tmi.table = {axes =
// GUARDED: tmi.guard
// BARE-NOT: tmi.guard
// BARE: tm_tensor.scatter {{.*}}outs(%arg0 : tensor<5x4xf32>)
// CHECK: arith.addf
func.func @scatter(%x: tensor<5x4xf32>, %v: tensor<3x4xf32>, %i: tensor<3xi64>) -> tensor<5x4xf32> {
  %0 = "tmi.scatter"(%x, %v, %i) {axes = [[0], 1], combine = "add", indices = [{bounds = "unchecked", wraps = false}], shape = [3, 4]} : (tensor<5x4xf32>, tensor<3x4xf32>, tensor<3xi64>) -> tensor<5x4xf32>
  return %0 : tensor<5x4xf32>
}

// A long tensor is checked in levels of short blocks, so that no thread gets all of it.
// CHECK-LABEL: func.func @long_check(
// CHECK: tmi.outside
// CHECK: iterator_types = ["parallel", "reduction"]{{.*}}tensor<32768xi32>
// CHECK: iterator_types = ["parallel", "reduction"]{{.*}}tensor<1024xi32>
// CHECK: cf.assert
func.func @long_check(%i: tensor<1048576xi64>) {
  "tmi.check"(%i) {low = 0, high = 9, limit = 9, op = "take", subject = "a value", template = "{value} is too large"} : (tensor<1048576xi64>) -> ()
  return
}
