// RUN: torch-mlir-opt %s --torch-lower-indexing --canonicalize --cse --tmi-raise-portable -o %t
// RUN: FileCheck %s < %t
// RUN: not grep -E "tm_tensor|cf.assert|tmi.guard" %t

// Our own scatter comes back as the op that it was made from, with its check inside it again.
// CHECK-LABEL: func.func @ours(
// CHECK-NOT: tmi.check
// CHECK: "tmi.scatter"{{.*}}axes = [0, [1], 2], combine = "add", indices = [{bounds = "error", wraps = true}], op = "index_put"
func.func @ours(%x: !torch.vtensor<[2,?,4],f32>, %i: !torch.vtensor<[?],si64>, %v: !torch.vtensor<[4],f32>) -> !torch.vtensor<[2,?,4],f32> {
  %all = torch.constant.none
  %yes = torch.constant.bool true
  %at = torch.prim.ListConstruct %all, %i : (!torch.none, !torch.vtensor<[?],si64>) -> !torch.list<optional<vtensor>>
  %0 = torch.aten.index_put %x, %at, %v, %yes : !torch.vtensor<[2,?,4],f32>, !torch.list<optional<vtensor>>, !torch.vtensor<[4],f32>, !torch.bool -> !torch.vtensor<[2,?,4],f32>
  return %0 : !torch.vtensor<[2,?,4],f32>
}

// So does a selection, from its scan and its scatter.
// CHECK-LABEL: func.func @selection(
// CHECK: "tmi.count"
// CHECK-NOT: "tmi.count"
// CHECK: "tmi.compact"
func.func @selection(%x: !torch.vtensor<[90,900],f32>, %m: !torch.vtensor<[90,900],i1>) -> !torch.vtensor<[?],f32> {
  %0 = torch.aten.masked_select %x, %m : !torch.vtensor<[90,900],f32>, !torch.vtensor<[90,900],i1> -> !torch.vtensor<[?],f32>
  return %0 : !torch.vtensor<[?],f32>
}

// Of anyone else's scatter, each column of the table is an index, and the region is the combiner.
// CHECK-LABEL: func.func @foreign(
// CHECK: tensor.extract_slice {{.*}} tensor<3x1xi32> to tensor<3xi32>
// CHECK: "tmi.scatter"{{.*}}axes = [1, [0]], combine = "maximum"{{.*}}unsigned = [0, 1]
func.func @foreign(%x: tensor<4x5xi8>, %i: tensor<3x1xi32>, %v: tensor<3x4x1xi8>) -> tensor<4x5xi8> {
  %0 = tm_tensor.scatter {dimension_map = array<i64: 1>} unique_indices(false) ins(%v, %i : tensor<3x4x1xi8>, tensor<3x1xi32>) outs(%x : tensor<4x5xi8>) {
  ^bb0(%new: i8, %old: i8):
    %larger = arith.maxui %new, %old : i8
    tm_tensor.yield %larger : i8
  } -> tensor<4x5xi8>
  return %0 : tensor<4x5xi8>
}
