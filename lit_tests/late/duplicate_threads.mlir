// RUN: torch-mlir-opt %s --tmi-drop-threads | FileCheck %s

// The shader never asks for its thread's y, so the group keeps one thread along y.
// CHECK: workgroup_size = [2 : index, 1 : index, 1 : index]
// CHECK: "LocalSize", 2, 1, 1
hal.executable private @kernels {
  hal.executable.variant public @spirv target(<"vulkan-spirv", "vulkan-spirv-fb">) {
    hal.executable.export public @kernel ordinal(0)
        layout(#hal.pipeline.layout<bindings = [#hal.pipeline.binding<storage_buffer>]>)
        <workgroup_size = [2 : index, 4 : index, 1 : index]>
    builtin.module {
      spirv.module Logical GLSL450 {
        spirv.GlobalVariable @LocalInvocationId built_in("LocalInvocationId") : !spirv.ptr<vector<3xi32>, Input>
        spirv.func @kernel() "None" {
          %ids = spirv.mlir.addressof @LocalInvocationId : !spirv.ptr<vector<3xi32>, Input>
          %xyz = spirv.Load "Input" %ids : vector<3xi32>
          %x = spirv.CompositeExtract %xyz[0 : i32] : vector<3xi32>
          spirv.Return
        }
        spirv.ExecutionMode @kernel "LocalSize", 2, 4, 1
      }
    }
  }
}
