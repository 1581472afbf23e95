// RUN: torch-mlir-opt %s --torch-tune-indexing="target=metal late-passes=false" | FileCheck %s --check-prefixes=CHECK,GPU
// RUN: torch-mlir-opt %s --torch-tune-indexing=target=cpu | FileCheck %s --check-prefixes=CHECK,CPU

// Short rows are sorted by one kernel.
// CHECK-LABEL: @short_rows$queued(
// GPU: flow.dispatch @tmi_copy_sort_tiles_
// CPU: flow.dispatch @tmi_copy_heap_
// CHECK-NOT: flow.dispatch
func.func @short_rows(%x: tensor<90000x37xf32>) -> tensor<90000x37xi64> {
  %0:2 = "tmi.sort"(%x) {dim = 1, keep = 37} : (tensor<90000x37xf32>) -> (tensor<90000x37xf32>, tensor<90000x37xi64>)
  return %0#1 : tensor<90000x37xi64>
}

// On a GPU, a few short rows are sorted by counting.
// CHECK-LABEL: @few_short_rows$queued(
// GPU: flow.dispatch @tmi_copy_rank_
// CHECK-NOT: sort_tiles
func.func @few_short_rows(%x: tensor<90x37xf32>) -> tensor<90x37xi64> {
  %0:2 = "tmi.sort"(%x) {dim = 1, keep = 37} : (tensor<90x37xf32>) -> (tensor<90x37xf32>, tensor<90x37xi64>)
  return %0#1 : tensor<90x37xi64>
}

// A few of a long row are selected from its parts, and then from those candidates.
// CHECK-LABEL: @few_of_long_rows$queued(
// GPU: flow.dispatch @tmi_copy_select_tiles_
// GPU: flow.dispatch @tmi_copy_select_tiles_
// CPU: flow.dispatch @tmi_copy_heap_
// CPU: flow.dispatch @tmi_copy_heap_
// CHECK-NOT: flow.dispatch
func.func @few_of_long_rows(%x: tensor<1x90000xf32>) -> tensor<1x50xi64> {
  %0:2 = "tmi.sort"(%x) {dim = 1, keep = 50} : (tensor<1x90000xf32>) -> (tensor<1x50xf32>, tensor<1x50xi64>)
  return %0#1 : tensor<1x50xi64>
}

// A long row is sorted by its digits: four passes for 32 bits.
// CHECK-LABEL: @long_rows$queued(
// CHECK: flow.dispatch @tmi_copy_count_digits_
// CHECK: flow.dispatch @tmi_copy_place_digits_
// CHECK: flow.dispatch @tmi_copy_count_digits_
// CHECK: flow.dispatch @tmi_copy_place_digits_
// CHECK: flow.dispatch @tmi_copy_count_digits_
// CHECK: flow.dispatch @tmi_copy_place_digits_
// CHECK: flow.dispatch @tmi_copy_count_digits_
// CHECK: flow.dispatch @tmi_copy_place_digits_
// CHECK-NOT: flow.dispatch
func.func @long_rows(%x: tensor<2x9000xf32>) -> tensor<2x9000xi64> {
  %0:2 = "tmi.sort"(%x) {dim = 1, keep = 9000} : (tensor<2x9000xf32>) -> (tensor<2x9000xf32>, tensor<2x9000xi64>)
  return %0#1 : tensor<2x9000xi64>
}

// A long row is scanned in parts, which a first kernel sums.
// CHECK-LABEL: @long_scan$queued(
// CHECK: flow.dispatch @tmi_copy_sum_parts_
// CHECK: flow.dispatch @tmi_copy_scan_
// CHECK-NOT: flow.dispatch
func.func @long_scan(%x: tensor<900000xi32>) -> tensor<900000xi32> {
  %0 = "tmi.scan"(%x) {dim = 0} : (tensor<900000xi32>) -> tensor<900000xi32>
  return %0 : tensor<900000xi32>
}
