"""The three tiers of tests, and what happens to a test whose target is missing."""

import functools
import gc
import importlib
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

# Any Linux machine can have these, so a CI run without one has tested less than it claims.
REQUIRED_IN_CI = ("cpu", "vulkan", "metal-emulated")

# Tests with one of these in their name are left to `--sweeps`, like those that have the mark.
SWEEPS = (
    *("vulkan", "e2e/conformance/", "e2e/drawn/", "e2e/programs/", "e2e/test_onnx.py"),
    *("e2e/test_own_patterns.py", "tests/upstream/", "tests/test_backend_"),
    *(f"tests/test_{name}.py" for name in ("api_processes", "bad_indices", "costs", "properties")),
    *(f"tests/test_{name}.py" for name in ("pass_scaling", "surroundings", "torch_indexing")),
    *("test_the_examples_of_the_manual", "through_the_scatter[index_put", "test_selftest_reports"),
)

# The compiler verifies the IR after each of IREE's passes, which it otherwise skips for speed.
os.environ.setdefault("TMI_VERIFY_IR", "1")


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="run every test, with more samples")
    parser.addoption("--sweeps", action="store_true", help="run only what CI adds to a quick run")


def pytest_configure(config):
    config.addinivalue_line("markers", "sweep: runs only with --sweeps or --long")
    config.addinivalue_line("markers", "long: runs only with --long")


def pytest_collection_modifyitems(config, items):
    # Once Mesa's software device is open, two of IREE's threads spin until the process ends.
    items.sort(key=lambda item: "vulkan" in item.nodeid)
    absent = absent_targets()

    def is_wanted(item):
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if "require" in item.fixturenames and str(parameters.get("target")) in absent:
            return False
        if config.getoption("--long"):
            return True
        if config.args_source is config.ArgsSource.ARGS:  # Named tests run in either tier.
            return not item.get_closest_marker("long")
        is_sweep = any(text in item.nodeid for text in SWEEPS) or "sweep" in item.keywords
        return is_sweep == config.getoption("--sweeps") and not item.get_closest_marker("long")

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


def absent_targets():
    """The targets that need hardware which this machine lacks, each with the reason."""
    from e2e.targets import why_missing

    return {target: why_missing(target) for target in ("cuda", "metal") if why_missing(target)}


def pytest_terminal_summary(terminalreporter):
    for target, reason in absent_targets().items():
        terminalreporter.write_line(f"Left out: the tests that run on {target}, since {reason}")


def pytest_collection_finish():
    # Tracing makes many objects, and each full collection would go through all of torch's.
    gc.freeze()
    gc.set_threshold(50_000)


def pytest_unconfigure():
    gc.unfreeze()  # Or IREE's bindings report their frozen objects as leaks.


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """A test that stops because the compiler has no CUDA target is skipped, as on a Mac."""
    from torch_mlir_indexing.targets.registry import why_not_built

    try:
        return (yield)
    except Exception as error:
        if (reason := why_not_built("cuda")) and reason in str(error):
            pytest.skip(reason)
        raise


@pytest.fixture(scope="session")
def long(request):
    return request.config.getoption("--long")


@pytest.fixture(scope="session")
def require():
    """`require(target)` ends the test unless this machine can run that target."""
    from e2e.targets import why_missing

    def check(target):
        if reason := why_missing(target):
            if os.environ.get("CI") and target in REQUIRED_IN_CI:
                pytest.fail(f"CI must be able to run {target}: {reason}")
            pytest.skip(f"no {target}: {reason}")
        if target == "vulkan" and sys.platform == "linux":
            assert "vulkan" in os.environ["PYTEST_CURRENT_TEST"], "put `vulkan` in this test's name"
            open_vulkan_at_low_priority()

    return check


@functools.cache
def open_vulkan_at_low_priority():
    """On Linux each thread has its own priority, which those that spin inherit from this one."""
    from torch_mlir_indexing.device_table import device_for
    from torch_mlir_indexing.targets import Target

    with ThreadPoolExecutor(1, initializer=os.nice, initargs=[19]) as thread:
        thread.submit(device_for, Target.VULKAN).result()


@pytest.fixture
def fresh_dynamo():
    """Forget what `torch.compile` has compiled, and what our back end has warned of."""
    import torch

    from torch_mlir_indexing.backend import ops

    torch.compiler.reset()
    torch.manual_seed(0)
    ops._warned.clear()


@pytest.fixture(
    params=[False, pytest.param(True, marks=pytest.mark.long)], ids=["op_by_op", "inductor"]
)
def ours(request, fresh_dynamo):
    """`torch.compile` with our back end. Inductor's C++ compiles are slow, so it needs `--long`."""
    import torch

    def compiled(function, dynamic=None, fullgraph=False, **options):
        settings = {"options": {"inductor": request.param, **options}, "fullgraph": fullgraph}
        return torch.compile(function, backend="torch_mlir_indexing", dynamic=dynamic, **settings)

    compiled.uses_inductor = request.param
    return compiled


@pytest.fixture(params=["cpu", "vulkan", "metal-emulated", "cuda", "metal"])
def target(request, require):
    """Each target that this machine can run."""
    require(request.param)
    return request.param


@pytest.fixture(scope="session")
def geometric():
    """PyTorch Geometric's layers. Its release 2.8 does not import with torch 2.16."""
    import torch

    if not hasattr(torch.jit, "script"):
        pytest.skip(
            f"PyTorch Geometric needs torch.jit.script, which torch {torch.__version__} lacks"
        )
    return importlib.import_module("torch_geometric.nn")
