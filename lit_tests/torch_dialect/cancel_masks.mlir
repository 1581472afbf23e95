// RUN: torch-mlir-opt %s --torch-cancel-masks | FileCheck %s

!x = !torch.vtensor<[5,4],f32>
!m = !torch.vtensor<[5,4],i1>
!s = !torch.vtensor<[?],f32>

// In `x[m] = -x[m]` the work moves to the whole tensor, and the read of unknown size is gone.
// CHECK-LABEL: func.func @negate(
// CHECK-NOT: torch.aten.index.Tensor
// CHECK: torch.aten.neg %arg0 : !torch.vtensor<[5,4],f32>
// CHECK: "torch.aten.index_put.aligned"
func.func @negate(%x: !x, %m: !m) -> !x {
  %no = torch.constant.bool false
  %at = torch.prim.ListConstruct %m : (!m) -> !torch.list<vtensor>
  %old = torch.aten.index.Tensor %x, %at : !x, !torch.list<vtensor> -> !s
  %new = torch.aten.neg %old : !s -> !s
  %0 = torch.aten.index_put %x, %at, %new, %no : !x, !torch.list<vtensor>, !s, !torch.bool -> !x
  return %0 : !x
}
