// RUN: torch-mlir-opt %s --tmi-split-reductions | FileCheck %s

// Few long rows are reduced in parts, and then the parts are.
// CHECK-LABEL: @few_long_rows
// CHECK: %[[PARTS:.*]] = "tmi.reduce"(%arg0) {{.*}}parts = 128{{.*}} -> tensor<128x2xf32>
// CHECK: "tmi.reduce"(%[[PARTS]]) {{.*}}dims = [0]
func.func @few_long_rows(%x: tensor<2x1048576xf32>) -> tensor<2xf32> {
  %0 = "tmi.reduce"(%x) {combine = "add", dims = [1]} : (tensor<2x1048576xf32>) -> tensor<2xf32>
  return %0 : tensor<2xf32>
}

// Many rows fill a GPU as they are.
// CHECK-LABEL: @many_rows
// CHECK-NOT: parts
func.func @many_rows(%x: tensor<1024x50000xf32>) -> tensor<1024xf32> {
  %0 = "tmi.reduce"(%x) {combine = "add", dims = [1]} : (tensor<1024x50000xf32>) -> tensor<1024xf32>
  return %0 : tensor<1024xf32>
}
