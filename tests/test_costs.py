"""What a call costs, counted in the schedule that IREE makes and not timed."""

import json
import math
import re
from itertools import pairwise

import pytest
import torch
import torch.nn.functional as F
from e2e.cases.common import accumulate, read, scatter_reduce, write, write_cache
from e2e.importers import imported
from e2e.inputs import distinct, index, mask, rand

import torch_mlir_indexing as tmi

each_family = pytest.mark.parametrize("target", ["cpu", "metal"])


@pytest.fixture
def costs(target, tmp_path):
    def count(function, *arguments, **options):
        file = tmp_path / "statistics.json"
        flag = "--iree-scheduling-dump-statistics"
        flags = [f"{flag}-format=json", f"{flag}-file={file}"]
        tmi.compile(function, arguments, target=target, flags=flags, **options)
        totals = json.loads(file.read_text())["stream-aggregate"]
        return {
            "dispatches": totals["execution"]["dispatch-count"],
            "copies": totals["execution"]["copy-count"],
            "scratch": totals["execution"]["transient-memory-size"],
            "waits": totals["synchronization"]["await-count"],
        }

    return count


def increment_under_mask(x, m):
    x[m] += 1


def copy_under_mask(out, x, m):
    out[m] = x[m]


class Cache(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("keys", torch.zeros(2, 4, 512, 64))

    def forward(self, positions, keys):
        self.keys[:, :, positions] = keys


@each_family
def test_cache_write_is_a_check_and_a_scatter(costs):
    found = costs(write_cache, rand(2, 4, 512, 64), distinct(512, 3), rand(2, 4, 3, 64))
    assert found == {"dispatches": 2, "copies": 0, "scratch": 0, "waits": 0}


@pytest.mark.parametrize("target", ["metal"])
def test_a_sorted_sum_fills_its_new_target_itself(target):
    def pooled(features, cell):
        return features.new_zeros(100_000, 64).index_add(0, cell, features)

    kernels = tmi.compile(pooled, (rand(200_000, 64), index(100_000, 200_000)), target).kernels()
    assert any("sum_segments" in name for name in kernels)
    assert not any("_map_" in name for name in kernels)


@each_family
def test_stacked_bags_take_a_launch_each_and_share_their_checks(costs):
    def pooled(ids, offsets, *tables):
        bags = [F.embedding_bag(i, x, offsets, mode="sum") for i, x in zip(ids, tables)]
        return torch.stack(bags, 1)

    found = costs(
        pooled, index(99, 5, 4096), torch.arange(512) * 8, *(rand(99, 16) for _ in range(5))
    )
    result = 512 * 5 * 16 * 4  # IREE counts its bytes as scratch.
    assert found == {"dispatches": 5 + 2, "copies": 0, "scratch": result, "waits": 0}


@each_family
def test_a_rotation_of_keys_is_part_of_their_write(costs):
    def step(cache, position, keys):
        cache[:, position] = keys + torch.cat([-keys[..., 32:], keys[..., :32]], -1)

    assert costs(step, rand(4, 512, 64), distinct(512, 1), rand(4, 1, 64))["dispatches"] == 1


def write_layers(cache, positions, keys):
    for layer in range(2):
        cache[layer, 0][:, positions] = keys
        cache[layer, 1][:, positions] = keys + 1
        keys = keys * cache[layer, 0].amax(1, True) + cache[layer, 1].amax(1, True)
    return keys


@pytest.mark.parametrize("importer", [None, "turbine"])
@pytest.mark.parametrize("target", ["metal"])
def test_a_cache_of_all_layers_is_written_in_place(costs, importer):
    arguments = rand(2, 2, 4, 512, 64), distinct(512, 2), rand(4, 2, 64)
    if importer:
        found = costs(imported(write_layers, arguments, None, [importer]).module)
    else:
        found = costs(write_layers, *arguments)
    assert found["copies"] == 0 and found["scratch"] < 4 * arguments[2].nbytes, found


@each_family
def test_writes_through_views_touch_only_what_they_write(costs):
    def through_views(x, i, v):
        x[0, i] = v
        x[-1, 1::2][i] = v
        x[2].t()[:, i] = v.t()

    arguments = rand(4, 900, 64), distinct(400, 3), rand(3, 64)
    assert costs(through_views, *arguments) == {
        "dispatches": 5,
        "copies": 0,
        "scratch": 0,
        "waits": 0,
    }


@each_family
def test_views_of_dynamic_dimensions_are_written_in_place(costs):
    def through_views(x, i, v):
        x[:, :, i] = v
        x[1:, :, i] = v
        x[-1, :, i] = v
        x[:, :-1, i] = v

    shapes = dict.fromkeys(range(3), torch.export.Dim.DYNAMIC), None, None
    found = costs(through_views, rand(6, 7, 8), distinct(8, 3), rand(3), dynamic_shapes=shapes)
    assert found == {"dispatches": 8, "copies": 0, "scratch": 0, "waits": 0}


@each_family
def test_one_step_into_a_buffer_is_one_kernel(costs):
    found = costs(Cache(), distinct(512, 1), rand(2, 4, 1, 64))
    assert found == {"dispatches": 1, "copies": 0, "scratch": 0, "waits": 0}


@pytest.mark.parametrize("target", ["metal"])
def test_broadcast_values_are_never_written_out(costs):
    found = costs(write, rand(4000, 256), distinct(4000, 3000), rand(256), bounds="unchecked")
    assert found == {"dispatches": 1, "copies": 0, "scratch": 0, "waits": 0}


@each_family
@pytest.mark.parametrize(("function", "tensors"), [(increment_under_mask, 1), (copy_under_mask, 2)])
def test_a_size_that_cancels_is_never_waited_for(costs, function, tensors):
    found = costs(function, *(rand(900, 64) for _ in range(tensors)), mask(900, 64))
    assert found == {"dispatches": 1, "copies": 0, "scratch": 0, "waits": 0}


@pytest.mark.parametrize("target", ["metal"])
def test_a_selection_is_waited_for_once(costs):
    assert costs(read, rand(900, 64), mask(900, 64))["waits"] == 1


@pytest.mark.parametrize("target", ["metal"])
def test_scratch_grows_with_the_updates_and_not_with_the_target(costs):
    def scratch(rows, count):
        arguments = torch.empty(rows, 64), index(rows, count), rand(count, 64)
        found = costs(accumulate, *arguments, deterministic=True)  # The form that needs the most.
        assert found["waits"] == 0
        return found["scratch"]

    small = scratch(50_000, 20_000)
    assert 0 < small < 20_000 * 64 * 4
    assert scratch(50_000, 200_000) <= 10.5 * small
    assert scratch(500_000, 20_000) <= 2 * small


def every_kind_of_work(x, rows, v, bins, flat, i, values, m):
    x[rows] = v
    accumulate(x, rows, v)
    accumulate(bins, i, values)
    accumulate(flat, i, values)
    flat[m] = 0.5
    return x[rows], values[m], scatter_reduce("prod")(values, i, values)


def metal_launches(tmp_path, *arguments, **options):
    flags = [
        "--mlir-print-ir-after=iree-hal-resolve-export-ordinals",
        f"--mlir-print-ir-tree-dir={tmp_path}",
    ]
    tmi.compile(*arguments, target="metal", flags=flags, **options)
    (text,) = (file.read_text() for file in tmp_path.rglob("*.mlir"))
    names = dict(re.findall(r"(%\w+) = hal.executable.lookup.function .* function\(@(\w+)", text))
    return [
        (names[function], math.prod(int(size) for size in re.findall(r"%c(\d+)", grid)))
        for function, grid in re.findall(r"dispatch.*\[(%\w+)\] workgroups\(\[(.*?)\]", text)
    ]


@pytest.mark.parametrize("deterministic", [False, True])
def test_no_metal_kernel_leaves_the_input_to_one_group(tmp_path, deterministic):
    rows, n = 1 << 17, 1 << 22
    by_row = torch.empty(rows, 256), index(rows, rows), torch.empty(rows, 256)
    by_element = torch.empty(1024), torch.empty(n), index(1024, n), torch.empty(n), mask(n)
    arguments = *by_row, *by_element
    launches = metal_launches(tmp_path, every_kind_of_work, arguments, deterministic=deterministic)
    assert len(launches) > 25
    for (before, groups_before), (name, groups) in pairwise([("", 0), *launches]):
        # A last level takes only the totals that a wide kernel has left it.
        is_last_level = re.search("scan|carry_runs", name) and groups_before >= 64
        is_upper_level = "sum_blocks" in before and re.search("sum_blocks|sum_segments", name)
        is_bisection = "find_runs" in name  # One for each slice of the target.
        assert groups >= 64 or is_last_level or is_upper_level or is_bisection, (
            f"{name}, after {before}, has {groups} groups"
        )
