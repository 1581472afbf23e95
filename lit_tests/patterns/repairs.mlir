// RUN: torch-mlir-opt %s --torch-indexing-to-tmi | FileCheck %s

// 16-bit terms are added in float32, and rounded once.
// CHECK-LABEL: @half_sum
// CHECK: "tmi.reduce"({{.*}} : (tensor<5000xf32>) -> tensor<f32>
// CHECK: arith.truncf
func.func @half_sum(%x: !torch.vtensor<[5000],f16>) -> !torch.vtensor<[],f16> {
  %none = torch.constant.none
  %0 = torch.aten.sum %x, %none : !torch.vtensor<[5000],f16>, !torch.none -> !torch.vtensor<[],f16>
  return %0 : !torch.vtensor<[],f16>
}

// A Python number is not rounded to float16 before a product.
// CHECK-LABEL: @half_times_a_number
// CHECK: torch.aten.mul.Scalar {{.*}} -> !torch.vtensor<[4],f32>
func.func @half_times_a_number(%x: !torch.vtensor<[4],f16>) -> !torch.vtensor<[4],f16> {
  %large = torch.constant.float 65536.0
  %0 = torch.aten.mul.Scalar %x, %large : !torch.vtensor<[4],f16>, !torch.float -> !torch.vtensor<[4],f16>
  return %0 : !torch.vtensor<[4],f16>
}

// A roll is a read, so its shift may be of any size.
// CHECK-LABEL: @roll
// CHECK: tmi.gather
// CHECK-NOT: torch.aten.roll
func.func @roll(%x: !torch.vtensor<[4],f32>) -> !torch.vtensor<[4],f32> {
  %zero = torch.constant.int 0
  %six = torch.constant.int 6
  %shifts = torch.prim.ListConstruct %six : (!torch.int) -> !torch.list<int>
  %dims = torch.prim.ListConstruct %zero : (!torch.int) -> !torch.list<int>
  %0 = torch.aten.roll %x, %shifts, %dims : !torch.vtensor<[4],f32>, !torch.list<int>, !torch.list<int> -> !torch.vtensor<[4],f32>
  return %0 : !torch.vtensor<[4],f32>
}

// A position that a tensor holds stays on the device, and is checked there.
// CHECK-LABEL: @held_position
// CHECK: "tmi.gather"{{.*}}bounds = "error"
func.func @held_position(%x: !torch.vtensor<[4,3],f32>, %i: !torch.vtensor<[],si64>) -> !torch.vtensor<[3],f32> {
  %zero = torch.constant.int 0
  %n = torch.aten.item %i : !torch.vtensor<[],si64> -> !torch.int
  %0 = torch.aten.select.int %x, %zero, %n : !torch.vtensor<[4,3],f32>, !torch.int, !torch.int -> !torch.vtensor<[3],f32>
  return %0 : !torch.vtensor<[3],f32>
}

// What torch-mlir gets right is left to it.
// CHECK-LABEL: @left_alone
// CHECK-NEXT: torch.aten.mul.Tensor %arg0, %arg0
func.func @left_alone(%x: !torch.vtensor<[4],f32>) -> !torch.vtensor<[4],f32> {
  %0 = torch.aten.mul.Tensor %x, %x : !torch.vtensor<[4],f32>, !torch.vtensor<[4],f32> -> !torch.vtensor<[4],f32>
  return %0 : !torch.vtensor<[4],f32>
}
