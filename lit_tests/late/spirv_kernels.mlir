// RUN: torch-mlir-opt %s --tmi-finish-spirv | FileCheck %s

// In our kernels, an atomic has no fence, and an offset is divided by shifting.
// CHECK: spirv.AtomicIAdd <Device> <None>
// CHECK-NOT: spirv.SDiv
// CHECK: spirv.ShiftRightArithmetic
spirv.module Logical GLSL450 {
  spirv.func @tmi_kernel(%at: !spirv.ptr<i32, StorageBuffer>, %n: i32, %offset: i64) -> i64 "None" {
    %old = spirv.AtomicIAdd <Device> <AcquireRelease> %at, %n : !spirv.ptr<i32, StorageBuffer>
    %four = spirv.Constant 4 : i64
    %0 = spirv.SDiv %offset, %four : i64
    spirv.ReturnValue %0 : i64
  }
}
