"""Reads the steps of each function from a module that IREE has compiled to its `hal` phase."""

import contextlib
from typing import Any

from ..flatbuffer import root_table
from ..manifest import ALIGNMENT
from ..passes.codegen.entry import QUEUED_SUFFIX
from ..passes.ir.bindings import Operation, Value, body, made_by, operations, ops_named, users
from ..passes.late.findings import note
from ..runtime.executors.steps import OPERATIONS

# Fences and barriers have nothing to order on a single stream.
_WITHOUT_EFFECT = (
    "hal.fence.create",
    "hal.fence.join",
    "hal.fence.signal",
    "hal.command_buffer.create",
    "hal.command_buffer.finalize",
    "hal.command_buffer.execution_barrier",
    "hal.device.queue.execute",
    "hal.device.queue.barrier",
    "hal.device.queue.dealloca",
    "hal.device.allocator",
    "hal.buffer.assert",
    "hal.buffer_view.assert",
    "hal.buffer_usage",
    "hal.memory_type",
    "hal.element_type",
    "hal.encoding_type",
    "hal.executable.lookup.function",
    "util.null",
)
_CASTS = ("arith.index_cast", "arith.extsi", "arith.trunci")
_UNSIGNED_CASTS = ("arith.index_castui", "arith.extui")


class _NotAStraightLine(Exception):
    pass


def record(module: Operation, modules: list[str], kernels: dict[str, Any]) -> dict[str, Any]:
    """Return, for JSON, the modules, their kernels, and the steps of each branchless function."""
    functions = {}
    for operation in ops_named(module, "util.func"):
        name = operation.attributes["sym_name"].value
        if name.endswith(QUEUED_SUFFIX):
            with contextlib.suppress(_NotAStraightLine):
                functions[name.removesuffix(QUEUED_SUFFIX)] = _Recorder(operation, kernels).record()
    return {"modules": modules, "kernels": kernels, "functions": functions} if functions else {}


def record_cuda_launches(module: Operation) -> None:
    """Record the CUDA launches, to replay them on PyTorch's stream."""
    modules: list[str] = []
    kernels: dict[str, Any] = {}
    # Fields are numbered as in IREE's schemas/cuda_executable_def.fbs.
    for root in map(root_table, ops_named(module, "hal.executable.binary")):
        first = len(modules)
        modules += [ptx.text(0) for ptx in root.tables(1)]
        for export in root.tables(0):
            name, number = export.text(1), first + export.number(0)
            kernels[name] = dict(module=number, block=export.triple(2), shared=export.number(3))
            # A kernel whose work has folded away loses its parameters, and the driver refuses any.
            if f".entry {name}()" in modules[number]:
                kernels[name]["is_empty"] = True
    note(module, launches=record(module, modules, kernels))


def _width(value: Value) -> int:
    return int(getattr(value.type, "width", 64))


class _Recorder:
    """Turns one function into steps. Every integer and every address gets a register."""

    def __init__(self, function: Operation, kernels: dict[str, Any]) -> None:
        self._function, self._kernels = function, kernels
        self._initial: list[int] = []
        self._constants: set[int] = set()
        self._registers: dict[Value, int] = {}
        self._steps: list[list[Any]] = []
        self._allocations: dict[Value, list[Any]] = {}

    def record(self) -> dict[str, Any]:
        if len(self._function.regions[0].blocks) != 1:
            raise _NotAStraightLine
        *ordinary, end = operations(body(self._function))
        for argument in list(body(self._function).arguments)[:-2]:
            if str(argument.type) not in ("!hal.buffer_view", "i64"):
                raise _NotAStraightLine
            self._define(argument)  # Argument n, or its address, is in register n.
        for operation in ordinary:
            self._add(operation)
        results = [self._result(value) for value in end.operands]
        return {"registers": self._initial, "steps": self._steps, "results": results}

    def _define(self, value: Value | None = None) -> int:
        self._initial.append(0)
        if value is not None:
            self._registers[value] = len(self._initial) - 1
        return len(self._initial) - 1

    def _use(self, value: Value) -> int:
        if value not in self._registers:
            raise _NotAStraightLine
        return self._registers[value]

    def _address(self, buffer: Value, offset: Value) -> int:
        base, distance = self._use(buffer), self._use(offset)
        if self._is_zero(distance):
            return base
        self._steps.append(["integer", "addi", 64, self._define(), base, distance])
        return len(self._initial) - 1

    def _add(self, operation: Operation) -> None:
        name, operands, use = operation.name, list(operation.operands), self._use
        step: list[Any] | None = None
        if name == "util.global.load":
            if str(operation.result.type) not in ("!hal.device", "!hal.executable"):
                raise _NotAStraightLine
        elif name in ("hal.buffer_view.buffer", "util.assume.int"):
            self._registers.update(zip(operation.results, map(use, operands)))
        elif name == "hal.buffer_view.dim":
            dim = operation.attributes["index"].value
            step = ["size", self._define(operation.result), use(operands[0]), dim]
        elif name in ("hal.device.queue.alloca", "hal.allocator.allocate"):
            is_staging = any(user.name == "hal.buffer.load" for user in users(operation.result))
            kind = "stage" if is_staging else "allocate"
            step = [kind, self._define(operation.result), use(operands[-1])]
            self._allocations[operation.result] = step
        elif name == "hal.command_buffer.dispatch":
            step = self._launch(operation)
        elif name in ("hal.command_buffer.copy_buffer", "hal.device.queue.copy"):
            source, target = self._address(*operands[-5:-3]), self._address(*operands[-3:-1])
            step = ["copy", target, source, use(operands[-1])]
        elif name in ("hal.command_buffer.fill_buffer", "hal.device.queue.fill"):
            target, pattern = self._address(*operands[-4:-2]), operands[-1]
            step = ["fill", target, use(operands[-2]), use(pattern), _width(pattern)]
        elif name == "hal.fence.await":
            self._define(operation.result)  # This is its status, which stays 0: a failure raises.
            step = ["wait"]
        elif name == "hal.buffer.load":
            address, result = self._address(*operands), operation.result
            step = ["load", self._define(result), address, _width(self._integer(result))]
        elif name == "cf.assert":
            step = ["require", use(operands[0]), operation.attributes["msg"].value]
        elif name == "util.cmp.eq":
            step = ["integer", "cmpi0", 64, self._define(operation.result), *map(use, operands)]
        elif name.startswith("arith.") or name == "util.align":
            step = self._arithmetic(operation)
        elif name not in (*_WITHOUT_EFFECT, "hal.buffer_view.create", "util.status.check_ok"):
            raise _NotAStraightLine
        if step:
            self._steps.append(step)

    def _integer(self, value: Value) -> Value:
        if not str(value.type).startswith("i"):
            raise _NotAStraightLine
        return value

    def _arithmetic(self, operation: Operation) -> list[Any] | None:
        name, result = operation.name, self._integer(operation.results[0])
        operands = [self._use(operand) for operand in operation.operands]
        register = self._define(result)
        if name == "arith.constant":
            number = int(operation.attributes["value"].value)
            self._initial[register] = number % (1 << _width(result))
            self._constants.add(register)
            return None
        if name in _CASTS + _UNSIGNED_CASTS:
            widths = _width(operation.operands[0]), _width(result)
            return ["cast", name in _CASTS, *widths, register, *operands]
        if name == "arith.select":
            return ["select", register, *operands]
        kind = name.partition(".")[2]
        if kind == "cmpi":
            kind += str(operation.attributes["predicate"].value)
        if kind not in OPERATIONS:
            raise _NotAStraightLine
        return ["integer", kind, _width(operation.operands[0]), register, *operands]

    def _launch(self, operation: Operation) -> list[Any] | None:
        operands = list(operation.operands)
        *_, constants, bindings, _, _ = operation.attributes["operandSegmentSizes"]
        lookup = made_by(operands[2], "hal.executable.lookup.function")
        if lookup is None:
            raise _NotAStraightLine
        # IREE spells a kernel's name as an identifier.
        export = lookup.attributes["entry_point"].value[-1]
        kernel = "".join(c if c.isascii() and c.isalnum() else "_" for c in export)
        if kernel not in self._kernels:
            raise _NotAStraightLine
        if self._kernels[kernel].get("is_empty"):
            return None
        grid, numbers, rest = operands[3:6], operands[6 : 6 + constants], operands[6 + constants :]
        addresses = [self._address(rest[n], rest[bindings + n]) for n in range(bindings)]
        return ["launch", kernel, [*map(self._use, grid)], addresses, [*map(self._use, numbers)]]

    def _result(self, value: Value) -> dict[str, Any]:
        view = made_by(value, "hal.buffer_view.create")
        if view is None or self._allocations.get(view.operands[0], [""])[0] != "allocate":
            raise _NotAStraightLine
        buffer, offset, length, _, _, *shape = view.operands
        register, start, used, *sizes = map(self._use, (buffer, offset, length, *shape))
        size = self._allocations[buffer][-1]
        is_alone = sum(user.name == view.name for user in users(buffer)) == 1
        # IREE rounds the allocation up, and may put other tensors after the result.
        is_known = {size, used} <= self._constants
        padding = self._initial[size] - self._initial[used]
        is_filled = size == used or (is_known and padding < ALIGNMENT)
        is_sized_in_time = all(n < register or n in self._constants for n in sizes)
        is_whole = is_alone and is_filled and is_sized_in_time and self._is_zero(start)
        return {"buffer": register, "offset": start, "shape": sizes, "is_whole": is_whole}

    def _is_zero(self, register: int) -> bool:
        return register in self._constants and self._initial[register] == 0
