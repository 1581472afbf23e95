// RUN: torch-mlir-opt %s --torch-indexing-to-tmi --tmi-to-iree-input --tmi-share-work | FileCheck %s

// One mask is scanned once for all that it selects.
// CHECK-LABEL: @one_mask
// CHECK: "tmi.count"
// CHECK-NOT: "tmi.count"
// CHECK: return
func.func @one_mask(%x: !torch.vtensor<[9],f32>, %y: !torch.vtensor<[9],f32>, %m: !torch.vtensor<[9],i1>) -> (!torch.vtensor<[?],f32>, !torch.vtensor<[?],f32>) {
  %0 = torch.aten.masked_select %x, %m : !torch.vtensor<[9],f32>, !torch.vtensor<[9],i1> -> !torch.vtensor<[?],f32>
  %1 = torch.aten.masked_select %y, %m : !torch.vtensor<[9],f32>, !torch.vtensor<[9],i1> -> !torch.vtensor<[?],f32>
  return %0, %1 : !torch.vtensor<[?],f32>, !torch.vtensor<[?],f32>
}

// An index is checked by the first op that uses it.
// CHECK-LABEL: @one_index
// CHECK: "tmi.gather"{{.*}}indices = [{bounds = "error", wraps = false}]
// CHECK: "tmi.gather"{{.*}}verified = true
func.func @one_index(%x: !torch.vtensor<[9],f32>, %y: !torch.vtensor<[9],f32>, %i: !torch.vtensor<[4],si64>) -> (!torch.vtensor<[4],f32>, !torch.vtensor<[4],f32>) {
  %c0 = torch.constant.int 0
  %0 = torch.aten.index_select %x, %c0, %i : !torch.vtensor<[9],f32>, !torch.int, !torch.vtensor<[4],si64> -> !torch.vtensor<[4],f32>
  %1 = torch.aten.index_select %y, %c0, %i : !torch.vtensor<[9],f32>, !torch.int, !torch.vtensor<[4],si64> -> !torch.vtensor<[4],f32>
  return %0, %1 : !torch.vtensor<[4],f32>, !torch.vtensor<[4],f32>
}

// `x[keys.argsort()[:3]]`: the sort keeps three, and its positions need no check.
// CHECK-LABEL: @from_a_sort
// CHECK: "tmi.sort"{{.*}}keep = 3 : i64
// CHECK: "tmi.gather"{{.*}}bounds = "unchecked"
func.func @from_a_sort(%x: !torch.vtensor<[9],f32>, %keys: !torch.vtensor<[9],f32>) -> !torch.vtensor<[3],f32> {
  %c0 = torch.constant.int 0
  %c1 = torch.constant.int 1
  %c3 = torch.constant.int 3
  %no = torch.constant.bool false
  %0 = torch.aten.argsort %keys, %c0, %no : !torch.vtensor<[9],f32>, !torch.int, !torch.bool -> !torch.vtensor<[9],si64>
  %1 = torch.aten.slice.Tensor %0, %c0, %c0, %c3, %c1 : !torch.vtensor<[9],si64>, !torch.int, !torch.int, !torch.int, !torch.int -> !torch.vtensor<[3],si64>
  %2 = torch.aten.index_select %x, %c0, %1 : !torch.vtensor<[9],f32>, !torch.int, !torch.vtensor<[3],si64> -> !torch.vtensor<[3],f32>
  return %2 : !torch.vtensor<[3],f32>
}
