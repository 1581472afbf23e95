// RUN: torch-mlir-opt %s --torch-tune-indexing="target=metal late-passes=false" -o %t
// RUN: FileCheck %s < %t
// RUN: FileCheck %s --check-prefix=SHUFFLES < %t
// RUN: torch-mlir-opt %s --torch-tune-indexing=target=cpu | FileCheck %s
// RUN: torch-mlir-opt %s --torch-tune-indexing="target=vulkan late-passes=false" | FileCheck %s --check-prefix=BARRIERS

// The threads of a row exchange their totals by shuffles, where the target has those.
// SHUFFLES: gpu.shuffle xor
// BARRIERS-NOT: gpu.shuffle
// BARRIERS: gpu.barrier
// BARRIERS-NOT: gpu.shuffle

#same = affine_map<(i, j) -> (i, j)>

// Two reads, their checks, their product and its sum are one kernel.
// CHECK-LABEL: @reads_in_a_sum$queued(
// CHECK: flow.dispatch @tmi_copy_reduce_
// CHECK-NOT: flow.dispatch
func.func @reads_in_a_sum(%x: tensor<50x128xf32>, %i: tensor<9xi64>, %j: tensor<9xi64>) -> tensor<9xf32> {
  %0 = "tmi.gather"(%x, %i) {shape = [9, 128], axes = [[0], 1], indices = [{bounds = "error", wraps = true}]}
      : (tensor<50x128xf32>, tensor<9xi64>) -> tensor<9x128xf32>
  %1 = "tmi.gather"(%x, %j) {shape = [9, 128], axes = [[0], 1], indices = [{bounds = "error", wraps = true}]}
      : (tensor<50x128xf32>, tensor<9xi64>) -> tensor<9x128xf32>
  %room = tensor.empty() : tensor<9x128xf32>
  %2 = linalg.generic {indexing_maps = [#same, #same, #same], iterator_types = ["parallel", "parallel"]}
      ins(%0, %1 : tensor<9x128xf32>, tensor<9x128xf32>) outs(%room : tensor<9x128xf32>) {
  ^bb0(%a: f32, %b: f32, %unused: f32):
    %product = arith.mulf %a, %b : f32
    linalg.yield %product : f32
  } -> tensor<9x128xf32>
  %3 = "tmi.reduce"(%2) {combine = "add", dims = [1]} : (tensor<9x128xf32>) -> tensor<9xf32>
  return %3 : tensor<9xf32>
}

// A row of 3 needs no team of threads, and no loop.
// CHECK-LABEL: @rows_of_3$queued(
// CHECK: flow.dispatch @tmi_copy_map_
// CHECK-NOT: flow.dispatch
func.func @rows_of_3(%x: tensor<900x3xf32>) -> tensor<900xf32> {
  %0 = "tmi.reduce"(%x) {combine = "add", dims = [1]} : (tensor<900x3xf32>) -> tensor<900xf32>
  return %0 : tensor<900xf32>
}

// A softmax finds its maximum and its sum, and writes its row, in one kernel.
// CHECK-LABEL: @softmax$queued(
// CHECK: flow.dispatch @tmi_softmax_reduce_
// CHECK-NOT: flow.dispatch
func.func @softmax(%x: !torch.vtensor<[600,5000],f32>) -> !torch.vtensor<[600,5000],f32> {
  %last = torch.constant.int 1
  %none = torch.constant.none
  %0 = torch.aten.softmax.int %x, %last, %none : !torch.vtensor<[600,5000],f32>, !torch.int, !torch.none -> !torch.vtensor<[600,5000],f32>
  return %0 : !torch.vtensor<[600,5000],f32>
}

// A search is part of the kernel of the read that uses it.
// CHECK-LABEL: @search_and_read$queued(
// CHECK: flow.dispatch @tmi_copy_gather_
// CHECK-NOT: flow.dispatch
func.func @search_and_read(%edges: tensor<40xf32>, %x: tensor<9xf32>, %table: tensor<41xf32>) -> tensor<9xf32> {
  %0 = "tmi.search"(%edges, %x) {right = true} : (tensor<40xf32>, tensor<9xf32>) -> tensor<9xi64>
  %1 = "tmi.gather"(%table, %0) {shape = [9], axes = [[0]], indices = [{bounds = "error", wraps = true}]}
      : (tensor<41xf32>, tensor<9xi64>) -> tensor<9xf32>
  return %1 : tensor<9xf32>
}

// The kernel of an unrolled row checks its indices, and each part of a concatenation is stored
// straight into the result.
// CHECK-LABEL: @parts$queued(
// CHECK-NOT: _check_
// CHECK: %[[FIRST:.+]]:3 = flow.dispatch @tmi_copy_map_{{.*}} -> ({{.*}}tensor<9x4xf32>)
// CHECK-NEXT: flow.dispatch @tmi_copy_map_{{.*}}%[[FIRST]]#2
// CHECK-NOT: {{flow.dispatch|tensor.concat}}
func.func @parts(%x: tensor<50x2xf32>, %i: tensor<9x3xi64>, %j: tensor<9xi64>) -> tensor<9x4xf32> {
  %0 = "tmi.gather"(%x, %i) {shape = [9, 3, 2], axes = [[0, 1], 2], indices = [{bounds = "error", wraps = true}]}
      : (tensor<50x2xf32>, tensor<9x3xi64>) -> tensor<9x3x2xf32>
  %1 = "tmi.reduce"(%0) {combine = "add", dims = [1]} : (tensor<9x3x2xf32>) -> tensor<9x2xf32>
  %2 = "tmi.gather"(%x, %j) {shape = [9, 2], axes = [[0], 1], indices = [{bounds = "error", wraps = true}]}
      : (tensor<50x2xf32>, tensor<9xi64>) -> tensor<9x2xf32>
  %3 = tensor.concat dim(1) %1, %2 : (tensor<9x2xf32>, tensor<9x2xf32>) -> tensor<9x4xf32>
  return %3 : tensor<9x4xf32>
}
