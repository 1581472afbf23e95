// RUN: torch-mlir-opt %s --torch-indexing-to-tmi --tmi-to-iree-input="target=metal fresh-results" | FileCheck %s

// All but our ops is lowered. Nothing is left in float64, and the result is marked.
// CHECK-LABEL: util.func public @deviation$async(
// CHECK-NOT: {{f64|torch\.}}
// CHECK: "tmi.gather"
// CHECK: "tmi.result"
func.func @deviation(%x: !torch.vtensor<[8,4],f32>, %i: !torch.vtensor<[3],si64>) -> !torch.vtensor<[3],f32> {
  %c0 = torch.constant.int 0
  %c1 = torch.constant.int 1
  %no = torch.constant.bool false
  %dims = torch.prim.ListConstruct %c1 : (!torch.int) -> !torch.list<int>
  %v = torch.aten.var.dim %x, %dims, %no, %no : !torch.vtensor<[8,4],f32>, !torch.list<int>, !torch.bool, !torch.bool -> !torch.vtensor<[8],f32>
  %0 = torch.aten.index_select %v, %c0, %i : !torch.vtensor<[8],f32>, !torch.int, !torch.vtensor<[3],si64> -> !torch.vtensor<[3],f32>
  return %0 : !torch.vtensor<[3],f32>
}
