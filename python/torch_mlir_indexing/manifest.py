"""All that the runtime must know about a compiled module. It is saved as JSON."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

# An int, the name of a dynamic size, or [operator, operands...]; see runtime/call/sizes.py.
Expression: TypeAlias = Any
# How leaves nest in tuples, lists and dicts; see runtime/call/trees.py. None is a single leaf.
Tree: TypeAlias = Any
# [size, length, index] or [size, length, start, end, step]: a slice that must have that length.
FixedSlice: TypeAlias = list[Expression]

# A parameter that each call fills from PyTorch's generator. Since format 3.
SEED = "random seed"
ALIGNMENT = 64  # In bytes. IREE's kernels assume it of every buffer.


@dataclass
class Base:
    """Describes an argument as a view of a contiguous tensor, for each dimension of that tensor."""

    order: list[int]  # The argument's dimension that runs along it.
    sizes: list[int | None]  # None: just long enough. 1: the argument's has size 1 or is broadcast.
    starts: list[int]
    steps: list[int]
    lead: int = 0  # Elements from an aligned address to the tensor. With any, it is passed flat.

    def shape(self, sizes: Sequence[Any]) -> list[Any]:
        """Return the base's shape for an argument of these sizes."""
        places = zip(self.order, self.sizes, self.starts, self.steps)
        return [size or start + (sizes[dim] - 1) * step + 1 for dim, size, start, step in places]


@dataclass
class Input:
    """One leaf of a call's arguments."""

    name: str
    kind: Literal["tensor", "int", "float", "bool", "constant"]
    dtype: str = ""
    shape: list[Expression] = field(default_factory=list)  # None allows any size.
    value: Any = None  # A constant's value, or an int's expression.
    is_written: bool = False
    # The other inputs that the program no longer uses when it first writes to this one.
    may_overlap: list[int] = field(default_factory=list)
    # These two are set only where they decide what the program does. Since format 3.
    strides: list[Expression] = field(default_factory=list)
    offset: Expression = None
    base: Base | None = None  # Set if the example is strided or unaligned. Since format 3.


@dataclass
class Output:
    """One leaf of what a call returns. "contiguous" is an input, copied if it is strided."""

    kind: Literal["result", "input", "contiguous", "state", "constant"]
    value: Any  # The number of the result or the input, the state's name, or the constant.


@dataclass
class Signature:
    """The compiled function takes the inputs that are not constants, and then the state."""

    symbol: str
    parameters: dict[str, Tree]
    positional: int  # How many of the parameters can be given by position.
    inputs: list[Input]
    results: list[str]  # The dtype of each result; "int", "float" or "bool_" for a number.
    outputs: list[Output]
    returns: Tree
    state: list[str] = field(default_factory=list)
    ranges: dict[str, list[int | None]] = field(default_factory=dict)
    conditions: list[Expression] = field(default_factory=list)
    cuts: list[FixedSlice] = field(default_factory=list)  # Since format 2.

    @property
    def has_bases(self) -> bool:
        return any(spec.base for spec in self.inputs)

    def on_bases(self) -> "Signature":
        """Return the signature of the function's second form, which takes its views' bases."""
        return replace(self, symbol=f"{self.symbol}$bases")

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Signature":
        inputs = [
            Input(**item | {"base": item.get("base") and Base(**item["base"])})
            for item in data["inputs"]
        ]
        outputs = [Output(**item) for item in data["outputs"]]
        return cls(**{**data, "inputs": inputs, "outputs": outputs})


@dataclass
class StateEntry:
    """A parameter, buffer or constant that the program holds."""

    names: list[str]  # Tied weights have several. Signatures use the first.
    dtype: str
    shape: list[int]
    is_written: bool = False


@dataclass
class Manifest:
    target: str
    fresh_results: bool = False  # No result shares memory with anything else.
    functions: dict[str, Signature] = field(default_factory=dict)
    state: list[StateEntry] = field(default_factory=list)
    queued: list[str] = field(default_factory=list)  # The symbols with a `$queued` entry point.
    faults: list[str] = field(default_factory=list)  # The message of each check in a kernel.
    work: int | None = None  # The most elements that any step touches, if that is known.
    kernels: dict[str, str] = field(default_factory=dict)
    processor: list[str] = field(default_factory=list)  # What the host's processor must have.
    parameter_scopes: list[str] = field(default_factory=list)  # Those of external parameters.
    launches: dict[str, Any] = field(default_factory=dict)  # See compiler/recorder.py.
    is_in_order: bool = False  # The device keeps calls in order with no fence. Since format 2.
    device_features: list[str] = field(default_factory=list)  # Since format 3, as is the next.
    index_errors: list[str] | None = None  # The checks that raise `IndexError`, by their messages.

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Manifest":
        functions = {name: Signature.from_json(item) for name, item in data["functions"].items()}
        state = [StateEntry(**item) for item in data["state"]]
        return cls(**{**data, "functions": functions, "state": state})
