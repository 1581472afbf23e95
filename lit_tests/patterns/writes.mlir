// RUN: torch-mlir-opt %s --torch-lower-indexing -o %t
// RUN: FileCheck %s < %t
// RUN: not grep torch.aten %t

// Each element of the index is one update; the rest of the source is not read.
// CHECK-LABEL: func.func @scatter(
// CHECK: cf.assert {{.*}}"scatter: {{.*}}dimension 0 with size 5"
// CHECK: tm_tensor.scatter {{.*}}ins({{.*}} : tensor<6x1x1xf32>, tensor<6x2xi32>) outs({{.*}} : tensor<5x4xf32>)
// CHECK-NEXT: ^bb0(%[[NEW:[a-z0-9_]+]]: f32, %[[OLD:[a-z0-9_]+]]: f32)
// CHECK-NEXT: tm_tensor.yield %[[NEW]]
func.func @scatter(%x: !torch.vtensor<[5,4],f32>, %i: !torch.vtensor<[2,3],si64>, %v: !torch.vtensor<[2,4],f32>) -> !torch.vtensor<[5,4],f32> {
  %int0 = torch.constant.int 0
  %0 = torch.aten.scatter.src %x, %int0, %i, %v : !torch.vtensor<[5,4],f32>, !torch.int, !torch.vtensor<[2,3],si64>, !torch.vtensor<[2,4],f32> -> !torch.vtensor<[5,4],f32>
  return %0 : !torch.vtensor<[5,4],f32>
}

// A number is the source of every update.
// CHECK-LABEL: func.func @scatter_value(
// CHECK: arith.constant 1.5
// CHECK: tm_tensor.scatter {{.*}}ins({{.*}} : tensor<6x1x1xf32>, tensor<6x2xi32>) outs({{.*}} : tensor<5x4xf32>)
// CHECK-NEXT: ^bb0(%[[NEW:[a-z0-9_]+]]: f32, %[[OLD:[a-z0-9_]+]]: f32)
// CHECK-NEXT: tm_tensor.yield %[[NEW]]
func.func @scatter_value(%x: !torch.vtensor<[5,4],f32>, %i: !torch.vtensor<[2,3],si64>) -> !torch.vtensor<[5,4],f32> {
  %int1 = torch.constant.int 1
  %float1.5 = torch.constant.float 1.5
  %0 = torch.aten.scatter.value %x, %int1, %i, %float1.5 : !torch.vtensor<[5,4],f32>, !torch.int, !torch.vtensor<[2,3],si64>, !torch.float -> !torch.vtensor<[5,4],f32>
  return %0 : !torch.vtensor<[5,4],f32>
}

// `reduce=` picks the region.
// CHECK-LABEL: func.func @scatter_multiply(
// CHECK: tm_tensor.scatter {{.*}}ins({{.*}} : tensor<6x1x1xf32>, tensor<6x2xi32>) outs({{.*}} : tensor<5x4xf32>)
// CHECK-NEXT: ^bb0(%[[NEW:[a-z0-9_]+]]: f32, %[[OLD:[a-z0-9_]+]]: f32)
// CHECK-NEXT: arith.mulf %[[OLD]], %[[NEW]]
func.func @scatter_multiply(%x: !torch.vtensor<[5,4],f32>, %i: !torch.vtensor<[2,3],si64>, %v: !torch.vtensor<[2,4],f32>) -> !torch.vtensor<[5,4],f32> {
  %int0 = torch.constant.int 0
  %multiply = torch.constant.str "multiply"
  %0 = torch.aten.scatter.reduce %x, %int0, %i, %v, %multiply : !torch.vtensor<[5,4],f32>, !torch.int, !torch.vtensor<[2,3],si64>, !torch.vtensor<[2,4],f32>, !torch.str -> !torch.vtensor<[5,4],f32>
  return %0 : !torch.vtensor<[5,4],f32>
}

// `scatter_add` adds.
// CHECK-LABEL: func.func @scatter_add(
// CHECK: cf.assert {{.*}}"scatter_add: {{.*}}dimension 0 with size 5"
// CHECK: tm_tensor.scatter {{.*}}ins({{.*}} : tensor<6x1x1xf32>, tensor<6x2xi32>) outs({{.*}} : tensor<5x4xf32>)
// CHECK-NEXT: ^bb0(%[[NEW:[a-z0-9_]+]]: f32, %[[OLD:[a-z0-9_]+]]: f32)
// CHECK-NEXT: arith.addf %[[OLD]], %[[NEW]]
func.func @scatter_add(%x: !torch.vtensor<[5,4],f32>, %i: !torch.vtensor<[2,3],si64>, %v: !torch.vtensor<[2,4],f32>) -> !torch.vtensor<[5,4],f32> {
  %int-2 = torch.constant.int -2
  %0 = torch.aten.scatter_add %x, %int-2, %i, %v : !torch.vtensor<[5,4],f32>, !torch.int, !torch.vtensor<[2,3],si64>, !torch.vtensor<[2,4],f32> -> !torch.vtensor<[5,4],f32>
  return %0 : !torch.vtensor<[5,4],f32>
}

// Without `include_self`, what is hit is first set to the identity. One check serves both.
// CHECK-LABEL: func.func @without_self(
// CHECK: cf.assert
// CHECK: tm_tensor.scatter {{.*}}ins({{.*}} : tensor<6x1x1xf32>, tensor<6x2xi32>) outs({{.*}} : tensor<5x4xf32>)
// CHECK-NEXT: ^bb0(%[[NEW:[a-z0-9_]+]]: f32, %[[OLD:[a-z0-9_]+]]: f32)
// CHECK-NEXT: tm_tensor.yield %[[NEW]]
// CHECK-NOT: cf.assert
// CHECK: tm_tensor.scatter {{.*}}ins({{.*}} : tensor<6x1x1xf32>, tensor<6x2xi32>) outs({{.*}} : tensor<5x4xf32>)
// CHECK-NEXT: ^bb0(%[[NEW:[a-z0-9_]+]]: f32, %[[OLD:[a-z0-9_]+]]: f32)
// CHECK-NEXT: arith.mulf %[[OLD]], %[[NEW]]
func.func @without_self(%x: !torch.vtensor<[5,4],f32>, %i: !torch.vtensor<[2,3],si64>, %v: !torch.vtensor<[2,4],f32>) -> !torch.vtensor<[5,4],f32> {
  %int0 = torch.constant.int 0
  %prod = torch.constant.str "prod"
  %false = torch.constant.bool false
  %0 = torch.aten.scatter_reduce.two %x, %int0, %i, %v, %prod, %false : !torch.vtensor<[5,4],f32>, !torch.int, !torch.vtensor<[2,3],si64>, !torch.vtensor<[2,4],f32>, !torch.str, !torch.bool -> !torch.vtensor<[5,4],f32>
  return %0 : !torch.vtensor<[5,4],f32>
}

// A mean is a sum over a count.
// CHECK-LABEL: func.func @mean(
// CHECK: tm_tensor.scatter {{.*}}ins({{.*}} : tensor<6x1x1xi32>, tensor<6x2xi32>) outs({{.*}} : tensor<5x4xi32>)
// CHECK: tm_tensor.scatter {{.*}}ins({{.*}} : tensor<6x1x1xf32>, tensor<6x2xi32>) outs({{.*}} : tensor<5x4xf32>)
// CHECK: arith.divf
func.func @mean(%x: !torch.vtensor<[5,4],f32>, %i: !torch.vtensor<[2,3],si64>, %v: !torch.vtensor<[2,4],f32>) -> !torch.vtensor<[5,4],f32> {
  %int0 = torch.constant.int 0
  %mean = torch.constant.str "mean"
  %true = torch.constant.bool true
  %0 = torch.aten.scatter_reduce.two %x, %int0, %i, %v, %mean, %true : !torch.vtensor<[5,4],f32>, !torch.int, !torch.vtensor<[2,3],si64>, !torch.vtensor<[2,4],f32>, !torch.str, !torch.bool -> !torch.vtensor<[5,4],f32>
  return %0 : !torch.vtensor<[5,4],f32>
}

// Unsigned types compare as unsigned.
// CHECK-LABEL: func.func @unsigned_maximum(
// CHECK: tm_tensor.scatter {{.*}}ins({{.*}} : tensor<3x1x4xi8>, tensor<3x1xi32>) outs({{.*}} : tensor<5x4xi8>)
// CHECK: {{arith.maxui|arith.cmpi u}}
// CHECK: tm_tensor.yield
func.func @unsigned_maximum(%x: !torch.vtensor<[5,4],ui8>, %i: !torch.vtensor<[3],si64>, %v: !torch.vtensor<[3,4],ui8>) -> !torch.vtensor<[5,4],ui8> {
  %int0 = torch.constant.int 0
  %amax = torch.constant.str "amax"
  %true = torch.constant.bool true
  %0 = torch.operator "torch.aten.index_reduce"(%x, %int0, %i, %v, %amax, %true) : (!torch.vtensor<[5,4],ui8>, !torch.int, !torch.vtensor<[3],si64>, !torch.vtensor<[3,4],ui8>, !torch.str, !torch.bool) -> !torch.vtensor<[5,4],ui8>
  return %0 : !torch.vtensor<[5,4],ui8>
}

// `alpha` scales the source, and rows move whole.
// CHECK-LABEL: func.func @index_add(
// CHECK: arith.mulf
// CHECK: cf.assert {{.*}}"index_add: {{.*}}dimension 0 with size 5"
// CHECK: tm_tensor.scatter {{.*}}ins({{.*}} : tensor<3x1x4xf32>, tensor<3x1xi32>) outs({{.*}} : tensor<5x4xf32>)
// CHECK-NEXT: ^bb0(%[[NEW:[a-z0-9_]+]]: f32, %[[OLD:[a-z0-9_]+]]: f32)
// CHECK-NEXT: arith.addf %[[OLD]], %[[NEW]]
func.func @index_add(%x: !torch.vtensor<[5,4],f32>, %i: !torch.vtensor<[3],si64>, %v: !torch.vtensor<[3,4],f32>) -> !torch.vtensor<[5,4],f32> {
  %int0 = torch.constant.int 0
  %int2 = torch.constant.int 2
  %0 = torch.operator "torch.aten.index_add"(%x, %int0, %i, %v, %int2) : (!torch.vtensor<[5,4],f32>, !torch.int, !torch.vtensor<[3],si64>, !torch.vtensor<[3,4],f32>, !torch.int) -> !torch.vtensor<[5,4],f32>
  return %0 : !torch.vtensor<[5,4],f32>
}

// `index_copy` does not wrap a negative index.
// CHECK-LABEL: func.func @index_copy(
// CHECK: cf.assert {{.*}}"index_copy: {{.*}}dimension 0 with size 5"
// CHECK-NOT: arith.cmpi slt
// CHECK: tm_tensor.scatter {{.*}}ins({{.*}} : tensor<3x1x4xf32>, tensor<3x1xi32>) outs({{.*}} : tensor<5x4xf32>)
// CHECK-NEXT: ^bb0(%[[NEW:[a-z0-9_]+]]: f32, %[[OLD:[a-z0-9_]+]]: f32)
// CHECK-NEXT: tm_tensor.yield %[[NEW]]
func.func @index_copy(%x: !torch.vtensor<[5,4],f32>, %i: !torch.vtensor<[3],si64>, %v: !torch.vtensor<[3,4],f32>) -> !torch.vtensor<[5,4],f32> {
  %int0 = torch.constant.int 0
  %0 = torch.operator "torch.aten.index_copy"(%x, %int0, %i, %v) : (!torch.vtensor<[5,4],f32>, !torch.int, !torch.vtensor<[3],si64>, !torch.vtensor<[3,4],f32>) -> !torch.vtensor<[5,4],f32>
  return %0 : !torch.vtensor<[5,4],f32>
}

// `index_fill` does.
// CHECK-LABEL: func.func @index_fill(
// CHECK: cf.assert {{.*}}"index_fill: {{.*}}dimension 0 with size 5"
// CHECK: arith.cmpi slt
// CHECK: tm_tensor.scatter {{.*}}ins({{.*}} : tensor<3x1x4xf32>, tensor<3x1xi32>) outs({{.*}} : tensor<5x4xf32>)
// CHECK-NEXT: ^bb0(%[[NEW:[a-z0-9_]+]]: f32, %[[OLD:[a-z0-9_]+]]: f32)
// CHECK-NEXT: tm_tensor.yield %[[NEW]]
func.func @index_fill(%x: !torch.vtensor<[5,4],f32>, %i: !torch.vtensor<[3],si64>) -> !torch.vtensor<[5,4],f32> {
  %int0 = torch.constant.int 0
  %float1.5 = torch.constant.float 1.5
  %0 = torch.operator "torch.aten.index_fill.int_Scalar"(%x, %int0, %i, %float1.5) : (!torch.vtensor<[5,4],f32>, !torch.int, !torch.vtensor<[3],si64>, !torch.float) -> !torch.vtensor<[5,4],f32>
  return %0 : !torch.vtensor<[5,4],f32>
}

// `put` writes to the flattened target.
// CHECK-LABEL: func.func @put(
// CHECK: cf.assert {{.*}}"put: {{.*}}dimension 0 with size 20"
// CHECK: tm_tensor.scatter {{.*}}ins({{.*}} : tensor<6x1xf32>, tensor<6x1xi32>) outs({{.*}} : tensor<20xf32>)
// CHECK-NEXT: ^bb0(%[[NEW:[a-z0-9_]+]]: f32, %[[OLD:[a-z0-9_]+]]: f32)
// CHECK-NEXT: arith.addf %[[OLD]], %[[NEW]]
func.func @put(%x: !torch.vtensor<[5,4],f32>, %i: !torch.vtensor<[2,3],si64>, %v: !torch.vtensor<[6],f32>) -> !torch.vtensor<[5,4],f32> {
  %true = torch.constant.bool true
  %0 = torch.operator "torch.aten.put"(%x, %i, %v, %true) : (!torch.vtensor<[5,4],f32>, !torch.vtensor<[2,3],si64>, !torch.vtensor<[6],f32>, !torch.bool) -> !torch.vtensor<[5,4],f32>
  return %0 : !torch.vtensor<[5,4],f32>
}
