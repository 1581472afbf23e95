"""Runs IREE's torch input pipeline, with repairs between its steps."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ..ir.bindings import (
    Operation,
    bindings,
    body,
    made_by,
    operations,
    ops_named,
    replace_op,
    run_pipeline,
)
from ..ir.builder import Builder
from ..ir.mutation import OVERWRITE
from ..ir.torch_values import TorchType, constant_of
from .torch_folders import hide_constants

_DECOMPOSITIONS = "torch-decompose-complex-ops{legal-ops={"
_LAST_LOWERING = "func.func(convert-torch-to-arith)"
_LAST_STEP = "util.func(torch-finalizing-backend-type-conversion)"
_ANCHOR = "tmi.anchor"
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
    """Hide from torch-mlir's folders what they get wrong, for the length of the `with` block."""
    builder = Builder(module)
    module.context.allow_unregistered_dialects = True
    with module.context, module.location:
        for comparison in ops_named(module, "torch.aten.eq.int"):
            _allow_size_zero(builder, comparison)
        hide_constants(builder, module, _ANCHOR)
        yield
        for anchor in ops_named(module, _ANCHOR):
            replace_op(anchor, *anchor.operands)


def convert_to_iree_input(module: Operation) -> None:
    builder, steps = Builder(module), _stock_pipeline(module)
    lowering, _, rest = steps.partition(f"{_LAST_LOWERING},")
    finishing, found, _ = rest.partition(f",{_LAST_STEP}")
    assert found, "torch-to-iree does not have the steps that it has in IREE 3.14"
    with hiding_from_folders(module):
        # IREE crashes if a function starts by reading such an argument, as it erases that read.
        for function in operations(body(module)):
            if function.name == "func.func" and len(function.regions[0].blocks):
                first = operations(body(function))[0]
                if any("!torch.tensor" in str(value.type) for value in body(function).arguments):
                    with builder.before(first):
                        builder.op(_ANCHOR)
        for overwrite in ops_named(module, OVERWRITE):
            _anchor_new_contents(builder, overwrite)
        run_pipeline(module, f"{lowering}{_LAST_LOWERING})")
        for cast in ops_named(module, _FROM_BUILTIN):
            _anchor_unsigned(builder, cast)
        run_pipeline(module, f"builtin.module({finishing})")
        for operation in ops_named(module, "hal.tensor.import"):
            _drop_sign(builder, operation)
    run_pipeline(module, f"builtin.module(canonicalize,{_LAST_STEP})")


def _anchor_unsigned(builder: Builder, cast: Operation) -> None:
    """Hide an unsigned constant, which would fold back to a signed literal."""
    found, tensor = TorchType.parse(cast.result.type), cast.operands[0]
    if found and found.element.startswith("ui") and made_by(tensor, "arith.constant"):
        with builder.before(cast):
            cast.operands[0] = builder.value(_ANCHOR, [tensor], tensor.type)


def _anchor_new_contents(builder: Builder, overwrite: Operation) -> None:
    """Hide the new contents, since IREE crashes if they fold to an argument, as in `x.copy_(y)`."""
    contents = overwrite.operands[0]
    if not made_by(contents, _FROM_BUILTIN):
        with builder.before(overwrite):
            overwrite.operands[0] = builder.value(_ANCHOR, [contents], contents.type)


def _allow_size_zero(builder: Builder, comparison: Operation) -> None:
    """Rewrite `size == 0`, which torch-mlir would turn into an assertion that it is false."""
    if 0 in map(constant_of, comparison.operands):
        kind = comparison.result.type
        with builder.before(comparison):
            differs = builder.value("torch.aten.ne.int", list(comparison.operands), kind)
            equal = builder.value("torch.aten.__not__", [differs], kind)
        replace_op(comparison, equal)


def _drop_sign(builder: Builder, operation: Operation) -> None:
    """Make an import signless. IREE imports a written integer as `si32`, which nothing takes."""
    imported = operation.result.type
    if not getattr(imported.element_type, "is_signless", True):
        element = builder.ir.IntegerType.get_signless(imported.element_type.width)
        signless = builder.ir.RankedTensorType.get(imported.shape, element)
        operation.result.set_type(signless)
        operation.attributes["target_encoding"] = builder.ir.TypeAttr.get(signless)
