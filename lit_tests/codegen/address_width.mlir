// RUN: torch-mlir-opt %s --torch-tune-indexing="target=metal index-bits=64 late-passes=false" | FileCheck %s --check-prefix=BOTH
// RUN: torch-mlir-opt %s --torch-tune-indexing="target=metal index-bits=32 late-passes=false" | FileCheck %s --check-prefix=NARROW

// Where a dynamic size may need 64-bit addresses, the kernel has its body twice. A call whose
// tensors are small enough takes the one with 32-bit addresses.
// BOTH-LABEL: func.func @tmi_copy_gather_
// BOTH: %[[LIMIT:.+]] = arith.constant 2130706432 : i64
// BOTH: arith.cmpi slt, %{{.+}}, %[[LIMIT]] : i64
// BOTH: scf.if
// BOTH: arith.muli {{.+}} : i32
// BOTH: memref.store
// BOTH: arith.muli {{.+}} : i64
// BOTH: memref.store

// With 32 bits promised, it has only that body.
// NARROW-LABEL: func.func @tmi_copy_gather_
// NARROW: memref.store
// NARROW-NOT: memref.store %{{.+}} : memref<?xvector
func.func @rows(%x: tensor<50x128xf32>, %i: tensor<?xi64>) -> tensor<?x128xf32> {
  %zero = arith.constant 0 : index
  %n = tensor.dim %i, %zero : tensor<?xi64>
  %0 = "tmi.gather"(%x, %i, %n, %n) {shape = ["?", 128], axes = [[0], 1], indices = [{bounds = "clip", wraps = true}]}
      : (tensor<50x128xf32>, tensor<?xi64>, index, index) -> tensor<?x128xf32>
  return %0 : tensor<?x128xf32>
}
