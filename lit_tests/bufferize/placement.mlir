// RUN: torch-mlir-opt %s --torch-indexing-to-tmi --tmi-to-iree-input=fresh-results --tmi-place-buffers | FileCheck %s

!m = !torch.tensor<[8,4],f32>
!x = !torch.vtensor<[8,4],f32>
!r = !torch.vtensor<[2,4],f32>
!i = !torch.vtensor<[2],si64>
!l = !torch.list<vtensor>
!k = !torch.vtensor<[8,4],i1>

// The writes that lead to an argument's final contents happen in the caller's buffer.
// CHECK-LABEL: @owned$async(
// CHECK: %[[X:.+]] = hal.tensor.import {{.*}} %arg0
// CHECK-NOT: tmi.compute
// CHECK: "tmi.scatter"(%[[X]],
// CHECK-NOT: hal.tensor.alias
func.func @owned(%m: !m, %i: !i, %v: !r) {
  %no = torch.constant.bool false
  %x = torch.copy.to_vtensor %m : !x
  %at = torch.prim.ListConstruct %i : (!i) -> !l
  %0 = torch.aten.index_put %x, %at, %v, %no : !x, !l, !r, !torch.bool -> !x
  torch.overwrite.tensor.contents %0 overwrites %m : !x, !m
  return
}

// Any other argument is copied first. A second write then takes over that copy.
// CHECK-LABEL: @not_owned$async(
// CHECK: %[[COPY:.+]] = "tmi.compute"{{.*}}pinned = true
// CHECK: %[[FIRST:.+]] = "tmi.scatter"(%[[COPY]],
// CHECK-NOT: tmi.compute
// CHECK: "tmi.scatter"(%[[FIRST]],
// CHECK-NOT: tmi.result
func.func @not_owned(%x: !x, %i: !i, %v: !r) -> !x {
  %yes = torch.constant.bool true
  %at = torch.prim.ListConstruct %i : (!i) -> !l
  %0 = torch.aten.index_put %x, %at, %v, %yes : !x, !l, !r, !torch.bool -> !x
  %1 = torch.aten.index_put %0, %at, %v, %yes : !x, !l, !r, !torch.bool -> !x
  return %1 : !x
}

// New contents that no write of ours made are assigned to the argument.
// CHECK-LABEL: @written_back$async(
// CHECK: "tmi.assign"
func.func @written_back(%m: !m, %y: !x) {
  %0 = torch.aten.neg %y : !x -> !x
  torch.overwrite.tensor.contents %0 overwrites %m : !x, !m
  return
}

// A masked write to a tensor that must stay as it is needs no copy: it is one elementwise kernel.
// CHECK-LABEL: @select$async(
// CHECK-NOT: tmi.assign
// CHECK: "tmi.compute"
// CHECK-NOT: tmi.assign
func.func @select(%x: !x, %k: !k) -> !x {
  %c0 = torch.constant.int 0
  %0 = torch.aten.masked_fill.Scalar %x, %k, %c0 : !x, !k, !torch.int -> !x
  return %0 : !x
}

// A result that is an argument keeps its copy.
// CHECK-LABEL: @returns_argument$async(
// CHECK: "tmi.result"
func.func @returns_argument(%x: !x) -> !x {
  return %x : !x
}
