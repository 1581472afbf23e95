"""The cases by both paths of a `metal` program: on a Mac's own GPU, or else over the stand-ins."""

import re
from contextlib import nullcontext
from dataclasses import dataclass

import pytest
import torch
from torch.utils import _pytree as pytree

from e2e.batch import batches, compile_batch
from e2e.cases import CASES
from e2e.check import Run, report
from e2e.mac import as_metal, on_a_mac
from e2e.test_cases import is_in_ci_on, marks_of, trace_once  # noqa: F401
from torch_mlir_indexing.metal import msl
from torch_mlir_indexing.runtime.executors.stream import is_recorded

BATCHES = [b for b in batches(CASES) if not b[0].uses_f64 and not b[0].huge]
HAS_MPS = torch.backends.mps.is_available()


def a_mac(fast_math=False):
    return nullcontext() if HAS_MPS else on_a_mac(fast_math)


def each_batch(*in_ci):
    """The batches that start with none of these names need --long."""
    return pytest.mark.parametrize(
        "batch",
        [
            pytest.param(
                b,
                id=b[0].name,
                marks=marks_of(
                    b, b[0].name.startswith(in_ci) and is_in_ci_on("metal-emulated", b[0])
                ),
            )
            for b in BATCHES
        ],
    )


@dataclass
class OnMps:
    """Calls a program on `mps` copies of the arguments, and gives everything back on the CPU."""

    function: object
    fast_math: bool

    def __call__(self, *args):
        with a_mac(self.fast_math):
            pairs = {
                id(x): (x, x.to("mps")) for x in pytree.tree_leaves(args) if torch.is_tensor(x)
            }
            try:
                results = self.function(
                    *pytree.tree_map_only(torch.Tensor, lambda x: pairs[id(x)][1], args)
                )
            finally:
                for original, moved in pairs.values():
                    if moved._version:
                        original.copy_(moved)
            tensors = [x for x in pytree.tree_leaves(results) if torch.is_tensor(x)]
            assert all(x.is_mps for x in tensors) or not pairs
            return pytree.tree_map_only(torch.Tensor, lambda x: x.cpu(), results)

    def __getitem__(self, name):
        return OnMps(self.function[name], self.fast_math)

    @property
    def functions(self):
        return self.function.functions

    def state(self):
        with a_mac(self.fast_math):
            return self.function.state()


@pytest.fixture
def program(batch, require):
    if HAS_MPS:
        return compile_batch(batch, "metal")
    require("metal-emulated")
    return as_metal(compile_batch(batch, "metal-emulated"))


def assert_passes_on_mps(program, batch, fast_math):
    problems = Run(OnMps(program, fast_math), batch, "metal-emulated").problems()
    assert not problems, report(problems)


def assert_slots_match_the_dispatches(program):
    """IREE's driver sets one slot for each binding. PyTorch is given each buffer once."""
    launches = program._manifest.launches
    texts = {re.search(r"kernel void (\w+)", text)[1]: text for text in program.kernels().values()}
    for function in launches["functions"].values():
        for _, name, _, addresses, _ in (s for s in function["steps"] if s[0] == "launch"):
            kernel = launches["kernels"][name]
            text = msl.without_comments(texts[kernel["function"]])
            slots = re.findall(r"\[\[id\((\d+)\)\]\]", text)
            assert sorted(map(int, slots)) == list(range(len(addresses))), name
            bound = [addresses[binding] for binding in kernel["bindings"]]
            assert len(set(bound)) == len(bound), name


@each_batch("")
def test_launches_are_recorded_with_a_slot_for_each_binding(program, batch):
    assert is_recorded(program._manifest)
    assert_slots_match_the_dispatches(program)


@each_batch("builder", "index_put", "bounds", "dynamic", "views", "float8", "programs")
def test_on_mps_tensors(program, batch):
    assert_passes_on_mps(program, batch, fast_math=False)


@each_batch("index_put_value", "family_masked")
@pytest.mark.skipif(HAS_MPS, reason="IREE's driver on this Mac compiles with the real fast math")
def test_under_fast_math(program, batch):
    assert_passes_on_mps(program, batch, fast_math=True)


@each_batch("index_put_through", "bounds_drop", "dynamic_bins", "builder")
def test_through_irees_driver(program, batch):
    with a_mac():
        problems = Run(program, batch, "metal").problems()
    assert not problems, report(problems)
