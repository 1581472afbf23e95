"""Runs IREE's torch input pipeline, with repairs between its steps."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ..analysis.functions import symbols
from ..ir import Operation, builder
from ..ir.bindings import bindings, body, made_by, nested, operations, ops_named, run_pipeline
from ..ir.dtypes import signed
from ..ir.torch_values import OVERWRITE, TorchType, constant_of

_DECOMPOSITIONS = "torch-decompose-complex-ops{legal-ops={"
_LAST_LOWERING = "func.func(convert-torch-to-arith)"
_LAST_STEP = "util.func(torch-finalizing-backend-type-conversion)"
_ANCHOR = "tmi.anchor"  # It returns its operand, and no pass knows that.
_UNIFORM = ("_like", ".new_zeros", ".new_ones", ".new_full", ".fill.Scalar", ".zero")
_FROM_BUILTIN = "torch_c.from_builtin_tensor"


def _stock_pipeline(module: Operation) -> str:
    manager = bindings(module, "passmanager").PassManager
    return str(manager.parse("builtin.module(torch-to-iree)", context=module.context))


def decomposition_steps(module: Operation, whole: Sequence[str]) -> str:
    """Return IREE's pipeline up to its decompositions, which are to keep these ops whole."""
    before, found, rest = _stock_pipeline(module).partition(_DECOMPOSITIONS)
    assert found, "torch-to-iree does not have the steps that it has in IREE 3.14"
    return f"{before}{found}{','.join(whole)},{rest.partition(')')[0]}))"


@contextmanager
def hiding_from_folders(module: Operation) -> Iterator[None]:
    """Hide from torch-mlir's folders what they get wrong, for the length of the `with` block.

    They take a float's bits for an integer in `zeros(4) == 0`, and index a constant with a negative
    position. After the conversion, MLIR's own folders do that work.
    """
    module.context.allow_unregistered_dialects = True
    for operation in [op for op in nested(module) if op.name.startswith("torch.")]:
        name, operands = operation.name, list(operation.operands)
        if _gives_a_constant(operation):
            with builder.replacing(operation.result) as replace_with:
                replace_with(builder.value(_ANCHOR, [operation.result], operation.result.type))
        elif name == "torch.aten.eq.int" and 0 in map(constant_of, operands):
            with builder.before(operation):  # `size == 0` would become an assertion that it is not.
                differs = builder.value("torch.aten.ne.int", operands, "!torch.bool")
                equals = builder.value("torch.aten.__not__", [differs], "!torch.bool")
                builder.replace_op(operation, equals)
    yield
    for anchor in ops_named(module, _ANCHOR):
        builder.replace_op(anchor, *anchor.operands)


def _gives_a_constant(operation: Operation) -> bool:
    kinds = [str(result.type) for result in operation.results]
    if len(kinds) != 1 or not kinds[0].startswith("!torch.vtensor") or len(operation.regions):
        return False
    from_numbers = not any("tensor" in str(x.type) for x in operation.operands)
    return from_numbers or operation.name.endswith(_UNIFORM)


def _anchor(operation: Operation) -> None:
    with builder.before(operation):
        value = operation.operands[0]
        operation.operands[0] = builder.value(_ANCHOR, [value], value.type)


def convert_to_iree_input(module: Operation) -> None:
    steps = _stock_pipeline(module)
    lowering, _, rest = steps.partition(f"{_LAST_LOWERING},")
    finishing, found, _ = rest.partition(f",{_LAST_STEP}")
    assert found, "torch-to-iree does not have the steps that it has in IREE 3.14"
    with hiding_from_folders(module):
        # IREE crashes if a function starts by reading a mutable argument, as it erases that read.
        for function in symbols(module, "func.func"):
            arguments = body(function).arguments if len(function.regions[0].blocks) else []
            if any("!torch.tensor" in str(value.type) for value in arguments):
                with builder.before(operations(body(function))[0]):
                    builder.op(_ANCHOR)
        # It also crashes if new contents fold to an argument, as in `x.copy_(y)`.
        for overwrite in ops_named(module, OVERWRITE):
            if not made_by(overwrite.operands[0], _FROM_BUILTIN):
                _anchor(overwrite)
        run_pipeline(module, f"{lowering}{_LAST_LOWERING})")
        # An unsigned constant would fold back to a signed literal.
        for cast in ops_named(module, _FROM_BUILTIN):
            kind = TorchType.parse(cast.result.type)
            if kind and kind.element[:2] == "ui" and made_by(cast.operands[0], "arith.constant"):
                _anchor(cast)
        run_pipeline(module, f"builtin.module({finishing})")
        # IREE imports a written integer as `si32`, which nothing takes.
        for operation in builder.visit(ops_named(module, "hal.tensor.import")):
            if not getattr((old := operation.result.type).element_type, "is_signless", True):
                signless = builder.tensor_type(old.shape, signed(old.element_type.width))
                operation.result.set_type(signless)
                operation.attributes["target_encoding"] = builder.ir().TypeAttr.get(signless)
    run_pipeline(module, f"builtin.module(canonicalize,{_LAST_STEP})")
