// RUN: torch-mlir-opt %s --tmi-decide-on-bits | FileCheck %s

// A comparison and a selection of floats become those of integers.
// CHECK-NOT: spirv.FOrd
// CHECK: spirv.SLessThan
// CHECK: %[[BITS:.*]] = spirv.Select {{.*}} : i1, i32
// CHECK: spirv.Bitcast {{.*}} : i32 to f32
// CHECK-NEXT: spirv.ReturnValue
spirv.module Logical GLSL450 {
  spirv.func @least(%a: f32, %b: f32) -> f32 "None" {
    %less = spirv.FOrdLessThan %a, %b : f32
    %0 = spirv.Select %less, %a, %b : i1, f32
    spirv.ReturnValue %0 : f32
  }
}
