"""Each test asks the stock stack for the right thing, and fails.

When one passes, the workaround that it names can go.
"""

import iree.runtime
import numpy as np
import pytest
from e2e.routes import PLAIN_FLAGS, run_tool

from torch_mlir_indexing.targets.registry import why_not_built


def workaround(where, raises=(AssertionError, RuntimeError)):
    return pytest.mark.xfail(strict=True, raises=raises, reason=f"still needed: {where}")


def compiled(text, target="cpu", *flags):
    return run_tool("iree-compile", "-", *PLAIN_FLAGS[target], *flags, given=text.encode())


def as_input(text):
    return compiled(text, "cpu", "--compile-to=input").decode()


def called(text, *arguments):
    module = iree.runtime.load_vm_flatbuffer(compiled(text), driver="local-sync")
    device = module._context.config.device
    resident = [iree.runtime.asdevicearray(device, argument) for argument in arguments]
    return module.main(*resident), resident


SCATTER = """
  %r = iree_linalg_ext.scatter dimension_map = [0] unique_indices(false)
      ins(%v, %i : tensor<{0}xf32>, tensor<{0}x1xi32>) outs(%x : tensor<8xf32>) {{
  ^bb0(%new: f32, %old: f32):
    %sum = arith.addf %new, %old : f32
    iree_linalg_ext.yield %sum : f32
  }} -> tensor<8xf32>
"""


@workaround("passes/upstream/guarding.py")
def test_a_fill_is_not_made_on_the_stack_of_a_scatter():
    compiled(f"""
func.func @main(%x: tensor<8xf32>, %i: tensor<100000x1xi32>, %h: tensor<100000xf16>) -> tensor<8xf32> {{
  %v = arith.extf %h : tensor<100000xf16> to tensor<100000xf32>
  {SCATTER.format(100000)}
  return %r : tensor<8xf32>
}}""")


@workaround("passes/upstream/guarding.py")
def test_a_result_of_a_sort_may_be_unused():
    compiled("""
func.func @main(%x: tensor<9000xi64>, %i: tensor<9000xi64>) -> tensor<9000xi64> {
  %r:2 = tm_tensor.sort dimension(0) outs(%x, %i : tensor<9000xi64>, tensor<9000xi64>) {
  ^bb0(%a: i64, %b: i64, %c: i64, %d: i64):
    %one = arith.addi %a, %c : i64
    %other = arith.addi %b, %d : i64
    %less = arith.cmpi sle, %one, %other : i64
    tm_tensor.yield %less : i1
  } -> tensor<9000xi64>, tensor<9000xi64>
  return %r#0 : tensor<9000xi64>
}""")


@workaround("the scalar inputs of `generic` in passes/ir/linalg.py")
def test_an_input_may_be_an_index():
    compiled("""
func.func @main(%x: tensor<?xi64>, %n: index) -> tensor<?xi32> {
  %c0 = arith.constant 0 : index
  %length = tensor.dim %x, %c0 : tensor<?xi64>
  %empty = tensor.empty(%length) : tensor<?xi32>
  %r = linalg.generic {indexing_maps = [affine_map<(d) -> ()>, affine_map<(d) -> (d)>], iterator_types = ["parallel"]} ins(%n : index) outs(%empty : tensor<?xi32>) {
  ^bb0(%limit: index, %old: i32):
    %at = linalg.index 0 : index
    %is_inside = arith.cmpi ult, %at, %limit : index
    %new = scf.if %is_inside -> i32 {
      %wide = tensor.extract %x[%at] : tensor<?xi64>
      %narrow = arith.trunci %wide : i64 to i32
      scf.yield %narrow : i32
    } else {
      %zero = arith.constant 0 : i32
      scf.yield %zero : i32
    }
    linalg.yield %new : i32
  } -> tensor<?xi32>
  return %r : tensor<?xi32>
}""")


@workaround("passes/upstream/guarding.py")
def test_an_out_of_place_scatter_leaves_its_argument():
    text = f"""
func.func @main(%x: tensor<8xf32>, %i: tensor<2x1xi32>, %v: tensor<2xf32>) -> tensor<8xf32> {{
  {SCATTER.format(2)}
  return %r : tensor<8xf32>
}}"""
    given = np.zeros(8, np.float32), np.array([[1], [2]], np.int32), np.ones(2, np.float32)
    _, (x, _, _) = called(text, *given)
    assert not x.to_host().any()


@workaround("passes/upstream/guarding.py")
def test_a_gather_from_a_strided_slice_compiles():
    compiled("""
func.func @main(%x: tensor<64x128xf32>, %i: tensor<16xi64>) -> tensor<64x16xf32> {
  %s = tensor.extract_slice %x[0, 0] [64, 64] [1, 2] : tensor<64x128xf32> to tensor<64x64xf32>
  %e = tensor.empty() : tensor<64x16xf32>
  %r = linalg.generic {indexing_maps = [affine_map<(a, b) -> (b)>, affine_map<(a, b) -> (a, b)>],
      iterator_types = ["parallel", "parallel"]} ins(%i : tensor<16xi64>) outs(%e : tensor<64x16xf32>) {
  ^bb0(%n: i64, %out: f32):
    %row = linalg.index 0 : index
    %column = arith.index_cast %n : i64 to index
    %v = tensor.extract %s[%row, %column] : tensor<64x64xf32>
    linalg.yield %v : f32
  } -> tensor<64x16xf32>
  return %r : tensor<64x16xf32>
}""")


WRITTEN = """
!m = !torch.tensor<[4],{0}>
!v = !torch.vtensor<[4],{0}>
func.func @main(%x: !m, %y: !v) {{
  {1}
  torch.overwrite.tensor.contents %new overwrites %x : !v, !m
  return
}}"""


@workaround("passes/upstream/torch_input.py")
@pytest.mark.parametrize(
    ("dtype", "statements"),
    [
        pytest.param(
            "f32",
            """%old = torch.copy.to_vtensor %x : !v
            %a = torch_c.to_builtin_tensor %old : !v -> tensor<4xf32>
            %b = torch_c.to_builtin_tensor %y : !v -> tensor<4xf32>
            %sum = arith.addf %a, %b : tensor<4xf32>
            %new = torch_c.from_builtin_tensor %sum : tensor<4xf32> -> !v""",
            id="starts_by_reading_a_written_argument",
        ),
        pytest.param(
            "f32",
            "%new = torch.tensor_static_info_cast %y : !v to !v",
            id="overwrites_with_a_later_argument",
        ),
        pytest.param(
            "si32",
            "%old = torch.copy.to_vtensor %x : !v\n%new = torch.aten.mul.Tensor %old, %y : !v, !v -> !v",
            id="writes_an_integer_argument",
        ),
    ],
)
def test_a_function_compiles_that(dtype, statements, monkeypatch):
    monkeypatch.setenv("MALLOC_PERTURB_", "165")  # One of these is a use after free.
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0")
    compiled(WRITTEN.format(dtype, statements))


@workaround("passes/upstream/torch_input.py")
def test_comparing_a_size_with_zero_asserts_nothing():
    assert "Expected dim size" not in as_input("""
func.func @main(%x: !torch.vtensor<[?],f32>) -> !torch.bool {
  %c0 = torch.constant.int 0
  %n = torch.aten.size.int %x, %c0 : !torch.vtensor<[?],f32>, !torch.int -> !torch.int
  %is = torch.aten.eq.int %n, %c0 : !torch.int, !torch.int -> !torch.bool
  torch.runtime.assert %is, "it must be empty"
  return %is : !torch.bool
}""")


@workaround("passes/upstream/whole_slices.py")
def test_a_whole_slice_of_a_dynamic_dimension_folds():
    assert "insert_slice" not in as_input("""
!t = !torch.vtensor<[?,4],f32>
func.func @main(%x: !t, %v: !t) -> !t {
  %c0 = torch.constant.int 0
  %c1 = torch.constant.int 1
  %end = torch.constant.int 9223372036854775807
  %r = torch.aten.slice_scatter %x, %v, %c0, %c0, %end, %c1 : !t, !t, !torch.int, !torch.int, !torch.int, !torch.int -> !t
  return %r : !t
}""")


@workaround("passes/upstream/f64_demotion.py")
def test_float64_is_kept_by_default():
    assert "f32" not in as_input("""
func.func @main(%x: tensor<4xf64>) -> tensor<4xf64> {
  %r = arith.addf %x, %x : tensor<4xf64>
  return %r : tensor<4xf64>
}""")


@workaround("passes/upstream/imported_ops.py")
def test_compress_converts_to_a_nonzero_that_pytorch_has():
    text = """
func.func @main(%x: !torch.vtensor<[3],f32>, %c: !torch.vtensor<[3],i1>) -> !torch.vtensor<[2],f32>
    attributes {torch.onnx_meta.opset_version = 11 : si64} {
  %r = torch.operator "onnx.Compress"(%x, %c) : (!torch.vtensor<[3],f32>, !torch.vtensor<[3],i1>) -> !torch.vtensor<[2],f32>
  return %r : !torch.vtensor<[2],f32>
}"""
    assert b"si64>" in run_tool("iree-opt", "--convert-torch-onnx-to-torch", given=text.encode())


KERNEL = """
stream.executable private @k {{
  stream.executable.export public @k workgroups() -> (index, index, index) {{
    %c1 = arith.constant 1 : index
    stream.return %c1, %c1, %c1 : index, index, index
  }}
  builtin.module {{
    func.func @k(%b: !stream.binding) attributes {{translation_info = #iree_codegen.translation_info<
        pipeline = #iree_codegen.no_pipeline workgroup_size = [32, 1, 1]>}} {{
      %c0 = arith.constant 0 : index
      %one = arith.constant 1 : i32
      %m = stream.binding.subspan %b[%c0] : !stream.binding -> memref<4xi32>
      %old = memref.atomic_rmw {0} %one, %m[%c0] : (i32, memref<4xi32>) -> i32
      return
    }}
  }}
}}
func.func @main(%x: tensor<4xi32>) -> tensor<4xi32> {{
  %r = flow.dispatch @k::@k(%x) : (tensor<4xi32>) -> %x
  return %r : tensor<4xi32>
}}"""


@workaround("passes/late/spirv_kernels.py", raises=AssertionError)
def test_a_spirv_atomic_has_no_fence():
    text = compiled(KERNEL.format("addi"), "vulkan", "--compile-to=executable-targets")
    assert b"AcquireRelease" not in text


@workaround("passes/codegen/gpu/atomics.py")
def test_an_atomic_exchange_reaches_spirv():
    compiled(KERNEL.format("assign"), "vulkan")


DOUBLED = """
func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
  %r = arith.addf %x, %x : tensor<?xf32>
  return %r : tensor<?xf32>
}"""


@workaround("passes/late/empty_dispatches.py", raises=AssertionError)
def test_a_launch_over_no_elements_is_skipped():
    """Only a GPU's driver fails on it, so this looks for the branch that would skip it."""
    if reason := why_not_built("cuda"):
        pytest.skip(reason)
    text = compiled(DOUBLED, "cuda", "--compile-to=hal").decode().partition("@main(")[2]
    assert "scf.if" in text or "cond_br" in text


@workaround("passes/late/vulkan_queue.py", raises=AssertionError)
def test_no_vulkan_buffer_is_marked_read_only():
    """The fault is in NVIDIA's driver 580. This only tells whether IREE still meets it."""
    assert b"non_writable" not in compiled(DOUBLED, "vulkan", "--compile-to=executable-targets")


ROW_SUMS = """
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : tensor<4xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<4xf32>) -> tensor<4xf32>
  %s = linalg.reduce {{ arith.addf }} ins(%x : tensor<4x{0}xf32>) outs(%zeros : tensor<4xf32>) dimensions = [1]
"""


@workaround("passes/upstream/crossed_reads.py")
def test_a_reduction_may_be_read_in_two_directions():
    text = f"""
func.func @main(%x: tensor<4x3xf32>) -> tensor<4x4xf32> {{
  {ROW_SUMS.format(3)}
  %out = tensor.empty() : tensor<4x4xf32>
  %r = linalg.generic {{indexing_maps = [affine_map<(i, j) -> (j)>, affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}} ins(%s, %s : tensor<4xf32>, tensor<4xf32>) outs(%out : tensor<4x4xf32>) {{
  ^bb0(%a: f32, %b: f32, %_: f32):
    %product = arith.mulf %a, %b : f32
    linalg.yield %product : f32
  }} -> tensor<4x4xf32>
  return %r : tensor<4x4xf32>
}}"""
    result, _ = called(text, np.ones((4, 3), np.float32))
    assert (result.to_host() == 9).all()


@workaround("passes/optimize/split_reductions.py")
def test_a_long_sum_keeps_its_digits():
    text = f"""
func.func @main(%x: tensor<4x4000003xf32>) -> tensor<4xf32> {{
  {ROW_SUMS.format(4000003)}
  return %s : tensor<4xf32>
}}"""
    result, _ = called(text, np.full((4, 4000003), 0.3, np.float32))
    assert np.allclose(result.to_host(), 1200001, rtol=2e-5)


@pytest.mark.skipif(bool(why_not_built("cuda")), reason=str(why_not_built("cuda")))
@workaround("passes/late/wide_shuffles.py")
def test_int32_can_be_summed_into_int64_on_cuda():
    text = """
func.func @main(%x: tensor<2x4096xi32>, %start: tensor<2xi64>) -> tensor<2xi64> {
  %wide = arith.extsi %x : tensor<2x4096xi32> to tensor<2x4096xi64>
  %r = linalg.reduce {arith.addi} ins(%wide : tensor<2x4096xi64>) outs(%start : tensor<2xi64>) dimensions = [1]
  return %r : tensor<2xi64>
}"""
    compiled(text, "cuda")


@workaround("passes/upstream/barriers.py")
def test_a_global_that_is_reset_keeps_its_initial_value():
    result, _ = called("""
util.global private mutable @total = dense<[1.0, 2.0]> : tensor<2xf32>
util.global private @zeros = dense<0.0> : tensor<2xf32>
func.func @main() -> tensor<2xf32> {
  %old = util.global.load @total : tensor<2xf32>
  %twice = arith.addf %old, %old : tensor<2xf32>
  %zeros = util.global.load immutable @zeros : tensor<2xf32>
  util.global.store %zeros, @total : tensor<2xf32>
  return %twice : tensor<2xf32>
}""")
    assert result.to_host().tolist() == [2, 4]


@pytest.mark.skipif(bool(why_not_built("cuda")), reason=str(why_not_built("cuda")))
@workaround("passes/upstream/barriers.py")
def test_a_uniform_operand_stays_out_of_constant_memory():
    text = """
func.func @main(%x: tensor<256x256xf32>, %start: tensor<256x257xf32>) -> tensor<256x257xf32> {
  %y = arith.constant dense<3.0> : tensor<256x257xf32>
  %r = linalg.matmul ins(%x, %y : tensor<256x256xf32>, tensor<256x257xf32>) outs(%start : tensor<256x257xf32>) -> tensor<256x257xf32>
  return %r : tensor<256x257xf32>
}"""
    assert b".const " not in compiled(text, "cuda")
