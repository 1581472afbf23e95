// RUN: torch-mlir-opt %s --tmi-to-iree-input --tmi-place-buffers | FileCheck %s

// Take a slice, write to it, put it back: one write to a strided view of the whole.
// CHECK-LABEL: @through_a_slice$async(
// CHECK: "tmi.scatter"{{.*}}view = {offset = 4 : i64, shape = [4, 4], strides = [8, 1]}{{.*}} -> tensor<8x4xf32>
// CHECK-NOT: tensor.insert_slice
func.func @through_a_slice(%x: tensor<8x4xf32>, %v: tensor<2x4xf32>, %i: tensor<2xi64>) -> tensor<8x4xf32> {
  %odd = tensor.extract_slice %x[1, 0] [4, 4] [2, 1] : tensor<8x4xf32> to tensor<4x4xf32>
  %new = "tmi.scatter"(%odd, %v, %i) {axes = [[0], 1], combine = "replace", indices = [{bounds = "error", wraps = true}], shape = [2, 4]} : (tensor<4x4xf32>, tensor<2x4xf32>, tensor<2xi64>) -> tensor<4x4xf32>
  %0 = tensor.insert_slice %new into %x[1, 0] [4, 4] [2, 1] : tensor<4x4xf32> into tensor<8x4xf32>
  return %0 : tensor<8x4xf32>
}

// A plain `insert_slice` is an assignment to such a view.
// CHECK-LABEL: @column$async(
// CHECK: "tmi.assign"{{.*}}view = {offset = 3 : i64, shape = [8], strides = [4]}
func.func @column(%x: tensor<8x4xf32>, %v: tensor<8xf32>) -> tensor<8x4xf32> {
  %0 = tensor.insert_slice %v into %x[0, 3] [8, 1] [1, 1] : tensor<8xf32> into tensor<8x4xf32>
  return %0 : tensor<8x4xf32>
}
