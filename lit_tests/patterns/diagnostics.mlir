// An op that cannot be lowered gets a located error with its shapes, and stays as it was.
// RUN: torch-mlir-opt %s --split-input-file --verify-diagnostics --torch-lower-indexing
// RUN: not torch-mlir-opt %s --split-input-file --torch-lower-indexing --mlir-print-ir-after-failure 2> %t
// RUN: grep 'IR Dump After' %t
// RUN: not grep -E '(linalg|tm_tensor|torch_c|arith)[.]' %t

// Values must broadcast.
func.func @values(%x: !torch.vtensor<[5,4],f32>, %i: !torch.vtensor<[3],si64>, %v: !torch.vtensor<[3,2],f32>) -> !torch.vtensor<[5,4],f32> {
  %indices = torch.prim.ListConstruct %i : (!torch.vtensor<[3],si64>) -> !torch.list<optional<vtensor>>
  %false = torch.constant.bool false
  // expected-error @below {{index_put: values of shape [3, 2] cannot be broadcast to the indexed shape [3, 4]}}
  %0 = torch.aten.index_put %x, %indices, %v, %false : !torch.vtensor<[5,4],f32>, !torch.list<optional<vtensor>>, !torch.vtensor<[3,2],f32>, !torch.bool -> !torch.vtensor<[5,4],f32>
  return %0 : !torch.vtensor<[5,4],f32>
}

// -----

// Only ones may be spare.
func.func @spare(%x: !torch.vtensor<[5,4],f32>, %i: !torch.vtensor<[3],si64>, %v: !torch.vtensor<[2,3,4],f32>) -> !torch.vtensor<[5,4],f32> {
  %indices = torch.prim.ListConstruct %i : (!torch.vtensor<[3],si64>) -> !torch.list<optional<vtensor>>
  %false = torch.constant.bool false
  // expected-error @below {{index_put: values of shape [2, 3, 4] cannot be broadcast}}
  %0 = torch.aten.index_put %x, %indices, %v, %false : !torch.vtensor<[5,4],f32>, !torch.list<optional<vtensor>>, !torch.vtensor<[2,3,4],f32>, !torch.bool -> !torch.vtensor<[5,4],f32>
  return %0 : !torch.vtensor<[5,4],f32>
}

// -----

// Indices must broadcast together.
func.func @indices(%x: !torch.vtensor<[5,4],f32>, %i: !torch.vtensor<[3],si64>, %j: !torch.vtensor<[2],si64>, %v: !torch.vtensor<[],f32>) -> !torch.vtensor<[5,4],f32> {
  %indices = torch.prim.ListConstruct %i, %j : (!torch.vtensor<[3],si64>, !torch.vtensor<[2],si64>) -> !torch.list<optional<vtensor>>
  %false = torch.constant.bool false
  // expected-error @below {{index_put: indexing tensors of shapes [3], [2] cannot be broadcast together}}
  %0 = torch.aten.index_put %x, %indices, %v, %false : !torch.vtensor<[5,4],f32>, !torch.list<optional<vtensor>>, !torch.vtensor<[],f32>, !torch.bool -> !torch.vtensor<[5,4],f32>
  return %0 : !torch.vtensor<[5,4],f32>
}

// -----

// There is at most one index for each dimension.
func.func @too_many(%x: !torch.vtensor<[5,4],f32>, %i: !torch.vtensor<[3],si64>, %v: !torch.vtensor<[],f32>) -> !torch.vtensor<[5,4],f32> {
  %indices = torch.prim.ListConstruct %i, %i, %i : (!torch.vtensor<[3],si64>, !torch.vtensor<[3],si64>, !torch.vtensor<[3],si64>) -> !torch.list<optional<vtensor>>
  %false = torch.constant.bool false
  // expected-error @below {{index_put: too many indices}}
  %0 = torch.aten.index_put %x, %indices, %v, %false : !torch.vtensor<[5,4],f32>, !torch.list<optional<vtensor>>, !torch.vtensor<[],f32>, !torch.bool -> !torch.vtensor<[5,4],f32>
  return %0 : !torch.vtensor<[5,4],f32>
}

// -----

// There is at least one.
func.func @no_tensor(%x: !torch.vtensor<[5,4],f32>, %v: !torch.vtensor<[],f32>) -> !torch.vtensor<[5,4],f32> {
  %none = torch.constant.none
  %indices = torch.prim.ListConstruct %none : (!torch.none) -> !torch.list<optional<vtensor>>
  %false = torch.constant.bool false
  // expected-error @below {{index_put: at least one index must be a tensor, for shape [5, 4]}}
  %0 = torch.aten.index_put %x, %indices, %v, %false : !torch.vtensor<[5,4],f32>, !torch.list<optional<vtensor>>, !torch.vtensor<[],f32>, !torch.bool -> !torch.vtensor<[5,4],f32>
  return %0 : !torch.vtensor<[5,4],f32>
}

// -----

// An index is an integer.
func.func @float_index(%x: !torch.vtensor<[5,4],f32>, %i: !torch.vtensor<[3],f32>, %v: !torch.vtensor<[],f32>) -> !torch.vtensor<[5,4],f32> {
  %indices = torch.prim.ListConstruct %i : (!torch.vtensor<[3],f32>) -> !torch.list<optional<vtensor>>
  %false = torch.constant.bool false
  // expected-error @below {{index_put: an index must be int32 or int64}}
  %0 = torch.aten.index_put %x, %indices, %v, %false : !torch.vtensor<[5,4],f32>, !torch.list<optional<vtensor>>, !torch.vtensor<[],f32>, !torch.bool -> !torch.vtensor<[5,4],f32>
  return %0 : !torch.vtensor<[5,4],f32>
}

// -----

// A mask has the shape of what it covers.
func.func @mask(%x: !torch.vtensor<[5,4],f32>, %m: !torch.vtensor<[3],i1>, %v: !torch.vtensor<[],f32>) -> !torch.vtensor<[5,4],f32> {
  %indices = torch.prim.ListConstruct %m : (!torch.vtensor<[3],i1>) -> !torch.list<optional<vtensor>>
  %false = torch.constant.bool false
  // expected-error @below {{mask of shape [3] does not match the shape [5, 4] at dimension 0}}
  %0 = torch.aten.index_put %x, %indices, %v, %false : !torch.vtensor<[5,4],f32>, !torch.list<optional<vtensor>>, !torch.vtensor<[],f32>, !torch.bool -> !torch.vtensor<[5,4],f32>
  return %0 : !torch.vtensor<[5,4],f32>
}

// -----

// A mask is bool.
func.func @mask_dtype(%x: !torch.vtensor<[5,4],f32>, %m: !torch.vtensor<[4],f32>) -> !torch.vtensor<[?],f32> {
  // expected-error @below {{a mask must be bool, not float32 of shape [4]}}
  %0 = torch.aten.masked_select %x, %m : !torch.vtensor<[5,4],f32>, !torch.vtensor<[4],f32> -> !torch.vtensor<[?],f32>
  return %0 : !torch.vtensor<[?],f32>
}

// -----

// The dtype is one that IREE has.
func.func @complex128(%x: !torch.vtensor<[5],complex<f64>>, %i: !torch.vtensor<[3],si64>) -> !torch.vtensor<[3],complex<f64>> {
  // expected-error @below {{is not supported, in shape [5]}}
  %0 = torch.operator "torch.aten.take"(%x, %i) : (!torch.vtensor<[5],complex<f64>>, !torch.vtensor<[3],si64>) -> !torch.vtensor<[3],complex<f64>>
  return %0 : !torch.vtensor<[3],complex<f64>>
}

// -----

// The declared result is the one that the op gives.
func.func @result(%x: !torch.vtensor<[5,4],f32>, %i: !torch.vtensor<[3],si64>) -> !torch.vtensor<[4],f32> {
  // expected-error @below {{the result is float32 of shape [3]}}
  %0 = torch.operator "torch.aten.take"(%x, %i) : (!torch.vtensor<[5,4],f32>, !torch.vtensor<[3],si64>) -> !torch.vtensor<[4],f32>
  return %0 : !torch.vtensor<[4],f32>
}

// -----

// Only a single value is converted.
func.func @dtype(%x: !torch.vtensor<[5,4],f32>, %i: !torch.vtensor<[3],si64>, %v: !torch.vtensor<[3,4],f16>) -> !torch.vtensor<[5,4],f32> {
  %indices = torch.prim.ListConstruct %i : (!torch.vtensor<[3],si64>) -> !torch.list<optional<vtensor>>
  %false = torch.constant.bool false
  // expected-error @below {{values of shape [3, 4] cannot be written}}
  %0 = torch.aten.index_put %x, %indices, %v, %false : !torch.vtensor<[5,4],f32>, !torch.list<optional<vtensor>>, !torch.vtensor<[3,4],f16>, !torch.bool -> !torch.vtensor<[5,4],f32>
  return %0 : !torch.vtensor<[5,4],f32>
}

// -----

// What picks the lowering must be known.
func.func @not_constant(%x: !torch.vtensor<[5,4],f32>, %i: !torch.vtensor<[3],si64>, %v: !torch.vtensor<[3,4],f32>, %a: !torch.bool) -> !torch.vtensor<[5,4],f32> {
  %indices = torch.prim.ListConstruct %i : (!torch.vtensor<[3],si64>) -> !torch.list<optional<vtensor>>
  // expected-error @below {{`accumulate` must be a constant}}
  %0 = torch.aten.index_put %x, %indices, %v, %a : !torch.vtensor<[5,4],f32>, !torch.list<optional<vtensor>>, !torch.vtensor<[3,4],f32>, !torch.bool -> !torch.vtensor<[5,4],f32>
  return %0 : !torch.vtensor<[5,4],f32>
}

// -----

// The indices must be listed in the function.
func.func @opaque_list(%x: !torch.vtensor<[5,4],f32>, %l: !torch.list<optional<vtensor>>) -> !torch.vtensor<[5,4],f32> {
  // expected-error @below {{a list must be built in place}}
  %0 = torch.aten.index.Tensor %x, %l : !torch.vtensor<[5,4],f32>, !torch.list<optional<vtensor>> -> !torch.vtensor<[5,4],f32>
  return %0 : !torch.vtensor<[5,4],f32>
}

// -----

// The result's rank has a limit.
func.func @rank(%x: !torch.vtensor<[5,4],f32>, %i: !torch.vtensor<[1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1],si64>) -> !torch.vtensor<[1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,4],f32> {
  %indices = torch.prim.ListConstruct %i : (!torch.vtensor<[1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1],si64>) -> !torch.list<optional<vtensor>>
  // expected-error @below {{the indexed shape has rank 33; the limit is 32}}
  %0 = torch.aten.index.Tensor %x, %indices : !torch.vtensor<[5,4],f32>, !torch.list<optional<vtensor>> -> !torch.vtensor<[1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,4],f32>
  return %0 : !torch.vtensor<[1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,4],f32>
}

// -----

// `dim` is in range.
func.func @dim(%x: !torch.vtensor<[5,4],f32>, %i: !torch.vtensor<[3],si64>) -> !torch.vtensor<[5,4],f32> {
  %int2 = torch.constant.int 2
  // expected-error @below {{dimension 2 is not in the range [-2, 1]}}
  %0 = torch.aten.index_select %x, %int2, %i : !torch.vtensor<[5,4],f32>, !torch.int, !torch.vtensor<[3],si64> -> !torch.vtensor<[5,4],f32>
  return %0 : !torch.vtensor<[5,4],f32>
}

// -----

// Whole slices take a vector of indices.
func.func @vector(%x: !torch.vtensor<[5,4],f32>, %i: !torch.vtensor<[3,2],si64>) -> !torch.vtensor<[5,4],f32> {
  %int0 = torch.constant.int 0
  // expected-error @below {{the index must be a vector, not of shape [3, 2]}}
  %0 = torch.aten.index_select %x, %int0, %i : !torch.vtensor<[5,4],f32>, !torch.int, !torch.vtensor<[3,2],si64> -> !torch.vtensor<[5,4],f32>
  return %0 : !torch.vtensor<[5,4],f32>
}

// -----

// A 0-d tensor has one element to give.
func.func @scalar(%x: !torch.vtensor<[],f32>, %i: !torch.vtensor<[2],si64>) -> !torch.vtensor<[],f32> {
  %int0 = torch.constant.int 0
  // expected-error @below {{a 0-d tensor takes one index, not [2]}}
  %0 = torch.aten.index_select %x, %int0, %i : !torch.vtensor<[],f32>, !torch.int, !torch.vtensor<[2],si64> -> !torch.vtensor<[],f32>
  return %0 : !torch.vtensor<[],f32>
}

// -----

// The index stays inside the input's other dimensions.
func.func @corner(%x: !torch.vtensor<[5,4],f32>, %i: !torch.vtensor<[6,2],si64>) -> !torch.vtensor<[6,2],f32> {
  %int1 = torch.constant.int 1
  %false = torch.constant.bool false
  // expected-error @below {{an index of shape [6, 2] does not fit the input, [5, 4]}}
  %0 = torch.aten.gather %x, %int1, %i, %false : !torch.vtensor<[5,4],f32>, !torch.int, !torch.vtensor<[6,2],si64>, !torch.bool -> !torch.vtensor<[6,2],f32>
  return %0 : !torch.vtensor<[6,2],f32>
}

// -----

// The ranks agree.
func.func @ranks(%x: !torch.vtensor<[5,4],f32>, %i: !torch.vtensor<[3],si64>) -> !torch.vtensor<[5,4],f32> {
  %int1 = torch.constant.int 1
  // expected-error @below {{shapes [5, 4] and [3] differ in rank}}
  %0 = torch.operator "torch.aten.take_along_dim"(%x, %i, %int1) : (!torch.vtensor<[5,4],f32>, !torch.vtensor<[3],si64>, !torch.int) -> !torch.vtensor<[5,4],f32>
  return %0 : !torch.vtensor<[5,4],f32>
}

// -----

// A source of slices does not broadcast.
func.func @source(%x: !torch.vtensor<[5,4],f32>, %i: !torch.vtensor<[3],si64>, %v: !torch.vtensor<[1,4],f32>) -> !torch.vtensor<[5,4],f32> {
  %int0 = torch.constant.int 0
  %int1 = torch.constant.int 1
  // expected-error @below {{a source of shape [1, 4] is not the indexed shape [3, 4]}}
  %0 = torch.operator "torch.aten.index_add"(%x, %int0, %i, %v, %int1) : (!torch.vtensor<[5,4],f32>, !torch.int, !torch.vtensor<[3],si64>, !torch.vtensor<[1,4],f32>, !torch.int) -> !torch.vtensor<[5,4],f32>
  return %0 : !torch.vtensor<[5,4],f32>
}

// -----

// The reduction is one of eager's.
func.func @reduction(%x: !torch.vtensor<[5,4],f32>, %i: !torch.vtensor<[2,3],si64>, %v: !torch.vtensor<[2,4],f32>) -> !torch.vtensor<[5,4],f32> {
  %int0 = torch.constant.int 0
  %median = torch.constant.str "median"
  %true = torch.constant.bool true
  // expected-error @below {{no reduction 'median'}}
  %0 = torch.aten.scatter_reduce.two %x, %int0, %i, %v, %median, %true : !torch.vtensor<[5,4],f32>, !torch.int, !torch.vtensor<[2,3],si64>, !torch.vtensor<[2,4],f32>, !torch.str, !torch.bool -> !torch.vtensor<[5,4],f32>
  return %0 : !torch.vtensor<[5,4],f32>
}

// -----

// There is a value for each index.
func.func @put(%x: !torch.vtensor<[5,4],f32>, %i: !torch.vtensor<[3],si64>, %v: !torch.vtensor<[2],f32>) -> !torch.vtensor<[5,4],f32> {
  %false = torch.constant.bool false
  // expected-error @below {{shapes [3] and [2] differ in their number of elements}}
  %0 = torch.operator "torch.aten.put"(%x, %i, %v, %false) : (!torch.vtensor<[5,4],f32>, !torch.vtensor<[3],si64>, !torch.vtensor<[2],f32>, !torch.bool) -> !torch.vtensor<[5,4],f32>
  return %0 : !torch.vtensor<[5,4],f32>
}

// -----

// A fill is one value.
func.func @fill(%x: !torch.vtensor<[5,4],f32>, %m: !torch.vtensor<[4],i1>, %v: !torch.vtensor<[4],f32>) -> !torch.vtensor<[5,4],f32> {
  // expected-error @below {{the value must be 0-d, not of shape [4]}}
  %0 = torch.aten.masked_fill.Tensor %x, %m, %v : !torch.vtensor<[5,4],f32>, !torch.vtensor<[4],i1>, !torch.vtensor<[4],f32> -> !torch.vtensor<[5,4],f32>
  return %0 : !torch.vtensor<[5,4],f32>
}

// -----

// A size is not negative.
func.func @size(%x: !torch.vtensor<[5,4],f32>) -> !torch.vtensor<[?,2],si64> {
  %int-2 = torch.constant.int -2
  %int0 = torch.constant.int 0
  // expected-error @below {{the size must not be negative, but is -2}}
  %0 = torch.aten.nonzero_static %x, %int-2, %int0 : !torch.vtensor<[5,4],f32>, !torch.int, !torch.int -> !torch.vtensor<[?,2],si64>
  return %0 : !torch.vtensor<[?,2],si64>
}

// -----

// A gradient has a row for each index.
func.func @gradient(%g: !torch.vtensor<[2,4],f32>, %i: !torch.vtensor<[3],si64>) -> !torch.vtensor<[5,4],f32> {
  %int5 = torch.constant.int 5
  %int-1 = torch.constant.int -1
  %false = torch.constant.bool false
  // expected-error @below {{a gradient of shape [2, 4] does not fit [3] indices}}
  %0 = torch.aten.embedding_dense_backward %g, %i, %int5, %int-1, %false : !torch.vtensor<[2,4],f32>, !torch.vtensor<[3],si64>, !torch.int, !torch.int, !torch.bool -> !torch.vtensor<[5,4],f32>
  return %0 : !torch.vtensor<[5,4],f32>
}

// -----

// Only a vector of integers is counted.
func.func @bincount(%i: !torch.vtensor<[3,2],si64>) -> !torch.vtensor<[?],si64> {
  %none = torch.constant.none
  %int0 = torch.constant.int 0
  // expected-error @below {{expected a vector of integers}}
  %0 = torch.aten.bincount %i, %none, %int0 : !torch.vtensor<[3,2],si64>, !torch.none, !torch.int -> !torch.vtensor<[?],si64>
  return %0 : !torch.vtensor<[?],si64>
}

// -----

// There is a weight for each.
func.func @weights(%i: !torch.vtensor<[3],si64>, %w: !torch.vtensor<[2],f32>) -> !torch.vtensor<[?],f32> {
  %int0 = torch.constant.int 0
  // expected-error @below {{weights of shape [2] do not match the input, [3]}}
  %0 = torch.aten.bincount %i, %w, %int0 : !torch.vtensor<[3],si64>, !torch.vtensor<[2],f32>, !torch.int -> !torch.vtensor<[?],f32>
  return %0 : !torch.vtensor<[?],f32>
}

// -----

// The rank is known.
func.func @unranked(%x: !torch.vtensor<*,f32>, %i: !torch.vtensor<[3],si64>) -> !torch.vtensor<[3],f32> {
  // expected-error @below {{expected a tensor of known rank and dtype}}
  %0 = torch.operator "torch.aten.take"(%x, %i) : (!torch.vtensor<*,f32>, !torch.vtensor<[3],si64>) -> !torch.vtensor<[3],f32>
  return %0 : !torch.vtensor<[3],f32>
}

// -----

// A histogram's range runs upwards.
func.func @histc(%x: !torch.vtensor<[5,4],f32>) -> !torch.vtensor<[8],f32> {
  %int8 = torch.constant.int 8
  %int2 = torch.constant.int 2
  %int1 = torch.constant.int 1
  // expected-error @below {{in 8 bins from 2 to 1}}
  %0 = torch.operator "torch.aten.histc"(%x, %int8, %int2, %int1) : (!torch.vtensor<[5,4],f32>, !torch.int, !torch.int, !torch.int) -> !torch.vtensor<[8],f32>
  return %0 : !torch.vtensor<[8],f32>
}
