// RUN: torch-mlir-opt %s --torch-indexing-to-tmi --tmi-to-iree-input --tmi-place-buffers | FileCheck %s

!m = !torch.tensor<[8,4],f32>
!x = !torch.vtensor<[8,4],f32>
!r = !torch.vtensor<[2,4],f32>
!i = !torch.vtensor<[2],si64>
!l = !torch.list<vtensor>
!k = !torch.vtensor<[8,4],i1>

// An earlier read gets a kernel of its own, so that it is not fused into the write.
// CHECK-LABEL: @read_before$async(
// CHECK: "tmi.gather"{{.*}}pinned = true
// CHECK-NEXT: "tmi.scatter"
func.func @read_before(%m: !m, %i: !i, %j: !i) {
  %no = torch.constant.bool false
  %c0 = torch.constant.int 0
  %x = torch.copy.to_vtensor %m : !x
  %v = torch.aten.index_select %x, %c0, %j : !x, !torch.int, !i -> !r
  %at = torch.prim.ListConstruct %i : (!i) -> !l
  %0 = torch.aten.index_put %x, %at, %v, %no : !x, !l, !r, !torch.bool -> !x
  torch.overwrite.tensor.contents %0 overwrites %m : !x, !m
  return
}

// The write itself reads a part of its target: only that part is copied.
// CHECK-LABEL: @source_overlaps$async(
// CHECK: %[[PART:.+]] = "tmi.compute"{{.*}} -> tensor<2x4xf32>
// CHECK-NEXT: "tmi.scatter"(%{{.+}}, %[[PART]],
func.func @source_overlaps(%m: !m, %i: !i) {
  %no = torch.constant.bool false
  %c0 = torch.constant.int 0
  %c1 = torch.constant.int 1
  %c2 = torch.constant.int 2
  %x = torch.copy.to_vtensor %m : !x
  %v = torch.aten.slice.Tensor %x, %c0, %c0, %c2, %c1 : !x, !torch.int, !torch.int, !torch.int, !torch.int -> !r
  %at = torch.prim.ListConstruct %i : (!i) -> !l
  %0 = torch.aten.index_put %x, %at, %v, %no : !x, !l, !r, !torch.bool -> !x
  torch.overwrite.tensor.contents %0 overwrites %m : !x, !m
  return
}

// In `x[x < 0] = 0` each thread reads the element that it writes, so nothing is copied.
// CHECK-LABEL: @in_step$async(
// CHECK-NOT: tmi.compute
// CHECK: "tmi.assign"
func.func @in_step(%m: !m) {
  %c0 = torch.constant.int 0
  %x = torch.copy.to_vtensor %m : !x
  %k = torch.aten.lt.Scalar %x, %c0 : !x, !torch.int -> !k
  %0 = torch.aten.masked_fill.Scalar %x, %k, %c0 : !x, !k, !torch.int -> !x
  torch.overwrite.tensor.contents %0 overwrites %m : !x, !m
  return
}
