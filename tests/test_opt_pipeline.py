"""Our reading and cutting of pipelines, held against the real tool's."""

import subprocess
from collections.abc import Callable

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from torch_mlir_indexing.opt import native
from torch_mlir_indexing.opt.arguments import Flag, Flags
from torch_mlir_indexing.opt.pass_options import parse_options
from torch_mlir_indexing.opt.schedule import (
    NativeStep,
    PythonStep,
    elements_of,
    pipeline_of,
    schedule,
)
from torch_mlir_indexing.passes.options import Bounds, Options

SPACES = st.sampled_from(["", "", "", " ", "\n", "\t "])
PASSES = st.sampled_from(
    [
        "cse",
        "cse{}",
        "canonicalize {top-down=false max-iterations=3}",
        "canonicalize{disable-patterns={a,b},'c)'}",
        "inline{default-pipeline=cse op-pipelines=func.func(cse,cse)}",
    ]
)
ANCHORS = st.sampled_from(["builtin.module", "func.func", "any", "cse", ""])
MARKS = st.sampled_from(["", *"(){},'\" =", "\xa0", "cse", "()", "{}"])


def nests(elements: st.SearchStrategy[str]) -> st.SearchStrategy[str]:
    spaced = st.tuples(SPACES, elements, SPACES).map("".join)
    return st.builds("{}{}({})".format, ANCHORS, SPACES, st.lists(spaced, max_size=3).map(",".join))


@st.composite
def pipelines(draw: st.DrawFn) -> str:
    """A pipeline, with up to two slips of the hand."""
    text = draw(nests(st.recursive(PASSES, nests, max_leaves=4)))
    for _ in range(draw(st.integers(0, 2))):
        at = draw(st.integers(0, len(text)))
        text = text[:at] + draw(MARKS) + text[at + draw(st.integers(0, 1)) :]
    return text


def built_by_the_real_tool(pipeline: str) -> str | None:
    """The pipeline as the tool understood it, or None if it refused."""
    words = [str(native.binary()), f"--pass-pipeline={pipeline}", "--dump-pass-pipeline"]
    said = subprocess.run(words, input=b"", capture_output=True).stderr.decode(errors="replace")
    return said.split("\n\n")[0] if said.startswith("Pass Manager") else None


@pytest.fixture
def fuzz(request: pytest.FixtureRequest) -> Callable[..., Callable[[], None]]:
    long = request.config.getoption("--long", default=False)
    return settings(
        max_examples=10_000 if long else 200, derandomize=not long, deadline=None, database=None
    )


def test_the_parser_agrees_with_the_real_tool(fuzz: Callable[..., Callable[[], None]]) -> None:
    @fuzz
    @given(pipelines())
    def check(text: str) -> None:
        expected = built_by_the_real_tool(text)
        if expected is not None and (elements := elements_of(text)):
            assert built_by_the_real_tool(pipeline_of(elements)) == expected

    check()


def test_a_pipeline_is_cut_around_our_pass() -> None:
    text = "m(a, f(b, g(torch-lower-indexing{bounds=clip}), c{x={1,2}}), d, torch-lower-indexing)"
    assert schedule(Flags([Flag("pass-pipeline", text)])) == [
        NativeStep((Flag("pass-pipeline", "m(a,f(b))"),)),
        PythonStep(("f", "g"), Options(Bounds.CLIP)),
        NativeStep((Flag("pass-pipeline", "m(f(c{x={1,2}}),d)"),)),
        PythonStep((), Options()),
        NativeStep(has_passes=False),
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", Options()),
        (" bounds='drop'  deterministic ", Options(Bounds.DROP, True)),
        ("deterministic=1 bounds={clip}", Options(Bounds.CLIP, True)),
        ("deterministic deterministic=false bounds=unchecked", Options(Bounds.UNCHECKED, False)),
    ],
)
def test_options(text: str, expected: Options) -> None:
    assert parse_options(text) == expected
