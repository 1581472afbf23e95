// RUN: torch-mlir-opt %s --torch-tune-indexing="target=metal late-passes=false" | FileCheck %s --check-prefixes=CHECK,GPU,METAL
// RUN: torch-mlir-opt %s --torch-tune-indexing="target=vulkan late-passes=false" | FileCheck %s --check-prefixes=CHECK,GPU,VULKAN
// RUN: torch-mlir-opt %s --torch-tune-indexing=target=cpu | FileCheck %s --check-prefixes=CHECK,CPU

// Each function first copies its target, with a `map` kernel.

// One index is checked by the kernel that writes.
// CHECK-LABEL: @one_index$queued(
// CHECK: flow.dispatch @tmi_copy_map_
// CHECK: flow.dispatch @tmi_copy_scatter_
// CHECK-NOT: flow.dispatch
func.func @one_index(%x: tensor<90x64xf32>, %v: tensor<1x64xf32>, %i: tensor<1xi64>) -> tensor<90x64xf32> {
  %0 = "tmi.scatter"(%x, %v, %i) {axes = [[0], 1], combine = "replace", indices = [{bounds = "error", wraps = true}], shape = [1, 64]} : (tensor<90x64xf32>, tensor<1x64xf32>, tensor<1xi64>) -> tensor<90x64xf32>
  return %0 : tensor<90x64xf32>
}

// A failed call throws the copy away, so the kernel that writes it can check more indices too.
// CHECK-LABEL: @plain$queued(
// CHECK: flow.dispatch @tmi_copy_map_
// CHECK-NOT: flow.dispatch @tmi_copy_check_
// CHECK: flow.dispatch @tmi_copy_scatter_
// CHECK-NOT: flow.dispatch
func.func @plain(%x: tensor<90x64xf32>, %v: tensor<30x64xf32>, %i: tensor<30xi64>) -> tensor<90x64xf32> {
  %0 = "tmi.scatter"(%x, %v, %i) {axes = [[0], 1], combine = "replace", indices = [{bounds = "error", wraps = true}], shape = [30, 64]} : (tensor<90x64xf32>, tensor<30x64xf32>, tensor<30xi64>) -> tensor<90x64xf32>
  return %0 : tensor<90x64xf32>
}

// Many updates to few elements go to private tables.
// CHECK-LABEL: @few_destinations$queued(
// CHECK: flow.dispatch @tmi_copy_map_
// CHECK: flow.dispatch @tmi_copy_table_
// CHECK: flow.dispatch @tmi_copy_merge_
// CHECK-NOT: flow.dispatch
func.func @few_destinations(%x: tensor<64xf32>, %v: tensor<100000xf32>, %i: tensor<100000xi64>) -> tensor<64xf32> {
  %0 = "tmi.scatter"(%x, %v, %i) {axes = [[0]], combine = "add", indices = [{bounds = "error", wraps = true}], shape = [100000]} : (tensor<64xf32>, tensor<100000xf32>, tensor<100000xi64>) -> tensor<64xf32>
  return %0 : tensor<64xf32>
}

// Single floats are added by atomics, where the device has those.
// CHECK-LABEL: @float_atomics$queued(
// CHECK: flow.dispatch @tmi_copy_map_
// METAL: flow.dispatch @tmi_copy_atomic_
// VULKAN: flow.dispatch @tmi_copy_count_digits_
// VULKAN: flow.dispatch @tmi_copy_place_digits_
// VULKAN: flow.dispatch @tmi_copy_sum_runs_
// VULKAN: flow.dispatch @tmi_copy_carry_runs_
// CPU: flow.dispatch @tmi_copy_check_
// CPU: flow.dispatch @tmi_copy_in_order_
// CHECK-NOT: flow.dispatch
func.func @float_atomics(%x: tensor<90000xf32>, %v: tensor<1000xf32>, %i: tensor<1000xi64>) -> tensor<90000xf32> {
  %0 = "tmi.scatter"(%x, %v, %i) {axes = [[0]], combine = "add", indices = [{bounds = "error", wraps = true}], shape = [1000]} : (tensor<90000xf32>, tensor<1000xf32>, tensor<1000xi64>) -> tensor<90000xf32>
  return %0 : tensor<90000xf32>
}

// Many wide rows are sorted, and a thread walks a block of them.
// CHECK-LABEL: @wide_rows$queued(
// CHECK: flow.dispatch @tmi_copy_map_
// GPU: flow.dispatch @tmi_copy_count_digits_
// GPU: flow.dispatch @tmi_copy_place_digits_
// GPU: flow.dispatch @tmi_copy_walk_runs_
// GPU: flow.dispatch @tmi_copy_carry_runs_
// CPU: flow.dispatch @tmi_copy_check_
// CPU: flow.dispatch @tmi_copy_in_order_
// CHECK-NOT: flow.dispatch
func.func @wide_rows(%x: tensor<50000x768xf32>, %v: tensor<20000x768xf32>, %i: tensor<20000xi64>) -> tensor<50000x768xf32> {
  %0 = "tmi.scatter"(%x, %v, %i) {axes = [[0], 1], combine = "add", indices = [{bounds = "error", wraps = true}], shape = [20000, 768]} : (tensor<50000x768xf32>, tensor<20000x768xf32>, tensor<20000xi64>) -> tensor<50000x768xf32>
  return %0 : tensor<50000x768xf32>
}

// Where most rows of the target get updates, each row is a segment with threads of its own.
// CHECK-LABEL: @busy_rows$queued(
// CHECK: flow.dispatch @tmi_copy_map_
// GPU: flow.dispatch @tmi_copy_count_digits_
// GPU: flow.dispatch @tmi_copy_place_digits_
// GPU: flow.dispatch @tmi_copy_find_runs_
// GPU: flow.dispatch @tmi_copy_sum_blocks_
// GPU: flow.dispatch @tmi_copy_sum_segments_
// CPU: flow.dispatch @tmi_copy_check_
// CPU: flow.dispatch @tmi_copy_in_order_
// CHECK-NOT: flow.dispatch
func.func @busy_rows(%x: tensor<200x768xf32>, %v: tensor<20000x768xf32>, %i: tensor<20000xi64>) -> tensor<200x768xf32> {
  %0 = "tmi.scatter"(%x, %v, %i) {axes = [[0], 1], combine = "add", indices = [{bounds = "error", wraps = true}], shape = [20000, 768]} : (tensor<200x768xf32>, tensor<20000x768xf32>, tensor<20000xi64>) -> tensor<200x768xf32>
  return %0 : tensor<200x768xf32>
}

// A deterministic write keeps the last update. A few keys are ranked, not sorted by digits.
// CHECK-LABEL: @last_wins$queued(
// CHECK: flow.dispatch @tmi_copy_map_
// GPU: flow.dispatch @tmi_copy_keys_
// GPU: flow.dispatch @tmi_copy_rank_
// GPU: flow.dispatch @tmi_copy_last_wins_
// CPU: flow.dispatch @tmi_copy_check_
// CPU: flow.dispatch @tmi_copy_in_order_
// CHECK-NOT: flow.dispatch
func.func @last_wins(%x: tensor<90x64xf32>, %v: tensor<30x64xf32>, %i: tensor<30xi64>) -> tensor<90x64xf32> {
  %0 = "tmi.scatter"(%x, %v, %i) {axes = [[0], 1], combine = "replace", deterministic = true, indices = [{bounds = "error", wraps = true}], shape = [30, 64]} : (tensor<90x64xf32>, tensor<30x64xf32>, tensor<30xi64>) -> tensor<90x64xf32>
  return %0 : tensor<90x64xf32>
}

// Where the choice depends on a dynamic size, the program holds both.
// CHECK-LABEL: @dynamic_target$queued(
// CHECK: flow.dispatch @tmi_copy_map_
// CHECK: flow.dispatch @tmi_copy_table_
// CHECK: flow.dispatch @tmi_copy_merge_
// CPU: flow.dispatch @tmi_copy_check_
// GPU: flow.dispatch @tmi_copy_atomic_
// CPU: flow.dispatch @tmi_copy_in_order_
// CHECK-NOT: flow.dispatch
func.func @dynamic_target(%x: tensor<?xi32>, %v: tensor<100000xi32>, %i: tensor<100000xi64>) -> tensor<?xi32> {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : tensor<?xi32>
  %0 = "tmi.scatter"(%x, %v, %i, %n) {axes = [[0]], combine = "add", indices = [{bounds = "error", wraps = true}], shape = [100000]} : (tensor<?xi32>, tensor<100000xi32>, tensor<100000xi64>, index) -> tensor<?xi32>
  return %0 : tensor<?xi32>
}

// A small target with wide rows takes atomics where floats have them, and else a table.
// CHECK-LABEL: @few_wide_rows$queued(
// METAL: flow.dispatch @tmi_copy_atomic_
// VULKAN: flow.dispatch @tmi_copy_table_
func.func @few_wide_rows(%x: tensor<256x64xf32>, %v: tensor<90000x64xf32>, %i: tensor<90000xi64>) -> tensor<256x64xf32> {
  %0 = "tmi.scatter"(%x, %v, %i) {axes = [[0], 1], combine = "add", indices = [{bounds = "error", wraps = true}], shape = [90000, 64]} : (tensor<256x64xf32>, tensor<90000x64xf32>, tensor<90000xi64>) -> tensor<256x64xf32>
  return %0 : tensor<256x64xf32>
}
