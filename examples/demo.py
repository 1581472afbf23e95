"""Lower two writes to `tm_tensor.scatter`, then compile those modules for Metal and run them."""

import warnings

import torch
from torch import Tensor
from torch_mlir import fx

import torch_mlir_indexing as tmi
from torch_mlir_indexing.metal.clang import find_clang
from torch_mlir_indexing.metal.errors import EmulatorError


class OneValue(torch.nn.Module):
    """a.index_put_([rows, cols], one_value)"""

    def forward(self, a: Tensor, rows: Tensor, cols: Tensor, one_value: Tensor) -> Tensor:
        return a.index_put_([rows, cols], one_value)


class CacheWrite(torch.nn.Module):
    """cache[:, :, positions] = keys"""

    def forward(self, cache: Tensor, positions: Tensor, keys: Tensor) -> Tensor:
        cache[:, :, positions] = keys
        return cache


def show(model: torch.nn.Module, args: tuple[Tensor, ...], target: str) -> None:
    print(f"\n== {model.__doc__}\n")
    module = fx.export_and_import(
        model, *args, output_type="raw", experimental_support_mutation=True
    )
    tmi.lower(module)
    for operation in module.body.operations[0].regions[0].blocks[0].operations:
        if operation.operation.name == "tm_tensor.scatter":
            print(operation, end="\n\n")

    print(f"compiled for Metal: {', '.join(tmi.compile(module, target='metal').kernels())}")
    ours, eager = [arg.clone() for arg in args], [arg.clone() for arg in args]
    result = tmi.compile(module, target=target)(*ours)
    torch.testing.assert_close((result, ours), (model(*eager), eager), rtol=0, atol=0)
    print(f"ran on {target}: matches eager")


def nearest_to_metal() -> str:
    if "metal" in tmi.available_targets():
        return "metal"
    try:
        find_clang()
    except EmulatorError:
        print("There is no Metal device here, and no clang to emulate one: running on the CPU.")
        return "cpu"
    return "metal-emulated"


def main() -> None:
    warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)  # PyTorch's, about its own code.
    target = nearest_to_metal()
    rows, cols = torch.tensor([0, 1, 2]), torch.tensor([1, -1, 3])
    show(OneValue(), (torch.zeros(3, 4), rows, cols, torch.tensor([0.3])), target)
    cache, keys = torch.zeros(1, 8, 1024, 64).half(), torch.randn(1, 8, 2, 64).half()
    show(CacheWrite(), (cache, torch.tensor([7, 8]), keys), target)


if __name__ == "__main__":
    main()
