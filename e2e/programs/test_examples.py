"""What examples/ shows, at a size that CI can afford."""

import json
import runpy
from pathlib import Path

import pytest
import torch
from examples import generate
from transformers import LlamaConfig, LlamaForCausalLM

import torch_mlir_indexing as tmi


def test_demo_shows_the_scatter_and_matches_eager(capsys):
    runpy.run_path(str(Path(generate.__file__).with_name("demo.py")), run_name="__main__")
    printed = capsys.readouterr().out
    assert printed.count("tm_tensor.scatter") >= 2
    assert printed.count("matches eager") == 2


def tiny_llama():
    """The model, a prompt, and the tokens that transformers generates."""
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=256,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.2,  # Large enough that the next token depends on the context.
        eos_token_id=None,
    )
    model, prompt = LlamaForCausalLM(config).eval(), [5, 200, 17, 99]
    expected = generate.with_transformers(model, prompt, 12)
    assert len(set(expected)) > 4
    return model, prompt, expected


@pytest.mark.parametrize("target", ["metal-emulated"], indirect=True)
def test_tiny_llama_from_a_builder_through_the_pipeline(target, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(generate.__file__).parent)
    from examples import llama_to_metal

    model, prompt, expected = tiny_llama()
    llama_to_metal.export(model, len(prompt), 16, tmp_path)
    assert llama_to_metal.generate(llama_to_metal.build(tmp_path, target), prompt, 12) == expected


def test_tiny_llama_generates_what_transformers_does(target):
    model, prompt, expected = tiny_llama()
    program = tmi.compile(generate.Step(model, 16), generate.step_arguments(0, 0), target=target)
    assert generate.greedily(program, prompt, 12) == expected
    program.reset()
    assert generate.greedily(program, prompt, 12) == expected


def test_a_step_of_a_llama_copies_no_cache(tmp_path):
    config = LlamaConfig(
        vocab_size=64,
        hidden_size=128,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=1,
    )
    length, statistics = 2048, tmp_path / "statistics.json"
    flag = "--iree-scheduling-dump-statistics"
    flags = [f"{flag}-format=json", f"{flag}-file={statistics}"]
    step = generate.Step(LlamaForCausalLM(config).eval(), length)
    tmi.compile(step, generate.step_arguments(0, 0), target="cpu", flags=flags)
    scratch = json.loads(statistics.read_text())["stream-aggregate"]["execution"]
    one_cache = length * 64 * 4
    assert 0 < scratch["transient-memory-size"] < one_cache
