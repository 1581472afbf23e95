"""Take a Llama from FxProgramsBuilder through --pass-pipeline to a Metal module.

The same MLIR is then compiled for a target that is here, and generates transformers' tokens.
Prefill and decode share one cache, and the weights stay in a file of their own.
"""

import argparse
import subprocess
import sysconfig
from pathlib import Path

import iree.runtime as rt
import numpy as np
import torch
from generate import Step, with_transformers
from iree.turbine import aot
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel

import torch_mlir_indexing as tmi

FLAGS = {
    "metal": ["--iree-hal-target-device=metal", "--iree-metal-compile-to-metallib=false"],
    "metal-emulated": [],
    "cpu": [
        "--iree-hal-target-device=local",
        "--iree-hal-local-target-device-backends=llvm-cpu",
        "--iree-llvmcpu-target-cpu=host",
    ],
}


def export(model: PreTrainedModel, prompt_length: int, cache_length: int, folder: Path) -> None:
    """Write `llama.mlir` and `llama.irpa`."""
    step = Step(model, cache_length)
    aot.externalize_module_parameters(step, external_scope="model")
    aot.save_module_parameters(folder / "llama.irpa", step)
    builder = aot.FxProgramsBuilder(step)

    def next_token(module: Step, tokens: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        return module(tokens, positions)[0, -1].argmax()

    with tmi.exporting(), torch.no_grad():
        for name, count in [("prefill", prompt_length), ("decode", 1)]:
            examples = torch.zeros(1, count, dtype=torch.int64), torch.arange(count)
            builder.export_program(next_token, args=examples, name=name, strict=False)

    class Llama(aot.CompiledModule):
        caches = aot.export_buffers(step, mutable=True)
        prefill, decode = builder.programs["prefill"], builder.programs["decode"]

    aot.export(Llama).save_mlir(folder / "llama.mlir")


def build(folder: Path, target: str) -> Path:
    tools, output = Path(sysconfig.get_path("scripts")), folder / f"llama-{target}.vmfb"
    pipeline = (
        f"builtin.module(torch-lower-indexing,canonicalize,torch-tune-indexing{{target={target}}})"
    )
    opt = [tools / "torch-mlir-indexing-opt", folder / "llama.mlir", f"--pass-pipeline={pipeline}"]
    tuned = subprocess.run(opt, stdout=subprocess.PIPE, check=True).stdout
    subprocess.run(
        [tools / "iree-compile", "-", *FLAGS[target], "-o", output], input=tuned, check=True
    )
    return output


def generate(module: Path, prompt: list[int], count: int) -> list[int]:
    """With IREE's runtime alone."""
    config, weights = rt.Config("local-task"), rt.ParameterIndex()
    weights.load(str(module.with_name("llama.irpa")))
    provider = rt.create_io_parameters_module(config.vm_instance, weights.create_provider("model"))
    compiled = rt.VmModule.mmap(config.vm_instance, str(module))
    hal = rt.create_hal_module(config.vm_instance, config.device)
    *_, llama = rt.load_vm_modules(provider, hal, compiled, config=config)
    tokens = [int(llama.prefill(np.array([prompt]), np.arange(len(prompt))).to_host())]
    for position in range(len(prompt), len(prompt) + count - 1):
        tokens.append(int(llama.decode(np.array([tokens[-1:]]), np.array([position])).to_host()))
    return tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--prompt", default="Why is the sky blue?")
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--folder", type=Path, default=Path("build/llama"))
    options = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32).eval()
    chat = [{"role": "user", "content": options.prompt}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    expected = with_transformers(model, prompt, options.tokens)

    options.folder.mkdir(parents=True, exist_ok=True)
    export(model, len(prompt), len(prompt) + options.tokens, options.folder)
    print(f"for Metal: {build(options.folder, 'metal')}")
    tokens = generate(build(options.folder, "cpu"), prompt, len(expected))
    print(f"on the CPU: {tokenizer.decode(tokens)!r}")
    if tokens != expected:
        raise SystemExit(f"transformers gives {tokenizer.decode(expected)!r}")
    print("the same tokens as transformers gives")


if __name__ == "__main__":
    main()
