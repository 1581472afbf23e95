// RUN: iree-compile %s --iree-hal-target-device=metal --compile-to=executable-targets \
// RUN:   | torch-mlir-opt --tmi-keep-argument-slots | FileCheck %s

// The store to binding 1 folds away, so the shader loads from that binding to keep its slot.
// CHECK: spirv.GlobalVariable @copy_unused_1 bind(0, 1)
// CHECK-NOT: _unused_
// CHECK: spirv.func @copy
// CHECK-NEXT: spirv.mlir.addressof @copy_unused_1
// CHECK: spirv.Load
!words = memref<64xi32>
!tensor = tensor<64xi32>
stream.executable private @kernels {
  stream.executable.export public @copy workgroups() -> (index, index, index) {
    %one = arith.constant 1 : index
    stream.return %one, %one, %one : index, index, index
  }
  builtin.module {
    func.func @copy(%in: !stream.binding, %status: !stream.binding, %out: !stream.binding) attributes {
        translation_info = #iree_codegen.translation_info<
          pipeline = #iree_codegen.no_pipeline workgroup_size = [64, 1, 1] subgroup_size = 32>} {
      %c0 = arith.constant 0 : index
      %c64 = arith.constant 64 : index
      %source = stream.binding.subspan %in[%c0] : !stream.binding -> !words
      %report = stream.binding.subspan %status[%c0] : !stream.binding -> !words
      %target = stream.binding.subspan %out[%c0] : !stream.binding -> !words
      %thread = gpu.thread_id x upper_bound 64
      %value = memref.load %source[%thread] : !words
      %is_outside = arith.cmpi uge, %thread, %c64 : index
      scf.if %is_outside {
        memref.store %value, %report[%c0] : !words
      }
      memref.store %value, %target[%thread] : !words
      return
    }
  }
}
util.func public @main(%in: !tensor, %status: !tensor, %out: !tensor) -> (!tensor, !tensor) {
  %r:2 = flow.dispatch @kernels::@copy(%in, %status, %out) : (!tensor, !tensor, !tensor) -> (%status, %out)
  util.return %r#0, %r#1 : !tensor, !tensor
}
