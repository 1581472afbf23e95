"""The passes that run torch-mlir's own conversions, before the patterns and after them."""

from ..analysis.functions import public_functions
from ..errors import Refusal
from ..ir import Operation, builder
from ..ir.bindings import body, is_unused, nested, operations, ops_named, run_pipeline, users
from ..ir.torch_values import literal, torch_name
from ..options import Options
from ..patterns.registry import PATTERNS
from ..patterns.torch_to_tmi import apply_patterns
from ..upstream.imported_ops import repair_compress
from ..upstream.torch_input import decomposition_steps, hiding_from_folders
from .blockers import naming_blockers

_NO_COMPLEX32 = "complex32 is not supported: use complex64"


def prepare_input(module: Operation, options: Options) -> list[Refusal]:
    """Bring what front ends make to the form that the patterns take."""
    refusals = []
    _drop_symbolic_shapes(module)
    if any(op.name == "func.call" for op in nested(module)):
        run_pipeline(module, "builtin.module(inline{default-pipeline=},symbol-dce)")
    if any(torch_name(op).startswith("onnx.") for op in nested(module)):
        refusals = apply_patterns(module, options, lambda _, name: name.startswith("onnx."))
        _convert_onnx(module)
    for function in public_functions(module):
        if function.name == "func.func":
            _drop_none_results(function)
        elif _takes_plain_tensors(function):
            _as_func(function)
    return refusals + [Refusal(op.location, _NO_COMPLEX32) for op in _to_complex32(module)]


def decompose_and_repair(module: Operation, options: Options) -> list[Refusal]:
    """Run torch-mlir's decompositions, and then our repairs.

    `layer_norm`, for one, comes apart into sums, which must be ours too.
    """
    whole = [name.removeprefix("torch.") for name, each in PATTERNS.items() if each.is_repair]
    with naming_blockers(module), hiding_from_folders(module):
        run_pipeline(module, decomposition_steps(module, [n for n in whole if n[-1] != "*"]))
    return apply_patterns(module, options, lambda pattern, name: pattern.is_repair)


def _to_complex32(module: Operation) -> list[Operation]:
    """Return the conversions to complex32, on which torch-mlir aborts."""
    names = ("torch.aten.to.", "torch.aten._to_copy", "torch.prims.convert_element_type")
    conversions = [op for op in nested(module) if op.name.startswith(names)]
    return [op for op in conversions if any("complex<f16>" in str(r.type) for r in op.results)]


def _drop_symbolic_shapes(module: Operation) -> None:
    """Erase symbolic shapes, which IREE reads as a promise that no size is zero."""
    offsets = [op for op in nested(module) if torch_name(op) == "torch.aten.sym_storage_offset"]
    for offset in builder.visit(offsets):
        if all(user.name == "torch.aten.ge.int" for user in users(offset.result)):
            builder.replace_op(offset, literal(0))  # Export only asserts that it is not negative.
    for name in ("torch.bind_symbolic_shape", "torch.symbolic_int"):
        for operation in filter(is_unused, ops_named(module, name)):
            operation.erase()


def _convert_onnx(module: Operation) -> None:
    """Run torch-mlir's ONNX pipeline, and have it keep whole the ops that have patterns."""
    run_pipeline(module, "builtin.module(func.func(convert-torch-onnx-to-torch))")
    repair_compress(module)
    whole = [name.removeprefix("torch.") for name in PATTERNS if name[-1] != "*"]
    whole += ["aten.flatten.using_ints", "aten.unflatten.int"]  # As IREE does.
    whole += [f"aten.adaptive_{kind}" for kind in ("avg_pool1d", "avg_pool2d", "max_pool1d")]
    pipeline = f"torch-onnx-to-torch-backend-pipeline{{backend-legal-ops={','.join(whole)}}}"
    run_pipeline(module, f"builtin.module({pipeline})")


def _drop_none_results(function: Operation) -> None:
    kind = function.attributes["function_type"].value
    kept = [n for n, result in enumerate(kind.results) if str(result) != "!torch.none"]
    if len(kept) == len(kind.results):
        return
    for old in builder.visit(ops_named(function, "func.return")):
        builder.op(old.name, [old.operands[n] for n in kept])
        old.erase()
    results = [kind.results[n] for n in kept]
    function.attributes["function_type"] = builder.signature(kind.inputs, results)
    if "res_attrs" in function.attributes:
        del function.attributes["res_attrs"]


def _takes_plain_tensors(function: Operation) -> bool:
    kind = function.attributes["function_type"].value
    is_plain = all(str(each).startswith("tensor<") for each in (*kind.inputs, *kind.results))
    return is_plain and len(function.regions[0].blocks) == 1


def _as_func(function: Operation) -> None:
    """Turn a `util.func` into a `func.func`, which alone gets the entry points that we need."""
    kept = {name: function.attributes[name] for name in ("sym_name", "function_type")}
    with builder.before(function):
        new = builder.op("func.func", attributes=kept, regions=1)
    body(function).append_to(new.regions[0])
    function.erase()
    last = operations(body(new))[-1]
    with builder.before(last):
        builder.op("func.return", last.operands)
    last.erase()
