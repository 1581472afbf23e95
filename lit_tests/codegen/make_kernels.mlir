// RUN: torch-mlir-opt %s --torch-tune-indexing="target=metal index-bits=32 late-passes=false" | FileCheck %s
// RUN: not torch-mlir-opt %s --pass-pipeline='builtin.module(func.func(torch-tune-indexing))' 2>&1 | FileCheck %s --check-prefix=NESTED
// NESTED: torch-tune-indexing runs on the top-level module, not on each 'func.func'

// The module describes its device, and holds what the runtime must know.
// CHECK: hal.device.targets
// CHECK-SAME: tmi.faults = ["index_select: index {value} is out of bounds

// A gather is one kernel, which checks as it reads. The wrapper fails if it reports.
// CHECK-LABEL: @read$queued(
// CHECK: flow.dispatch @tmi_index_select_gather
// CHECK-NOT: flow.dispatch
// CHECK: @read(
// CHECK: cf.assert {{.*}}out of bounds
func.func @read(%x: !torch.vtensor<[8,4],f32>, %i: !torch.vtensor<[2],si64>) -> !torch.vtensor<[2,4],f32> {
  %c0 = torch.constant.int 0
  %0 = torch.aten.index_select %x, %c0, %i : !torch.vtensor<[8,4],f32>, !torch.int, !torch.vtensor<[2],si64> -> !torch.vtensor<[2,4],f32>
  return %0 : !torch.vtensor<[2,4],f32>
}

// A mask is packed and counted, the counts are scanned, and the set elements are moved.
// CHECK-LABEL: @selection$queued(
// CHECK: flow.dispatch @tmi_masked_select_count
// CHECK: flow.dispatch @tmi_masked_select_scan
// CHECK: flow.dispatch @tmi_masked_select_compact
func.func @selection(%x: !torch.vtensor<[900],f32>, %m: !torch.vtensor<[900],i1>) -> !torch.vtensor<[?],f32> {
  %0 = torch.aten.masked_select %x, %m : !torch.vtensor<[900],f32>, !torch.vtensor<[900],i1> -> !torch.vtensor<[?],f32>
  return %0 : !torch.vtensor<[?],f32>
}

// A masked write in place is one kernel. Its dynamic size must fit 32-bit addresses.
// CHECK-LABEL: @fill$queued(
// CHECK: cf.assert {{.*}}index-bits=64
// CHECK: flow.dispatch @tmi_masked_fill_select
func.func @fill(%m: !torch.tensor<[?],f32>, %k: !torch.vtensor<[],i1>) {
  %c0 = torch.constant.int 0
  %x = torch.copy.to_vtensor %m : !torch.vtensor<[?],f32>
  %0 = torch.aten.masked_fill.Scalar %x, %k, %c0 : !torch.vtensor<[?],f32>, !torch.vtensor<[],i1>, !torch.int -> !torch.vtensor<[?],f32>
  torch.overwrite.tensor.contents %0 overwrites %m : !torch.vtensor<[?],f32>, !torch.tensor<[?],f32>
  return
}

// An op inside a branch gets its kernel there.
// CHECK-LABEL: @branch$queued(
// CHECK: scf.if
// CHECK: flow.dispatch @tmi_index_select_gather
// CHECK: hal.fence.await
// CHECK: } else {
func.func @branch(%p: !torch.bool, %x: !torch.vtensor<[8],f32>, %i: !torch.vtensor<[8],si64>) -> !torch.vtensor<[8],f32> {
  %c0 = torch.constant.int 0
  %0 = torch.prim.If %p -> (!torch.vtensor<[8],f32>) {
    %1 = torch.aten.index_select %x, %c0, %i : !torch.vtensor<[8],f32>, !torch.int, !torch.vtensor<[8],si64> -> !torch.vtensor<[8],f32>
    torch.prim.If.yield %1 : !torch.vtensor<[8],f32>
  } else {
    torch.prim.If.yield %x : !torch.vtensor<[8],f32>
  }
  return %0 : !torch.vtensor<[8],f32>
}
