// RUN: torch-mlir-opt %s --tmi-join-accumulations=target=cpu | FileCheck %s --check-prefixes=CHECK,CPU
// RUN: torch-mlir-opt %s --tmi-join-accumulations=target=metal | FileCheck %s --check-prefixes=CHECK,GPU

// Two sums into one target are one scatter. The CPU takes them in turn, and a GPU side by side.
// CHECK-LABEL: @alike
// CPU: "tmi.scatter"{{.*}}shape = [2, 3]
// GPU: "tmi.scatter"{{.*}}shape = [3, 2]
// CHECK-NOT: tmi.scatter
func.func @alike(%x: tensor<5xf32>, %v: tensor<3xf32>, %i: tensor<3xi64>, %j: tensor<3xi64>) -> tensor<5xf32> {
  %0 = "tmi.scatter"(%x, %v, %i) {shape = [3], axes = [[0]], indices = [{bounds = "error", wraps = true}], combine = "add"}
      : (tensor<5xf32>, tensor<3xf32>, tensor<3xi64>) -> tensor<5xf32>
  %1 = "tmi.scatter"(%0, %v, %j) {shape = [3], axes = [[0]], indices = [{bounds = "error", wraps = true}], combine = "add"}
      : (tensor<5xf32>, tensor<3xf32>, tensor<3xi64>) -> tensor<5xf32>
  return %1 : tensor<5xf32>
}

// CHECK-LABEL: @unlike
// CHECK-COUNT-2: tmi.scatter
func.func @unlike(%x: tensor<5xf32>, %v: tensor<3xf32>, %i: tensor<3xi64>, %j: tensor<3xi64>) -> tensor<5xf32> {
  %0 = "tmi.scatter"(%x, %v, %i) {shape = [3], axes = [[0]], indices = [{bounds = "error", wraps = true}], combine = "add"}
      : (tensor<5xf32>, tensor<3xf32>, tensor<3xi64>) -> tensor<5xf32>
  %1 = "tmi.scatter"(%0, %v, %j) {shape = [3], axes = [[0]], indices = [{bounds = "error", wraps = true}], combine = "maximum"}
      : (tensor<5xf32>, tensor<3xf32>, tensor<3xi64>) -> tensor<5xf32>
  return %1 : tensor<5xf32>
}
