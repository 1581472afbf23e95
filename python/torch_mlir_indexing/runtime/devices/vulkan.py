"""The default device of IREE's Vulkan driver."""

import atexit
import ctypes
import os
import sys
from typing import Any

import iree.runtime as rt

from ...targets import Target
from .pool import Resource, is_layout_known, resource_of
from .staged import StagedDevice


class VulkanDevice(StagedDevice):
    def __init__(self) -> None:
        super().__init__(Target.VULKAN, "vulkan")
        self._reference = self._call("devices.get", 0).get_as_ref(0)
        if sys.platform == "linux" and is_layout_known():
            atexit.register(_destroy_last, resource_of(self._reference), os.getpid())

    def has_feature(self, feature: str) -> bool:
        """A feature is one of IREE's `vulkan.feature` keys."""
        key = _text("vulkan.feature"), _text(feature)
        answer = self._call("device.query.i64", self._reference, *key)
        is_known, is_there = answer.get_variant(0), answer.get_variant(1)
        return bool(is_there or not is_known)

    def _call(self, name: str, *arguments: Any) -> Any:
        """Call a function of IREE's HAL module that the bindings do not wrap."""
        module = rt.create_hal_module(self.instance, self.hal)
        inputs, outputs = rt.VmVariantList(len(arguments)), rt.VmVariantList(2)
        for argument in arguments:
            (inputs.push_int if isinstance(argument, int) else inputs.push_ref)(argument)
        rt.VmContext(self.instance, [module]).invoke(module.lookup_function(name), inputs, outputs)
        return outputs


def _text(text: str) -> Any:
    buffer = rt.VmBuffer(len(text))
    memoryview(buffer)[:] = text.encode()
    return buffer


def _destroy_last(device: Resource, owner: int) -> None:
    """Have the C library destroy the device after Python has ended, and before the driver does.

    NVIDIA's driver otherwise unloads itself under a thread of IREE's that is waiting in it.
    A forked child has neither's threads, so it leaves before any C handler can wait for them.
    """
    libc = ctypes.CDLL(None)
    if os.getpid() == owner:
        libc["__cxa_atexit"](ctypes.c_void_p(device.functions[0]), ctypes.byref(device), None)
    elif hasattr(libc, "on_exit"):
        libc.on_exit(libc._exit, None)
