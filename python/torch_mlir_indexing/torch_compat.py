"""The private names of torch that this package uses. No other module imports one.

Import them from here: `from ..torch_compat import pytree`. Each is looked up on first use, so a
release of torch that drops one breaks only the feature that needs it, with a clear error.
"""

import pkgutil
from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

from .versions import TESTED, installed

# Our name for each, and its place as `module:attribute`.
PRIVATE_NAMES = {
    "pytree": "torch.utils._pytree:",
    # Calls.
    "TensorGuards": "torch._C._dynamo.guards:TensorGuards",
    "current_raw_stream": "torch._C:_cuda_getCurrentRawStream",
    "empty_strided_cuda": "torch._C._dynamo.guards:_empty_strided_cuda",
    "from_dlpack": "torch._C:_from_dlpack",
    "increment_version": "torch._C:_increment_version",
    "make_contiguous_strides_for": "torch._prims_common:make_contiguous_strides_for",
    "reinterpret_tensor": "torch._C._dynamo.guards:_reinterpret_tensor",
    "to_dlpack": "torch._C:_to_dlpack",
    # Tracing.
    "composite_decomposition": "torch._export.utils:_get_decomp_for_cia",
    "composite_ops": "torch._export.utils:_collect_all_valid_cia_ops",
    "export_config": "torch._export.config:",
    "get_decompositions": "torch._decomp:get_decompositions",
    "FakeTensor": "torch._subclasses.fake_tensor:FakeTensor",
    "FakeTensorMode": "torch._subclasses.fake_tensor:FakeTensorMode",
    "disable_current_modes": "torch.utils._python_dispatch:_disable_current_modes",
    "in_kernel_invocation": "torch._subclasses.fake_tensor:in_kernel_invocation_manager",
    "detect_fake_mode": "torch._guards:detect_fake_mode",
    "SymT": "torch.utils._sympy.symbol:SymT",
    "symbol_is_type": "torch.utils._sympy.symbol:symbol_is_type",
    "UserError": "torch._dynamo.exc:UserError",
    "combine_args": "torch.export.dynamic_shapes:_combine_args",
    "tree_map_with_path": "torch.export.dynamic_shapes:_tree_map_with_path",
    # The back end of `torch.compile`.
    "BoxedCodeGen": "torch.fx.graph:_BoxedCodeGen",
    "OpOverload": "torch._ops:OpOverload",
    "OutputType": "torch._functorch._aot_autograd.schemas:OutputType",
    "PythonReferenceAnalysis": "torch.utils._sympy.reference:PythonReferenceAnalysis",
    "TracingContext": "torch._guards:TracingContext",
    "aot_autograd": "torch._dynamo.backends.common:aot_autograd",
    "aot_config": "torch._functorch.config:",
    "call_mutating_op": "torch._higher_order_ops.auto_functionalize:auto_functionalized_v2_dense",
    "compile_lock": "torch._dynamo.convert_frame:compile_lock",
    "is_cow_tensor": "torch._C:_is_cow_tensor",
    "lazy_clone": "torch:_lazy_clone",
    "make_boxed_func": "torch._functorch.aot_autograd:make_boxed_func",
    "paths_of_symbols": "torch.fx.experimental.symbolic_shapes:_free_unbacked_symbols_with_path",
    "storage_use_count": "torch._C:_storage_Use_Count",
    "sympy_interp": "torch.utils._sympy.interp:sympy_interp",
    "tracing": "torch._guards:tracing",
    # Inductor.
    "CustomCodegen": "torch._inductor.codegen.custom_extern_kernel_codegen:CustomCodegen",
    "custom_codegens": "torch._inductor.codegen.wrapper:CUSTOM_EXTERN_KERNEL_CODEGEN",
    "TensorBox": "torch._inductor.ir:TensorBox",
    "constrain_to_fx_strides": "torch._inductor.lowering:constrain_to_fx_strides",
    "make_fallback": "torch._inductor.lowering:make_fallback",
    "InductorFailure": "torch._dynamo.exc:ShortenTraceback",
    "compile_fx": "torch._inductor.compile_fx:compile_fx",
    "compile_fx_inner": "torch._inductor.compile_fx:compile_fx_inner",
    "get_cpp_compiler": "torch._inductor.cpp_builder:get_cpp_compiler",
    "has_triton": "torch.utils._triton:has_triton",
    "inductor_config": "torch._inductor.config:",
    "inductor_decompositions": "torch._inductor.decomposition:select_decomp_table",
    "list_mode_options": "torch._inductor:list_mode_options",
    "trace_decomposed": "torch._inductor.pattern_matcher:fwd_only",
}


def __getattr__(name: str) -> Any:
    if name not in PRIVATE_NAMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        value = globals()[name] = pkgutil.resolve_name(PRIVATE_NAMES[name])
    except (ImportError, AttributeError) as error:
        raise _missing(PRIVATE_NAMES[name].replace(":", ".").rstrip(".")) from error
    return value


def replaced(owner: Any, name: str, value: Any) -> AbstractContextManager[Any]:
    """Replace an attribute of one of torch's classes or modules for a while."""
    if not hasattr(owner, name):
        raise _missing(f"{owner.__name__}.{name}")
    return patch.object(owner, name, value)


def _missing(place: str) -> ImportError:
    oldest, *_, newest = TESTED["torch"]
    return ImportError(
        f"torch-mlir-indexing needs {place}, which torch {installed('torch')} does not have. "
        f"It has been tested with torch {oldest} to {newest}."
    )
