"""Replays the body of a `linalg.generic` inside one of our kernels."""

from ..analysis.views import Elementwise
from ..ir import builder
from ..ir.bindings import Value, attributes, body, operations
from ..ir.dtypes import BOOL, BY_BUILTIN, C64
from ..ir.scalar import Scalar

_SLOW = {"math": 8}  # Instructions for an op of this dialect.


class Body:
    """Takes the inputs' elements, then the loop counters, then the captured scalars."""

    def __init__(self, generic: Elementwise) -> None:
        block = body(generic.operation)
        *steps, self._yield = operations(block)
        counters = [op for op in steps if op.name == "linalg.index"]
        self._steps = [op for op in steps if op.name != "linalg.index"]
        self.loops: list[int] = [op.attributes["dim"].value for op in counters]
        inside = {*block.arguments, *(result for op in steps for result in op.results)}
        used = [value for op in (*steps, self._yield) for value in op.operands]
        self.captured: list[Value] = list(dict.fromkeys(v for v in used if v not in inside))
        self._parameters = [block.arguments[place] for place in generic.inputs]
        self._parameters += [op.result for op in counters] + self.captured
        self.vectorizes = not any("complex" in str(value.type) for value in (*inside, *used))
        self.cost = sum(_SLOW.get(step.name.partition(".")[0], 1) for step in self._steps)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Body) and self._yield == other._yield

    def __hash__(self) -> int:
        return hash(self._yield)

    def __call__(self, *scalars: Scalar) -> Scalar:
        known = dict(zip(self._parameters, scalars))
        for step in self._steps:
            operands = [known[value] for value in step.operands]
            dtypes = [BY_BUILTIN[str(result.type)] for result in step.results]
            lanes = max((operand.lanes for operand in operands), default=1)
            if step.name == "arith.select" and (dtypes[0].is_float or dtypes[0] == C64):
                # Fast math may assume that no float is infinite, even one that is only chosen.
                results = [operands[0].blend(*operands[1:])]
            elif step.name == "arith.extui" and operands[0].dtype == BOOL:
                results = [operands[0].counted(dtypes[0])]
            else:
                values = [operand.splat(lanes).value for operand in operands]
                types = [builder.scalar_type(dtype, lanes) for dtype in dtypes]
                copy = builder.op(step.name, values, types, attributes(step))
                results = [Scalar(v, d, lanes) for v, d in zip(copy.results, dtypes)]
            known.update(zip(step.results, results))
        return known[self._yield.operands[0]]
