"""transformers' and PyTorch Geometric's own classes, unchanged and tiny, under `torch.compile`."""

import copy

import pytest
import torch
import transformers as hf
from torch.testing import assert_close

from torch_mlir_indexing.backend import planning
from torch_mlir_indexing.backend.explaining import PYTORCH, assignments

BACKEND = "torch_mlir_indexing"
TEXT = {
    "vocab_size": 128,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.2,  # Large enough that the next token depends on the context.
    "bos_token_id": None,
    "eos_token_id": None,
}
IMAGE_TOKEN = 127
DEFAULTS = {"target": "cpu", "inductor": True}

pytestmark = [
    pytest.mark.parametrize(
        "target", ["cpu", pytest.param("metal-emulated", marks=pytest.mark.long)], indirect=True
    ),
    pytest.mark.filterwarnings("error:PyTorch runs", "error:Inductor"),
]


@pytest.fixture(
    params=[False, pytest.param(True, marks=pytest.mark.long)], ids=["op_by_op", "inductor"]
)
def options(request, target):
    return {"target": target, "inductor": request.param}


@pytest.fixture(autouse=True)
def ours(monkeypatch, fresh_dynamo):
    """The ops that our kernels have run."""
    found, plan = set(), planning.plan

    def noting(module, settings):
        planned = plan(module, settings)
        ops = assignments(planned)
        found.update(op.op.split(".")[1] for op in ops if op.runner != PYTORCH)
        return planned

    monkeypatch.setattr(planning, "plan", noting)
    return found


def compiled(model, options):
    return torch.compile(model, backend=BACKEND, options=options)


@torch.no_grad()
def assert_same_logits(model, options, **inputs):
    expected = model.eval()(**inputs).logits
    assert_close(compiled(model, options)(**inputs).logits, expected, atol=1e-4, rtol=1e-4)


def assert_trains_alike(model, options, loss_of):
    twin, start = copy.deepcopy(model), copy.deepcopy(model.state_dict())
    for owner, run in [(twin, twin), (model, compiled(model, options))]:
        optimizer = torch.optim.SGD(owner.parameters(), lr=0.1)
        for step in range(2):
            torch.manual_seed(step)
            optimizer.zero_grad()
            loss_of(run).backward()
            optimizer.step()
    assert_close(model.state_dict(), twin.state_dict(), atol=1e-5, rtol=1e-4)
    assert not any(torch.equal(weight, start[name]) for name, weight in model.named_parameters())


def test_sampling_with_a_static_cache(options, ours):
    model, prompt = hf.LlamaForCausalLM(hf.LlamaConfig(**TEXT)).eval(), torch.randint(128, (2, 5))

    def sample(**settings):
        torch.manual_seed(1)
        settings |= {"do_sample": True, "top_k": 20, "top_p": 0.9, "max_new_tokens": 12}
        return model.generate(prompt, cache_implementation="static", **settings)

    # transformers' default mode cannot go with options: `torch.compile` refuses the pair.
    config = hf.CompileConfig(backend=BACKEND, mode=None, options=options)
    config = hf.CompileConfig(backend=BACKEND) if options == DEFAULTS else config
    config._compile_all_devices = True  # Otherwise it compiles only for an accelerator.
    expected = sample(disable_compile=True)
    assert torch.equal(sample(compile_config=config), expected)
    assert len(expected.unique()) > 10
    assert {"embedding", "index_copy"} <= ours


def test_mixtral(options, ours):
    config = hf.MixtralConfig(**TEXT, num_local_experts=4, num_experts_per_tok=2)
    assert_same_logits(hf.MixtralForCausalLM(config), options, input_ids=torch.randint(128, (2, 7)))
    assert {"embedding", "index"} <= ours


def test_llava(options, ours):
    vision = hf.CLIPVisionConfig(
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        image_size=16,
        patch_size=8,
    )
    config = hf.LlavaConfig(
        vision_config=vision, text_config=hf.LlamaConfig(**TEXT), image_token_index=IMAGE_TOKEN
    )
    tokens = torch.tensor([[1, *[IMAGE_TOKEN] * 4, 5, 6], [*[IMAGE_TOKEN] * 4, 9, 8, 7]])
    model, pixels = hf.LlavaForConditionalGeneration(config), torch.randn(2, 3, 16, 16)
    assert_same_logits(model, options, input_ids=tokens, pixel_values=pixels)
    assert {"embedding", "masked_scatter"} <= ours


def test_qwen2_vl(options, ours):
    rope = {"rope_type": "default", "mrope_section": [1, 1, 2], "rope_theta": 1e4}
    vision = {"depth": 1, "embed_dim": 16, "hidden_size": 32, "num_heads": 2, "patch_size": 4}
    config = hf.Qwen2VLConfig(
        text_config=TEXT | {"rope_parameters": rope},
        vision_config=vision,
        image_token_id=IMAGE_TOKEN,
        video_token_id=126,
        vision_start_token_id=125,
        vision_end_token_id=124,
    )
    tokens = torch.tensor([[1, 125, *[IMAGE_TOKEN] * 4, 124, 5, 6]])
    assert_same_logits(
        hf.Qwen2VLForConditionalGeneration(config),
        options,
        input_ids=tokens,
        mm_token_type_ids=(tokens == IMAGE_TOKEN).int(),
        pixel_values=torch.randn(16, 3 * 2 * 4 * 4),
        image_grid_thw=torch.tensor([[1, 4, 4]]),
    )
    assert {"embedding", "masked_scatter"} <= ours


def test_swin(options, ours):
    config = hf.SwinConfig(
        image_size=32, patch_size=2, embed_dim=8, depths=[2, 2], num_heads=[1, 2], window_size=4
    )
    model = hf.SwinForImageClassification(config)
    for weight in model.parameters():  # The tables of position biases start as zeros.
        torch.nn.init.normal_(weight, std=0.3)
    assert_same_logits(model, options, pixel_values=torch.randn(2, 3, 32, 32))
    assert "index" in ours and ("masked_fill" in ours) != options["inductor"]


def test_training_a_llama(options, ours):
    def loss_of(model):
        tokens = torch.randint(128, (2, 9))
        return model(input_ids=tokens, labels=tokens).loss

    assert_trains_alike(hf.LlamaForCausalLM(hf.LlamaConfig(**TEXT)), options, loss_of)
    assert {"embedding", "embedding_dense_backward"} <= ours


def test_training_a_graph_attention_layer(options, ours, geometric):
    def loss_of(layer):
        return layer(torch.randn(30, 8), torch.randint(30, (2, 100))).square().mean()

    assert_trains_alike(geometric.GATConv(8, 4, heads=2, dropout=0.2), options, loss_of)
    assert {"index_select", "scatter_add", "scatter_reduce", "index_add"} <= ours


def test_training_an_embedding_bag(options):
    def loss_of(bag):
        return bag(torch.randint(50, (40,)), torch.tensor([0, 3, 3, 17])).square().sum()

    assert_trains_alike(torch.nn.EmbeddingBag(50, 8, mode="mean"), options, loss_of)
