"""Everything that the docs of the first release (461a754) name. Add to these lists, and never cut.

test_saving.py and test_backend_programs.py load that release's saved files.
"""

import inspect
import pkgutil
import signal
from pathlib import Path

import pytest
import torch

import torch_mlir_indexing as tmi
from torch_mlir_indexing import named_passes
from torch_mlir_indexing.commands.main import make_parser
from torch_mlir_indexing.opt.main import main as opt
from torch_mlir_indexing.opt.pass_options import patterns_text

ROOT = Path(__file__).parents[1]
TARGETS = ("cpu", "vulkan", "cuda", "metal", "metal-emulated")
BOUNDS = ("error", "clip", "drop", "unchecked")
_OPTIONS = "target=None, dynamic_shapes=None, bounds='error', deterministic=False"
SIGNATURES = {
    "compile": f"source, args=(), {_OPTIONS}, *, kwargs=None, tune=True, flags=(), "
    "parameters=None, timeout=None",
    "explain": f"source, args=(), {_OPTIONS}, *, kwargs=None, flags=(), graph=None, programs=None",
    "verify": f"source, calls, {_OPTIONS}, *, rtol=None, atol=None, tune=True, flags=()",
    "lower": "module, bounds='error', deterministic=False, *, guards=True",
    "tune": "module, target=None, bounds='error', deterministic=False, *, index_bits=None, "
    "fresh_results=False, until=None",
    "load": "path, *, parameters=None",
    "to_device": "tensor, target=None",
    "available_targets": "",
}
EXCEPTIONS = {
    "CompileError": RuntimeError,
    "DeviceError": RuntimeError,
    "LoadError": ValueError,
    "Mismatch": AssertionError,
}
# Under `torch_mlir_indexing`, as `module:attribute`.
NAMES = """
:Program.enqueue :Program.wait :Program.state :Program.reset :Program.save :Program.kernels
:Program.functions :Program.target :Program.__getitem__ :DeviceTensor.shape :DeviceTensor.dtype
:DeviceTensor.cpu :Explanation .passes: .metal.session:shuffled .metal.session:emulating
.metal.session:KernelFault .metal.limits:violations .metal.emulator:retarget
.metal.clang:find_clang .metal.errors:EmulatorError .metal.errors:KernelFault
.mlir_input:InputError .targets:Target.is_metal
""".split()

_MEANING = [*(f"bounds={mode}" for mode in BOUNDS), "deterministic", "deterministic=false"]
_TARGET = [*(f"target={name}" for name in TARGETS), "index-bits=32", "index-bits=64", "for-driver"]
TUNER_STEPS = {
    "tmi-prepare-input": [],
    "torch-functionalize-views": [],
    "torch-cancel-masks": [],
    "torch-indexing-to-tmi": _MEANING,
    "tmi-raise-portable": _MEANING,
    "tmi-to-iree-input": [*_MEANING, "target=cpu", "fresh-results"],
    "tmi-share-work": [],
    "tmi-place-buffers": [],
    "tmi-make-kernels": _TARGET,
    "tmi-separate-crossed-reads": [],
}
PASSES = TUNER_STEPS | {
    "torch-lower-indexing": [*_MEANING, "guards=false"],
    "torch-tune-indexing": [*_MEANING, *_TARGET, "fresh-results"],
    "tmi-to-portable": ["guards=false"],
}
PHASES = "input flow stream executable-sources executable-targets hal vm".split()
_SPIRV = """
tmi-drop-barriers tmi-allocate-on-host tmi-fuse-casts tmi-bfloat16-as-integers tmi-finish-spirv
tmi-drop-threads tmi-add-barriers tmi-guard-empty-dispatches tmi-use-pool
"""
LATE_PASSES = {
    "cpu": "tmi-pool-large-results",
    "cuda": "tmi-drop-barriers tmi-forbid-wide-shuffles tmi-restore-targets tmi-record-launches "
    "tmi-guard-empty-dispatches",
    "vulkan": f"{_SPIRV} tmi-declare-writable tmi-note-features tmi-note-queue-order "
    "tmi-wait-where-needed",
    "metal": f"{_SPIRV} tmi-decide-on-bits tmi-check-shaders",
    "metal-emulated": f"{_SPIRV} tmi-decide-on-bits tmi-check-shaders tmi-emulate-metal",
}
_BUILDING = [
    *(f"--target {name}" for name in TARGETS),
    *(f"--bounds {mode}" for mode in BOUNDS),
    "--deterministic",
    "--flag=--iree-a --flag=--iree-b",
]
_STAGES = ["msl", "torch-lower-indexing", *TUNER_STEPS, *PHASES]
_STAGES += " ".join(LATE_PASSES.values()).split()
COMMANDS = {
    "compile -": [*_BUILDING, "-o -", "--output x", "--no-tune", *(f"--emit {s}" for s in _STAGES)],
    "explain in.mlir": _BUILDING,
    "selftest": ["--target metal", "--time"],
}
OPS = """
index_put _index_put_impl index_put.hacked_twin _unsafe_index_put index.Tensor take put index_fill
take_along_dim index_select gather embedding scatter scatter_add scatter_reduce index_add index_copy
index_reduce embedding_dense_backward embedding_bag _embedding_bag_backward bincount one_hot
masked_fill masked_scatter masked_select nonzero nonzero_static histc sort argsort topk kthvalue
argmax argmin cumsum searchsorted bucketize isin _unique2 unique_dim unique_consecutive
repeat_interleave segment_reduce embedding_renorm where floor_divide remainder fmod
""".split()
VARIABLES = """
TMI_CACHE_DIR XDG_CACHE_HOME TMI_CLANG TMI_EMULATOR_FAST_MATH TMI_EMULATOR_SEED TMI_HIDDEN_BACKENDS
TMI_VERIFY_IR
""".split()
PUT = ROOT / "lit_tests" / "opt" / "pipeline.mlir"


@pytest.mark.parametrize("name", SIGNATURES)
def test_functions_keep_their_arguments(name):
    old = inspect.signature(eval(f"lambda {SIGNATURES[name]}: None")).parameters
    new = inspect.signature(getattr(tmi, name)).parameters
    for place, (key, was) in enumerate(old.items()):
        assert new[key].default == was.default
        if was.kind is not was.KEYWORD_ONLY:
            assert (list(new).index(key), new[key].kind) == (place, was.kind)
    assert all(new[key].default is not new[key].empty for key in new.keys() - old.keys())


def test_names_can_be_imported():
    for name in NAMES:
        assert pkgutil.resolve_name(f"torch_mlir_indexing{name}")
    for name, base in EXCEPTIONS.items():
        assert issubclass(getattr(tmi, name), base)
    assert {*SIGNATURES, *EXCEPTIONS} <= set(tmi.__all__)
    assert tmi.CompileError("crashed", "a.job").reproducer == "a.job"


@pytest.mark.parametrize("command", COMMANDS)
def test_the_command_takes_its_flags(command):
    for flags in COMMANDS[command]:
        assert make_parser().parse_args(f"{command} {flags}".split()).run


@pytest.mark.parametrize("target", LATE_PASSES)
def test_a_target_keeps_its_late_passes(target):
    assert all(target in named_passes.PASSES[name].targets for name in LATE_PASSES[target].split())


def test_the_passes_take_their_options(monkeypatch, capfd):
    """The whole pipeline is built and printed, and then stops at an input that is no module."""
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    flags = [f"--{name}={each}" for name, options in PASSES.items() for each in ["", *options]]
    assert opt([__file__, *flags, "--dump-pass-pipeline"]) == 1
    assert f"Pass Manager with {len(flags)} passes" in capfd.readouterr().err


def test_the_tuners_steps_run_one_by_one(monkeypatch, capfd):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    targeted = ("tmi-to-iree-input", "tmi-make-kernels")
    assert opt([str(PUT), *(f"--{s}" + "=target=cpu" * (s in targeted) for s in TUNER_STEPS)]) == 0
    assert "flow.dispatch @tmi_index_put_scatter" in capfd.readouterr().out


def test_the_ops_keep_their_patterns():
    listed = [line.split()[0] + "." for line in patterns_text().splitlines()]
    assert [op for op in OPS if not any(name.startswith(f"aten::{op}.") for name in listed)] == []


def test_the_environment_is_still_read():
    source = "".join(path.read_text() for path in Path(tmi.__file__).parent.rglob("*.py"))
    assert [name for name in VARIABLES if f'environ.get("{name}"' not in source] == []


def read(x, index):
    return x[index]


@pytest.mark.parametrize("graph", ["shared", "whole"])
def test_torch_compile_takes_its_options(graph, tmp_path):
    options = {"target": "cpu", "graph": graph, "programs": str(tmp_path), "bounds": "clip"}
    options |= {"deterministic": True, "tune": True, "flags": []}
    torch.compiler.reset()
    compiled = torch.compile(read, backend="torch_mlir_indexing", options=options)
    assert compiled(torch.arange(4.0), torch.tensor([9, 1])).tolist() == [3, 1]
    assert list(tmp_path.glob("*.vmfb"))


def test_explanations_keep_their_fields():
    args = torch.arange(4.0), torch.tensor([2, 1])
    assert tmi.explain(read, args, "cpu").blockers == []
    ops = tmi.explain(read, args, graph="shared").ops
    assert {op.runner for op in ops if "index" in op.op} == {"cpu"}


def test_the_emitter_keeps_the_first_name_of_count():
    from torch_mlir_indexing.patterns import Emitter

    assert Emitter.tally is Emitter.count
