// RUN: torch-mlir-opt %s --torch-indexing-to-tmi="bounds=clip deterministic" | FileCheck %s

// The module lists the user's ops, for `explain`.
// CHECK: tmi.remarks = [{{.*}}op = "index_put", shapes = "f32[2, ?, 4], si64[3], f32[4]"

// `x[:, i] += v`: the plan, the bounds rule and the combiner are attributes of one op.
// CHECK-LABEL: func.func @accumulate(
// CHECK: "tmi.scatter"
// CHECK-SAME: axes = [0, [1], 2], combine = "add", deterministic = true
// CHECK-SAME: indices = [{bounds = "clip", wraps = true}], op = "index_put", remark = 0 : i64, shape = [2, 3, 4]
// CHECK-SAME: (tensor<2x?x4xf32>, tensor<2x3x4xf32>, tensor<3xi64>, index) -> tensor<2x?x4xf32>
func.func @accumulate(%x: !torch.vtensor<[2,?,4],f32>, %i: !torch.vtensor<[3],si64>, %v: !torch.vtensor<[4],f32>) -> !torch.vtensor<[2,?,4],f32> {
  %all = torch.constant.none
  %yes = torch.constant.bool true
  %at = torch.prim.ListConstruct %all, %i : (!torch.none, !torch.vtensor<[3],si64>) -> !torch.list<optional<vtensor>>
  %0 = torch.aten.index_put %x, %at, %v, %yes : !torch.vtensor<[2,?,4],f32>, !torch.list<optional<vtensor>>, !torch.vtensor<[4],f32>, !torch.bool -> !torch.vtensor<[2,?,4],f32>
  return %0 : !torch.vtensor<[2,?,4],f32>
}

// A selection is a count and a compaction. Builtin types have no sign, so the op says it.
// CHECK-LABEL: func.func @selection(
// CHECK: "tmi.count"
// CHECK: "tmi.compact"{{.*}}unsigned = [0, 1, 2]
func.func @selection(%x: !torch.vtensor<[9],ui8>, %m: !torch.vtensor<[9],i1>) -> !torch.vtensor<[?],ui8> {
  %0 = torch.aten.masked_select %x, %m : !torch.vtensor<[9],ui8>, !torch.vtensor<[9],i1> -> !torch.vtensor<[?],ui8>
  return %0 : !torch.vtensor<[?],ui8>
}

// ONNX's OneHot, which gives int32, sets no class for an index out of range.
// CHECK-LABEL: func.func @onnx_one_hot(
// CHECK-NOT: {{tmi.check|arith.minsi}}
// CHECK: return
func.func @onnx_one_hot(%i: !torch.vtensor<[3],f32>, %n: !torch.int) -> !torch.vtensor<[3,?],si32> {
  %0 = torch.aten.one_hot %i, %n : !torch.vtensor<[3],f32>, !torch.int -> !torch.vtensor<[3,?],si32>
  return %0 : !torch.vtensor<[3,?],si32>
}
