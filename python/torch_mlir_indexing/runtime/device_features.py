"""Whether a GPU has what a program needs. A driver that lacks it fails obscurely, or not at all."""

from collections.abc import Sequence
from typing import Any

import iree.runtime as rt
import torch

from ..errors import DeviceError
from ..targets import Target
from .device import Device, HalDevice


def require_features(device: Device, features: Sequence[str]) -> None:
    """A feature is `sm_NN` on CUDA, and on Vulkan one of IREE's `vulkan.feature` keys."""
    has = _cuda_has if device.target is Target.CUDA else _vulkan_has
    if missing := [feature for feature in features if not has(device, feature)]:
        raise DeviceError(f"{device.name} lacks {', '.join(missing)}, which this program needs")


def call_hal(hal: Any, name: str, *arguments: Any) -> Any:
    """Call a function of IREE's HAL module that the bindings do not wrap."""
    instance = rt.VmInstance()
    module = rt.create_hal_module(instance, hal)
    inputs, outputs = rt.VmVariantList(len(arguments)), rt.VmVariantList(2)
    for argument in arguments:
        (inputs.push_int if isinstance(argument, int) else inputs.push_ref)(argument)
    rt.VmContext(instance, [module]).invoke(module.lookup_function(name), inputs, outputs)
    return outputs


def _cuda_has(device: Device, architecture: str) -> bool:
    major, minor = torch.cuda.get_device_capability(device.torch_device)
    return 10 * major + minor >= int("".join(filter(str.isdigit, architecture)) or 0)


def _vulkan_has(device: Device, feature: str) -> bool:
    assert isinstance(device, HalDevice)
    reference = call_hal(device.hal, "devices.get", 0).get_as_ref(0)
    answer = call_hal(
        device.hal, "device.query.i64", reference, _text("vulkan.feature"), _text(feature)
    )
    is_known, is_there = answer.get_variant(0), answer.get_variant(1)
    return bool(is_there or not is_known)


def _text(text: str) -> Any:
    buffer = rt.VmBuffer(len(text))
    memoryview(buffer)[:] = text.encode()
    return buffer
