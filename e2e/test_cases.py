"""Every case on every target. To run one alone: `python -m e2e check -k NAME --target T`."""

import itertools
import math
import re

import pytest

import torch_mlir_indexing as tmi
from e2e.batch import batches, compile_batch, halving
from e2e.cases import CASES
from e2e.check import check_cases, describe, report
from e2e.targets import TARGETS, WITHOUT_F64, why_missing
from torch_mlir_indexing.device_table import device_for
from torch_mlir_indexing.frontend.translating import translate
from torch_mlir_indexing.targets import Target
from torch_mlir_indexing.targets.registry import why_not_built

MESA_LOOP_LIMIT = 65_535  # Iterations of all of a thread's loops together.
FAULTS_ON_SPIRV = {
    "moves_rows_at_an_odd_offset": "stock misreads a slice that starts inside a vector",
    "arithmetic_flat_index_to_coordinates": "stock cannot divide an unsigned vector of one lane",
}

# PyTorch's export or both importers fail on these (on four of them only with torch 2.11).
NOT_EXPORTED = {
    *(f"index_put_{name}" for name in ("index_0d", "mask_0d", "mask_beside_index", "two_masks")),
    *(f"positions_write_{name}" for name in ("a_row", "a_window", "through_narrow")),
    "positions_dynamic_write_a_window",
    "positions_narrow",
    "views_view_after_a_masked_fill_of_the_transpose",
    "views_views_and_copies_after_a_write_through_the_transpose",
    "views_write_through_diagonals",
    "views_write_through_a_restrided_diagonal",
    "views_fill_diagonals",
    "views_one_picked_element_times_a_row",
    "views_short_mask_and_flip_of_a_strided_slice",
    "neighbours_check_of_a_tensor",
    "operands_increment_of_one_element",
    "float8_buffer",
    "programs_paged_cache",
    "programs_confidence_filter",
}

BATCHES = batches(CASES)
INDEX_PUTS = [case for case in CASES if case.name.startswith(("builder", "index_put"))]
QUICK = ("builder", "index_put_value", "bounds_drop")  # The batches of a run without --sweeps.
# CI has no time to build the shaders of these batches. They run on `cpu`.
SLOW_TO_EMULATE = (
    *("programs_message_passing", "programs_experts", "ordering_sort_uint8"),
    *("reported_nonzero_with", "searching_unique_rows", "family_index_reduce_amax"),
)
TRACES = {}


def marks_of(batch, is_in_ci, target=None):
    """A batch's tests go to one process, where they share its trace. Vulkan's must come last."""
    marks = [] if target == "vulkan" else [pytest.mark.xdist_group(batch[0].name)]
    if not is_in_ci or batch[0].huge:
        return [*marks, pytest.mark.long]
    return marks if batch[0].name.startswith(QUICK) else [*marks, pytest.mark.sweep]


def each_batch(is_in_ci):
    """The other batches need --long."""
    return pytest.mark.parametrize(
        "batch",
        [pytest.param(b, id=b[0].name, marks=marks_of(b, is_in_ci(b[0]))) for b in BATCHES],
    )


def exported(batch):
    return [case for case in batch if case.name not in NOT_EXPORTED]


def some_of_each_file():
    """Two cases of each file, preferring those that can share a program."""
    chosen = []
    for _, cases in itertools.groupby(exported(CASES), lambda case: case.name.split("_")[0]):
        usual = [case for case in cases if not (case.huge or case.uses_f64)]
        chosen += sorted(
            usual, key=lambda c: (c.is_module, c.bounds != "error", bool(c.fails), len(c.calls))
        )[:2]
    return chosen


@pytest.fixture(autouse=True)
def trace_once(batch, monkeypatch):
    """The trace is the same for every target, and takes as long as a compile."""

    def remembered(source, args, *rest):
        if not args or len(args[0]) != len(batch):  # A builder, or a part of the batch.
            return translate(source, args, *rest)
        if batch[0].name not in TRACES:
            TRACES[batch[0].name] = translate(source, args, *rest)
        return TRACES[batch[0].name]

    monkeypatch.setattr("torch_mlir_indexing.api.compile_source.translate", remembered)


def assert_f64_is_refused(batch, target):
    with pytest.raises(tmi.CompileError, match=r"f64|float64"):
        compile_batch(batch, target)


def is_in_ci_on(target, first):
    """Mesa is slow, and the emulator runs shaders that are made from the same SPIR-V."""
    core = ("builder", "index_put_value")
    if target == "metal-emulated":
        return not first.name.startswith(SLOW_TO_EMULATE)
    return target != "vulkan" or first.name.startswith(core)


@pytest.mark.parametrize(
    ("target", "batch"),
    [
        pytest.param(t, b, id=f"{t}-{b[0].name}", marks=marks_of(b, is_in_ci_on(t, b[0]), t))
        for b in BATCHES
        for t in TARGETS
    ],
    indirect=["target"],
)
def test_tuned(batch, target):
    if batch[0].huge and target == "vulkan":
        pytest.skip("larger than a Vulkan buffer need be")
    if batch[0].uses_f64 and target in WITHOUT_F64:
        assert_f64_is_refused(batch, target)
    else:
        problems = check_cases(batch, target)
        assert not problems, report(problems)


@each_batch(
    lambda first: first.name.startswith(
        ("index_put_value", "index_put_through", "bounds_drop", "searching_r")
    )
)
def test_portable(batch):
    if batch[0].not_portable:
        pytest.skip(batch[0].not_portable)
    problems = check_cases(exported(batch), "cpu", tune=False)
    assert not problems, report(problems)


@pytest.mark.parametrize("target", ["cpu", "metal-emulated"], indirect=True)
@pytest.mark.parametrize(
    "batch",
    [pytest.param(b, id=b[0].name, marks=marks_of(b, True)) for b in batches(INDEX_PUTS, 40)],
)
def test_from_a_builder_through_the_scatter(batch, target):
    problems = check_cases(exported(batch), target, route="builder")
    assert not problems, report(problems)


@pytest.mark.parametrize("target", ["cpu", "metal-emulated"], indirect=True)
@pytest.mark.parametrize(
    "batch",
    [
        *(
            pytest.param(b, id=f"some-{b[0].name}", marks=marks_of(b, True))
            for b in batches(some_of_each_file())
        ),
        *(pytest.param(b, id=b[0].name, marks=marks_of(b, False)) for b in BATCHES),
    ],
)
def test_by_the_readmes_commands(batch, target):
    if batch[0].huge or (batch[0].uses_f64 and target in WITHOUT_F64):
        pytest.skip("needs flags that a plain compile is not given, or float64")
    problems = check_cases(exported(batch), target, route="plain")
    assert not problems, report(problems)


def why_not_portable_to_vulkan(case):
    if case.name in NOT_EXPORTED:
        return "no stock importer takes it"
    if case.huge:
        return "larger than a Vulkan buffer need be"
    if reason := case.not_portable or FAULTS_ON_SPIRV.get(case.name):
        return reason
    sizes = [x.numel() for call in range(len(case.calls)) for x in case.arguments(call)]
    # Plain IREE scans and accumulates on one thread, often in two nested loops.
    if "llvmpipe" in device_for(Target.VULKAN).name and 2 * max(sizes, default=0) > MESA_LOOP_LIMIT:
        return "Mesa's software device would cut its loops short"
    return None


@pytest.mark.long
@pytest.mark.parametrize("batch", BATCHES, ids=lambda batch: batch[0].name)
def test_portable_on_vulkan(batch, require):
    require("vulkan")
    reasons = {case.name: why_not_portable_to_vulkan(case) for case in batch}
    problems = check_cases([case for case in batch if not reasons[case.name]], "vulkan", tune=False)
    assert not problems, report(problems)
    if left_out := {name: reason for name, reason in reasons.items() if reason}:
        pytest.skip(f"{len(batch) - len(left_out)} passed; left out:\n{report(left_out)}")


def assert_compiles(batch, target):
    if not why_missing(target):
        pytest.skip("this machine runs them")
    if batch[0].uses_f64 and target in WITHOUT_F64:
        assert_f64_is_refused(batch, target)
        return []
    outcomes = list(halving(lambda part: compile_batch(part, target), batch))
    problems = {part[0].name: describe(o) for part, o in outcomes if isinstance(o, Exception)}
    assert not problems, report(problems)
    return [program for _, program in outcomes]


def assert_launches_fit_their_kernels(launches):
    """The driver refuses a launch that has more parameters or threads than the PTX declares."""
    for function in launches.get("functions", {}).values():
        for _, name, _, addresses, numbers in (s for s in function["steps"] if s[0] == "launch"):
            kernel = launches["kernels"][name]
            entry = rf"\.entry {name}\(([^)]*)\)\s*\.maxntid ([\d, ]+)"
            parameters, threads = re.search(entry, launches["modules"][kernel["module"]]).groups()
            widths = re.findall(r"\.param \.\w(\d+)", parameters)
            assert widths == ["64"] * len(addresses) + ["32"] * len(numbers), name
            assert math.prod(map(int, threads.split(","))) >= math.prod(kernel["block"]), name


# Every run builds all of Metal's shaders for the emulator, and CUDA gets the same kernels. So
# CI adds only what differs: the packaging, the atomics and the launches.
_IN_CI_ON_CUDA = ("dynamic_bins", "index_put_through_views")


@each_batch(lambda first: first.name.startswith("bounds_drop") or first.uses_f64)
def test_compiles_for_metal(batch):
    assert_compiles(batch, "metal")


@each_batch(lambda first: first.name.startswith(_IN_CI_ON_CUDA))
def test_compiles_for_cuda(batch):
    if reason := why_not_built("cuda"):
        pytest.skip(reason)
    for program in assert_compiles(batch, "cuda"):
        assert_launches_fit_their_kernels(program._manifest.launches)
