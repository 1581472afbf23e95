"""Avoids faults and costs of Vulkan drivers."""

import re
from itertools import pairwise

from ..analysis.functions import outermost, symbols
from ..ir import Operation, builder
from ..ir.bindings import made_by, nested
from ..ir.dtypes import I32
from ..ir.scalar import constant
from .findings import note

_QUEUE = "hal.device.queue."
_DISPATCH = 2  # A bit of IREE's command categories.
# SPIR-V's capabilities that a device need not have, with the names that IREE's driver has for them.
_OPTIONAL = {
    **{name: f"shader_{name.lower()}" for name in ("Int8", "Int16", "Int64", "Float16", "Float64")},
    "StorageBuffer8BitAccess": "storage_buffer_8bit_access",
    "StorageBuffer16BitAccess": "storage_buffer_16bit_access",
}


def declare_buffers_writable(module: Operation) -> None:
    """Remove the `NonWritable` mark from every buffer.

    With a read-only buffer beside it, NVIDIA's driver can miss a shader's writes to its own output
    when the shader reads them back, as IREE's sums and sorts do.
    """
    for operation in nested(module, opaque="spirv.func"):
        if operation.name == "spirv.GlobalVariable" and "non_writable" in operation.attributes:
            del operation.attributes["non_writable"]


def note_features(module: Operation) -> None:
    """Note the optional Vulkan features that the shaders use."""
    # The bindings have no class for this attribute.
    needs = "".join(str(op.attributes["vce_triple"]) for op in outermost(module, "spirv.module"))
    words = re.findall(r"\w+", needs)
    note(module, device_features=[feature for name, feature in _OPTIONAL.items() if name in words])


def note_queue_order(module: Operation) -> None:
    """Note whether the queue runs calls in order, so that the runtime needs no fence between."""
    steps = [op for function in symbols(module, "util.func") for op in nested(function)]
    note(module, is_in_order=all(_keeps_order(*pair) for pair in pairwise([module, *steps])))


def _keeps_order(before: Operation, step: Operation) -> bool:
    """Return False for work that is not on the compute queue, or does not end with a barrier.

    A barrier also holds back later submissions. A fence between two takes a trip to the host.
    """
    if step.name == "hal.command_buffer.finalize":
        return bool(before.name == "hal.command_buffer.execution_barrier")
    if step.name.startswith(_QUEUE) or step.name == "hal.fence.signal":
        commands = made_by(list(step.operands)[-1], "hal.command_buffer.create")
        return bool(commands and commands.attributes["command_categories"].value & _DISPATCH)
    return True


def wait_where_needed(module: Operation) -> None:
    """Make the host wait after staged transfers, and after submissions in branches and loops.

    IREE's driver parks a submission that follows a transfer in stages, and later wakes its queue by
    raising a timeline semaphore. Two threads that do so at once can raise it out of order, and Mesa
    then declares the device lost. And a loop that ran ahead would hold every round's memory.
    """
    for submission in [op for op in nested(module) if op.name.startswith(_QUEUE)]:
        fences = [value for value in submission.operands if str(value.type) == "!hal.fence"]
        function = submission.parent
        is_straight = function.name == "util.func" and len(function.regions[0].blocks) == 1
        is_direct = submission.name.removeprefix(_QUEUE) in ("execute", "barrier", "copy", "fill")
        if fences and not (is_straight and is_direct):  # The wait fence, then the signal fence.
            with builder.after(submission):
                operands = [constant(-1, I32).value, fences[-1]]
                status = builder.value("hal.fence.await", operands, "i32", flags=0)
                builder.op("util.status.check_ok", [status], [], {"message": "the device failed"})
