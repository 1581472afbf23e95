// RUN: torch-mlir-opt %s --torch-lower-indexing | FileCheck %s

// Integers are divided as integers, and a constant divisor needs no check.
// CHECK-LABEL: func.func @floor_divide(
// CHECK-NOT: {{cf.assert|arith.sitofp}}
// CHECK: arith.div{{[su]}}i
func.func @floor_divide(%a: !torch.vtensor<[9],si64>) -> !torch.vtensor<[9],si64> {
  %int7 = torch.constant.int 7
  %floor = torch.constant.str "floor"
  %0 = torch.aten.div.Scalar_mode %a, %int7, %floor : !torch.vtensor<[9],si64>, !torch.int, !torch.str -> !torch.vtensor<[9],si64>
  return %0 : !torch.vtensor<[9],si64>
}

// A divisor that is data is checked for zero.
// CHECK-LABEL: func.func @remainder(
// CHECK: cf.assert {{.*}}ZeroDivisionError
// CHECK-NOT: arith.remsi
// CHECK: return
func.func @remainder(%a: !torch.vtensor<[9],si64>, %b: !torch.vtensor<[9],si64>) -> !torch.vtensor<[9],si64> {
  %0 = torch.aten.remainder.Tensor %a, %b : !torch.vtensor<[9],si64>, !torch.vtensor<[9],si64> -> !torch.vtensor<[9],si64>
  return %0 : !torch.vtensor<[9],si64>
}

// `fmod` goes the same way.
// CHECK-LABEL: func.func @fmod(
// CHECK-NOT: torch.aten
// CHECK: arith.div{{[su]}}i
func.func @fmod(%a: !torch.vtensor<[9],si32>) -> !torch.vtensor<[9],si32> {
  %int7 = torch.constant.int 7
  %0 = torch.aten.fmod.Scalar %a, %int7 : !torch.vtensor<[9],si32>, !torch.int -> !torch.vtensor<[9],si32>
  return %0 : !torch.vtensor<[9],si32>
}

// The remainder of floats is exact, by fused multiply-adds.
// CHECK-LABEL: func.func @floats(
// CHECK-COUNT-3: math.fma
func.func @floats(%a: !torch.vtensor<[9],f32>, %b: !torch.vtensor<[9],f32>) -> !torch.vtensor<[9],f32> {
  %0 = torch.aten.remainder.Tensor %a, %b : !torch.vtensor<[9],f32>, !torch.vtensor<[9],f32> -> !torch.vtensor<[9],f32>
  return %0 : !torch.vtensor<[9],f32>
}
