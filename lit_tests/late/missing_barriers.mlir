// RUN: torch-mlir-opt %s --tmi-add-barriers | FileCheck %s

// A thread waits before it reads an element that another thread may have written.
// CHECK: spirv.Store "Workgroup"
// CHECK: spirv.ControlBarrier
// CHECK-NEXT: spirv.Load "Workgroup"
!shared = !spirv.ptr<!spirv.array<32 x i32>, Workgroup>
spirv.module Logical GLSL450 {
  spirv.GlobalVariable @LocalInvocationId built_in("LocalInvocationId") : !spirv.ptr<vector<3xi32>, Input>
  spirv.GlobalVariable @shared : !shared
  spirv.func @kernel(%other: i32) "None" {
    %ids = spirv.mlir.addressof @LocalInvocationId : !spirv.ptr<vector<3xi32>, Input>
    %xyz = spirv.Load "Input" %ids : vector<3xi32>
    %x = spirv.CompositeExtract %xyz[0 : i32] : vector<3xi32>
    %all = spirv.mlir.addressof @shared : !shared
    %own = spirv.AccessChain %all[%x] : !shared, i32 -> !spirv.ptr<i32, Workgroup>
    spirv.Store "Workgroup" %own, %x : i32
    %theirs = spirv.AccessChain %all[%other] : !shared, i32 -> !spirv.ptr<i32, Workgroup>
    %read = spirv.Load "Workgroup" %theirs : i32
    spirv.Return
  }
}
